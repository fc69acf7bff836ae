"""Progress on standard error, and the final statement on standard output. Users' text is never markup."""

import sys
import time
from pathlib import Path
from typing import Any, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Column, Table
from rich.text import Text

from e2e_eval.applying.names import short_name
from e2e_eval.records.bench import Observer
from e2e_eval.records.run import Result, Run
from e2e_eval.records.trial import Trial
from e2e_eval.report.candidates import candidate_lines
from e2e_eval.report.figures import loss, printable
from e2e_eval.report.summary import summary_lines

_COLOURS = {"PASS": "bold green", "FAIL": "bold red", "INCONCLUSIVE": "bold yellow", "DONE": "bold"}
_TRIALS_SHOWN = 12
_SECONDS_BETWEEN_LINES = 30  # Of progress, where there is no terminal to redraw.


def plain_console(stderr: bool = False) -> Console:
    console = Console(file=sys.stderr if stderr else sys.stdout, markup=False, highlight=False, emoji=False)
    console.soft_wrap = not console.is_terminal
    return console


class Terminal(Observer):
    def __init__(self) -> None:
        self.console = plain_console(stderr=True)
        label = TextColumn(
            "{task.description}", markup=False, table_column=Column(max_width=44, no_wrap=True)
        )
        self.bar = Progress(
            SpinnerColumn(), label, BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn()
        )
        self.task = self.bar.add_task("", total=None)
        self.measuring: tuple[str, int] = ("", 0)
        self.trials: list[Trial] = []
        self.printed: set[str] = set()
        self.started = self.last_line = time.monotonic()
        # Redrawing is rare, so that it takes no time from what is being timed.
        self.live = Live(
            get_renderable=self._view, console=self.console, refresh_per_second=1, transient=True
        )

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.live.stop()
        if self.console.is_terminal and len(self.trials) > 1:
            self.console.print(self._table(), "")

    def say(self, text: str) -> None:
        self.console.print(printable(text))

    def stage(self, title: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        self.console.print(f"[{minutes}:{seconds:02}] {printable(title)}", style="bold")
        self._restart("", None, 0)

    def progress(self, label: str, done: int, total: int) -> None:
        if self.measuring != (label, total):
            self._restart(label, total, done)
        self.bar.update(self.task, completed=done)
        if not self.console.is_terminal and time.monotonic() - self.last_line > _SECONDS_BETWEEN_LINES:
            left = self.bar.tasks[0].time_remaining
            self.say(f"  {done}/{total}{f', {left:.0f} s left' if left else ''}: {label[:80]}")
            self.last_line = time.monotonic()

    def trial(self, trial: Trial) -> None:
        self.trials = [*(known for known in self.trials if known is not trial), trial]
        cells = _cells(trial)
        line = "  " + "  ".join(filter(None, cells))
        if not self.console.is_terminal and any(cells[:-1]) and line not in self.printed:
            self.printed.add(line)
            self.say(line)

    def _restart(self, label: str, total: int | None, done: int) -> None:
        self.measuring = label, total or 0
        self.bar.remove_task(self.task)
        self.task = self.bar.add_task(printable(label), total=total, completed=done)

    def _view(self) -> RenderableType:
        return Group(self._table(), self.bar) if self.trials else self.bar

    def _table(self) -> Table:
        table = Table(box=None, header_style="dim", expand=True)
        for name in ("speed", "change", "samples", "state"):
            table.add_column(name, no_wrap=True, max_width=22, justify="left" if name == "state" else "right")
        table.add_column("recipe", no_wrap=True, ratio=1)
        for trial in self.trials[-_TRIALS_SHOWN:]:
            table.add_row(*(Text(printable(cell)) for cell in _cells(trial)))
        return table


def _cells(trial: Trial) -> tuple[str, ...]:
    chance = "" if trial.pass_chance is None else f"{trial.pass_chance:.0%} to pass"
    verdict = trial.verdict if all(check.has_budget for check in trial.checks) else None
    return (
        f"{trial.speed.speedup.ratio:.2f}x" if trial.speed and trial.part != "all" else "",
        loss(trial.checks[0].metric, trial.checks[0].delta) if trial.checks else "",
        f"n={trial.samples}" if trial.samples else "",
        f"{trial.status}: {trial.reason}" if trial.status != "ok" else verdict or chance,
        trial.name or short_name(trial.recipe),
    )


def show_result(result: Result) -> None:
    folder = Path(result.run)
    rows = summary_lines(Run.open(folder))
    rows += [("warning", warning) for warning in result.warnings if warning not in {text for _, text in rows}]
    rows += [(name, str(path)) for name, path in _outputs(folder).items() if path.exists()]
    console, width = plain_console(), max(len(label) for label, _ in rows) + 2
    if len(result.candidates) > 1:
        console.print("\n".join(candidate_lines(result)), end="\n\n", soft_wrap=True)
    if not console.is_terminal:
        for label, text in rows:
            console.print(f"{label:{width}}{printable(text)}")
        return
    grid = Table.grid(Column(width=width, no_wrap=True), Column(overflow="fold"))
    for label, text in rows:
        grid.add_row(Text(label, _COLOURS.get(label, "dim")), Text(printable(text)))
    console.print(grid)


def _outputs(folder: Path) -> dict[str, Path]:
    return {"saved": folder / "best.yaml", "report": folder / "report.html"}
