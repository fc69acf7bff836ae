"""The perplexity of a text's first windows, worked out in a worker."""

from typing import Any

import torch
import torch.nn.functional as F

from e2e_eval.records.recipe import Recipe

_WINDOWS, _TOKENS = 4, 512


def perplexity(session: Any, recipe: Recipe, text: str) -> float:
    variant = session.variant(recipe)
    tokens = torch.tensor(
        variant.processor(text[: 10 * _WINDOWS * _TOKENS]).input_ids[: _WINDOWS * _TOKENS]
    ).view(_WINDOWS, _TOKENS)
    with variant.running():
        losses = [F.cross_entropy(variant.logits(row[None])[0, :-1], row[1:]) for row in tokens]
    return float(torch.stack(losses).mean().exp())
