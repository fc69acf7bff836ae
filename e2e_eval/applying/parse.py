"""Turning a recipe's plain data into steps, and what can be told of a recipe without torch."""

from itertools import permutations
from typing import cast

from pydantic import ValidationError

from e2e_eval.errors import StepUnavailable, UserError
from e2e_eval.records.recipe import Recipe, StepSpec
from e2e_eval.records.setup import Setup
from e2e_eval.registry import Registry
from e2e_eval.steps.base import Engine, Source, Step, Trait, engine_among

STEPS: Registry[Step] = Registry("step", Step, "e2e_eval.steps")  # type: ignore[type-abstract]
SOURCES: Registry[Source] = Registry("source", Source, "e2e_eval.sources")  # type: ignore[type-abstract]


def _registry_of(spec: StepSpec) -> Registry[Step] | Registry[Source]:
    return SOURCES if spec.step in SOURCES.names() else STEPS


def parse_step(spec: StepSpec, trust_code: bool) -> Step:
    kind = _registry_of(spec).get(spec.step, trust_code)
    settings = {name.lower().replace("-", "_"): value for name, value in spec.settings.items()}
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        setting = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = ", ".join(kind.model_fields) or "none"
            raise UserError(f"{spec.step} has no setting {setting!r}. Its settings: {known}.") from error
        raise UserError(f"{spec.step}: {setting or 'settings'}: {problem['msg']}.") from error


def parse_recipe(recipe: Recipe, trust_code: bool) -> tuple[list[Step], list[str]]:
    """The steps in the order that they apply, and what the user should be told about that."""
    written = [parse_step(spec, trust_code) for spec in recipe.steps]
    steps = sorted(written, key=lambda step: step.phase)
    order = ", ".join(step.name for step in steps)
    notes = [] if steps == written else [f"The recipe's steps were sorted by phase: {order}."]
    if steps and isinstance(steps[0], Source):
        # The planner adds guards, and cannot tell that a user's step is a source without running its code.
        guards = [step for step in steps[1:] if step.current_traits() == Trait.GUARDS_DECODING]
        steps = [step for step in steps if step not in guards]
        notes += [f"{step.name} was not added: {steps[0].name} is judged as it is." for step in guards]
    for step, other in permutations(steps, 2):
        if reason := step.refuses(other):
            raise StepUnavailable(
                f"{step.name} does not go with {other.name}: {reason}. A recipe can have only one of them."
            )
    if engine := engine_among(steps):
        asked, steps = steps, [engine.fitted(step) for step in steps]
        notes += [
            f"{engine.name} runs {before.spec().label()} as {after.spec().label()}."
            for before, after in zip(asked, steps, strict=True)
            if before.model_dump(exclude_unset=True) != after.model_dump(include=before.model_fields_set)
        ]
    return steps, notes


def traits_of(recipe: Recipe) -> Trait:
    """Those of all its steps. Users' steps are not imported, so of them it knows only whose they are."""
    traits = Trait(0)
    for spec in recipe.steps:
        if _registry_of(spec).is_built_in(spec.step):
            traits |= parse_step(spec, trust_code=False).current_traits()
        else:
            traits |= Trait.RUNS_USERS_CODE
    return traits


def file_format_of(recipe: Recipe) -> str | None:
    """The export format that the recipe's engine runs, if it runs one."""
    kinds = [STEPS.get(spec.step) for spec in recipe.steps if STEPS.is_built_in(spec.step)]
    return next((kind.file_format for kind in kinds if issubclass(kind, Engine)), None)


def runs_users_code(recipe: Recipe) -> bool:
    return Trait.RUNS_USERS_CODE in traits_of(recipe)


def is_remote(recipe: Recipe) -> bool:
    return Trait.IS_REMOTE in traits_of(recipe)


def takes_further_steps(recipe: Recipe) -> bool:
    """False for a source that is built in or installed. One in a user's file drops any guard itself."""
    return not any(_registry_of(spec) is SOURCES for spec in recipe.steps)


def keeps_no_answers(recipe: Recipe) -> bool:
    """Users' code and servers may remember an input, and would then time too fast on its second turn."""
    return takes_further_steps(recipe) and not runs_users_code(recipe)


def guarded_source(recipe: Recipe) -> Recipe:
    """A built-in source with the model's safeguards, if it can take them. Any other recipe stays as it is."""
    if len(recipe.steps) != 1 or not SOURCES.is_built_in(recipe.steps[0].step):
        return recipe
    source = cast(Source, parse_step(recipe.steps[0], trust_code=False))
    return recipe if source.guarded() == source else Recipe.of(source.guarded().spec())


def is_trusted(recipe: Recipe, setup: Setup) -> bool:
    """Whether the user has agreed to run all the code that this recipe names."""
    if setup.trust_code or not setup.kernels:
        return setup.trust_code
    theirs = [spec for spec in recipe.steps if runs_users_code(Recipe.of(spec))]
    named = [STEPS.is_built_in(spec.step) and spec.settings.get("kernel") in setup.kernels for spec in theirs]
    return bool(named) and all(named)
