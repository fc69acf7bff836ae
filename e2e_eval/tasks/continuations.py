"""Tasks that ask how likely a continuation is, tokenized as lm-evaluation-harness does."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from e2e_eval.errors import UserError
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.scoring.tokens import Encoder, position_limit
from e2e_eval.tasks.base import Task

if TYPE_CHECKING:
    import torch

    from e2e_eval.models.causal import CausalVariant
    from e2e_eval.scoring.losses import Prediction

GENERATING_IS_NOT_JUDGED = (
    "Each text is scored in one pass, so generating is not judged. Perplexity in decode mode judges it."
)
_UNSTATED_LIMIT = 2048  # lm-eval's, for a model that states none.
_POSITIONS_A_PASS = 2048  # Bounds the logits of questions with many long choices.


@dataclass(frozen=True)
class Row:
    """A context, then its continuation from `scored_from` on."""

    tokens: list[int]
    scored_from: int
    texts: tuple[str, str] = ("", "")  # The same two, for a model with other tokens.


Answers = list[list[tuple[Row, "Prediction"]]]  # For each sample, for each of its continuations.


class ContinuationTask(Task["CausalVariant"]):
    needs = "scores text"
    or_needs = ("rates text",)
    shaped_by = ("mode",)

    @abstractmethod
    def texts(self, sample: Sample) -> tuple[str, Sequence[str]]:
        """The context and its continuations. A space joins them."""

    @cached_property
    def _encode(self) -> Encoder:
        if self.reference.processor is None:
            raise UserError("The model has no tokenizer. Add one to its folder, or use --task perplexity.")
        return Encoder(self.reference.processor)

    @cached_property
    def _limit(self) -> int:
        return position_limit(self.reference.model.config) or _UNSTATED_LIMIT

    def prepare(self, dataset: Dataset) -> Dataset:
        for sample in dataset.samples:
            if any(row.scored_from < 1 for row in self._rows(sample)):
                raise UserError(
                    f"{sample.id}: an answer is longer than the {self._limit} tokens that the model reads. "
                    "Shorten it or remove the row."
                )
        return replace(dataset, caveats=[*dataset.caveats, GENERATING_IS_NOT_JUDGED])

    def _rows(self, sample: Sample) -> list[Row]:
        return self._continuing(*self.texts(sample))

    def _continuing(self, context: str, continuations: Sequence[str]) -> list[Row]:
        # Spaces that end the context belong to the continuation's first token.
        before = self._encode(context.rstrip())
        start = self._encode.bos + before or [self.reference.processor.eos_token_id]
        rows = []
        for text in continuations:
            after = self._encode(f"{context} {text}")[len(before) :] or self._encode(f" {text}")
            tokens = (start + after)[-(self._limit + 1) :]  # The last token is predicted, never read.
            texts = context.rstrip(), f"{context} {text}"[len(context.rstrip()) :]
            rows.append(Row(tokens, len(tokens) - len(after), texts))
        return rows

    def load(self, samples: Sequence[Sample]) -> Sequence[Sample]:
        return samples

    def run(self, variant: "CausalVariant", inputs: Sequence[Sample]) -> Answers:
        questions = [self._rows(sample) for sample in inputs]
        rows = [row for question in questions for row in question]
        size = max(len(inputs), _POSITIONS_A_PASS // max(len(row.tokens) for row in rows))
        predictions = iter(
            [p for start in range(0, len(rows), size) for p in _predict(variant, rows[start : start + size])]
        )
        return [[(row, next(predictions)) for row in question] for question in questions]

    def logits(self, variant: "CausalVariant", samples: Sequence[Sample]) -> "torch.Tensor":
        import torch

        # Row by row, so that calibration's hooks never see padding.
        rows = [row for sample in samples for row in self._rows(sample)]
        return torch.cat(
            [variant.logits(torch.tensor([r.tokens[:-1]]))[0, r.scored_from - 1 :].clone() for r in rows]
        )

    def timed(self) -> str:
        return f"prefill, {super().timed()}"


def _predict(variant: "CausalVariant", rows: Sequence[Row]) -> list["Prediction"]:
    from e2e_eval.scoring.losses import padded, predict

    if "scores text" not in variant.capabilities:
        return _rated(variant, rows)
    batch = variant.logits(padded([row.tokens[:-1] for row in rows]))
    return [predict(logits, row.tokens, row.scored_from) for logits, row in zip(batch, rows, strict=True)]


def _rated(variant: Any, rows: Sequence[Row]) -> list["Prediction"]:
    """Where a model with other tokens misses, its top tokens are not known."""
    import torch

    from e2e_eval.scoring.losses import Prediction

    return [
        Prediction(torch.tensor([rating.loss]), row.tokens[row.scored_from :] if rating.greedy else [])
        for row, rating in zip(rows, variant.rate([row.texts for row in rows]), strict=True)
    ]
