"""Samples and tables, parted into keys and features. A table is checked whole, before any key gets a row."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from evostream.models import clock
from evostream.models.features import Sample, numbers_in
from evostream.models.tables import Batch, Columns, positional_names, read_batch, unmasked

Names = tuple[Hashable, ...]


def key_names(by: Any) -> Names:
    names = tuple(by) if isinstance(by, list | tuple) else (by,)
    if not names or not all(isinstance(name, str | int) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"by must be a column's name or number, or a list of different ones, not {by!r}.")
    return names


def categorical_of(model: Any) -> Names:
    return tuple(model.clusterer.categorical or ())


def plain_key(value: Any) -> Hashable:
    """A key as Python's own types, whichever library held it. None if it, or any part of it, is missing."""
    if type(value) in (str, int):
        return value
    if isinstance(value, tuple):
        parts = tuple(map(plain_key, value))
        return None if None in parts else parts
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, Hashable):
        raise _no_key(value)
    if type(value).__name__ == "NAType" or value != value:
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _no_key(value: Any) -> TypeError:
    return TypeError(f"A key must be text, a number or a tuple of those, not {value!r:.60}.")


def _missing(what: str, by: Names) -> ValueError:
    return ValueError(
        f"{what} has no key under {' and '.join(map(repr, by))}. Give it one, such as 'unknown', or skip it. "
        "In a pipeline, route the key past steps that drop or change it."
    )


def part_sample(x: Sample, by: Names) -> tuple[Hashable, dict[Hashable, Any]]:
    """The key and the rest. Only an empty sample may have no key, which is None."""
    if not hasattr(x, "items"):
        numbers_in(x, None)  # says what a sample must be
    rest = dict(x)
    key = plain_key(rest.pop(by[0], None) if len(by) == 1 else tuple(rest.pop(name, None) for name in by))
    if key is None and len(x):
        raise _missing("This sample", by)
    return key, rest


class KeyedRows(NamedTuple):
    """A table that has been checked, and each key's rows in it."""

    batch: Batch
    groups: dict[Hashable, np.ndarray]
    arguments: dict[str, np.ndarray]  # `w` and `t`, where there are any, with a value for each row
    clock: str

    def part(self, rows: np.ndarray) -> tuple[Columns, dict[str, Any]]:
        columns = Columns(self.batch.names, self.batch.values[rows])
        return columns, {name: values[rows] for name, values in self.arguments.items()}


def read_rows(X: Any, keys: Any, w: Any, t: Any, by: Names, known: Names, model: Any) -> KeyedRows:
    """`known` are the fleet's features, and the blank `model` reads and checks their columns."""
    frame = (
        None if isinstance(X, np.ndarray | Columns) else nw.from_native(X, eager_only=True, pass_through=True)
    )
    if isinstance(frame, nw.DataFrame):
        rest, found, stamps = _part_frame(frame, by, model.time_key)
    else:
        if known:
            known += tuple(name for name in categorical_of(model) if name not in known)
        frame, table = None, _named(X, known if keys is not None else (), model.time_key)
        rest, found, stamps = _part_columns(table, by, model.time_key)
    has_keys = len(found) == len(by)
    if keys is None and not has_keys and len(rest.values if isinstance(rest, Columns) else rest):
        raise ValueError(
            f"X has no column {' and '.join(map(repr, by))} to take the keys from. "
            "Give a data frame or Columns that has it, or give each row's key in keys=."
        )
    names, values = model.as_columns(rest)
    if keys is not None:
        keys = _given_keys(keys, len(values), len(by))
    else:
        keys = found[0] if has_keys and len(by) == 1 else list(zip(*found, strict=True))
    arguments = {} if w is None else {"w": clock.read_weights(w, len(values))}
    t = stamps if t is None else t
    kind, _ = clock.read_stamps(t, len(values))
    if t is not None:
        arguments["t"] = np.broadcast_to(unmasked(t), len(values))
    return KeyedRows(Batch(tuple(names), values, None, X), _grouped(keys, by), arguments, kind)


def _part_frame(frame: Any, by: Names, time_key: Hashable | None) -> tuple[Any, list[list[Any]], Any]:
    """The table without the keys' columns, those of them that it had, and its stamps if it has any."""
    present = [name for name in by if name in frame.columns]
    is_stamped = time_key is not None and time_key in frame.columns
    stamps = frame.get_column(time_key).to_numpy() if is_stamped else None
    return frame.drop(present).to_native(), [frame.get_column(name).to_list() for name in present], stamps


def _part_columns(table: Columns, by: Names, time_key: Hashable | None) -> tuple[Any, list[list[Any]], Any]:
    names, array = list(table.names), table.values
    places = [names.index(name) for name in by if name in names]
    stamps = array[:, names.index(time_key)] if time_key is not None and time_key in names else None
    if places:
        table = Columns([name for name in names if name not in by], np.delete(array, places, axis=1))
    return table, [array[:, place].tolist() for place in places], stamps


def _named(X: Any, known: Names, time_key: Hashable | None) -> Columns:
    """A 2-D array, with a name of its own for each column."""
    given = X.values if isinstance(X, Columns) else X
    # As objects, or one text would make text of all, and one float would round long ids.
    array = unmasked(given) if isinstance(given, np.ndarray) else np.asarray(given, object)
    if array.ndim == 2:
        names = (
            tuple(X.names) if isinstance(X, Columns) else positional_names(array.shape[1], known, time_key)
        )
        if len(set(names)) == len(names) == array.shape[1]:
            return Columns(names, array)
    # It has no rows, or else this says what is wrong with it.
    return Columns(*read_batch(X, known, time_key)[:2])


def _given_keys(keys: Any, n: int, width: int) -> list[Any]:
    if isinstance(keys, str) or not hasattr(keys, "__len__") or len(keys) != n:
        raise ValueError(f"keys must be a sequence with a key for each of the {n} rows.")
    found = keys.tolist() if hasattr(keys, "tolist") else list(keys)
    if width == 1:
        return found
    if not all(isinstance(key, tuple | list) and len(key) == width for key in found):
        raise ValueError(f"by names {width} columns, so each of the keys must be a tuple of {width} values.")
    return list(map(tuple, found))


def _grouped(keys: list[Any], by: Names) -> dict[Hashable, np.ndarray]:
    try:
        distinct = dict.fromkeys(keys)
    except TypeError:
        raise _no_key(next((key for key in keys if not isinstance(key, Hashable)), keys[0])) from None
    codes: dict[Hashable, int] = {}
    for value in distinct:
        if (key := plain_key(value)) is None:
            raise _missing(f"Row {next(row for row, other in enumerate(keys) if other is value)}", by)
        distinct[value] = codes.setdefault(key, len(codes))
    coded = np.fromiter(map(distinct.__getitem__, keys), np.intp, len(keys))
    order, ends = coded.argsort(kind="stable"), np.bincount(coded).cumsum().tolist()
    return {key: order[start:end] for key, start, end in zip(codes, [0, *ends], ends, strict=False)}
