"""The cells of one batch, and what is wrong with them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evostream.io.arrow import texts_of
from evostream.io.errors import quoted
from evostream.io.numerals import without_missing
from evostream.io.rows import Rows


class Cells:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.names, self.columns = rows.flat
        self.faults: dict[int, str] = {}
        self.is_spoiled = np.zeros(len(rows), bool)
        self.fatal: tuple[int, str] | None = None  # the first row at which reading cannot go on
        for row in rows.faulty():
            self.spoil(row, rows.faults[rows.lines[row]])

    def __len__(self) -> int:
        return len(self.rows)

    def texts(self, columns: Sequence[int]) -> pa.Array:
        """Column after column, so that a wide table takes no more calls than a narrow one."""
        return pa.concat_arrays([pa.nulls(0, pa.string()), *(_as_typed(self.columns[at]) for at in columns)])

    def values(self, columns: Sequence[int]) -> pa.Array:
        """The same, trimmed, and with null where a value is missing or its row is spoiled."""
        texts = without_missing(self.texts(columns))
        return pc.if_else(np.tile(self.is_spoiled, len(columns)), None, texts) if self.faults else texts

    def names_in(self, column: int | None) -> np.ndarray:
        """Trimmed texts, of which only the empty are missing: a region may well be called NA."""
        if column is None:
            return np.full(len(self), "", object)
        return pc.utf8_trim_whitespace(self.texts([column])).fill_null("").to_numpy(zero_copy_only=False)

    def cell(self, text: str, column: int) -> str:
        return f"{quoted(text)} in column {quoted(self.names[column].strip())}"

    def report(self, row: int, problem: str) -> None:
        """Of a cell that counts as missing."""
        self.faults[row] = "\n".join(filter(None, [self.faults.get(row), self._placed(row, problem)]))

    def spoil(self, rows: int | np.ndarray, problem: str) -> None:
        """Of a row, or a mask of rows, that the model cannot have."""
        for row in np.flatnonzero(rows).tolist() if isinstance(rows, np.ndarray) else [rows]:
            if not self.is_spoiled[row]:
                self.is_spoiled[row] = True
                self.report(row, problem)

    def stop(self, row: int, problem: str) -> None:
        if self.fatal is None or row < self.fatal[0]:
            self.fatal = row, self._placed(row, problem)

    def _placed(self, row: int, problem: str) -> str:
        return f"{self.rows.table.place(self.rows.lines[row])}: {problem}"


def _as_typed(column: pa.Array) -> pa.Array:
    """As text. One missing value makes pandas store a column of codes as floats, which they are not."""
    if not isinstance(column, pa.DoubleArray):
        return texts_of(column)
    values = column.to_numpy(zero_copy_only=False)
    is_whole = (np.abs(values) < 2**53) & (values == np.floor(values))
    wholes = pa.array(np.where(is_whole, values, 0).astype(np.int64), mask=~is_whole)
    return pc.coalesce(texts_of(wholes), texts_of(pa.array(values, from_pandas=True)))
