"""The time that a low-bit option would save, from its kernels alone."""

from collections.abc import Sequence
from typing import Any

from e2e_eval.kernels.quantize import round_to_nearest
from e2e_eval.records.sample import Sample
from e2e_eval.records.trial import Option
from e2e_eval.runtime.kernel_speed import (
    FEW_ROWS,
    rows_seen,
    seconds_in_engine,
    seconds_in_torch,
    typical,
    unlike_copies,
)
from e2e_eval.runtime.structure import as_linear, matrix_layers, weight_of
from e2e_eval.runtime.variant import Variant
from e2e_eval.steps.lowbit import LowBit
from e2e_eval.steps.registry import parse_step
from e2e_eval.tasks.base import Task

_COLD_BYTES = 48 << 20  # Going round more than this empties most caches.
_MOST_COPIES = 96


class KernelProfile:
    def __init__(
        self, reference: Variant, task: Task[Any], samples: Sequence[Sample], in_engine: bool
    ) -> None:
        self.reference, self.in_engine = reference, in_engine
        self.layers = {name: as_linear(layer) for name, layer in matrix_layers(reference.model).items()}
        self._seconds: dict[tuple[Any, ...], float | None] = {}
        size = reference.workload.batch_size
        with reference.running():
            batches = [task.load(samples[start : start + size]) for start in range(0, len(samples), size)]
            self.rows = rows_seen(reference.model, lambda: [task.run(reference, batch) for batch in batches])
        small = [name for name, rows in self.rows.items() if min(rows) <= FEW_ROWS]
        self.streamed = sum(
            weight_of(self.layers[name]).numel() for name in small
        )  # Between two uses of one.

    def seconds_saved(self, option: Option) -> float | None:
        step = parse_step(option.steps[0], trust_code=False)
        assert isinstance(step, LowBit)
        saved = 0.0
        for name in step.choose(self.reference.model, list(self.layers))[0]:
            for rows, calls in typical(self.rows[name]):
                before, after = (
                    self._call(self.layers[name], None, rows),
                    self._call(self.layers[name], step, rows),
                )
                if before is None or after is None:
                    return None
                saved += calls * (before - after)
        return saved

    def _call(self, layer: Any, step: LowBit | None, rows: int) -> float | None:
        key = (weight_of(layer).shape, step and step.scheme(), rows)
        if key not in self._seconds:
            self._seconds[key] = self._measure(layer, step, rows)
        return self._seconds[key]

    def _measure(self, layer: Any, step: LowBit | None, rows: int) -> float | None:
        weight = weight_of(layer)
        each = (step.scheme().bits if step else 32) / 8
        cold = round(min(self.streamed, _COLD_BYTES / each) / weight.numel())
        copies = max(1, min(cold, _MOST_COPIES if rows <= FEW_ROWS else 3))
        timer = seconds_in_engine if self.in_engine else seconds_in_torch
        if step is None:
            return timer(unlike_copies(layer, copies), weight, rows)
        weights = round_to_nearest(weight, step.scheme())
        times = [
            timer(unlike_copies(step.layer(layer, weights, backend), copies), weight, rows)
            for backend in step.backends(weight, self.in_engine)
        ]
        return min(times, default=None)
