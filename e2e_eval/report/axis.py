"""A linear axis with round ticks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    tick_format: str = "{:,g}"

    @classmethod
    def around(cls, title: str, values: Iterable[float], tick_format: str = "{:,g}") -> "Axis":
        """Holds the values with a margin, and is never narrower than a fifth of their size."""
        values = list(values)
        low, high = min(values), max(values)
        span = max(high - low, abs(high) / 5) or 1.0
        margin = (span - (high - low)) / 2 + 0.1 * span
        return cls(title, max(low - margin, 0) if low > 0 else low - margin, high + margin, tick_format)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / 6
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        values = (
            index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        )
        return [(value, self.tick_format.format(value) if value else "0") for value in values]

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def clamp(self, value: float) -> float:
        return min(max(value, self.low), self.high)

    def share(self, value: float) -> float:
        """Where a value lies, from 0 to 1."""
        return (self.clamp(value) - self.low) / (self.high - self.low)
