"""How often all of a front's bounds hold together, and how well a timing by length knows a speed-up.

    python -m benchmarks.replay_fronts

Each run draws a new dataset from a population whose true changes are known. The recipes' damage falls on
unrelated samples, which is the hardest case for bounds that must hold together.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.replay_verdicts import Case, accuracy_case, perplexity_case, speech_case
from e2e_eval.bench.timing import timing_of
from e2e_eval.bench.turn import Turn, in_batches
from e2e_eval.planner.front import measure_together
from e2e_eval.planner.goal import goals_on
from e2e_eval.planner.parts import Parts
from e2e_eval.planner.study import Study
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.run import DataInfo, Run
from e2e_eval.records.sample import Sample
from e2e_eval.records.setup import ModelInfo, Workload
from e2e_eval.records.trial import Built, Scored, Side, Timing, Trial
from e2e_eval.stats.budgets import parse_budget
from e2e_eval.stats.looks import Risk
from e2e_eval.stats.speed import speed_of
from e2e_eval.stats.strata import to_time
from e2e_eval.tasks.base import TASKS

SHARES = (0.2, 0.5, 1, 1.5, 2, 3, 5, 10)  # Of one point.


class Front:
    """A bench with one recipe for each case. The cases share their reference."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.cases = {str(at): _on_other_samples(case, at) for at, case in enumerate(cases)}

    def build(self, recipe: Recipe) -> Built:
        return Built(recipe=recipe, lossless=False)

    def score(self, recipe: Recipe, samples: Sequence[Sample]) -> Scored:
        return self.cases[recipe.steps[0].step if recipe.steps else "0"].score(recipe, samples)

    def time(self, recipes: Sequence[Recipe], samples: Sequence[Sample], fresh: bool = False) -> Timing:
        sides = [Side(recipe=recipe, block_seconds=[1], latencies=[1], work=1) for recipe in recipes]
        return Timing(sides=sides, unit="", hardware="")


def _on_other_samples(case: Case, seed: int) -> Case:
    """The same damage, moved among samples that the reference scores alike."""
    random, variant, alike = np.random.default_rng(seed), list(case.variant), {}
    for row, outcome in enumerate(case.reference):
        alike.setdefault(outcome.scores[case.metric.name], []).append(row)
    for rows in alike.values():
        for row, other in zip(rows, random.permutation(rows).tolist(), strict=True):
            variant[row] = case.variant[other].model_copy(update={"id": str(row)})
    return replace(case, variant=variant)


def all_hold(cases: Sequence[Case], draws: int) -> float:
    front, first, random = Front(cases), cases[0], np.random.default_rng(0)
    truths = [case.change for case in front.cases.values()]

    def run() -> bool:
        parts = Parts(TASKS.get(first.task), [], [], first.dataset(random))
        goals = goals_on(parts, [(parse_budget(first.metric, "2%"), first.metric)], Risk(), first.available)
        model, data = ModelInfo.model_construct(workload=Workload()), DataInfo.model_construct(labelled=True)
        study = Study(front, Run.model_construct(model=model, data=[data]), parts, goals, budgeted=False)
        trials = measure_together(study, [Trial(recipe=Recipe.of(name)) for name in front.cases])
        return all(trial.checks[0].delta_bound >= truth for trial, truth in zip(trials, truths, strict=True))

    return sum(run() for _ in range(draws)) / draws


def fronts() -> Iterator[tuple[str, list[Case]]]:
    for churn in (0, 0.02):
        yield f"accuracy, {churn:.0%} flip each way", [accuracy_case(churn, each, "1%") for each in SHARES]
    for damage in ("slips", "lost clips"):
        yield f"WER, {damage}", [speech_case(damage, each, available=600) for each in SHARES]
    yield "perplexity, lognormal", [perplexity_case("lognormal", each, 300) for each in SHARES]


def timing_by_length(by_length: bool, draws: int, timed: int = 96) -> tuple[float, float]:
    """How often the interval holds the whole dataset's speed-up, and its median half-width.

    The reference pays for a whole window and the variant for the clip, as under `trim-audio`. Each request
    has 5% noise, and one clip in a hundred is redone.
    """
    random, held, widths = np.random.default_rng(0), 0, []
    for _ in range(draws):
        lengths = np.clip(random.lognormal(1.8, 0.62, 1000), 1, 35)
        tokens = lengths * random.lognormal(0, 0.2, 1000)
        fast = 0.012 * np.maximum(lengths + 2, 10) + 0.004 * tokens + 0.3 * (random.random(1000) < 0.01)
        seconds = np.array([0.5 + 0.09 * tokens, fast])
        samples = [Sample(str(row), str(row), seconds=length) for row, length in enumerate(lengths)]
        blocks = in_batches(to_time(samples, timed, 1) if by_length else samples[:timed], 3)
        turns = [[_turn(side, block, random) for block in blocks] for side in seconds]
        gain = speed_of(timing_of([REFERENCE] * 2, turns, blocks, [0, 0], 1, ""), 1).speedup
        held += gain.low <= seconds[0].sum() / seconds[1].sum() <= gain.high
        widths.append(gain.high / gain.ratio - 1)
    return held / draws, float(np.median(widths))


def _turn(seconds: np.ndarray, block: Sequence[Sample], random: np.random.Generator) -> Turn:
    latencies = [seconds[int(sample.id)] * random.lognormal(0, 0.05) for sample in block]
    return Turn(latencies, [1.0] * len(block), [False] * len(block), [], 0, "", "")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--draws", type=int, default=1000)
    draws = parser.parse_args().draws
    print("| Timed clips | Coverage, % | Half-width, % |\n|---|---|---|")
    for name, by_length in (("at random", False), ("by length", True)):
        held, width = timing_by_length(by_length, draws)
        print(f"| {name} | {100 * held:.1f} | {100 * width:.1f} |", flush=True)
    print(f"\n| {len(SHARES)} recipes | All bounds hold, % |\n|---|---|")
    for name, cases in fronts():
        print(f"| {name} | {100 * all_hold(cases, draws):.1f} |", flush=True)


if __name__ == "__main__":
    main()
