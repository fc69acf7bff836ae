from __future__ import annotations

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field

from e2e_eval.errors import StepUnavailable
from e2e_eval.kernels import CUDA_INT8
from e2e_eval.records.trial import Option
from e2e_eval.runtime.patterns import expand
from e2e_eval.steps.base import Applied, Context, Engine, LayerStep, Trait
from e2e_eval.steps.dtype import PRECISION_AXIS, Dtype

if TYPE_CHECKING:
    from e2e_eval.kernels.quantize import Scheme
    from e2e_eval.models.variant import Variant
    from e2e_eval.quantize.lowbit import Quantizer

_OVERFLOWS = (
    "8-bit products overflow on this processor, and the recipe says `narrow: false`. A verdict from a "
    "processor with VNNI does not cover that: leave `narrow` out, and compare again."
)


class LowBit(LayerStep):
    traits = Trait.MAKES_LOW_BIT_CODES | Trait.IS_STORED_IN_WEIGHTS

    calibrated: bool = False
    rescore: int | None = Field(None, ge=1, le=256)  # The head's best tokens are worked out again exactly.
    backend: str = "auto"

    @abstractmethod
    def scheme(self) -> Scheme: ...

    def settled(self) -> dict[str, Any]:
        """Settings that `scheme` takes from this machine."""
        return {}

    def current_traits(self) -> Trait:
        return self.traits | Trait.NEEDS_CALIBRATION if self.calibrated else self.traits

    @classmethod
    def short_name(cls, steps: Sequence[Self]) -> str:
        name = f"{cls.name.removeprefix('int')}-bit"
        parts = {_part_of(pattern) for step in steps for pattern in step.layers or ()}
        if {"attention", "MLP"} <= parts or not all(step.layers for step in steps):
            return f"{name} with 8-bit prompts" if steps[0].backend == CUDA_INT8 else name
        return f"{name} {' and '.join(sorted(parts))}"

    @classmethod
    def distinction(cls, steps: Sequence[Self]) -> str:
        kinds: dict[str, set[str]] = defaultdict(set)  # By what shares a scale.
        for step in steps:
            names = (name for pattern in step.layers or () for name in expand(pattern))
            kinds[step.scaled_by()].update(re.sub(r"\.\d+\.", ".*.", name) for name in names)
        (scale, most), *others = sorted(kinds.items(), key=lambda pair: (-len(pair[1]), pair[0]))
        what = f"{len(most)} kind{'s' * (len(most) != 1)} of layer " if most else ""
        return ", ".join(
            [f"{what}scaled by {scale}", *(f"{len(own) or 'all'} by {by}" for by, own in others)]
        )

    def scaled_by(self) -> str:
        """What shares a scale."""
        return "block"

    def quantizer(self, engine: Engine | None) -> Quantizer:
        from e2e_eval.kernels.lowbit import BACKENDS
        from e2e_eval.quantize.lowbit import Quantizer

        offered = engine.backends if engine else tuple(BACKENDS)
        if self.backend not in ("auto", *offered):
            where = f"under {engine.name}" if engine else "here"
            raise StepUnavailable(
                f"{self.name} has no back end {self.backend!r} {where}. Use auto or {', '.join(offered)}."
            )
        automatic = offered if engine else tuple(name for name in offered if BACKENDS[name].automatic)
        allowed = automatic if self.backend == "auto" else (self.backend,)
        usual = Quantizer(self.scheme(), allowed, self.calibrated, self.rescore or 0)
        return engine.quantizer(usual) if engine else usual

    def apply(self, variant: Variant, context: Context) -> Applied:
        from e2e_eval.kernels.lowbit import QuantizedLinear
        from e2e_eval.kernels.patches import is_of_images
        from e2e_eval.models.smoke_test import smoke_test
        from e2e_eval.runtime.structure import matrix_layers, patch_of

        if self.backend in ("cuda", CUDA_INT8) and variant.device.type != "cuda":
            raise StepUnavailable(
                f"{self.name}'s back end {self.backend} needs an NVIDIA card. Use `backend: auto`."
            )
        layers = matrix_layers(variant.model)
        unnamed = [  # Other convolutions gain too seldom to be converted unless they are named.
            name
            for name, layer in layers.items()
            if not patch_of(layer) or (context.engine and is_of_images(patch_of(layer)))
        ]
        chosen = self.choose(layers if self.layers else unnamed)
        taken = [name for name, part in variant.model.named_modules() if isinstance(part, QuantizedLinear)]
        by_backend, skipped = self.quantizer(context.engine).convert(
            variant, {name: layers[name] for name in chosen}, context.calibration
        )
        if by_backend and not context.engine:
            smoke_test(variant, self.name)
        resolved = [
            self.naming(names, [*layers, *taken], backend=backend, **self.settled())
            for backend, names in sorted(by_backend.items())
        ]
        return Applied([name for name in chosen if name not in skipped], skipped, resolved=resolved)


