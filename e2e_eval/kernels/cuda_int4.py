"""ATen's 4-bit product for NVIDIA cards. It computes in bfloat16, and is made for a few rows at a time."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from e2e_eval.kernels.cuda import is_ampere_or_later
from e2e_eval.kernels.quantize import Scheme

_TILE_HEIGHT, _TILE_WIDTH, _INNER_TILES = 8, 16, 8


def runs(scheme: Scheme, weight: torch.Tensor) -> bool:
    return scheme.bits == 4 and scheme.block in (32, 64, 128) and is_ampere_or_later(weight.device)


def prepare(
    codes: torch.Tensor, scales: torch.Tensor, scheme: Scheme, width: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    block, height = scheme.block, len(codes)
    assert block is not None
    taller, padded = -height % _TILE_HEIGHT, width + -width % (_TILE_WIDTH * _INNER_TILES)
    # ATen has the first of two weights in the high half of their byte.
    swapped = F.pad(codes << 4 | codes >> 4, (0, padded // 2 - codes.shape[1], 0, taller))
    packed = torch._convert_weight_to_int4pack(swapped, _INNER_TILES)
    scales = F.pad(scales, (0, padded // block - scales.shape[1], 0, taller)).T.bfloat16()
    scales_and_zeros = torch.stack([scales, torch.zeros_like(scales)], -1).contiguous()

    def product(x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, width).bfloat16()
        rows = F.pad(rows, (0, padded - width)) if padded > width else rows.contiguous()
        y = torch._weight_int4pack_mm(rows, packed, block, scales_and_zeros)
        return y[:, :height].to(x.dtype).contiguous().view(*x.shape[:-1], height)

    return product
