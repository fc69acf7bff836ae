"""`e2e-eval search`."""

import math
from pathlib import Path
from typing import Any, get_args

from e2e_eval.commands.job import open_job
from e2e_eval.commands.settings import Amount, Settings, parse_duration
from e2e_eval.commands.shipped import preset_for, read_space
from e2e_eval.errors import UserError
from e2e_eval.planner import search as planner
from e2e_eval.records.base import write_atomically
from e2e_eval.records.bench import Observer
from e2e_eval.records.run import Objective, Result


def search(
    model: str | Path,
    data: str | Path | None = None,
    *,
    space: str | Path | None = None,
    time_limit: Amount = None,
    objective: Objective = "throughput",
    observer: Observer | None = None,
    **options: Any,
) -> Result:
    """Find the fastest variant within the budgets. `options` are the fields of `Settings`."""
    settings = Settings(model, data, **options)
    seconds = parse_duration("--time-limit", time_limit) or math.inf
    allowed = read_space(space or preset_for(str(model)).space)
    if objective not in get_args(Objective):
        raise UserError(f"Unknown objective {objective!r}. Choose one of: {', '.join(get_args(Objective))}.")
    if settings.random_weights:
        raise UserError("A search needs real weights to judge quality. With --random-weights, use compare.")
    arguments = {
        "space": space,
        "time_limit": time_limit,
        "objective": None if objective == "throughput" else objective,
    }
    with open_job("search", settings, arguments, observer, space=allowed) as job:
        job.study.deadline, job.study.run.objective = job.started + seconds, objective
        answer = planner.search(job.study, job.options)
        status = "" if answer.verdict == "pass" else "# Not confirmed: the verdict was inconclusive.\n"
        write_atomically(job.folder / "best.yaml", status + answer.recipe.to_yaml())
        return job.finish(answer)