class Int8(LowBit):
    """8-bit weights and activations on real integer kernels; on a GPU, by default the weights alone."""

    name = "int8"
    search_order = 30

    activations: Literal["block", "token", "tensor"] = "token"  # What shares a scale; finer is more precise.
    block: Literal[16, 32, 64, 128] | None = None  # With `activations: block`; 64 if left out.
    narrow: bool | None = None  # Weights whose products cannot overflow. Left out: only where they would.

    def scheme(self) -> Scheme:
        from e2e_eval.kernels.onnx_matmul import products_overflow
        from e2e_eval.kernels.quantize import Scheme

        if self.activations == "block":
            return Scheme(8, "block", self.block or 64)
        return Scheme(8, self.activations, narrow=products_overflow() if self.narrow is None else self.narrow)

    def scaled_by(self) -> str:
        return self.activations

    def settled(self) -> dict[str, Any]:
        scheme = self.scheme()
        return {"block": scheme.block, "narrow": None if scheme.block else scheme.narrow}

    def apply(self, variant: Variant, context: Context) -> Applied:
        from e2e_eval.kernels.onnx_matmul import products_overflow

        # There, what this processor does to our own kernels is of no account.
        if variant.device.type == "cuda" or (context.engine and context.engine.file_format):
            return LowBit.apply(self.model_copy(update={"narrow": bool(self.narrow)}), variant, context)
        applied, scheme = super().apply(variant, context), self.scheme()
        if not scheme.block and not scheme.narrow and products_overflow():
            return replace(applied, warning=_OVERFLOWS)
        return applied

    @classmethod
    def options(cls, reference: Variant) -> list[Option]:
        from e2e_eval.quantize.layer_groups import layer_groups

        if reference.device.type != "cpu":
            weights_alone = _on_a_gpu(reference, cls()) if reference.workload.mode == "decode" else []
            return weights_alone + _on_a_gpu(reference, cls(calibrated=True, backend=CUDA_INT8))
        options = []
        for group in layer_groups(reference):
            block = {"activations": "block", "block": 64 if group.width % 128 else 128}
            for settings in (block, {"activations": "token"}, {"activations": "tensor"}):
                step = cls.model_validate({"layers": group.patterns, "calibrated": True, **settings})
                options.append(step.option(group.name, profiled=True))
        whole = (cls(activations="block"), cls(activations="token")) if options else ()
        return [*options, *(step.option("all layers", coarse=True) for step in whole)]


class Int4(LowBit):
    """4-bit weights in blocks, on real low-bit kernels."""

    name = "int4"
    search_order = Int8.search_order + 1

    block: Literal[16, 32, 64, 128] = 32

    def scheme(self) -> Scheme:
        from e2e_eval.kernels.quantize import Scheme

        return Scheme(4, "block", self.block)

    def scaled_by(self) -> str:
        return f"blocks of {self.block}"

    @classmethod
    def options(cls, reference: Variant) -> list[Option]:
        from e2e_eval.quantize.layer_groups import layer_groups
        from e2e_eval.runtime.structure import head_name

        if reference.device.type != "cpu":
            name = head_name(reference.model) if "generates" in reference.capabilities else None
            if name is None:
                return []
            blocks = cls(calibrated=True, block=128, exclude=(name,), backend=CUDA_INT8)
            return _on_a_gpu(reference, blocks, Int8(layers=(name,), calibrated=True, backend=CUDA_INT8))
        options = []
        for group in layer_groups(reference):
            head = {"rescore": getattr(reference, "rescored_logits", None)} if group.is_head else {}
            for block in (32, 64 if group.width % 128 else 128):
                step = cls.model_validate(
                    {"layers": group.patterns, "calibrated": True, "block": block, **head}
                )
                options.append(step.option(group.name, profiled=True))
        return options


def _part_of(pattern: str) -> str:
    """In a word, for a recipe's name."""
    if "." not in pattern:
        return "head" if "*" not in pattern else "layers"
    if re.search(r"att", pattern, re.IGNORECASE):
        return "attention"
    return "convolutions" if "conv" in pattern else "MLP"


def _on_a_gpu(reference: Variant, *steps: LowBit) -> list[Option]:
    """Its kernels gain only on a language model's layers, on all alike, and most from 16-bit inputs."""
    from e2e_eval.kernels.cuda import runs_triton

    if "generates" not in reference.capabilities or not runs_triton(reference.device):
        return []
    halved = [Dtype(to="float16")] if reference.dtype.itemsize > 2 else []
    specs = [spec for step in (*halved, *steps) for spec in step.option(PRECISION_AXIS).steps]
    return [Option(axis=PRECISION_AXIS, steps=tuple(specs), lossless=False)]
