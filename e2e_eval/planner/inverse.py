"""The best quality at a given speed or size."""

from collections.abc import Sequence
from dataclasses import dataclass

from e2e_eval.bounds.evidence import ALPHA
from e2e_eval.planner import forecast
from e2e_eval.planner.front import bounded, recipe_of, whole_ladder
from e2e_eval.planner.headline import record_sides, side_of, time_headline
from e2e_eval.planner.ladder import Rung
from e2e_eval.planner.lossless import Base, find_lossless
from e2e_eval.planner.pace import time_beside, to_rank_on
from e2e_eval.planner.study import CUT_SHORT, Study
from e2e_eval.records.run import Objective
from e2e_eval.records.trial import Option, Trial
from e2e_eval.stats.looks import Look
from e2e_eval.stats.speed import speed_of

_MOST_TIMED = 4
_NOISE = 1.15  # Of a quick timing.


@dataclass(frozen=True)
class Demand:
    speedup: float | None = None
    size: int | None = None  # Of the weights, in bytes.


def best_quality(study: Study, options: Sequence[Option], demand: Demand) -> Trial:
    """The safest recipe that meets the demand. It is chosen before it is scored, so it has the whole 5%."""
    forecast.announce_budgets(study)
    base = find_lossless(study, options)
    forecast.announce_time(
        study, forecast.screening_seconds(study, options) + forecast.confirmation_seconds(study)
    )
    candidates = _safest_first(study, base, options, demand)
    small = [trial for trial in candidates if _is_small(trial, demand)]
    hopeful = _around(study, small, demand.speedup) or [min(small or candidates, key=study.cost)]
    forecast.fit_confirmation(study, 0.95 * study.time_left, hopeful[:1])
    forecast.warn_if_capped(study)
    timed = [Trial(recipe=trial.recipe, built=trial.built) for trial in hopeful]
    scoring = forecast.finalist_seconds(study, hopeful[0]) + forecast.reference_scoring_seconds(study)
    time_headline(study, *(trial for trial in timed if trial.recipe.steps), reserve=scoring)
    assert study.run.timing
    for trial in timed:
        if trial.status == "ok":
            trial.speed = speed_of(study.run.timing, side_of(study.run.timing, trial.recipe) or 0)
    working = [trial for trial in timed if trial.speed] or [base.best]
    fast = [trial for trial in working if trial.speed and trial.speed.speedup.low >= (demand.speedup or 0)]
    chosen = fast[0] if fast else min(working, key=study.cost)

    study.observer.stage("Scoring on samples that the search never saw")
    samples = min(min(goal.available, goal.wanted) for goal in study.goals)
    answer = bounded(study, chosen.recipe, Look(samples, ALPHA / (1 if study.budgeted else len(study.goals))))
    record_sides(study, answer)
    if answer.status == "ok" and answer.verdict != "fail":
        _judge_demand(answer, demand, cut_short=CUT_SHORT in study.warnings)
    return answer


def _safest_first(study: Study, base: Base, options: Sequence[Option], demand: Demand) -> list[Trial]:
    """Steps that save time need not save bytes, so a size takes a ladder of its own."""
    objectives: list[Objective] = ["memory"] if demand.size else []
    objectives += [study.run.objective] if demand.speedup else []
    rungs: list[Rung] = []
    rivals: list[Trial] = []
    for objective in objectives:  # The last is the run's.
        study.run.objective = objective
        ladder = whole_ladder(study, base, options, ladders=len(objectives))
        rungs, rivals = rungs + ladder.rungs, rivals + ladder.rivals
    recipes = {each.key: each for each in (recipe_of(study, r) for r in sorted(rungs, key=lambda r: r.kl))}
    trials = [study.attempt(Trial(recipe=recipe)) for recipe in recipes.values()]
    time_beside(study, base.best, trials, to_rank_on(study))
    return [base.best, *(trial for trial in (*trials, *rivals) if trial.status == "ok")]


def _is_small(trial: Trial, demand: Demand) -> bool:
    return demand.size is None or (trial.built is not None and trial.built.weight_bytes <= demand.size)


def _around(study: Study, trials: Sequence[Trial], speedup: float | None) -> list[Trial]:
    """Those that may be fast enough, up to the first that surely is."""
    found = []
    for trial in trials:
        ratio = trial.speed.speedup.ratio if trial.speed else 0
        if ratio * _NOISE >= (speedup or 0):
            found.append(trial)
        if ratio / _NOISE >= (speedup or 0):
            break
    return found if len(found) <= _MOST_TIMED else [*found[: _MOST_TIMED - 1], min(found, key=study.cost)]


def _judge_demand(trial: Trial, demand: Demand, cut_short: bool) -> None:
    assert trial.built and trial.speed
    gain = trial.speed.speedup
    if cut_short and not (_is_small(trial, demand) and gain.low >= (demand.speedup or 0)):
        trial.verdict = "inconclusive"
        trial.reason = (
            "Time ran out before a recipe was found that meets the demand. Give a longer --time-limit."
        )
    elif not _is_small(trial, demand):
        trial.verdict = "fail"
        trial.reason = (
            f"No recipe that keeps the model usable is within --max-size. This one's weights take "
            f"{trial.built.weight_bytes / 1e6:,.0f} MB. Judge a smaller model with `compare --candidate`."
        )
    elif demand.speedup and gain.low < demand.speedup:
        trial.verdict = "fail" if gain.high < demand.speedup else "inconclusive"
        trial.reason = (
            f"No recipe that keeps the model usable was shown to reach --min-speedup {demand.speedup:g}. "
            "This is the fastest."
        )
