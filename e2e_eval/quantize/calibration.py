"""Calibration samples, and what is learned from them about each linear layer."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

from e2e_eval.cache import cache_path
from e2e_eval.errors import StepUnavailable
from e2e_eval.models.variant import Variant
from e2e_eval.records.base import digest, write_atomically
from e2e_eval.records.sample import Sample
from e2e_eval.runtime.structure import matrix_layers, rows_of, weight_of
from e2e_eval.tasks.base import Task

Tensors = dict[str, torch.Tensor]
_SIZES = ("peak", "energy")
_COVARIANCE_BYTES = 1 << 30  # The most that one pass over the samples holds, unless a card has more to spare.


@dataclass
class LayerInputs:
    """A summary of what one linear layer is fed."""

    peak: torch.Tensor  # The largest magnitude of each channel.
    energy: torch.Tensor  # The sum of each channel's squares, once each row has unit length.
    covariance: torch.Tensor | None  # The sum of x x^T.


class Calibration:
    """Layers are always observed in `model`, which no front end, kernel or quantizer has touched.

    So a layer's calibrated weights do not depend on the rest of the recipe, and serve every trial.
    """

    def __init__(
        self,
        model: Variant,
        task: Task[Any] | None = None,
        samples: Sequence[Sample] = (),
        key: str | None = None,
    ) -> None:
        self.model, self.task, self.samples = model, task, samples
        self.key = key  # Names the model and samples in the cache; None keeps nothing.
        self.original = model  # Before any step changed its structure.
        self._inputs: dict[str, LayerInputs] = {}
        self._sizes: Tensors = {}

    def of_restructured(self, model: Variant, change: str) -> "Calibration":
        changed = type(self)(model, self.task, self.samples, self.key and digest(self.key, change))
        changed.original = self.original
        return changed

    def batches(self, limit: int | None = None) -> Iterator[Sequence[Sample]]:
        if self.task is None or not self.samples:
            raise StepUnavailable(
                "This recipe is calibrated on samples, and there are none. Pass data to it."
            )
        samples, size = self.samples[:limit], self.model.workload.batch_size
        return (samples[start : start + size] for start in range(0, len(samples), size))

    def logits(self, variant: Variant, limit: int | None = None) -> Iterator[torch.Tensor]:
        """Run the samples through a variant, teacher-forced, a batch at a time."""
        for batch in self.batches(limit):
            assert self.task is not None
            with variant.running():
                logits = self.task.logits(variant, batch)
            yield logits

    def serve(self, variant: Variant, limit: int | None = None) -> None:
        """Run the samples through a variant as it is timed, for hooks to watch."""
        for batch in self.batches(limit):
            assert self.task is not None
            with variant.running():
                self.task.run(variant, self.task.load(batch))

    def remembered(self, label: str, compute: Callable[[], Tensors], costly: bool = True) -> Tensors:
        """`compute()`, done once for this model and these samples if it is `costly`."""
        if self.key is None or not costly:
            return compute()
        path = cache_path("calibration", self.key, label, suffix=".safetensors")
        try:
            stored = path.read_bytes()
            if stored[-_CHECK_LENGTH:] == _checksum(stored[:-_CHECK_LENGTH]):
                return load(stored[:-_CHECK_LENGTH])
        except (OSError, SafetensorError):
            pass  # Missing or damaged: do it again.
        tensors = {name: tensor.cpu().contiguous() for name, tensor in compute().items()}
        stored = save(tensors)
        write_atomically(path, stored + _checksum(stored), durable=False)
        return tensors

    def has_weight(self, layer: str, weight: torch.Tensor) -> bool:
        """Whether this is the very tensor that the layer has in `model`."""
        return weight_of(self.model.model.get_submodule(layer)).data_ptr() == weight.data_ptr()

    def peak(self, layer: str) -> torch.Tensor:
        """The largest magnitude that each of the layer's inputs takes."""
        return self._size("peak", layer)

    def share(self, layer: str) -> torch.Tensor:
        """How large each input typically is beside the rest of its row.

        Where each token has its own scale, this is what counts. A language model's peaks are those of its
        first token, which can be thousands of times the others', and in other channels.
        """
        return self._size("energy", layer).sqrt()

    def _size(self, kind: str, layer: str) -> torch.Tensor:
        def observe() -> Tensors:
            summaries = self._observe(matrix_layers(self.model.model), False).items()
            return {f"{each} {name}": getattr(seen, each) for name, seen in summaries for each in _SIZES}

        self._sizes = self._sizes or self.remembered("sizes", observe)
        return self._sizes[f"{kind} {layer}"]

    def covariance(self, layer: str) -> torch.Tensor:
        if layer not in self._inputs:
            self._inputs = {}  # Freed before the next pass fills as much again.
            self._inputs = self._observe(self._observed_with(layer), True)
        covariance = self._inputs[layer].covariance
        assert covariance is not None
        return covariance

    def _observed_with(self, first: str) -> dict[str, torch.nn.Module]:
        """As many layers as fit in one pass, from `first` on."""
        layers = matrix_layers(self.model.model)
        names = list(layers)
        chosen: dict[str, torch.nn.Module] = {}
        size, room, device = 0, _COVARIANCE_BYTES, self.model.device
        if device.type == "cuda":
            room = max(room, torch.cuda.mem_get_info(device)[0] // 4)
        for name in names[names.index(first) :] + names[: names.index(first)]:
            size += 4 * weight_of(layers[name]).shape[1] ** 2
            if chosen and size > room:
                break
            chosen[name] = layers[name]
        return chosen

    def _observe(self, layers: dict[str, torch.nn.Module], covariance: bool) -> dict[str, LayerInputs]:
        def watch(summary: LayerInputs) -> Callable[..., None]:
            def hook(layer: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
                rows = rows_of(layer, arguments[0]).float()
                summary.peak = torch.maximum(summary.peak, rows.abs().amax(0))
                summary.energy = summary.energy + torch.nn.functional.normalize(rows).square().sum(0)
                if summary.covariance is not None:
                    summary.covariance.addmm_(rows.T, rows)

            return hook

        # A copy, since a task may run the reference too, to decode the tokens that it then forces.
        watched, summaries = self.model.clone(), {}
        for name, layer in layers.items():
            zeros = torch.zeros(weight_of(layer).shape[1], device=weight_of(layer).device)
            summaries[name] = LayerInputs(zeros, zeros, torch.diag(zeros) if covariance else None)
            watched.model.get_submodule(name).register_forward_pre_hook(watch(summaries[name]))
        for _ in self.logits(watched):
            pass
        return summaries


_CHECK_LENGTH = 4


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECK_LENGTH, "big")
