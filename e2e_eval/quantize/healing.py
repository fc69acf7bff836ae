"""Making up for dropped blocks, from the calibration samples alone. The model keeps its architecture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from e2e_eval.errors import StepUnavailable
from e2e_eval.models.variant import Variant
from e2e_eval.quantize.calibration import Calibration, Tensors
from e2e_eval.quantize.distilling import HELD_OUT, distilled, seconds_a_step
from e2e_eval.runtime.structure import linear_layers, weight_of

_RIDGES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)  # Times the inputs' mean square.


@dataclass
class Call:
    """One block's arguments for one batch, but for the hidden states."""

    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def __call__(self, block: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
        output = block(hidden, *self.arguments, **self.keywords)
        return output if isinstance(output, torch.Tensor) else output[0]


@dataclass
class Healing:
    variant: Variant
    calibration: Calibration

    def fit(self) -> list[str]:
        """Give each block's last linear layer the weights that bring its output nearest to the original's.

        The block before a gap aims at what the original has after the gap. Later ones correct what is left.
        """
        return self._install(self.calibration.remembered("healed", self._fitted))

    def distill(self, steps: int) -> list[str]:
        train = partial(distilled, self.variant, self.calibration, steps)
        return self._install(self.calibration.remembered(f"distilled, {steps}", train))

    def steps_within(self, seconds: float) -> int:
        """Decided once, so that every worker builds the same model."""

        def measure() -> Tensors:
            return {"steps": torch.tensor(int(seconds / seconds_a_step(self.variant, self.calibration)))}

        return int(self.calibration.remembered(f"distilling steps in {seconds} s", measure)["steps"])

    def _install(self, weights: Tensors) -> list[str]:
        for name, weight in weights.items():
            _replace_weight(self.variant.model.get_submodule(name), weight)
        return list(weights)

    def _fitted(self) -> Tensors:
        student = self.variant.clone()
        fitted: Tensors = {}
        for path, kept in self.variant.kept_layers.items():
            fitted |= dict(self._fit_stack(student, path, kept))
        return fitted

    def _fit_stack(
        self, student: Variant, path: str, kept: Sequence[int]
    ) -> Iterator[tuple[str, torch.Tensor]]:
        """Both models go through their blocks side by side, so only one block's states are held."""
        teacher = self.calibration.original.clone()
        (theirs, their_calls), (ours, our_calls) = (self._calls(each, path) for each in (teacher, student))
        their_blocks, blocks = (each.model.get_submodule(path) for each in (teacher, student))
        done = 0
        with torch.no_grad():
            for place, (block, upto) in enumerate(zip(blocks, [*kept[1:], len(their_blocks)], strict=True)):
                for index in range(done, upto):
                    theirs = _through(their_blocks[index], their_calls[index], theirs)
                done = upto
                if upto > place + 1 and (found := _fit_block(block, our_calls[place], ours, theirs)):
                    yield f"{path}.{place}.{found[0]}", found[1]
                ours = _through(block, our_calls[place], ours)

    def _calls(self, variant: Variant, path: str) -> tuple[list[torch.Tensor], list[list[Call]]]:
        """Each batch's states before the stack, and each block's other arguments."""
        blocks = variant.model.get_submodule(path)
        first: list[torch.Tensor] = []
        calls: list[list[Call]] = [[] for _ in blocks]

        def watch(block: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
            index, keywords = list(blocks).index(block), dict(keywords)
            hidden = arguments[0] if arguments else keywords.pop("hidden_states")
            first.extend([hidden] if index == 0 else [])
            calls[index].append(Call(arguments[1:], keywords))

        hooks = [block.register_forward_pre_hook(watch, with_kwargs=True) for block in blocks]
        for _ in self.calibration.logits(variant):
            pass
        for hook in hooks:
            hook.remove()
        if len(first) < HELD_OUT:
            raise StepUnavailable(
                f"heal needs {HELD_OUT} batches of calibration samples, and has {len(first)}. "
                f"A tenth of the data calibrates, so give {10 * HELD_OUT} batches or more."
            )
        return first, calls


def _through(block: nn.Module, calls: Sequence[Call], states: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [call(block, hidden) for call, hidden in zip(calls, states, strict=True)]


def _fit_block(
    block: nn.Module, calls: Sequence[Call], states: Sequence[torch.Tensor], targets: Sequence[torch.Tensor]
) -> tuple[str, torch.Tensor] | None:
    """The last linear layer's name and new weight, which it is given too. None if no fit helps."""
    name, layer = _last_linear(block, calls[0], states[0])
    inputs: list[torch.Tensor] = []
    hook = layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    sums: list[list[Any]] = [[0, 0], [0, 0]]  # x^T x and x^T y: of the batches that fit, and those held out.
    for at, (call, hidden, target) in enumerate(zip(calls, states, targets, strict=True)):
        error = _relative(target - call(block, hidden), target)
        rows = _relative(inputs.pop(), target)
        own = sums[at % HELD_OUT == 0]
        own[0], own[1] = own[0] + rows.T @ rows, own[1] + rows.T @ error
    hook.remove()
    (gram, moment), (held_gram, held_moment) = sums

    def held_out_loss(ridge: float) -> float:
        change = _ridge(gram, moment, ridge)
        return float((change * (held_gram @ change - 2 * held_moment)).sum())

    before, original = _error(block, calls, states, targets), layer.weight
    change = _ridge(gram, moment, min(_RIDGES, key=held_out_loss)).T
    # GPT-2's layers keep their weights the other way round.
    _replace_weight(layer, original + (change if isinstance(layer, nn.Linear) else change.T))
    if _error(block, calls, states, targets) < before:
        return name, layer.weight.data
    layer.weight = original  # Its output is not simply added to the states: a norm follows it.
    return None


def _last_linear(block: nn.Module, call: Call, hidden: torch.Tensor) -> tuple[str, Any]:
    order: list[nn.Module] = []
    layers = linear_layers(block)
    hooks = [each.register_forward_pre_hook(lambda layer, _: order.append(layer)) for each in layers.values()]
    call(block, hidden)
    for hook in hooks:
        hook.remove()
    if not order or len(weight_of(order[-1])) != hidden.shape[-1]:
        raise StepUnavailable(f"heal finds no layer that ends a {type(block).__name__}. Leave it out.")
    return next((name, layer) for name, layer in layers.items() if layer is order[-1])


def _relative(values: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Rows over their target's norm, or the first position's huge states would be all that counts."""
    norms = target.float().norm(dim=-1).reshape(-1, 1).clamp(min=1e-6)
    return values.float().reshape(len(norms), -1) / norms


def _error(
    block: nn.Module, calls: Sequence[Call], states: Sequence[torch.Tensor], targets: Sequence[torch.Tensor]
) -> float:
    held = zip(_through(block, calls[::HELD_OUT], states[::HELD_OUT]), targets[::HELD_OUT], strict=True)
    return sum(float(_relative(target - found, target).square().sum()) for found, target in held)


def _ridge(gram: torch.Tensor, moment: torch.Tensor, ridge: float) -> torch.Tensor:
    damping = ridge * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
    return torch.linalg.solve(gram + damping, moment)


def _replace_weight(layer: Any, weight: torch.Tensor) -> None:
    layer.weight = nn.Parameter(weight.to(layer.weight), requires_grad=False)
