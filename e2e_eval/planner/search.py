"""The fastest recipe that can be confirmed within the budgets."""

import math
from collections.abc import Sequence

from e2e_eval.applying.names import short_name
from e2e_eval.errors import VariantFailure
from e2e_eval.planner import forecast
from e2e_eval.planner.confirm import confirm, time_and_review
from e2e_eval.planner.finalists import FALLBACK_SHARE, Finalists, find_finalists
from e2e_eval.planner.headline import record_sides, side_of, time_headline
from e2e_eval.planner.lossless import Base, find_lossless
from e2e_eval.planner.race import chance_of
from e2e_eval.planner.study import CUT_SHORT, Study
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.trial import Option, Trial
from e2e_eval.stats.looks import FEWEST_IDENTICAL, Look
from e2e_eval.stats.speed import speedup

# Of a time limit: what the confirmation gets, and the most that it gets if it is useless with less.
_SHARE_TO_CONFIRM, _MOST_TO_CONFIRM = 0.55, 0.8
_ROOM_FOR_SLIPS = 1.3  # Times the samples on which only identical outputs pass.
_BUDGET_UNUSED = 0.3
_ALL_BUT_SURE = 0.95  # A chance of passing.
_IDENTICAL_ONLY = [Look(FEWEST_IDENTICAL, alpha=0.0)]


def search(study: Study, options: Sequence[Option]) -> Trial:
    """The answer. Its `reason` says why, if it is not simply the boldest finalist that passed."""
    forecast.announce_budgets(study)
    base = find_lossless(study, options)
    try:
        return _search(study, base, options)
    except VariantFailure as failure:  # A candidate's stays in its trial, so this is the lossless recipe's.
        broken = base.best.recipe
        if not broken.steps:
            raise
        study.observer.say(f"{broken.label()} failed ({failure}). Searching again without it.")
        study.run.trials[:] = [Trial(recipe=broken, role="lossless", status="failed", reason=str(failure))]
    study.run.timing = None
    others = [each for each in options if not any(broken.has(spec.step) for spec in each.steps)]
    return _search(study, find_lossless(study, others), others)


def _search(study: Study, base: Base, options: Sequence[Option]) -> Trial:
    reserve = _reserve_time(study)
    searching = forecast.screening_seconds(study, options) + forecast.racing_seconds(study)
    forecast.announce_forecast(study, searching + forecast.confirmation_seconds(study))

    finalists = find_finalists(study, base, options, reserve, _has_too_little(study))
    forecast.fit_confirmation(study, 0.95 * study.time_left, finalists.in_order[:1])
    forecast.warn_if_capped(study)
    contender = _confirm(study, finalists)
    if contender and _is_answer(study, contender):
        answer = contender
        _say_if_the_space_ran_out(study, answer, finalists)
    elif study.lossless != base.best.recipe:
        raise VariantFailure(base.best.reason)
    else:
        answer = _fall_back(study, contender)
    record_sides(study, answer)
    return answer


def _reserve_time(study: Study) -> float:
    """The seconds that are kept for the confirmation. A limit that is too short is said now."""
    left = max(study.time_left, 0)
    useful = forecast.seconds_to_confirm(study, _ROOM_FOR_SLIPS * max(goal.fewest for goal in study.goals))
    reserve = forecast.fit_confirmation(
        study, max(_SHARE_TO_CONFIRM * left, min(useful, _MOST_TO_CONFIRM * left))
    )
    if useful > left and all(len(goal.pool) >= goal.fewest for goal in study.goals):
        study.observer.say(
            "The time limit is too short to confirm a lossy recipe within this budget: that takes at least "
            f"{forecast.in_minutes(useful / _MOST_TO_CONFIRM)} more. Give a longer --time-limit, or a "
            "looser budget."
        )
    return reserve


def _has_too_little(study: Study) -> bool:
    return any(goal.available < goal.fewest for goal in study.goals)


def _confirm(study: Study, finalists: Finalists) -> Trial | None:
    """The boldest that passed, and whose timed outputs did not overturn that."""
    if finalists.in_order:
        forecast.announce_time(study, forecast.confirmation_seconds(study, finalists.in_order[:1]))
        if _is_all_but_sure(study, finalists):  # What its timing answers then needs no scoring.
            time_headline(study, Trial(recipe=finalists.in_order[0].recipe))
        study.observer.stage("Confirming on samples that the search never saw")
    passed = _test_in_order(study, [trial.recipe for trial in finalists.in_order], finalists.share)
    contender = _last_to_survive_timing(study, passed)
    if contender is None and finalists.fallback and _has_time_for_another(study):
        contender = _last_to_survive_timing(
            study, _test_in_order(study, [finalists.fallback], FALLBACK_SHARE)
        )
    if study.run.timing is None:
        time_headline(study, _guarded_if_likely_needed(study))
    return contender


def _is_all_but_sure(study: Study, finalists: Finalists) -> bool:
    first, *others = finalists.in_order
    return not others and study.time_left == math.inf and (first.pass_chance or 0) >= _ALL_BUT_SURE


def _guarded_if_likely_needed(study: Study) -> Trial | None:
    """In 16 bits, rounding nearly always changes some output of a lossless recipe."""
    guarded = study.guarded(study.lossless)
    in_16_bits = study.run.model.workload.dtype in ("float16", "bfloat16")
    if not (in_16_bits and study.lossless.steps) or guarded == study.lossless:
        return None
    return Trial(recipe=study.bench.build(guarded).recipe)


