"""Giving rows back with their answers added."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evostream.files.errors import UsageError, quoted
from evostream.files.fields import join_fields
from evostream.files.options import Format
from evostream.files.reading import FORMAT_OF_SUFFIX, format_suffix
from evostream.files.samples import Samples
from evostream.files.table import Rows, Table

ANSWERS = pa.schema({"cluster": pa.int64(), "score": pa.float64(), "anomaly": pa.bool_()})
CLASH_PREFIX = "evostream_"
# Higher levels take several times as long and save a few percent.
GZIP_LEVEL = 3
# Parquet keeps an index entry in memory for each row group, so a pipe's single rows are gathered first.
ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_BATCHES = 10_000

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


class Answers(NamedTuple):
    """One entry for each usable row."""

    cluster: np.ndarray
    score: np.ndarray
    anomaly: np.ndarray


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


def output_format(path: Path | None, table: Table) -> Format:
    """The format that a path asks for, else the input's own, with CSV for Parquet on standard output."""
    if path is None:
        return "csv" if table.format == "parquet" else table.format
    if (suffix := format_suffix(path)) in _WORKBOOK_SUFFIXES:
        raise UsageError(
            f"Cannot write {suffix} files. End the output's name in .csv, .tsv, .jsonl or .parquet."
        )
    return FORMAT_OF_SUFFIX.get(suffix, table.format)


class Writer:
    """Writes each batch through at once, Parquet excepted. A file is created at the first write."""

    def __init__(self, table: Table, target: Path | IO[bytes], stack: ExitStack) -> None:
        self._table = table
        self._target = target
        self._stack = stack
        self._names: tuple[str, ...] | None = None

    def write(self, samples: Samples, answers: Answers) -> None:
        self._open(samples.rows.names, samples.decimal)
        positions = pa.array(np.cumsum(samples.usable) - 1, mask=~samples.usable)
        columns = [
            pa.array(values, kind).take(positions)
            for values, kind in zip(answers, ANSWERS.types, strict=True)
        ]
        self._write(samples.rows, columns)
        self._stream.flush()

    def finish(self) -> None:
        """Write the header of a table that had no rows."""
        self._open(self._table.names or (), ".")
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

    def _begin(self, names: tuple[str, ...], decimal: str) -> None:
        pass

    def _write(self, rows: Rows, answers: list[pa.Array]) -> None:
        raise NotImplementedError

    def _write_lines(self, lines: Iterable[str]) -> None:
        self._stream.write(("\n".join(lines) + "\n").encode())

    def _require_fixed_columns(self, rows: Rows) -> None:
        """JSON Lines can hold what a table with a header cannot."""
        if self._table.names is not None:
            return
        cure = "End the output's name in .jsonl to keep every line."
        if rows.names != self._names:
            place = self._table.place(rows.lines[0])
            raise UsageError(
                f"{place}: the new key {quoted(rows.names[-1])} has no column in the output. {cure}"
            )
        for row in rows.faulty():
            raise UsageError(
                f"{self._table.place(rows.lines[row])}: this line has no columns to write. {cure}"
            )


class DelimitedWriter(Writer):
    def __init__(self, table: Table, target: Path | IO[bytes], stack: ExitStack, delimiter: str) -> None:
        super().__init__(table, target, stack)
        self._delimiter = delimiter
        self._is_verbatim = delimiter == table.delimiter

    def _begin(self, names: tuple[str, ...], decimal: str) -> None:
        # A spreadsheet that writes 1,5 would take the point in a score for a thousands mark.
        self._has_decimal_commas = decimal == "," != self._delimiter
        header = self._table.header if self._is_verbatim else join_fields(names, self._delimiter)
        self._write_lines([self._delimiter.join([header or '""', *answer_names(names)])])

    def _write(self, rows: Rows, answers: list[pa.Array]) -> None:
        self._require_fixed_columns(rows)
        texts = (
            rows.source if self._is_verbatim else [join_fields(row, self._delimiter) for row in _fields(rows)]
        )
        cluster, score, anomaly = answers
        score = score.cast(pa.string())
        if self._has_decimal_commas:
            score = pc.replace_substring(score, ".", ",")
        parts = (
            pa.array(texts, pa.string()),
            cluster.cast(pa.string()),
            score,
            anomaly.cast(pa.int8()).cast(pa.string()),
        )
        self._write_lines(
            pc.binary_join_element_wise(*parts, self._delimiter, null_handling="replace").to_pylist()
        )


class JsonLinesWriter(Writer):
    def _write(self, rows: Rows, answers: list[pa.Array]) -> None:
        names = answer_names(name.partition(".")[0] for name in rows.names)
        texts = (column.cast(pa.string()).fill_null("null").to_pylist() for column in answers)
        self._write_lines(
            f'{_left_open(text)}"{names[0]}": {cluster}, "{names[1]}": {score}, "{names[2]}": {anomaly}}}'
            for text, cluster, score, anomaly in zip(self._objects(rows), *texts, strict=True)
        )

    def _objects(self, rows: Rows) -> Sequence[str]:
        if self._table.format == "jsonl":
            return cast(list[str], rows.source)
        if isinstance(rows.source, pa.RecordBatch):
            values: Iterable[Sequence[Any]] = zip(*map(_json_values, rows.source.columns), strict=True)
        else:
            values = _fields(rows)
        keys = _distinct(rows.names)
        return [
            json.dumps(dict(zip(keys, row, strict=True)), ensure_ascii=False, default=str) for row in values
        ]


class ParquetWriter(Writer):
    def _begin(self, names: tuple[str, ...], decimal: str) -> None:
        schema = self._table.schema or pa.schema([(name, pa.string()) for name in _distinct(names)])
        for name, kind in zip(answer_names(names), ANSWERS.types, strict=True):
            schema = schema.append(pa.field(name, kind))
        self._file = self._stack.enter_context(pq.ParquetWriter(self._stream, schema))
        self._group: list[pa.RecordBatch] = []
        self._group_bytes = 0
        self._stack.callback(self._end_group)

    def _write(self, rows: Rows, answers: list[pa.Array]) -> None:
        self._require_fixed_columns(rows)
        if isinstance(rows.source, pa.RecordBatch):
            columns = rows.source.columns
        else:
            columns = [rows.select([column]) for column in range(len(rows.names))]
        self._group.append(pa.record_batch([*columns, *answers], schema=self._file.schema))
        self._group_bytes += self._group[-1].nbytes
        if self._group_bytes >= ROW_GROUP_BYTES or len(self._group) * len(columns) >= ROW_GROUP_BATCHES:
            self._end_group()

    def _end_group(self) -> None:
        group, self._group, self._group_bytes = self._group, [], 0
        if group:
            self._file.write_table(pa.Table.from_batches(group))


@contextmanager
def open_writer(table: Table, target: Path | IO[bytes]) -> Iterator[Writer]:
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


def _fields(rows: Rows) -> list[list[str | None]]:
    cells, width = rows.cells.to_pylist(), len(rows.names)
    return [cells[row * width : (row + 1) * width] for row in range(len(rows))]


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
