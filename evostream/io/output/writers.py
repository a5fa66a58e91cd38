"""A writer for each format. The first rows of an output settle its columns."""

from __future__ import annotations

import gzip
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evostream.io.arrow import as_json, as_lines, python_values, texts_of
from evostream.io.errors import UsageError, quoted
from evostream.io.formats.records import UNREADABLE
from evostream.io.options import Format
from evostream.io.output.destination import Destination, checksum_before
from evostream.io.parsing.columns import CLASH_PREFIX, tidy_name
from evostream.io.paths import Place
from evostream.io.rows import Rows

# The columns to add, by name, with a null where a row has no answer.
Added = Mapping[str, pa.Array]

# Parquet keeps an index entry in memory for each row group, so a pipe's single rows are gathered first.
ROW_GROUP_BYTES = 16 << 20
ROW_GROUP_ARRAYS = 10_000


@dataclass(frozen=True)
class Layout:
    format: Format
    delimiter: str
    has_decimal_commas: bool
    names: Sequence[str]  # the input's columns
    added: Sequence[str]  # the answers


class Writer:
    """Starts an output or, given the `size` that it had, goes on with it."""

    is_behind = False

    def __init__(self, place: Place, layout: Layout, size: int | None) -> None:
        self.layout = layout
        self._is_new = size is None
        self._destination = Destination(place, size, _is_compressed(place))

    @staticmethod
    def is_intact(path: Path, layout: Layout, size: int, checksum: int) -> bool:
        return path.stat().st_size >= size and checksum_before(path, size) == checksum

    def write(self, rows: Rows, added: Added) -> None:
        raise NotImplementedError

    def sync(self) -> tuple[int, int] | None:
        """Put a file on the disk, and return its size and checksum."""
        if (path := self._destination.path) is None or not path.is_file():
            return None
        size = self._destination.sync()
        return size, checksum_before(path, size)

    def end(self) -> None:
        """Write what the format has last."""

    def close(self) -> None:
        self._destination.close()

    def _aligned(self, rows: Rows) -> list[pa.Array]:
        """The columns of some rows in the output's order, for a format that cannot add one later."""
        names, columns = rows.data.schema.names, rows.data.columns
        is_keyed = rows.table.schema is None
        if names != self.layout.names:
            found = dict(zip(column_keys(names), zip(names, columns, strict=True), strict=True))
            absent = "", pa.nulls(len(rows), pa.string())
            columns = [found.pop(key, absent)[1] for key in column_keys(self.layout.names)]
            for name, _ in (pair for key, pair in found.items() if pair[0] not in rows.table.partitions):
                raise UsageError(
                    f"{rows.table.place(rows.lines[0])}: the output began with no column {quoted(name)}. "
                    f"End the output's name in .jsonl{'' if is_keyed else ', or give --output a folder'}."
                )
        if is_keyed and rows.faults and rows.texts is not None:
            # Like the surplus fields of a CSV row, a line with no columns of its own goes in the last.
            lines = zip(rows.lines, rows.texts.to_pylist(), strict=True)
            kept = [json.loads(text)[UNREADABLE] if line in rows.faults else None for line, text in lines]
            columns[-1] = pc.coalesce(pa.array(kept, pa.string()), columns[-1])
        return list(columns)


class DelimitedWriter(Writer):
    def write(self, rows: Rows, added: Added) -> None:
        layout, table = self.layout, rows.table
        is_same = table.delimiter == layout.delimiter and rows.data.schema.names == layout.names
        # What was text in a format that has no formulas must not become one in a spreadsheet.
        defuses = table.delimiter is None
        if self._is_new:
            own = [table.header] if is_same else self._fields(pa.array(layout.names), defuses).to_pylist()
            more = self._fields(pa.array(answer_names(added, layout.names)), True).to_pylist()
            self._destination.write((layout.delimiter.join([*own, *more]) + "\n").encode())
            self._is_new = False
        if not len(rows):
            return
        fields = [rows.texts] if is_same else [self._fields(cells, defuses) for cells in self._aligned(rows)]
        for cells in added.values():
            fields.append(self._fields(cells.cast(pa.int8()) if cells.type == pa.bool_() else cells, True))
            if layout.has_decimal_commas and pa.types.is_floating(cells.type):
                fields[-1] = pc.replace_substring(fields[-1], ".", ",")
        lines = pc.binary_join_element_wise(*fields, layout.delimiter, null_handling="replace")
        self._destination.write(as_lines(lines))

    def _fields(self, cells: pa.Array, defuses: bool) -> pa.Array:
        texts = texts_of(cells)
        if (
            pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
        ) and self.layout.delimiter != "-":
            return texts
        if defuses:
            is_number = pc.match_substring_regex(texts, r"^[-+]?([0-9.]*([eE][-+]?[0-9]+)?|inf)$")
            is_formula = pc.and_not(pc.match_substring_regex(texts, r"^\s*[-+=@]"), is_number)
            texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
        needs_quotes = pc.match_substring_regex(texts, rf'["\r\n\x{{{ord(self.layout.delimiter):x}}}]')
        in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
        return pc.if_else(needs_quotes, in_quotes, texts)


