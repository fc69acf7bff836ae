"""A label for each word, scored by the entities that the labels mark."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from e2e_eval.data import formats
from e2e_eval.data.squad import one_line
from e2e_eval.errors import VariantFailure
from e2e_eval.metrics.f1 import F1
from e2e_eval.portable.text.tagging import joined, most_entities, word_spans
from e2e_eval.records.base import digest
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.trial import Outcome
from e2e_eval.scoring.entities import match_types, require_named
from e2e_eval.tasks.base import Sizes, Task

if TYPE_CHECKING:
    import torch

    from e2e_eval.models.tagger import Tagger

_NONE = "(no entities)"


class TokenClassification(Task["Tagger"]):
    """Outputs and targets have an entity a line. With labels, `choices` are the types that count."""

    name = "token-classification"
    needs = "tags words"
    data_format = formats.TAGGED_WORDS
    shaped_by = ("window", "stride")
    metrics = (F1,)
    sizes = Sizes(calibration=32, search=120, divergence=48, first_round=120, quick_timing=24, headline=96)
    sample_noun = "sentence"
    group_noun = "document"

    def prepare(self, dataset: Dataset) -> Dataset:
        id2label = self.reference.tagging.labels
        require_named(id2label)
        self.reference.tokens  # noqa: B018  A window that does not fit is refused now.
        samples = [each if each.words else _in_words(each) for each in dataset.samples]
        if not dataset.labelled:
            return replace(dataset, samples=samples)
        written = {label for sample in samples for label in str(sample.target).split("\n")}
        types = match_types({*written, *dataset.label_names}, id2label)

        def prepared(sample: Sample) -> Sample:
            labels = [types.labels[label] for label in str(sample.target).split("\n")]
            key = digest(sample.key, types.scored)  # Its score depends on them.
            sample = replace(sample, key=key, marks=(sample.key,), choices=types.scored)
            return replace(sample, target=self._entities(sample, labels))

        return replace(
            dataset,
            samples=[*map(prepared, samples)],
            label_names=(),
            notes=[*dataset.notes, *types.notes, *types.caveats],
            caveats=[*dataset.caveats, *types.caveats],
        )

    def load(self, samples: Sequence[Sample]) -> list[tuple[str, ...]]:
        return [sample.words for sample in samples]

    def run(self, variant: "Tagger", inputs: Sequence[Sequence[str]]) -> list[list[str]]:
        return variant.tag(inputs)

    def outcomes(self, samples: Sequence[Sample], outputs: list[list[str]]) -> list[Outcome]:
        return [self._outcome(sample, labels) for sample, labels in zip(samples, outputs, strict=True)]

    def _outcome(self, sample: Sample, labels: Sequence[str]) -> Outcome:
        if len(labels) != len(sample.words):
            raise VariantFailure(f"it gave {len(labels)} labels for {len(sample.words)} words")
        output = self._entities(sample, labels)
        found, true = ({*text.split("\n")} - {_NONE} for text in (output, sample.target or output))
        score = 2 * len(found & true), len(found) + len(true), len(sample.words)
        entities = len(self.reference.tagging.marked(labels))
        events = {"crowded": 1} if int(most_entities(len(labels))) == entities < len(labels) else {}
        return Outcome(
            id=sample.id, output=output, target=sample.target, scores={F1.name: score}, events=events
        )

    def _entities(self, sample: Sample, labels: Sequence[str]) -> str:
        lines = [
            f"{kind} at word {first + 1}: {one_line(' '.join(sample.words[first : last + 1]))}"
            for kind, first, last in self.reference.tagging.marked(labels)
            if kind in sample.choices or not sample.choices
        ]
        return "\n".join(lines) or _NONE

    def logits(self, variant: "Tagger", samples: Sequence[Sample]) -> "torch.Tensor":
        import torch

        tokens = replace(variant.tokens, batch_size=1)  # Calibration's hooks never see padding.
        found = variant.tagging.logits(tokens, variant.forward_arrays, [*map(joined, self.load(samples))])
        return torch.cat([*map(torch.from_numpy, found)])

    def timed(self) -> str:
        return f"tagging, {super().timed()}"


def _in_words(sample: Sample) -> Sample:
    text = sample.text or ""
    return replace(sample, words=tuple(text[start:end] for start, end in word_spans(text)))
