"""Parquet files, and the Arrow files that `save_to_disk` writes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from e2e_eval.data.table import Row, Table
from e2e_eval.errors import UserError

ROWS_PER_BATCH = 32  # Rows may hold whole recordings.


def read_arrow(paths: list[Path]) -> Table:
    """One table from the shards of one split."""
    with _opened(paths[0]) as (schema, _):
        columns, label_names = list(schema.names), _label_names(schema)
    return Table(str(paths[0]), columns, _rows(paths), paths[0].parent, label_names)


def _rows(paths: list[Path]) -> Iterator[Row]:
    for path in paths:
        with _opened(path) as (_, batches):
            records = (values for batch in batches for values in batch.to_pylist())
            for number, values in enumerate(records, 1):
                yield Row(f"{path.name}:row {number}", values)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Iterator[Any]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if path.suffix.lower() == ".parquet":
            with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file.schema_arrow, file.iter_batches(ROWS_PER_BATCH, use_threads=False)
        else:
            with pa.memory_map(str(path)) as source:
                reader = pa.ipc.open_stream(source)
                yield reader.schema, _in_slices(reader)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {str(error)[:200]} Download or export it again.") from error


def _in_slices(batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        batch.validate(full=True)  # Damaged offsets would otherwise be followed.
        for start in range(0, len(batch), ROWS_PER_BATCH):
            yield batch.slice(start, ROWS_PER_BATCH)


def _label_names(schema: Any) -> dict[str, tuple[str, ...]]:
    """`datasets` keeps the names of a ClassLabel in the schema's metadata."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features") or {}
    return {
        column: tuple(feature["names"])
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
    }
