"""A run's folder: claiming it, resuming in it, and remembering which samples were tuned on."""

import itertools
import logging
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from e2e_eval.bench.store import Store
from e2e_eval.commands.settings import flag
from e2e_eval.errors import UserError
from e2e_eval.records.base import cache_folder, digest
from e2e_eval.records.run import Run

LOG, JOURNAL, SPLIT = "run.log", "journal.log", "split.log"


@contextmanager
def claimed(out: str | Path | None, model: str) -> Iterator[Path]:
    """The folder, locked, with the libraries' warnings going to its log."""
    try:
        folder = _new_folder(model) if out is None else Path(out).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock", timeout=0)
        lock.acquire()
        handler = logging.FileHandler(folder / LOG, encoding="utf-8")
    except Timeout as error:
        raise UserError(f"Another run is working in {out}. Wait for it, or choose another --out.") from error
    except OSError as error:
        raise UserError(
            f"Cannot use {out or 'reports'} for runs: {error.strerror}. Choose another --out."
        ) from error
    logging.getLogger().addHandler(handler)
    try:
        yield folder
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()
        (folder / ".lock").unlink(missing_ok=True)
        lock.release()


def discard_if_unused(folder: Path) -> None:
    """Bad input should leave no litter."""
    with suppress(OSError):
        if {path.name for path in folder.iterdir()} <= {LOG, ".lock"}:
            for path in folder.iterdir():
                path.unlink()
            folder.rmdir()


def _new_folder(model: str) -> Path:
    name = re.sub(r"[^\w.-]+", "-", Path(model).name) or "model"
    stem = f"{name}-{datetime.now():%m%d-%H%M}"
    for attempt in itertools.count(1):
        folder = Path("reports") / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def require_same_run(folder: Path, run: Run) -> bool:
    """Whether the folder holds an earlier go at this run. Any other run in it is an error."""
    if not (folder / "run.json").exists():
        return False
    before, now = Run.open(folder).settings, run.settings
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    if changed:
        named = "; ".join(f"{name} was {before.get(name)}, and is now {now.get(name)}" for name in changed)
        raise UserError(f"{folder} holds another run: {named}. Restore that, or choose another --out.")
    return True


def tuned_ledger(model: str) -> Store:
    """Every sample that any search on this model has tuned on."""
    return Store(cache_folder() / "tuned" / f"{digest(model)}.log")


def command_line(command: str, arguments: Mapping[str, Any]) -> str:
    words = ["e2e-eval", command]
    for name, value in arguments.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None and name != "out":
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag(name), str(each)]
    return shlex.join(words)
