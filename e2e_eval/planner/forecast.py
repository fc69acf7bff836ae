"""What a run will need, said before the long work, and what a time limit leaves room for."""

import math
from collections.abc import Sequence

from e2e_eval.planner.headline import START_SECONDS, fewest_timed, headline_samples
from e2e_eval.planner.study import Study
from e2e_eval.records.recipe import REFERENCE
from e2e_eval.records.trial import Option, Trial
from e2e_eval.stats.budgets import describe_budget
from e2e_eval.stats.metrics import value_of

_LOSSY_SHARE = 0.5  # Of the lossless recipe's time, until a lossy one has been timed.
_BUILD_SECONDS = 1.0
_KERNEL_SECONDS = 1.0  # To time one option's kernels.
_SHARE_MEASURED = 0.4  # Of the profiled options: those that are fast enough for their KL to be taken.
_RUNGS_RACED = 2.5
_USUAL_LOOK = 0.85  # Of a confirmation's samples: it often stops early.
_SHARE_TO_TIME = 0.25  # Of what a time limit leaves for the confirmation.


def announce_budgets(study: Study) -> None:
    for goal in study.goals if study.budgeted else ():
        study.observer.say(
            f"{describe_budget(goal.metric, goal.budget)}. Confirming that takes {goal.fewest:,} samples at "
            f"the least and {goal.wanted:,} for a good chance; {len(goal.pool):,} are kept for it."
        )


def announce_forecast(study: Study, seconds: float) -> None:
    for goal in study.goals if study.budgeted else ():
        racing = goal.parts.search[: goal.parts.task.sizes.first_round]  # A race needs these scores anyway.
        if samples := racing or goal.parts.calibration[: study.sizes.first_round]:
            outcomes = study.score(study.stand_in(goal) if racing else REFERENCE, samples, goal.parts)
            value = value_of(goal.metric, [each.scores[goal.metric.name] for each in outcomes])
            budget = describe_budget(goal.metric, goal.budget, value)
            study.observer.say(f"Going by {len(samples)} samples: {budget}.")
    announce_time(study, seconds)


def announce_time(study: Study, seconds: float) -> None:
    study.observer.say(
        f"Expect about {in_minutes(min(seconds, study.time_left))} more; less where scores are cached."
    )


def in_minutes(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    return f"{minutes} minute{'s' * (minutes != 1)}"


def seconds_of(study: Study, trial: Trial | None = None) -> float:
    """A sample's, for a lossy recipe."""
    if trial and trial.speed:
        return study.reference_seconds / trial.speed.speedup.ratio
    return _LOSSY_SHARE * study.lossless_seconds


def kernel_screening_seconds(study: Study, options: int) -> float:
    sizes = study.sizes
    measuring = _BUILD_SECONDS + sizes.divergence * sizes.search_cost * seconds_of(study)
    calibrating = 2 * sizes.calibration * sizes.search_cost * study.reference_seconds
    return options and calibrating + options * (_KERNEL_SECONDS + _SHARE_MEASURED * measuring)


def screening_seconds(study: Study, options: Sequence[Option]) -> float:
    sizes = study.sizes
    whole = sum(
        not (each.lossless or each.profiled or each.coarse or each.bold or each.costly) for each in options
    )
    samples = sizes.quick_timing + sizes.divergence * sizes.search_cost
    kernels = kernel_screening_seconds(study, sum(option.profiled for option in options))
    return whole * (2 * _BUILD_SECONDS + samples * study.lossless_seconds) + kernels


def racing_seconds(study: Study) -> float:
    samples = len(study.parts.search) * study.sizes.search_cost
    return samples * (study.lossless_seconds + _RUNGS_RACED * seconds_of(study))


def confirmation_samples(study: Study) -> int:
    return max((min(goal.wanted, goal.available) for goal in study.goals), default=0)


def finalist_seconds(study: Study, trial: Trial | None = None) -> float:
    """For one more recipe, once the reference has been scored."""
    return confirmation_samples(study) * seconds_of(study, trial)


def timing_seconds(study: Study, trials: Sequence[Trial | None] = (None,), samples: int = 0) -> float:
    a_sample = study.reference_seconds + study.lossless_seconds + sum(seconds_of(study, t) for t in trials)
    return (samples or len(headline_samples(study))) * a_sample + (2 + len(trials)) * START_SECONDS


def confirmation_seconds(study: Study, trials: Sequence[Trial | None] = (None,)) -> float:
    """For the reference's scores, each trial's, and the headline timing."""
    scoring = _USUAL_LOOK * confirmation_samples(study) * _a_sample(study, trials)
    return scoring + timing_seconds(study, trials)


def seconds_to_confirm(study: Study, samples: float) -> float:
    """With the shortest timing."""
    return samples * _a_sample(study, [None]) + timing_seconds(study, samples=fewest_timed(study))


def fit_confirmation(study: Study, seconds: float, trials: Sequence[Trial | None] = (None,)) -> float:
    """Cap the samples so that confirming and timing take at most `seconds`. Returns what they will take.

    It is decided before any confirmation sample is seen, so the looks stay planned.
    """
    for goal in study.goals:
        goal.cap = None
    shortest = timing_seconds(study, trials, fewest_timed(study))
    timing = max(shortest, min(timing_seconds(study, trials), _SHARE_TO_TIME * seconds))
    room = (seconds - timing) / _a_sample(study, trials)
    if room < confirmation_samples(study):
        for goal in study.goals:
            goal.cap = max(study.sizes.quick_timing, int(room))
    return timing + confirmation_samples(study) * _a_sample(study, trials)


def warn_if_capped(study: Study) -> None:
    if (cap := study.goals[0].cap) and study.time_left < math.inf:
        study.warnings.append(f"The time limit leaves room to confirm on only {cap:,} samples.")


def reference_scoring_seconds(study: Study) -> float:
    return confirmation_samples(study) * _a_sample(study, [])


def _a_sample(study: Study, trials: Sequence[Trial | None]) -> float:
    """To score it with the reference and with each trial."""
    drafted = study.run.model.workload.batch_size == 1 and study.run.data[0].labelled
    reference = study.reference_seconds * (study.sizes.drafted_cost if drafted else 1)
    return reference + sum(seconds_of(study, trial) for trial in trials)
