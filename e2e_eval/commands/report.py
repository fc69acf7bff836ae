"""`e2e-eval report`."""

from collections.abc import Sequence
from pathlib import Path

from e2e_eval.commands.signatures import checked
from e2e_eval.errors import UserError
from e2e_eval.records.run import Run
from e2e_eval.report.write import write_report


@checked
def report(
    *runs: str | Path,
    formats: Sequence[str] = ("html",),
    private: bool = False,
    out: str | Path | None = None,
) -> list[Path]:
    """Write a run's report from its folder alone, or set several runs on one plot."""
    if not runs:
        raise UserError("There is no run to report on. Give the folder that a command printed as its run.")
    formats = formats.split(",") if isinstance(formats, str) else formats
    paths = [Path(run).expanduser() for run in runs]
    own = paths[0].parent if paths[0].is_file() else paths[0]
    # Neither a comparison nor a redacted report may replace a run's own.
    default = own / "comparison" if len(paths) > 1 else own / "private" if private else own
    return write_report([*map(_where_it_now_is, paths)], Path(out or default), formats, private)


def _where_it_now_is(path: Path) -> Run:
    """A folder may have been moved or copied since the run."""
    run, folder = Run.open(path), path.parent if path.is_file() else path
    if run.result and Path(run.result.run).resolve() != folder.resolve():
        run.result = run.result.model_copy(update={"run": str(folder)})
    return run
