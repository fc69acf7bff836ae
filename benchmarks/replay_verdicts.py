"""Measure how often a verdict is wrong, by running the real looks on populations whose truth is known.

    python benchmarks/replay_verdicts.py TABLE.csv    recorded word errors, at one point of WER
    python benchmarks/replay_verdicts.py              simulated variants, and speed-up intervals

The table has a row a clip, with the columns `words`, `reference+guard`, and one of word errors for
each variant. A name that ends in `+guard` is a guarded variant.
"""

import argparse
import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from e2e_eval.records.trial import Outcome
from e2e_eval.records.verdict import Budget
from e2e_eval.stats.bounds import Risk
from e2e_eval.stats.budgets import parse_budget
from e2e_eval.stats.looks import decide, plan_looks
from e2e_eval.stats.metrics import aggregate, worsening
from e2e_eval.stats.speed import speedup

BASELINE = "reference+guard"
NOT_VARIANTS = {"id", "speaker_id", "seconds", "words", BASELINE}
TOKEN_CAP = 200
GUARDED = Risk(guarded=True, token_cap=TOKEN_CAP)
UNGUARDED = Risk(token_cap=TOKEN_CAP)
ONE_POINT = parse_budget("wer", "1%")
POPULATION = 10_000


@dataclass(frozen=True)
class Case:
    """A whole population, so that its true change is known."""

    name: str
    budget: Budget
    reference: list[Outcome]
    variant: list[Outcome]
    risk: Risk
    available: int = 1000

    @property
    def change(self) -> float:
        """In the unit of the budget's limit."""
        metric = self.budget.metric
        before, after = aggregate(self.reference)[metric], aggregate(self.variant)[metric]
        delta = worsening(metric, before, after)
        return delta / before if self.budget.relative and metric != "perplexity" else delta

    @property
    def over_budget(self) -> bool:
        return self.change > self.budget.limit


@dataclass(frozen=True)
class Rates:
    passed: float
    failed: float
    samples: float


def replay(case: Case, draws: int, seed: int = 0) -> Rates:
    """Confirm the variant `draws` times, each on rows drawn with replacement."""
    random = np.random.default_rng(seed)
    looks = plan_looks(case.budget, case.available, case.reference, case.risk)

    def confirm() -> tuple[str, int]:
        rows = random.integers(len(case.reference), size=looks[-1].samples).tolist()
        reference, variant = [case.reference[row] for row in rows], [case.variant[row] for row in rows]
        check = decide(case.budget, looks, case.risk, lambda n: (reference[:n], variant[:n]))
        return check.verdict, check.samples

    verdicts, samples = zip(*(confirm() for _ in range(draws)), strict=True)
    count = Counter(verdicts)
    return Rates(count["pass"] / draws, count["fail"] / draws, sum(samples) / draws)


def outcomes(metric: str, numerators: np.ndarray, denominators: np.ndarray) -> list[Outcome]:
    scores = zip(numerators.tolist(), denominators.tolist(), strict=True)
    return [
        Outcome(id=str(row), output=str(score[0]), scores={metric: score}) for row, score in enumerate(scores)
    ]


def recorded_cases(table: Path) -> Iterator[Case]:
    with table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))

    def column(name: str) -> np.ndarray:
        return np.array([float(row[name]) for row in rows])

    reference = outcomes("wer", column(BASELINE), column("words"))
    for name in rows[0]:
        if name not in NOT_VARIANTS:
            variant = outcomes("wer", column(name), column("words"))
            yield Case(name, ONE_POINT, reference, variant, GUARDED if name.endswith("+guard") else UNGUARDED)