class JsonLinesWriter(Writer):
    def write(self, rows: Rows, added: Added) -> None:
        if not len(rows):
            return
        own = rows.data.schema.names
        objects = rows.texts
        if rows.table.format != "jsonl" or objects is None:
            keys, values = _distinct(own), zip(*map(python_values, rows.data.columns), strict=True)
            objects = pa.array([as_json(dict(zip(keys, row, strict=True))) for row in values])
        left_open = pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(objects, 0, -1))
        parts = [left_open, pc.if_else(pc.equal(left_open, "{"), "", ", ")]
        names = answer_names(added, (name.partition(".")[0] for name in own))
        for place, (name, cells) in enumerate(zip(names, added.values(), strict=True)):
            is_text = cells.type == pa.string()
            texts = (
                pa.array(map(as_json, cells.to_pylist())) if is_text else texts_of(cells).fill_null("null")
            )
            parts += [f"{', ' * (place > 0)}{as_json(name)}: ", texts]
        self._destination.write(as_lines(pc.binary_join_element_wise(*parts, "}", "")))


class ParquetWriter(Writer):
    """Its size is in rows. Parquet cannot be added to, so an old file stands until a longer one is whole."""

    is_behind = True  # no row can be read before the index at the end is written

    def __init__(self, place: Place, layout: Layout, size: int | None) -> None:
        self.layout, self._place = layout, cast(Path, place)
        self._draft = None if size is None else self._place.with_name(f".{self._place.name}.tmp")
        self._destination = Destination(self._draft or place, None, _is_compressed(place))
        self._file: pq.ParquetWriter | None = None
        self._group: list[pa.RecordBatch] = []
        self._group_bytes = self._rows = 0
        if size is not None:
            with _parquet_file(self._place) as old:
                self._file = self._start(old.schema_arrow)
                for group in range(old.num_row_groups):
                    if len(rows := old.read_row_group(group)[: size - self._rows]):
                        self._file.write_table(rows)
                    self._rows += len(rows)

    @staticmethod
    def is_intact(path: Path, layout: Layout, size: int, checksum: int) -> bool:
        with _parquet_file(path) as file:
            width = len(layout.names) + len(layout.added)
            return bool(file.metadata.num_rows >= size and len(file.schema_arrow) == width)

    def write(self, rows: Rows, added: Added) -> None:
        columns = [*self._aligned(rows), *added.values()]
        if self._file is None:
            names = [*_distinct(self.layout.names), *answer_names(added, self.layout.names)]
            self._file = self._start(
                pa.record_batch(columns, names, metadata=rows.data.schema.metadata).schema
            )
        try:
            self._group.append(pa.record_batch(columns, schema=self._file.schema))
        except pa.ArrowException as error:
            raise UsageError(
                f"{rows.table.name} does not fit the column types that the output began with ({error}). "
                "Give --output a folder."
            ) from None
        self._rows += len(rows)
        self._group_bytes += self._group[-1].nbytes
        if self._group_bytes >= ROW_GROUP_BYTES or len(self._group) * len(columns) >= ROW_GROUP_ARRAYS:
            self._end_group()

    def sync(self) -> tuple[int, int] | None:
        return None if self.is_behind or super().sync() is None else (self._rows, 0)

    def end(self) -> None:
        if self._file is not None:
            with self._file:
                self._end_group()
            self.is_behind = False

    def close(self) -> None:
        super().close()
        if self._draft is not None and not self.is_behind:
            self._draft.replace(self._place)

    def _start(self, schema: pa.Schema) -> pq.ParquetWriter:
        return pq.ParquetWriter(self._destination.stream, schema, write_page_checksum=True)

    def _end_group(self) -> None:
        group, self._group, self._group_bytes = self._group, [], 0
        if group and self._file is not None:
            self._file.write_table(pa.Table.from_batches(group))


WRITERS: dict[Format, type[Writer]] = {
    "csv": DelimitedWriter,
    "tsv": DelimitedWriter,
    "jsonl": JsonLinesWriter,
    "parquet": ParquetWriter,
}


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


def column_keys(names: Iterable[str]) -> list[str]:
    """What makes columns of two tables the same."""
    return _distinct(tidy_name(name).casefold() for name in names)


def _distinct(names: Iterable[str]) -> list[str]:
    """A header may repeat a name, but an object or a Parquet schema would lose one of the columns."""
    distinct: dict[str, None] = {}
    for name in names:
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)


def _is_compressed(place: Place) -> bool:
    return isinstance(place, Path) and place.suffix.lower() == ".gz"


@contextmanager
def _parquet_file(path: Path) -> Iterator[Any]:
    with gzip.open(path) if _is_compressed(path) else path.open("rb") as stream:
        yield pq.ParquetFile(stream)
