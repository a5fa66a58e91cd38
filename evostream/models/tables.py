"""Arrays and data frames as named columns of doubles, and answers in the form that the table came in."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from evostream.limits import MAX_FEATURES, MAX_MAGNITUDE
from evostream.models.categories import Category
from evostream.models.features import Coder, as_number, not_a_number, numbers_in, too_large


class Columns(NamedTuple):
    """An array with a name for each column, for batches that need no data frame library.

    Attributes
    ----------
    names
        The features, one for each column.
    values
        A row for each sample. Categories need an array of objects.

    Examples
    --------
    >>> from evostream import EvolvingGaussianClusterer
    >>> model = EvolvingGaussianClusterer()
    >>> model.learn_many(Columns(["cpu", "memory"], np.array([[40, 12], [42, 13]])))
    >>> model.features
    ('cpu', 'memory')

    """

    names: Sequence[Hashable]
    values: np.ndarray


class Table(NamedTuple):
    """A table that has been checked, with categories as their codes."""

    names: tuple[Hashable, ...]
    values: np.ndarray
    stamps: Any  # the column under time_key, or None
    frame: Any  # the narwhals frame that it came from, or None
    categories: Mapping[float, Category] = {}  # those whose codes are among the values

    def columns(self, categorical: Collection[Hashable]) -> Columns:
        """With the categories themselves in place of their codes."""
        values = self.values.astype(object) if categorical else self.values
        for at, name in enumerate(self.names):
            if name in categorical:
                values[:, at] = [self.categories.get(code) for code in self.values[:, at].tolist()]
        return Columns(self.names, values)


def frame_of(X: Any) -> Any:
    """The narwhals frame around a pandas, Polars or Arrow table, and None for anything else."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def is_dicts(X: Any) -> bool:
    return type(X) in (list, tuple) and len(X) > 0 and isinstance(X[0], Mapping)


def like(X: Any, name: str, values: np.ndarray) -> Any:
    """An answer for each row of X: an array, or for a data frame a series like its columns."""
    if (frame := frame_of(X)) is None:
        return values
    series = nw.new_series(name, values, backend=frame.implementation).to_native()
    if (index := nw.maybe_get_index(frame)) is not None:
        series.index = index
    return series


def with_typed_categories(X: Any, categorical: Any, others: Collection[Hashable]) -> list[Hashable] | None:
    """`categorical` and the columns that X's own types call categorical, or None if that adds none."""
    frame, named = frame_of(X), list(() if categorical is None else categorical)
    typed = () if frame is None else frame.schema.items()
    found = [name for name, dtype in typed if dtype in (nw.Categorical, nw.Enum)]
    found = [name for name in found if name not in named and name not in others]
    return named + found if found else None


def require_known(table: Table, known: Collection[Hashable]) -> None:
    """A model that only answers would take every value for missing, and call every row normal."""
    if known and table.names and set(known).isdisjoint(table.names):
        raise ValueError(
            f"The model knows none of the table's columns, such as {table.names[0]!r}. It has learned "
            f"{list(known)!r:.100}. Name the columns as they were named for learning, or give an array."
        )


def read_batch(
    X: Any,
    known: tuple[Hashable, ...],
    time_key: Hashable | None,
    coder: Coder | None = None,
    absent: float = math.nan,
) -> Table:
    """Check a whole table before any of it is used.

    `known` are the model's features, in order, and `absent` is the value of a number that a dict lacks.
    """
    if isinstance(X, Table):
        return X
    coder = coder or Coder({})
    if (frame := frame_of(X)) is not None:
        is_stamped = time_key is not None and time_key in frame.columns
        names = tuple(name for name in frame.columns if not is_stamped or name != time_key)
        values = np.empty((len(frame), len(names)))
        for index, name in enumerate(names):
            values[:, index] = _series_as_doubles(name, frame.get_column(name), coder)
        stamps = frame.get_column(time_key).to_numpy() if is_stamped else None
        batch = Table(names, values, stamps, frame)
    elif is_dicts(X):
        batch = _read_dicts(X, time_key, coder, absent)
    else:
        batch = _read_array(X, known, time_key, coder)
    values = batch.values
    # The sum of squares is a quick way to clear a table. With NaN in it, each value is looked at.
    if (
        not np.vdot(values, values) <= MAX_MAGNITUDE**2
        and (excessive := np.abs(values) > MAX_MAGNITUDE).any()
    ):
        row, column = np.argwhere(excessive)[0]
        raise too_large(batch.names[column], values[row, column], f" in row {row}")
    return batch._replace(categories=coder.met)


