"""Every trial, as a table for people and as CSV for programs."""

import csv
import io
from collections.abc import Sequence

from e2e_eval.records.run import Run
from e2e_eval.records.trial import Trial
from e2e_eval.report import facts, figures
from e2e_eval.report.table import Cell, Table, figure

FORMULA_STARTS = ("=", "+", "-", "@")


def standing(trial: Trial) -> str:
    """How far a trial got, in a word or two."""
    if trial.status != "ok":
        return trial.status
    if trial.role == "reference":
        return "reference"
    if trial.speed and not trial.samples and not trial.verdict:
        return "timed only"
    if trial.verdict == "pass" and not all(check.has_budget for check in trial.checks):
        return "bounded"
    return trial.verdict or ("exploratory" if trial.part == "search" else "measured")


def trials_table(run: Run) -> Table:
    """The answer first, then the other confirmation trials, then the search's, fastest first."""

    def place(trial: Trial) -> tuple[bool, bool, float]:
        return trial is not answer, trial.part == "search", -(trial.speed.speedup.ratio if trial.speed else 0)

    answer, names = None if facts.is_open_front(run) else facts.answer_of(run), facts.names(run)
    metrics = list(dict.fromkeys(check.metric for trial in run.trials for check in trial.checks))
    unit = next((trial.speed.unit for trial in run.trials if trial.speed), "")
    columns = ["Recipe", "Speed-up", *map(figures.change_title, metrics), "Result", "Samples"]
    columns += [
        f"{unit.capitalize()} a second",
        "Latency p50",
        "Latency p95",
        "Peak memory",
        "Weights",
        "Set-up",
    ]
    note = "Exploratory rows were measured on samples that the search tuned on, so they flatter the best."
    return Table(
        "Trials",
        columns,
        [_row(run, each, names, metrics) for each in sorted(facts.shown_trials(run), key=place)],
        note if facts.searched(run) else "",
        marked={0} if answer else set(),
    ).without_empty_columns()


def _row(run: Run, trial: Trial, names: dict[str, str], metrics: list[str]) -> list[Cell]:
    speed, built = trial.speed, trial.built
    checks = {check.metric: check for check in reversed(trial.checks)}
    row = [Cell(trial.name or names[trial.recipe.key], note=trial.reason, detail=trial.recipe.label())]
    if speed:
        bounds = "" if trial.role == "reference" else figures.interval(speed.speedup.low, speed.speedup.high)
        row.append(figure(speed.speedup.ratio, figures.times, bounds))
    else:
        row.append(Cell(""))
    for check in map(checks.get, metrics):
        bound = figures.bound(check) if check else ""
        row.append(figure(check.delta if check else None, figures.signed, bound))
    return [
        *row,
        Cell(standing(trial), note="lossless" if trial.role == "lossless" else ""),
        figure(trial.samples or None, "{:,}".format, trial.part if facts.searched(run) else ""),
        figure(speed.throughput if speed else None, figures.number),
        figure(speed.latency_p50 if speed else None, figures.duration),
        figure(speed.latency_p95 if speed else None, figures.duration),
        figure((speed.peak_memory or None) if speed else None, figures.size),
        figure((built.weight_bytes or None) if built else None, figures.size),
        figure(built.setup_seconds if built else None, figures.duration),
    ]


def trials_csv(runs: Sequence[Run]) -> str:
    """A row a trial, unrounded: rates as fractions, times in seconds, sizes in bytes."""
    rows = [
        _fields(run, trial, number, index == run.answer and not facts.is_open_front(run))
        for number, run in enumerate(runs, 1)
        for index, trial in enumerate(run.trials)
    ]
    names = dict.fromkeys([*_FIXED_FIELDS, *(name for row in rows for name in row)])
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_not_a_formula, names))
    writer.writerows([_not_a_formula(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


_FIXED_FIELDS = (
    *(
        "run",
        "model",
        "hardware",
        "recipe",
        "answer",
        "role",
        "part",
        "status",
        "verdict",
        "reason",
        "samples",
    ),
    *("speedup", "speedup_low", "speedup_high", "throughput", "unit", "latency_p50", "latency_p95"),
    *("peak_memory", "weight_bytes", "setup_seconds", "kl", "pass_chance", "steps"),
)


def _fields(run: Run, trial: Trial, number: int, is_answer: bool) -> dict[str, object]:
    fields: dict[str, object] = {
        "run": number,
        "model": run.model.name,
        "hardware": run.model.hardware,
        "recipe": trial.recipe.label(),
        **({"candidate": trial.name} if trial.name else {}),
        "steps": trial.recipe.model_dump_json(),
        "answer": is_answer,
        "kl": trial.divergence.kl if trial.divergence else None,
        **trial.model_dump(include={"role", "part", "status", "verdict", "reason", "samples", "pass_chance"}),
        **trial.metrics,
    }
    for point in facts.result_of(run).front:
        if run.trials[point.trial] is trial:
            fields |= {"point": point.point, "verdict": trial.verdict if run.budgets else None}
    if speed := trial.speed:
        fields |= speed.model_dump(exclude={"speedup"})
        fields |= {"speedup": speed.speedup.ratio}
        fields |= {"speedup_low": speed.speedup.low, "speedup_high": speed.speedup.high}
    if trial.built:
        fields |= trial.built.model_dump(include={"weight_bytes", "setup_seconds"})
    for check in trial.checks:
        prefix = check.metric
        while f"{prefix}_delta" in fields:  # The same metric on further data.
            prefix += "_next"
        for name in ("delta", "delta_lower", "delta_bound", "allowed", "confidence"):
            fields[f"{prefix}_{name}"] = getattr(check, name)
        if not check.has_budget:
            fields[f"{prefix}_allowed"] = None
    return fields


def _not_a_formula(value: object) -> object:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and (value.lstrip().startswith(FORMULA_STARTS) or value[:1] in ("\t", "\r")):
        return f"'{value}"
    return value
