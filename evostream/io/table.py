"""What every reader gives: a table as batches of rows of text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evostream.io.options import Format

# Enough cells for the work on each batch to outweigh its set-up, and a few megabytes at most.
BATCH_CELLS = 100_000


@dataclass(frozen=True)
class Rows:
    """Consecutive rows with the same columns.

    Cells are text in every format, so one set of rules decides what is a number, a date or missing.
    """

    names: tuple[str, ...]
    cells: pa.Array  # row after row
    lines: Sequence[int]  # the line on which each row starts
    source: list[str] | pa.RecordBatch | None = None  # the rows as they came
    faults: dict[int, str] = field(default_factory=dict)  # line -> why its row could not be split up

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, span: slice) -> Rows:
        start, stop, _ = span.indices(len(self))
        width = len(self.names)
        source = None if self.source is None else self.source[span]
        return Rows(
            self.names, self.cells[start * width : stop * width], self.lines[span], source, self.faults
        )

    def select(self, columns: Sequence[int]) -> pa.Array:
        """The cells of some columns, row after row."""
        starts = np.arange(len(self))[:, None] * len(self.names)
        return self.cells.take((starts + np.asarray(columns, dtype=np.int64)).ravel())

    def columns(self) -> list[pa.Array]:
        return [self.select([column]) for column in range(len(self.names))]

    def texts(self) -> list[str]:
        """What each row is known by."""
        if isinstance(self.source, list):
            return self.source
        return list(pc.binary_join_element_wise(*self.columns(), ",", null_handling="replace").to_pylist())

    def faulty(self) -> list[int]:
        """The positions of the rows that could not be split up."""
        return [row for row, line in enumerate(self.lines) if line in self.faults] if self.faults else []


@dataclass
class TableStream:
    """An open table, to be read once.

    Later batches may have more columns than earlier ones, always at the end.
    """

    name: str
    format: Format
    batches: Iterator[Rows]
    names: tuple[str, ...] | None = None  # None where each row names its own columns
    delimiter: str | None = None
    header: str | None = None  # as it came
    schema: pa.Schema | None = None
    notes: list[str] = field(default_factory=list)  # what the user should know of how it is read
    is_unverified: bool = False  # whether a checksum at its end may yet show that its rows were damaged
    share_read: Callable[[], float] | None = None  # None where the end is unknown

    def place(self, line: int) -> str:
        """Where a row is, for a message."""
        return f"{self.name}, {'row' if self.format == 'parquet' else 'line'} {line}"
