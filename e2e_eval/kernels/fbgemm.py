"""FBGEMM's dynamic int8 product. torch has deprecated the tensor types that it needs, so it stays in here."""

import warnings
from collections.abc import Callable
from functools import cache

import torch

from e2e_eval.kernels.quantize import Scheme


def prepare(
    codes: torch.Tensor, scales: torch.Tensor, scheme: Scheme
) -> Callable[[torch.Tensor], torch.Tensor]:
    with warnings.catch_warnings(action="ignore"):
        zeros = torch.zeros(len(codes), dtype=torch.long)
        weight = torch._make_per_channel_quantized_tensor(codes, scales[:, 0].double(), zeros, 0)
        packed = torch.ops.quantized.linear_prepack(weight, None)

    def product(x: torch.Tensor) -> torch.Tensor:
        if scheme.activations == "tensor" or x.numel() == x.shape[-1]:
            return torch.ops.quantized.linear_dynamic(x, packed, False)
        peak = x.abs().amax(-1, keepdim=True).clamp_(min=1e-12)  # Rows of one size share a scale at no cost.
        return torch.ops.quantized.linear_dynamic(x / peak, packed, False).mul_(peak)

    return product


@cache
def works(narrow: bool) -> bool:
    """Whether it exists in this torch, and gives the right product at the extremes."""
    scheme, width = Scheme(8, "tensor", narrow=narrow), 64
    try:
        product = prepare(
            torch.full((width, width), scheme.highest, dtype=torch.int8), torch.ones(width, 1), scheme
        )
        found = product(torch.ones(8, width))
    except (AttributeError, RuntimeError):
        return False
    return torch.allclose(found, torch.tensor(float(scheme.highest * width)), rtol=0.01)
