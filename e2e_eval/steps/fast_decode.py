from e2e_eval.errors import StepUnavailable
from e2e_eval.records.trial import Option
from e2e_eval.runtime.causal import CausalVariant
from e2e_eval.runtime.causal_stepper import CausalStepper
from e2e_eval.runtime.variant import Variant
from e2e_eval.runtime.whisper.decoding import LeanDecoder
from e2e_eval.runtime.whisper.torch_parts import WhisperStepper
from e2e_eval.runtime.whisper.variant import WhisperVariant
from e2e_eval.steps.base import Applied, Context, Phase, Step


class FastDecode(Step):
    """A lean greedy loop with a preallocated cache, in place of `generate`."""

    name = "fast-decode"
    phase = Phase.DECODE
    lossless = True

    def apply(self, variant: Variant, context: Context) -> Applied:
        if getattr(variant, "decoder", None) or getattr(variant, "stepper", None):
            return Applied(["decoder"], note="The engine's own lean loop serves as this step.", resolved=[])
        if isinstance(variant, WhisperVariant):
            variant.decoder = LeanDecoder(WhisperStepper(variant.model, variant.encode))
            return Applied(["decoder"])
        if isinstance(variant, CausalVariant):
            variant.stepper = CausalStepper(variant.model)
            return Applied(["decoder"])
        raise StepUnavailable(
            f"fast-decode needs a model that generates, and this is a {variant.kind}. Leave it out."
        )

    @classmethod
    def options(cls, reference: Variant) -> list[Option]:
        return [cls().option("runtime")] if isinstance(reference, WhisperVariant | CausalVariant) else []
