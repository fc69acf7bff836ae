"""Extractive question answering, scored as SQuAD scores it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from e2e_eval.data import formats
from e2e_eval.data.squad import NO_ANSWER, one_line
from e2e_eval.metrics.exact_match import ExactMatch
from e2e_eval.metrics.f1 import F1
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.trial import Outcome
from e2e_eval.scoring.squad import squad_f1, squad_words
from e2e_eval.tasks.base import Sizes, Task

if TYPE_CHECKING:
    import torch

    from e2e_eval.models.reader import Reader

_NEVER = -1e4  # The logit of a place past a window's end.


class QuestionAnswering(Task["Reader"]):
    name = "question-answering"
    needs = "finds answers"
    data_format = formats.QUESTIONS_ON_CONTEXTS
    shaped_by = ("window", "stride")
    metrics = (F1, ExactMatch)
    own_settings = ("abstain",)
    sizes = Sizes(calibration=16, search=300, divergence=24, first_round=64, quick_timing=8, headline=64)
    sample_noun = "question"
    group_noun = "document"

    def prepare(self, dataset: Dataset) -> Dataset:
        self.reference.tokens  # noqa: B018  A window that does not fit is refused now.
        workload, notes = self.reference.workload, list(dataset.notes)
        if unanswerable := sum(sample.target == NO_ANSWER for sample in dataset.samples):
            if workload.abstain is None:
                self.reference.workload = workload.model_copy(update={"abstain": True})
            may = (
                "may give none" if self.reference.workload.abstain else "must give one, as --no-abstain asks"
            )
            notes.append(f"{unanswerable:,} of the questions have no answer, and the model {may}.")
        absent = [
            sample.id
            for sample, (_, context) in zip(dataset.samples, self.load(dataset.samples), strict=True)
            if sample.target not in (None, NO_ANSWER)
            and not any(
                answer in one_line(context).lower() for answer in _answers(str(sample.target).lower())
            )
        ]
        if absent:
            notes.append(
                f"{len(absent):,} of the answers are not in their context, as for {absent[0]}, "
                "so no span of it can match them."
            )
        return replace(dataset, notes=notes)

    def load(self, samples: Sequence[Sample]) -> list[tuple[str, str]]:
        return [(sample.text or "").partition("\n")[::2] for sample in samples]

    def run(self, variant: "Reader", inputs: Sequence[tuple[str, str]]) -> list[str]:
        return variant.find_answers(inputs)

    def outcomes(self, samples: Sequence[Sample], outputs: list[str]) -> list[Outcome]:
        return [_outcome(sample, one_line(answer)) for sample, answer in zip(samples, outputs, strict=True)]

    def logits(self, variant: "Reader", samples: Sequence[Sample]) -> "torch.Tensor":
        """For each window, those of the answer's start and of its end."""
        import torch

        tokens = replace(variant.tokens, batch_size=1)  # Calibration's hooks never see padding.
        windows = [each for pair in self.load(samples) for each in variant.answering.windows(tokens, *pair)]
        rows = [
            row for each in tokens.run(variant.forward_arrays, windows) for row in torch.from_numpy(each.T)
        ]
        rows.append(torch.zeros(tokens.longest))  # So that all batches are equally wide.
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=_NEVER)[:-1]

    def timed(self) -> str:
        return f"finding answers in windows of {self.reference.tokens.longest} tokens, {super().timed()}"


def _answers(target: str) -> list[str]:
    return [""] if target == NO_ANSWER else target.split("\n")


def _outcome(sample: Sample, answer: str) -> Outcome:
    """It counts against whichever of the true answers it is nearest to."""
    truths = [answer] if sample.target is None else _answers(sample.target)
    truths = [truth for truth in truths if squad_words(truth)] or [""]
    scores = {
        F1.name: (max(squad_f1(answer, truth) for truth in truths), 1),
        ExactMatch.name: (squad_words(answer) in map(squad_words, truths), 1),
    }
    return Outcome(id=sample.id, output=answer or NO_ANSWER, target=sample.target, scores=scores)
