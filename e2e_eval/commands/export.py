"""`e2e-eval export`."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from e2e_eval.applying.parse import runs_users_code, takes_further_steps
from e2e_eval.bench.pool import Slot
from e2e_eval.bench.store import Store
from e2e_eval.bench.turn import in_batches
from e2e_eval.bench.worker import LocalLauncher
from e2e_eval.cache import cache_in_use
from e2e_eval.commands.judge_again import judge_again, judging_settings
from e2e_eval.commands.run_data import pick, read_again
from e2e_eval.commands.run_folder import SPLIT
from e2e_eval.commands.signatures import checked
from e2e_eval.errors import UserError, VariantFailure
from e2e_eval.formats.base import DEFAULT_FORMAT, FORMATS, Format
from e2e_eval.records.base import digest
from e2e_eval.records.bench import Observer
from e2e_eval.records.export import Manifest, is_export
from e2e_eval.records.recipe import REFERENCE, Recipe
from e2e_eval.records.run import Run
from e2e_eval.records.sample import Sample
from e2e_eval.records.setup import Setup
from e2e_eval.records.trial import Outcome, Side, Trial
from e2e_eval.report.card import doubts, model_card
from e2e_eval.sources.export import Export
from e2e_eval.stats.verdict import is_same
from e2e_eval.tasks.base import TASKS
from e2e_eval.user_files import WATCH, files_read

if TYPE_CHECKING:
    from e2e_eval.bench.session import Session

_FILES_FIX = (
    "Keep each file that it loads in its own folder or below, and name it as "
    '`Path(__file__).parent / "NAME"`; or deploy with `e2e_eval.apply`.'
)
_OFFLINE = {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": "1"}


@dataclass(frozen=True)
class Exported:
    folder: Path
    size: int  # Bytes.
    checked: int  # Samples on which the reloaded folder gave the run's outputs.
    warnings: list[str]
    judged: Run | None = None  # In its own runtime, if that has its own arithmetic. Then none is `checked`.


@checked
@cache_in_use()
def export(
    run: str | Path,
    to: str | Path,
    *,
    format: str = DEFAULT_FORMAT,
    point: int | None = None,
    budget: Sequence[str] | Mapping[str, str | float] = (),
    data: str | Path | None = None,
    trust_code: bool = False,
    observer: Observer | None = None,
) -> Exported:
    """Write a run's answer as a folder for `load`. `data` is where the run's data is now, if it has moved."""
    path, target = Path(run).expanduser(), Path(to).expanduser().resolve()
    record, observer = Run.open(path), observer or Observer()
    record = record if point is None else record.at_point(point)
    _require_exportable(record, trust_code)
    declared = FORMATS.get(format, trust_code)()
    declared.check(record, trust_code)
    judging = judging_settings(record, declared, budget, data, trust_code)
    _require_replaceable(target)
    with _scratch_beside(target) as scratch:
        folder, log = scratch / "export", scratch / "log"
        folder.mkdir()
        watched = {WATCH: "1"} if runs_users_code(record.answer_recipe) else {}
        observer.stage(f"Building {record.answer_recipe.label()}")
        setup = record.setup.model_copy(update={"trust_code": trust_code})
        with opened(setup, log, watched) as slot:
            calibration, samples, expected = _write(slot, record, format, data, folder, trust_code)
        run_folder = path if path.is_dir() else path.parent
        _name_the_tuned(run_folder, calibration, folder)
        if declared.own_arithmetic:
            judged = judge_again(judging, run_folder, folder, declared, observer)
            record = Run.model_validate_json(judged.model_dump_json().replace(str(folder), target.name))
            Manifest.open(folder).model_copy(update={"result": record.result}).save(folder)
        else:
            observer.stage("Loading the folder in a fresh process")
            setup, recipe = _opening(record, folder, trust_code)
            environment = _OFFLINE | watched | {"E2E_EVAL_CACHE": str(scratch / "cache")}
            with opened(setup, log, environment) as slot:
                rescore = partial(score, slot, recipe, samples, setup.workload.batch_size)
                found = _self_contained(slot, rescore, folder, record.data[0].task) if watched else rescore()
                _require_same(record, expected, found)
        _add_papers(record, declared, folder)
        _require_replaceable(target)
        if target.exists():
            target.rename(scratch / "replaced")
        folder.rename(target)
    size = sum(file.stat().st_size for file in target.rglob("*") if file.is_file())
    if declared.own_arithmetic:
        return Exported(target, size, 0, doubts(record), record)
    return Exported(target, size, len(samples), doubts(record))


@contextmanager
def opened(setup: Setup, log: Path, environment: dict[str, str] | None = None) -> Iterator[Slot]:
    """A new process that holds this model."""
    with closing(LocalLauncher(log, environment)) as launcher:
        yield Slot(launcher, lambda worker: worker.call("open", setup))


def score(slot: Slot, recipe: Recipe, samples: Sequence[Sample], batch_size: int) -> list[Outcome]:
    batches = in_batches(samples, batch_size)
    return [outcome for batch in batches for outcome in slot.session().score(recipe, batch).outcomes]


def stored_outcomes(run: Run) -> list[Outcome]:
    """The answer's outputs, in the order in which they were scored."""
    measured: list[Trial | Side] = [run.trials[run.answer or 0], *run.trials]
    measured += run.timing.sides if run.timing else []
    return next(
        (each.outcomes for each in measured if each.recipe == run.answer_recipe and each.outcomes), []
    )


