"""All that a planner can ask of a model, and all that it tells a person while it works."""

from collections.abc import Sequence
from typing import Protocol

from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.sample import Sample
from e2e_eval.records.setup import ModelInfo
from e2e_eval.records.trial import Built, Divergence, Option, Outcome, Scored, Timing, Trial


class Bench(Protocol):
    """Any call may raise `StepUnavailable` or `VariantFailure`; the bench stays usable.

    The reference is scored in a process that has run no step, and its crash is a `UserError`.
    """

    def describe(self) -> ModelInfo: ...

    def options(self) -> list[Option]:
        """The settings worth searching on this model and machine."""

    def build(self, recipe: Recipe) -> Built:
        """Apply a recipe, and return it resolved."""

    def profile(
        self, base: Recipe, options: Sequence[Option], samples: Sequence[Sample]
    ) -> list[float | None]:
        """Seconds that each option's kernels would save `base` on the samples; None if they cannot run."""

    def divergence(
        self, recipe: Recipe, samples: Sequence[Sample], against: Recipe = REFERENCE
    ) -> Divergence:
        """Teacher-forced distance from the reference, or from another recipe."""

    def score(self, recipe: Recipe, samples: Sequence[Sample]) -> Scored:
        """Outcomes in the samples' order, from the cache where it has them."""

    def audit(self, recipe: Recipe, samples: Sequence[Sample]) -> None:
        """Make the requests that a timing would, and let the task check that they do the scored work."""

    def score_anew(self, recipe: Recipe, samples: Sequence[Sample]) -> list[Outcome]:
        """Neither from the cache nor into it."""

    def time(self, recipes: Sequence[Recipe], samples: Sequence[Sample], fresh: bool = False) -> Timing:
        """Time the recipes in turns on one device. `fresh` gives each a new process of its own."""


class Observer:
    """Hears of progress. This one ignores it."""

    def say(self, text: str) -> None:
        """A fact that the person should see now."""

    def stage(self, title: str) -> None:
        """The next part of the work has begun."""

    def progress(self, label: str, done: int, total: int) -> None:
        """How far one measurement has come."""

    def trial(self, trial: Trial) -> None:
        """A trial is new or has changed."""
