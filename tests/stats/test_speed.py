import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.replay_verdicts import speedup_coverage
from e2e_eval.records.recipe import REFERENCE
from e2e_eval.records.trial import Side, Timing
from e2e_eval.stats.speed import speed_of, speedup, timing_warnings


def timing(*sides):
    sides = [Side(recipe=REFERENCE, block_seconds=side, latencies=side, work=60) for side in sides]
    return Timing(sides=sides, unit="samples", hardware="test")


def test_a_rare_slow_block_counts_in_full():
    assert speedup([2, 2, 2, 2], [1, 1, 1, 5]).ratio == 1


def test_one_block_gives_a_wide_finite_interval():
    assert speedup([2], [1]).model_dump() == pytest.approx({"ratio": 2, "low": 2 / 3, "high": 6})


@pytest.mark.parametrize("blocks", [4, 12, 30])
@pytest.mark.parametrize(("correlation", "least"), [(0, 0.95), (0.3, 0.92), (0.6, 0.85)])
def test_the_interval_covers(blocks, correlation, least):
    covered, half_width = speedup_coverage(blocks, correlation, draws=400)
    assert covered >= least
    assert half_width < 0.2


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.floats(1e-6, 1e3), st.floats(1e-6, 1e3)), min_size=1, max_size=30))
def test_swapping_the_sides_inverts_the_interval(blocks):
    reference, variant = zip(*blocks, strict=True)
    forward, backward = speedup(reference, variant), speedup(variant, reference)
    assert 0 < forward.low <= forward.ratio <= forward.high < math.inf
    assert forward.low == pytest.approx(1 / backward.high)


def test_speed_of_a_side():
    timed = timing([4, 8, 12], [1, 2, 3])
    speed = speed_of(timed, 1)
    assert (speed.speedup.ratio, speed.throughput, speed.latency_p50) == (4, 10, 2)
    assert speed_of(timed, 0, reference=1).speedup.ratio == 0.25
    assert speed_of(timing([3]), 0).speedup.model_dump() == {"ratio": 1, "low": 1, "high": 1}


def test_warnings_give_the_number():
    steady = [2.0] * 8
    assert timing_warnings(timing(steady, [1, 1.02] * 4)) == timing_warnings(timing(steady)) == []
    assert "drifted from 2.00x" in timing_warnings(timing(steady, [1] * 4 + [1.25] * 4))[0]
    (noisy,) = timing_warnings(timing(steady, [1, 1.6] * 4))
    assert "within 23%" in noisy
    assert "only 2 of" in timing_warnings(timing([2, 2], [1, 1]))[0]
