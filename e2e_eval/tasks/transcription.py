"""Speech to text, scored by word and character error rates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from e2e_eval.data import formats
from e2e_eval.data.audio import read_audio
from e2e_eval.data.read_ahead import ReadAhead
from e2e_eval.metrics.cer import CharacterErrorRate
from e2e_eval.metrics.wer import WordErrorRate
from e2e_eval.models.transcript import Transcript
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.setup import ModelInfo
from e2e_eval.records.trial import Outcome, Score
from e2e_eval.stats.metrics import aggregate
from e2e_eval.tasks.base import Sizes, Task

if TYPE_CHECKING:
    import torch

    from e2e_eval.models.ctc import CtcVariant
    from e2e_eval.models.whisper.variant import WhisperVariant

    Transcriber = WhisperVariant | CtcVariant

_CLIPS_TO_DETECT_LANGUAGE = 3
_GIBBERISH = {WordErrorRate.name: 0.9, CharacterErrorRate.name: 0.5}


def error_counts(truth: str, transcript: str) -> dict[str, Score]:
    """Edits and length, to be summed before dividing: an empty transcript has no rate of its own."""
    import jiwer

    words, characters = jiwer.process_words(truth, transcript), jiwer.process_characters(truth, transcript)
    return {
        metric: (c.substitutions + c.deletions + c.insertions, c.substitutions + c.deletions + c.hits)
        for metric, c in (("wer", words), ("cer", characters))
    }


class Transcription(Task["Transcriber"]):
    name = "transcription"
    needs = "transcribes"
    data_format = formats.SPEECH
    shaped_by = ("language",)
    metrics = (WordErrorRate, CharacterErrorRate)
    sizes = Sizes(
        12,
        search=240,
        divergence=8,
        first_round=32,
        quick_timing=6,
        headline=96,
        export_check=8,
        drafted_cost=0.6,
    )
    unit, length_unit = "audio-seconds", "s"
    sample_noun, group_noun = "clip", "speaker"

    def __init__(self, reference: "Transcriber") -> None:
        super().__init__(reference)
        self._forced: dict[str, list[int]] = {}
        self._clips = ReadAhead(lambda sample: read_audio(sample, self.reference.sampling_rate))

    @cached_property
    def normalizer(self) -> tuple[str, Callable[[str], str]]:
        from e2e_eval.scoring.normalize import normalizer_for

        tokenizer = getattr(self.reference.processor, "tokenizer", None)  # A server has none.
        spellings = getattr(tokenizer, "english_spelling_normalizer", None)
        return normalizer_for(self.reference.workload.language, spellings or {})

    def prepare(self, dataset: Dataset) -> Dataset:
        from e2e_eval.scoring.normalize import UNSPACED_LANGUAGES

        reference = self.reference
        longest = sorted(dataset.samples, key=lambda sample: -sample.length)[:_CLIPS_TO_DETECT_LANGUAGE]
        language = reference.workload.language or dataset.language
        notes = [*dataset.notes, *reference.settle_language(language, lambda: self.load(longest))]
        if reference.workload.language in UNSPACED_LANGUAGES:
            notes.append(
                "This language is written without spaces, so WER counts whole sentences. Budget CER."
            )
        reading = [*dataset.reading, f"Texts are normalized by: {self.normalizer[0]}."]
        return replace(dataset, notes=notes, reading=reading)

    def load(self, samples: Sequence[Sample]) -> list[np.ndarray]:
        return [*map(self._clips, samples)]

    def expect(self, samples: Sequence[Sample]) -> None:
        self._clips.expect(samples)

    def run(self, variant: "Transcriber", inputs: list[np.ndarray]) -> list[Transcript]:
        return variant.transcribe(inputs)

    def outcomes(self, samples: Sequence[Sample], outputs: list[Transcript]) -> list[Outcome]:
        return [
            self._outcome(sample, transcript) for sample, transcript in zip(samples, outputs, strict=True)
        ]

    def score_from_drafts(
        self, variant: "Transcriber", samples: Sequence[Sample], drafts: Sequence[Outcome]
    ) -> list[Outcome]:
        from e2e_eval.models.whisper.variant import WhisperVariant

        # Decoding a batch together is about as quick.
        if not isinstance(variant, WhisperVariant) or variant.workload.batch_size > 1:
            return self.score(variant, samples)
        (clip,), (draft,) = self.load(samples), drafts
        return self.outcomes(samples, [variant.transcribe_from_draft(clip, draft.output)])

    def _outcome(self, sample: Sample, transcript: Transcript) -> Outcome:
        _, normalize = self.normalizer
        truth = normalize(transcript.text if sample.target is None else sample.target)
        return Outcome(
            id=sample.id,
            output=transcript.text,
            target=sample.target,
            scores=error_counts(truth, normalize(transcript.text)),
            guarded_scores=None
            if transcript.loops_cut is None
            else error_counts(truth, normalize(transcript.loops_cut)),
            events=dict(transcript.events),
        )

    def logits(self, variant: "Transcriber", samples: Sequence[Sample]) -> "torch.Tensor":
        import torch

        logits = []
        for sample, clip in zip(samples, self.load(samples), strict=True):
            if sample.key not in self._forced:
                self._forced[sample.key] = self.reference.greedy_tokens(clip)
            logits.append(variant.forced_logits(clip, self._forced[sample.key]).clone())
        return torch.cat(logits)

    def work(self, samples: Sequence[Sample]) -> float:
        return sum(sample.seconds or 0.0 for sample in samples)

    def timed(self) -> str:
        return f"transcription, {super().timed()}"

    @classmethod
    def reference_fault(cls, outcomes: Sequence[Outcome], model: ModelInfo) -> str | None:
        spoken = [outcome for outcome in outcomes if outcome.target != ""]
        if 2 * (blank := sum(not outcome.output.strip() for outcome in spoken)) > len(spoken):
            return f"it writes nothing for {blank:,} of {len(spoken):,} clips"
        rates = aggregate(outcomes)
        if all(rates[name] >= least for name, least in _GIBBERISH.items()):
            return f"its WER is {rates[WordErrorRate.name]:.0%}"
        return None
