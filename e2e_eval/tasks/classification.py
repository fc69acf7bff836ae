"""One label for each text or image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from e2e_eval.data import formats
from e2e_eval.data.images import read_image
from e2e_eval.errors import UserError
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.trial import Outcome
from e2e_eval.scoring.labels import Labels
from e2e_eval.tasks.base import Sizes, Task

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

    from e2e_eval.models.stateless import Classifier


class Classification(Task["Classifier"]):
    shaped_by = ()

    def __init__(self, reference: "Classifier") -> None:
        super().__init__(reference)
        self.labels = Labels(reference.model.config.id2label)

    def prepare(self, dataset: Dataset) -> Dataset:
        """Targets become the model's own label names."""
        if len(self.labels.names) < 2:
            raise UserError(
                "The model gives one score, not a class. Use a classifier with two labels or more."
            )
        written = {sample.target for sample in dataset.samples if sample.target is not None}
        names, notes = self.labels.match(written, dataset.label_names)
        if self.reference.model.config.problem_type == "multi_label_classification":
            notes.append("The model can give several labels at once; only its top label is scored.")
        samples = [s if s.target is None else replace(s, target=names[s.target]) for s in dataset.samples]
        return replace(dataset, samples=samples, label_names=(), notes=[*dataset.notes, *notes])

    def run(self, variant: "Classifier", inputs: Sequence[Any]) -> list[int]:
        return variant.classify(inputs)

    def outcomes(self, samples: Sequence[Sample], outputs: list[int]) -> list[Outcome]:
        return [self._outcome(sample, picked) for sample, picked in zip(samples, outputs, strict=True)]

    def _outcome(self, sample: Sample, picked: int) -> Outcome:
        truth = picked if sample.target is None else self.labels.numbers[sample.target]
        return Outcome(
            id=sample.id,
            output=self.labels.names[picked],
            target=sample.target,
            scores={"accuracy": (int(picked == truth), 1)},
            classes=(picked, truth),
        )

    def logits(self, variant: "Classifier", samples: Sequence[Sample]) -> "torch.Tensor":
        import torch

        # One by one, so that calibration's hooks never see padding.
        return torch.cat([variant.logits([item]).clone() for item in self.load(samples)])

    def timed(self) -> str:
        return f"classification, {super().timed()}"


class TextClassification(Classification):
    name = "text-classification"
    needs = "classifies text"
    data_format = formats.LABELLED_TEXTS
    sizes = Sizes(calibration=32, search=600, divergence=96, first_round=96, quick_timing=32, headline=96)

    def prepare(self, dataset: Dataset) -> Dataset:
        if self.reference.workload.batch_size > 1 and self.reference.processor.pad_token is None:
            raise UserError("The model's tokenizer has no padding token. Use --batch-size 1.")
        return super().prepare(dataset)

    def load(self, samples: Sequence[Sample]) -> list[Any]:
        return [
            s.text if s.text_pair is None else {"text": s.text, "text_pair": s.text_pair} for s in samples
        ]


class ImageClassification(Classification):
    name = "image-classification"
    needs = "classifies images"
    data_format = formats.LABELLED_IMAGES
    sample_noun = "image"

    def load(self, samples: Sequence[Sample]) -> list["Image"]:
        return [read_image(sample.media) for sample in samples if sample.media is not None]
