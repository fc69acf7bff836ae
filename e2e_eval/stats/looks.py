"""When a confirmation looks at its samples, and how the looks share the 5%."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from e2e_eval.records.trial import Outcome
from e2e_eval.records.verdict import Budget, BudgetCheck, Verdict
from e2e_eval.stats.bounds import ALPHA, FEWEST_WINDOWS, MOST_SAMPLES, Risk, gather_evidence

_FIRST_LOOK = 8
_EARLY_ALPHA = 0.01
_LOSSLESS_LOOK = 100
_WINDOWS_WANTED = 48
_FEWEST_WANTED = 100
# Samples wanted, over those that identical outputs need. Answers flip both ways, which is noisier.
_HEADROOM = {"wer": 2.3, "cer": 2.3, "accuracy": 10.0}

# Without a pilot: read English sentences of 20 words on average, and a decent model.
_TYPICAL_WORDS = np.array([6.0, 11.0, 16.0, 23.0, 44.0])
_TYPICAL_LENGTHS = {"wer": _TYPICAL_WORDS, "cer": 5 * _TYPICAL_WORDS, "accuracy": np.ones(1)}
_TYPICAL_RATE = {"wer": 0.08, "cer": 0.03, "accuracy": 0.7}


@dataclass(frozen=True)
class Look:
    samples: int
    alpha: float  # This look's share of the 5%. At 0 it can only fail.


def fewest_samples(budget: Budget, pilot: Sequence[Outcome], risk: Risk) -> int:
    """The least with which outputs identical to the reference's pass."""
    return _fewest(budget, pilot, risk, ALPHA)


def confirmation_size(budget: Budget, pilot: Sequence[Outcome], risk: Risk) -> int:
    """Enough that a slightly worse variant very probably passes."""
    if budget.metric == "perplexity":
        return _WINDOWS_WANTED
    # A lossless recipe needs these only if an output differs; else it passes at its early look.
    fewest = fewest_samples(budget, pilot, replace(risk, lossless=False))
    return min(max(math.ceil(_HEADROOM[budget.metric] * fewest), _FEWEST_WANTED), MOST_SAMPLES)


def plan_looks(
    budget: Budget, available: int, pilot: Sequence[Outcome], risk: Risk, wanted: int | None = None
) -> list[Look]:
    """Fix the looks before any confirmation score is seen.

    `pilot` holds the reference's outcomes on other samples. Only a relative budget reads more than
    their denominators; where every numerator is 0, it assumes a typical rate.
    """
    last = min(available, wanted or confirmation_size(budget, pilot, risk))
    if last < 1:
        return []
    if risk.lossless and budget.metric != "perplexity":
        early = _LOSSLESS_LOOK
    else:
        early = max(math.ceil(1.1 * _fewest(budget, pilot, risk, _EARLY_ALPHA)), last // 2)

    doubling = (_FIRST_LOOK << step for step in range(last.bit_length()))
    alphas = {samples: 0.0 for samples in doubling if samples < last}
    if early <= 0.8 * last:  # Any later, it would save too little to be worth its share.
        alphas[early] = _EARLY_ALPHA
    alphas[last] = ALPHA - sum(alphas.values())
    return [Look(samples, alpha) for samples, alpha in sorted(alphas.items())]


def decide(
    budget: Budget,
    looks: Sequence[Look],
    risk: Risk,
    paired: Callable[[int], tuple[Sequence[Outcome], Sequence[Outcome]]],
    seed: int = 0,
) -> BudgetCheck:
    """Take the looks until one decides. `paired(n)` gives the first n reference and variant outcomes."""
    if not looks:
        raise ValueError("A verdict needs at least one look.")
    for look in looks:
        evidence = gather_evidence(budget, *paired(look.samples), risk)
        if evidence.verdict(look.alpha) != "inconclusive":
            break
    return evidence.check(look.alpha)


def combine(checks: Iterable[BudgetCheck]) -> Verdict:
    """Every budget must hold. No check at all proves nothing."""
    verdicts = {check.verdict for check in checks}
    if "fail" in verdicts:
        return "fail"
    return "pass" if verdicts == {"pass"} else "inconclusive"


def _fewest(budget: Budget, pilot: Sequence[Outcome], risk: Risk, alpha: float) -> int:
    metric = budget.metric
    if metric == "perplexity":
        return FEWEST_WINDOWS
    if risk.lossless:
        return 1
    scores = [outcome.score(metric, risk.guarded) for outcome in pilot if metric in outcome.scores]
    numerators, lengths = np.array(scores, dtype=float).reshape(-1, 2).T
    if not lengths.any():
        numerators, lengths = np.zeros(1), _TYPICAL_LENGTHS[metric]
    allowed = budget.limit
    if budget.relative:
        allowed *= numerators.sum() / lengths.sum() or _TYPICAL_RATE[metric]
    # With no differences, the unseen sample outweighs the budget with chance prod(1 + allowed w / K) ** -1.
    gain = float(np.log1p(allowed * lengths / risk.damage(metric, lengths)).mean())
    needed = -math.log(0.98 * alpha)  # The saddlepoint's tail is up to 2% on the safe side.
    return math.ceil(needed / gain) if gain * MOST_SAMPLES > needed else MOST_SAMPLES