def calibrate_as(run: Run, slot: Slot, samples: dict[str, Sample]) -> list[Sample]:
    """Under the run's own key, so that the weights that it measured come from the cache."""
    if calibration := pick(samples, run.calibration):
        slot.session().calibrate_on(calibration, digest(run.model, [sample.key for sample in calibration]))
    return calibration


def _require_exportable(run: Run, trust_code: bool) -> None:
    if run.result is None:
        raise UserError("This run has not finished. Run its command again, with the same --out.")
    if run.result.front and not run.result.recipe:
        raise UserError(f"This run has {len(run.result.front)} recipes. Choose one with --point.")
    if run.result.tolerance_report:
        raise UserError(
            "This run injected errors, and has nothing to deploy. Export a kernel's validate run."
        )
    if run.result.verdict == "fail":
        raise UserError("This run's verdict is fail, so there is nothing to deploy. Export one that passed.")
    if run.setup.random_weights:
        raise UserError("This run had random weights, so there is nothing to deploy. Use real weights.")
    recipe = run.answer_recipe
    if recipe.has(Export.name) or (is_export(run.setup.model) and not recipe.steps):
        raise UserError("This run measured a folder that is an export already. Deploy that folder.")
    if not takes_further_steps(recipe):
        raise UserError("This run judged a model that is ready as it is. Deploy that candidate itself.")
    if run.result.kernel and not trust_code:
        raise UserError("Exporting this run runs its kernel. Read that code, then pass --trust-code.")


