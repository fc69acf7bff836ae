"""`e2e-eval pareto`."""

from e2e_eval.applying.names import short_names
from e2e_eval.commands.search import open_search
from e2e_eval.commands.settings import ParetoSettings
from e2e_eval.commands.signatures import takes
from e2e_eval.errors import UserError
from e2e_eval.planner import front as planner
from e2e_eval.planner.result import conclude
from e2e_eval.planner.study import CUT_SHORT, Study
from e2e_eval.records.base import write_atomically
from e2e_eval.records.run import FrontPoint, Result
from e2e_eval.records.trial import Trial
from e2e_eval.stats.pareto import pareto_front

_OF_AN_ANSWER = (
    *("speedup", "speedup_interval", "speedup_over_lossless", "speedup_over_lossless_interval"),
    *("identical", "flips", "groups", "divergence"),
)


@takes(ParetoSettings)
def pareto(settings: ParetoSettings) -> Result:
    """Measure recipes from lossless to plainly damaged. A budget picks the fastest within it."""
    with open_search("pareto", settings, open_ended=True) as job:
        study, run = job.study, job.study.run
        trials = planner.pareto(study, job.options, settings.points)
        if not trials:
            raise UserError(
                "No step makes this model faster here, so there is no trade-off to show. "
                "`e2e-eval recipes --model MODEL` says which steps run, and --space adds others."
            )
        if len(trials) < settings.points:
            why = "in the time given" if CUT_SHORT in study.warnings else "that differ enough"
            study.warnings.append(f"Only {len(trials)} of {settings.points} recipes were found {why}.")
        run.point_results = [conclude(study, trial, str(job.folder)) for trial in trials]
        for number, trial in enumerate(trials, 1):
            write_atomically(job.folder / f"point-{number}.yaml", trial.recipe.to_yaml())
        front = _front(study, trials)
        if passed := [trial for trial in trials if study.budgeted and trial.verdict == "pass"]:
            return job.finish(passed[-1], front=front)
        reference = next(trial for trial in reversed(run.trials) if trial.role == "reference")
        unchosen: dict[str, object] = dict.fromkeys(_OF_AN_ANSWER)
        if study.budgeted:
            unchosen["verdict"] = "fail" if all(each.verdict == "fail" for each in trials) else "inconclusive"
            unchosen["reason"] = "No point is confirmed to be within the budget."
        return job.finish(reference, front=front, **unchosen)


def _front(study: Study, trials: list[Trial]) -> list[FrontPoint]:
    names = short_names(trial.recipe for trial in trials)
    unbeaten = pareto_front([(-study.cost(trial), trial.checks[0].delta_bound) for trial in trials])
    front = []
    for at, trial in enumerate(trials):
        assert trial.speed and trial.built
        check, gain = trial.checks[0], trial.speed.speedup
        front.append(
            FrontPoint(
                point=at + 1,
                name=names[trial.recipe.key],
                recipe=trial.recipe.as_list(),
                speedup=gain.ratio,
                speedup_interval=(gain.low, gain.high),
                verdict=trial.verdict,
                beaten=at not in unbeaten and not trial.built.lossless,
                weight_bytes=trial.built.weight_bytes,
                peak_memory=trial.speed.peak_memory,
                trial=next(index for index, each in enumerate(study.run.trials) if each is trial),
                **check.model_dump(include={"metric", "value", "delta", "delta_bound", "basis"}),
            )
        )
    return front
