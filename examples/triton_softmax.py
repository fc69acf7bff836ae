"""Attention's softmax with Schraudolph's exp, as a Triton kernel to validate.

e2e-eval validate --model whisper --data builtin --kernel examples/triton_softmax.py:softmax \
    --replace softmax --max-wer-delta 3%
"""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["width"])
def _softmax(source, target, width, PADDED: tl.constexpr):
    start, columns = tl.program_id(0).to(tl.int64) * width, tl.arange(0, PADDED)
    scores = tl.load(source + start + columns, columns < width, -float("inf")).to(tl.float32)
    exponents = (scores - tl.max(scores)) * 1.442695
    # An exponent written straight into a float's bits. Masked scores must still give exactly 0.
    weights = ((exponents + 126.956) * 8388608).to(tl.int32).to(tl.float32, bitcast=True)
    weights = tl.where(exponents < -125, 0.0, weights)
    tl.store(target + start + columns, weights / tl.sum(weights), columns < width)


def softmax(scores: torch.Tensor, dim: int = -1) -> torch.Tensor:
    scores = scores.movedim(dim, -1).contiguous()
    weights, width = torch.empty_like(scores), scores.shape[-1]
    _softmax[(scores.numel() // width,)](scores, weights, width, max(512, triton.next_power_of_2(width)))
    return weights.movedim(-1, dim)
