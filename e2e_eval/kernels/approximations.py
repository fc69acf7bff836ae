"""Cheaper forms of exp and its relatives, in plain torch.

They gain speed only inside a fused kernel. These give the same values, to measure the cost in quality.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

# 2^f on [0, 1), lowest degree first: FlashAttention-4's cubic, within 1e-4.
EXP2_CUBIC = (1.0, 0.69514614, 0.22756439, 0.07711909)
# Centres the error of Schraudolph's straight line through each octave: within 3%.
SCHRAUDOLPH_SHIFT = 0.043677448
LOWEST_EXPONENT = -125.0  # Anything lower, such as a masked score, gives exactly 0.
_EXPONENT_BIAS, _MANTISSA = 127, 1 << 23


def sigmoid_by_tanh(x: torch.Tensor) -> torch.Tensor:
    return (0.5 + 0.5 * torch.tanh(0.5 * x.float())).to(x.dtype)


def silu_by_tanh(x: torch.Tensor) -> torch.Tensor:
    half = 0.5 * x.float()
    return (half + half * torch.tanh(half)).to(x.dtype)


def gelu_by_tanh(x: torch.Tensor, approximate: str = "tanh") -> torch.Tensor:
    """The tanh form, whichever form the model asks for."""
    return F.gelu(x, approximate="tanh")


def exp2_by_cubic(x: torch.Tensor) -> torch.Tensor:
    whole = x.floor()
    fraction = x - whole
    c0, c1, c2, c3 = EXP2_CUBIC
    octave = ((whole.int() + _EXPONENT_BIAS) * _MANTISSA).view(torch.float32)
    return octave * (c0 + fraction * (c1 + fraction * (c2 + fraction * c3)))


def exp2_by_schraudolph(x: torch.Tensor) -> torch.Tensor:
    """Writes x into a float's exponent field, and lets its fraction spill into the mantissa."""
    return ((x + (_EXPONENT_BIAS - SCHRAUDOLPH_SHIFT)) * _MANTISSA).int().view(torch.float32)


EXP2: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "polynomial": exp2_by_cubic,
    "schraudolph": exp2_by_schraudolph,
}


def approximate_softmax(scores: torch.Tensor, dim: int = -1, method: str = "polynomial") -> torch.Tensor:
    wide = scores.float()
    exponents = (wide - wide.amax(dim, keepdim=True)) * math.log2(math.e)
    weights = EXP2[method](exponents.clamp(min=LOWEST_EXPONENT))
    # Multiplying, unlike a masked fill, keeps a NaN score visible in the result.
    weights = weights * (exponents.clamp(min=LOWEST_EXPONENT) - LOWEST_EXPONENT).clamp(max=1)
    return (weights / weights.sum(dim, keepdim=True)).to(scores.dtype)
