"""Runs in, report files out."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from e2e_eval.errors import UserError
from e2e_eval.records.base import write_atomically
from e2e_eval.records.run import Run
from e2e_eval.report.redact import redact
from e2e_eval.report.summary import summary_lines
from e2e_eval.report.trials import trials_csv

__all__ = ["FILE_NAMES", "redact", "write_report"]

FILE_NAMES = {"html": "report.html", "csv": "trials.csv"}


def write_report(
    runs: Sequence[Run], folder: Path, formats: Sequence[str] = ("html",), private: bool = False
) -> list[Path]:
    if unknown := [name for name in formats if name not in FILE_NAMES]:
        raise UserError(f"Unknown format {unknown[0]!r}. Choose from {', '.join(FILE_NAMES)}.")
    runs = [redact(run) for run in runs] if private else runs
    text = "\n".join(f"{label:13}{line}" for run in runs for label, line in summary_lines(run))
    contents = {
        "html": f'<!doctype html><meta charset="utf-8"><pre>{escape(text)}</pre>',
        "csv": trials_csv(runs),
    }
    for name in formats:
        write_atomically(folder / FILE_NAMES[name], contents[name])
    return [folder / FILE_NAMES[name] for name in formats]
