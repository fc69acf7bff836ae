"""GELU by the GPU's one-instruction tanh, as a Triton kernel to validate.

e2e-eval validate --model whisper --data builtin --kernel examples/triton_gelu.py:gelu \
    --replace gelu --max-wer-delta 3%
"""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def _gelu(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + at, at < count).to(tl.float32)
    inner = 0.7978845608 * (x + 0.044715 * x * x * x)
    tanh = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [inner], tl.float32, True, 1)
    tl.store(target + at, 0.5 * x * (1 + tanh), at < count)


def gelu(x: torch.Tensor, approximate: str = "none") -> torch.Tensor:
    x = x.contiguous()
    y = torch.empty_like(x)
    _gelu[(triton.cdiv(x.numel(), BLOCK),)](x, y, x.numel(), BLOCK)
    return y
