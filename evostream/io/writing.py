"""Giving rows back with their answers added."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evostream.io.columns import CLASH_PREFIX, tidy_name
from evostream.io.destination import Destination, Layout, Written
from evostream.io.errors import UsageError, quoted
from evostream.io.fields import join_fields, join_rows
from evostream.io.options import Format
from evostream.io.parquet import as_stored, python_values
from evostream.io.reading import FORMAT_OF_SUFFIX, format_suffix
from evostream.io.records import UNREADABLE
from evostream.io.samples import Samples
from evostream.io.table import Rows, TableStream

# The columns to add, by name, each with an entry for every usable row. Texts are objects.
Added = Mapping[str, np.ndarray]

# Parquet keeps an index entry in memory for each row group, so a pipe's single rows are gathered first.
ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_BATCHES = 10_000
# Lines that are no JSON objects may wait for one that names the columns. More than these are no JSON at all.
MAX_HELD_ROWS = 1000

# A file of plain rows under such a name would open nowhere, or would take the place of a model.
_FOREIGN_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".evo")


def answer_names(answers: Iterable[str], taken: Iterable[str]) -> list[str]:
    """The names of the added columns, kept clear of the user's own.

    >>> answer_names(["cluster", "score"], ["cpu", "Score"])
    ['cluster', 'evostream_score']
    """
    folded = {name.strip().casefold() for name in taken}
    names = []
    for name in answers:
        while name.casefold() in folded:
            name = CLASH_PREFIX + name
        names.append(name)
    return names


def output_format(path: Path | None, table: TableStream) -> Format:
    """The format that a path asks for, else the input's own, with CSV for Parquet on standard output."""
    if path is None:
        return "csv" if table.format == "parquet" else table.format
    if (suffix := format_suffix(path)) in _FOREIGN_SUFFIXES:
        raise UsageError(
            f"Cannot write rows as {suffix}. End the output's name in .csv, .tsv, .jsonl or .parquet, "
            "with .gz to compress it."
        )
    return FORMAT_OF_SUFFIX.get(suffix, table.format)


class Writer:
    """Writes each batch through at once, Parquet excepted. A file is created at the first write.

    To put several tables in one output, set `table` to each in turn. The first decides the columns.
    `blank` has the added columns of an output that gets no rows.
    """

    _needs_names = True  # before the first row
    _layout: Layout

    def __init__(self, table: TableStream, destination: Destination, format: Format, blank: Added) -> None:
        self.table = table
        self._destination = destination
        self._format = format
        self._blank = blank
        self._is_open = False
        self._held: list[Rows] = []

    @property
    def is_behind(self) -> bool:
        """Whether a crash now would lose rows that it was given."""
        return bool(self._held)

    def write(self, samples: Samples, answers: Added) -> None:
        rows = as_stored(samples.rows)
        if self._needs_names and not (self._is_open or self._destination.earlier or rows.names):
            self._held.append(rows)
            if sum(map(len, self._held)) > MAX_HELD_ROWS:
                self.finish()
            return
        self._open(rows.names, samples.decimal, answers)
        self._write(rows, self._spread(answers, samples.usable))

    def finish(self) -> None:
        """Write the header of a table that had no rows, or none with columns."""
        names = self.table.schema.names if self.table.schema else self.table.names or ()
        self._open((UNREADABLE,) if self._held else tuple(names), ".", self._blank)

    def written(self) -> Written | None:
        """Put a file on the disk, and say how far it has got. None for a stream or a device."""
        if not (self._is_open and self._destination.path and self._destination.path.is_file()):
            return self._destination.earlier
        return Written(self._layout, *self._destination.sync())

    def end(self) -> None:
        """Write what the format has last. After this, `is_behind` is false."""
        if self._held:
            self.finish()

    def close(self) -> None:
        self._destination.close(is_whole=not self.is_behind)

    def _open(self, names: tuple[str, ...], decimal: str, answers: Added) -> None:
        if self._is_open:
            return
        if earlier := self._destination.earlier:
            self._layout = earlier.layout
        else:
            own = self.table.delimiter if self._format == self.table.format else None
            delimiter = own or ("\t" if self._format == "tsv" else ",")
            # A spreadsheet that writes 1,5 would take the point in a score for a thousands mark.
            self._layout = Layout(self._format, delimiter, decimal == "," != delimiter, names, tuple(answers))
        self._destination.open()
        self._is_open = True
        self._begin(answers)
        for rows in self._held:
            self._write(rows, self._spread(answers, np.zeros(len(rows), bool)))
        self._held = []

    def _spread(self, answers: Added, usable: np.ndarray) -> dict[str, pa.Array]:
        """The added columns with a cell for every row, which is null where there is no answer."""
        positions = pa.array(np.cumsum(usable) - 1, mask=~usable)
        return {
            name: _as_cells(answers[name]).take(positions) if name in answers else pa.nulls(len(usable))
            for name in (self._layout.added if self._needs_names else answers)
        }

    def _begin(self, answers: Added) -> None:
        pass

    def _write(self, rows: Rows, answers: dict[str, pa.Array]) -> None:
        raise NotImplementedError

    def _write_lines(self, lines: Iterable[str]) -> None:
        self._destination.write_text("\n".join(lines) + "\n")

    def _aligned(self, rows: Rows, columns: list[pa.Array]) -> list[pa.Array]:
        """The columns of some rows in the output's order, for a format that cannot add one later."""
        is_keyed = self.table.names is None or not rows.names
        cure = "End the output's name in .jsonl" + ("." if is_keyed else ", or give --output a folder.")
        if rows.names == self._layout.names and not (is_keyed and rows.faults):
            return columns
        found = dict(zip(_keys(rows.names), zip(rows.names, columns, strict=True), strict=True))
        aligned = [
            found.pop(key, ("", pa.nulls(len(rows), pa.string())))[1] for key in _keys(self._layout.names)
        ]
        for name, _ in found.values():
            place = self.table.place(rows.lines[0])
            raise UsageError(f"{place}: the output began with no column {quoted(name)}. {cure}")
        if is_keyed and rows.faults:
            # Like the surplus fields of a CSV row, a line with no columns of its own goes in the last.
            lines = zip(rows.lines, cast(list[str], rows.source), strict=True)
            kept = [json.loads(text)[UNREADABLE] if line in rows.faults else None for line, text in lines]
            aligned[-1] = pc.coalesce(pa.array(kept, pa.string()), aligned[-1])
        return aligned


