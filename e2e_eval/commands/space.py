"""From a search space to the options that a search tries."""

from e2e_eval.bench.bench import LocalBench
from e2e_eval.commands.shipped import Space
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.trial import Option


def options_in(space: Space, bench: LocalBench) -> list[Option]:
    """The steps' own options that the space keeps, then its own. Its axes replace their namesakes."""
    only, exclude = (bench.step_names(names) for names in (space.only or [], space.exclude))
    kept = [
        option
        for option in bench.options()
        if option.axis not in space.axes
        and all(
            spec.step not in exclude and (space.only is None or spec.step in only) for spec in option.steps
        )
    ]
    added = [
        (axis, Recipe.of(*(entry if isinstance(entry, list) else [entry])))
        for axis, entries in space.axes.items()
        for entry in entries
    ]
    return kept + [
        Option(axis=axis, steps=recipe.steps, lossless=bench.check(recipe)) for axis, recipe in added
    ]
