"""Choosing the task, reading the data, and splitting it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from e2e_eval.bench.store import Store
from e2e_eval.bounds.evidence import FEWEST_GROUPS
from e2e_eval.commands.settings import Settings, flag
from e2e_eval.commands.shipped import Preset
from e2e_eval.data.load import BUILTIN, DataOptions, guess_task, load_data
from e2e_eval.errors import UserError
from e2e_eval.planner.parts import Parts, divide
from e2e_eval.records.base import digest
from e2e_eval.records.run import DataInfo, SampleNote
from e2e_eval.records.sample import Dataset, Sample
from e2e_eval.records.setup import Workload
from e2e_eval.registry import located
from e2e_eval.tasks.base import SHAPING_SETTINGS, TASKS, Task, tasks_for

_TEXT_SHOWN = 300


@dataclass(frozen=True)
class TaskData:
    task: type[Task[Any]]
    dataset: Dataset

    def describe(self) -> DataInfo:
        samples = self.dataset.samples
        return DataInfo(
            source=self.dataset.source,
            task=self.task.name,
            fingerprint=digest(sorted(digest(sample.key, sample.target) for sample in samples)),
            samples=len(samples),
            labelled=self.dataset.labelled,
            synthetic=self.dataset.synthetic,
            skipped=len(self.dataset.skipped),
            caveats=self.dataset.caveats,
        )


def named_tasks(settings: Settings) -> list[type[Task[Any]]]:
    """Those of `--task` and `--also`, which need no model to be found."""
    names = [settings.task] if settings.task else []
    return [_task(name, settings) for name in (*names, *(name for name, _ in settings.further_data()))]


def choose_tasks(
    settings: Settings, capabilities: Sequence[str], usual: str | None = None, budgeted: Collection[str] = ()
) -> list[type[Task[Any]]]:
    """First the one that is timed, then each `--also`."""
    possible, tasks = tasks_for(capabilities), named_tasks(settings)
    if not settings.task:
        tasks.insert(0, TASKS.get(_likeliest(settings, possible, usual, budgeted, tasks)))
    for task in tasks:
        if not task.can_use(capabilities):
            raise UserError(
                f"{settings.model} cannot do the task {task.name}. It can do: {', '.join(possible)}. "
                f"That task needs a model that {task.needs}, and this one {' and '.join(capabilities)}."
            )
    _require_used(settings, tasks)
    return tasks


def _require_used(settings: Settings, tasks: Sequence[type[Task[Any]]]) -> None:
    given = settings.given().keys()
    unused = given - {name for task in tasks for name in task.own_settings}
    for other in TASKS.built_in.values():
        if names := sorted(unused.intersection(other.own_settings)):
            if not settings.task and (against := sorted(given & set(other.ruled_out_by))):
                raise UserError(
                    f"{flag(names[0])} is for {other.name}, and {flag(against[0])} is not. Leave one out."
                )
            raise UserError(f"{flag(names[0])} is for {other.name}, not {tasks[0].name}. Leave it out.")
    if idle := sorted(name for name in given if all(name in task.ruled_out_by for task in tasks)):
        raise UserError(
            f"{flag(idle[0])} has no use in {tasks[0].name}. Leave it out: "
            "--new-tokens limits an answer, and --limit the data."
        )


def idle_setting_notes(settings: Settings, tasks: Sequence[type[Task[Any]]]) -> list[str]:
    """Not errors, since scripts pass one set of flags to models of every kind."""
    idle = settings.given().keys() - {name for task in tasks for name in task.shaped_by}
    return [f"{flag(name)} has no effect on {tasks[0].name}." for name in SHAPING_SETTINGS if name in idle]


def _likeliest(
    settings: Settings,
    possible: dict[str, type[Task[Any]]],
    usual: str | None,
    budgeted: Collection[str],
    further: Sequence[type[Task[Any]]],
) -> str:
    """By the settings and budgets, then by the data, then the preset's, then the model's own."""
    asked = {*settings.given(), *budgeted} - {name for task in further for name in task.implied_by}
    left = {name: task for name, task in possible.items() if asked.isdisjoint(task.ruled_out_by)} or possible
    if implied := [name for name, task in left.items() if not asked.isdisjoint(task.implied_by)]:
        return implied[0]
    if settings.data and settings.data != BUILTIN:
        formats = {name: task.data_format for name, task in left.items()}
        return guess_task(str(settings.data), formats, settings.data_options())
    return usual if usual and (usual in left or usual not in possible) else next(iter(left))


def read_datasets(settings: Settings, preset: Preset, tasks: Sequence[type[Task[Any]]]) -> list[Dataset]:
    first, *others = tasks
    options, source = settings.data_options(), None if settings.data is None else str(settings.data)
    plain = DataOptions(limit=options.limit, skip_bad=options.skip_bad, encoding=options.encoding)
    datasets = [
        load_data(source, first.data_format, options, preset.data if first.name == preset.task else None)
    ]
    for task, (_, source) in zip(others, settings.further_data(), strict=True):
        datasets.append(load_data(source, task.data_format, plain))
    return [dataset.for_task(task.name) for task, dataset in zip(tasks, datasets, strict=True)]


def split(
    data: TaskData,
    settings: Settings,
    workload: Workload,
    searching: bool,
    calibrating: bool,
    tuned: Collection[str],
    saved: Store,
) -> Parts:
    """`saved` keeps what had been tuned on when the run began, so a resumed run splits alike."""
    name, samples = data.describe().fingerprint, data.dataset.samples
    if name not in saved.entries:
        seen = {sample.key for sample in samples if any(key in tuned for key in (sample.key, *sample.marks))}
        saved.add({name: sorted(seen)})
    if settings.new_groups:
        _require_groups(data, samples, "has")
    by_group = settings.new_groups and (searching or calibrating)  # Else no group need go unjudged.
    parts = divide(data.task, samples, settings.seed, searching, saved.entries[name], by_group)
    if not parts.confirmation or (searching and not parts.search):
        raise UserError(
            f"{data.dataset.source} has too few samples: {len({sample.key for sample in samples})} distinct, "
            f"of which earlier searches tuned on {len(saved.entries[name])}. Give more data."
        )
    if settings.new_groups:
        _require_groups(data, parts.confirmation, "leaves, after tuning,")
    return replace(parts, confirmation=data.task.for_verdict(parts.confirmation, workload, settings.seed))


def with_split(info: DataInfo, parts: Parts) -> DataInfo:
    sizes = {name: len(getattr(parts, name)) for name in ("calibration", "search", "confirmation")}
    return info.model_copy(update={"split": sizes})


def note_on(sample: Sample) -> SampleNote:
    return SampleNote(
        id=sample.id,
        group=sample.group,
        length=sample.length,
        text=sample.text and _ends_of(sample.text),
        stretch=(sample.scored_from, sample.scored_to) if sample.scored_to else None,
    )


def _ends_of(text: str) -> str:
    """A question usually follows its passage."""
    half = _TEXT_SHOWN // 2
    return text if len(text) <= _TEXT_SHOWN else f"{text[: half - 3]} … {text[-half:]}"


def _task(name: str, settings: Settings) -> type[Task[Any]]:
    task = TASKS.get(located(name), settings.trust_code)
    if missing := [each for each in ("needs", "data_format") if not hasattr(task, each)]:
        raise UserError(f"The task {name} does not set {' or '.join(missing)}. Add that to its class.")
    return task


def _require_groups(data: TaskData, samples: Sequence[Sample], verb: str) -> None:
    count = len({sample.group for sample in samples} - {None})
    if count < FEWEST_GROUPS:
        raise UserError(
            f"--new-groups needs {FEWEST_GROUPS} {data.task.group_noun}s to confirm on, and "
            f"{data.dataset.source} {verb} {count}. "
            "Name their column with --group-column, give more of them, or leave the flag out."
        )
