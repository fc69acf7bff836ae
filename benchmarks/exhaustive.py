"""Try every recipe of a search's space in full, and see how close its winner came to the best that passes.

    python -m benchmarks.exhaustive RUN SPACE

Each recipe gets the search's own verdict on the search's own confirmation samples.
"""

import argparse
import itertools
from pathlib import Path
from tempfile import TemporaryDirectory

from e2e_eval.bench.store import Store
from e2e_eval.commands.job import open_job
from e2e_eval.commands.run_folder import SPLIT
from e2e_eval.commands.settings import Settings
from e2e_eval.commands.shipped import read_space
from e2e_eval.commands.space import options_in
from e2e_eval.planner.confirm import confirm
from e2e_eval.planner.ladder import combine
from e2e_eval.records.recipe import Recipe
from e2e_eval.records.run import Run
from e2e_eval.stats.speed import speed_of

_TIMED = 192


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("space")
    arguments = parser.parse_args()
    run = Run.open(arguments.run)
    tuned = Store(arguments.run / SPLIT).entries["tuned"]
    budgets = {
        flag[2:].replace("-", "_"): text for flag, text in run.settings.items() if flag.startswith("--max-")
    }
    with TemporaryDirectory() as folder:
        settings = Settings(run.model.name, run.data[0].source, seed=run.setup.seed, out=folder, **budgets)
        with open_job("compare", settings, {}, None, tuned=tuned) as job:
            study, base = job.study, Recipe.of(*run.result.lossless_recipe)
            lossy = [
                option for option in options_in(read_space(arguments.space), job.bench) if not option.lossless
            ]
            axes = [[None, *options] for _, options in itertools.groupby(lossy, lambda option: option.axis)]
            best = 0.0
            for choice in itertools.product(*axes):
                trial = confirm(study, combine(base, filter(None, choice)))
                line = f"{trial.verdict:13}{trial.checks[0].delta:+.2%}  {trial.recipe.label()}"
                if trial.verdict == "pass":
                    timing = job.bench.time(
                        [run.answer_recipe, trial.recipe], study.parts.confirmation[:_TIMED]
                    )
                    ratio = speed_of(timing, 1).speedup.ratio
                    best, line = max(best, ratio), f"{line}: {ratio:.2f}x the winner's speed"
                print(line, flush=True)
    print(
        f"The winner, {run.answer_recipe.label()}, has {1 / best:.0%} of the fastest passing recipe's speed."
    )


if __name__ == "__main__":
    main()
