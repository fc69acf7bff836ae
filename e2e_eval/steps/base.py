"""What every step provides, and what it is given."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Flag, IntEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, field_validator

from e2e_eval.errors import StepUnavailable
from e2e_eval.records.recipe import StepSpec
from e2e_eval.records.trial import Option
from e2e_eval.runtime.patterns import select, summarize

if TYPE_CHECKING:
    from e2e_eval.models.served import Served
    from e2e_eval.models.variant import Variant
    from e2e_eval.quantize.calibration import Calibration
    from e2e_eval.quantize.lowbit import Quantizer

V = TypeVar("V", bound="Variant")


class Phase(IntEnum):
    """The order in which steps are applied."""

    SOURCE = 0
    STRUCTURE = 1
    FRONT_END = 2
    KERNEL = 3
    QUANTIZE = 4
    ENGINE = 5
    DECODE = 6
    COMPILE = 7
    CAPTURE = 8


class Trait(Flag):
    """What others need to know of a step, so that none of them knows its name."""

    NEEDS_TORCH = auto()  # Its change lives in torch's modules, which an engine does not call.
    NEEDS_CALIBRATION = auto()
    RUNS_USERS_CODE = auto()
    IS_STORED_IN_WEIGHTS = auto()  # An export's weights hold all of its effect.
    LEAVES_A_CHECKPOINT = auto()  # What it leaves is an ordinary model of the same family.
    MAKES_LOW_BIT_CODES = auto()
    TRIMS_INPUTS = auto()
    CHOOSES_ATTENTION = auto()
    REPLACES_GENERATE = auto()
    GUARDS_DECODING = auto()
    COMPILES = auto()  # Again for each new shape, so any call may be slow.
    IS_REMOTE = (
        auto()
    )  # A server: it can change at any time, so its scores last for one run and its resumptions.


@dataclass(frozen=True)
class Context:
    calibration: Calibration
    steps: Sequence[Step] = ()  # The whole recipe.
    trust_code: bool = False
    engine_folder: Path | None = None  # An engine's own files, when an export is being loaded.
    timeout: float | None = None  # The user's, for one request.

    @property
    def engine(self) -> Engine | None:
        return engine_among(self.steps)

    def has(self, trait: Trait) -> bool:
        return any(trait in step.current_traits() for step in self.steps)


@dataclass(frozen=True)
class Applied:
    changed: list[str]
    skipped: dict[str, str] = field(default_factory=dict)  # Place -> why.
    note: str = ""
    emulated: bool = False
    # The same change with nothing left to choose; None if the step was that already.
    resolved: Sequence[Step] | None = None
    served: Served | None = None  # What a source opened.
    warning: str = ""  # Unlike the note, it reaches the result and the caller of `apply`.


class Step(BaseModel):
    """A step's fields are its settings, and its docstring's first line is what `recipes` shows."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    name: ClassVar[str]
    phase: ClassVar[Phase]
    traits: ClassVar[Trait] = Trait.NEEDS_TORCH
    lossless: ClassVar[bool] = False  # The same arithmetic, up to rounding.
    search_order: ClassVar[int] = 100  # Lower is tried first, and on one axis must be the more precise.

    @abstractmethod
    def apply(self, variant: Variant, context: Context) -> Applied:
        """Change this variant and nothing else, or raise `StepUnavailable` with the reason.

        A built-in step's variant shares its tensors with the reference: replace them, never write into them.
        """

    @classmethod
    def options(cls, reference: Variant) -> list[Option]:
        """The settings worth searching on this model. Must be quick."""
        return []

    def current_traits(self) -> Trait:
        """With these settings."""
        return self.traits

    def is_lossless(self) -> bool:
        return self.lossless

    def refuses(self, other: Step) -> str | None:
        """Why `other` cannot be in the same recipe, if it cannot."""
        return None

    def off_the_gpu(self) -> Step | None:
        """What stands for this step when a GPU's export is loaded elsewhere, if anything does."""
        return self

    def spec(self) -> StepSpec:
        return StepSpec.of(self.name, **self.model_dump(mode="json", exclude_none=True))

    @classmethod
    def short_name(cls, steps: Sequence[Self]) -> str:
        """A few words for all of a recipe's steps of this kind."""
        return cls.name

    @classmethod
    def distinction(cls, steps: Sequence[Self]) -> str:
        """A few more words, for recipes whose short names are alike."""
        return ""

    def option(self, axis: str, profiled: bool = False, coarse: bool = False, bold: bool = False) -> Option:
        brief = StepSpec.of(self.name, **self.model_dump(mode="json", exclude_unset=True))
        return Option(
            axis=axis,
            steps=(brief,),
            lossless=self.is_lossless(),
            profiled=profiled,
            coarse=coarse,
            bold=bold,
        )

    def require(self, variant: Variant, kind: type[V], needs: str) -> V:
        if not isinstance(variant, kind):
            raise StepUnavailable(
                f"{self.name} needs {needs}, and this is a {variant.kind} model. Leave it out."
            )
        return variant


