import pytest

from e2e_eval.planner.compare import compare
from e2e_eval.planner.ladder import climb, combine
from e2e_eval.planner.result import conclude
from e2e_eval.planner.search import search
from e2e_eval.records.recipe import Recipe, StepSpec
from e2e_eval.records.setup import Workload
from e2e_eval.records.trial import Option, Screening
from tests.planner.simulated import Effect, study_of

LEAN = {"lean": Effect(1.5, lossless=True, axis="runtime")}
USUAL = LEAN | {"mild": Effect(2, 0.001), "harsh": Effect(2, 0.04), "slow": Effect(0.5)}


def searched(effects, **settings):
    study = study_of(effects, **settings)
    return study, conclude(study, search(study, study.bench.options()), "")


def steps(result):
    return {step["step"] for step in result.recipe}


def test_the_winner_is_the_fastest_recipe_within_the_budget():
    _, result = searched(USUAL)
    assert (result.verdict, steps(result)) == ("pass", {"lean", "mild", "loop-guard"})
    assert result.speedup == pytest.approx(3, rel=0.02)
    assert result.speedup_over_lossless == pytest.approx(2, rel=0.02)
    assert result.budgets[0].delta_bound <= 0.01


def test_a_loose_budget_gives_a_bolder_answer():
    _, result = searched(USUAL, limit=0.08)
    assert (result.verdict, steps(result)) == ("pass", {"lean", "mild", "harsh", "loop-guard"})


def test_nothing_is_tuned_on_confirmation_samples_and_the_headline_sees_no_others():
    study, _ = searched(USUAL)
    parts = {
        purpose: {name.split()[0] for why, name in study.bench.asked if why == purpose}
        for purpose in ("tuning", "headline")
    }
    assert parts == {"tuning": {"calibration", "search"}, "headline": {"confirmation"}}


def test_with_every_candidate_over_budget_the_reference_is_the_answer():
    _, result = searched({"harsh": Effect(2, 0.04)})
    assert (result.verdict, result.recipe) == ("pass", [])
    assert "harsh" in result.reason


def test_a_recipe_that_only_looked_good_gives_way_to_the_lossless_one():
    _, result = searched(LEAN | {"lucky": Effect(3, unseen_harm=0.03)})
    assert (result.verdict, steps(result)) == ("pass", {"lean"})
    assert "lucky" in result.reason


def raced(study, *names):
    return [t for t in study.run.trials if t.checks and all(map(t.recipe.has, names))]


@pytest.mark.parametrize("misses", [False, True])
def test_a_safer_rung_is_confirmed_only_if_the_likely_one_misses_and_they_share_the_five_percent(misses):
    effects = LEAN | {"safe": Effect(2, 0.0001), "likely": Effect(1.3, 0.003, unseen_harm=0.01 * misses)}
    study, result = searched(effects)
    confirmed = [trial for trial in raced(study, "safe") if trial.part == "confirmation"]
    assert [(trial.recipe.has("likely"), trial.share) for trial in confirmed] == [
        (True, 0.8),
        *([(False, 0.2)] if misses else []),
    ]
    assert all(1 - trial.checks[0].confidence <= 0.05 * trial.share + 1e-9 for trial in confirmed)
    assert (result.verdict, "likely" in steps(result)) == ("pass", not misses)


@pytest.mark.parametrize(("speed", "tried"), [(1.06, False), (1.5, True)])
def test_a_long_shot_is_confirmed_only_if_its_gain_is_worth_the_time(speed, tried):
    study, _ = searched({"safe": Effect(2, 0.0001), "risky": Effect(speed, 0.005)})
    first, *confirmed = raced(study, "risky", "safe")
    assert 0.15 < first.pass_chance < 0.8
    assert bool(confirmed) == tried


def test_a_budget_that_is_not_used_up_says_that_the_space_ran_out():
    loose, tight = (searched(LEAN | {"mild": Effect(2, 0.004)}, limit=limit)[1] for limit in (0.08, 0.01))
    assert [any("ran out of recipes" in text for text in each.warnings) for each in (loose, tight)] == [
        True,
        False,
    ]


def test_the_ladder_stops_at_an_option_that_a_bolder_one_beats_for_its_cost():
    def dropping(count, time_saved, kl):
        option = Option(axis="depth", steps=(StepSpec.of("drop-layers", count=count),))
        return Screening(option=option, time_saved=time_saved, kl=kl)

    rungs = climb([dropping(2, 0.3, 0.25), dropping(1, 0.12, 0.1)], most_kl=1)
    assert [option.steps[0].settings["count"] for (option,) in (rung.options for rung in rungs)] == [1, 2]


def test_no_finalist_is_tested_after_one_that_did_not_pass():
    effects = {"first": Effect(2, 0.0005, unseen_harm=0.03), "second": Effect(1.5, 0.005)}
    study, result = searched(effects)
    tested = [trial for trial in study.run.trials if trial.part == "confirmation" and trial.recipe.steps]
    assert [trial.verdict for trial in tested] == ["fail"]
    assert result.recipe == []


def test_too_little_data_names_the_best_candidate_and_the_data_needed():
    _, result = searched(USUAL, confirmation=30)
    assert (result.verdict, steps(result)) == ("inconclusive", {"lean", "mild", "loop-guard"})
    assert result.budgets[0].samples_needed > 300


