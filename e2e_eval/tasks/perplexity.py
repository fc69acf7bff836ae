"""A causal model's perplexity over sliding windows, scored through the path that is timed."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

from e2e_eval.data import formats
from e2e_eval.errors import UserError, VariantFailure
from e2e_eval.metrics import perplexity
from e2e_eval.records.base import digest
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.setup import Workload
from e2e_eval.records.trial import Outcome
from e2e_eval.scoring.tokens import Encoder, position_limit
from e2e_eval.scoring.windows import Windows
from e2e_eval.tasks.base import Sizes, Task
from e2e_eval.tasks.continuations import GENERATING_IS_NOT_JUDGED

if TYPE_CHECKING:
    import torch

    from e2e_eval.models.causal import CausalVariant
    from e2e_eval.scoring.losses import Prediction

_SHORTEST_STRETCH = 32
_FEWEST_TOKENS = 4096  # Over all windows: where they are few, their stretches are longer.
_MOST_REGRET = 0.05  # Nats a token. Rounding and near ties stay far below.


class Perplexity(Task["CausalVariant"]):
    name = "perplexity"
    needs = "scores text"
    across_tokenizers = "byte-perplexity"
    shaped_by = ("mode", "prompt_tokens", "new_tokens", "window", "stride", "max_tokens")
    data_format = formats.DOCUMENTS
    metrics = (perplexity.Perplexity,)
    is_default = True
    sizes = Sizes(
        search=12, divergence=2, first_round=4, quick_timing=2, headline=12, export_check=2, search_cost=6
    )
    timed_is_scored = False
    unit = length_unit = "tokens"
    sample_noun, group_noun = "window", "document"

    @property
    def _decodes(self) -> bool:
        return self.reference.workload.mode == "decode"

    def prepare(self, dataset: Dataset) -> Dataset:
        config, tokenizer = self.reference.model.config, self.reference.processor
        if self._decodes:
            self._check_decode_lengths()
        windows = Windows.of(self.reference.workload, position_limit(config))
        if tokenizer is None:
            samples = list(windows.random(config.get_text_config().vocab_size, dataset.samples[0].task))
            note = "The model has no tokenizer, so random tokens stand in for the text."
            return replace(dataset, samples=samples, synthetic=True, notes=[*dataset.notes, note])
        samples = list(windows.over(dataset.samples, Encoder(tokenizer)))
        if not samples:
            raise UserError(f"No text in {dataset.source} has two tokens or more. Give --data longer texts.")
        return replace(dataset, samples=samples, caveats=[*dataset.caveats, *self._unscored_lengths(samples)])

    def _unscored_lengths(self, windows: Sequence[Sample]) -> list[str]:
        workload, longest = self.reference.workload, max(len(window.tokens) for window in windows)
        timed = workload.prompt_tokens + workload.new_tokens
        if not self._decodes:
            return [GENERATING_IS_NOT_JUDGED]
        if timed <= longest:
            return []
        return [
            f"A timed decode reaches {timed} tokens and the longest window {longest}, so quality beyond that "
            "is not judged. Give longer texts or a longer --window."
        ]

    def _check_decode_lengths(self) -> None:
        prompt, new = self.reference.workload.prompt_tokens, self.reference.workload.new_tokens
        if min(prompt, new) < 1:
            raise UserError("Give --prompt-tokens and --new-tokens 1 or more.")
        if (limit := position_limit(self.reference.model.config)) and prompt + new > limit:
            raise UserError(
                f"{prompt} prompt tokens and {new} new ones are more than the {limit} that the model reads. "
                "Lower --prompt-tokens or --new-tokens."
            )

    @classmethod
    def refuses(cls, capabilities: Sequence[str], workload: Workload) -> str | None:
        decodes = "generates" in capabilities or "rates decoding" in capabilities
        if cls.can_use(capabilities) and workload.mode == "decode" and not decodes:
            return "it scores a text in one pass, which does not judge its decoding. Give --mode prefill"
        return super().refuses(capabilities, workload)

    @classmethod
    def for_verdict(cls, samples: Sequence[Sample], workload: Workload, seed: int) -> list[Sample]:
        """Rare damage shows only in many windows, and decoding is slow: so a random stretch of each."""
        shortest = max(workload.new_tokens, _SHORTEST_STRETCH, _FEWEST_TOKENS // len(samples))
        return [
            _stretch(sample, shortest, seed) if workload.mode == "decode" else sample for sample in samples
        ]

    def load(self, samples: Sequence[Sample]) -> "torch.Tensor":
        from e2e_eval.scoring.losses import padded

        if not self._decodes:
            return padded([sample.tokens for sample in samples])
        length = self.reference.workload.prompt_tokens  # A short window repeats, so every request is as long.
        return padded([list(islice(cycle(sample.tokens), length)) for sample in samples])

    def run(self, variant: "CausalVariant", inputs: "torch.Tensor") -> Any:
        if self._decodes:
            return variant.generate(inputs, self.reference.workload.new_tokens)
        return variant.logits(inputs)

    def audit(self, variant: "CausalVariant", inputs: "torch.Tensor", outputs: Any) -> None:
        if self._decodes:
            self._audit(variant, inputs, self.reference.workload.new_tokens, outputs)

    def _audit(self, variant: "CausalVariant", inputs: "torch.Tensor", wanted: int, outputs: Any) -> None:
        from e2e_eval.scoring.losses import regret

        lengths = [len(row) for row in outputs]
        if lengths != [wanted] * len(inputs):
            raise VariantFailure(
                f"a timed request returned {sum(lengths)} of its {wanted * len(inputs)} tokens"
            )
        if (gap := regret(variant, inputs, outputs)) > _MOST_REGRET:
            raise VariantFailure(
                "the tokens that it generates are not those that its scored logits choose: "
                f"they are {gap:.2g} nats a token less likely"
            )

    def score(self, variant: "CausalVariant", samples: Sequence[Sample]) -> list[Outcome]:
        from e2e_eval.scoring.losses import by_decoding, by_prefill

        rows, starts = [s.tokens[: s.scored_to] for s in samples], [s.scored_from for s in samples]
        if not self._decodes or self.scoring_path(variant):
            return self.outcomes(samples, by_prefill(variant, rows, starts))
        # All of a stretch goes through decode steps, and at least half of even a short window.
        usual = self.reference.workload.prompt_tokens
        prompt = min(s.scored_from if s.scored_to else min(usual, len(s.tokens) // 2) for s in samples)
        return self.outcomes(samples, by_decoding(variant, rows, starts, prompt))

    def scoring_path(self, variant: "CausalVariant") -> str | None:
        unmodified = variant is self.reference and not variant.recipe.steps
        alike = unmodified or getattr(variant, "decodes_as_it_prefills", False)
        return "Scored by one pass over each window." if self._decodes and alike else None

    def outcomes(self, samples: Sequence[Sample], outputs: list["Prediction"]) -> list[Outcome]:
        return [
            Outcome(
                id=sample.id,
                output=digest(prediction.top_tokens),
                scores={perplexity.Perplexity.name: (prediction.loss, len(prediction.top_tokens))},
            )
            for sample, prediction in zip(samples, outputs, strict=True)
        ]

    def logits(self, variant: "CausalVariant", samples: Sequence[Sample]) -> "torch.Tensor":
        import torch

        # Row by row, so that calibration's hooks never see padding.
        return torch.cat(
            [variant.logits(torch.tensor([s.tokens]))[0, s.scored_from - 1 : -1].clone() for s in samples]
        )

    def work(self, samples: Sequence[Sample]) -> float:
        if self._decodes:
            return len(samples) * self.reference.workload.new_tokens
        return sum(len(sample.tokens) for sample in samples)

    def timed(self) -> str:
        workload = self.reference.workload
        if self._decodes:
            return f"decode of {workload.new_tokens} tokens after {workload.prompt_tokens}, {super().timed()}"
        size = Windows.of(workload, position_limit(self.reference.model.config)).size
        return f"prefill of up to {size} tokens, {super().timed()}"


def _stretch(window: Sample, shortest: int, seed: int) -> Sample:
    """Every scored token is as likely to be in it."""
    length = len(window.tokens) - window.scored_from
    pieces = length // shortest
    if pieces < 2:
        return window
    piece = random.Random(f"{seed}:{window.key}").randrange(pieces)
    begin, end = (window.scored_from + length * edge // pieces for edge in (piece, piece + 1))
    return replace(window, scored_from=begin, scored_to=end, weight=window.weight * pieces)
