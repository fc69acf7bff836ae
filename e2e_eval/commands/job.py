"""What every measuring command does before and after its own work."""

import platform
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from e2e_eval.applying.parse import traits_of
from e2e_eval.bench.bench import LocalBench
from e2e_eval.bench.devices import open_launchers
from e2e_eval.bench.store import Store
from e2e_eval.commands import inputs, run_folder
from e2e_eval.commands.budgets import by_task, no_budget, nominal_budgets, read_budgets, require_labels
from e2e_eval.commands.candidates import can_be_guarded, fit_tasks
from e2e_eval.commands.extra_metrics import compute_metrics, load_metrics
from e2e_eval.commands.inputs import TaskData
from e2e_eval.commands.settings import GateSettings, Settings, flag
from e2e_eval.commands.shipped import Preset, Space, preset_for
from e2e_eval.commands.space import options_in
from e2e_eval.data.load import require_source
from e2e_eval.errors import UserError
from e2e_eval.planner.goal import goals_on
from e2e_eval.planner.parts import Parts, whole
from e2e_eval.planner.result import conclude
from e2e_eval.planner.study import Study
from e2e_eval.records.base import digest
from e2e_eval.records.bench import Observer
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.run import Result, Run
from e2e_eval.records.trial import Option, Trial
from e2e_eval.report.write import write_report
from e2e_eval.scoring.windows import covering_the_timed
from e2e_eval.stats.looks import Risk
from e2e_eval.steps.base import Trait

Command = Literal["eval", "compare", "search", "pareto", "validate", "tolerance"]
_SEARCHING = ("search", "pareto")
_FREE_TO_CHANGE = (
    "out",
    "timeout",
    "time_limit",
    "metric",
    "junit",
    "min_speedup",
    "workers",
    "ray",
    "no_timing",
)


@dataclass
class Job:
    folder: Path
    preset: Preset
    bench: LocalBench
    study: Study
    extra_metrics: list[Any]
    started: float
    options: list[Option]  # Of a search.

    def finish(self, answer: Trial, **additions: Any) -> Result:
        """Write the run's record and report. `additions` are further fields of the result."""
        run = self.study.run
        if answer.outcomes and self.extra_metrics:
            try:
                answer.metrics |= compute_metrics(self.extra_metrics, answer.outcomes)
            except UserError as error:  # The rest of a long run is still worth having.
                self.study.warnings.append(str(error))
        run.result = conclude(self.study, answer, str(self.folder)).model_copy(update=additions)
        shown = {outcome.id for trial in run.trials for outcome in trial.outcomes}
        confirmed = self.study.parts.confirmation
        run.sample_notes = [inputs.note_on(sample) for sample in confirmed if sample.id in shown]
        run.seconds = time.monotonic() - self.started
        run.save(self.folder)
        write_report([run], self.folder)
        (self.folder / run_folder.JOURNAL).unlink(missing_ok=True)
        return run.result


@contextmanager
def open_job(
    command: Command,
    settings: Settings,
    arguments: Mapping[str, Any],
    observer: Observer | None,
    recipe: Recipe = REFERENCE,
    tuned: Collection[str] = (),
    kernels: tuple[str, ...] = (),
    space: Space | None = None,
    candidates: Mapping[str, Recipe] | None = None,
    open_ended: bool = False,
) -> Iterator[Job]:
    """Check all input, then start the work. `arguments` are the command's own, by their flags' names.

    An `open_ended` job needs no budget.
    """
    started, observer = time.monotonic(), observer or Observer()
    budgets = read_budgets(settings)
    if not budgets and command != "eval" and not (settings.random_weights or open_ended):
        raise no_budget()
    untimed = isinstance(settings, GateSettings) and settings.no_timing
    if untimed and settings.random_weights:
        raise UserError("--random-weights measures speed alone, and --no-timing quality alone. Give one.")
    preset = preset_for(str(settings.model))
    setup = settings.setup(preset.checkpoint)
    setup = setup.model_copy(update={"kernels": kernels, "workload": covering_the_timed(setup.workload)})
    for source in (settings.data, *(source for _, source in settings.further_data())):
        require_source(str(source or ""))
    extra_metrics = load_metrics(settings.metric)
    with ExitStack() as stack:
        folder = stack.enter_context(run_folder.claimed(settings.out, preset.checkpoint))
        observer.stage(f"Loading {preset.checkpoint} and the data")
        log = folder / run_folder.LOG
        launchers = stack.enter_context(open_launchers(log, setup.workload, settings.workers, settings.ray))
        bench = LocalBench(setup, launchers, observer, Store(folder / run_folder.JOURNAL))
        bench.check(recipe)
        budgeted = [budget.metric for budget, _ in budgets]
        tasks = inputs.choose_tasks(settings, bench.describe().capabilities, preset.task, budgeted)
        judging = fit_tasks(bench, tasks, candidates or {})
        shares = by_task(budgets, judging, bench.describe().capabilities)
        if open_ended and not budgets:
            shares = nominal_budgets(judging, bench.describe().capabilities)
        if extra_metrics and not tasks[0].timed_is_scored:
            raise UserError(
                f"--metric needs predictions and labels, and {tasks[0].name} has none. Leave it out."
            )
        read = zip(judging, inputs.read_datasets(settings, preset, tasks), strict=True)
        datasets = [TaskData(task, bench.prepare(task.name, data.for_task(task.name))) for task, data in read]
        for share, data in zip(shares, datasets, strict=True):
            require_labels(share, data)
            data.task.require_measurable(data.dataset, [budget.metric for budget, _ in share])
        grading_notes = _set_grading(bench, datasets, settings.scorer, budgeted)
        options = options_in(space, bench) if space else []
        run = _new_run(command, settings, arguments, bench, datasets, recipe)
        run.budgets = [budget for budget, _ in budgets]
        if space:
            run.settings["the space's hash"] = digest(space)
        for name, each in (candidates or {}).items():
            if each != recipe:
                run.settings[f"the hash of {name}"] = each.key
        if run_folder.require_same_run(folder, run):
            observer.say(f"Resuming the run in {folder}.")
        warnings = _introduce(run, settings, datasets, observer, grading_notes)
        all_parts = _split(command, settings, run, datasets, tuned, folder, warnings, recipe)
        if not (folder / "run.json").exists():
            run.save(folder)
        bench.calibrate_on(all_parts[0].calibration)
        safeguards = run.model.safeguards if settings.loop_guard else ()
        guarded = safeguards and all(map(can_be_guarded, (candidates or {}).values()))
        risk = Risk(None if guarded else run.model.token_cap)
        goals = [
            goal
            for parts, share in zip(all_parts, shares, strict=True)
            if share and not settings.random_weights
            for goal in goals_on(
                parts, share, risk, settings.confirm_on, settings.new_groups, settings.batch_size
            )
        ]
        study = Study(
            bench, run, all_parts[0], goals, observer, safeguards, timed=not untimed, warnings=warnings
        )
        study.budgeted = bool(budgets)
        yield Job(folder, preset, bench, study, extra_metrics, started, options)


