"""How every quantizer is told which layers to convert."""

from typing import Any, ClassVar

from pydantic import field_validator
from torch import nn

from e2e_eval.errors import StepUnavailable
from e2e_eval.runtime.patterns import select, summarize
from e2e_eval.runtime.structure import block_lists
from e2e_eval.steps.base import Phase, Step


class LayerChoice(Step):
    phase = Phase.QUANTIZE
    takes_heads: ClassVar[bool] = False  # Whether it converts layers outside the blocks by default.

    layers: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None

    @field_validator("layers", "exclude", mode="before")
    @classmethod
    def _one_pattern_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def choose(self, model: nn.Module, names: list[str]) -> tuple[list[str], dict[str, str]]:
        for pattern in (*(self.layers or ()), *(self.exclude or ())):
            if not select(names, [pattern]):
                raise StepUnavailable(
                    f"{self.name}: no plain linear layer matches {pattern!r}. "
                    f"Choose among: {', '.join(summarize(names, names)) or 'none'}."
                )
        excluded = select(names, self.exclude or ())
        left = [name for name in names if name not in excluded]
        if self.layers is not None:
            return select(left, self.layers), {}
        if self.takes_heads:
            return left, {}
        inside = select(left, [f"{stack}.*" for stack in block_lists(model)])
        why = "outside the blocks; name it in `layers` to convert it"
        return inside, {name: why for name in left if name not in inside}
