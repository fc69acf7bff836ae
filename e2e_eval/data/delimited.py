"""CSV, TSV and their relatives, as spreadsheets and corpora write them."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from e2e_eval.data.columns import plain
from e2e_eval.data.media import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from e2e_eval.data.table import Row, Table
from e2e_eval.data.text_files import MAX_LINE_CHARACTERS, read_lines

_HEADER_WITHIN = 30  # Lines that are not empty.
_MAX_LINES_IN_CELL = 100_000
_SELDOM_QUOTED = "\t|"  # Corpora that use these write quotes as they come, balanced or not.
_CLIP_ID = re.compile(r'(?=\D*\d)[\w./\\:"-]+')  # One word with a digit in it.

Line = tuple[int, str]


def read_delimited(path: Path, known: set[str]) -> Table:
    """`known` holds the column names by which the header is told from a title above it."""
    notes: list[str] = []
    head = _head(path)
    if not head:
        return Table(str(path), [], iter(()), path.parent)
    delimiters = "\t,;|" if path.suffix.lower() in (".tsv", ".tab", ".txt") else ",;\t|"
    header = _find_header(head, delimiters, known)
    layout = _headerless_layout(head[0][1], known)
    # A title such as "2024,export" looks like a row too; a real header below it settles that.
    if layout and not (header and _known_count(header[0][1], layout[0], known) > 1):
        header_line, (delimiter, columns) = 0, layout
    else:
        (header_line, text), delimiter = header or _widest(head, delimiters)
        columns = _names(text, delimiter)
        if head[0][0] < header_line:
            notes.append(f"{path.name}: the header is on line {header_line}; the lines above are not data.")
    lines = (line for line in read_lines(path, notes) if line[0] > header_line)
    return Table(str(path), columns, _rows(path, lines, delimiter, columns), path.parent, notes=notes)


def has_header(path: Path, known: set[str]) -> bool:
    """Whether a text file is really a table, as Excel's "Unicode text" is."""
    header = _find_header(_head(path), "\t,;|", known)
    return header is not None and _known_count(header[0][1], header[1], known) > 1


def _head(path: Path) -> list[Line]:
    filled = (line for line in read_lines(path) if line[1].strip(" \t\n,;|"))
    return list(itertools.islice(filled, _HEADER_WITHIN))


def _names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = line.split(delimiter)
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _known_count(line: str, delimiter: str, known: set[str]) -> int:
    return len({plain(name) for name in _names(line[:10_000], delimiter)} & known)


def _find_header(head: list[Line], delimiters: str, known: set[str]) -> tuple[Line, str] | None:
    """The first line that names a known column and is not a one-word title above a fuller header."""
    found: list[tuple[Line, str]] = []
    for line in head:
        delimiter = max(delimiters, key=lambda each: _known_count(line[1], each, known))
        if count := _known_count(line[1], delimiter, known):
            width = len(_names(line[1], delimiter))
            if count > 1 or (width > 1 and not found):
                # Rows as wide as this line above it mean that it is data which happens to hold the word.
                above = [text for number, text in head if number < line[0]]
                if count > 1 or not above or len(_names(above[-1], delimiter)) < width:
                    return line, delimiter
            elif width == 1:
                found.append((line, delimiter))
    return found[0] if found else None


def _widest(head: list[Line], delimiters: str) -> tuple[Line, str]:
    """With no known name, the first line stands as the header, so that a message can list it."""
    return head[0], max(delimiters, key=head[0][1].count)


def _headerless_layout(line: str, known: set[str]) -> tuple[str, list[str]] | None:
    """LJ Speech's `id|text|normalized text` and its relatives, a file and its target, or a list of files."""
    for delimiter in "|\t;,":
        name, *rest = (line.strip().split("|") if delimiter == "|" else _names(line, delimiter)) or [""]
        is_file = name.strip().lower().endswith(AUDIO_SUFFIXES + IMAGE_SUFFIXES)
        is_id = _CLIP_ID.fullmatch(name.strip()) and not _known_count(line, delimiter, known)
        if is_file and not re.search("[|\t;,]", line):
            return "\t", ["file_name"]
        if delimiter not in line or not (is_file or is_id):
            continue
        if not any(rest[1:]):
            return delimiter, ["file_name", "target"]
        if delimiter == "|" and not any(rest[2:]):
            ends_in_speaker = rest[1].isdigit() or (" " in rest[0].strip() and " " not in rest[1].strip())
            return delimiter, ["file_name", *(["text", "speaker"] if ends_in_speaker else ["raw", "text"])]
    return None


def _rows(path: Path, lines: Iterator[Line], delimiter: str, columns: list[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    width = len(columns)
    for number, cells in _records(lines, delimiter):
        where = f"{path.name}:{number}"
        if cells is None:
            yield Row(where, problem='its quotes do not pair up. Quote the whole cell and write " as ""')
        elif any(cell.strip() for cell in cells[width:]):
            problem = f"it has {len(cells)} cells, not {width}. Quote any text that holds {delimiter!r}"
            yield Row(where, problem=problem)
        elif width == 1 or [cell.strip() for cell in cells[:width]] != columns:  # Joined files repeat it.
            yield Row(where, dict(zip(columns, cells, strict=False)))


def _records(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each record's cells, or None where its quotes are broken. A broken one never swallows the next."""
    ahead: deque[Line] = deque()

    def following() -> Iterator[str]:
        for index in range(_MAX_LINES_IN_CELL):
            if index == len(ahead):
                if (line := next(lines, None)) is None:
                    return
                ahead.append(line)
            yield ahead[index][1]

    while line := (ahead.popleft() if ahead else next(lines, None)):
        number, text = line
        reader = csv.reader(
            itertools.chain([text], following()), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        swallows_rows = any("\n" in cell and delimiter in cell for cell in cells or ())
        if delimiter in _SELDOM_QUOTED and (cells is None or swallows_rows):
            cells = text.removesuffix("\n").split(delimiter)
        elif cells is not None:
            for _ in range(reader.line_num - 1):
                ahead.popleft()
        yield number, cells
