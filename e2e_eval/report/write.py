"""Runs in, report files out."""

from collections.abc import Sequence
from pathlib import Path

from e2e_eval.errors import UserError
from e2e_eval.records.base import write_atomically
from e2e_eval.records.run import Run
from e2e_eval.report.markdown import render_markdown
from e2e_eval.report.page import render_page
from e2e_eval.report.redact import redact
from e2e_eval.report.trials import trials_csv

__all__ = ["FILE_NAMES", "redact", "write_report"]

FILE_NAMES = {
    "html": "report.html",
    "md": "report.md",
    "csv": "trials.csv",
    "svg": "pareto.svg",
    "png": "pareto.png",
}


def write_report(
    runs: Sequence[Run], folder: Path, formats: Sequence[str] = ("html",), private: bool = False
) -> list[Path]:
    """Write one file a format into `folder`, and return their paths. Several runs are compared."""
    if not runs:
        raise UserError("There is no run to report on. Give the folder that a command printed as its run.")
    for name in formats:
        if name not in FILE_NAMES:
            raise UserError(f"There is no format {name!r}. Choose from {', '.join(FILE_NAMES)}.")
    if private:
        runs = [redact(run) for run in runs]
    paths = {name: folder / FILE_NAMES[name] for name in formats}
    for name, path in paths.items():
        write_atomically(path, _render(runs, name, private))
    return list(paths.values())


def _render(runs: Sequence[Run], name: str, private: bool) -> str | bytes:
    if name == "html":
        return render_page(runs, private)
    if name == "md":
        return render_markdown(runs)
    if name == "csv":
        return trials_csv(runs)
    from e2e_eval.report.image import render_image  # Every run writes HTML, and must not wait for matplotlib.

    return render_image(runs, name)
