"""What every format is read into: Arrow batches that know where they came from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evostream.io.arrow import flattened, texts_of
from evostream.io.options import Format

# Enough cells for the work on each batch to outweigh its set-up, and a few megabytes at most.
BATCH_CELLS = 250_000


@dataclass
class Table:
    """An open table, to be read once. Later batches may have more columns, always at the end."""

    name: str
    format: Format
    batches: Iterator[Rows] = field(default_factory=lambda: iter(()))
    schema: pa.Schema | None = None  # None where each row names its own columns
    path: Path | None = None
    delimiter: str | None = None
    header: str | None = None  # as it came
    partitions: tuple[str, ...] = ()  # the last columns, which come from the names of its folders
    notes: list[str] = field(default_factory=list)  # what the user should know of how it is read
    is_unverified: bool = False  # whether a checksum at its end may yet show that its rows were damaged
    unfinished_line: Callable[[], int | None] = lambda: None  # a last line with no line end, once it is read
    share_read: Callable[[], float | None] = lambda: None

    def place(self, line: int) -> str:
        """Where a row is, for a message."""
        return f"{self.name}, {'row' if self.format == 'parquet' else 'line'} {line}"


@dataclass(frozen=True)
class Rows:
    """Consecutive rows with the same columns, which are text if the format has no types."""

    table: Table
    data: pa.RecordBatch
    lines: np.ndarray  # the line on which each row starts
    texts: pa.Array | None = None  # each row as it came, in a text format
    faults: dict[int, str] = field(default_factory=dict)  # by line: why its row could not be split up

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, span: slice) -> Rows:
        texts = None if self.texts is None else self.texts[span]
        data = self.data[span] if self.data.num_columns else self.data
        return Rows(self.table, data, self.lines[span], texts, self.faults)

    @cached_property
    def flat(self) -> tuple[list[str], list[pa.Array]]:
        return flattened(self.data)

    def faulty(self) -> Sequence[int]:
        """The positions of the rows that could not be split up."""
        return np.flatnonzero(np.isin(self.lines, list(self.faults))).tolist() if self.faults else []

    def identities(self) -> tuple[list[str], pa.Array]:
        """The names and the texts by which a restart knows these rows again."""
        names, columns = self.flat
        if self.texts is not None:
            return names, self.texts
        own = len(names) - len(self.table.partitions)
        texts = map(texts_of, columns[:own])
        return names[:own], pc.binary_join_element_wise(*texts, ",", null_handling="replace")


def text_rows(
    table: Table,
    names: Sequence[str],
    cells: Sequence[Sequence[str | None]],
    lines: Sequence[int],
    texts: Sequence[str],
    faults: dict[int, str],
) -> Rows:
    """From rows that were split up one at a time."""
    # One array cut into columns, because making an array for each would be most of a wide row's cost.
    flat = pa.array([cell for column in zip(*cells, strict=True) for cell in column], pa.string())
    columns = [flat.slice(start, len(cells)) for start in range(0, len(flat), len(cells))]
    data = pa.RecordBatch.from_arrays(columns, names=list(names))
    return Rows(table, data, np.array(lines), pa.array(texts, pa.string()), faults)


def no_rows(table: Table) -> Rows:
    schema = table.schema or pa.schema([])
    data = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    return Rows(table, data, np.empty(0, int), pa.nulls(0, pa.string()) if table.header else None)
