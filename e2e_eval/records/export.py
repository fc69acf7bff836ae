"""An exported folder's record: `export.json`."""

from pathlib import Path
from typing import Any

from e2e_eval.errors import UserError
from e2e_eval.records.base import FORMAT_VERSION, Record, digest, read_record
from e2e_eval.records.recipe import Recipe, StepSpec
from e2e_eval.records.run import Result
from e2e_eval.records.setup import ModelInfo

MANIFEST = "export.json"
EXPORT_STEP = "export"  # Stands in a recipe for a whole exported folder.


class StoredLayer(Record):
    """A module that is not the one that the model's config builds."""

    kind: str
    settings: dict[str, Any] = {}


class Weights(Record):
    dtype: str
    file: str | None = None  # None: the folder is a plain transformers checkpoint.
    layers: dict[str, StoredLayer] = {}
    aliases: dict[str, str] = {}  # A tied tensor's name -> the name that it is stored under.
    narrowed: dict[str, str] = {}  # A tensor that 16 bits hold exactly -> the dtype that it is used in.


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    recipe: Recipe  # Resolved. Users' code is named relative to the folder.
    lossless: bool
    model: ModelInfo  # The original, and the workload and hardware that it was measured on.
    weights: Weights
    result: Result | None = None

    def save(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def open(cls, folder: Path) -> "Manifest":
        return read_record(
            cls,
            folder / MANIFEST,
            "Give a folder written by `e2e-eval export`.",
            "an export's record. Export it again.",
        )


def is_export(path: str | Path) -> bool:
    return (Path(path) / MANIFEST).is_file()


def recipe_for(folder: Path) -> Recipe:
    """What `--recipe FOLDER` means. Its guard is named too, because a verdict's bound depends on it."""
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    version = digest([(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files])[:12]
    guard = ["loop-guard"] if Manifest.open(folder).recipe.has("loop-guard") else []
    return Recipe.of(StepSpec.of(EXPORT_STEP, folder=str(folder.resolve()), hash=version), *guard)


def folder_in(recipe: Recipe) -> Path | None:
    """The export that a recipe stands for, if it does."""
    if not recipe.has(EXPORT_STEP):
        return None
    folder = Path(str(recipe.steps[0].settings.get("folder")))
    if not is_export(folder) or recipe != recipe_for(folder):
        raise UserError(
            "The recipe names an export that has changed or is gone, or adds steps to one. "
            "Give the exported folder itself as --recipe."
        )
    return folder
