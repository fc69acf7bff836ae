"""Every task, by the name that `--task` takes."""

from typing import Any

from e2e_eval.tasks.base import Task
from e2e_eval.tasks.transcription import Transcription

TASKS: dict[str, type[Task[Any]]] = {
    "transcription": Transcription,
}
