"""Every task, by the name that `--task` takes."""

from typing import Any

from e2e_eval.tasks.base import Task
from e2e_eval.tasks.classification import ImageClassification, TextClassification
from e2e_eval.tasks.last_word import LastWord
from e2e_eval.tasks.multiple_choice import MultipleChoice
from e2e_eval.tasks.perplexity import Perplexity
from e2e_eval.tasks.transcription import Transcription

TASKS: dict[str, type[Task[Any]]] = {
    "transcription": Transcription,
    "perplexity": Perplexity,
    "multiple-choice": MultipleChoice,
    "last-word": LastWord,
    "text-classification": TextClassification,
    "image-classification": ImageClassification,
}
