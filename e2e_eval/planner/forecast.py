"""What a run will need, said before the long work."""

from e2e_eval.planner.confirm import headline_samples
from e2e_eval.planner.study import Study
from e2e_eval.stats.budgets import describe_budget
from e2e_eval.stats.looks import fewest_samples
from e2e_eval.stats.metrics import aggregate

_TOKENS_SCORED_PER_TIMED = 6  # A scored window is about this much longer than a timed request.


def announce_budgets(study: Study) -> None:
    for goal in study.goals:
        least = fewest_samples(goal.budget, goal.pilot, study.lossy_risk)
        study.observer.say(
            f"{describe_budget(goal.budget)}. Confirming that takes {least:,} samples at the least and "
            f"{study.wanted(goal):,} for a good chance; {len(goal.parts.confirmation):,} are set aside."
        )


def announce_forecast(study: Study, seconds: float) -> None:
    for goal in study.goals:
        if samples := goal.parts.calibration[: study.sizes.first_round]:
            value = aggregate(study.expected(goal.parts, samples))[goal.budget.metric]
            study.observer.say(f"Going by {len(samples)} samples: {describe_budget(goal.budget, value)}.")
    minutes = max(1, round(min(seconds, study.time_left) / 60))
    study.observer.say(
        f"Expect about {minutes} more minute{'s' * (minutes != 1)}; less where scores are cached."
    )


def scoring_seconds(study: Study, samples: int) -> float:
    """For one recipe that is about as fast as the lossless one."""
    longer = _TOKENS_SCORED_PER_TIMED if study.parts.task == "perplexity" else 1
    return samples * study.lossless_seconds * longer


def confirmation_samples(study: Study) -> int:
    return max((min(study.wanted(goal), study.available(goal)) for goal in study.goals), default=0)


def confirmation_seconds(study: Study) -> float:
    """For the reference's scores, one finalist's, and the headline timing."""
    timing = len(headline_samples(study)) * (study.reference_seconds + 2 * study.lossless_seconds)
    return 1.6 * scoring_seconds(study, confirmation_samples(study)) + timing
