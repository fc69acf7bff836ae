"""A kernel's error at each place and shape, kept as running sums."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from e2e_eval.bench.shadow.tensors import Shape, ratio, show
from e2e_eval.records.kernel import SiteError

LARGE_ERROR = 0.05  # Relative L2. Far above rounding in any dtype, and above 8-bit quantization.
_QUANTILE_VALUES = 1 << 16
_SHAPES_NAMED = 6


@dataclass
class Tally:
    calls: int = 0  # All that the model made, compared or not.
    compared: int = 0
    elements: int = 0
    equal: int = 0
    error_squares: float = 0.0
    original_squares: float = 0.0
    largest: float = 0.0
    p99: float = 0.0  # Of the worst call.
    comparable: bool = True

    def add(self, actual: torch.Tensor, expected: torch.Tensor) -> None:
        self.compared += 1
        self.elements += len(expected)
        self.equal += int((actual == expected).sum())
        finite = expected.isfinite()
        if not finite.all():  # Such as a mask's infinities, which a module may pass along.
            actual, expected = actual[finite], expected[finite]
        if not len(expected):
            return
        error = (actual - expected).abs()
        self.error_squares += torch.linalg.vector_norm(error, dtype=torch.float64).item() ** 2
        self.original_squares += torch.linalg.vector_norm(expected, dtype=torch.float64).item() ** 2
        self.largest = max(self.largest, error.max().item())
        # An odd stride, so that the values do not all come from a few channels.
        self.p99 = max(self.p99, error[:: len(error) // _QUANTILE_VALUES | 1].quantile(0.99).item())

    def record(self, layer: str, shape: Shape) -> SiteError:
        rms = math.sqrt(ratio(self.original_squares, self.elements))
        relative = math.sqrt(ratio(self.error_squares, self.original_squares))
        return SiteError(
            layer=layer,
            shape=list(shape),
            calls=self.calls,
            relative_l2=relative if self.comparable else None,
            largest=ratio(self.largest, rms) if self.comparable else None,
            p99=ratio(self.p99, rms) if self.comparable else None,
            bitwise_equal=ratio(self.equal, self.elements),
        )


def describe_large_errors(errors: Sequence[SiteError]) -> str:
    """Names the shapes where the kernel is far off, beside those where it is not."""
    measured = [(site.relative_l2, site) for site in errors if site.relative_l2 is not None]
    bad = list(dict.fromkeys(show(site.shape) for error, site in measured if error > LARGE_ERROR))
    if not bad:
        return ""
    good = [shape for shape in dict.fromkeys(show(site.shape) for _, site in measured) if shape not in bad]
    worst, site = max(measured, key=lambda pair: pair[0])
    return (
        f"The kernel's error is large on inputs of shape {_some(bad)}: up to {worst:.0%} (relative L2), "
        f"at {site.layer}.{f' It is small on {_some(good)}.' if good else ''}"
    )


def _some(shapes: list[str]) -> str:
    more = len(shapes) - _SHAPES_NAMED
    return ", ".join(shapes[:_SHAPES_NAMED]) + (f" and {more} more" if more > 0 else "")
