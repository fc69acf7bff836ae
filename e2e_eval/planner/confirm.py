"""Verdicts and headline speeds, from samples that nothing was tuned on."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

from e2e_eval.errors import VariantFailure
from e2e_eval.planner.study import Goal, Study
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.sample import Sample
from e2e_eval.records.trial import Outcome, Timing, Trial
from e2e_eval.stats.looks import Look, combine, decide
from e2e_eval.stats.metrics import aggregate, identical
from e2e_eval.stats.speed import speed_of

T = TypeVar("T", bound=Trial | None)
_HEADLINE_SECONDS = 15.0  # Of the reference.
_MOST_EVENTFUL = 3
_MOST_TIMED = 512


def confirm(study: Study, recipe: Recipe, lossless: bool = False, looks: Sequence[Look] = ()) -> Trial:
    """`lossless` says so of a recipe whose steps do not: a kernel that was bitwise equal.

    `looks` replaces the planned ones.
    """

    def paired(trial: Trial, goal: Goal, count: int) -> tuple[list[Outcome], list[Outcome]]:
        samples = goal.parts.confirmation[:count]
        found = study.score(trial.recipe, samples)
        if goal.parts is study.parts and count > trial.samples:
            trial.samples, trial.outcomes = len(found), found
        return study.expected(goal.parts, samples), found

    def measure(trial: Trial) -> None:
        assert trial.built
        risk = study.risk(trial.recipe, lossless or trial.built.lossless)
        for goal in study.goals:
            trial.checks.append(
                decide(goal.budget, looks or study.looks(goal, risk), risk, partial(paired, trial, goal))
            )
        trial.metrics, trial.verdict = aggregate(trial.outcomes), combine(trial.checks)

    trial = Trial(recipe=recipe, part="confirmation", role=_role(study, recipe))
    if study.attempt(trial, measure).status != "ok":
        trial.verdict = "fail"
    return trial


def settle(study: Study, judge: Callable[[], T]) -> T:
    """Reach a verdict with the lossless recipe in the reference's place, time it, and check the stand-in.

    If the stand-in gave any other output on the samples checked, the verdict is reached again without it.
    """
    known = len(study.run.trials)
    trial = judge()
    timing = time_headline(study, trial)
    if _stand_in_holds(study, timing):
        return trial
    study.stand_in = REFERENCE
    del study.run.trials[known:]
    trial = judge()
    if isinstance(trial, Trial) and all(side.recipe != trial.recipe for side in timing.sides):
        time_headline(study, trial)
    return trial


def headline_samples(study: Study, least: int | None = None) -> Sequence[Sample]:
    pool = study.parts.confirmation[: study.confirmation_cap or _MOST_TIMED]
    if least:
        return study.for_timing(least, 0, 0, pool)
    return study.for_timing(study.sizes.headline, study.reference_seconds, _HEADLINE_SECONDS, pool)


def time_headline(study: Study, trial: Trial | None) -> Timing:
    """The reference, the best lossless recipe and the trial, each in a fresh worker."""
    study.observer.stage("Timing in fresh workers")
    failed = trial is not None and trial.verdict == "fail"
    samples = headline_samples(study, study.sizes.quick_timing if failed else None)
    sides = [REFERENCE] + [study.lossless] * bool(study.lossless.steps)
    if trial and trial.status == "ok" and trial.recipe not in sides[1:]:
        try:
            study.run.timing = study.bench.time([*sides, trial.recipe], samples, fresh=True)
            return study.run.timing
        except VariantFailure as failure:
            trial.status, trial.verdict, trial.reason = "failed", "fail", str(failure)
            samples = headline_samples(study, 1)
    study.run.timing = study.bench.time(sides, samples, fresh=True)
    return study.run.timing


def side_of(timing: Timing, recipe: Recipe) -> int | None:
    """The last side with this recipe: the reference may be compared with itself."""
    return max((at for at, side in enumerate(timing.sides) if side.recipe == recipe), default=None)


def record_speeds(study: Study, reference_samples: int | None = None) -> None:
    """Give the confirmation's trials their headline speeds, adding the sides that were only timed.

    The reference's trial holds `reference_samples` outcomes, or else as many as any other trial.
    """
    timing = study.run.timing
    confirmed = [trial for trial in study.run.trials if trial.part == "confirmation"]
    count = reference_samples or max((trial.samples for trial in confirmed), default=0)
    outcomes = study.expected(study.parts, study.parts.confirmation[:count]) if count else []
    reference = Trial(
        recipe=REFERENCE, role="reference", part="confirmation", samples=count, outcomes=outcomes
    )
    reference.metrics = aggregate(outcomes)
    study.attempt(reference)
    if timing is None:
        return
    reference.speed = speed_of(timing, 0)
    if study.lossless.steps and all(trial.recipe != study.lossless for trial in confirmed):
        confirmed.append(study.attempt(Trial(recipe=study.lossless, role="lossless", part="confirmation")))
    for trial in confirmed:
        if trial.status == "ok" and (side := side_of(timing, trial.recipe)) is not None:
            trial.speed = speed_of(timing, side)
            study.observer.trial(trial)


def _stand_in_holds(study: Study, timing: Timing) -> bool:
    if not study.stand_in.steps:
        return True
    unusual = _unusual_samples(study)
    same, count = identical(
        [*timing.sides[0].outcomes, *study.score(REFERENCE, unusual)],
        [*timing.sides[1].outcomes, *study.score(study.stand_in, unusual)],
    )
    outcome = (
        "so it was scored in the reference's place" if same == count else "so the reference itself was scored"
    )
    study.run.path_checks.append(
        f"{study.stand_in.label()} gave the reference's output on {same} of {count} samples, {outcome}."
    )
    return same == count


def _unusual_samples(study: Study) -> list[Sample]:
    """Those that a verdict used and a random few would miss. An engine's fault there would hit both sides."""
    count = max((trial.samples for trial in study.run.trials if trial.part == "confirmation"), default=0)
    used = study.parts.confirmation[:count]
    by_length = sorted(used, key=lambda sample: sample.seconds or len(sample.text or ""))
    outcomes = study.score(study.stand_in, used)
    eventful = [sample for sample, outcome in zip(used, outcomes, strict=True) if outcome.events]
    return [*by_length[:1], *by_length[-1:], *eventful[:_MOST_EVENTFUL]]


def choose_stand_in(study: Study) -> None:
    """Only where the timed outputs are the scored ones can a timing check the stand-in."""
    checkable = study.parts.task != "perplexity" and study.run.data[0].labelled
    study.stand_in = study.lossless if checkable else REFERENCE


def _role(study: Study, recipe: Recipe) -> Literal["lossless", "candidate"]:
    return "lossless" if recipe.steps and recipe == study.lossless else "candidate"
