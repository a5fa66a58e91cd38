"""The sink that gives each row back, to one output or to a folder with an output for each input."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evostream.io.base import Messages, Samples, Source
from evostream.io.errors import UsageError
from evostream.io.formats.files import FORMAT_OF_SUFFIX, format_suffix
from evostream.io.formats.parquet import partitions_of
from evostream.io.formats.records import UNREADABLE
from evostream.io.options import Format
from evostream.io.output.destination import naming, set_aside
from evostream.io.output.writers import WRITERS, Layout, Writer, column_keys
from evostream.io.paths import Place
from evostream.io.sink import Answers, Sink

# Lines that are no JSON objects may wait for one that names the columns. More than these are no JSON at all.
MAX_HELD_ROWS = 1000

# A file of plain rows under such a name would open nowhere, or would take the place of a model.
_FOREIGN_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".zip", ".bz2", ".xz", ".zst", ".evo")
_BANDS = ("_low", "_usual", "_high")


class RowSink(Sink):
    """Writes each batch through at once, Parquet excepted. A file is created, or changed, at its first write.

    `target` is one place for all rows, or the output of each input by its name. A file that is as the last
    checkpoint left it is added to.
    """

    name = "output"

    def __init__(self, target: Place | Mapping[str, Path], source: Source, messages: Messages) -> None:
        self.target = target
        self._source = source
        self._warn = messages.warn
        self._written: dict[str, Any] = {}  # by path: its layout, size and checksum
        self._saved: dict[str, Any] = {}
        self._place: Place | None = None
        self._writer: Writer | None = None
        self._held: list[Samples] = []
        self._empty: Samples | None = None  # for the header of an output that gets no rows
        if isinstance(target, Path) and (suffix := format_suffix(target)) in _FOREIGN_SUFFIXES:
            raise UsageError(
                f"Cannot write rows as {suffix}. End the output's name in .csv, .tsv, .jsonl or .parquet, "
                "with .gz to compress it."
            )

    def open(self, model: Any, state: Any) -> None:
        self._saved, self._written = dict(state or {}), dict(state or {})

    def write(self, answers: Answers) -> None:
        samples, table = answers.samples, answers.samples.rows.table
        place = self.target[table.name] if isinstance(self.target, Mapping) else self.target
        if place is not self._place:
            self.close(True)
        self._place, self._columns = place, answers.columns
        if not len(samples):
            self._empty = samples
            return
        if self._writer is None and not samples.rows.data.num_columns and self._format(samples) != "jsonl":
            self._held.append(samples)
            if sum(map(len, self._held)) <= MAX_HELD_ROWS:
                return
            samples = self._held.pop()
        self._write(samples)

    @property
    def is_behind(self) -> bool:
        return bool(self._held) or (self._writer is not None and self._writer.is_behind)

    def state(self) -> Any:
        if self._writer is not None and self._place is not None:
            with naming(self._place):
                if found := self._writer.sync():
                    layout = dataclasses.asdict(self._writer.layout)
                    self._written[str(self._place)] = {
                        "layout": layout,
                        "size": found[0],
                        "checksum": found[1],
                    }
        return dict(self._written)

    def merge(self, state: Any) -> None:
        """Take in the state of a sink that was opened as this one was, as a worker's is."""
        self._written |= {
            path: written for path, written in state.items() if written != self._saved.get(path)
        }

    def close(self, has_ended: bool) -> None:
        if self._held:
            self._write(self._held.pop())
        empty, self._empty = self._empty, None
        if empty is not None and has_ended and self._writer is None and str(self._place) not in self._written:
            self._write(empty)
        if self._writer is not None and self._place is not None:
            with naming(self._place), closing(self._writer):
                self._writer.end()
                self.state()
            self._writer = None

    def _write(self, samples: Samples) -> None:
        assert self._place is not None
        held, self._held = self._held, []
        with naming(self._place):
            self._writer = writer = self._writer or self._start(self._place, samples)
            names = self._columns if writer.layout.format == "jsonl" else writer.layout.added
            for part in (*held, samples):
                rows = None if part.usable.all() else pa.array(np.cumsum(part.usable) - 1, mask=~part.usable)
                added = {name: _as_cells(self._columns.get(name), rows, len(part)) for name in names}
                writer.write(part.rows, added)

    def _format(self, samples: Samples) -> Format:
        """The one that a path asks for, else the input's own, with CSV for Parquet on standard output."""
        own = samples.rows.table.format
        if isinstance(self._place, Path):
            return FORMAT_OF_SUFFIX.get(format_suffix(self._place), own)
        return "csv" if own == "parquet" else own

    def _start(self, place: Place, samples: Samples) -> Writer:
        table, format = samples.rows.table, self._format(samples)
        delimiter = (table.delimiter if format == table.format else None) or (
            "\t" if format == "tsv" else ","
        )
        names = samples.rows.data.schema.names or [UNREADABLE]
        if isinstance(place, Path) and format == "parquet":  # a reader adds these from the folders' names
            names = [
                name for name in names if name not in table.partitions or name not in partitions_of(place)
            ]
        # A spreadsheet that writes 1,5 would take the point in a score for a thousands mark.
        layout = Layout(format, delimiter, samples.decimal == "," != delimiter, names, list(self._columns))
        if not isinstance(place, Path):
            return WRITERS[format](place, layout, None)
        if (written := self._written.get(str(place))) is not None:
            earlier = Layout(**written["layout"])
            if not _is_intact(place, earlier, written):
                self._warn(
                    f"{place} is not as the last run left it. It starts again with the rows that come now."
                )
            elif _fits(layout, earlier):
                if not self._source.repeats and earlier.format != "parquet":
                    set_aside(place, written["size"], self._warn)
                return WRITERS[earlier.format](place, earlier, written["size"])
        is_continued = self._source.is_continued
        if isinstance(self.target, Mapping):
            is_continued = table.name in getattr(self._source, "begun", ())
        if written is not None or is_continued:
            set_aside(place, 0, self._warn)
        return WRITERS[format](place, layout, None)


def _is_intact(path: Path, layout: Layout, written: dict[str, Any]) -> bool:
    with suppress(OSError, EOFError, zlib.error, pa.ArrowException):
        return WRITERS[layout.format].is_intact(path, layout, written["size"], written["checksum"])
    return False


def _fits(layout: Layout, earlier: Layout) -> bool:
    """Whether an output has a place for each column. Which features get bands may vary within one stream."""
    columns = set(column_keys(layout.names)) - {UNREADABLE} <= set(column_keys(earlier.names))
    answers = all(name.endswith(_BANDS) for name in set(layout.added) ^ set(earlier.added))
    return earlier.format == "jsonl" or (columns and answers)


def _as_cells(values: np.ndarray | None, rows: pa.Array | None, length: int) -> pa.Array:
    """A cell for every row. `rows` are their places among the answers, or None if all have one."""
    if values is None:
        return pa.nulls(length, pa.float64())
    cells = (
        pa.array(values, pa.string())
        if values.dtype == object
        else pa.array(values, mask=~np.isfinite(values))
    )
    return cells if rows is None else cells.take(rows)
