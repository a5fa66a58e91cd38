"""Rows from records that name their own fields: JSON Lines, and River's data sets."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from evostream.io.errors import InputError, quoted
from evostream.io.lines import Lines
from evostream.io.table import BATCH_CELLS, Rows, TableStream

# Each row has a cell for every key seen so far, so keys that never repeat must not pile up for ever.
MAX_KEYS = 100_000
# The key under which a line that is no JSON object is kept.
UNREADABLE = "unreadable"

# Turning numbers into floats and back into text would take most of the time spent on a line.
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


class Record(NamedTuple):
    line: int
    cells: dict[str, str | None]
    text: str = ""
    fault: str | None = None
    is_last_waiting: bool = False


def as_text(value: object) -> str | None:
    """A value as the text of a cell."""
    if isinstance(value, (bool, list, dict)):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)


def flattened(values: Mapping[Any, Any], prefix: str = "") -> dict[str, str | None]:
    """The cells of a record, with nested objects under dotted names.

    >>> flattened({"pump": {"rpm": 900, "on": True}})
    {'pump.rpm': '900', 'pump.on': 'true'}
    """
    cells: dict[str, str | None] = {}
    for key, value in values.items():
        if type(value) is str:
            cells[f"{prefix}{key}"] = value
        elif isinstance(value, dict) and value:
            cells |= flattened(value, f"{prefix}{key}.")
        else:
            cells[f"{prefix}{key}"] = as_text(value)
    return cells


def read_json_lines(lines: Lines) -> TableStream:
    return TableStream(lines.name, "jsonl", batches_of(_json_records(lines), lines.name))


def batches_of(records: Iterable[Record], name: str) -> Iterator[Rows]:
    """Gather records into batches, starting a new one wherever a new key appears."""
    keys: dict[str, None] = {}
    batch: list[Record] = []
    for record in records:
        if not record.cells.keys() <= keys.keys():
            if batch:
                yield _rows(batch, keys)
                batch = []
            keys |= dict.fromkeys(record.cells)
            if len(keys) > MAX_KEYS:
                raise InputError(
                    f"{name}, line {record.line}: more than the limit of {MAX_KEYS:,} different keys. "
                    "Drop the keys that are not features first."
                )
        batch.append(record)
        if record.is_last_waiting or len(batch) * len(keys) >= BATCH_CELLS:
            yield _rows(batch, keys)
            batch = []
    if batch:
        yield _rows(batch, keys)


def _rows(batch: list[Record], keys: Iterable[str]) -> Rows:
    cells = [record.cells.get(key) for record in batch for key in keys]
    return Rows(
        names=tuple(keys),
        cells=pa.array(cells, pa.string()),
        lines=[record.line for record in batch],
        source=[record.text for record in batch],
        faults={record.line: record.fault for record in batch if record.fault},
    )


def _json_records(lines: Lines) -> Iterator[Record]:
    while lines.peek() is not None:
        number, text = lines.number, lines.take().strip()
        while lines.waiting and not lines.waiting[0].strip():
            lines.take()
        if not text:
            continue
        try:
            yield Record(number, _json_cells(text), text, None, not lines.waiting)
        except (ValueError, RecursionError) as error:
            cause = (
                f"{error.msg} at character {error.colno}"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            fault = f"{quoted(text)} is not a JSON object ({cause}). Write one whole object on each line."
            kept = json.dumps({UNREADABLE: text}, ensure_ascii=False)
            yield Record(number, {}, kept, fault, not lines.waiting)


def _json_cells(text: str) -> dict[str, str | None]:
    if r"\u" in text:
        # JSON can spell half a character, which Arrow cannot hold.
        text = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace").decode()
    # A list is written out again as JSON, in which its numbers must still be numbers.
    values = json.loads(text) if "[" in text else _NUMBERS_AS_TEXT.decode(text)
    if not isinstance(values, dict):
        raise ValueError("it does not start with a brace")
    return flattened(values)
