"""How alike two texts are, by an embedding model's vectors or a cross-encoder's score."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from e2e_eval.data import formats
from e2e_eval.errors import UserError
from e2e_eval.metrics.spearman import Spearman
from e2e_eval.portable.text.embedding import similarity
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.trial import Outcome
from e2e_eval.scoring.vectors import (
    EMBEDS,
    SCORES_PAIRS,
    check_model,
    embed,
    measure_of,
    pair_logits,
    score_pairs,
    vector_logits,
)
from e2e_eval.tasks.base import Sizes, Task

if TYPE_CHECKING:
    import torch


class Similarity(Task[Any]):
    name = "similarity"
    needs, or_needs = EMBEDS, (SCORES_PAIRS,)
    data_format = formats.SCORED_PAIRS
    shaped_by = ("window",)
    metrics = (Spearman,)
    own_settings = ("query_prompt",)
    implied_by = (Spearman.name,)
    sizes = Sizes(calibration=32, search=300, divergence=48, first_round=96, quick_timing=32, headline=96)
    unit = "pairs"
    sample_noun = "pair"

    def prepare(self, dataset: Dataset) -> Dataset:
        check_model(self.reference)
        targets = {sample.target for sample in dataset.samples}
        if dataset.labelled and len(targets) == 1:
            raise UserError(
                f"Every pair in {dataset.source} has the score {targets.pop()}, so there is no ranking to "
                "match. Give scores that differ, or remove them to compare with the reference's."
            )
        return dataset

    def load(self, samples: Sequence[Sample]) -> list[tuple[str, str]]:
        return [(sample.text or "", sample.text_pair or "") for sample in samples]

    def run(self, variant: Any, inputs: Sequence[tuple[str, str]]) -> list[float]:
        if EMBEDS not in variant.capabilities:
            return score_pairs(variant, inputs).tolist()
        vectors = embed(variant, [text for pair in inputs for text in pair]).astype(np.float64)
        measure = measure_of(variant, self.reference)
        return [
            similarity(measure, one, other[None]).item()
            for one, other in zip(vectors[::2], vectors[1::2], strict=True)
        ]

    def outcomes(self, samples: Sequence[Sample], outputs: list[float]) -> list[Outcome]:
        return [
            Outcome(
                id=sample.id,
                output=f"{score:.4g}",  # Further digits differ by rounding alone.
                target=sample.target,
                scores={Spearman.name: (score, float(sample.target or f"{score:.4g}"))},
            )
            for sample, score in zip(samples, outputs, strict=True)
        ]

    def logits(self, variant: Any, samples: Sequence[Sample]) -> "torch.Tensor":
        if EMBEDS not in variant.capabilities:
            return pair_logits(variant, self.load(samples))
        return vector_logits(variant, [(text, None) for pair in self.load(samples) for text in pair])

    def timed(self) -> str:
        return f"scoring pairs, {super().timed()}"