class DelimitedWriter(Writer):
    def _begin(self, answers: Added) -> None:
        if self._destination.earlier:
            return
        names, delimiter = self._layout.names, self._layout.delimiter
        if self.table.delimiter == delimiter:
            header = cast(str, self.table.header)
        else:
            [header] = self._joined([pa.array([name]) for name in names or [""]]).to_pylist()
        added = _defused(pa.array(answer_names(answers, names)))
        self._write_lines([header + delimiter + join_fields(added.to_pylist(), delimiter)])

    def _write(self, rows: Rows, answers: dict[str, pa.Array]) -> None:
        delimiter = self._layout.delimiter
        if self.table.delimiter == delimiter and rows.names == self._layout.names:
            texts = pa.array(rows.source, pa.string())
        else:
            texts = self._joined(self._aligned(rows, rows.columns()))
        fields = map(self._fields, answers.values())
        lines = pc.binary_join_element_wise(texts, *fields, delimiter, null_handling="replace")
        self._write_lines(lines.to_pylist())

    def _fields(self, answers: pa.Array) -> pa.Array:
        if pa.types.is_string(answers.type):
            rows = zip(_defused(answers).to_pylist())
            return pa.array(join_rows(rows, self._layout.delimiter), pa.string())
        texts = (answers.cast(pa.int8()) if pa.types.is_boolean(answers.type) else answers).cast(pa.string())
        return pc.replace_substring(texts, ".", ",") if self._layout.has_decimal_commas else texts

    def _joined(self, columns: list[pa.Array]) -> pa.Array:
        """The text of each row."""
        if self.table.delimiter is None:
            columns = list(map(_defused, columns))
        rows = zip(*(cells.to_pylist() for cells in columns), strict=True)
        return pa.array(join_rows(rows, self._layout.delimiter), pa.string())


class JsonLinesWriter(Writer):
    _needs_names = False

    def _write(self, rows: Rows, answers: dict[str, pa.Array]) -> None:
        names = answer_names(answers, (name.partition(".")[0] for name in rows.names))
        members = (
            pc.binary_join_element_wise(_as_json(name), _json_texts(cells), ": ")
            for name, cells in zip(names, answers.values(), strict=True)
        )
        added = pc.binary_join_element_wise(*members, ", ").to_pylist()
        self._write_lines(
            f"{_left_open(text)}{more}}}" for text, more in zip(self._objects(rows), added, strict=True)
        )

    def _objects(self, rows: Rows) -> Sequence[str]:
        if self.table.format == "jsonl":
            return cast(list[str], rows.source)
        if isinstance(rows.source, pa.RecordBatch):
            values: Iterable[Sequence[Any]] = zip(*map(python_values, rows.source.columns), strict=True)
        else:
            values = zip(*(column.to_pylist() for column in rows.columns()), strict=True)
        keys = _distinct(rows.names)
        return [_as_json(dict(zip(keys, row, strict=True))) for row in values]