def speech_case(damage: str, share: float, budget: str = "1%", size: int = POPULATION) -> Case:
    """A transcriber with 8% WER, and a variant that uses just over `share` of the budget."""
    random = np.random.default_rng(1)
    parsed = parse_budget("wer", budget)
    words = 1 + random.negative_binomial(2.5, 2.5 / 21.5, size)
    before = random.binomial(words, random.beta(1, 11.5, size))
    # A tenth of the clips change either way, at no cost overall.
    after = before.copy()
    after[random.choice(np.flatnonzero(before), size // 20, replace=False)] -= 1
    after[random.choice(size, size // 20, replace=False)] += 1
    order, cost = {
        "slips": (random.permutation(size), 1 + words // 10),
        "lost clips": (random.permutation(size), words - before),
        "loops": (random.permutation(size), random.integers(100, 190, size)),
        "longest clips lost": (np.argsort(-words, kind="stable"), words - before),
    }[damage]
    wanted = share * parsed.limit * (before.sum() if parsed.relative else words.sum())
    hit = order[: np.searchsorted(np.cumsum(cost[order]), wanted, side="right") + 1]
    after[hit] += cost[hit]
    sides = outcomes("wer", before, words), outcomes("wer", after, words)
    return Case(
        f"WER {budget}, {damage}", parsed, *sides, UNGUARDED if damage == "loops" else GUARDED, 10_000
    )


def accuracy_case(churn: float, share: float, budget: str, size: int = POPULATION) -> Case:
    """A classifier that is 90% right; a share `churn` of its answers flip each way besides the loss."""
    parsed = parse_budget("accuracy", budget)
    before = np.arange(size) < 0.9 * size
    lost = int(share * parsed.limit * (before.sum() if parsed.relative else size)) + 1
    swapped = int(churn * size)
    after = before.copy()
    after[: lost + swapped], after[size - swapped :] = False, True
    reference, variant = (outcomes("accuracy", side.astype(float), np.ones(size)) for side in (before, after))
    return Case(f"accuracy {budget}, {churn:.0%} flip each way", parsed, reference, variant, Risk(), 872)


def perplexity_case(damage: str, share: float, windows: int, size: int = POPULATION) -> Case:
    random = np.random.default_rng(2)
    budget = parse_budget("perplexity", "1%")
    tokens = np.full(size, 512.0)
    before = tokens * random.normal(3.2, 0.3, size)
    shape = {
        "normal": random.normal(1, 1, size),
        "exponential": random.exponential(1, size),
        "lognormal": random.lognormal(0, 1, size),
        "half on 1 window in 50": random.normal(1, 0.3, size) + 50 * (np.arange(size) % 50 == 0),
    }[damage]
    after = before + tokens * shape / shape.mean() * np.log1p(1.0001 * share * budget.limit)
    sides = outcomes("perplexity", before, tokens), outcomes("perplexity", after, tokens)
    return Case(f"perplexity 1%, {damage}, {windows} windows", budget, *sides, Risk(), windows)


def simulated_cases() -> Iterator[Case]:
    """First those just over their budgets, where every pass is false; then those at a fifth of it."""
    for damage in ("slips", "lost clips", "loops", "longest clips lost"):
        yield speech_case(damage, 1)
    for share in (1, 0.2):
        if share < 1:
            yield speech_case("slips", share)
        for budget in ("3%", "5%", "20%rel"):
            yield speech_case("slips", share, budget)
        for churn, budget in ((0, "1%"), (0.01, "2%"), (0.01, "3%"), (0.05, "3%"), (0.01, "2%rel")):
            yield accuracy_case(churn, share, budget)
        for damage in ("normal", "exponential", "lognormal", "half on 1 window in 50"):
            for windows in (16, 48) if share == 1 else (48,):
                yield perplexity_case(damage, share, windows)


def speedup_coverage(blocks: int, correlation: float, draws: int) -> tuple[float, float]:
    """How often the interval holds a true 2x, and its median half-width, with 5% AR(1) noise a side."""
    random = np.random.default_rng(3)
    noise = random.normal(0, 0.05, (draws, 2, blocks))
    for block in range(1, blocks):
        noise[..., block] = (
            correlation * noise[..., block - 1] + (1 - correlation**2) ** 0.5 * noise[..., block]
        )
    seconds = random.uniform(0.5, 1.5, (draws, 1, blocks)) * np.exp(noise)
    found = [speedup(2 * reference, variant) for reference, variant in seconds]
    covered = np.mean([each.low <= 2 <= each.high for each in found])
    return float(covered), float(np.median([each.high / each.ratio - 1 for each in found]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", nargs="?", type=Path)
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()

    print(
        "| Variant | True change, % | Over budget | Pass, % | Fail, % | Mean samples |\n" + "|---" * 6 + "|"
    )
    for case in recorded_cases(arguments.table) if arguments.table else simulated_cases():
        rates = replay(case, arguments.draws)
        print(
            f"| {case.name} | {100 * case.change:+.2f} | {'yes' if case.over_budget else 'no'} "
            f"| {100 * rates.passed:.1f} | {100 * rates.failed:.1f} | {rates.samples:.0f} |",
            flush=True,
        )
    if not arguments.table:
        print("\n| Blocks | Autocorrelation | Coverage, % | Half-width, % |\n" + "|---" * 4 + "|")
        for blocks in (4, 8, 16, 30):
            for correlation in (0, 0.3, 0.6):
                covered, width = speedup_coverage(blocks, correlation, arguments.draws)
                print(f"| {blocks} | {correlation} | {100 * covered:.1f} | {100 * width:.1f} |")


if __name__ == "__main__":
    main()
