"""Recipes from lossless to plainly damaged, all measured on the same unseen samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from e2e_eval.bounds.evidence import ALPHA
from e2e_eval.planner import forecast
from e2e_eval.planner.confirm import confirm
from e2e_eval.planner.headline import record_sides, time_headline
from e2e_eval.planner.ladder import Rung, climb, combine
from e2e_eval.planner.lossless import Base, find_lossless
from e2e_eval.planner.pace import time_beside, to_rank_on
from e2e_eval.planner.screen import screen
from e2e_eval.planner.study import Deadline, Study
from e2e_eval.records.bench import Observer
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.trial import Option, Trial
from e2e_eval.stats.looks import Look, Risk
from e2e_eval.stats.sampling import Draw
from e2e_eval.stats.verdict import Claim, check_of

WRECKED = 0.25  # A loss beyond which nobody would choose a recipe.
_SHARE_TO_SCREEN = 0.35  # Of a time limit.
_USUAL_SECONDS = 1500.0  # To confirm and time, where no limit is given.
_FINEST_GAIN = 1.01
_MOST_RIVALS = 2
_BOUND_STEP = 1e-4


@dataclass(frozen=True)
class Ladder:
    rungs: list[Rung]  # Safe to bold.
    rivals: list[Trial]  # Recipes that are not on it, fastest first.


def pareto(study: Study, options: Sequence[Option], points: int) -> list[Trial]:
    """Slowest first. Their bounds hold together, so any may be chosen after all have been seen."""
    base = find_lossless(study, options)
    measuring = min(forecast.confirmation_seconds(study, [None] * points), _USUAL_SECONDS)
    forecast.announce_time(study, forecast.screening_seconds(study, options) + measuring)
    ladder = whole_ladder(study, base, options, points)
    rivals = ladder.rivals[:_MOST_RIVALS]
    rungs = spread(ladder.rungs, points - bool(study.lossless.steps) - len(rivals))
    rough = [study.attempt(Trial(recipe=recipe_of(study, rung))) for rung in rungs]
    time_beside(study, base.best, rough, to_rank_on(study))
    chosen = [trial for trial in (*rough, *rivals) if trial.status == "ok"]
    chosen += [base.best] if study.lossless.steps else []
    trials = measure_together(study, chosen)
    return sorted((trial for trial in trials if trial.status == "ok"), key=study.cost, reverse=True)


def whole_ladder(
    study: Study, base: Base, options: Sequence[Option], least: int = 0, ladders: int = 1
) -> Ladder:
    """Up to the last rung that is not wrecked. Its rungs are set closer if it has fewer than `least`.

    It is one of `ladders`, which share the time for screening.
    """
    most_kl = WRECKED * min(goal.metric.kl_per_budget for goal in study.goals)
    reserve = (1 - _SHARE_TO_SCREEN / ladders) * study.time_left if study.time_left < math.inf else 0
    screened = screen(study, base, options, Deadline(study, reserve), most_kl)
    study.observer.stage("Finding where quality gives way")
    rungs = climb(screened.screenings, most_kl)
    if len(rungs) < least:
        rungs = climb(screened.screenings, most_kl, _FINEST_GAIN)
    sound, wrecked = -1, len(rungs)
    while wrecked - sound > 1:
        middle = wrecked - 1 if wrecked == len(rungs) else (sound + wrecked) // 2
        if _is_wrecked(study, recipe_of(study, rungs[middle])):
            wrecked = middle
        else:
            sound = middle
    rivals = [trial for trial in screened.branches if not _is_wrecked(study, trial.recipe)]
    return Ladder(rungs[:wrecked], sorted(rivals, key=study.cost))


def recipe_of(study: Study, rung: Rung) -> Recipe:
    return study.guarded(combine(study.lossless, rung.options))


def _is_wrecked(study: Study, recipe: Recipe) -> bool:
    def score(trial: Trial) -> None:
        assert trial.built
        goal = study.goals[0]
        samples = goal.parts.search[: goal.parts.task.sizes.first_round]
        sides = [study.score(each, samples, goal.parts) for each in (study.stand_in(goal), trial.recipe)]
        claim = Claim(goal.budget, goal.metric, Risk(trial.built.runaway_tokens))
        check = check_of(claim, Draw.plain(samples), list(zip(*sides, strict=True)))
        trial.samples, trial.checks = len(samples), [check]
        if check.delta > WRECKED:
            trial.status, trial.reason = "dropped", "it loses too much to be of use"

    return study.attempt(Trial(recipe=recipe), score).status != "ok"


def spread(rungs: Sequence[Rung], count: int) -> list[Rung]:
    """At even steps along the curve of speed against damage, so that neither stretch of it is bare."""
    if len(rungs) <= count:
        return list(rungs)
    curve = np.array([(0, 0), *((-math.log(rung.time), math.sqrt(rung.kl)) for rung in rungs)])
    steps = np.diff(curve / np.maximum(curve.max(0), 1e-12), axis=0)
    along = np.hypot(*steps.T).cumsum()
    left, chosen = list(range(len(rungs))), []
    for step in range(count, 0, -1):
        chosen.append(left.pop(int(np.abs(along[left] - along[-1] * step / count).argmin())))
    return [rungs[at] for at in sorted(chosen)]


def measure_together(study: Study, chosen: Sequence[Trial]) -> list[Trial]:
    """Time them in turns, then bound each on an equal share of the 5%."""
    study.goals = [goal.shared(max(len(chosen), 1) * len(study.goals)) for goal in study.goals]
    if study.time_left < math.inf or not study.goals[0].confirm_on:
        seconds = 0.95 * study.time_left if study.time_left < math.inf else _USUAL_SECONDS
        forecast.announce_time(study, forecast.fit_confirmation(study, seconds, chosen))
        forecast.warn_if_capped(study)
    samples = [min(goal.available, goal.wanted) for goal in study.goals]
    timed = [Trial(recipe=trial.recipe) for trial in chosen]
    scoring = sum(forecast.finalist_seconds(study, trial) for trial in chosen)
    time_headline(study, *timed, reserve=scoring + forecast.reference_scoring_seconds(study))
    study.run.trials += [trial for trial in timed if trial.status != "ok"]
    study.observer.stage("Scoring every recipe on samples that were never tuned on")
    look = Look(min(samples), ALPHA * study.goals[0].share)
    trials = [bounded(study, trial.recipe, look) for trial in timed if trial.status == "ok"]
    working = [trial for trial in trials if trial.status == "ok"]
    record_sides(study, working[0] if working else confirm(study, REFERENCE, [look]))
    return trials


def bounded(study: Study, recipe: Recipe, look: Look) -> Trial:
    """One look. With no budget given, its verdict is about the budget that its own bound confirms."""
    if study.budgeted:
        return confirm(study, recipe, [look])
    trial = confirm(replace(study, observer=Observer()), recipe, [look])
    if trial.status != "ok":
        return trial
    study.run.trials.pop()
    limits = [max(math.ceil(check.delta_bound / _BOUND_STEP), 0) + 1 for check in trial.checks]
    goals = [
        replace(goal, budget=goal.budget.model_copy(update={"limit": limit * _BOUND_STEP}))
        for goal, limit in zip(study.goals, limits, strict=True)
    ]
    trial = confirm(replace(study, goals=goals, observer=Observer()), recipe, [look])
    trial.checks = [check.model_copy(update={"has_budget": False}) for check in trial.checks]
    study.observer.trial(trial)
    return trial
