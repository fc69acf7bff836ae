"""One budget against paired outcomes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from e2e_eval.errors import UserError
from e2e_eval.records.trial import Outcome
from e2e_eval.records.verdict import Budget, BudgetCheck, Verdict
from e2e_eval.stats.budgets import FLAGS
from e2e_eval.stats.differences import Differences, ErrorDifferences, LossDifferences
from e2e_eval.stats.metrics import LARGEST_LOSS, metric_value, paired_scores, pairs_with, worsening
from e2e_eval.stats.weighting import Floats

ALPHA = 0.05
FAIL_ONLY_ALPHA = 0.001  # Small, because a run takes many such looks.
FEWEST_WINDOWS = 16
MOST_SAMPLES = 10_000_000
_FEWEST_WINDOWS_TO_FAIL = 4
_CHARACTERS_A_TOKEN = 5
_LUCK = 0.84  # Standard errors that four samples in five stay under.


@dataclass(frozen=True)
class Risk:
    """What is known of a variant before any sample is seen."""

    guarded: bool = False  # It has `loop-guard`, so the reference's loops are cut too.
    token_cap: int | None = None  # Set for a generating transcriber.
    lossless: bool = False

    def damage(self, metric: str, denominators: Floats) -> float:
        """K, for a variant whose outputs may differ: the errors that one sample can add."""
        whole_sample = size_biased_mean(denominators)
        if metric == "accuracy" or self.guarded or self.token_cap is None:
            return whole_sample
        return max(whole_sample, self.token_cap * (_CHARACTERS_A_TOKEN if metric == "cer" else 1))


def size_biased_mean(counts: Floats) -> float:
    """The size of the sample that a random word belongs to; at least 1."""
    return max(1.0, float(counts @ counts / counts.sum())) if counts.any() else 1.0


@dataclass(frozen=True)
class Evidence:
    """Paired outcomes, reduced to one question: is the true rate of `differences` at most `threshold`?"""

    metric: str
    reference: float
    value: float
    allowed: float
    differences: Differences
    threshold: float

    @property
    def samples(self) -> int:
        return round(self.differences.samples)

    @property
    def fewest_to_pass(self) -> int:
        return FEWEST_WINDOWS if isinstance(self.differences, LossDifferences) else 1

    def _as_delta(self, rate: float) -> float:
        """A rate of `differences` in the unit of `allowed`."""
        if isinstance(self.differences, LossDifferences):
            return math.expm1(min(rate, LARGEST_LOSS))
        return rate + (self.allowed - self.threshold)

    def verdict(self, alpha: float) -> Verdict:
        enough = self.samples >= self.fewest_to_pass
        if alpha and enough and max(self.differences.rate, self.differences.upper(alpha)) <= self.threshold:
            return "pass"
        may_fail = enough or self.samples >= _FEWEST_WINDOWS_TO_FAIL
        if may_fail and self.differences.rate > self.threshold and self._lower(alpha) > self.threshold:
            return "fail"
        return "inconclusive"

    def check(self, alpha: float) -> BudgetCheck:
        verdict = self.verdict(alpha)
        level = alpha or FAIL_ONLY_ALPHA
        delta = worsening(self.metric, self.reference, self.value)
        widest = 1.0 if self.metric == "accuracy" else math.inf
        return BudgetCheck(
            metric=self.metric,
            reference=self.reference,
            value=self.value,
            delta=delta,
            delta_bound=min(max(self._as_delta(self.differences.upper(level)), delta), widest),
            delta_lower=max(min(self._as_delta(self._lower(alpha)), delta), -widest),
            allowed=self.allowed,
            verdict=verdict,
            samples=self.samples,
            confidence=1 - level,
            damage=self.differences.damage if isinstance(self.differences, ErrorDifferences) else 0.0,
            samples_needed=self._samples_needed(alpha or ALPHA) if verdict == "inconclusive" else None,
        )

    def _lower(self, alpha: float) -> float:
        could_pass = alpha and self.samples >= self.fewest_to_pass
        return self.differences.lower(alpha if could_pass else FAIL_ONLY_ALPHA)

    def _samples_needed(self, alpha: float) -> int | None:
        """How many samples like these would pass four times in five, to within 5%."""
        if self.differences.rate > self.threshold:
            return None

        def enough(samples: int) -> bool:
            larger = self.differences.resized(samples)
            return larger.upper(alpha) + _LUCK * larger.standard_error <= self.threshold

        first = max(self.samples + 1, self.fewest_to_pass)
        sizes = [
            math.ceil(first * 1.05**step) for step in range(math.ceil(math.log(MOST_SAMPLES / first, 1.05)))
        ]
        index = bisect_left(sizes, True, key=enough)
        return sizes[index] if index < len(sizes) else None


def gather_evidence(
    budget: Budget, reference: Sequence[Outcome], variant: Sequence[Outcome], risk: Risk
) -> Evidence:
    metric = budget.metric
    pairs = pairs_with(metric, reference, variant)
    if not pairs:
        raise UserError(f"{FLAGS[metric]}: no sample has a {metric} score. Give a budget that fits the task.")
    reference_scores, variant_scores = paired_scores(metric, pairs, risk.guarded)
    reference_value, value = metric_value(metric, reference_scores), metric_value(metric, variant_scores)
    before, w = np.array(reference_scores, dtype=float).T
    after = np.array([score[0] for score in variant_scores], dtype=float)
    d = before - after if metric == "accuracy" else after - before
    counts = np.ones(len(pairs))
    if not w.any():
        w = counts / len(pairs)  # No words at all: the total counts as one, as in `metric_value`.

    if metric == "perplexity":
        losses = LossDifferences(d, w, counts)
        return Evidence(metric, reference_value, value, budget.limit, losses, math.log1p(budget.limit))

    unchanged = risk.lossless and not d.any() and all(one.output == other.output for one, other in pairs)
    damage = 0.0 if unchanged else risk.damage(metric, w)
    # A variant can only remove errors that the reference makes.
    relief = 0.0 if unchanged else size_biased_mean(w - before if metric == "accuracy" else before)
    allowed = threshold = budget.limit * reference_value if budget.relative else budget.limit
    if budget.relative and not unchanged:
        # Each sample is charged against its own share of the budget, so the reference's error counts too.
        d, threshold = d - budget.limit * before, 0.0
    return Evidence(
        metric, reference_value, value, allowed, ErrorDifferences(d, w, counts, damage, relief), threshold
    )


def check_budget(
    budget: Budget,
    reference: Sequence[Outcome],
    variant: Sequence[Outcome],
    risk: Risk,
    alpha: float = ALPHA,
    seed: int = 0,
) -> BudgetCheck:
    """One look at aligned outcomes; with `alpha` 0 it can only fail. No `seed` changes the result."""
    return gather_evidence(budget, reference, variant, risk).check(alpha)
