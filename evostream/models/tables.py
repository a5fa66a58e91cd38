"""Arrays and data frames as named columns of doubles, and answers in the form that the table came in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from evostream.limits import MAX_MAGNITUDE
from evostream.models.categories import Category
from evostream.models.features import Coder, as_number, not_a_number, too_large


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


class Batch(NamedTuple):
    """A table that has been checked."""

    names: tuple[Hashable, ...]
    values: np.ndarray
    stamps: Any  # the column under time_key, or None
    frame: Any  # the narwhals frame that it came from, or None
    categories: Mapping[float, Category] = MappingProxyType({})  # those whose codes are among the values

    def columns(self, categorical: Collection[Hashable]) -> Columns:
        """With the categories themselves in place of their codes."""
        values = self.values.astype(object) if categorical else self.values
        for at, name in enumerate(self.names):
            if name in categorical:
                values[:, at] = [self.categories.get(code) for code in self.values[:, at].tolist()]
        return Columns(self.names, values)

    def answer(self, name: str, values: np.ndarray) -> Any:
        """An array for an array, and for a frame a series of its own library, with its index."""
        if self.frame is None:
            return values
        series = nw.new_series(name, values, backend=self.frame.implementation).to_native()
        if (index := nw.maybe_get_index(self.frame)) is not None:
            series.index = index
        return series


def read_batch(
    X: Any, known: tuple[Hashable, ...], time_key: Hashable | None, coder: Coder | None = None
) -> Batch:
    """Check a whole table before any of it is used. `known` are the model's features, in order."""
    coder = coder or Coder({})
    frame = (
        None if isinstance(X, np.ndarray | Columns) else nw.from_native(X, eager_only=True, pass_through=True)
    )
    if isinstance(frame, nw.DataFrame):
        is_stamped = time_key is not None and time_key in frame.columns
        names = tuple(name for name in frame.columns if not is_stamped or name != time_key)
        values = np.empty((len(frame), len(names)))
        for index, name in enumerate(names):
            values[:, index] = _series_as_doubles(name, frame.get_column(name), coder)
        stamps = frame.get_column(time_key).to_numpy() if is_stamped else None  # type: ignore[arg-type]
        batch = Batch(names, values, stamps, frame)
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


def _read_array(X: Any, known: tuple[Hashable, ...], time_key: Hashable | None, coder: Coder) -> Batch:
    given = X.values if isinstance(X, Columns) else X
    if hasattr(given, "toarray"):
        raise TypeError("X is a sparse matrix. Give X.toarray(), a slice of rows at a time if it is large.")
    try:
        array = unmasked(given)
    except ValueError:
        raise ValueError("The rows of X differ in length. Fill the short ones with NaN.") from None
    if array.shape == (0,):
        return Batch(known, np.empty((0, len(known))), None, None)
    if array.ndim != 2:
        raise ValueError(
            f"X must be a 2-D array or an eager data frame with a row for each sample, "
            f"not {type(X).__name__} of shape {array.shape}. "
            "Use X.reshape(-1, 1) for one feature, and the _one methods for dicts."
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
    return Batch(names, array.astype(np.float64, copy=False), stamps, None)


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
