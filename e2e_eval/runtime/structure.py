"""Finding a model's parts, whatever its family."""

from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

SWAPPED = "_e2e_eval_site"  # The attribute of a module that runs another function than its own.


def block_lists(model: nn.Module) -> dict[str, nn.ModuleList]:
    """The stacks of like blocks that hold linear layers, outermost only."""
    found: dict[str, nn.ModuleList] = {}
    for name, module in model.named_modules():
        if not isinstance(module, nn.ModuleList) or any(name.startswith(f"{outer}.") for outer in found):
            continue
        alike = len({type(block) for block in module}) == 1
        if alike and any(is_linear(part) or hasattr(part, "in_features") for part in module.modules()):
            found[name] = module
    return found


def is_linear(module: nn.Module) -> bool:
    """Subclasses and swapped layers are left out: they are someone's own kernel, not a plain matrix."""
    return type(module) in (nn.Linear, Conv1D) and not hasattr(module, SWAPPED)


def linear_layers(model: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules() if is_linear(module)}


def weight_of(layer: Any) -> torch.Tensor:
    """[out, in], which GPT-2's `Conv1D` stores the other way round."""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def head_name(model: Any) -> str | None:
    """The layer that gives a generating model's logits."""
    head = model.get_output_embeddings()
    return next((name for name, module in model.named_modules() if module is head), None)


def replace_module(model: nn.Module, name: str, module: nn.Module) -> None:
    parent, _, leaf = name.rpartition(".")
    setattr(model.get_submodule(parent), leaf, module)
