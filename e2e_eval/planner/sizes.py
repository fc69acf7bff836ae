"""How many samples each part of the work takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from e2e_eval.records.sample import Sample
from e2e_eval.records.trial import Outcome

_WORDS_PER_SECOND = 2.7
_CHARACTERS_PER_WORD = 5.4


@dataclass(frozen=True)
class Sizes:
    calibration: int
    search: int
    divergence: int
    first_round: int  # Of the race; each later round triples it.
    quick_timing: int  # The least for ranking candidates.
    headline: int  # The least for the speed-up that is reported.


_SIZES = {
    "transcription": Sizes(
        calibration=12, search=240, divergence=8, first_round=32, quick_timing=6, headline=96
    ),
    "perplexity": Sizes(calibration=24, search=12, divergence=2, first_round=4, quick_timing=2, headline=12),
    "text-classification": Sizes(32, search=600, divergence=96, first_round=96, quick_timing=32, headline=96),
}
_OTHER_SIZES = Sizes(calibration=24, search=400, divergence=24, first_round=48, quick_timing=8, headline=48)


def sizes_for(task: str) -> Sizes:
    return _SIZES.get(task, _OTHER_SIZES)


def part_sizes(task: str, samples: int, searching: bool) -> dict[str, int]:
    """These do not depend on the budget, so that runs with other budgets share their parts and scores."""
    sizes = sizes_for(task)
    calibration = min(sizes.calibration, max(samples // 10, min(samples - 1, 1)))
    search = min(sizes.search, max(samples // 6, min(24, samples // 3))) if searching else 0
    return {"calibration": calibration, "search": search}


def denominators(samples: Sequence[Sample]) -> list[Outcome]:
    """Stand-ins that say how long each sample is, for sizing a confirmation before anything is scored."""
    outcomes = []
    for sample in samples:
        words = len(sample.target.split()) if sample.target else _WORDS_PER_SECOND * (sample.seconds or 0)
        characters = len(sample.target) if sample.target else _CHARACTERS_PER_WORD * words
        scores = {"wer": (0.0, words), "cer": (0.0, characters), "accuracy": (0.0, 1.0)}
        outcomes.append(Outcome(id=sample.id, output="", scores=scores))
    return outcomes
