"""The variants that no other beats on both speed and quality."""

import math
from collections.abc import Sequence


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Indices of the undominated (speed, delta) points, slowest first. Equal points all stay."""
    finite = [index for index, point in enumerate(points) if all(map(math.isfinite, point))]
    front: list[int] = []
    for index in sorted(finite, key=lambda index: (-points[index][0], points[index][1])):
        if not front or points[index][1] < points[front[-1]][1] or points[index] == points[front[-1]]:
            front.append(index)
    return sorted(front, key=lambda index: points[index][0])