def _set_grading(
    bench: LocalBench, datasets: list[TaskData], scorer: str | None, budgeted: Collection[str]
) -> list[str]:
    notes: list[str] = []
    for name, task in {data.task.name: data.task for data in datasets}.items():
        own = [data.dataset for data in datasets if data.task.name == name]
        if grading := task.grading(own, bench.describe().workload, scorer, budgeted):
            bench.grade_by(name, grading)
            notes += grading.notes
    return notes


def _new_run(
    command: Command,
    settings: Settings,
    arguments: Mapping[str, Any],
    bench: LocalBench,
    datasets: list[TaskData],
    recipe: Recipe,
) -> Run:
    given = settings.given() | {name: value for name, value in arguments.items() if value is not None}
    data, model = [each.describe() for each in datasets], bench.describe()
    fixed = {flag(name): str(value) for name, value in given.items() if name not in _FREE_TO_CHANGE}
    return Run(
        command=command,
        command_line=run_folder.command_line(command, given),
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        settings=fixed
        | {
            "the command": command,
            "the model's revision": model.revision,
            "the hardware": model.hardware,
            "the data's hash": " ".join(info.fingerprint for info in data),
            "the recipe": recipe.label(),
            "the recipe's hash": recipe.key,
        },
        setup=bench.setup,
        model=model,
        data=data,
        environment={"python": platform.python_version(), "system": platform.platform(), **model.versions},
    )


def _introduce(
    run: Run, settings: Settings, datasets: list[TaskData], observer: Observer, notes: list[str]
) -> list[str]:
    """Say what will be measured, and return what must also stand in the result."""
    model, workload = run.model, run.model.workload
    name = model.name if str(settings.model) == model.name else f"{settings.model} is {model.name}"
    where = model.hardware if model.remote else f"{workload.dtype} on {model.hardware}"
    observer.say(f"{name}: {where}, batch {workload.batch_size}.")
    warnings = [*model.notes, *notes, *inputs.idle_setting_notes(settings, [each.task for each in datasets])]
    for dataset, info in zip((each.dataset for each in datasets), run.data, strict=True):
        observer.say(f"{info.task} on {dataset.source}: {info.samples:,} samples.")
        for line in dataset.reading:
            observer.say(line)
        warnings += dataset.notes
        if not info.labelled and not any("has no labels" in note for note in dataset.notes):
            warnings.append(f"{dataset.source} has no labels, so the reference's outputs are the targets.")
    for warning in warnings:
        observer.say(warning)
    return warnings


def _split(
    command: Command,
    settings: Settings,
    run: Run,
    datasets: list[TaskData],
    tuned: Collection[str],
    folder: Path,
    warnings: list[str],
    recipe: Recipe | None,
) -> list[Parts]:
    ledger, saved = run_folder.tuned_ledger(run.model.name), Store(folder / run_folder.SPLIT)
    if command == "eval":
        parts = [whole(each.task, each.dataset.samples, settings.seed) for each in datasets]
    else:
        seen = {*tuned, *ledger.entries}
        workload, searching = run.model.workload, command in (*_SEARCHING, "tolerance")
        calibrating = recipe is not None and Trait.NEEDS_CALIBRATION in traits_of(recipe)
        parts = [
            inputs.split(each, settings, workload, searching, calibrating, seen, saved) for each in datasets
        ]
        run.data = [inputs.with_split(*each) for each in zip(run.data, parts, strict=True)]
    if command in _SEARCHING:
        keys = [
            key
            for each in parts
            for sample in (*each.calibration, *each.search)
            for key in (sample.key, *sample.marks)
        ]
        ledger.add({key: True for key in keys if key not in ledger.entries})
        saved.add({"tuned": keys})
    for info, each in zip(run.data, parts, strict=True):
        if each.unused:
            why = "an earlier search tuned on them"
            if settings.new_groups:
                why = f"a search tuned on them, or their {each.task.group_noun} is set aside for tuning"
                tuning = {sample.group for sample in (*each.calibration, *each.search)}
                aside = tuning - {sample.group for sample in each.confirmation}
                why += f" ({', '.join(sorted(map(str, aside)))})" if aside else ""
            warnings.append(f"{each.unused:,} samples of {info.source} are left out of the verdict: {why}.")
    run.calibration = [sample.id for sample in parts[0].calibration]
    return parts
