"""Paired differences, and how far their true rate may lie from the one that was seen."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri, stdtrit

from e2e_eval.stats.weighting import Floats, ratio_quantile

# Damage to a language model falls unevenly on windows, and a few windows rarely show by how much.
# With this much skew assumed beyond what is seen, lognormal damage passes falsely about 5% of the time.
_UNSEEN_SKEWNESS = 5.0
_LONE_WINDOW_ERROR = 1.0  # Nats a token. One window says nothing of the spread.


@dataclass(frozen=True)
class Differences(ABC):
    """Row i, seen `counts[i]` times, was worse by `d[i]` over a denominator of `w[i]`."""

    d: Floats
    w: Floats
    counts: Floats

    @property
    def samples(self) -> float:
        return float(self.counts.sum())

    @property
    def rate(self) -> float:
        return float(self.counts @ self.d / (self.counts @ self.w))

    @property
    def residuals(self) -> Floats:
        return self.d - self.rate * self.w

    @property
    def standard_error(self) -> float:
        squares = float(self.counts @ self.residuals**2) * self.samples / max(self.samples - 1, 1)
        return math.sqrt(squares) / float(self.counts @ self.w)

    def resized(self, samples: float) -> Self:
        """As if there were `samples` rows, just like these."""
        return replace(self, counts=self.counts * (samples / self.samples))

    @abstractmethod
    def upper(self, alpha: float) -> float:
        """The true rate is above this with chance `alpha`."""

    @abstractmethod
    def lower(self, alpha: float) -> float:
        """The true rate is below this with chance `alpha`."""


@dataclass(frozen=True)
class ErrorDifferences(Differences):
    """Counts of errors. Each bound allows for one unseen sample that goes against it."""

    damage: float  # K: the errors that an unseen sample may add,
    relief: float  # and those that it may remove.

    def upper(self, alpha: float) -> float:
        return ratio_quantile(self.d, self.w, self.counts, self.damage, 1 - alpha)

    def lower(self, alpha: float) -> float:
        return ratio_quantile(self.d, self.w, self.counts, -self.relief, alpha)


@dataclass(frozen=True)
class LossDifferences(Differences):
    """Losses of windows: a t bound, widened for skew by the first Cornish-Fisher term."""

    def upper(self, alpha: float) -> float:
        return self.rate + self._margin(alpha, max(self._skewness(), 0) + _UNSEEN_SKEWNESS)

    def lower(self, alpha: float) -> float:
        return self.rate - self._margin(alpha, max(-self._skewness(), 0))

    def _margin(self, alpha: float, skewness: float) -> float:
        if self.samples < 1.5:
            return abs(self.rate) + _LONE_WINDOW_ERROR
        t = float(stdtrit(self.samples - 1, 1 - alpha))
        z = float(ndtri(1 - alpha))
        return self.standard_error * (t + skewness * (2 * z**2 + 1) / (6 * math.sqrt(self.samples)))

    def _skewness(self) -> float:
        second, third = (float(np.average(self.residuals**power, weights=self.counts)) for power in (2, 3))
        return third / second**1.5 if second > 1e-100 else 0.0
