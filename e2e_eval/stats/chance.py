"""How likely a variant is to pass its confirmation. This orders candidates; it never decides."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtr

from e2e_eval.records.trial import Outcome
from e2e_eval.records.verdict import Budget
from e2e_eval.stats.bounds import Risk, gather_evidence, size_biased_mean
from e2e_eval.stats.differences import ErrorDifferences
from e2e_eval.stats.looks import Look

_TYPICAL_SLIP = 0.1  # The share of a transcript that changes, where it changes at all.


def pass_chance(
    budget: Budget,
    reference: Sequence[Outcome],
    variant: Sequence[Outcome],
    risk: Risk,
    looks: Sequence[Look],
) -> float:
    """The chance at the best of the looks, counting the noise of both the search and the confirmation."""
    evidence = gather_evidence(budget, reference, variant, risk)
    seen = evidence.differences
    degrees = max(seen.samples - 1, 1)
    if isinstance(seen, ErrorDifferences) and seen.damage:
        seen = _with_a_slip(seen)

    def chance_at(look: Look) -> float:
        confirmation = seen.resized(look.samples)
        room = evidence.threshold - confirmation.upper(look.alpha)
        noise = math.hypot(seen.standard_error, confirmation.standard_error)
        return float(stdtr(degrees, room / noise)) if noise else float(room >= 0)

    possible = [look for look in looks if look.alpha and look.samples >= evidence.fewest_to_pass]
    return max(map(chance_at, possible), default=0.0)


def _with_a_slip(seen: ErrorDifferences) -> ErrorDifferences:
    """Add half a sample that is a little worse and half that is a little better.

    Two dozen unchanged outputs have no spread, yet do not show that none will ever change.
    """
    slip = max(1.0, _TYPICAL_SLIP * size_biased_mean(seen.w))
    length = float(seen.w.mean())
    return replace(
        seen,
        d=np.append(seen.d, seen.rate * length + np.array([slip, -slip])),
        w=np.append(seen.w, [length, length]),
        counts=np.append(seen.counts, [0.5, 0.5]),
    )
