"""CSV, TSV and their relatives, as spreadsheets and corpora write them."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from e2e_eval.data import headerless
from e2e_eval.data.columns import known_names, plain
from e2e_eval.data.formats import DataFormat
from e2e_eval.data.options import DataOptions
from e2e_eval.data.table import Row, Table
from e2e_eval.data.text_files import MAX_LINE_CHARACTERS

_HEADER_WITHIN = 30  # Lines that are not empty.
_MAX_LINES_IN_CELL = 100_000
_SELDOM_QUOTED = "\t|"  # Corpora that use these write quotes as they come, balanced or not.

Line = tuple[int, str]
Lines = Callable[[], Iterator[Line]]


def read_delimited(
    path: Path, lines: Lines, delimiters: str, data_format: DataFormat, options: DataOptions, notes: list[str]
) -> Table:
    """`lines` starts the file anew each time that it is called. `delimiters` has the likeliest first."""
    head, known = _head(lines), known_names(options)
    if not head:
        return Table(str(path), [], iter(()), path.parent)
    if layout := _headerless_layout(head, delimiters, data_format, options):
        header_line, (delimiter, columns) = 0, layout
        if not columns[0].isdigit() and len(columns) > 1:
            notes.append(f"{path.name} has no header, and its columns are read as {', '.join(columns)}.")
    else:
        (header_line, text), delimiter = _find_header(head, delimiters, known) or _widest(head, delimiters)
        columns = _names(text, delimiter)
        if head[0][0] < header_line:
            notes.append(f"{path.name}: the header is on line {header_line}; the lines above are not data.")
    below = (line for line in lines() if line[0] > header_line)
    rows = _rows(path, below, delimiter, columns, notes)
    return Table(str(path), columns, rows, path.parent, notes=notes)


def is_table(lines: Lines, data_format: DataFormat, options: DataOptions) -> bool:
    """Whether a text file is really a table, as Excel's "Unicode text" is."""
    head, known = _head(lines), known_names(options)
    if not head:
        return False
    if (header := _find_header(head, "\t,;|", known)) and _known_count(header[0][1], header[1], known) > 1:
        return True
    if data_format.target is not None and 2 * sum("\t" in text.strip() for _, text in head) > len(head):
        return True
    # Its later lines count too: a title above them must not turn the labels into text.
    parts = (head, head[len(head) // 2 :])
    return any(_headerless_layout(part, "\t,;|", data_format, options) for part in parts)


def _head(lines: Lines) -> list[Line]:
    filled = (line for line in lines() if line[1].strip(" \t\n,;|"))
    return list(itertools.islice(filled, _HEADER_WITHIN))


def _names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = line.split(delimiter)
    return _trimmed(cells)


def _trimmed(cells: list[str]) -> list[str]:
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


def _headerless_layout(
    head: list[Line], delimiters: str, data_format: DataFormat, options: DataOptions
) -> tuple[str, list[str]] | None:
    """The delimiter and the columns' names, if the first line is data."""
    first, usual = head[0][1], known_names(DataOptions())
    flags = [name.strip() for names in options.column_flags().values() for name in names.split(",")]
    by_number = bool(flags) and all(name.isdecimal() and 0 < int(name) < 100 for name in flags)
    known = usual if by_number else known_names(options)
    # A title such as "2024,export" looks like a row too; a real header below it settles that.
    if (header := _find_header(head, delimiters, known)) and _known_count(header[0][1], header[1], known) > 1:
        return None
    if headerless.is_media_file(first.strip()) and not re.search("[|\t;,]", first):
        return "\t", ["file_name"]
    for delimiter in (each for each in "|\t;," if each in delimiters and each in first):
        rows = [cells for _, cells in _records(iter(head), delimiter) if cells]
        if not (rows := [row for row in map(_trimmed, rows) if row]):
            continue
        names = None
        if by_number and len(rows[0]) > 1:
            is_header = all(cell.isdecimal() for cell in rows[0] if cell)  # As pandas numbers its columns.
            names = None if is_header else headerless.numbered(rows)
        elif data_format.media:
            is_header = _known_count(first, delimiter, known) > 0 and not headerless.is_media_file(rows[0][0])
            names = None if is_header else headerless.manifest_columns(rows, delimiter)
        elif data_format.has_classes:
            names = headerless.labelled_text_columns(rows)
        if names:
            return delimiter, names
    return None


def _rows(
    path: Path, lines: Iterator[Line], delimiter: str, columns: list[str], notes: list[str]
) -> Iterator[Row]:
    width, warned = len(columns), False
    for number, cells in _records(lines, delimiter):
        where = f"{path.name}:{number}"
        if not warned and cells and _holds_whole_rows(cells, delimiter, width):
            warned = True
            notes.append(
                f"A quote on {where} makes one row of several lines that each look like a row. "
                'If they are rows, quote each whole cell and write " as "".'
            )
        if cells is None:
            yield Row(where, problem='its quotes do not pair up. Quote the whole cell and write " as ""')
        elif any(cell.strip() for cell in cells[width:]):
            problem = f"it has {len(cells)} cells, not {width}. Quote any text that holds {delimiter!r}"
            yield Row(where, problem=problem)
        elif width == 1 or [cell.strip() for cell in cells[:width]] != columns:  # Joined files repeat it.
            yield Row(where, dict(zip(columns, cells, strict=False)))


def _holds_whole_rows(cells: list[str], delimiter: str, width: int) -> bool:
    lines = delimiter.join(cells).split("\n")
    return width > 1 and len(lines) > 1 and all(line.count(delimiter) == width - 1 for line in lines)


def _records(lines: Iterator[Line], delimiter: str) -> Iterator[tuple[int, list[str] | None]]:
    """Each record's cells, or None where its quotes are broken. A broken one never swallows the next."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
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
