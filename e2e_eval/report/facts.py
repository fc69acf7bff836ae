"""Small questions about a run that every format asks."""

from typing import Any

from e2e_eval.applying.names import short_names
from e2e_eval.metrics.base import is_built_in
from e2e_eval.records.kernel import KernelReport
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.run import Result, Run
from e2e_eval.records.trial import Trial
from e2e_eval.tasks.base import Task, task_named


def result_of(run: Run) -> Result:
    """The result, or an empty one while the run is unfinished."""
    return run.result or Result(run="")


def kernels_of(run: Run) -> list[KernelReport]:
    result = result_of(run)
    return result.kernels or ([result.kernel] if result.kernel else [])


def answer_of(run: Run) -> Trial | None:
    return None if run.answer is None else run.trials[run.answer]


def recipe_of(run: Run) -> Recipe:
    return Recipe.of(*run.result.recipe) if run.result else run.answer_recipe


def searched(run: Run) -> bool:
    return run.command in ("search", "pareto")


def is_open_front(run: Run) -> bool:
    """Whether it is for the reader to choose a recipe."""
    return bool(result_of(run).front) and not result_of(run).recipe


def shown_trials(run: Run) -> list[Trial]:
    """One for each recipe: the one that got furthest, with a speed from another if it has none."""

    def progress(trial: Trial) -> tuple[bool, bool, bool, int]:
        return trial is answer_of(run), bool(trial.checks), trial.part != "search", trial.samples

    alike: dict[tuple[str, str, bool], list[Trial]] = {}
    for trial in run.trials:
        alike.setdefault((trial.recipe.key, trial.name, trial.role == "reference"), []).append(trial)
    shown = []
    for trials in alike.values():
        furthest = max(reversed(trials), key=progress)
        speed = next((trial.speed for trial in reversed(trials) if trial.speed), None)
        keeps = furthest.speed or furthest is answer_of(run)
        shown.append(furthest if keeps else furthest.model_copy(update={"speed": speed}))
    return shown


def names(run: Run) -> dict[str, str]:
    """Each recipe's short name, by its key. A front's and the answer's are the last to be numbered."""
    front = [run.trials[point.trial].recipe for point in result_of(run).front]
    return short_names([*front, run.answer_recipe, *(trial.recipe for trial in run.trials)])


def keeps_reference(run: Run) -> bool:
    return run.command == "search" and run.result is not None and not run.result.recipe


def was_guarded(run: Run) -> bool:
    """Whether the model can run away and the answer cannot. The reference's loops are then cut too."""
    answer = answer_of(run)
    if run.model.safeguards and answer and answer.built:
        return answer.built.runaway_tokens is None
    return recipe_of(run).has("loop-guard")  # A run that names no safeguards says it in its recipe alone.


def status_of(run: Run) -> str:
    if run.result is None:
        return "UNFINISHED"
    if run.command == "pareto" and not run.budgets and run.result.verdict == "pass":
        return "DONE"  # One point of a front: it has a bound, and no budget to pass.
    return (run.result.verdict or "done").upper()


def task_of(run: Run) -> type[Task[Any]]:
    return task_named(run.data[0].task if run.data else "")


def sample_noun(run: Run) -> str:
    return task_of(run).sample_noun if len(run.data) == 1 else "sample"


def group_noun(run: Run) -> str:
    return task_of(run).group_noun


def is_extra_metric(run: Run, metric: str) -> bool:
    """From `--metric`, and so in its own unit even where it has the name of one of ours."""
    tasks = [task_named(each.task) for each in run.data]
    scored = {each.name for task in tasks for each in (*task.metrics, *task.side_metrics)}
    return Task not in tasks and metric not in scored


def main_metric(run: Run) -> str | None:
    """The first budget's metric, or without budgets the first that a budget could name."""
    result = result_of(run)
    named = [each.metric for given in (run.budgets, result.budgets, result.front) for each in given]
    return next(iter(named or [metric for metric in result.metrics if is_built_in(metric)]), None)


def allowed_of(run: Run) -> float | None:
    """The first budget, in the unit of a delta. A relative one depends on the reference's score."""
    if searched(run) and not run.budgets:
        return None
    checks = [*result_of(run).budgets, *(check for trial in reversed(run.trials) for check in trial.checks)]
    return next((check.allowed for check in checks if check.metric == main_metric(run)), None)


def short_name(run: Run, name: str) -> str:
    """A candidate's name without its folder, unless that is what tells it from another."""
    others = [each.name for each in result_of(run).candidates if each.name != name]
    own, *theirs = (each.rstrip("/").rpartition("/")[2] for each in (name, *others))
    return name if own in theirs or "://" in name else own


def letter(index: int) -> str:
    """Names one of several runs."""
    return chr(ord("A") + index) if index < 26 else f"#{index + 1}"