def unmasked(values: Any) -> np.ndarray:
    """As an array. `np.asarray` alone would bring back whatever lies under a mask."""
    if not isinstance(values, np.ma.MaskedArray):
        return np.asarray(values)
    if values.dtype.kind in "fiub":
        return np.ma.filled(values.astype(float), np.nan)
    blank = np.array("NaT", values.dtype) if values.dtype.kind in "mM" else np.array(None)
    return np.where(np.ma.getmaskarray(values), blank, values.data)


def _read_dicts(samples: Sequence[Any], time_key: Hashable | None, coder: Coder, absent: float) -> Table:
    rows = [numbers_in(x, time_key, coder if coder.columns else None) for x in samples]
    places = {name: place for place, name in enumerate(dict.fromkeys(name for row in rows for name in row))}
    if len(places) > MAX_FEATURES:
        raise ValueError(
            f"The dicts have {len(places):,} different keys, but the limit is {MAX_FEATURES:,} features. "
            "Select or hash them."
        )
    values = np.full((len(rows), len(places)), math.nan)
    blank = [math.nan if name in coder.columns else absent for name in places]
    for own, row in zip(values, rows, strict=True):
        if row:
            own[:] = blank
            own[[places[name] for name in row]] = list(row.values())
    is_stamped = time_key is not None and any(time_key in x for x in samples)
    stamps = np.array([x.get(time_key) for x in samples], object) if is_stamped else None
    return Table(tuple(places), values, stamps, None)


def _read_array(X: Any, known: tuple[Hashable, ...], time_key: Hashable | None, coder: Coder) -> Table:
    given = X.values if isinstance(X, Columns) else X
    if hasattr(given, "toarray"):
        raise TypeError("X is a sparse matrix. Give X.toarray(), a slice of rows at a time if it is large.")
    try:
        array = unmasked(given)
    except ValueError:
        raise ValueError("The rows of X differ in length. Fill the short ones with NaN.") from None
    if array.shape == (0,):
        return Table(known, np.empty((0, len(known))), None, None)
    if array.ndim != 2:
        raise ValueError(
            f"X must be a 2-D array, an eager data frame or a list of dicts with a row for each sample, "
            f"not {type(X).__name__} of shape {array.shape}. "
            "Use X.reshape(-1, 1) for one feature, and the _one methods for one dict."
        )
    names = tuple(X.names) if isinstance(X, Columns) else positional_names(array.shape[1], known, time_key)
    if len(names) != array.shape[1] or len(set(names)) != len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        found = f"{repeated[0]!r} twice" if repeated else f"{len(names)} names"
        raise ValueError(
            f"Each of the {array.shape[1]} columns needs a name of its own, but there is {found}."
        )
    if array.dtype.kind not in "fiub" and not isinstance(given, np.ndarray):
        array = np.asarray(given, object)  # or one text would have made text of all
    stamps = None
    if time_key is not None and time_key in names:
        at = names.index(time_key)
        stamps, array, names = array[:, at], np.delete(array, at, axis=1), names[:at] + names[at + 1 :]
    if array.dtype.kind not in "fiub" or coder.columns:
        columns = [
            _column_as_doubles(name, column, coder) for name, column in zip(names, array.T, strict=True)
        ]
        array = np.array(columns, float).reshape(array.shape[::-1]).T
    return Table(names, array.astype(np.float64, copy=False), stamps, None)


def positional_names(
    width: int, known: tuple[Hashable, ...], time_key: Hashable | None
) -> tuple[Hashable, ...]:
    """Columns are the features 0, 1, 2... unless the model knows its features by other names."""
    numbered = tuple(range(width))
    if not known or set(known) == set(numbered) - {time_key}:
        return numbered
    if width != len(known):
        raise ValueError(
            f"X has {width} columns, but the model has {len(known)} features. Give a column for each, in the "
            "order of model.features and with NaN where it is missing, or name the columns in a data frame."
        )
    return known


def _series_as_doubles(name: Hashable, series: Any, coder: Coder) -> np.ndarray:
    if name in coder.columns:
        return np.array([coder.number(name, value) for value in series.to_list()], float)
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return series.cast(nw.Float64).to_numpy()
    if series.dtype.is_temporal():
        raise not_a_number(name, f"has the type {series.dtype}")
    return np.array([as_number(name, value) for value in series.to_list()], float)


def _column_as_doubles(name: Hashable, column: np.ndarray, coder: Coder) -> np.ndarray:
    if column.dtype.kind in "fiub" and name not in coder.columns:
        return column
    return np.array([coder.number(name, value) for value in column], float)
