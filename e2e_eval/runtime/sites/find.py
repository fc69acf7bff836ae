"""From a target, such as `gelu`, `LlamaMLP` or `*.fc2`, to its sites."""

import dis
import inspect
import re
from collections.abc import Sequence
from functools import cache

from torch import nn

from e2e_eval.runtime.patterns import select
from e2e_eval.runtime.sites.operations import OPERATIONS
from e2e_eval.runtime.sites.site import Found, Function, Site
from e2e_eval.runtime.structure import SWAPPED

_FUNCTION_NAMES = {"attention": "scaled_dot_product_attention"}
_NAMES_SHOWN = 12


def find_sites(model: nn.Module, target: str, exclude: Sequence[str] = ()) -> Found:
    candidates = _operation_sites(model, target) if target in OPERATIONS else _module_sites(model, target)
    excluded = set(select((site.name for site in candidates), exclude))
    found = Found()
    for site in candidates:
        if site.name in excluded:
            found.missed[site.name] = "excluded"
        elif hasattr(site.module, SWAPPED):
            found.missed[site.name] = "an earlier step replaced it"
        else:
            found.sites.append(site)
    if target in OPERATIONS:
        found.missed |= _plain_calls(model, target, {site.name for site in candidates})
    return found


def existing_targets(model: nn.Module) -> str:
    operations = [name for name in OPERATIONS if _operation_sites(model, name)]
    modules = _callable_modules(model)
    classes = sorted({type(module).__name__ for module in modules.values()})
    names = list(dict.fromkeys(re.sub(r"\.\d+(?=\.|$)", ".*", name) for name in modules))
    repeated = [name for name in names if "*" in name] or names
    return (
        f"Operations: {', '.join(operations) or 'none'}. Module classes: {', '.join(classes)}. "
        f"Name patterns, such as: {', '.join(repeated[:_NAMES_SHOWN])}."
    )


def _operation_sites(model: nn.Module, operation: str) -> list[Site]:
    sites = (OPERATIONS[operation](name, module, model) for name, module in model.named_modules())
    return [site for site in sites if site]


def _module_sites(model: nn.Module, target: str) -> list[Site]:
    modules = _callable_modules(model)
    names = [name for name, module in modules.items() if type(module).__name__ == target]
    outermost: list[str] = []
    for name in names or select(modules, [target]):  # A `*` also matches a module's children.
        if not any(name.startswith(f"{outer}.") for outer in outermost):
            outermost.append(name)
    return [Site(name, modules[name]) for name in outermost]


def _callable_modules(model: nn.Module) -> dict[str, nn.Module]:
    return {
        name: module
        for name, module in model.named_modules()
        if name and type(module).forward is not nn.Module.forward
    }


def _plain_calls(model: nn.Module, operation: str, reached: set[str]) -> dict[str, str]:
    """Where a `forward` calls the operation's function itself, with no module to swap."""
    function = _FUNCTION_NAMES.get(operation, operation)
    missed = {}
    for name, module in model.named_modules():
        if name not in reached and not hasattr(module, function) and not hasattr(module, SWAPPED):
            count = _mentions(type(module).forward, function)
            for call in range(1, count + 1):
                place = f"{name or 'model'}, call {call} of {count}"
                missed[place] = f"{type(module).__name__}.forward calls {function} as a plain function"
    return missed


@cache
def _mentions(forward: Function, function: str) -> int:
    code = getattr(inspect.unwrap(forward), "__code__", None)
    loads = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
    return (
        sum(op.opname in loads and op.argval == function for op in dis.get_instructions(code)) if code else 0
    )
