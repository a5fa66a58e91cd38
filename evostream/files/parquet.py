"""Reading Parquet, and any other rows that are already in Arrow's form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evostream.files.errors import InputError
from evostream.files.records import as_text
from evostream.files.table import BATCH_CELLS, Rows, TableStream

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
            by_column = pa.concat_arrays([_texts(column) for column in batch.columns])
            by_row = by_column.take(np.arange(len(by_column)).reshape(batch.num_columns, -1).T.ravel())
            first, rows_read = rows_read + 1, rows_read + len(batch)
            yield Rows(tuple(schema.names), by_row, range(first, rows_read + 1), batch)

    return TableStream(
        name,
        "parquet",
        rows(),
        tuple(schema.names),
        schema=schema,
        share_read=lambda: rows_read / max(1, length),
    )


def _texts(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # lists, structs and bytes
        return pa.array(map(as_text, column.to_pylist()), pa.string())
