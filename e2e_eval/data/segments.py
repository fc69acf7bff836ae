"""The stretch of a recording that a row means."""

import math
import re
from collections.abc import Sequence

from e2e_eval.data import columns
from e2e_eval.data.table import BadRow, Row, Table
from e2e_eval.errors import UserError
from e2e_eval.portable.decoders import ROUNDING_SECONDS

_STARTS = ("offset", "start", "begin", "onset", "segment_start", "seg_start")
_ENDS = ("end", "stop", "segment_end", "seg_end")
_DURATIONS = ("duration", "dur")
_UNITS = ("", "s", "sec", "secs", "seconds", "ms")
_LOOKS_LIKE_TIME = re.compile(r"start|begin|onset|offset|stop|^end|end$|^(from|to|t[012]|tmin|tmax)$")


class Segments:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._start, self._end, self._duration = (
            _column(table, names) for names in (_STARTS, _ENDS, _DURATIONS)
        )
        onset, offset = _column(table, ["onset"]), _column(table, ["offset"])
        if onset and offset:  # Beside an onset, an offset is where the sound ends.
            self._start, self._end = onset, self._end or offset
        if channel := columns.find(table, ["channel"]):
            table.tell(
                f"The column '{channel}' is not followed: a file's channels are averaged. "
                "If they hold different speech, save each as a file of its own."
            )
        self._unknown = [
            column
            for column in table.columns
            if _LOOKS_LIKE_TIME.search(columns.plain(column)) and column not in (self._start, self._end)
        ]
        self._seen: set[tuple[str, float]] = set()
        self._open_ended: dict[str, float] = {}  # For each file, the start of a row that gives no end.

    def of(self, row: Row, name: str, length: float) -> tuple[float, float]:
        """The offset and the seconds within a file of this length."""
        offset, seconds = self._stretch(row, length)
        has_end = self._start is None or any(_time(row, each) for each in (self._end, self._duration))
        if not has_end and self._open_ended.setdefault(name, offset) != offset:
            raise UserError(
                f"{self._table.name} names {name} again on {row.where}, with a start and no end. "
                "Call the times 'start' and 'end', in seconds."
            )
        if self._unknown:
            if (name, offset) in self._seen:
                raise UserError(
                    f"{self._table.name} names {name} again on {row.where}, and its column "
                    f"'{self._unknown[0]}' is not understood. Call the times 'start' and 'end', in seconds."
                )
            self._seen.add((name, offset))
        return offset, seconds

    def _stretch(self, row: Row, length: float) -> tuple[float, float]:
        if self._start is None and self._end is None:  # A duration alone only describes the file.
            return 0.0, length
        offset, end = _time(row, self._start) or 0.0, _time(row, self._end)
        if end is None:
            duration = _time(row, self._duration)
            end = length if duration is None else offset + duration
        if offset < length and end <= length + ROUNDING_SECONDS:
            return offset, min(end, length) - offset
        if abs(end - offset - length) <= ROUNDING_SECONDS:
            self._table.tell("Clips as long as their segments are taken to be cut already, and read whole.")
            return 0.0, length
        raise BadRow(
            f"the segment from {offset:g} s to {end:g} s is not within the file's {length:.2f} s. "
            "A time is in seconds unless its column's name ends in _ms"
        )


def _column(table: Table, names: Sequence[str]) -> str | None:
    return columns.find(table, [n + time + unit for n in names for time in ("", "time") for unit in _UNITS])


def _time(row: Row, column: str | None) -> float | None:
    """Seconds, from seconds, `1:02.5`, `00:01:02,500`, or milliseconds in a column named so."""
    if not (text := (row.text(column) or "").strip()):
        return None
    try:
        parts = [float(part) for part in reversed(text.replace(",", ".").split(":"))]
    except ValueError:
        parts = [math.nan]
    if len(parts) > 3 or not all(0 <= part < math.inf for part in parts):
        raise BadRow(f"'{column}' is {text[:40]!r}, not a number of seconds")
    seconds = float(sum(part * 60**place for place, part in enumerate(parts)))
    return seconds / 1000 if columns.plain(column or "").endswith("ms") else seconds
