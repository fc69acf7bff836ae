from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from e2e_eval.records.trial import Outcome
from e2e_eval.records.verdict import Budget
from e2e_eval.stats.bounds import Risk, check_budget
from e2e_eval.stats.budgets import parse_budget
from e2e_eval.stats.chance import pass_chance
from e2e_eval.stats.looks import Look, combine, confirmation_size, decide, fewest_samples, plan_looks

GUARDED = Risk(guarded=True, token_cap=200)
ONE_POINT = parse_budget("wer", "1%")


def scored(metric, scores):
    return [Outcome(id=str(i), output=str(score), scores={metric: score}) for i, score in enumerate(scores)]


@pytest.mark.parametrize(
    ("metric", "text", "least", "most"),
    [
        ("wer", "1%", 950, 1050),
        ("cer", "1%", 950, 1050),
        ("wer", "3%", 300, 400),
        ("wer", "5%", 180, 250),
        ("accuracy", "3%", 872, 1200),
        ("perplexity", "1%", 48, 48),
    ],
)
def test_sizes_without_a_pilot(metric, text, least, most):
    assert least <= confirmation_size(parse_budget(metric, text), [], GUARDED) <= most


@pytest.mark.parametrize(
    ("metric", "text", "score", "risk"),
    [
        ("wer", "1%", (1, 20), GUARDED),
        ("wer", "5%", (1, 20), Risk(token_cap=200)),
        ("wer", "20%rel", (2, 20), GUARDED),
        ("accuracy", "1%", (1, 1), Risk()),
        ("accuracy", "20%", (1, 1), Risk()),
        ("perplexity", "1%", (300, 100), Risk()),
    ],
)
def test_identical_outputs_pass_with_the_fewest_samples_and_not_with_fewer(metric, text, score, risk):
    budget = parse_budget(metric, text)
    fewest = fewest_samples(budget, scored(metric, [score]), risk)
    same = scored(metric, [score] * fewest)
    fewer = same[: int(0.98 * fewest)]
    assert check_budget(budget, same, same, risk).verdict == "pass"
    assert check_budget(budget, fewer, fewer, risk).verdict == "inconclusive"


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.builds(Budget, limit=st.floats(0, 0.99), relative=st.booleans()),
    st.integers(1, 100_000),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 80)), max_size=5),
    st.builds(Risk, st.booleans(), st.sampled_from([None, 448]), st.booleans()),
)
def test_any_plan_grows_fits_the_data_and_spends_five_percent(budget, available, scores, risk):
    pilot = scored(budget.metric, scores)
    looks = plan_looks(budget, available, pilot, risk)
    sizes = [look.samples for look in looks]
    assert sizes == sorted(set(sizes))
    assert sizes[-1] == min(available, confirmation_size(budget, pilot, risk))
    assert sum(look.alpha for look in looks) == pytest.approx(0.05)
    assert looks[-1].alpha > 0


def test_an_absolute_budget_plans_from_word_counts_alone():
    plans = [plan_looks(ONE_POINT, 5000, scored("wer", [(e, 10), (e, 30)]), GUARDED) for e in (0, 7)]
    assert plans[0] == plans[1]


@pytest.mark.parametrize(
    ("errors", "risk", "available", "verdict", "most_samples"),
    [
        (15, GUARDED, 1000, "fail", 8),
        (1, GUARDED, 1000, "pass", 750),
        (1, Risk(token_cap=200, lossless=True), 1000, "pass", 100),
        (1, GUARDED, 50, "inconclusive", 50),
    ],
)
def test_scoring_stops_at_the_look_that_decides(errors, risk, available, verdict, most_samples):
    reference, variant = scored("wer", [(1, 20)] * available), scored("wer", [(errors, 20)] * available)
    asked = []

    def paired(samples):
        asked.append(samples)
        return reference[:samples], variant[:samples]

    check = decide(ONE_POINT, plan_looks(ONE_POINT, available, [], risk), risk, paired)
    assert check.verdict == verdict
    assert check.samples == max(asked) <= most_samples


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (["pass", "pass"], "pass"),
        (["pass", "inconclusive"], "inconclusive"),
        (["inconclusive", "fail", "pass"], "fail"),
        ([], "inconclusive"),
    ],
)
def test_every_budget_must_hold(verdicts, expected):
    assert combine([SimpleNamespace(verdict=verdict) for verdict in verdicts]) == expected


def chance(clips, slips, samples=1000, alpha=0.05, risk=GUARDED):
    variant = scored("wer", [(2, 20)] * slips + [(1, 20)] * (clips - slips))
    return pass_chance(ONE_POINT, scored("wer", [(1, 20)] * clips), variant, risk, [Look(samples, alpha)])


def test_the_chance_falls_with_damage_and_is_surer_with_more_samples():
    assert chance(240, 0) > 0.99 > chance(24, 0) > chance(24, 2) > chance(24, 8) > 0.01 > chance(240, 80)


def test_the_chance_depends_on_the_looks_and_the_risk():
    assert chance(240, 0, samples=50) < 0.01
    assert chance(240, 0, alpha=0) == 0
    assert chance(240, 0, risk=Risk(token_cap=200)) < 0.01
    assert chance(24, 0, risk=Risk(token_cap=200, lossless=True)) == 1


def test_the_chance_from_four_windows():
    budget, reference = parse_budget("perplexity", "1%"), scored("perplexity", [(300, 100)] * 4)

    def after(mean, windows=48):
        variant = scored("perplexity", [(300 + mean + noise, 100) for noise in (-0.3, -0.1, 0.1, 0.3)])
        return pass_chance(budget, reference, variant, Risk(), [Look(windows, 0.05)])

    assert 1 > after(0.2) > 0.95 > after(0.9) > 0.05 > after(2) > 0 == after(0.2, windows=15)
