"""Features by name, and samples as rows of doubles."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from evostream.limits import MAX_MAGNITUDE
from evostream.models.categories import Category, as_category, code_of

Sample = Mapping[Any, Any]
_NOT_NUMBERS = (str, bytes, bytearray, complex, np.complexfloating, np.datetime64, np.timedelta64)


class Features:
    """The features met so far. It never changes: `extended` gives a new one.

    `names` has the numeric ones in the order in which they were met, and `order` their places among
    themselves in the engine's rows. Those that come together are sorted there, so that not even rounding
    depends on the order of keys. The `categorical` ones come before them all, and `slots` has the places of
    both.
    """

    def __init__(
        self,
        names: tuple[Hashable, ...] = (),
        order: Iterable[int] = (),
        categorical: tuple[Hashable, ...] = (),
    ) -> None:
        self.names, self.categorical = names, categorical
        self.order = np.fromiter(order, np.int64, len(names))
        self.columns = {name: column for column, name in enumerate(sorted(categorical, key=_canonical))}
        self.slots = dict(zip(names, (self.order + len(categorical)).tolist(), strict=True)) | self.columns
        # A dict with exactly these keys becomes a row by `pack(*values(x))`, in C all the way.
        self.width = len(names) if names and not categorical else -2
        self.pack = struct.Struct(f"{len(names)}d").pack
        by_slot = [names[index] for index in self.order.argsort().tolist()]
        self.values = operator.itemgetter(*by_slot) if len(names) > 1 else self._only_value

    def __reduce__(self) -> tuple[Any, ...]:
        return Features, (self.names, self.order.tolist(), self.categorical)

    def _only_value(self, x: Sample) -> tuple[Any]:
        return (x[self.names[0]],)

    def extended(self, keys: Iterable[Hashable]) -> Features:
        new = [key for key in dict.fromkeys(keys) if key not in self.slots]
        if not new:
            return self
        ranks = {key: len(self.names) + rank for rank, key in enumerate(sorted(new, key=_canonical))}
        return Features(
            (*self.names, *new), [*self.order.tolist(), *map(ranks.__getitem__, new)], self.categorical
        )

    def row(self, values: Mapping[Hashable, float], absent: float) -> np.ndarray:
        """Keys that are not features are left out."""
        row, slots = self._blank(absent), self.slots
        for key, value in values.items():
            if key in slots:
                row[slots[key]] = value
        return row

    def rows(self, names: tuple[Hashable, ...], values: np.ndarray, absent: float) -> np.ndarray:
        slots = [self.slots.get(name, -1) for name in names]
        if slots == list(range(len(self.slots))):
            return np.ascontiguousarray(values)
        columns = [column for column, slot in enumerate(slots) if slot >= 0]
        rows = np.tile(self._blank(absent), (len(values), 1))
        rows[:, [slots[column] for column in columns]] = values[:, columns]
        return rows

    def _blank(self, absent: float) -> np.ndarray:
        row = np.full(len(self.slots), absent)
        row[: len(self.columns)] = math.nan
        return row


def _canonical(key: Hashable) -> tuple[int, Any]:
    if isinstance(key, int | np.integer):
        return 0, key
    return (1, key) if isinstance(key, str) else (2, repr(key))


class Coder:
    """Turns values into numbers, and notes which category each code stands for."""

    def __init__(self, columns: Mapping[Hashable, int]) -> None:
        self.columns = columns
        self.met: dict[float, Category] = {}

    def number(self, feature: Hashable, value: Any) -> float:
        if feature not in self.columns:
            return as_number(feature, value)
        if (category := as_category(feature, value)) is None:
            return math.nan
        self.met[code := code_of(self.columns[feature], category)] = category
        return code


def numbers_in(x: Sample, time_key: Hashable | None, coder: Coder | None = None) -> dict[Hashable, float]:
    """A sample's values as floats, with NaN for the missing ones."""
    if not hasattr(x, "items"):
        raise not_a_sample(x)
    if coder is not None:
        return {
            key: coder.number(key, value) for key, value in x.items() if time_key is None or key != time_key
        }
    return {
        key: value if type(value) is float and abs(value) <= MAX_MAGNITUDE else as_number(key, value)
        for key, value in x.items()
        if time_key is None or key != time_key
    }


def as_number(feature: Hashable, value: Any) -> float:
    if value is None or type(value).__name__ == "NAType":  # pandas' own missing value
        return math.nan
    try:
        if isinstance(value, _NOT_NUMBERS):
            raise TypeError
        number = float(value)
    except (TypeError, ValueError):
        raise not_a_number(feature, f"is {value!r:.60}") from None
    except OverflowError:
        number = math.inf
    if abs(number) > MAX_MAGNITUDE:
        raise too_large(feature, number)
    return number


class NotANumberError(TypeError, ValueError):
    """A feature's value is text, or something else that is no number."""


def not_a_number(feature: Hashable, what: str) -> NotANumberError:
    return NotANumberError(
        f"Feature {feature!r} {what}, which is not a number. Convert it or leave it out. "
        "Name categories in the clusterer's `categorical`, and time stamps in its `time_key`."
    )


def not_a_sample(x: object) -> TypeError:
    return TypeError(
        f"A sample must be a dict from features to numbers, not {type(x).__name__}. "
        "For a row, give dict(enumerate(row)); for a table, use the methods that end in _many."
    )


def too_large(feature: Hashable, value: float, where: str = "") -> ValueError:
    return ValueError(
        f"Feature {feature!r} is {value:g}{where}, but values must be finite and within ±{MAX_MAGNITUDE:g}. "
        "Give None or NaN for a value that is unknown."
    )
