"""Rows that name their own fields: JSON Lines, and dicts."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from evostream.io.arrow import as_json, as_text, plain_value
from evostream.io.errors import InputError, listed, quoted
from evostream.io.formats.lines import Lines
from evostream.io.options import TableOptions
from evostream.io.rows import BATCH_CELLS, Rows, Table, text_rows

# Each row has a cell for every key seen so far.
MAX_KEYS = 100_000
# Keys are judged once this many rows have brought new ones, or a tenth as many rows ten times as many keys.
ID_ROWS = 200
# They are ids if this share came in one short stretch and never again. Fewer of a language's words do.
ID_SHARE = 0.9
# The key under which a line that is no JSON object is kept.
UNREADABLE = "unreadable"

# Numbers stay as they were written, so that an output in another format has the same digits.
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


class Record(NamedTuple):
    line: int
    cells: dict[str, str | None]
    text: str
    is_last_waiting: bool
    fault: str | None = None


def read_json_lines(lines: Lines, options: TableOptions) -> Table:
    return _table_of(_json_records(lines), lines.name, options)


def read_dicts(groups: Iterable[Iterable[Mapping[Any, Any]]], name: str, options: TableOptions) -> Table:
    """No batch waits for the next group."""

    def records() -> Iterator[Record | None]:
        line = 0
        for group in groups:
            for values in group:
                line += 1
                if not isinstance(values, Mapping):
                    raise TypeError(f"Row {line} of {name} is {values!r:.60}. Give each row as a dict.")
                yield Record(line, _flattened(values), as_json(plain_value(dict(values))), False)
            yield None

    return _table_of(records(), name, options)


def _table_of(records: Iterable[Record | None], name: str, options: TableOptions) -> Table:
    table = Table(name, "jsonl")
    table.batches = _batches(table, records, options)
    return table


def _batches(table: Table, records: Iterable[Record | None], options: TableOptions) -> Iterator[Rows]:
    """A new batch starts wherever a new key appears, and after None."""
    keys, batch = _Keys(options), list[Record]()

    def flush() -> Iterator[Rows]:
        if batch:
            cells = [list(map(record.cells.get, keys.names)) for record in batch]
            faults = {record.line: record.fault for record in batch if record.fault}
            lines, texts = [record.line for record in batch], [record.text for record in batch]
            batch.clear()
            yield text_rows(table, list(keys.names), cells, lines, texts, faults)

    for record in records:
        if record is not None:
            if new := keys.new_in(record):
                yield from flush()
                keys.add(new, record.line, table.place(record.line))
            batch.append(record)
        if record is None or record.is_last_waiting or len(batch) * len(keys.names) >= BATCH_CELLS:
            yield from flush()
    yield from flush()


class _Keys:
    """The columns so far."""

    def __init__(self, options: TableOptions) -> None:
        self.names: dict[str, None] = {}  # as an ordered set
        self._options = options
        self._short_lived: dict[str, int] = {}  # the line on which each first came
        self._late_keys = self._late_rows = 0
        self._wanted: set[str] | None = None  # the only ones to add, once the others have proved to be ids

    def new_in(self, record: Record) -> list[str]:
        for key in self._short_lived.keys() & record.cells.keys() if self._short_lived else ():
            if record.line - self._short_lived[key] > record.line // 20:
                del self._short_lived[key]
        if record.cells.keys() <= self.names.keys():
            return []
        new = (key for key in record.cells if key not in self.names)
        return [key for key in new if self._wanted is None or key.strip().casefold() in self._wanted]

    def add(self, new: list[str], line: int, place: str) -> None:
        if self.names:
            self._short_lived |= dict.fromkeys(new, line)
            self._late_keys, self._late_rows = self._late_keys + len(new), self._late_rows + 1
        self.names |= dict.fromkeys(new)
        if len(self.names) > MAX_KEYS:
            raise InputError(
                f"{place}: more than the limit of {MAX_KEYS:,} different keys. "
                "Drop the keys that are not features first."
            )
        is_judged = max(self._late_rows, min(10 * self._late_rows, self._late_keys // 10)) >= ID_ROWS
        if is_judged and len(self._short_lived) >= ID_SHARE * self._late_keys:
            if self._options.features is None:
                raise InputError(
                    f"{place}: row after row has member names that never come again, as ids do "
                    f"({listed(map(quoted, new[:3]))}), and each would become a feature. Move the id to a "
                    "value and name its member with --by, or name the features with --features."
                )
            self._wanted = {name.strip().casefold() for _, name in self._options.named_columns}


def _flattened(values: Mapping[Any, Any], prefix: str = "") -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for key, value in values.items():
        if type(value) is str:
            cells[f"{prefix}{key}"] = value
        elif isinstance(value, dict) and value:
            cells |= _flattened(value, f"{prefix}{key}.")
        else:
            cells[f"{prefix}{key}"] = as_text(value)
    return cells


def _json_records(lines: Lines) -> Iterator[Record]:
    while lines.peek() is not None:
        number, text = lines.number, lines.take().strip()
        while lines.waiting and not lines.waiting[0].strip():
            lines.take()
        if not text:
            continue
        try:
            yield Record(number, _json_cells(text), text, not lines.waiting)
        except (ValueError, RecursionError) as error:
            is_placed = isinstance(error, json.JSONDecodeError)
            cause = "{msg} at character {colno}".format_map(vars(error)) if is_placed else error
            fault = f"{quoted(text)} is not a JSON object ({cause}). Write one whole object on each line."
            yield Record(number, {}, as_json({UNREADABLE: text}), not lines.waiting, fault)


def _json_cells(text: str) -> dict[str, str | None]:
    if r"\u" in text:
        # JSON can spell half a character, which Arrow cannot hold.
        text = as_json(json.loads(text)).encode(errors="replace").decode()
    # A list is written out again as JSON, in which its numbers must still be numbers.
    values = json.loads(text) if "[" in text else _NUMBERS_AS_TEXT.decode(text)
    if not isinstance(values, dict):
        raise ValueError("it does not start with a brace")
    return _flattened(values)
