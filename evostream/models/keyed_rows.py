"""Samples and tables, split into keys and features. A table is checked whole, before any key gets a row."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from evostream.models import clock
from evostream.models.categories import column_names
from evostream.models.features import Coder, Features, Sample, numbers_in
from evostream.models.protocol import Batch
from evostream.models.tables import Columns, Table, frame_of, is_dicts, positional_names, read_batch, unmasked

Names = tuple[Hashable, ...]


def key_names(by: Any) -> Names:
    names = tuple(by) if isinstance(by, list | tuple) else (by,)
    if not names or not all(isinstance(name, str | int) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"by must be a column's name or number, or a list of different ones, not {by!r}.")
    return names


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


def split_sample(x: Sample, by: Names) -> tuple[Hashable, dict[Hashable, Any]]:
    """The key and the rest. Only an empty sample may have no key, which is None."""
    if not hasattr(x, "items"):
        numbers_in(x, None)  # says what a sample must be
    rest = dict(x)
    key = plain_key(rest.pop(by[0], None) if len(by) == 1 else tuple(rest.pop(name, None) for name in by))
    if key is None and len(x):
        raise _missing("This sample", by)
    return key, rest


class KeyedRows(NamedTuple):
    """A batch that has been checked. Its `t`, `w` and `muted`, where it has them, are arrays of all rows."""

    batch: Batch
    keys: list[Hashable]  # the different ones
    codes: np.ndarray  # each row's place in those
    clock: str
    times: np.ndarray

    def groups(self, rows: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Those of the rows that each key has."""
        # NumPy sorts short integers by radix, which is several times as fast.
        codes = self.codes[rows].astype(np.min_scalar_type(len(self.keys)))
        rows, counts = rows[codes.argsort(kind="stable")], np.bincount(codes)
        present = np.flatnonzero(counts)
        bounds = zip(
            present.tolist(), counts[present].tolist(), counts.cumsum()[present].tolist(), strict=True
        )
        return {self.keys[code]: rows[stop - count : stop] for code, count, stop in bounds}

    def part(self, rows: np.ndarray) -> Batch:
        """A batch of these rows, which a key's model need not check again."""
        table, t, w, _, muted, _ = self.batch
        values, categories = table.values.take(rows, axis=0), table.categories
        if categories:
            categories = {code: categories[code] for code in categories.keys() & values.ravel().tolist()}
        return Batch(
            Table(table.names, values, None, None, categories),
            None if t is None else t[rows],
            None if w is None else w[rows],
            muted=None if muted is None else muted[rows],
        )

    def stamp(self, row: int) -> Any:
        return None if self.batch.t is None else self.batch.t[row]


def read_rows(batch: Batch, by: Names, known: Names, model: Any) -> KeyedRows:
    """`known` are the fleet's features, and the blank `model` has the settings for reading them."""
    X, keys, time_key = batch.table, batch.keys, model.time_key
    categorical, t = column_names(model.categorical, time_key), batch.t
    if (frame := frame_of(X)) is not None:
        present = [name for name in by if name in frame.columns]
        rest, found = frame.drop(present).to_native(), [frame[name].to_list() for name in present]
        if t is None and "incident" in model.answers and _has_zone(frame.schema.get(time_key)):
            t = np.array(frame[time_key].to_list(), object)  # incidents are dated in the stamps' own zone
    elif is_dicts(X):
        rest = [split_sample(x, by)[1] if keys is None else {k: x[k] for k in x if k not in by} for x in X]
        found = [[x.get(name) for x in X] for name in by]
    else:
        known += tuple(name for name in categorical if known and name not in known)
        names, array = _named(X, known if keys is not None else (), time_key)
        places = [list(names).index(name) for name in by if name in names]
        rest = Columns(
            [name for name in names if name not in by], np.delete(array, places, axis=1) if places else array
        )
        found = [array[:, place].tolist() for place in places]
        if keys is None and len(array) and len(found) < len(by):
            raise _no_column(by)
    if frame is not None and keys is None and len(frame) and len(found) < len(by):
        raise _no_column(by)
    absent = 0.0 if takes_absent_for_zero(model) else np.nan
    table = read_batch(rest, (), time_key, Coder(Features(categorical=categorical).columns), absent)
    n, t = len(table.values), table.stamps if t is None else t
    if keys is not None:
        keys = _given_keys(keys, n, len(by))
    else:
        keys = found[0] if len(found) == len(by) == 1 else list(zip(*found, strict=True))
    kind, times = clock.read_stamps(t, n)
    batch = batch._replace(
        table=table._replace(values=np.ascontiguousarray(table.values)),  # or each `take` would copy it all
        t=None if t is None else np.broadcast_to(unmasked(t), n),
        w=None if batch.w is None else clock.read_weights(batch.w, n),
        muted=None if batch.muted is None else np.broadcast_to(batch.muted, n),
    )
    return KeyedRows(batch, *_coded(keys, by), kind, np.require(times, float, ["C", "W"]))


def takes_absent_for_zero(model: Any) -> bool:
    return "incident" not in model.answers and model.clusterer.absent == "zero"


def _has_zone(dtype: Any) -> bool:
    return isinstance(dtype, nw.Datetime) and dtype.time_zone is not None


def _no_column(by: Names) -> ValueError:
    return ValueError(
        f"X has no column {' and '.join(map(repr, by))} to take the keys from. "
        "Give a data frame or Columns that has it, or give each row's key in keys=."
    )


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


def _coded(keys: list[Any], by: Names) -> tuple[list[Hashable], np.ndarray]:
    distinct: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    try:
        codes = np.fromiter(map(distinct.__getitem__, keys), np.int64, len(keys))
    except TypeError:
        raise _no_key(next((key for key in keys if not isinstance(key, Hashable)), keys[0])) from None
    plain: dict[Hashable, int] = {}
    places = np.array([plain.setdefault(plain_key(value), len(plain)) for value in distinct], np.int64)
    codes = codes if len(plain) == len(distinct) else places[codes]
    if None in plain:
        raise _missing(f"Row {np.argmax(codes == plain[None])}", by)
    return list(plain), codes
