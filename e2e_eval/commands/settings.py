"""Each setting, once: a field here is a keyword of the Python function and a flag of the command."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

from e2e_eval.data.options import DataOptions
from e2e_eval.errors import UserError

if TYPE_CHECKING:  # `--help` imports this file, and the records would double its time.
    from e2e_eval.commands.shipped import RecipeLike
    from e2e_eval.records.bench import Observer
    from e2e_eval.records.setup import Setup

T = TypeVar("T")
Amount = str | float | None
_SECONDS = {"h": 3600, "m": 60, "min": 60, "s": 1}


def option(default: T, help: str, least: int | None = None) -> T:
    """A field that is a flag too. With `least`, it is a whole number."""
    return field(default=default, metadata={"help": help, "least": least})


def verdict_option(default: T, help: str, least: int | None = None) -> T:
    """A flag only of the commands that give a verdict."""
    return field(default=default, metadata={"help": help, "least": least, "verdict": True})


@dataclass(frozen=True)
class Settings:
    """What the measuring commands share."""

    model: str | Path = field(metadata={"help": "A preset such as whisper, a Hub id, a folder, or a URL."})
    data: str | Path | None = option(
        None, "A file, a folder, a Hub dataset NAME[:CONFIG[:SPLIT]], or builtin."
    )
    _: KW_ONLY
    task: str | None = option(None, "Inferred from the model and the data if left out.")
    out: str | Path | None = option(None, "The run's folder; the same one resumes. Default: under reports/.")
    seed: int = option(0, "Draws the split.", least=0)
    metric: Sequence[str] = option((), "Also report this `evaluate` metric: a name or a path.")
    scorer: str | None = option(
        None,
        "Judges a generated answer: exact, contains, number, json, f1, chrf, or FILE.py:NAME, which is run.",
    )
    timeout: Amount = option(None, "The longest that one batch, or applying one step, may take: 60s.")
    workers: int | None = option(
        None, "Score on this many GPUs, or Ray workers. Timing stays on one.", least=1
    )
    ray: str | None = option(None, "Run on the Ray cluster at HOST:PORT, or auto.")
    trust_code: bool = option(False, "Let a recipe, space, export or model run the Python that it names.")
    random_weights: bool = option(False, "Build the model from its config: speed alone, no verdict.")

    max_wer_delta: Amount = verdict_option(None, "1% is one point; 1%rel is relative.")
    max_cer_delta: Amount = verdict_option(None, "1% is one point; 1%rel is relative.")
    max_accuracy_drop: Amount = verdict_option(None, "1% is one point; 1%rel is relative.")
    max_ppl_delta: Amount = verdict_option(None, "Relative: with 1%, 30 may become 30.3.")
    budget: Sequence[str] | Mapping[str, str | float] = verdict_option(
        (), "METRIC=X, for any metric. It repeats."
    )
    new_groups: bool = verdict_option(False, "Let the bound for new speakers or documents decide.")
    also: Sequence[str] = verdict_option((), "TASK=DATA on which the budgets must hold too.")
    confirm_on: int | None = verdict_option(
        None, "Samples for the verdict. Sized from the budget if left out.", least=1
    )
    loop_guard: bool = verdict_option(True, "Add loop-guard or entity-guard to lossy recipes.")

    device: str = option("auto", "cpu, cuda or cuda:N. auto takes a GPU if there is one.")
    dtype: str = option("auto", "The reference's. auto: float32 on a CPU, the checkpoint's on a GPU.")
    threads: int = option(0, "0 takes every core.", least=0)
    batch_size: int = option(1, "Samples in one request.", least=1)
    language: str | None = option(None, "Of the speech. Else the checkpoint's, the data's, or detected.")
    mode: Literal["decode", "prefill"] = option(
        "decode", "Time and score a language model in decode or prefill."
    )
    prompt_tokens: int = option(64, "Of a timed decode.", least=1)
    new_tokens: int = option(64, "Of a timed decode; the most in a generated answer.", least=1)
    stop: Sequence[str] = option((), "A string that ends a generated answer; \\n is a new line. It repeats.")
    window: int | None = option(None, "Tokens in a window of scored text.", least=2)
    stride: int | None = option(None, "Tokens between windows.", least=1)
    max_tokens: int | None = option(None, "For perplexity: use only the text's first tokens.", least=2)
    query_prompt: str | None = option(None, "Goes before each query that is embedded, such as 'query: '.")
    document_prompt: str | None = option(None, "Goes before each document, such as 'passage: '.")
    rerank: int | None = option(None, "Documents that a cross-encoder scores for a query: 20.", least=2)
    abstain: bool | None = option(None, "Let a reader give no answer. Default: if the data has such cases.")

    limit: int | None = option(
        None, "Keep the first N rows or files. To shorten a text, see --max-tokens.", least=1
    )
    split: str | None = option(None, "Of a dataset that has several.")
    skip_bad: bool = option(False, "Go on without the rows that cannot be read, and count them.")
    input_column: str | None = option(None, "The audio, image or text.")
    target_column: str | None = option(None, "The transcript or label.")
    group_column: str | None = option(None, "The speaker or document.")
    pair_column: str | None = option(None, "A pair's second sentence.")
    choices_column: str | None = option(None, "A question's choices.")
    prefix: str | None = option(None, "Text to put before each prompt, such as T5's 'summarize: '.")
    chat: bool | None = option(
        None, "Put plain prompts through the chat template. By default, questions are."
    )
    encoding: str | None = option(
        None, "The encoding of text files, such as cp1251. By default it is detected."
    )

    def __post_init__(self) -> None:
        for each in fields(self):
            value, kind = getattr(self, each.name), each.type
            if each.metadata.get("least") is not None and value is not None:
                _require_count(each.name, value, each.metadata["least"])
            given = value if isinstance(value, Mapping) else [value]
            if any(isinstance(item, type) for item in given):
                raise UserError(f'`{each.name}` takes a name, not a class. Write it as "FILE.py:NAME".')
            if get_origin(kind) is Literal and value not in get_args(kind):
                raise UserError(f"Unknown {each.name} {value!r}. Choose one of: {', '.join(get_args(kind))}.")
            if each.default == () and isinstance(value, Mapping):
                object.__setattr__(self, each.name, [f"{key}={item}" for key, item in value.items()])
            elif each.default == () and isinstance(value, str | Path):
                object.__setattr__(self, each.name, [value])
        if not all(self.stop):
            raise UserError("--stop is empty, and would end every answer at once. Give some text.")
        object.__setattr__(self, "stop", [each.replace("\\n", "\n") for each in self.stop])

    def further_data(self) -> list[tuple[str, str]]:
        """(task, data) for each `--also`."""
        pairs = [text.partition("=")[::2] for text in self.also]
        for (task, source), text in zip(pairs, self.also, strict=True):
            if not task or not source:
                raise UserError(
                    f"--also {text!r} is not TASK=DATA. Write it as the task, an equals sign, and its data."
                )
        return [(task, source) for task, source in pairs]

    def data_options(self) -> DataOptions:
        return DataOptions(**{each.name: getattr(self, each.name) for each in fields(DataOptions)})

    def setup(self, checkpoint: str) -> "Setup":
        from e2e_eval.records.setup import Setup, Workload

        return Setup(
            model=checkpoint,
            workload=Workload(**{name: getattr(self, name) for name in Workload.model_fields}),
            seed=self.seed,
            trust_code=self.trust_code,
            random_weights=self.random_weights,
            timeout=parse_duration("--timeout", self.timeout),
        )

    def given(self) -> dict[str, Any]:
        """The shared settings that are not at their defaults."""
        values = {each: getattr(self, each.name) for each in fields(Settings)}
        return {
            each.name: value
            for each, value in values.items()
            if each.default is MISSING or value not in (each.default, [])
        }


_TARGET = "An operation such as gelu, a function's dotted name, a module class, or a name pattern."
_RECIPE = "A YAML file, an exported folder, or a name from `e2e-eval recipes`."


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    observer: "Observer | None" = None  # Is told of progress. Not a flag.


@dataclass(frozen=True)
class EvaluateSettings(RunSettings):
    recipe: "RecipeLike | None" = option(None, _RECIPE)


@dataclass(frozen=True, kw_only=True)
class GateSettings(RunSettings):
    """Of the commands that judge what they are given."""

    no_timing: bool = option(False, "Give the verdict on quality alone, and time nothing.")

    def given(self) -> dict[str, Any]:
        return super().given() | ({"no_timing": True} if self.no_timing else {})


@dataclass(frozen=True, kw_only=True)
class CompareSettings(GateSettings):
    recipe: "RecipeLike | None" = option(None, _RECIPE)
    candidate: Sequence[str | Path] | str | Path = option(
        (),
        "Another checkpoint, an export, a GGUF, ONNX or CTranslate2 model, URL, or FILE.py:NAME. It repeats.",
    )


@dataclass(frozen=True, kw_only=True)
class ExploreSettings(RunSettings):
    """Of the commands that choose their own recipes."""

    space: str | Path | None = option(None, "A YAML file that narrows or widens the search.")
    time_limit: Amount = option(None, "Such as 20m. Time to confirm is kept.")
    target: str | None = option(None, "Search only what onnx, gguf or compressed-tensors can hold.")
    objective: Literal["throughput", "latency", "memory"] = option(
        "throughput", "throughput, latency or memory."
    )


@dataclass(frozen=True, kw_only=True)
class SearchSettings(ExploreSettings):
    min_speedup: float | None = option(None, "Find the best quality that is this much faster.")
    max_size: Amount = option(None, "Find the best quality whose weights fit in this: 200MB.")


@dataclass(frozen=True, kw_only=True)
class ParetoSettings(ExploreSettings):
    points: int = option(8, "The recipes to measure.", least=2)


@dataclass(frozen=True, kw_only=True)
class ValidateSettings(GateSettings):
    kernel: str | Sequence[str] = field(
        metadata={
            "help": "FILE.py:NAME or hub:ORG/REPO@VERSION:NAME. It is run. It repeats.",
            "repeats": True,
        }
    )
    replace: str | Sequence[str] = field(
        metadata={"help": f"{_TARGET} One for each kernel.", "repeats": True}
    )
    min_speedup: float | None = option(None, "The model must get this much faster.")
    junit: str | Path | None = option(None, "Also write a JUnit XML file.")


@dataclass(frozen=True, kw_only=True)
class ToleranceSettings(RunSettings):
    replace: str = field(metadata={"help": _TARGET})
    time_limit: Amount = option("15m", "The confirmation takes as many samples as fit in it.")


@dataclass(frozen=True, kw_only=True)
class AssertSettings(GateSettings):
    """Those of `validate`, or with `recipe` or `candidate` those of `compare`."""

    recipe: "RecipeLike | None" = None
    candidate: Sequence[str | Path] | str | Path | None = None
    kernel: str | Sequence[str] | None = None
    replace: str | Sequence[str] | None = None
    min_speedup: float | None = None
    junit: str | Path | None = None


@dataclass(frozen=True)
class ApplySettings(Settings):
    model: Any  # Or a loaded transformers model.
    recipe: "RecipeLike"
    data: str | Path | None = field(default=None, kw_only=True)
    processor: Any = field(default=None, kw_only=True)


def _require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral):
        raise UserError(f"{flag(name)} is {value!r}. Give a whole number.")
    if int(value) < least:
        raise UserError(f"{flag(name)} is {value}. Give {least} or more.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_duration(name: str, text: Amount) -> float | None:
    """Seconds from `90s`, `20m` or `1h30m`. A number from Python is seconds."""
    if text is None or (not isinstance(text, str) and text > 0):
        return text
    written = str(text).lower().replace(" ", "")
    parts = re.findall(r"(\d+(?:\.\d+)?)(h|min|m|s)", written)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if not seconds or "".join(number + unit for number, unit in parts) != written:
        raise UserError(f"{name} {text!r} is not a length of time. Write it as 90s, 20m or 1h30m.")
    return seconds