def _is_timed(study: Study, trial: Trial) -> bool:
    return study.run.timing is not None and side_of(study.run.timing, trial.recipe) is not None


def _has_time_for_another(study: Study) -> bool:
    return study.time_left >= forecast.finalist_seconds(study) + forecast.timing_seconds(study)


def _test_in_order(study: Study, recipes: Sequence[Recipe], share: float) -> list[Trial]:
    """Those that passed, up to the first that did not."""
    passed: list[Trial] = []
    for recipe in recipes:
        if passed and not _has_time_for_another(study):
            break
        trial = confirm(study, recipe, share=share)
        if trial.verdict != "pass":
            no_fall_back = study.time_left < FEWEST_IDENTICAL * study.lossless_seconds
            is_best_known = trial.verdict == "inconclusive" and (_has_too_little(study) or no_fall_back)
            return passed or ([trial] if is_best_known else [])
        passed.append(trial)
    return passed


def _last_to_survive_timing(study: Study, contenders: Sequence[Trial]) -> Trial | None:
    for trial in reversed(contenders):
        before = trial.verdict
        if not _is_timed(study, trial):
            time_and_review(study, trial)
        if trial.verdict == before:
            return trial
    return None


def _say_if_the_space_ran_out(study: Study, answer: Trial, finalists: Finalists) -> None:
    is_boldest = finalists.boldest is not None and finalists.boldest.recipe == answer.recipe
    unused = all(check.delta <= _BUDGET_UNUSED * check.allowed for check in answer.checks)
    if is_boldest and unused and answer.verdict == "pass" and CUT_SHORT not in study.warnings:
        study.warnings.append(
            "The search ran out of recipes before it used up the budget. To go further, judge a smaller "
            "model with `compare --candidate`, add steps of your own with --space, or try a larger "
            "--batch-size. `e2e-eval pareto` shows what bolder recipes would cost."
        )


def _is_answer(study: Study, trial: Trial) -> bool:
    """Nobody should pay quality for a gain that the headline timing cannot show."""
    if trial.verdict == "inconclusive":
        trial.reason = _what_was_lacking(study)
        return True
    return study.run.objective == "memory" or _is_faster(study, trial.recipe, study.lossless)


def _what_was_lacking(study: Study) -> str:
    if all(len(goal.pool) >= goal.fewest for goal in study.goals):
        return (
            "There is too little time to confirm any lossy recipe, and this is the best candidate. "
            "Give a longer --time-limit."
        )
    needed = max(goal.wanted for goal in study.goals) + study.sizes.search + study.sizes.calibration
    return (
        "There are too few samples to confirm any lossy recipe, and this is the best candidate. "
        f"A search within this budget needs about {needed:,} samples."
    )


def _is_faster(study: Study, recipe: Recipe, than: Recipe) -> bool:
    timing = study.run.timing
    assert timing
    slow, fast = (timing.sides[side_of(timing, each) or 0].blocks for each in (than, recipe))
    return speedup(slow, fast).low > 1


def _fall_back(study: Study, contender: Trial | None) -> Trial:
    why = _what_came_closest(study, contender)
    answer = _confirm_lossless(study) if _is_faster(study, study.lossless, REFERENCE) else None
    if answer is None or answer.verdict == "fail":
        answer = confirm(study, REFERENCE, _IDENTICAL_ONLY)
        answer.verdict = "pass"  # It is the same model, however few the samples.
        answer.checks = [check for check in answer.checks if check.verdict == "pass"]
    answer.reason = why
    return answer


def _confirm_lossless(study: Study) -> Trial:
    """If rounding changes any output, it is judged as a lossy recipe would be: with the safeguards."""
    guarded = study.guarded(study.lossless)
    if guarded == study.lossless:
        return confirm(study, study.lossless)
    trial = confirm(study, study.lossless, _IDENTICAL_ONLY)
    if trial.verdict == "inconclusive":
        trial = confirm(study, guarded)
        if not _is_timed(study, trial):
            time_and_review(study, trial)
    return trial


def _what_came_closest(study: Study, contender: Trial | None) -> str:
    if contender and contender.verdict == "pass":
        return f"{short_name(contender.recipe)} was within the budget, but not measurably faster than this."
    tried = [trial for trial in study.run.trials if trial.role == "candidate" and trial.checks]
    if not tried and CUT_SHORT in study.warnings:
        return "The time limit ran out before any lossy recipe was scored. Give a longer --time-limit."
    if not tried:
        return "No lossy step was both faster and close enough to the reference to be worth scoring."
    closest = max(tried, key=lambda trial: (trial.part == "confirmation", chance_of(trial)))
    worst = max(closest.checks, key=lambda check: check.delta_bound - check.allowed)
    needs = f", and needs about {worst.samples_needed:,} samples" if worst.samples_needed else ""
    return (
        f"No lossy recipe was confirmed. Closest: {short_name(closest.recipe)}, which changed "
        f"{worst.metric} by {worst.delta:+.2%} (at most {worst.delta_bound:+.2%}) "
        f"on {worst.samples:,} {closest.part} samples{needs}."
    )
