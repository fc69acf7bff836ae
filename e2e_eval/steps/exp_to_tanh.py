from e2e_eval.kernels import approximations
from e2e_eval.records.trial import Option
from e2e_eval.runtime.sites.find import find_sites
from e2e_eval.runtime.sites.operations import GELUS_IN_PYTHON
from e2e_eval.runtime.sites.site import Function, Site
from e2e_eval.runtime.variant import Variant
from e2e_eval.steps.base import Applied, Context
from e2e_eval.steps.swapping import SwappingStep

_EAGER: dict[str, Function] = {
    "gelu": approximations.gelu_by_tanh,
    "silu": approximations.silu_by_tanh,
    "sigmoid": approximations.sigmoid_by_tanh,
}


class ExpToTanh(SwappingStep):
    """Compute sigmoid, SiLU and GELU through tanh, which a GPU has as one instruction."""

    name = "exp-to-tanh"

    def apply(self, variant: Variant, context: Context) -> Applied:
        changed: list[Site] = []
        skipped: dict[str, str] = {}
        for operation, function in _EAGER.items():
            found = self.find(variant, operation)
            skipped |= found.missed
            for site in found.sites:
                if "approximate" in site.options_used() and not _spelled_out(site):
                    skipped[site.name] = "it is the fused tanh form already"
                else:
                    site.swap(function)
                    changed.append(site)
        if not changed and not skipped:
            skipped["activations"] = "none is a sigmoid, SiLU or GELU"
        fused = all(map(_spelled_out, changed))
        note = "One fused operation stands for the tanh form that the model spells out." if fused else ""
        return Applied([site.name for site in changed], skipped, note, emulated=not fused)

    @classmethod
    def options(cls, reference: Variant) -> list[Option]:
        gains = any(map(_spelled_out, find_sites(reference.model, "gelu").sites))
        return [cls().option("activations")] if gains else []


def _spelled_out(site: Site) -> bool:
    """Whether the model computes GELU's tanh form as a chain of small operations, as GPT-2 does."""
    return type(site.module).__name__ in GELUS_IN_PYTHON