def test_a_crash_is_one_failed_trial():
    study, result = searched(USUAL | {"broken": Effect(9, crashes=True)})
    (failed,) = [trial for trial in study.run.trials if trial.status == "failed"]
    assert failed.recipe.has("broken")
    assert "SIGSEGV" in failed.reason
    assert steps(result) == {"lean", "mild", "loop-guard"}


@pytest.mark.parametrize("command", [compare, search])
def test_an_engine_that_loses_late_clips_cannot_hide_behind_its_own_outputs(command):
    study = study_of({"lean": Effect(1.5, lossless=True, loses_late_clips=True), "mild": Effect(2, 0.0005)})
    study.parts.search[100:] = []  # So the search sees nothing wrong.
    command(study, Recipe.of("lean", "mild") if command is compare else study.bench.options())
    (trial,) = [t for t in study.run.trials if t.part == "confirmation" and t.recipe.has("mild")]
    assert trial.verdict == "fail" and trial.checks[0].reference < 0.09 < trial.checks[0].value


def test_the_unmodified_model_answers_every_sample_of_a_verdict():
    study, result = searched(USUAL)
    confirmed = {outcome.id for outcome in study.run.trials[study.run.answer].outcomes}
    assert len(confirmed) == result.samples > 400
    assert confirmed <= {name for key, name in study.bench.scored if key == Recipe().key}


@pytest.mark.parametrize("timed_first", [False, True])
def test_a_finalist_that_is_worse_when_timed_gives_way_to_the_one_before(timed_first):
    effects = {"safe": Effect(2, 0.0001), "fickle": Effect(1.5, 0.003, timed_harm=0.3)}
    study, result = searched(effects, deadline=float("inf") if timed_first else 1e9)
    (fickle,) = [t for t in study.run.trials if t.part == "confirmation" and t.recipe.has("fickle")]
    assert fickle.verdict == "fail" and ("while it was timed" in fickle.reason) != timed_first
    assert (result.verdict, steps(result)) == ("pass", {"safe", "loop-guard"})
    assert result.speedup == pytest.approx(2, rel=0.02)


def test_a_lossless_recipe_that_rounds_otherwise_is_confirmed_with_the_guard():
    _, result = searched({"lean": Effect(3, 0.002, lossless=True)})
    assert (result.verdict, steps(result)) == ("pass", {"lean", "loop-guard"})
    assert result.budgets[0].basis == "samples" and result.speedup == pytest.approx(3, rel=0.02)


def test_a_lossless_recipe_in_16_bits_is_timed_once_although_it_needs_the_guard():
    study = study_of({"lean": Effect(3, 0.002, lossless=True)})
    study.run.model = study.run.model.model_copy(update={"workload": Workload(dtype="float16")})
    answer = search(study, study.bench.options())
    timed = [name for what, name in study.bench.asked if what == "headline"]
    assert answer.verdict == "pass" and answer.recipe.has("loop-guard") and answer.speed
    assert len(timed) == len(set(timed))


def test_a_lossless_recipe_passes_on_no_fewer_than_a_hundred_identical_outputs():
    enough, few = (searched(LEAN, confirmation=count)[1] for count in (100, 99))
    assert (enough.verdict, enough.identical, enough.budgets[0].basis) == ("pass", (100, 100), "identical")
    assert (few.verdict, steps(few)) == ("inconclusive", {"lean", "loop-guard"})


def test_a_rival_engine_wins_without_the_lossless_steps_that_it_refuses():
    _, result = searched(LEAN | {"engine": Effect(5, 0.0005, axis="runtime", refuses="lean")})
    assert steps(result) == {"engine", "loop-guard"}


def test_a_time_limit_keeps_time_to_confirm():
    unlimited, _ = searched(USUAL, limit=0.03)
    limit = 0.85 * unlimited.bench.now
    study, result = searched(USUAL, limit=0.03, deadline=limit)
    assert study.bench.now <= limit
    assert result.verdict == "pass"


def test_the_memory_objective_takes_a_slower_smaller_recipe():
    _, result = searched({"fast": Effect(2), "small": Effect(0.8, size=0.3)}, objective="memory")
    assert steps(result) == {"small", "loop-guard"}


def test_without_the_guard_one_clip_may_cost_the_token_cap():
    trial = compare(study_of(USUAL, safeguards=()), Recipe.of("mild"))
    assert (trial.verdict, trial.checks[0].damage) == ("inconclusive", 448)


def option(layer, bits):
    return Option(axis=layer, steps=(StepSpec.of(f"int{bits}", layers=[layer]),), profiled=True)


def test_the_ladder_takes_sensitive_layers_last_and_one_precision_for_each():
    screenings = [
        Screening(option=option("robust", 8), time_saved=0.2, kl=0.001),
        Screening(option=option("robust", 4), time_saved=0.3, kl=0.5),
        Screening(option=option("touchy", 8), time_saved=0.2, kl=0.01),
        Screening(option=option("touchy", 4), time_saved=0.3, kl=5.0),
    ]
    assert [combine(Recipe(), rung.options).label() for rung in climb(screenings, most_kl=1)] == [
        "int8(layers=robust)",
        "int8(layers=robust touchy)",
        "int4(layers=robust), int8(layers=touchy)",
    ]
