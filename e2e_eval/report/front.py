"""The points of a `pareto` run, as lines of text and as a table."""

from collections.abc import Iterator

from e2e_eval.records.run import FrontPoint, Run
from e2e_eval.report import facts, figures
from e2e_eval.report.table import Cell, Table, count, figure


def headline(run: Run) -> str:
    front = facts.result_of(run).front
    speedups = [point.speedup for point in front]
    span = f"{figures.times(min(speedups))} to {figures.times(max(speedups))}"
    recipes = figures.counted(len(front), "recipe")
    return f"{recipes}, {span} the speed of {run.model.name} on {run.model.hardware}"


def evidence(run: Run) -> Iterator[str]:
    first = facts.result_of(run).front[0]
    check = run.trials[first.trial].checks[0]
    yield (
        f"{figures.metric_name(check.metric)} is {figures.metric_value(check.metric, check.reference)} "
        f"unmodified, on {figures.counted(check.samples, facts.sample_noun(run))} that nothing was tuned on"
    )
    yield "the bounds hold together with 95% confidence, so you may choose after looking"


def lines(run: Run) -> Iterator[str]:
    for point in facts.result_of(run).front:
        speed = f"{figures.times(point.speedup):>7} {figures.interval(*point.speedup_interval):15}"
        remarks = "".join(f" ({remark})" for remark in _remarks(run, point))
        size = f"{figures.size(point.weight_bytes):>8}  " if run.objective == "memory" else ""
        yield f"{point.point:>2} {size}{speed} {_quality(point):34} {point.name}{remarks}"


def front_table(run: Run) -> Table:
    front = facts.result_of(run).front
    rows = [
        [
            count(point.point),
            Cell(
                point.name,
                note=", ".join(_remarks(run, point)),
                detail=run.trials[point.trial].recipe.label(),
            ),
            figure(point.speedup, figures.times, figures.interval(*point.speedup_interval)),
            figure(point.delta, figures.signed, figures.bound(run.trials[point.trial].checks[0])),
            figure(point.weight_bytes or None, figures.size),
            figure(point.peak_memory or None, figures.size),
        ]
        for point in front
    ]
    change = figures.change_title(front[0].metric) if front else ""
    better = "smaller" if run.objective == "memory" else "faster"
    note = f"A lossy point is beaten where a {better} one has a bound that is no higher."
    columns = ["Point", "Recipe", "Speed-up", change, "Weights", "Peak memory"]
    marked = {at for at, point in enumerate(front) if point.trial == run.answer}
    return Table("The front", columns, rows, note, marked)


def _quality(point: FrontPoint) -> str:
    if point.basis == "identical":
        return "identical outputs"
    bound = "may lose" if point.delta < 0 else "at most"
    return f"{figures.loss(point.metric, point.delta)}, {bound} {figures.signed(point.delta_bound)}"


def _remarks(run: Run, point: FrontPoint) -> list[str]:
    remarks = ["beaten"] if point.beaten else []
    if run.budgets:
        return [*remarks, str(point.verdict)]
    return remarks if point.verdict == "pass" else [*remarks, "too few samples to confirm its bound"]
