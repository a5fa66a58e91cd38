"""Giving rows back with their answers added."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evostream.files.columns import ANSWER_NAMES, CLASH_PREFIX, tidy_name
from evostream.files.errors import UsageError, quoted, visible
from evostream.files.fields import join_rows
from evostream.files.options import Format
from evostream.files.reading import FORMAT_OF_SUFFIX, format_suffix
from evostream.files.records import UNREADABLE
from evostream.files.samples import Samples
from evostream.files.table import Rows, TableStream

ANSWERS = pa.schema(zip(ANSWER_NAMES, (pa.int64(), pa.float64(), pa.bool_()), strict=True))
# Higher levels take several times as long and save a few percent.
GZIP_LEVEL = 3
# Parquet keeps an index entry in memory for each row group, so a pipe's single rows are gathered first.
ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_BATCHES = 10_000
# Lines that are no JSON objects may wait for one that names the columns. More than these are no JSON at all.
MAX_HELD_ROWS = 1000

# A file of plain rows under such a name would open nowhere, or would take the place of a model.
_FOREIGN_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".evo")


def answer_names(taken: Iterable[str]) -> list[str]:
    """The names of the added columns, kept clear of the user's own.

    >>> answer_names(["cpu", "Score"])
    ['cluster', 'evostream_score', 'anomaly']
    """
    folded = {name.strip().casefold() for name in taken}
    names = []
    for name in ANSWERS.names:
        while name in folded:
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
    """

    _needs_names = True  # before the first row

    def __init__(self, table: TableStream, target: Path | IO[bytes], stack: ExitStack) -> None:
        self.table = table
        self._target = target
        self._stack = stack
        self._names: tuple[str, ...] | None = None
        self._held: list[Rows] = []

    def write(self, samples: Samples, answers: Sequence[np.ndarray]) -> None:
        if self._needs_names and self._names is None and not samples.rows.names:
            self._held.append(samples.rows)
            if sum(map(len, self._held)) > MAX_HELD_ROWS:
                self.finish()
            return
        self._open(samples.rows.names, samples.decimal)
        positions = pa.array(np.cumsum(samples.usable) - 1, mask=~samples.usable)
        columns = [
            pa.array(values, kind).take(positions)
            for values, kind in zip(answers, ANSWERS.types, strict=True)
        ]
        self._write(samples.rows, columns)
        self._stream.flush()

    def finish(self) -> None:
        """Write the header of a table that had no rows, or none with columns."""
        self._open((UNREADABLE,) if self._held else self.table.names or (), ".")
        self._stream.flush()

    def _open(self, names: tuple[str, ...], decimal: str) -> None:
        if self._names is not None:
            return
        self._names = names
        if isinstance(self._target, Path):
            self._stream: IO[bytes] = self._stack.enter_context(self._target.open("wb"))
            if self._target.suffix.lower() == ".gz":
                compressed = gzip.GzipFile("", "wb", GZIP_LEVEL, self._stream, mtime=0)
                self._stream = cast(IO[bytes], self._stack.enter_context(compressed))
        else:
            self._stream = self._target
        self._begin(names, decimal)
        for rows in self._held:
            self._write(rows, [pa.nulls(len(rows), kind) for kind in ANSWERS.types])

    def _begin(self, names: tuple[str, ...], decimal: str) -> None:
        pass

    def _write(self, rows: Rows, answers: list[pa.Array]) -> None:
        raise NotImplementedError

    def _write_lines(self, lines: Iterable[str]) -> None:
        text = "\n".join(lines) + "\n"
        self._stream.write((visible(text) if self._stream.isatty() else text).encode())

    def _aligned(self, rows: Rows, columns: list[pa.Array]) -> list[pa.Array]:
        """The columns of some rows in the output's order, for a format that cannot add one later."""
        is_keyed = self.table.names is None or not rows.names
        cure = "End the output's name in .jsonl" + ("." if is_keyed else ", or give --output a folder.")
        if rows.names == self._names and not (is_keyed and rows.faults):
            return columns
        found = dict(zip(_keys(rows.names), zip(rows.names, columns, strict=True), strict=True))
        aligned = [
            found.pop(key, ("", pa.nulls(len(rows), pa.string())))[1] for key in _keys(self._names or ())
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
    def __init__(
        self, table: TableStream, target: Path | IO[bytes], stack: ExitStack, delimiter: str
    ) -> None:
        super().__init__(table, target, stack)
        self._delimiter = delimiter

    def _begin(self, names: tuple[str, ...], decimal: str) -> None:
        # A spreadsheet that writes 1,5 would take the point in a score for a thousands mark.
        self._has_decimal_commas = decimal == "," != self._delimiter
        if self.table.delimiter == self._delimiter:
            header = pa.array([self.table.header], pa.string())
        else:
            header = self._joined([pa.array([name]) for name in names] or [pa.array([""])])
        self._write_rows(header, *answer_names(names))

    def _write(self, rows: Rows, answers: list[pa.Array]) -> None:
        if self.table.delimiter == self._delimiter and rows.names == self._names:
            texts = pa.array(rows.source, pa.string())
        else:
            texts = self._joined(self._aligned(rows, rows.columns()))
        cluster, score, anomaly = answers
        score = score.cast(pa.string())
        if self._has_decimal_commas:
            score = pc.replace_substring(score, ".", ",")
        self._write_rows(texts, cluster.cast(pa.string()), score, anomaly.cast(pa.int8()).cast(pa.string()))

    def _write_rows(self, *parts: pa.Array | str) -> None:
        lines = pc.binary_join_element_wise(*parts, self._delimiter, null_handling="replace")
        self._write_lines(lines.to_pylist())

    def _joined(self, columns: list[pa.Array]) -> pa.Array:
        """The text of each row."""
        if self.table.delimiter is None:
            columns = list(map(_defused, columns))
        rows = zip(*(cells.to_pylist() for cells in columns), strict=True)
        return pa.array(join_rows(rows, self._delimiter), pa.string())


class JsonLinesWriter(Writer):
    _needs_names = False

    def _write(self, rows: Rows, answers: list[pa.Array]) -> None:
        names = answer_names(name.partition(".")[0] for name in rows.names)
        texts = (column.cast(pa.string()).fill_null("null").to_pylist() for column in answers)
        self._write_lines(
            f'{_left_open(text)}"{names[0]}": {cluster}, "{names[1]}": {score}, "{names[2]}": {anomaly}}}'
            for text, cluster, score, anomaly in zip(self._objects(rows), *texts, strict=True)
        )

    def _objects(self, rows: Rows) -> Sequence[str]:
        if self.table.format == "jsonl":
            return cast(list[str], rows.source)
        if isinstance(rows.source, pa.RecordBatch):
            values: Iterable[Sequence[Any]] = zip(*map(_json_values, rows.source.columns), strict=True)
        else:
            values = zip(*(column.to_pylist() for column in rows.columns()), strict=True)
        keys = _distinct(rows.names)
        return [
            json.dumps(dict(zip(keys, row, strict=True)), ensure_ascii=False, default=str) for row in values
        ]


class ParquetWriter(Writer):
    def _begin(self, names: tuple[str, ...], decimal: str) -> None:
        schema = self.table.schema or pa.schema([(name, pa.string()) for name in _distinct(names)])
        for name, kind in zip(answer_names(names), ANSWERS.types, strict=True):
            schema = schema.append(pa.field(name, kind))
        self._file = self._stack.enter_context(pq.ParquetWriter(self._stream, schema))
        self._group: list[pa.RecordBatch] = []
        self._group_bytes = 0
        self._stack.callback(self._end_group)

    def _write(self, rows: Rows, answers: list[pa.Array]) -> None:
        is_typed = isinstance(rows.source, pa.RecordBatch)
        columns = self._aligned(
            rows, cast(pa.RecordBatch, rows.source).columns if is_typed else rows.columns()
        )
        try:
            self._group.append(pa.record_batch([*columns, *answers], schema=self._file.schema))
        except pa.ArrowException as error:
            raise UsageError(
                f"{self.table.name} does not fit the column types of the first file ({error}). "
                "Give --output a folder."
            ) from None
        self._group_bytes += self._group[-1].nbytes
        if self._group_bytes >= ROW_GROUP_BYTES or len(self._group) * len(columns) >= ROW_GROUP_BATCHES:
            self._end_group()

    def _end_group(self) -> None:
        group, self._group, self._group_bytes = self._group, [], 0
        if group:
            self._file.write_table(pa.Table.from_batches(group))


@contextmanager
def open_writer(table: TableStream, target: Path | IO[bytes]) -> Iterator[Writer]:
    """A writer to a path, in the format that its name asks for, or to an open stream."""
    path = target if isinstance(target, Path) else None
    kind = output_format(path, table)
    with ExitStack() as stack:
        if kind == "parquet":
            writer: Writer = ParquetWriter(table, target, stack)
        elif kind == "jsonl":
            writer = JsonLinesWriter(table, target, stack)
        else:
            own = table.delimiter if kind == table.format else None
            writer = DelimitedWriter(table, target, stack, own or ("\t" if kind == "tsv" else ","))
        yield writer
        writer.finish()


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


def _json_values(column: pa.Array) -> list[Any]:
    if pa.types.is_floating(column.type):  # JSON has no NaN or infinity
        column = pc.if_else(pc.is_finite(column.cast(pa.float64())), column, None)
    elif pa.types.is_temporal(column.type):  # Python's dates have no nanoseconds
        column = column.cast(pa.string())
    return cast(list[Any], column.to_pylist())


def _distinct(names: Iterable[str]) -> list[str]:
    """A header may repeat a name, but an object or a Parquet schema would lose one of the columns."""
    distinct: dict[str, None] = {}
    for name in names:
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)
