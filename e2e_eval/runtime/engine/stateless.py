"""Classifiers: the blocks run in onnxruntime, and the thin ends stay in torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from e2e_eval.errors import StepUnavailable
from e2e_eval.kernels.onnx_graph import Graph
from e2e_eval.runtime.engine.blocks import encode
from e2e_eval.runtime.engine.layout import read_stack
from e2e_eval.runtime.structure import block_lists

Blocks = Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor]  # Hidden states, mask.

_HEADS: dict[str, Callable[[Any, torch.Tensor], torch.Tensor]] = {
    "distilbert": lambda model, hidden: model.classifier(model.pre_classifier(hidden[:, 0]).relu()),
    "bert": lambda model, hidden: model.classifier(model.bert.pooler(hidden)),
    "roberta": lambda model, hidden: model.classifier(hidden),
    "xlm-roberta": lambda model, hidden: model.classifier(hidden),
    "vit": lambda model, hidden: model.classifier(model.vit.layernorm(hidden[:, 0])),
}


def _blocks(model: Any, threads: int, padded: bool) -> Blocks:
    (layers,) = block_lists(model).values()
    graph = Graph()
    hidden = graph.input("hidden", ["batch", "length", model.config.hidden_size])
    mask = graph.input("mask", ["batch", "length"], np.int32) if padded else None  # A mask slows attention.
    graph.output("encoded", encode(graph, read_stack(layers, model.config), hidden, mask, first_only=True))
    session = graph.session(threads)

    def run(hidden: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        inputs = {"hidden": hidden.contiguous().numpy()}
        if padded:
            inputs["mask"] = (torch.ones(hidden.shape[:2]) if mask is None else mask).int().numpy()
        elif len(hidden) > 1 and mask is not None and not mask.all():
            raise ValueError("This engine was built for batches of one, and was given a padded batch.")
        return torch.from_numpy(session.run(None, inputs)[0])

    return run


def classifier_engine(model: Any, threads: int, batch_size: int) -> Callable[..., torch.Tensor]:
    family = model.config.model_type
    if family not in _HEADS:
        raise StepUnavailable(f"onnx has no classifier of the {family} family. Leave it out.")
    blocks = _blocks(model, threads, padded=batch_size > 1 and family != "vit")
    embed, head = model.base_model.embeddings, _HEADS[family]

    def forward(attention_mask: torch.Tensor | None = None, **inputs: torch.Tensor) -> torch.Tensor:
        if family == "distilbert":
            inputs.pop("token_type_ids", None)
        return head(model, blocks(embed(**inputs), attention_mask))

    return forward
