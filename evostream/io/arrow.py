"""Arrow's columns as text, as plain Python values and as bytes."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def flattened(data: pa.RecordBatch) -> tuple[list[str], list[pa.Array]]:
    """The names and columns of a batch, with the fields of structs under dotted names, as in JSON Lines."""

    def leaves(names: Iterable[str], columns: Iterable[pa.Array]) -> Iterator[tuple[str, pa.Array]]:
        for name, column in zip(names, columns, strict=True):
            if isinstance(column, pa.StructArray) and column.type.num_fields:
                yield from leaves((f"{name}.{field.name}" for field in column.type), column.flatten())
            else:
                yield name, column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column

    pairs = list(leaves(data.schema.names, data.columns))
    return [name for name, _ in pairs], [column for _, column in pairs]


def texts_of(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.StringArray):
        return column
    try:
        return column.cast(_with_known_zones(column.type)).cast(pa.string())
    except pa.ArrowException:  # lists, structs and bytes
        return pa.array(map(as_text, python_values(column)), pa.string())


def as_text(value: object) -> str | None:
    if isinstance(value, bool | list | dict):
        return as_json(value)
    text = str(value)
    return None if text in ("None", "nan", "NaT", "<NA>") and not isinstance(value, str) else text


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def python_values(column: pa.Array) -> list[Any]:
    """The values of a column as JSON can hold them, with dates as text."""
    if pa.types.is_temporal(column.type):  # Python's dates have no nanoseconds
        return list(texts_of(column).to_pylist())
    return list(map(plain_value, column.cast(_with_known_zones(column.type)).to_pylist()))


def plain_value(value: Any) -> Any:
    """With None for NaN and infinity, which JSON lacks, at any depth."""
    if isinstance(value, dict):
        return {str(key): plain_value(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_lines(texts: pa.Array) -> pa.Buffer:
    """The UTF-8 of all the texts, with a line end after each."""
    _, offsets, data = pc.binary_join_element_wise(texts, "", "\n").buffers()
    return data[: np.frombuffer(offsets, np.int32)[len(texts)]] if len(texts) else pa.py_buffer(b"")


@functools.cache
def _with_known_zones(kind: pa.DataType) -> pa.DataType:
    """A type with UTC for each zone that this machine lacks. Moments are stored in UTC, so none moves."""
    if pa.types.is_timestamp(kind):
        try:
            pa.array([0], kind).cast(pa.string())
        except pa.ArrowInvalid:
            return pa.timestamp(kind.unit, "UTC")
    fields = [
        kind.field(at).with_type(_with_known_zones(kind.field(at).type)) for at in range(kind.num_fields)
    ]
    if all(field == kind.field(at) for at, field in enumerate(fields)):
        return kind
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type)
    return pa.struct(fields) if pa.types.is_struct(kind) else pa.large_list(fields[0])
