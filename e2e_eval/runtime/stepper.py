"""One token at a time: what every lean decode loop drives, in torch, an engine or a CUDA graph."""

import math
from typing import Protocol

import torch

from e2e_eval.errors import VariantFailure


class Stepper(Protocol):
    """Owns a preallocated key-value cache. The logits it returns are valid until its next call."""

    def start(
        self, tokens: torch.Tensor, room: int, audio: torch.Tensor | None = None, every_position: bool = False
    ) -> torch.Tensor:
        """Read a [batch, length] prompt, leaving room for `room` more tokens.

        `audio` is Whisper's features. Returns [batch, 1, vocabulary], or every position's logits.
        """

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        """[batch] tokens -> [batch, vocabulary] logits."""


def greedy(logits: torch.Tensor) -> list[int]:
    """The best token of each row. NaN wins an argmax, so checking the winners checks every row."""
    if logits.device.type == "cpu" and logits.dtype == torch.float32:
        rows = logits.numpy()  # numpy's argmax is vectorized, and torch's is not.
        best = rows.argmax(-1).tolist()
        values = [row[index] for row, index in zip(rows, best, strict=True)]
    else:
        top = logits.max(-1)
        values, indices = torch.stack([top.values.float(), top.indices.float()]).tolist()
        best = [int(index) for index in indices]
    if not all(math.isfinite(value) for value in values):
        raise VariantFailure("the model's output is not finite (NaN or infinity)")
    return best
