"""One side's go at one block of a timing."""

from collections.abc import Sequence
from dataclasses import dataclass

from e2e_eval.records.sample import Sample
from e2e_eval.records.trial import Outcome


@dataclass(frozen=True)
class Turn:
    latencies: list[float]
    work: float
    outcomes: list[Outcome]
    memory: int
    unit: str
    timed: str


def in_batches(samples: Sequence[Sample], size: int) -> list[Sequence[Sample]]:
    return [samples[start : start + size] for start in range(0, len(samples), size)]
