"""A short training of a shortened model on the original's outputs."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F

from e2e_eval.models.variant import Variant
from e2e_eval.quantize.calibration import Calibration, Tensors
from e2e_eval.records.sample import Sample
from e2e_eval.runtime.structure import linear_layers

HELD_OUT = 4  # One batch in so many only checks.
_LEARNING_RATE = 0.0003  # Times a weight matrix's own size. Three times this harms a real model.
_WARM_UP_STEPS = 4  # Adam's first steps move every weight by the whole rate.
_CHECKING_SHARE = 0.5  # Of a step's time, at most.


class _Student:
    """A copy whose linear layers, from the block before the first gap on, follow float32 weights."""

    def __init__(self, variant: Variant, calibration: Calibration) -> None:
        self.variant, self.calibration = variant.clone(), calibration
        self.layers: dict[str, Any] = {}
        for path, kept in variant.kept_layers.items():
            gap = next((place for place, first in enumerate(kept) if place != first), len(kept))
            for place in range(max(gap - 1, 0), len(kept)):
                found = linear_layers(self.variant.model.get_submodule(f"{path}.{place}"))
                self.layers |= {f"{path}.{place}.{name}": layer for name, layer in found.items()}
        self.weights = {name: layer.weight.float().clone() for name, layer in self.layers.items()}
        for name, layer in self.layers.items():
            self.weights[name].requires_grad_()
            del layer.weight

    def loss(self, batch: Sequence[Sample]) -> torch.Tensor:
        task, teacher = self.calibration.task, self.calibration.original
        assert task is not None
        with teacher.running():
            expected = task.logits(teacher, batch).float().log_softmax(-1)
        for name, layer in self.layers.items():
            layer.weight = self.weights[name].to(teacher.dtype)
        found = task.logits(self.variant, batch).float().log_softmax(-1)
        return F.kl_div(found, expected.clone(), reduction="batchmean", log_target=True)

    @torch.no_grad()
    def total_loss(self, batches: Sequence[Sequence[Sample]]) -> float:
        return sum(float(self.loss(batch)) for batch in batches)


@torch.enable_grad()
def distilled(variant: Variant, calibration: Calibration, steps: int) -> Tensors:
    """Adam on the KL. The weights after the best round on the held-out batches; none if no round helped."""
    student, batches = _Student(variant, calibration), list(calibration.batches())
    held, training = batches[::HELD_OUT], [batch for at, batch in enumerate(batches) if at % HELD_OUT]
    groups = [
        {"params": [w], "lr": _LEARNING_RATE * float(w.detach().std())} for w in student.weights.values()
    ]
    optimizer = torch.optim.Adam(groups)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min((done + 1) / _WARM_UP_STEPS, 1) * (1 - done / steps)
    )
    least, best = student.total_loss(held), {}
    for step in range(1, steps + 1):
        student.loss(training[step % len(training)]).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if (step % len(training) == 0 or step == steps) and (loss := student.total_loss(held)) < least:
            least, best = loss, {name: weight.detach().clone() for name, weight in student.weights.items()}
    return best


@torch.enable_grad()
def seconds_a_step(variant: Variant, calibration: Calibration) -> float:
    student, started = _Student(variant, calibration), perf_counter()
    student.loss(next(calibration.batches())).backward()
    student.variant.synchronize()
    return (perf_counter() - started) * (1 + _CHECKING_SHARE)
