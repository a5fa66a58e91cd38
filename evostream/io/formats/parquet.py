"""Parquet, and any other rows that are already in Arrow's form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from evostream.io.errors import InputError
from evostream.io.rows import BATCH_CELLS, Rows, Table

# Without a buffer of its own, each column of a row group is read whole, however large.
COLUMN_BUFFER_BYTES = 1 << 16
# Rows with long texts or lists come fewer at a time.
BATCH_BYTES = 4 << 20

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(path: Path) -> dict[str, str | None]:
    """The columns in the names of the folders just above a file.

    >>> partitions_of(Path("data/site=New%20York/day=3/part-0.parquet"))
    {'site': 'New York', 'day': '3'}
    """
    found: dict[str, str | None] = {}
    for folder in reversed(path.parent.parts):
        name, _, value = folder.partition("=")
        if not name or name == folder:
            break
        found = {unquote(name): None if value == _NULL_PARTITION else unquote(value)} | found
    return found


def read_parquet(stream: IO[bytes], name: str, path: Path | None) -> Table:
    def damaged(error: Exception) -> InputError:
        return InputError(
            f"{name} is not a whole Parquet file ({error}). Export it again, or check --format."
        )

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for group in range(file.num_row_groups):
                size = file.metadata.row_group(group)
                count = max(1, BATCH_BYTES * size.num_rows // max(1, size.total_byte_size))
                for batch in file.iter_batches(count, row_groups=[group], use_threads=False):
                    added = (pa.repeat(pa.scalar(text, pa.string()), len(batch)) for text in parts.values())
                    yield pa.RecordBatch.from_arrays([*batch.columns, *added], schema=schema)
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from None

    try:
        file = pq.ParquetFile(
            stream, buffer_size=COLUMN_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from None
    own = file.schema_arrow
    parts = {key: text for key, text in partitions_of(path or Path()).items() if key not in own.names}
    schema = pa.schema([*own, *((key, pa.string()) for key in parts)], own.metadata)
    table = read_batches(batches(), name, schema, file.metadata.num_rows)
    table.partitions = tuple(parts)
    return table


def read_batches(
    batches: Iterable[pa.RecordBatch], name: str, schema: pa.Schema | None, length: int | None = None
) -> Table:
    rows_read = 0

    def rows() -> Iterator[Rows]:
        nonlocal rows_read
        for batch in batches:
            most = max(1, BATCH_CELLS // max(1, batch.num_columns))
            for data in (batch.slice(start, most) for start in range(0, len(batch), most)):
                first, rows_read = rows_read + 1, rows_read + len(data)
                yield Rows(table, data, np.arange(first, rows_read + 1))

    table = Table(name, "parquet", rows(), schema, share_read=lambda: rows_read / length if length else None)
    return table
