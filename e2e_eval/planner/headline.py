"""The timing that a result reports, and the inputs that any timing takes."""

import math
from collections.abc import Sequence
from itertools import cycle, islice

from e2e_eval.applying.parse import keeps_no_answers
from e2e_eval.errors import VariantFailure
from e2e_eval.planner.study import Study
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.sample import Sample
from e2e_eval.records.trial import Timing, Trial
from e2e_eval.stats.metrics import aggregate
from e2e_eval.stats.speed import speed_of
from e2e_eval.stats.strata import to_time

START_SECONDS = 4.0  # Of a fresh worker, with its build and warm-up.
_HEADLINE_SECONDS = 15.0  # Of the reference.
_FEWEST_BATCHES = 8  # Fewer give an interval too wide to show even a large gain.
_MOST_TIMED = 512


def for_timing(
    study: Study, least: int, seconds_each: float, seconds: float, pool: Sequence[Sample]
) -> Sequence[Sample]:
    """About `seconds` worth of whole batches from `pool`."""
    size = study.run.model.workload.batch_size
    count = max(least, 2 * size, round(seconds / seconds_each) if seconds_each else 0)
    whole = min(math.ceil(count / size), len(pool) // size) * size
    return to_time(pool, whole or len(pool), size)


def fewest_timed(study: Study) -> int:
    return _FEWEST_BATCHES * study.run.model.workload.batch_size


def headline_samples(
    study: Study, quick: bool = False, sides: int = 3, reserve: float = 0
) -> Sequence[Sample]:
    """Fewer where the time limit is near. `reserve` is the time that later work needs."""
    if quick:
        return for_timing(study, study.sizes.quick_timing, 0, 0, study.parts.confirmation)
    wanted = float(study.sizes.headline)
    if study.reference_seconds:
        a_sample = study.reference_seconds + (sides - 1) * study.lossless_seconds
        if study.run.model.workload.device != "cpu":
            a_sample *= 2  # Each is rehearsed first.
        room = (study.time_left - reserve - sides * START_SECONDS) / a_sample
        wanted = min(max(wanted, _HEADLINE_SECONDS / study.reference_seconds), _MOST_TIMED, room)
    return for_timing(study, max(round(wanted), fewest_timed(study)), 0, 0, study.parts.confirmation)


def time_headline(study: Study, *trials: Trial | None, reserve: float = 0) -> None:
    """The reference, the best lossless recipe and the trials, each in a fresh worker.

    A crash is laid to the side that crashed, and the others are timed again.
    """
    study.observer.stage("Timing in fresh workers")
    given = [trial for trial in trials if trial]
    while True:
        sides = [REFERENCE, study.lossless] if study.lossless.steps else [REFERENCE]
        for trial in given:
            if trial.status == "ok" and trial.recipe not in sides[1:]:
                sides.append(trial.recipe)
        quick = bool(given) and all(trial.verdict == "fail" for trial in given)
        samples = headline_samples(study, quick, len(sides), reserve)
        if not quick and all(map(keeps_no_answers, sides)):
            samples = _enough_batches(study, samples)
        try:
            study.run.timing = study.bench.time(sides, samples, fresh=True)
            return
        except VariantFailure as failure:
            if not failure.side:
                raise
            for trial in given:
                if trial.recipe == sides[failure.side]:
                    trial.status, trial.verdict, trial.reason = "failed", "fail", str(failure)
            if study.lossless == sides[failure.side]:
                _give_up_lossless(study, failure)


def _enough_batches(study: Study, samples: Sequence[Sample]) -> Sequence[Sample]:
    """Where the data fills too few batches, all of it, again and again."""
    pool, fewest = study.parts.confirmation, fewest_timed(study)
    if len(pool) >= fewest or study.run.model.runs_users_code or study.run.model.remote:
        return samples
    return list(islice(cycle(pool), fewest))


def _give_up_lossless(study: Study, failure: VariantFailure) -> None:
    study.warnings.append(f"The lossless recipe {study.lossless.label()} failed: {failure}")
    for trial in study.run.trials:
        if trial.recipe == study.lossless:
            trial.status, trial.reason = "failed", str(failure)
    study.lossless = REFERENCE


def side_of(timing: Timing, recipe: Recipe) -> int | None:
    """The last side with this recipe: the reference may be compared with itself."""
    return max((at for at, side in enumerate(timing.sides) if side.recipe == recipe), default=None)


def record_sides(study: Study, answer: Trial) -> None:
    """Add the reference's trial, on the answer's samples, and give each timed trial its speed."""
    timing = study.run.timing
    confirmed = [trial for trial in study.run.trials if trial.part == "confirmation"]
    by_id = {sample.id: sample for sample in study.parts.confirmation}
    samples = [by_id[outcome.id] for outcome in answer.outcomes]
    outcomes = study.score(REFERENCE, samples) if samples else []
    reference = Trial(
        recipe=REFERENCE,
        role="reference",
        part="confirmation",
        samples=len(outcomes),
        outcomes=outcomes,
        weights=answer.weights,
        metrics=aggregate(outcomes, answer.weights, study.users_metrics(study.parts)),
    )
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
