from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from pydantic import Field

from e2e_eval.errors import StepUnavailable
from e2e_eval.records.trial import Option
from e2e_eval.steps.base import Applied, Context, Phase, Step, Trait
from e2e_eval.steps.drop_layers import DropLayers

if TYPE_CHECKING:
    from e2e_eval.models.variant import Variant

_FEWEST_TOKENS = 4000  # A fit has thousands of inputs, and with fewer rows it learns the text.


class Heal(Step):
    """After drop-layers, refit the layers that are left to do the dropped ones' work too."""

    name = "heal"
    phase = Phase.STRUCTURE
    traits = Trait.LEAVES_A_CHECKPOINT | Trait.IS_STORED_IN_WEIGHTS | Trait.NEEDS_CALIBRATION
    search_order = DropLayers.search_order + 1

    distill_seconds: float = Field(0, ge=0)  # Then train on the reference's outputs for at most this long.
    distill_steps: int | None = Field(None, ge=0)  # In place of a time. A run's recipe has this form.

    def apply(self, variant: Variant, context: Context) -> Applied:
        from e2e_eval.quantize.healing import Healing

        if not variant.kept_layers:
            raise StepUnavailable("heal mends what drop-layers took. Put drop-layers before it.")
        if self.distill_seconds and self.distill_steps is not None:
            raise StepUnavailable("heal takes distill_seconds or distill_steps. Leave one of them out.")
        healing = Healing(variant, context.calibration)
        changed = healing.fit()
        steps = self.distill_steps or 0
        if self.distill_seconds:
            steps = healing.steps_within(self.distill_seconds)
        trained = healing.distill(steps) if steps else []
        changed = sorted({*changed, *trained}) if trained else changed
        skipped = {} if changed else {"model": "no fit helped on samples that it had not seen"}
        applied = Applied(changed, skipped, resolved=[Heal(distill_steps=steps or None)])
        warnings = []
        tokens = sum(len(sample.tokens) for sample in context.calibration.samples)
        if 0 < tokens < _FEWEST_TOKENS:
            warnings.append(
                f"heal was fitted on only {tokens:,} tokens, and may do harm on other text. "
                "Give more data, or a longer --window."
            )
        if (steps or self.distill_seconds) and not trained:
            warnings.append(f"heal trained for {steps} steps. That did not help, so it is left out.")
        return replace(applied, warning=" ".join(warnings)) if warnings else applied

    @classmethod
    def short_name(cls, steps: Sequence[Self]) -> str:
        return "healed"

    @classmethod
    def options(cls, reference: Variant) -> list[Option]:
        if reference.ranking_samples:  # Its few short samples give too few rows to fit on.
            return []
        (own,) = cls().option("depth").steps
        return [
            each.model_copy(update={"steps": (*each.steps, own), "costly": True})
            for each in DropLayers.options(reference)
        ]
