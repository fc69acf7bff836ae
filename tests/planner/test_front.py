"""Fronts, and the best quality at a given speed or size."""

import pytest

from benchmarks.replay_fronts import all_hold, timing_by_length
from benchmarks.replay_verdicts import accuracy_case
from e2e_eval.planner.front import pareto
from e2e_eval.planner.inverse import Demand, best_quality
from tests.planner.simulated import Effect, study_of

STEPS = {
    "lean": Effect(1.5, lossless=True, axis="runtime"),
    "free": Effect(1.5, 0.0002),
    "mild": Effect(1.4, 0.003, size=0.5),
    "rough": Effect(1.3, 0.02),
    "harsh": Effect(1.3, 0.1, size=0.5),
    "ruinous": Effect(2, 0.6),
}


def steps(trial):
    return {spec.step for spec in trial.recipe.steps} - {"loop-guard"}


def unbudgeted(effects=STEPS, **settings):
    return study_of(effects, confirmation=400, limit=0.02, budgeted=False, **settings)


def test_a_front_runs_from_lossless_to_damaged_on_the_same_unseen_samples():
    study = unbudgeted()
    front = pareto(study, study.bench.options(), 8)
    assert [len(steps(trial)) for trial in front] == [1, 2, 3, 4, 5]
    assert not any(trial.recipe.has("ruinous") for trial in front)
    assert len({tuple(outcome.id for outcome in trial.outcomes) for trial in front}) == 1
    assert all(outcome.id.startswith("confirmation") for outcome in front[0].outcomes)
    assert [side.recipe for side in study.run.timing.sides[1:]] == [trial.recipe for trial in front]
    assert front[0].checks[0].basis == "identical"
    for trial in front[1:]:
        (check,), harm = trial.checks, sum(STEPS[name].harm for name in steps(trial))
        assert trial.verdict == "pass" and check.confidence == pytest.approx(1 - 0.05 / 5)
        assert harm < check.delta_bound <= check.allowed < check.delta_bound + 0.0003


def test_few_points_still_reach_both_ends():
    study = unbudgeted()
    front = pareto(study, study.bench.options(), 3)
    assert len(front) == 3 and (steps(front[0]), len(steps(front[-1]))) == ({"lean"}, 5)


def test_a_front_ends_within_its_time_limit():
    study = unbudgeted(deadline=700)
    front = pareto(study, study.bench.options(), 8)
    assert study.bench.now <= 700 and len(front) == 5 and 50 < front[0].samples < 400


def test_a_fronts_bounds_hold_together():
    cases = [accuracy_case(0.05, share, "1%", size=4000) for share in (1, 2, 3, 4, 5, 6)]
    assert all_hold(cases, draws=15) >= 0.93  # Each at 95% on its own, they would hold in about 78%.


def test_timing_by_length_is_narrower_and_still_holds_the_truth():
    (_, plain), (held, width) = (timing_by_length(by_length, draws=40) for by_length in (False, True))
    assert held >= 0.87 and width < 0.9 * plain


@pytest.mark.parametrize(
    ("demand", "verdict", "wanted"),
    [
        (Demand(speedup=1.2), "pass", {"lean"}),
        (Demand(speedup=3), "pass", {"lean", "free", "mild"}),
        (Demand(speedup=50), "fail", {"lean", "free", "mild", "rough", "harsh"}),
        (Demand(size=60_000_000), "pass", {"lean", "mild"}),
        (Demand(speedup=3, size=60_000_000), "pass", {"lean", "free", "mild"}),
        (Demand(size=1_000_000), "fail", {"lean", "mild", "harsh"}),
    ],
)
def test_the_safest_recipe_that_meets_a_demand(demand, verdict, wanted):
    study = unbudgeted()
    answer = best_quality(study, study.bench.options(), demand)
    assert (answer.verdict, steps(answer)) == (verdict, wanted)
    assert bool(answer.reason) == (verdict == "fail")


@pytest.mark.parametrize("demand", [Demand(speedup=3), Demand(size=60_000_000)])
def test_a_demand_that_there_was_no_time_to_meet_is_not_called_impossible(demand):
    study = unbudgeted(deadline=5)
    answer = best_quality(study, study.bench.options(), demand)
    assert answer.verdict == "inconclusive" and "--time-limit" in answer.reason
    assert any("room to confirm on only" in warning for warning in study.warnings)


def test_a_demand_does_not_excuse_a_budget():
    study = study_of(STEPS, limit=0.01)
    answer = best_quality(study, study.bench.options(), Demand(speedup=4))
    assert (answer.verdict, answer.recipe.has("rough")) == ("fail", True)
