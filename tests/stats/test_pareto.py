import math

from hypothesis import given, settings
from hypothesis import strategies as st

from e2e_eval.stats.pareto import pareto_front


def test_the_front_runs_from_slow_to_fast_and_skips_broken_points():
    assert pareto_front([(3, 0.5), (1, 0), (2, 0.6), (2, 0.1), (9, math.nan)]) == [1, 3, 0]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(-2, 3))))
def test_the_front_is_exactly_the_undominated_points(points):
    def dominated(point):
        return any(other != point and other[0] >= point[0] and other[1] <= point[1] for other in points)

    assert sorted(pareto_front(points)) == [i for i, point in enumerate(points) if not dominated(point)]
