"""What a row means to each form of data."""

import functools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from e2e_eval.data import columns, conversations
from e2e_eval.data.media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, MediaFinder, content_hash, is_embedded
from e2e_eval.data.options import DataOptions
from e2e_eval.data.table import BadRow, Row, Table, as_label, parse_cell
from e2e_eval.errors import UserError
from e2e_eval.records.base import digest
from e2e_eval.records.sample import Sample

RowReader = Callable[[Row], Sample]

_LINES_SEEN = 20


def label_column(table: Table, options: DataOptions) -> str | None:
    return columns.find_and_tell(table, columns.LABEL, options.target_column, "--target-column")


def _text_columns(table: Table, options: DataOptions, usual: Sequence[str] = columns.TEXT) -> list[str]:
    if options.input_column is not None:
        return columns.find_several(table, options.input_column, "--input-column")
    return [columns.require(table, "text", usual, None, "--input-column")]


@contextmanager
def _blaming_the_row() -> Iterator[None]:
    """A file that cannot be decoded spoils its row, not the run."""
    try:
        yield
    except UserError as error:
        raise BadRow(str(error).rstrip(".")) from error


def speech_reader(table: Table, options: DataOptions) -> RowReader:
    from e2e_eval.data.audio import MAX_CLIP_SECONDS
    from e2e_eval.data.segments import Segments
    from e2e_eval.portable.decoders import audio_seconds, audio_tracks

    audio = columns.find(table, columns.AUDIO, options.input_column, "--input-column")
    if audio is None:
        raise columns.missing(table, "audio", columns.AUDIO, "--input-column")
    transcript = columns.find_and_tell(table, columns.TRANSCRIPT, options.target_column, "--target-column")
    segments = Segments(table)
    finder = MediaFinder(table, AUDIO_SUFFIXES)

    @functools.cache  # Many segments may share one long recording.
    def inspect(path: Path) -> tuple[str, float]:
        with _blaming_the_row():
            if audio_tracks(path) > 1:
                table.tell(
                    f"A {path.suffix} file has several audio tracks, and only the first is read. "
                    "If the others hold speech, save each as a file of its own."
                )
            return content_hash(path), audio_seconds(path)

    def read(row: Row) -> Sample:
        path, name = finder.find(row.get(audio))
        content, length = inspect(path)
        offset, seconds = 0.0, length
        if not is_embedded(row.get(audio)):  # Embedded clips are already cut.
            offset, seconds = segments.of(row, str(path), length)
        if seconds <= 0:
            raise BadRow("the clip holds no audio")
        if seconds > MAX_CLIP_SECONDS:
            raise BadRow(f"the clip is longer than {MAX_CLIP_SECONDS // 3600} hours. Cut it into parts")
        text = row.text(transcript)
        return Sample(
            id=(name or row.where) + (f"@{offset:g}" if offset else ""),
            key=digest(content, round(offset, 3), round(seconds, 3)),
            media=path,
            offset=offset,
            seconds=seconds,
            target=None if text is None else unicodedata.normalize("NFC", " ".join(text.split())),
        )

    return read


def image_reader(table: Table, options: DataOptions) -> RowReader:
    from e2e_eval.data.images import check_image

    image = columns.find(table, columns.IMAGE, options.input_column, "--input-column")
    if image is None:
        raise columns.missing(table, "images", columns.IMAGE, "--input-column")
    label = label_column(table, options)
    finder = MediaFinder(table, IMAGE_SUFFIXES)

    def read(row: Row) -> Sample:
        path, name = finder.find(row.get(image))
        with _blaming_the_row():
            check_image(path)
        return Sample(
            name or row.where, digest(content_hash(path)), media=path, target=as_label(row.text(label))
        )

    return read


def sentence_columns(table: Table, options: DataOptions) -> tuple[list[str], str | None]:
    second = columns.find(table, (), options.pair_column, "--pair-column")
    if options.input_column is None:
        for names in columns.PAIRS:
            first, usual_second = (columns.find(table, [name]) for name in names)
            if first and usual_second and first != second:
                return [first], second or usual_second
    return _text_columns(table, options), second


