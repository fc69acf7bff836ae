"""Answers to prompts and conversations, timed and scored as they are written."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from e2e_eval.data import formats
from e2e_eval.errors import StepUnavailable, UserError, VariantFailure
from e2e_eval.metrics.accuracy import Accuracy
from e2e_eval.metrics.chrf import Chrf, chrf_statistics
from e2e_eval.metrics.f1 import F1
from e2e_eval.metrics.likelihood import Likelihood
from e2e_eval.metrics.perplexity import Perplexity
from e2e_eval.models.served import Request, Response
from e2e_eval.records.base import digest
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.setup import ModelInfo, Workload
from e2e_eval.records.trial import Outcome, Score, Written
from e2e_eval.scoring.likelihood import relative_likelihood, spells
from e2e_eval.scoring.scorers import SCORERS, answers_of, require_scorable, scorer_named
from e2e_eval.tasks.base import Grading, Sizes, Task

if TYPE_CHECKING:
    import torch

    from e2e_eval.models.language_model import LanguageModel

_CHARACTERS_A_TOKEN = 4
# A checkpoint's settings that would change a greedy answer, with the value at which each does nothing.
_OVERRULED = {
    **{"do_sample": False, "num_beams": 1, "repetition_penalty": 1, "no_repeat_ngram_size": 0},
    **{"min_length": 0, "min_new_tokens": 0, "bad_words_ids": [], "suppress_tokens": [], "stop_strings": []},
}


class Generation(Task["LanguageModel"]):
    name = "generation"
    needs = "responds"
    data_format = formats.PROMPTS
    shaped_by = ("new_tokens",)
    metrics = (Accuracy, F1, Chrf, Likelihood)
    own_settings = ("scorer", "stop", "prefix", "chat")
    implied_by = (*own_settings, F1.name, Chrf.name, Likelihood.name)
    ruled_out_by = (Perplexity.name, "mode", "prompt_tokens", "window", "stride", "max_tokens")
    writes_answers = True
    sizes = Sizes(
        16,
        search=96,
        divergence=8,
        first_round=32,
        quick_timing=4,
        headline=32,
        export_check=8,
        drafted_cost=0.6,
    )
    unit = "tokens"
    sample_noun, group_noun = "prompt", "document"

    def __init__(self, reference: "LanguageModel") -> None:
        super().__init__(reference)
        self._forced: dict[str, Sequence[int]] = {}

    def prepare(self, dataset: Dataset) -> Dataset:
        reference = self.reference
        if reference.processor is None and "scores text" in reference.capabilities:
            raise UserError("The model has no tokenizer. Add one to its folder, or use --task perplexity.")
        dataset = self._with_template(self._with_task_prefix(dataset))
        for sample, request in zip(dataset.samples, self.load(dataset.samples), strict=True):
            try:
                if reason := reference.misfit(reference.prompt_tokens(request), request.max_new_tokens):
                    raise UserError(reason)
            except UserError as error:
                raise UserError(f"{sample.id}: {error}") from error
        own = vars(reference.model.generation_config)
        if ignored := [f"{k}={own[k]}" for k, idle in _OVERRULED.items() if own.get(k) not in (None, idle)]:
            note = f"Both sides decode greedily, and without the checkpoint's {', '.join(ignored)}."
            dataset = replace(dataset, notes=[*dataset.notes, note], caveats=[*dataset.caveats, note])
        return dataset

    def _with_task_prefix(self, dataset: Dataset) -> Dataset:
        """T5's config names the words by which it knows each task."""
        tasks = getattr(self.reference.model.config, "task_specific_params", None) or {}
        prefixes = {name: each["prefix"] for name, each in tasks.items() if each.get("prefix")}
        first = dataset.samples[0]
        if not prefixes or (first.text or "").startswith(tuple(prefixes.values())):
            return dataset
        prefix = first.languages and prefixes.get("translation_{}_to_{}".format(*first.languages))
        if prefix and not first.messages:
            texts = [(sample, f"{prefix}{sample.text}") for sample in dataset.samples]
            samples = [replace(sample, text=text, key=digest(text)) for sample, text in texts]
            note = f"Each prompt gets the checkpoint's prefix, {prefix!r}. Callers of an export must add it."
            return replace(dataset, samples=samples, notes=[*dataset.notes, note])
        note = f"The checkpoint knows its tasks by a --prefix: {', '.join(map(repr, prefixes.values()))}."
        return replace(dataset, notes=[*dataset.notes, note])

    def _with_template(self, dataset: Dataset) -> Dataset:
        turns = max(len(sample.messages) for sample in dataset.samples)
        if self.reference.has_chat_template and turns:
            return replace(
                dataset, reading=[*dataset.reading, "Prompts go through the model's chat template."]
            )
        notes = list(dataset.notes)
        if self.reference.has_chat_template:
            notes.append(
                "The prompts are continued as they stand. --chat puts each through the chat template."
            )
        elif turns > 1:
            notes.append('The model has no chat template, so conversations are given as "role: content".')
        return replace(dataset, samples=[replace(each, messages=()) for each in dataset.samples], notes=notes)

    def load(self, samples: Sequence[Sample]) -> list[Request]:
        workload = self.reference.workload
        return [
            Request(
                None if sample.messages else sample.text, sample.messages, workload.new_tokens, workload.stop
            )
            for sample in samples
        ]

    def run(self, variant: "LanguageModel", inputs: list[Request]) -> list[Response]:
        responses = variant.respond(inputs)
        if len(responses) != len(inputs):
            raise VariantFailure(f"it gave {len(responses)} answers to {len(inputs)} prompts")
        return responses

    def outcomes(self, samples: Sequence[Sample], outputs: list[Response]) -> list[Outcome]:
        return [
            Outcome(
                id=sample.id,
                output=response.text,
                target=sample.target,
                scores={},
                tokens=response.tokens,
                events={"truncated": 1} if response.truncated else {},
            )
            for sample, response in zip(samples, outputs, strict=True)
        ]

    def score_from_drafts(
        self, variant: "LanguageModel", samples: Sequence[Sample], drafts: Sequence[Outcome]
    ) -> list[Outcome]:
        if variant.workload.batch_size > 1:  # Decoding a batch together is about as quick.
            return self.score(variant, samples)
        (request,), (draft,) = self.load(samples), drafts
        tokens = draft.tokens or ()
        if not spells(variant, request, tokens, draft.output):
            tokens = tuple(variant.encode(draft.output))
        return self.outcomes(samples, [variant.respond_from_draft(request, tokens)])

    @classmethod
    def grading(
        cls, datasets: Sequence[Dataset], workload: Workload, scorer: str | None, budgeted: Collection[str]
    ) -> Grading:
        name = scorer or ("exact" if Accuracy.name in budgeted else None)
        is_right = scorer_named(name) if name else None
        require_scorable(name or "", [sample for dataset in datasets for sample in dataset.samples])
        room = _CHARACTERS_A_TOKEN * workload.new_tokens

        def grade(sample: Sample, output: str) -> dict[str, Score]:
            return ({Accuracy.name: (float(is_right(output, sample)), 1.0)} if is_right else {}) | {
                F1.name: (SCORERS["f1"](output, sample), 1.0),
                Chrf.name: chrf_statistics(output, answers_of(sample), room),
            }

        notes = []
        if name and not scorer:
            notes.append("An answer is right if it equals its target. --scorer chooses another rule.")
        unlabelled = not all(dataset.labelled for dataset in datasets)
        if unlabelled and budgeted and Likelihood.name not in budgeted and not scorer:
            notes.append("An answer can differ and be as good. --budget likelihood=5% allows for that.")
        needed = Likelihood.name in budgeted
        return Grading(grade, reviews=unlabelled or needed, needs_review=needed, notes=notes)

    def review(self, sample: Sample, outcome: Outcome, expected: Outcome) -> dict[str, Score]:
        (request,) = self.load([sample])
        likelihood = relative_likelihood(
            self.reference, request, outcome.output, outcome.tokens, expected.output
        )
        return {Likelihood.name: (likelihood, 1.0)}

    def written(self, inputs: list[Request], outputs: list[Response]) -> list[Written]:
        return [self._written(*each) for each in zip(inputs, outputs, strict=True)]

    def _written(self, request: Request, response: Response) -> Written:
        """In the reference's tokens, and by what came back, whatever a candidate says that it wrote."""
        if response.tokens and spells(self.reference, request, response.tokens, response.text):
            count = len(response.tokens)
        else:
            count = min(len(self.reference.encode(response.text)) + 1, request.max_new_tokens)
        return Written(count, response.first_token_seconds, response.seconds)

    def logits(self, variant: "LanguageModel", samples: Sequence[Sample]) -> "torch.Tensor":
        import torch

        if not hasattr(variant, "forced_logits"):
            raise StepUnavailable("This candidate gives text, and no logits.")
        logits = []
        # Row by row, so that calibration's hooks never see padding.
        for sample, request in zip(samples, self.load(samples), strict=True):
            if sample.key not in self._forced:
                self._forced[sample.key] = self.reference.respond([request])[0].tokens or ()
            prompt = self.reference.prompt_tokens(request)
            logits.append(variant.forced_logits(prompt, self._forced[sample.key]).clone())
        return torch.cat(logits)

    def timed(self) -> str:
        return f"answers of up to {self.reference.workload.new_tokens:,} tokens, {super().timed()}"

    @classmethod
    def reference_fault(cls, outcomes: Sequence[Outcome], model: ModelInfo) -> str | None:
        if 2 * (blank := sum(not outcome.output.strip() for outcome in outcomes)) > len(outcomes):
            return f"it writes nothing for {blank:,} of {len(outcomes):,} prompts"
        return (Accuracy() if Accuracy.name in outcomes[0].scores else F1()).fault(outcomes, None)
