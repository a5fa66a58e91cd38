"""From rows to the arrays that a model takes, with what is wrong in them set aside."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evostream.io.base import Samples
from evostream.io.errors import InputError, listed
from evostream.io.fields import as_option
from evostream.io.formats import influx
from evostream.io.numerals import fitting_marks
from evostream.io.options import PLAIN_NUMBERS, SERIAL_DATES, TableOptions
from evostream.io.parsing.cells import Cells
from evostream.io.parsing.columns import IGNORED, ColumnChoice
from evostream.io.parsing.decimals import DecimalMark
from evostream.io.parsing.numbers import NumberReader
from evostream.io.parsing.stamps import from_serial, read_date, read_dates
from evostream.io.rows import Table, no_rows
from evostream.limits import HEAVIEST_WEIGHT, LIGHTEST_WEIGHT

# How a spreadsheet's last row starts when it sums the others.
TOTALS = pa.array(["total", "totals", "subtotal", "grand total", "sum"])
_CODE = re.compile(r"0|-?[1-9][0-9]{0,17}")


class SampleReader:
    """Iterates over a table's samples.

    A batch is cut where a row brings a new feature or settles the decimal mark, so that the result does not
    depend on how the rows arrived. What is ambiguous raises once the rows before it have been given.
    """

    def __init__(
        self,
        table: Table,
        options: TableOptions,
        known: Sequence[Hashable] = (),
        added: Sequence[Hashable] = (),
        warn: Callable[[str], None] = lambda note: None,
        strict: bool = False,
    ) -> None:
        self.table = table
        self.columns = ColumnChoice(table.name, options, known, added)
        self._options = options
        self._warn = warn
        self._strict = strict
        self._numbers = NumberReader(DecimalMark(options.decimal, table.delimiter), warn)
        self._series: dict[Hashable, tuple[str, ...]] = {}  # of an export from InfluxDB, by key
        pattern = options.time_format
        self._has_dates = None if pattern is None else pattern not in (SERIAL_DATES, PLAIN_NUMBERS)
        self._has_zones = "%z" in (pattern or "").lower()

    def __iter__(self) -> Iterator[Samples]:
        table, has_seen_row = self.table, False
        for note in table.notes:
            self._warn(note)
        if table.schema is not None:
            self.columns.meet(Cells(no_rows(table)).names)
            self.columns.require_named_columns()
        for rows in table.batches:
            has_seen_row |= len(rows.faulty()) < len(rows)
            yield from self._read(Cells(rows))
        if has_seen_row:
            self.columns.require_named_columns()
            self.columns.require_features()

    def no_samples(self) -> Samples:
        """An empty batch, from which an output can take its header."""
        rows = no_rows(self.table)
        return Samples(rows, np.empty(0, bool), (), np.empty((0, 0)), pending=self.columns.pending)

    def _read(self, cells: Cells) -> Iterator[Samples]:
        columns = self.columns
        columns.meet(cells.names)
        self._spoil_totals(cells)
        starts, earlier_faults = columns.observe(cells)
        if self.table.schema is not None and columns.is_settled:
            columns.require_features()
        whole = self._convert(cells, starts)
        stop, error = cells.fatal or (len(cells), None)
        for row, fault in earlier_faults:
            if row < stop and self._strict:
                stop, error = row, fault + self._cure()
            elif row < stop:
                self._warn(fault + self._cure())
        first_rows = np.array([starts.get(column, 0) for column in columns.features.values()])
        cuts = sorted(row for row in {0, *starts.values(), self._numbers.settled_at} if row < stop)
        for start, end in zip(cuts, [*cuts[1:], stop], strict=False):
            part = whole if end - start == len(whole) else whole[start:end]
            if start < max([*starts.values(), self._numbers.settled_at]):
                count = int((first_rows <= start).sum())
                part = dataclasses.replace(
                    part,
                    features=whole.features[:count],
                    values=part.values[:, :count],
                    pending=(*map(str, whole.features[count:]), *whole.pending),
                    decimal="." if start < self._numbers.settled_at else whole.decimal,
                )
            yield part
        if error:
            raise InputError(error)

    def _spoil_totals(self, cells: Cells) -> None:
        starts_with_name = 0 in (*self.columns.keys.values(), *self.columns.categories.values())
        if self.table.delimiter and self._options.features is None and not starts_with_name:
            is_total = pc.is_in(pc.ascii_lower(pc.utf8_trim(cells.columns[0], " :")), TOTALS)
            problem = "this looks like a row of totals. To use it as data, give --features."
            cells.spoil(is_total.to_numpy(zero_copy_only=False), problem)

    def _convert(self, cells: Cells, starts: dict[int, int]) -> Samples:
        options, columns = self._options, self.columns
        features = list(columns.features.values())
        if self._has_dates is None and "time" in columns.roles:
            self._settle_time(cells, columns.roles["time"])
        numeric = ["weight", "anomaly_label", *["time"] * (self._has_dates is False)]
        roles = {role: column for role, column in columns.roles.items() if role in numeric}
        numbers, bad = self._numbers.read(cells, [*features, *roles.values()], starts, columns.chosen)
        for row, column, problem in bad:
            if column in roles.values():
                cells.spoil(row, problem + ".")
            else:
                cells.report(row, problem + self._cure())
        by_role = dict(zip(roles, numbers[len(features) :], strict=True))
        values = np.ascontiguousarray(numbers[: len(features)].T)
        weights = stamps = keys = categories = clusters = None
        if options.weight is not None:
            weights = self._weights(cells, by_role.get("weight", np.full(len(cells), np.nan)))
        if options.time is not None:
            stamps = self._stamps(cells, by_role.get("time"))
        if options.by is not None:
            keys = self._keys(cells, options.by)
        if (labels := by_role.get("anomaly_label")) is not None:
            is_wrong = ~(np.isin(labels, (0, 1)) | np.isnan(labels))
            cells.spoil(is_wrong, f"the label in {options.anomaly_label!r} must be 0 or 1.")
        if "cluster_label" in columns.roles:
            clusters = cells.values([columns.roles["cluster_label"]]).to_numpy(zero_copy_only=False)
        has_value = ~np.isnan(values).all(axis=1)
        if options.categorical:
            texts = np.column_stack([cells.names_in(columns.categories.get(n)) for n in options.categorical])
            categories, has_value = _as_categories(texts), has_value | (texts != "").any(axis=1)
        if influx.is_export(columns.names):
            self._refuse_pooling(cells, keys)
        return Samples(
            rows=cells.rows,
            usable=has_value & ~cells.is_spoiled,
            features=tuple(columns.features),
            values=values,
            categories=categories,
            keys=keys,
            weights=weights,
            stamps=stamps,
            cluster_labels=clusters,
            anomaly_labels=labels,
            pending=columns.pending,
            faults=dict(sorted(cells.faults.items())),
            decimal=self._numbers.decimal.mark,
            has_zones=self._has_zones,
        )

    def _cure(self) -> str:
        how = "with --ignore" if self._options.features is None else "of --features"
        return f", or leave the column out {how}."

    def _weights(self, cells: Cells, weights: np.ndarray) -> np.ndarray:
        is_sound = (weights == 0) | ((weights >= LIGHTEST_WEIGHT) & (weights <= HEAVIEST_WEIGHT))
        limits = f"0, or from {LIGHTEST_WEIGHT:g} to {HEAVIEST_WEIGHT:g}"
        cells.spoil(~is_sound, f"the weight in {self._options.weight!r} must be {limits}.")
        return weights

    def _keys(self, cells: Cells, by: list[str]) -> np.ndarray:
        parts = [cells.names_in(self.columns.keys.get(name)) for name in by]
        problem = f"the key in {listed(map(repr, by))} is missing. Every row needs one."
        cells.spoil(np.all([part == "" for part in parts], axis=0), problem)
        return parts[0] if len(parts) == 1 else np.fromiter(zip(*parts, strict=True), object, len(cells))

    def _settle_time(self, cells: Cells, column: int) -> None:
        """The first stamp with a digit in it tells whether the stamps are dates or numbers."""
        texts = cells.values([column])
        if (row := pc.index(pc.match_substring_regex(texts, r"\pN"), True).as_py()) < 0:
            return
        text = texts[row].as_py()
        if moment := read_date(text):
            self._has_dates, self._has_zones = True, moment.tzinfo is not None
        elif len(text) == len("2025031710") and read_date(text + "00") and text.isdigit():
            cells.stop(
                row,
                f"{cells.cell(text, column)} could be a date and an hour, or a Unix time. "
                f"Say which with --time-format %Y%m%d%H or --time-format {PLAIN_NUMBERS}.",
            )
        elif fitting_marks(text):
            self._has_dates = False
        else:  # 01/02/2024 is in January or in February, and no later row could undo a wrong guess.
            cells.stop(row, self._no_date(cells, text, column))

    def _stamps(self, cells: Cells, numbers: np.ndarray | None) -> np.ndarray:
        pattern, column = self._options.time_format, self.columns.roles.get("time")
        kind = pa.null() if column is None else cells.columns[column].type
        if numbers is not None:
            stamps = from_serial(numbers) if pattern == SERIAL_DATES else numbers
            if pa.types.is_duration(kind):
                stamps = numbers / (np.timedelta64(1, "s") / np.timedelta64(1, kind.unit))
        elif self._has_dates and column is not None:
            is_typed = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
            stamps = read_dates(cells.columns[column] if is_typed else cells.values([column]), pattern)
            if np.isnat(stamps).any():
                texts = cells.values([column])
                for row in np.flatnonzero(np.isnat(stamps)).tolist():
                    if re.search(r"\d", text := texts[row].as_py() or ""):
                        cells.spoil(row, self._no_date(cells, text, column))
        else:
            stamps = np.full(len(cells), np.nan)
        cells.spoil(np.isnan(stamps), f"there is no time in {self._options.time!r}. Every row needs one.")
        return stamps

    def _no_date(self, cells: Cells, text: str, column: int) -> str:
        cell = cells.cell(text, column)
        if pattern := self._options.time_format:
            return f"{cell} does not fit {pattern!r}. Fix it, or check --time-format."
        is_ambiguous = re.match(r"\d\d?[-/.]\d\d?[-/.]\d", text)
        cause = "could have its day or its month first" if is_ambiguous else "is not a time in a known form"
        return f"{cell} {cause}. Give its form, such as --time-format '%d/%m/%Y %H:%M'."

    def _refuse_pooling(self, cells: Cells, keys: np.ndarray | None) -> None:
        """Stop at the first row of an export from InfluxDB that would put a second series into one model."""
        columns = self.columns
        others = (*influx.BOOKKEEPING, "_time", "_value") if "_value" in columns.names else columns.names
        used = {
            *columns.chosen,
            *columns.roles.values(),
            *columns.keys.values(),
            *columns.categories.values(),
        }
        tags = {
            name: cells.names_in(column)
            for column, name in enumerate(columns.names)
            if (name == "result" or name not in others)
            and column not in used
            and columns.reasons.get(column) not in (IGNORED, "no name")
        }
        for row, series in enumerate(zip(*tags.values(), strict=True)):
            if cells.is_spoiled[row] or not any(series):
                continue
            if (first := self._series.setdefault(None if keys is None else keys[row], series)) != series:
                parts = zip(tags, series, first, strict=True)
                names, new, old = zip(*(p for p in parts if p[0] != "result" or p[1] != p[2]), strict=True)
                cells.stop(
                    row,
                    f"this export goes on with another series ({listed(filter(None, new))} after "
                    f"{listed(filter(None, old))}), which one model would pool. Give each its own with "
                    f"--by {as_option([*columns.keys, *names])}, and a new --model if there is one.",
                )
                return


@np.vectorize(otypes=[object])
def _as_categories(text: str) -> str | int | None:
    """A code is a number, as it is for a model that got it in Python. 007 stays text."""
    return int(text) if _CODE.fullmatch(text) else text or None
