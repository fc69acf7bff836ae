"""What every task provides. Declaring one imports no torch: its methods do, in the worker that runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from e2e_eval.data.formats import DataFormat
from e2e_eval.errors import StepUnavailable
from e2e_eval.metrics.accuracy import Accuracy
from e2e_eval.metrics.base import Metric
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.setup import ModelInfo, Workload
from e2e_eval.records.trial import Outcome, Score, Written
from e2e_eval.registry import Registry

if TYPE_CHECKING:
    import torch

    from e2e_eval.models.variant import Variant

V = TypeVar("V", bound="Variant")

SHAPING_SETTINGS = ("language", "mode", "prompt_tokens", "new_tokens", "window", "stride", "max_tokens")


@dataclass(frozen=True)
class Sizes:
    """How many samples each part of the work takes."""

    calibration: int = 24
    search: int = 400
    divergence: int = 24
    first_round: int = 48  # Of the race; each later round triples it.
    quick_timing: int = 8  # The least for ranking candidates.
    headline: int = 48  # The least for the speed-up that is reported.
    export_check: int = 32
    search_cost: float = 1.0  # Of scoring a search sample, in timed requests.
    drafted_cost: float = 1.0  # Of `score_from_drafts`, likewise.

    def of_parts(self, samples: int, searching: bool) -> dict[str, int]:
        """These do not depend on the budget, so that runs with other budgets share their parts and scores."""
        calibration = min(self.calibration, max(samples // 10, min(samples - 1, 1)))
        search = min(self.search, max(samples // 6, min(24, samples // 3))) if searching else 0
        return {"calibration": calibration, "search": search}


@dataclass(frozen=True)
class Grading:
    """How stored outputs are scored, apart from the workers that wrote them."""

    grade: Callable[[Sample, str], dict[str, Score]]  # Given a sample with a target, and an output.
    reviews: bool = False  # Whether `Task.review` adds to those scores.
    needs_review: bool = False  # Whether a budget is on what it adds.
    notes: Sequence[str] = ()


class Task(ABC, Generic[V]):
    """Methods that take a variant are called inside `variant.running()`, with one batch of samples."""

    name: ClassVar[str]
    needs: ClassVar[str]  # One of the model's `capabilities`.
    or_needs: ClassVar[tuple[str, ...]] = ()  # Others that do in its place.
    across_tokenizers: ClassVar[str | None] = (
        None  # The task in its place, for a candidate with other tokens.
    )
    data_format: ClassVar[DataFormat]
    metrics: ClassVar[tuple[type[Metric], ...]] = (Accuracy,)
    side_metrics: ClassVar[tuple[type[Metric], ...]] = ()  # Held to the first budget; they decide nothing.
    is_default: ClassVar[bool] = False  # For a model that can do several tasks.
    own_settings: ClassVar[tuple[str, ...]] = ()  # No other task takes them.
    shaped_by: ClassVar[tuple[str, ...]] = SHAPING_SETTINGS  # Any other of them is said to have no effect.
    # Where no task is named: the settings and budgets' metrics that choose this one, and that pass it over.
    implied_by: ClassVar[tuple[str, ...]] = ()
    ruled_out_by: ClassVar[tuple[str, ...]] = ()
    writes_answers: ClassVar[bool] = False  # Text of its own length: see `grading` and `written`.
    sizes: ClassVar[Sizes] = Sizes()
    timed_is_scored: ClassVar[bool] = True  # Whether `outcomes` can score what `run` returns.
    outcomes_are_costly: ClassVar[bool] = False  # Then a timing that only ranks recipes asks for none.
    unit: ClassVar[str] = "samples"  # Of throughput.
    sample_noun: ClassVar[str] = "sample"
    group_noun: ClassVar[str] = "group"
    length_unit: ClassVar[str] = "characters"

    def __init__(self, reference: V) -> None:
        self.reference = reference

    def prepare(self, dataset: Dataset) -> Dataset:
        """Check the data against the model and make its final samples, before any long work."""
        return dataset

    @classmethod
    def require_measurable(cls, dataset: Dataset, budgeted: Collection[str]) -> None:
        """Refuse a budget on a metric that no variant could change on these prepared samples."""

    @abstractmethod
    def load(self, samples: Sequence[Sample]) -> Any:
        """Read and decode files. Not timed."""

    def expect(self, samples: Sequence[Sample]) -> None:
        """`load` will get these next, and the model leaves the processor idle: reading may begin."""

    @abstractmethod
    def run(self, variant: V, inputs: Any) -> Any:
        """All that a deployed model does for a request. Timed."""

    @abstractmethod
    def outcomes(self, samples: Sequence[Sample], outputs: Any) -> list[Outcome]:
        """Score outputs. A sample without a target is its own target.

        For unlabelled data the bench passes the reference's `Outcome.output` back as the target.
        """

    def logits(self, variant: V, samples: Sequence[Sample]) -> "torch.Tensor":
        """Teacher-forced [positions, classes], the same positions for every variant, without padding."""
        raise StepUnavailable(f"Calibration and screening need logits, and {self.name} gives none.")

    def score(self, variant: V, samples: Sequence[Sample]) -> list[Outcome]:
        return self.outcomes(samples, self.run(variant, self.load(samples)))

    def score_from_drafts(
        self, variant: V, samples: Sequence[Sample], drafts: Sequence[Outcome]
    ) -> list[Outcome]:
        """Just what `score` gives for the unmodified model. Another recipe's outcomes may make it quicker."""
        return self.score(variant, samples)

    def audit(self, variant: V, inputs: Any, outputs: Any) -> None:
        """Unless `timed_is_scored`: raise `VariantFailure` if `run` did other work than `score` judges."""

    def scoring_path(self, variant: V) -> str | None:
        """If `score` takes a cheaper path than the timed one: which."""
        return None

    def work(self, samples: Sequence[Sample]) -> float:
        """How many `unit`s one `run` gets through."""
        return len(samples)

    def written(self, inputs: Any, outputs: Any) -> list[Written]:
        """If it `writes_answers`: what `run` wrote, which takes the place of `work`."""
        raise NotImplementedError

    def review(self, sample: Sample, outcome: Outcome, expected: Outcome) -> dict[str, Score]:
        """The unmodified model's scores for any recipe's outcome. `expected` is its own."""
        return {}

    @classmethod
    def grading(
        cls, datasets: Sequence[Dataset], workload: Workload, scorer: str | None, budgeted: Collection[str]
    ) -> Grading | None:
        """If it `writes_answers`, whose `outcomes` leave the scores to this."""
        return None

    def timed(self) -> str:
        """What `run` is, for the headline."""
        return f"batch {self.reference.workload.batch_size}"

    @classmethod
    def can_use(cls, capabilities: Sequence[str]) -> bool:
        return any(each in capabilities for each in (cls.needs, *cls.or_needs))

    @classmethod
    def refuses(cls, capabilities: Sequence[str], workload: Workload) -> str | None:
        """Why it cannot judge a candidate that has these."""
        if cls.can_use(capabilities):
            return None
        return f"that needs a model that {cls.needs}, and this one {' and '.join(capabilities)}"

    @classmethod
    def metrics_of(cls, capabilities: Sequence[str]) -> tuple[type[Metric], ...]:
        """Those that a budget may name. Side metrics are for a model that has what the task first `needs`."""
        return (*cls.metrics, *(cls.side_metrics if cls.needs in capabilities else ()))

    @classmethod
    def for_verdict(cls, samples: Sequence[Sample], workload: Workload, seed: int) -> list[Sample]:
        """A dataset's samples as a verdict scores them."""
        return list(samples)

    @classmethod
    def reference_fault(cls, outcomes: Sequence[Outcome], model: ModelInfo) -> str | None:
        """What shows that the unmodified model cannot do this task, so that matching it means nothing."""
        return cls.metrics[0]().fault(outcomes, model.vocabulary)


TASKS: Registry[Task[Any]] = Registry("task", Task, "e2e_eval.tasks")  # type: ignore[type-abstract]


def tasks_for(capabilities: Sequence[str]) -> dict[str, type[Task[Any]]]:
    """The built-in tasks that a model can do, its default first."""
    able = [task for task in TASKS.built_in.values() if task.can_use(capabilities)]
    return {task.name: task for task in sorted(able, key=lambda task: not task.is_default)}


def task_named(name: str) -> type[Task[Any]]:
    """To print a stored run, which runs nobody's code: any but a built-in one has the usual nouns."""
    return TASKS.built_in.get(name, Task)  # type: ignore[type-abstract]
