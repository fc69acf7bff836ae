"""Text files in whatever encoding and line ending they were saved with."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from e2e_eval.errors import UserError

MAX_LINE_CHARACTERS = 128_000_000  # Minified JSON, and some corpora, are a single line.
MAX_WHOLE_FILE_BYTES = 1_000_000_000
_SNIFFED_BYTES = 16_000_000
_BYTE_ORDER_MARKS = (  # UTF-32's starts with UTF-16's, so it goes first.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # Undecodable bytes arrive as lone surrogates.


def read_lines(path: Path, notes: list[str] | None = None) -> Iterator[tuple[int, str]]:
    """Numbered lines, each with its ending as "\\n", without byte-order marks."""
    try:
        encoding = _detect_encoding(path)
        if encoding == "cp1252" and notes is not None:
            note = "Text that is not UTF-8 was read as Windows-1252. If letters look wrong, save it as UTF-8."
            notes.append(note)
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise UserError(
                        f"{path}:{number}: the line has over {MAX_LINE_CHARACTERS:,} characters. Split it."
                    )
                if _NOT_TEXT.search(line):
                    cause = "a NUL character" if "\0" in line else "bytes that are not valid text"
                    raise UserError(f"{path}:{number}: the line holds {cause}. Save it as plain UTF-8 text.")
                yield number, line.removeprefix("\ufeff")  # Joined files have a mark at each seam.
    except UnicodeError as error:
        raise UserError(f"{path} is damaged or cut short ({error}). Save it again as UTF-8.") from error
    except OSError as error:
        raise unreadable(path, error) from error


def read_text(path: Path, notes: list[str] | None = None, max_bytes: int = MAX_WHOLE_FILE_BYTES) -> str:
    if path.is_file() and path.stat().st_size > max_bytes:
        raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes. Use a smaller file.")
    return "".join(line for _, line in read_lines(path, notes))


def unreadable(path: Path | str, error: OSError) -> UserError:
    return UserError(f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions.")


def _detect_encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    if head[:4096].count(0) > 2:  # A stray one is reported with its line.
        even, odd = head[:4096:2].count(0), head[1:4096:2].count(0)
        if max(even, odd) > 10 * min(even, odd) and max(even, odd) > len(head[:4096]) / 8:
            return "utf-16-be" if even > odd else "utf-16-le"
        raise UserError(f"{path} is not a text file. Unpack it, or export it as UTF-8 text.")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head, final=len(head) < _SNIFFED_BYTES)
    except UnicodeDecodeError:
        if _looks_western(head):
            return "cp1252"
    return "utf-8"  # If it is not, the reader names the first line that shows it.


def _looks_western(content: bytes) -> bool:
    """Windows-1252 has accents among plain letters; other scripts, and damaged UTF-8, have runs."""
    runs = re.findall(rb"[\x80-\xff]+", content)
    if any(re.fullmatch(rb"(?:[\xc2-\xc5][\x80-\xbf]|\xe2\x80[\x80-\xbf])+", run) for run in runs):
        return False
    return 3 * sum(len(run) for run in runs if len(run) > 3) < sum(map(len, runs))