def _require_replaceable(target: Path) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not is_export(target):
        raise UserError(f"{target} exists and is not an export. Give --to a new or empty folder.")
    Manifest.open(target)  # Another program's `export.json` is no leave to delete.


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    """On the same file system, so that the finished folder moves into place at once."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}. Choose another --to.") from error
    try:
        yield scratch
    except (VariantFailure, OSError) as error:
        raise UserError(f"Nothing was exported to {target}: {error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _write(
    slot: Slot, run: Run, format: str, data: str | Path | None, folder: Path, trust_code: bool
) -> tuple[list[Sample], list[Sample], list[Outcome]]:
    """Returns the calibration samples, and the samples to check with their expected outcomes."""
    if slot.session().describe().revision != run.model.revision:
        raise UserError(f"{run.model.name} has changed since the run. Restore it, or repeat the run.")
    samples = read_again(run, slot.session().prepare, data, trust_code)
    calibration = calibrate_as(run, slot, samples)
    task = TASKS.get(run.data[0].task, trust_code)
    size = run.model.workload.batch_size  # Whole batches: a sample's output can depend on its neighbours.
    count = size * math.ceil(task.sizes.export_check / size)
    # A search that keeps the reference may never have scored it.
    expected = stored_outcomes(run)[:count] or score(
        slot, run.answer_recipe, [*samples.values()][:count], size
    )
    checked = [as_scored(sample, run) for sample in pick(samples, [outcome.id for outcome in expected])]
    if runs_users_code(run.answer_recipe):  # To see which files it reads.
        _require_same_code(run, slot.session().build(run.answer_recipe).code)
        score(slot, run.answer_recipe, checked, size)
    slot.session().call(_save, (format, run, folder), {})
    return calibration, checked, expected


def _opening(run: Run, folder: Path, trust_code: bool) -> tuple[Setup, Recipe]:
    """How a task gets the export. One without a transformers model is scored beside the original."""
    if Manifest.open(folder).runtime:
        beside = {"workload": run.model.workload, "trust_code": trust_code}
        return run.setup.model_copy(update=beside), Recipe.of(Export.at(folder).spec())
    workload = run.model.workload.model_copy(update={"dtype": "auto"})
    return Setup(model=str(folder), workload=workload, trust_code=trust_code), REFERENCE


def _require_same_code(run: Run, found: dict[str, str]) -> None:
    built = run.trials[run.answer or 0].built
    for path, judged in built.code.items() if built else ():
        if found.get(path) != judged:
            raise UserError(f"{path} has changed since the run. Restore it, or repeat the run.")


def as_scored(sample: Sample, run: Run) -> Sample:
    stretch = next((note.stretch for note in run.sample_notes if note.id == sample.id), None)
    return replace(sample, scored_from=stretch[0], scored_to=stretch[1]) if stretch else sample


def _files_read(_: "Session") -> list[Path]:
    return sorted(files_read())


def _save(session: "Session", format: str, run: Run, folder: Path) -> None:
    trust_code = session.setup.trust_code
    FORMATS.get(format, trust_code)().write(session.calibration, run, folder, trust_code)


def _read_by_task(session: "Session", task: str) -> set[Path]:
    """A task only checks the export, so its own files stay outside."""
    before = files_read()
    session.task(task)
    return files_read() - before


def _self_contained(
    slot: Slot, rescore: Callable[[], list[Outcome]], folder: Path, task: str
) -> list[Outcome]:
    """The copied code's outcomes, if it needs no file that the folder lacks."""
    try:
        tasks_own = slot.session().call(_read_by_task, (task,), {})
        outcomes = rescore()
    except (UserError, VariantFailure) as error:
        raise UserError(
            f"Nothing was exported: your code fails in the export. {error} {_FILES_FIX}"
        ) from error
    read = slot.session().call(_files_read, (), {})
    if outside := [path for path in read if not path.is_relative_to(folder) and path not in tasks_own]:
        raise UserError(
            f"Nothing was exported: your code reads {outside[0]}, outside the export. {_FILES_FIX}"
        )
    return outcomes


def _require_same(run: Run, expected: Sequence[Outcome], found: Sequence[Outcome]) -> None:
    differing = [one.id for one, other in zip(expected, found, strict=True) if not is_same((one, other))]
    if differing:
        raise UserError(
            f"Nothing was exported: the reloaded folder differs from the run on {len(differing)} of "
            f"{len(expected)} samples, such as {differing[0]}. Export where the run was made "
            f"({run.model.hardware}) and with its library versions, or repeat the run here."
        )


def _add_papers(run: Run, format: Format, folder: Path) -> None:
    manifest = Manifest.open(folder)
    (folder / "README.md").write_text(
        model_card(run, manifest, format.serving, format.untimed), encoding="utf-8"
    )
    (folder / "recipe.yaml").write_text(manifest.recipe.to_yaml(), encoding="utf-8")


def _name_the_tuned(run_folder: Path, calibration: Sequence[Sample], folder: Path) -> None:
    """Hashes alone, so that a later `compare` never calls these samples unseen."""
    tuned = {*Store(run_folder / SPLIT).entries.get("tuned", []), *(sample.key for sample in calibration)}
    Store(folder / SPLIT).add({"tuned": sorted(tuned)})
