"""Budgets as assertions, for pytest or any other runner."""

from pathlib import Path
from typing import Any

from e2e_eval.commands.compare import compare
from e2e_eval.commands.validate import validate
from e2e_eval.records.run import Result, Run
from e2e_eval.report.summary import summary_lines


def assert_within_budget(model: str | Path, data: str | Path | None = None, **options: Any) -> Result:
    """Run `validate` if given a `kernel`, else `compare`, and fail unless the verdict is `pass`."""
    __tracebackhide__ = True
    result = validate(model, data, **options) if "kernel" in options else compare(model, data, **options)
    if result.verdict != "pass":
        rows = [*summary_lines(Run.open(Path(result.run))), ("report", str(Path(result.run) / "report.html"))]
        raise AssertionError("\n".join(f"{label:8} {text}" for label, text in rows))
    return result
