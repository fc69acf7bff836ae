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
        built = study.bench.build(recipe)  # One that cannot run here is bad input: that raises.
    except VariantFailure as failure:
        return broken(study, recipe, str(failure))
    study.warnings += built.notes
    lossless = lossless or built.lossless
    recipe = built.recipe if lossless else study.guarded(built.recipe)
    find_lossless(study, study.bench.options() if recipe.steps else [])

    def judge() -> Trial:
        study.observer.stage("Scoring against the reference")
        return confirm(study, recipe, lossless)

    if study.goals and not lossless:  # Else the recipe could end up vouching for itself.
        choose_stand_in(study)
    announce_forecast(study, confirmation_seconds(study))
    if lossless or not study.goals:
        # Timing first leaves most of the few scores that a lossless recipe needs in the cache.
        trial = Trial(recipe=recipe, part="confirmation", built=built)
        time_headline(study, trial)
        trial = judge() if study.goals and trial.status == "ok" else study.attempt(trial)
    else:
        trial = settle(study, judge)
    record_speeds(study)
    return trial


def broken(study: Study, recipe: Recipe, cause: str) -> Trial:
    trial = Trial(recipe=recipe, part="confirmation", status="failed", verdict="fail", reason=cause)
    study.run.trials.append(trial)
    return trial
