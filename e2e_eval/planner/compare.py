"""One given recipe against the reference."""

from e2e_eval.errors import VariantFailure
from e2e_eval.planner.confirm import choose_stand_in, confirm, record_speeds, settle, time_headline
from e2e_eval.planner.forecast import announce_budgets, announce_forecast, confirmation_seconds
from e2e_eval.planner.lossless import find_lossless
from e2e_eval.planner.study import Study
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.trial import Trial


def compare(study: Study, recipe: Recipe, lossless: bool = False) -> Trial:
    """`lossless` says so of a recipe whose steps do not: a kernel that was bitwise equal."""
    announce_budgets(study)
    try:
        built = study.bench.build(
            recipe
        )  # A recipe that cannot run here is the user's to fix: let that raise.
    except VariantFailure as failure:
        return broken(study, recipe, str(failure))
    study.warnings += built.notes
    lossless = lossless or built.lossless
    recipe = built.recipe if lossless else study.guarded(built.recipe)
    find_lossless(study, study.bench.options() if recipe.steps else [])

    def judge() -> Trial:
        study.observer.stage("Scoring against the reference")
        return confirm(study, recipe, lossless)

    trial: Trial | None
    if not study.goals:
        trial = study.attempt(Trial(recipe=recipe, part="confirmation"))
        time_headline(study, trial)
    else:
        if not lossless:  # Else the recipe could end up vouching for itself.
            choose_stand_in(study)
        announce_forecast(study, confirmation_seconds(study))
        trial = settle(study, judge)
    assert trial
    record_speeds(study)
    return trial


def broken(study: Study, recipe: Recipe, cause: str) -> Trial:
    trial = Trial(recipe=recipe, part="confirmation", status="failed", verdict="fail", reason=cause)
    study.run.trials.append(trial)
    return trial
