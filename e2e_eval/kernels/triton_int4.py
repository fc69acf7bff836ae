"""4-bit weights times one row, which is all that a decode step at batch 1 asks of a layer."""

import torch
import triton
import triton.language as tl

_ROWS, _WORDS, _WARPS = 4, 256, 4  # One program's tile. A word holds eight weights.
# A masked nibble, read as a float, is its value times 2^-149: no conversion is needed, which would cost
# more than reading the weights. The inputs are raised by 2^100, and the total by the rest.
_RAISE_INPUT, _RAISE_TOTAL = tl.constexpr(2.0**100), tl.constexpr(2.0**49)


# With no wide loads and words first, all three inputs share a layout, and none goes through shared memory.
@triton.jit(do_not_specialize_on_alignment=["codes"])
def _product(
    codes: tl.tensor, scales: tl.tensor, vector: tl.tensor, out: tl.tensor, height: int,
    LENGTH: tl.constexpr, PER_SCALE: tl.constexpr, ROWS: tl.constexpr, WORDS: tl.constexpr,
) -> None:  # fmt: skip
    own = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(own, height - 1)[None, :]
    total = tl.zeros([WORDS, ROWS], tl.float32)
    for first in range(0, LENGTH, WORDS):
        at = first + tl.arange(0, WORDS)[:, None]
        words = tl.load(codes + rows * LENGTH + at, at < LENGTH, 0)
        scale = tl.load(scales + rows * (LENGTH // PER_SCALE) + at // PER_SCALE, at < LENGTH, 0.0)
        products = tl.zeros([WORDS, ROWS], tl.float32)
        inputs = tl.zeros([WORDS, 1], tl.float32)
        for half in tl.static_range(2):
            four = tl.load(vector + 2 * at + half, at < LENGTH, 0)
            for place in tl.static_range(4):
                x = ((four >> 16 * place).to(tl.int32) << 16).to(tl.float32, bitcast=True)
                nibble = ((words >> 16 * half) & (15 << 4 * place)).to(tl.float32, bitcast=True)
                products += nibble * (x * (_RAISE_INPUT / (1 << 4 * place)))
                inputs += x
        total += scale * (products * _RAISE_TOTAL - 8 * inputs)
    tl.store(out + own, tl.sum(total, 0), own < height)


def product_of_one_row(
    row: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, block: int, dtype: torch.dtype
) -> torch.Tensor:
    """`row` is contiguous bfloat16, and at least as wide as the weights with their padding."""
    words = codes.view(torch.int32)
    height, length = words.shape
    out, tile = row.new_empty(1, height, dtype=dtype), min(_WORDS, triton.next_power_of_2(length))
    with torch.cuda.device_of(row):
        _product[(triton.cdiv(height, _ROWS),)](
            words,
            scales,
            row.view(torch.int64),
            out,
            height,
            length,
            block // 8,
            _ROWS,
            tile,
            num_warps=_WARPS,
        )
    return out
