"""Estimates, from search samples, of how much error a task bears. None of them decides a verdict."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, cycle, islice

import numpy as np

from e2e_eval.planner.goal import Goal
from e2e_eval.records.sample import Sample
from e2e_eval.records.tolerance import LARGEST_LEVEL
from e2e_eval.stats.looks import Look
from e2e_eval.stats.metrics import Pair
from e2e_eval.stats.sampling import Draw
from e2e_eval.stats.verdict import evidence_of

_SMALLEST_LEVEL = 1e-7
_KL_RANGE = 1e-12, 100.0  # Beyond these a divergence is rounding, or garbage.
_USUAL_POWER = 2.0  # A small error's KL grows with its square.
_POWERS = 1.0, 4.0
_SHARES = [2 ** (-step / 3) for step in range(22)]  # Down to one in 128.
_GROSS = 1 / 16  # Harm of which a smaller share would pass.
_BRACKET = 2.2  # Two levels this close need none between them.
_ROWS = 1024
_LUCK = 0.84  # Standard errors that four confirmations in five stay under.
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass
class Curve:
    """How far one kind of error moves the model's outputs: the KL at each level that was measured."""

    points: dict[float, float] = field(default_factory=dict)

    def level_at(self, kl: float) -> float:
        """By the power law through the two nearest points."""
        levels = sorted(self.points)
        kls = [*accumulate((float(np.clip(self.points[level], *_KL_RANGE)) for level in levels), max)]
        power, near = _USUAL_POWER, 0
        if len(levels) > 1:
            upper = min(max(bisect_left(kls, kl), 1), len(levels) - 1)
            slope = math.log(kls[upper] / kls[upper - 1]) / math.log(levels[upper] / levels[upper - 1])
            power = float(np.clip(slope, *_POWERS))
            near = min((upper - 1, upper), key=lambda at: abs(math.log(kls[at] / kl)))
        return rounded(levels[near] * (kl / kls[near]) ** (1 / power))


def rounded(level: float) -> float:
    return float(f"{min(max(level, _SMALLEST_LEVEL), LARGEST_LEVEL):.2g}")


def next_level(shares: Mapping[float, float]) -> float:
    """The level to score next, given the bearable share of the KL at each that was. A scored one means stop.

    Past some level a task collapses, so gross harm says little about the levels below it.
    """
    if telling := [level for level, share in shares.items() if _GROSS <= share < 1]:
        return telling[0]
    harmless = max((level for level, share in shares.items() if share == 1), default=None)
    gross = min((level for level, share in shares.items() if share < _GROSS), default=None)
    if harmless and gross:
        return harmless if gross <= _BRACKET * harmless else rounded(math.sqrt(harmless * gross))
    return rounded(2 * max(shares) if harmless else min(shares) / 4)


def bearable_share(goal: Goal, samples: Sequence[Sample], pairs: Sequence[Pair], look: Look) -> float:
    """The share of these changes with which a confirmation would probably pass at this look.

    Harm that fits a budget is too small to see in few samples, so `pairs` come from a larger error.
    """
    claim = replace(goal.claim(goal.lossy_risk), new_groups=False)
    if claim.risk.runaway_tokens is None:
        pairs = [(a.model_copy(update={"scores": a.scores | (a.guarded_scores or {})}), b) for a, b in pairs]
    name, ones = goal.metric.name, np.ones(len(pairs))
    values = (
        goal.metric.value(np.array([pair[side].scores[name] for pair in pairs]), ones) for side in (0, 1)
    )
    if goal.metric.worsening(*values) < 0:  # An error that helped was lucky, and might as well have harmed.
        pairs = [(after, before) for before, after in pairs]
    draw, rows = Draw.plain([*islice(cycle(samples), _ROWS)]), [*islice(cycle(pairs), _ROWS)]

    def passes(share: float) -> bool:
        kept = [(a, b if at * _GOLDEN % 1 < share else a) for at, (a, b) in enumerate(rows, 1)]
        evidence = evidence_of(claim, draw, kept)
        confirmation = evidence.differences.resized(look.samples)
        return confirmation.upper(look.alpha) + _LUCK * confirmation.standard_error <= evidence.threshold

    first = bisect_left(_SHARES, True, key=passes)
    return _SHARES[first] if first < len(_SHARES) else 0.0
