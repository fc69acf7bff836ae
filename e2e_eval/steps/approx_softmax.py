from functools import partial
from typing import Literal

from e2e_eval.kernels.approximations import approximate_softmax
from e2e_eval.runtime.variant import Variant
from e2e_eval.steps.base import Applied, Context
from e2e_eval.steps.swapping import SwappingStep


class ApproxSoftmax(SwappingStep):
    """Attention's softmax with a cheaper exp: a cubic, or Schraudolph's bit trick."""

    name = "approx-softmax"

    method: Literal["polynomial", "schraudolph"] = "polynomial"

    def apply(self, variant: Variant, context: Context) -> Applied:
        found = self.find(variant, "softmax")
        if not found.sites and not found.missed:
            return Applied([], {"attention": "the model does not use transformers' attention interface"})
        changed = found.swap(partial(approximate_softmax, method=self.method))
        return Applied(changed, found.missed, emulated=True)

    def inside_attention(self) -> bool:
        return True
