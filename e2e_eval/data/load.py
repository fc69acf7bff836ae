"""What `--data` names -> samples."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from e2e_eval.data.choices import choice_columns
from e2e_eval.data.collect import collect
from e2e_eval.data.files import TABLE_SUFFIXES, read_file
from e2e_eval.data.folders import read_folder
from e2e_eval.data.hub import HUB_NAME, HubUnavailable, read_hub
from e2e_eval.data.media import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from e2e_eval.data.options import DataOptions
from e2e_eval.data.table import Table
from e2e_eval.data.text_files import unreadable
from e2e_eval.errors import UserError
from e2e_eval.records.sample import Dataset

__all__ = ["BUILTIN", "DEFAULT_DATASETS", "DataOptions", "guess_task", "load_data", "require_source"]

BUILTIN = "builtin"
DEFAULT_DATASETS = {
    "transcription": "openslr/librispeech_asr:clean:validation",
    "perplexity": "Salesforce/wikitext:wikitext-2-raw-v1:validation",
    "multiple-choice": "baber/piqa::validation",
    "last-word": "EleutherAI/lambada_openai:default:test",
    "text-classification": "stanfordnlp/sst2::validation",
    "image-classification": "benjamin-paine/imagenet-1k-256x256::validation",
}
_BUILTIN_FOLDER = Path(__file__).parent / "builtin"
_BUILTIN_SAMPLES = {
    "transcription": "speech/metadata.csv",
    "perplexity": "text/prose.txt",
    "multiple-choice": "text/choices.jsonl",
    "last-word": "text/last_word.jsonl",
    "text-classification": "text/sentiment.tsv",
    "image-classification": "images",
}
_FILE_SUFFIXES = (*TABLE_SUFFIXES, *AUDIO_SUFFIXES, *IMAGE_SUFFIXES, ".txt", ".raw", ".md", ".scp", ".xlsx")
_NO_OPTIONS = DataOptions()


def load_data(
    source: str | None, task: str, options: DataOptions = _NO_OPTIONS, default: str | None = None
) -> Dataset:
    """Read a path, "builtin" or a Hub dataset NAME[:CONFIG[:SPLIT]].

    With no `source`, read `default` or the task's own default dataset, and the built-in sample if the Hub
    does not give it. An explicit `source` never falls back.
    """
    if task not in DEFAULT_DATASETS:
        raise UserError(f"Unknown task '{task}'. Choose one of: {', '.join(DEFAULT_DATASETS)}.")
    if options.limit is not None and options.limit < 1:
        raise UserError(f"--limit is {options.limit}. Give 1 or more.")
    if source is not None:
        with _explaining(source):
            return _load(source, task, options)
    default = default or DEFAULT_DATASETS[task]
    try:
        return _load(default, task, options)
    except HubUnavailable as error:
        data = _load(BUILTIN, task, DataOptions(limit=options.limit))
        note = f"The default dataset {default} is not available ({error}), so the built-in sample is used."
        return replace(data, notes=[note, *data.notes])


def guess_task(source: str, candidates: Sequence[str], options: DataOptions = _NO_OPTIONS) -> str:
    """A causal model's task: multiple choice if the data has choices, else perplexity."""
    if "multiple-choice" in candidates and len(candidates) > 1 and source != BUILTIN:
        with _explaining(source):
            if choice_columns(_open(source, "multiple-choice", options), options):
                return "multiple-choice"
    return "perplexity" if "perplexity" in candidates else candidates[0]


def _load(source: str, task: str, options: DataOptions) -> Dataset:
    if source != BUILTIN:
        return collect(_open(source, task, options), task, options, source)
    data = collect(_open(str(_BUILTIN_FOLDER / _BUILTIN_SAMPLES[task]), task, options), task, options, source)
    note = "The built-in sample is synthetic and no basis for shipping. Give your own data with --data."
    language = "en" if task == "transcription" else None
    return replace(data, synthetic=True, language=language, notes=[note, *data.notes])


def _open(source: str, task: str, options: DataOptions) -> Table:
    if not source.strip():
        raise UserError("--data is empty. Give a file, a folder, a Hub dataset or 'builtin'.")
    for written in (source, source.replace("\\", "/")):
        path = Path(os.path.expanduser(written))
        if os.path.isdir(path):
            return read_folder(path, task, options)
        if os.path.isfile(path):
            if options.split is not None:
                raise UserError(f"{path} is one file and has no splits. Leave out --split.")
            return read_file(path, task, options)
        if os.path.exists(path):
            raise UserError(f"{path} is a pipe or a device. Save the data to a file first.")
    require_source(source)
    return read_hub(source, task, options)


def require_source(source: str) -> None:
    """Refuse a path that is not there, without reading anything."""
    spellings = (os.path.expanduser(written) for written in (source, source.replace("\\", "/")))
    if source.strip() and not any(map(os.path.exists, spellings)) and not _may_be_hub_dataset(source):
        raise UserError(f"No such file or folder: {source}. Check the path given to --data.")


def _may_be_hub_dataset(source: str) -> bool:
    if not HUB_NAME.fullmatch(source):
        return False
    in_local_folder = "/" in source and os.path.isdir(source.split("/")[0])
    return ":" in source or not (in_local_folder or source.lower().endswith(_FILE_SUFFIXES))


@contextmanager
def _explaining(source: str) -> Iterator[None]:
    try:
        yield
    except HubUnavailable as error:
        if ":" in source:
            problem = f"Cannot read the Hub dataset {source} ({error})."
        else:
            problem = f"No such file or folder: {source}. Nor can it be read as a Hub dataset ({error})."
        raise UserError(
            f"{problem} Check the name and the connection, or give --data a local copy."
        ) from error
    except OSError as error:
        raise unreadable(error.filename or source, error) from error