class ParquetWriter(Writer):
    _file: pq.ParquetWriter | None = None
    _is_ended = False

    @property
    def is_behind(self) -> bool:
        """No row can be read before the index at the end is written."""
        return bool(self._held) or (self._is_open and not self._is_ended)

    def written(self) -> Written | None:
        written = super().written()
        return Written(self._layout, self._rows) if written and self._is_open else written

    def end(self) -> None:
        super().end()
        if self._file is not None:
            with self._file:
                self._end_group()
            self._is_ended = True

    def _begin(self, answers: Added) -> None:
        self._group: list[pa.RecordBatch] = []
        self._group_bytes = self._rows = 0
        if earlier := self._destination.earlier:
            with self._destination.earlier_parquet() as old:
                file = pq.ParquetWriter(self._destination.stream, old.schema_arrow)
                for group in range(old.num_row_groups):
                    if len(rows := old.read_row_group(group)[: earlier.size - self._rows]):
                        file.write_table(rows)
                    self._rows += len(rows)
        else:
            names = self._layout.names
            schema = self.table.schema or pa.schema([(name, pa.string()) for name in _distinct(names)])
            for name, values in zip(answer_names(answers, names), answers.values(), strict=True):
                schema = schema.append(pa.field(name, _as_cells(values).type))
            file = pq.ParquetWriter(self._destination.stream, schema)
        self._file, self._schema = file, file.schema

    def _write(self, rows: Rows, answers: dict[str, pa.Array]) -> None:
        is_typed = isinstance(rows.source, pa.RecordBatch)
        columns = self._aligned(
            rows, cast(pa.RecordBatch, rows.source).columns if is_typed else rows.columns()
        )
        try:
            self._group.append(pa.record_batch([*columns, *answers.values()], schema=self._schema))
        except pa.ArrowException as error:
            raise UsageError(
                f"{self.table.name} does not fit the column types of the first file ({error}). "
                "Give --output a folder."
            ) from None
        self._rows += len(rows)
        self._group_bytes += self._group[-1].nbytes
        if self._group_bytes >= ROW_GROUP_BYTES or len(self._group) * len(columns) >= ROW_GROUP_BATCHES:
            self._end_group()

    def _end_group(self) -> None:
        group, self._group, self._group_bytes = self._group, [], 0
        if group and self._file is not None:
            self._file.write_table(pa.Table.from_batches(group))


def make_writer(table: TableStream, destination: Destination, blank: Added) -> Writer:
    """A writer in the format that the destination's name asks for. `end` it, and then `close` it."""
    earlier = destination.earlier
    format = earlier.layout.format if earlier else output_format(destination.path, table)
    kind = {"parquet": ParquetWriter, "jsonl": JsonLinesWriter}.get(format, DelimitedWriter)
    return kind(table, destination, format, blank)


def _as_cells(values: np.ndarray) -> pa.Array:
    if values.dtype == object:
        return pa.array(values, pa.string())
    return pa.array(values, mask=~np.isfinite(values))


def _defused(cells: pa.Array) -> pa.Array:
    """What was text in its own format must not become a formula in a spreadsheet."""
    is_harmless = pc.match_substring_regex(cells, r"^[-+]?([0-9.]*([eE][-+]?[0-9]+)?|inf)$")
    is_formula = pc.and_not(pc.match_substring_regex(cells, r"^\s*[-+=@]"), is_harmless)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


def _keys(names: Iterable[str]) -> list[str]:
    """What makes columns of two tables the same."""
    return _distinct(tidy_name(name).casefold() for name in names)


def _left_open(json_object: str) -> str:
    """The text of an object without its closing brace, ready for one more member."""
    members = json_object[:-1].rstrip()
    return members if members == "{" else members + ", "


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _json_texts(cells: pa.Array) -> pa.Array:
    if pa.types.is_string(cells.type):
        return pa.array(map(_as_json, cells.to_pylist()), pa.string())
    return cells.cast(pa.string()).fill_null("null")


def _distinct(names: Iterable[str]) -> list[str]:
    """A header may repeat a name, but an object or a Parquet schema would lose one of the columns."""
    distinct: dict[str, None] = {}
    for name in names:
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)
