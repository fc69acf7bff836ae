"""Recipes' short names, such as "6 s window, 8-bit, 4-bit head"."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from e2e_eval.applying.parse import STEPS, parse_step
from e2e_eval.errors import UserError
from e2e_eval.records.recipe import Recipe
from e2e_eval.steps.base import Step, Trait


def short_name(recipe: Recipe, distinct: bool = False) -> str:
    """What may cost quality. Guards and lossless steps are named only where there is nothing else."""
    alike: dict[type[Step], list[Step]] = {}
    names = []
    for spec in recipe.steps:
        try:
            step = parse_step(spec, trust_code=False) if STEPS.is_built_in(spec.step) else None
        except UserError:  # A stored run's settings need not be today's.
            step = None
        if step is None:
            names.append(spec.label())
        elif not step.is_lossless() and step.current_traits() != Trait.GUARDS_DECODING:
            alike.setdefault(type(step), []).append(step)
    in_order = sorted(alike, key=lambda kind: (kind.phase, kind.search_order))
    for kind in in_order:
        more = kind.distinction(alike[kind]) if distinct else ""
        names.append(kind.short_name(alike[kind]) + (f" ({more})" if more else ""))
    return ", ".join(names) or recipe.label()


def short_names(recipes: Iterable[Recipe]) -> dict[str, str]:
    """By key. Recipes that would share a name get more words, or failing that a number."""
    by_name: dict[str, dict[str, Recipe]] = defaultdict(dict)
    for recipe in recipes:
        by_name[short_name(recipe)][recipe.key] = recipe
    names = {}
    for plain, alike in by_name.items():
        longer = {key: short_name(recipe, distinct=True) for key, recipe in alike.items()}
        seen: Counter[str] = Counter()
        for key in alike:
            name = longer[key] if len(set(longer.values())) > 1 else plain
            seen[name] += 1
            names[key] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return names
