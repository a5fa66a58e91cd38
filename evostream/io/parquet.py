"""Reading Parquet, and any other rows that are already in Arrow's form."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evostream.io.errors import InputError
from evostream.io.records import as_text
from evostream.io.table import BATCH_CELLS, Rows, TableStream

# Without a buffer of its own, each column of a row group is read whole, however large.
COLUMN_BUFFER_BYTES = 1 << 16
# Rows with long texts or lists come fewer at a time.
BATCH_BYTES = 4 << 20


def read_parquet(stream: IO[bytes], name: str) -> TableStream:
    def damaged(error: Exception) -> InputError:
        return InputError(
            f"{name} is not a whole Parquet file ({error}). Export it again, or check --format."
        )

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for group in range(file.num_row_groups):
                rows = _batch_rows(file.metadata.row_group(group))
                yield from file.iter_batches(rows, row_groups=[group], use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from None

    try:
        file = pq.ParquetFile(stream, buffer_size=COLUMN_BUFFER_BYTES, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from None
    return arrow_table(name, file.schema_arrow, batches(), file.metadata.num_rows)


def _batch_rows(group: pq.RowGroupMetaData) -> int:
    by_cells = BATCH_CELLS // max(1, group.num_columns)
    by_bytes = BATCH_BYTES * group.num_rows // max(1, group.total_byte_size)
    return max(1, min(by_cells, by_bytes))


def arrow_table(name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], length: int) -> TableStream:
    rows_read = 0

    def rows() -> Iterator[Rows]:
        nonlocal rows_read
        for batch in batches:
            first, rows_read = rows_read + 1, rows_read + len(batch)
            names, columns = zip(*_leaves(batch.schema.names, batch.columns), strict=True)
            yield Rows(names, _cells(columns), range(first, rows_read + 1), batch)

    empty = (pa.nulls(0, field.type) for field in schema)
    names = tuple(name for name, _ in _leaves(schema.names, empty))
    return TableStream(
        name, "parquet", rows(), names, schema=schema, share_read=lambda: rows_read / max(1, length)
    )


def as_stored(rows: Rows) -> Rows:
    """Rows with each struct as one column again, as an output has them."""
    if not isinstance(batch := rows.source, pa.RecordBatch) or tuple(batch.schema.names) == rows.names:
        return rows
    return Rows(tuple(batch.schema.names), _cells(batch.columns), rows.lines, batch)


def python_values(column: pa.Array) -> list[Any]:
    """The values of a column as JSON can hold them: null for NaN and infinity, and dates as text."""
    if pa.types.is_temporal(column.type):  # Python's dates have no nanoseconds
        return list(_texts(column).to_pylist())
    return list(map(_finite, column.cast(_with_known_zones(column.type)).to_pylist()))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _leaves(names: Iterable[str], columns: Iterable[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
    """The columns, with the fields of structs under dotted names, as in JSON Lines."""
    for name, column in zip(names, columns, strict=True):
        if pa.types.is_struct(column.type) and column.type.num_fields:
            yield from _leaves((f"{name}.{field.name}" for field in column.type), column.flatten())
        else:
            yield name, column


def _cells(columns: Sequence[pa.Array]) -> pa.Array:
    by_column = pa.concat_arrays(list(map(_texts, columns)))
    return by_column.take(np.arange(len(by_column)).reshape(len(columns), -1).T.ravel())


def _texts(column: pa.Array) -> pa.Array:
    try:
        return column.cast(_with_known_zones(column.type)).cast(pa.string())
    except pa.ArrowException:  # lists, structs and bytes
        return pa.array(map(as_text, python_values(column)), pa.string())


@functools.cache
def _with_known_zones(kind: pa.DataType) -> pa.DataType:
    """A type with UTC for each zone that this machine lacks. Moments are stored in UTC, so none moves."""
    if pa.types.is_timestamp(kind):
        try:
            pa.array([0], kind).cast(pa.string())
        except pa.ArrowInvalid:
            return pa.timestamp(kind.unit, "UTC")
    fields = [
        kind.field(at).with_type(_with_known_zones(kind.field(at).type)) for at in range(kind.num_fields)
    ]
    if all(field == kind.field(at) for at, field in enumerate(fields)):
        return kind
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type)
    return pa.struct(fields) if pa.types.is_struct(kind) else pa.large_list(fields[0])
