"""Categorical values, and the codes by which the engine knows them."""

from __future__ import annotations

import functools
import hashlib
import math
import numbers
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from evostream.limits import MAX_CATEGORICAL

Category = str | int | float
# A double holds a code of this many bytes exactly, and two values in a column all but never share one.
CODE_BYTES = 6


def column_names(categorical: Any, time_key: Hashable | None) -> tuple[Hashable, ...]:
    """The names in the argument `categorical`."""
    if categorical is None:
        return ()
    if (
        isinstance(categorical, str | bytes)
        or not isinstance(categorical, Iterable)
        or iter(categorical) is categorical
    ):
        raise TypeError(f"categorical must be a list of features, such as ['service'], not {categorical!r}.")
    names = tuple(dict.fromkeys(categorical))
    if time_key is not None and time_key in names:
        raise ValueError(f"{time_key!r} cannot be both the time_key and categorical. Leave it out of one.")
    if len(names) > MAX_CATEGORICAL:
        raise ValueError(
            f"That is {len(names):,} categorical features, but the limit is {MAX_CATEGORICAL}. Select some."
        )
    return names


def as_category(feature: Hashable, value: Any) -> Category | None:
    """None if it is missing. Equal numbers are one value whatever their type, as in a dict."""
    if isinstance(value, str):
        return str(value)
    if value is None or type(value).__name__ == "NAType":  # pandas' own missing value
        return None
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if isinstance(value, numbers.Real) and not math.isinf(value):
        return None if math.isnan(value) else int(value) if float(value).is_integer() else float(value)  # type: ignore[call-overload]
    raise TypeError(
        f"Feature {feature!r} is {value!r:.60}, but a category is text or a finite number. Convert it."
    )


@functools.lru_cache(4096)
def code_of(column: int, value: Category) -> float:
    """The same in every process, and never 0."""
    digest = hashlib.blake2b(ascii((column, value)).encode(), digest_size=CODE_BYTES).digest()
    return float(int.from_bytes(digest) + 1)
