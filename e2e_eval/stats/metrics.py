"""Metrics from per-sample scores: keep the counts, and divide last."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from e2e_eval.errors import VariantFailure
from e2e_eval.records.run import Groups
from e2e_eval.records.trial import Outcome, Score

LARGEST_LOSS = math.log(sys.float_info.max) - 1

Pair = tuple[Outcome, Outcome]


def metric_value(metric: str, scores: Sequence[Score]) -> float:
    """Total over total; perplexity is its exponential. With no words at all, each edit counts whole."""
    rate = sum(score[0] for score in scores) / (sum(score[1] for score in scores) or 1)
    if not math.isfinite(rate):
        raise VariantFailure(f"The {'loss' if metric == 'perplexity' else metric} is not finite.")
    if metric != "perplexity":
        return rate
    if rate > LARGEST_LOSS:
        raise VariantFailure(f"The loss is {rate:.4g} a token, so the perplexity overflows.")
    return math.exp(rate)


def worsening(metric: str, reference: float, value: float) -> float:
    """Positive is worse: a difference of rates, or the relative change of a perplexity."""
    if metric == "perplexity":
        return value / reference - 1
    return reference - value if metric == "accuracy" else value - reference


def aggregate(outcomes: Sequence[Outcome], guarded: bool = False) -> dict[str, float]:
    """Every metric that the outcomes have scores for."""
    scores: dict[str, list[Score]] = defaultdict(list)
    for outcome in outcomes:
        cut = outcome.guarded_scores if guarded and outcome.guarded_scores else {}
        for metric, score in (outcome.scores | cut).items():
            scores[metric].append(score)
    return {metric: metric_value(metric, each) for metric, each in scores.items()}


def pairs_with(metric: str | None, reference: Sequence[Outcome], variant: Sequence[Outcome]) -> list[Pair]:
    """The pairs that have a score for `metric`, or all of them for None."""
    pairs = list(zip(reference, variant, strict=True))
    for before, after in pairs:
        if before.id != after.id:
            raise ValueError(f"Outcomes are not aligned: {before.id!r} is paired with {after.id!r}.")
    return [pair for pair in pairs if metric is None or metric in pair[0].scores]


def paired_scores(metric: str, pairs: Sequence[Pair], guarded: bool) -> tuple[list[Score], list[Score]]:
    """Only the reference's loops are cut here: a loop that a variant's guard missed counts in full."""
    return [pair[0].score(metric, guarded) for pair in pairs], [pair[1].scores[metric] for pair in pairs]


def identical(reference: Sequence[Outcome], variant: Sequence[Outcome]) -> tuple[int, int]:
    """Outputs equal to the reference's: k of n."""
    pairs = pairs_with(None, reference, variant)
    return sum(before.output == after.output for before, after in pairs), len(pairs)


def flips(reference: Sequence[Outcome], variant: Sequence[Outcome]) -> dict[str, int] | None:
    """Answers that changed sides, which an unchanged accuracy can hide. None without an accuracy."""
    pairs = pairs_with("accuracy", reference, variant)
    if not pairs:
        return None
    gains = np.array([after.scores["accuracy"][0] - before.scores["accuracy"][0] for before, after in pairs])
    return {"right_to_wrong": int((gains < 0).sum()), "wrong_to_right": int((gains > 0).sum())}


def worst_group(
    metric: str,
    reference: Sequence[Outcome],
    variant: Sequence[Outcome],
    groups: Mapping[str, str | None],
    guarded: bool = False,
) -> Groups | None:
    """The speaker or document that lost most. `groups` maps sample ids; None if no sample has one."""
    members: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs_with(metric, reference, variant):
        if (group := groups.get(pair[0].id)) is not None:
            members[group].append(pair)
    deltas = {}
    for group, pairs in members.items():
        before, after = paired_scores(metric, pairs, guarded)
        deltas[group] = worsening(metric, metric_value(metric, before), metric_value(metric, after))
    if not deltas:
        return None
    worst = max(deltas, key=deltas.__getitem__)
    return Groups(count=len(deltas), worst=worst, worst_delta=deltas[worst])