def sentence_reader(table: Table, options: DataOptions) -> RowReader:
    first, second = sentence_columns(table, options)
    label = label_column(table, options)
    if label in (*first, second) and label is not None:
        raise UserError(f"{table.name}: '{label}' is both an input and the label. Check --input-column.")

    def read(row: Row) -> Sample:
        text = row.joined(first).strip()
        pair = None if second is None else row.filled(second).strip()
        return Sample(row.where, digest(text, pair), text, pair, target=as_label(row.text(label)))

    return read


def _document_columns(table: Table, options: DataOptions) -> list[str]:
    """A column of whole texts, or the parts of an instruction and then its response."""
    response = columns.find(table, (), options.target_column, "--target-column")
    if options.input_column is None:
        whole = columns.find(table, [name for name in columns.TEXT if name not in columns.PROMPT])
        prompt = [column for name in columns.PROMPT if (column := columns.find(table, [name]))]
        if not whole and (chat := columns.find(table, conversations.COLUMNS)):
            return [chat, response] if response else [chat]
        if not whole and prompt and (response := response or columns.find(table, columns.RESPONSE)):
            return [*prompt, response]
    return [*_text_columns(table, options), *([response] if response else [])]


def document_reader(table: Table, options: DataOptions) -> RowReader:
    parts = list(dict.fromkeys(_document_columns(table, options)))
    head = [row.values.get(parts[0]) for row in table.peek(_LINES_SEEN)]
    is_chat = any(conversations.is_conversation(parse_cell(value)) for value in head if _may_be_list(value))
    if is_chat:
        table.tell('Conversations are read as text, "role: content", without the model\'s chat template.')
    elif _are_lines(head):
        table.tell(
            "The rows look like the lines of one text, but each is a document of its own, with no context "
            "from the row before. To score them as one, join them in a .txt file."
        )

    def read(row: Row) -> Sample:
        if is_chat:
            text = "\n\n".join([conversations.as_transcript(row.get(parts[0])), *map(row.filled, parts[1:])])
        else:
            text = row.joined(parts)
        return Sample(row.where, digest(text), text)

    return read


def _may_be_list(value: object) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and value.startswith("[{"))


def _are_lines(values: list[object]) -> bool:
    """As in WikiText's tables: single lines, with their endings or with the empty lines between them."""
    texts = [value for value in values if isinstance(value, str)]
    if len(texts) < 2 or any("\n" in text.rstrip() for text in texts):
        return False
    return any(not text.strip() for text in texts[:-1]) or all(text.endswith("\n") for text in texts)


def passage_reader(table: Table, options: DataOptions) -> RowReader:
    """A passage whose last word is to be guessed, or a context and the continuation in --target-column."""
    ending = columns.find(table, (), options.target_column, "--target-column")
    parts = _text_columns(table, options, (*columns.TEXT, "context") if ending else columns.TEXT)

    def read(row: Row) -> Sample:
        text = row.joined(parts).rstrip()
        if ending is not None:
            rest = row.filled(ending).strip()
            return Sample(row.where, digest(text, rest), text, rest)
        if " " not in text.lstrip():
            raise BadRow("the passage needs a space before its last word")
        return Sample(row.where, digest(text), text)

    return read


def text_reader(
    table: Table, options: DataOptions, text: Sequence[str], target: Sequence[str], pair: Sequence[str]
) -> RowReader:
    first = _text_columns(table, options, text)
    second = columns.find(table, pair, options.pair_column, "--pair-column")
    if pair and second is None:
        raise columns.missing(table, "second texts", pair, "--pair-column")
    answer = columns.find_and_tell(table, target, options.target_column, "--target-column")

    def read(row: Row) -> Sample:
        one, other = row.joined(first), None if second is None else row.filled(second)
        return Sample(row.where, digest(one, other), one, other, target=row.text(answer) or None)

    return read
