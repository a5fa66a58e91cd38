"""From rows of text to the arrays that a model takes, with the bad rows set aside."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evostream.io.columns import ColumnChoice
from evostream.io.decimals import AmbiguousNumberError, DecimalMark
from evostream.io.errors import InputError, listed, quoted
from evostream.io.influx import SeriesCheck
from evostream.io.numerals import (
    fitting_marks,
    holds_mark,
    read_number,
    read_plain_numbers,
    without_missing,
)
from evostream.io.options import TableOptions
from evostream.io.stamps import read_date, read_dates
from evostream.io.table import Rows, TableStream
from evostream.io.units import UNIT_CURE, Units, split_unit
from evostream.limits import HEAVIEST_WEIGHT, LIGHTEST_WEIGHT, MAX_MAGNITUDE

# How a spreadsheet's last row starts when it sums the others.
TOTALS = ("total", "totals", "subtotal", "grand total", "sum")
_CODE = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Fault(NamedTuple):
    message: str
    is_fatal: bool = False


@dataclass(frozen=True)
class Samples:
    """Rows and the numbers in them. Each array has an entry for every row, but only the usable ones hold."""

    rows: Rows
    usable: np.ndarray
    features: tuple[Hashable, ...]
    pending: tuple[str, ...]  # the columns that may well become features later
    values: np.ndarray  # (rows, features), NaN where missing
    categories: np.ndarray  # (rows, categorical columns), None where missing
    keys: np.ndarray | None  # texts, or tuples of them where several columns make the key
    weights: np.ndarray | None
    stamps: np.ndarray | None
    cluster_labels: np.ndarray | None  # texts, None where missing
    anomaly_labels: np.ndarray | None  # 0, 1 or NaN
    faults: dict[int, str]  # row -> where it is and what is wrong
    decimal: str
    has_zones: bool  # whether the dates came with a zone

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def learned(self) -> np.ndarray:
        """The rows that add to a model's count of samples."""
        return self.usable if self.weights is None else self.usable & (self.weights > 0)

    def __getitem__(self, span: slice) -> Samples:
        start, stop, _ = span.indices(len(self))
        arrays: dict[str, Any] = {
            name: value[span] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        faults = {row - start: message for row, message in self.faults.items() if start <= row < stop}
        return dataclasses.replace(self, rows=self.rows[span], faults=faults, **arrays)


class SampleReader:
    """Iterates over a table's samples.

    A batch is cut wherever a row settles something, such as a new feature or the decimal mark, so the
    result does not depend on how the rows arrived. With `strict`, the first bad row raises `InputError`
    once the rows before it have been given. `ColumnChoice` explains the rest.
    """

    def __init__(
        self,
        table: TableStream,
        options: TableOptions,
        *,
        known: Sequence[Hashable] = (),
        from_earlier_files: Sequence[Hashable] = (),
        strict: bool = False,
        notify: Callable[[str], None] = lambda note: None,
    ) -> None:
        self.table = table
        self.columns = ColumnChoice(table, options, known, from_earlier_files)
        self._options = options
        self._strict = strict
        self._notify = notify
        self._decimal = DecimalMark(options.decimal, table.delimiter)
        self._units = Units()
        self._series = SeriesCheck()
        self._time_is_dates = True if options.time_format else None
        self._has_zones = "%z" in (options.time_format or "")
        self._has_seen_row = False
        self._has_seen_number = False

    def __iter__(self) -> Iterator[Samples]:
        for note in self.table.notes:
            self._notify(note)
        for rows in self.table.batches:
            self.columns.meet(rows.names)
            yield from self._read_batch(rows)
        if self._has_seen_row:
            self.columns.require_named_columns()
            self.columns.require_features()

    def _read_batch(self, rows: Rows) -> Iterator[Samples]:
        faults = self._whole_row_faults(rows)
        cells = without_missing(rows.cells)
        if faults:
            cells = pc.if_else(
                np.isin(np.arange(len(rows)), list(faults)).repeat(len(rows.names)), None, cells
            )
        self._has_seen_row |= len(rows.faulty()) < len(rows)
        cells, other_units = self._units.strip(dataclasses.replace(rows, cells=cells), self.columns.chosen)
        faults |= {row: Fault(message, is_fatal=True) for row, message in other_units.items()}
        tidy = dataclasses.replace(rows, cells=cells)
        keys = list(self.columns.keys.values())
        if (tags := self.columns.tags) and (pooled := self._series.first_pooled(tidy, tags, keys)):
            faults[pooled[0]] = Fault(pooled[1], is_fatal=True)
        shape = len(rows), len(rows.names)
        present = cells.is_valid().to_numpy(zero_copy_only=False).reshape(shape)
        marked = None if self._decimal.known else holds_mark(cells).reshape(shape)
        start = 0
        while start < len(rows):
            self._settle(tidy[start : start + 1])
            stop = start + 1 + self._count_settled(present[start + 1 :], marked, start + 1)
            own = {row - start: fault for row, fault in faults.items() if start <= row < stop}
            samples = self._convert(rows[start:stop], tidy[start:stop], own)
            self._has_seen_number |= bool(present[start:stop, list(self.columns.features.values())].any())
            fatal = min((row for row, fault in own.items() if fault.is_fatal or self._strict), default=None)
            if fatal != 0:
                yield samples[:fatal]
            if fatal is not None:
                raise InputError(samples.faults[fatal])
            start = stop

    def _whole_row_faults(self, rows: Rows) -> dict[int, Fault]:
        faults = {row: Fault(rows.faults[rows.lines[row]]) for row in rows.faulty()}
        starts_with_name = 0 in (*self.columns.keys.values(), *self.columns.categories.values())
        if self.table.delimiter and self._options.features is None and not starts_with_name:
            openings = pc.ascii_lower(pc.utf8_trim(rows.select([0]), " :"))
            for row in pc.indices_nonzero(pc.is_in(openings, pa.array(TOTALS))).to_pylist():
                faults[row] = Fault("this looks like a row of totals. To use it as data, give --features.")
        return faults

    def _numeric_columns(self) -> list[int]:
        roles = ("weight",) if self._time_is_dates else ("weight", "time")
        others = [column for role, column in self.columns.roles.items() if role in roles]
        return [*self.columns.features.values(), *self.columns.undecided, *others]

    def _count_settled(self, present: np.ndarray, marked: np.ndarray | None, start: int) -> int:
        """How many rows come before the next one that `_settle` could learn from."""
        open_columns = list(self.columns.undecided)
        if self._time_is_dates is None and "time" in self.columns.roles:
            open_columns.append(self.columns.roles["time"])
        telling = present[:, open_columns].any(axis=1)
        if marked is not None and not self._decimal.known:
            telling |= marked[start:, self._numeric_columns()].any(axis=1)
        return int(telling.argmax()) if telling.any() else len(present)

    def _settle(self, row: Rows) -> None:
        """Decide what one row can: the decimal mark, the kinds of columns and the kind of time."""
        texts = row.cells.to_pylist()
        line = row.lines[0]
        try:
            note = self._decimal.settle(texts[column] for column in self._numeric_columns() if texts[column])
        except AmbiguousNumberError as error:
            raise InputError(f"{self.table.place(line)}: {error}") from None
        if note:
            self._notify(note)
        is_first = not self._has_seen_number
        for column in [column for column in self.columns.undecided if texts[column]]:
            is_number = self._is_number(texts[column])
            self._has_seen_number |= is_number
            if earlier := self.columns.observe(column, line, texts[column], is_number, is_first):
                self._report_first_value(column, *earlier)
        if self.table.names is not None and not self.columns.undecided:
            self.columns.require_features()
        if self._time_is_dates is None and "time" in self.columns.roles:
            self._settle_time(texts[self.columns.roles["time"]], line)

    def _is_number(self, text: str) -> bool:
        return read_number(text, self._decimal.mark_in(text)) is not None

    def _report_first_value(self, column: int, line: int, text: str) -> None:
        message = f"{self.table.place(line)}: {self._not_a_number(text, column)}"
        if self._strict:
            raise InputError(message)
        self._notify(f"{message} It was taken as missing.")

    def _settle_time(self, text: str | None, line: int) -> None:
        if text is None:
            return
        if self._is_number(text):
            self._time_is_dates = False
        elif read_date(text, None) is not None:
            self._time_is_dates = True
            self._has_zones = datetime.fromisoformat(text).tzinfo is not None
        elif any(character.isdigit() for character in text):
            # 01/02/2024 is in January or in February, and no later row could undo a wrong guess.
            raise InputError(f"{self.table.place(line)}: {self._not_a_date(text)}")

    def _convert(self, rows: Rows, tidy: Rows, faults: dict[int, Fault]) -> Samples:
        """Read rows in which nothing is left to settle, adding to their faults."""
        values = self._numbers(tidy, list(self.columns.features.values()), faults)
        weights, stamps = self._weights(tidy, faults), self._stamps(tidy, faults)
        keys = self._keys(rows, faults)
        cluster_labels, anomaly_labels = self._labels(tidy, faults)
        categories = self._categories(rows)
        usable = ~np.isnan(values).all(axis=1) | (categories != None).any(axis=1)  # noqa: E711
        usable[list(faults)] = False
        return Samples(
            rows=rows,
            usable=usable,
            features=tuple(self.columns.features),
            pending=self.columns.pending,
            values=values,
            categories=categories,
            keys=keys,
            weights=weights,
            stamps=stamps,
            cluster_labels=cluster_labels,
            anomaly_labels=anomaly_labels,
            faults={
                row: f"{self.table.place(rows.lines[row])}: {faults[row].message}" for row in sorted(faults)
            },
            decimal=self._decimal.mark,
            has_zones=self._has_zones,
        )

    def _numbers(self, rows: Rows, columns: list[int], faults: dict[int, Fault]) -> np.ndarray:
        cells = rows.select(columns)
        values, others = read_plain_numbers(cells, self._decimal.mark)
        others = np.union1d(others, np.flatnonzero(np.abs(values) > MAX_MAGNITUDE))
        for position, text in zip(others.tolist(), cells.take(others).to_pylist(), strict=True):
            row, column = position // len(columns), columns[position % len(columns)]
            try:
                value = self._decimal.read(text)
            except AmbiguousNumberError as error:
                faults[row] = Fault(str(error), is_fatal=True)
                continue
            if value is None:
                faults.setdefault(row, Fault(self._not_a_number(text, column)))
            elif abs(value) > MAX_MAGNITUDE:
                message = (
                    f"is beyond the limit of ±{MAX_MAGNITUDE:g}. Leave the cell empty if it has no value."
                )
                faults.setdefault(row, Fault(f"{self._cell(text, column)} {message}"))
            else:
                values[position] = value
        return values.reshape(len(rows), len(columns))

    def _role_numbers(self, role: str, rows: Rows, faults: dict[int, Fault]) -> np.ndarray:
        if role not in self.columns.roles:
            return np.full(len(rows), np.nan)
        return self._numbers(rows, [self.columns.roles[role]], faults)[:, 0]

    def _texts(self, rows: Rows, column: int | None) -> np.ndarray:
        """Trimmed cells, of which only the empty are missing: a region may well be called NA."""
        cells = pa.nulls(len(rows), pa.string()) if column is None else rows.select([column])
        return np.asarray(pc.utf8_trim_whitespace(cells).fill_null("").to_numpy(zero_copy_only=False))

    def _keys(self, rows: Rows, faults: dict[int, Fault]) -> np.ndarray | None:
        if self._options.by is None:
            return None
        parts = [self._texts(rows, self.columns.keys.get(name)) for name in self._options.by]
        message = f"the key in {listed(map(repr, self._options.by))} is missing. Every row needs one."
        _mark_bad(np.all([part == "" for part in parts], axis=0), message, faults)
        return parts[0] if len(parts) == 1 else np.fromiter(zip(*parts, strict=True), object, len(rows))

    def _categories(self, rows: Rows) -> np.ndarray:
        names = self._options.categorical or ()
        categories = np.empty((len(rows), len(names)), object)
        for place, name in enumerate(names):
            categories[:, place] = list(
                map(_as_category, self._texts(rows, self.columns.categories.get(name)))
            )
        return categories

    def _weights(self, rows: Rows, faults: dict[int, Fault]) -> np.ndarray | None:
        if self._options.weight is None:
            return None
        weights = self._role_numbers("weight", rows, faults)
        demand = f"the weight in {self._options.weight!r} must be"
        _mark_bad(~(weights >= 0), f"{demand} 0 or more.", faults)
        is_extreme = (weights > HEAVIEST_WEIGHT) | ((weights > 0) & (weights < LIGHTEST_WEIGHT))
        _mark_bad(is_extreme, f"{demand} 0, or from {LIGHTEST_WEIGHT:g} to {HEAVIEST_WEIGHT:g}.", faults)
        return weights

    def _stamps(self, rows: Rows, faults: dict[int, Fault]) -> np.ndarray | None:
        if self._options.time is None:
            return None
        if self._time_is_dates and "time" in self.columns.roles:
            cells = rows.select([self.columns.roles["time"]])
            stamps = read_dates(cells, self._options.time_format)
            for row in np.flatnonzero(np.isnat(stamps)).tolist():
                if text := cells[row].as_py():
                    faults.setdefault(row, Fault(self._not_a_date(text)))
        else:
            stamps = self._role_numbers("time", rows, faults)
        _mark_bad(
            np.isnan(stamps), f"the time in {self._options.time!r} is missing. Every row needs one.", faults
        )
        return stamps

    def _labels(self, rows: Rows, faults: dict[int, Fault]) -> tuple[np.ndarray | None, np.ndarray | None]:
        clusters = anomalies = None
        if "cluster_label" in self.columns.roles:
            clusters = rows.select([self.columns.roles["cluster_label"]]).to_numpy(zero_copy_only=False)
        if "anomaly_label" in self.columns.roles:
            anomalies = self._role_numbers("anomaly_label", rows, faults)
            is_wrong = ~(np.isin(anomalies, (0, 1)) | np.isnan(anomalies))
            _mark_bad(is_wrong, f"the label in {self._options.anomaly_label!r} must be 0 or 1.", faults)
        return clusters, anomalies

    def _cell(self, text: str, column: int) -> str:
        return f"{quoted(text)} in column {quoted(self.columns.names[column])}"

    def _not_a_number(self, text: str, column: int) -> str:
        if fitting_marks(text):
            return f"{self._cell(text, column)} has the wrong decimal mark. Fix it, or check --decimal."
        if split_unit(text)[1]:
            return (
                f"{self._cell(text, column)} has a unit, which the column's other numbers lack. {UNIT_CURE}"
            )
        how = "with --ignore" if self._options.features is None else "of --features"
        cure = f", or leave the column out {how}" if column in self.columns.features.values() else ""
        return f"{self._cell(text, column)} is not a number. Fix it{cure}."

    def _not_a_date(self, text: str) -> str:
        cell = self._cell(text, self.columns.roles["time"])
        if pattern := self._options.time_format:
            return f"{cell} does not fit {pattern!r}. Fix it, or check --time-format."
        return f"{cell} is not an ISO 8601 time. Give its form with --time-format, such as '%d/%m/%Y %H:%M'."


def _as_category(text: str) -> str | int | None:
    """A code is a number, as it is for a model that got it in Python. 007 stays text."""
    return int(text) if _CODE.fullmatch(text) else text or None


def _mark_bad(is_bad: np.ndarray, message: str, faults: dict[int, Fault]) -> None:
    for row in np.flatnonzero(is_bad).tolist():
        faults.setdefault(row, Fault(message))
