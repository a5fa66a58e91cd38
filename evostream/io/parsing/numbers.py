"""The numbers in some columns of a table, with their decimal mark and their units."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evostream.io.errors import quoted
from evostream.io.numerals import fitting_marks, holds_mark, read_plain_numbers, split_unit
from evostream.io.parsing.cells import Cells
from evostream.io.parsing.decimals import AmbiguousNumberError, DecimalMark
from evostream.limits import MAX_MAGNITUDE

_UNIT_CURE = "Export the values with no units (in Grafana, turn off Formatted data), or all in one."

# A row, a column, and what is wrong with that cell.
BadCell = tuple[int, int, str]


class NumberReader:
    def __init__(self, decimal: DecimalMark, warn: Callable[[str], None]) -> None:
        self.decimal = decimal
        self.settled_at = 0  # the row of the last batch that settled the decimal mark, if one did
        self._warn = warn
        self._first_numbers: dict[int, str] = {}  # of the columns that may have a unit

    def read(
        self, cells: Cells, columns: Sequence[int], starts: Mapping[int, int], with_units: Collection[int]
    ) -> tuple[np.ndarray, list[BadCell]]:
        """A row of values for each column, with NaN before the column's start and for each bad cell."""
        self.settled_at = 0
        values, bad = np.empty((len(columns), len(cells))), list[BadCell]()
        is_text = np.array([not _is_numeric(cells.columns[column].type) for column in columns], bool)
        for at in np.flatnonzero(~is_text).tolist():
            values[at] = cells.columns[columns[at]].cast(pa.float64(), safe=False).to_numpy(False)
        if texts := [column for column, is_one in zip(columns, is_text, strict=True) if is_one]:
            values[is_text] = self._read_texts(cells, texts, starts, with_units, bad).reshape(len(texts), -1)
        for at, row in np.argwhere(np.abs(values) > MAX_MAGNITUDE).tolist():
            cell = cells.cell(f"{values[at, row]:g}", columns[at])
            bad.append(
                (row, columns[at], f"{cell} is beyond the limit of ±{MAX_MAGNITUDE:g}. Empty the cell")
            )
            values[at, row] = np.nan
        return values, sorted(bad)

    def _read_texts(
        self,
        cells: Cells,
        columns: list[int],
        starts: Mapping[int, int],
        with_units: Collection[int],
        bad: list[BadCell],
    ) -> np.ndarray:
        named = [
            at for at, column in enumerate(columns) if column in with_units and self._may_have_unit(column)
        ]
        if self.decimal.known == "." and not (starts or named or cells.faults):
            with suppress(pa.ArrowInvalid):
                values = cells.texts(columns).cast(pa.float64()).to_numpy(zero_copy_only=False)
                if np.isfinite(values).all():
                    return values
        texts = cells.values(columns)
        if any(starts.values()):
            is_early = np.arange(len(cells)) < np.array([[starts.get(column, 0)] for column in columns])
            texts = pc.if_else(is_early.ravel(), None, texts)
        if named:
            texts = self._without_units(cells, texts, columns, named)
        if not self.decimal.known:
            self._settle(cells, texts)
        values, others = read_plain_numbers(texts, self.decimal.mark)
        for position, text in zip(others.tolist(), texts.take(others).to_pylist(), strict=True):
            row, column = position % len(cells), columns[position // len(cells)]
            try:
                if (value := self.decimal.read(text)) is None:
                    bad.append((row, column, f"{cells.cell(text, column)} {why_no_number(text)}"))
                else:
                    values[position] = value
            except AmbiguousNumberError as error:
                cells.stop(row, str(error))
        return values

    def _settle(self, cells: Cells, texts: pa.Array) -> None:
        for row in np.flatnonzero(holds_mark(texts).reshape(-1, len(cells)).any(axis=0)).tolist():
            try:
                note = self.decimal.settle(filter(None, texts[row :: len(cells)].to_pylist()))
            except AmbiguousNumberError as error:
                cells.stop(row, str(error))
                return
            if note:
                self._warn(note)
            if self.decimal.known:
                self.settled_at = row
                return

    def _may_have_unit(self, column: int) -> bool:
        return self._first_numbers.get(column) != ""

    def _without_units(self, cells: Cells, texts: pa.Array, columns: list[int], named: list[int]) -> pa.Array:
        """A column's first number settles its unit."""
        grid = texts.to_numpy(zero_copy_only=False).reshape(len(columns), -1)
        for at in named:
            for row, text in enumerate(grid[at]):
                number, unit = split_unit(text or "")
                if not fitting_marks(number):
                    continue
                if not (first := self._first_numbers.setdefault(columns[at], text if unit else "")):
                    break
                if unit != split_unit(first)[1]:
                    cell = cells.cell(text, columns[at])
                    cells.stop(row, f"{cell} has another unit than {quoted(first)}. {_UNIT_CURE}")
                grid[at, row] = number
        return pa.array(grid.ravel(), pa.string())


def why_no_number(text: str) -> str:
    if fitting_marks(text):
        return "has the wrong decimal mark. Fix it, check --decimal"
    if split_unit(text)[1]:
        return "has a unit, which the column's other numbers lack. Export them all without"
    return "is not a number. Fix it"


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)
