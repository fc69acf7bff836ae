"""Budgets, and what the data says about them."""

from typing import Literal

from e2e_eval.records.base import Record

Verdict = Literal["pass", "fail", "inconclusive"]


class Budget(Record):
    """The most that a metric may worsen: `limit` 0.01 is one point, or 1% of the reference if relative."""

    metric: str
    limit: float
    relative: bool = False


class BudgetCheck(Record):
    """One budget against paired scores. Positive is worse.

    `delta`, its bounds and `allowed` share a unit: a difference of values or, for a metric whose changes are
    always relative, value / reference - 1.
    """

    metric: str
    reference: float
    value: float
    delta: float
    delta_bound: float  # Upper, with the allowance for an unseen bad sample: the budget that is confirmed.
    delta_lower: float
    allowed: float
    verdict: Verdict
    samples: int
    confidence: float  # Of `delta_bound`: 1 minus this look's share of the 5%.
    damage: float = 0.0  # K: what one unseen sample may cost.
    samples_needed: int | None = None  # If inconclusive; None where more data is unlikely to help.
    # What decided: the bound on more samples like these, the bound on new speakers or documents, or that a
    # lossless recipe's outputs were identical. That claims no bound, so `confidence` is then 0.
    basis: Literal["samples", "groups", "identical"] = "samples"
    group_bound: float | None = None  # `delta_bound` for new groups, where there are enough of them.
    has_budget: bool = True  # Else the run was given none, and `allowed` is `delta_bound` rounded up.


class Speedup(Record):
    ratio: float
    low: float
    high: float

    @property
    def measurable(self) -> bool:
        return not self.low <= 1 <= self.high