class Source(Step):
    """Opens something else in the reference's place. That is judged as it is, and takes no further steps."""

    phase = Phase.SOURCE
    form: ClassVar[str] = ""  # What `--candidate` is for it, such as "a .gguf file".
    precedence: ClassVar[int] = 50  # Lower is asked first whether it recognises a candidate.

    @classmethod
    def named(cls, text: str) -> Self | None:
        """The source that `--candidate TEXT` means, if it is of this kind. Imports no torch.

        Scores are cached by its settings, so these must change whenever its files do.
        """
        return None

    @abstractmethod
    def open(self, reference: Variant, context: Context) -> Served:
        """`reference` gives the workload, and the processor and labels in which answers are expected."""

    def guarded(self) -> Self:
        """With the model's safeguards, if it can be deployed with them."""
        return self

    def check(self, reference: Variant, trust_code: bool) -> bool:
        """Refuse what cannot be opened, before any long work. Returns whether it is known to be lossless."""
        return False

    def apply(self, variant: Variant, context: Context) -> Applied:
        served = self.open(variant, context)
        if not set(getattr(served, "capabilities", ())) & {*variant.capabilities, "rates text"}:
            wanted = " or ".join(map(repr, variant.capabilities))
            raise StepUnavailable(f"{self.name} must open a Served whose capabilities hold {wanted}.")
        return Applied(["model"], served=served)

    def refuses(self, other: Step) -> str | None:
        return "a source is judged as it is, and takes no further steps"


class Engine(Step):
    """Runs its own copy of the model: `apply` makes that copy, and fills the variant's slots with it."""

    phase = Phase.ENGINE
    accepts: ClassVar[Trait] = Trait.LEAVES_A_CHECKPOINT  # A step with any other trait is refused.
    backends: ClassVar[tuple[str, ...]] = ()  # Those that it runs low-bit codes with.
    probes: ClassVar[bool] = False  # Whether it checks its logits, and so can judge a subclass's `forward`.
    file_format: ClassVar[str | None] = None  # The export that it runs, with kernels that are not ours.

    def fitted(self, step: Step) -> Step:
        """Another step of the recipe, with the nearest settings that this engine has."""
        return step

    def quantizer(self, usual: Quantizer) -> Quantizer:
        """What makes the low-bit codes that it is given."""
        return usual

    def check(self, reference: Variant, steps: Sequence[Step]) -> None:
        """Refuse a model that it would not compute, before any step is applied."""
        if alteration := reference.alteration(own_forward=self.probes):
            raise StepUnavailable(
                f"{self.name} runs its own copy of the model, which would not know that {alteration}. "
                "Give it a plain model (`merge_and_unload()` makes one of an adapter), or leave it out."
            )

    def refuses(self, other: Step) -> str | None:
        if other.phase == Phase.ENGINE:
            return "a recipe has one engine"
        harmless = Trait.NEEDS_CALIBRATION | Trait.IS_STORED_IN_WEIGHTS
        if unwelcome := other.current_traits() & ~(self.accepts | harmless):
            what = " or ".join(str(trait.name).lower().replace("_", " ") for trait in unwelcome)
            return f"it runs its own copy of the model, and takes no step that {what}"
        return None

    def export(self, variant: Variant, context: Context, folder: Path) -> list[str]:
        """Write files that loading gives back as `context.engine_folder`, and name the modules they replace.

        By default there are none, and the engine is made again from the stored weights.
        """
        return []


def engine_among(steps: Sequence[Step]) -> Engine | None:
    return next((step for step in steps if isinstance(step, Engine)), None)


class OperationStep(Step):
    """Swaps an operation wherever the model has it."""

    phase = Phase.KERNEL

    exclude: tuple[str, ...] = ()  # Name patterns of places to leave alone.

    def inside_attention(self) -> bool:
        return False

    def refuses(self, other: Step) -> str | None:
        if other.phase == Phase.ENGINE:
            return "an engine runs its own kernels"
        if Trait.CHOOSES_ATTENTION in other.current_traits() and self.inside_attention():
            return "both choose how attention runs"
        return None


class LayerStep(Step):
    """Converts the linear layers that its patterns choose."""

    phase = Phase.QUANTIZE
    traits = Trait.NEEDS_TORCH | Trait.IS_STORED_IN_WEIGHTS

    layers: tuple[str, ...] | None = None
    exclude: tuple[str, ...] | None = None

    @field_validator("layers", "exclude", mode="before")
    @classmethod
    def _one_pattern_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def choose(self, names: Collection[str]) -> list[str]:
        for pattern in (*(self.layers or ()), *(self.exclude or ())):
            if not select(names, [pattern]):
                raise StepUnavailable(
                    f"{self.name}: no plain linear layer matches {pattern!r}. "
                    f"Choose among: {', '.join(summarize(names, names)) or 'none'}."
                )
        excluded = select(names, self.exclude or ())
        left = [name for name in names if name not in excluded]
        return left if self.layers is None else select(left, self.layers)

    def naming(self, converted: Collection[str], among: Collection[str], **settled: Any) -> Self:
        """This step, with patterns that choose exactly these layers."""
        patterns = tuple(summarize(converted, among))
        return self.model_copy(update={"layers": patterns, "exclude": None, **settled})

    def swapped(self, changed: list[str], skipped: dict[str, str], among: Collection[str]) -> Applied:
        return Applied(changed, skipped, resolved=[self.naming(changed, among)])
