"""4-bit products on NVIDIA cards, of bfloat16 inputs: a Triton kernel for one row, and ATen's for more."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from e2e_eval.kernels.cuda import is_ampere_or_later, runs_triton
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
    by_block = F.pad(scales, (0, padded // block - scales.shape[1], 0, taller)).T.bfloat16()
    scales_and_zeros = torch.stack([by_block, torch.zeros_like(by_block)], -1).contiguous()
    has_triton = runs_triton(codes.device)
    if has_triton:
        from e2e_eval.kernels.triton_int4 import product_of_one_row

    def product(x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, width).bfloat16()
        rows = F.pad(rows, (0, padded - width)) if padded > width else rows.contiguous()
        if has_triton and len(rows) == 1:
            return product_of_one_row(rows, codes, scales, block, x.dtype).view(*x.shape[:-1], height)
        y = torch._weight_int4pack_mm(rows, packed, block, scales_and_zeros)
        return y[:, :height].to(x.dtype).contiguous().view(*x.shape[:-1], height)

    return product
