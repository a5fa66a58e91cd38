"""Numbers that carry their unit, as dashboards export them: `21.0 °C`, `45.1%` or `$5`."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from evostream.io.errors import quoted
from evostream.io.numerals import fitting_marks
from evostream.io.table import Rows

_WITH_UNIT = re.compile(
    r"(?P<sign>[-+\u2212]?)(?P<currency>[$€£¥]?)\s?(?P<number>[-+\u2212]?\d(?:[\d.,'\s]*\d)?(?:[eE][-+]?\d+)?)"
    r"(?P<unit>\s(?:[^\W\d]|[%‰°$€£¥])\S{0,11}|(?:[^\W\d]|[%‰°$€£¥])[^\d\s]{0,11})?"
)
UNIT_CURE = "Export the values with no units (in Grafana, turn off Formatted data), or all in one."


def split_unit(text: str) -> tuple[str, str]:
    """The number in a trimmed text and its unit, or the whole text and no unit.

    >>> split_unit("21.0 °C"), split_unit("-$5"), split_unit("1e3"), split_unit("12 Main Street")
    (('21.0', '°C'), ('-5', '$'), ('1e3', ''), ('12 Main Street', ''))
    """
    match = _WITH_UNIT.fullmatch(text)
    if match is None or not fitting_marks(match["sign"] + match["number"]):
        return text, ""
    return match["sign"] + match["number"], match["currency"] + (match["unit"] or "").strip()


class Units:
    """The unit of some columns, each settled by its first number."""

    def __init__(self) -> None:
        self._settled: set[int] = set()
        self._firsts: dict[int, str] = {}  # the first number of each column that has a unit

    def strip(self, rows: Rows, columns: Iterable[int]) -> tuple[pa.Array, dict[int, str]]:
        """The cells of trimmed rows without those columns' units, and the rows that have another unit."""
        unsettled = [column for column in columns if column not in self._settled]
        if unsettled:
            self._settle(rows, unsettled)
        if not self._firsts:
            return rows.cells, {}
        cells = rows.cells.to_numpy(zero_copy_only=False).reshape(len(rows), -1)
        faults: dict[int, str] = {}
        for column, first in self._firsts.items():
            wanted = split_unit(first)[1]
            for row, text in enumerate(cells[:, column]):
                number, unit = split_unit(text or "")
                if unit == wanted:
                    cells[row, column] = number
                elif fitting_marks(number):
                    place = f"{quoted(text)} in column {quoted(rows.names[column])}"
                    faults.setdefault(row, f"{place} has another unit than {quoted(first)}. {UNIT_CURE}")
        return pa.array(cells.ravel(), pa.string()), faults

    def _settle(self, rows: Rows, columns: list[int]) -> None:
        cells = rows.select(columns)
        present = cells.is_valid().to_numpy(zero_copy_only=False).reshape(len(rows), -1)
        for position, column in enumerate(columns):
            for row in np.flatnonzero(present[:, position]):
                text = cells[row * len(columns) + position].as_py()
                number, unit = split_unit(text)
                if fitting_marks(number):
                    self._settled.add(column)
                    if unit:
                        self._firsts[column] = text
                    break
