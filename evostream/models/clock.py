"""Time stamps and weights, as the numbers that the engine takes."""

from __future__ import annotations

import math
import numbers
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from evostream.models.tables import unmasked

# What a stream is stamped with. It is undecided until the first sample.
UNSTAMPED, NUMBERS, DATES = "no stamps", "numbers", "datetimes"
# Weights are squared, and multiplied by squares of values.
LIGHTEST, HEAVIEST = 1e-30, 1e30
# The years 1973 to 2286, in Unix seconds. As seconds, a thousand times these would be past the year 5000.
UNIX_FROM, UNIX_UNTIL = 1e8, 1e10
_EPOCH = np.datetime64(0, "us")


def _as_double(value: Any) -> float | None:
    """None for what is no number. NumPy's durations pass for integers, but in no fixed unit."""
    if not isinstance(value, (float, numbers.Real, np.bool_, Decimal)) or isinstance(value, np.timedelta64):
        return None
    try:
        return float(value)
    except OverflowError:
        return math.inf


def read_stamp(t: Any) -> tuple[str, float]:
    """The kind of a stamp, and its time: seconds if it is a datetime, NaN if there is none."""
    if t is None:
        return UNSTAMPED, math.nan
    if isinstance(t, date | np.datetime64):
        kind, time = DATES, math.nan if t != t else _seconds(t)
    elif (number := _as_double(t)) is not None:
        kind, time = NUMBERS, number
    else:
        raise TypeError(f"A time stamp must be a number or a datetime, not {t!r:.60}. Parse it first.")
    if not math.isfinite(time):
        raise ValueError(f"A time stamp must be a finite time, not {t!r:.60}. Give one, or skip the sample.")
    return kind, time


def _seconds(moment: date | np.datetime64) -> float:
    """A time with no zone counts as UTC, so that the model does not depend on the machine."""
    if isinstance(moment, datetime) and moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return float((np.array(moment, "datetime64[us]") - _EPOCH) / np.timedelta64(1, "s"))


def read_stamps(t: Any, n: int) -> tuple[str, np.ndarray]:
    if t is None:
        return UNSTAMPED, np.full(n, np.nan)
    stamps = _one_for_each_row("t", t, n)
    if stamps.dtype.kind == "M":
        kind, times = DATES, (stamps.astype(_EPOCH.dtype) - _EPOCH) / np.timedelta64(1, "s")
    elif stamps.dtype.kind in "fiu":
        kind, times = NUMBERS, stamps.astype(float)
    else:
        read = [read_stamp(stamp) for stamp in stamps]
        kinds = sorted({kind for kind, _ in read} - {UNSTAMPED}) or [NUMBERS]
        if len(kinds) > 1:
            raise ValueError("The time stamps mix numbers and datetimes. Give all as one or the other.")
        kind, times = kinds[0], np.array([time for _, time in read], float)
    if not np.isfinite(times).all():
        row = np.isfinite(times).argmin()
        raise ValueError(f"Row {row} has no finite time stamp. Give every row one, or leave the row out.")
    return kind, times


def in_seconds(stamps: np.ndarray) -> np.ndarray:
    """Numeric stamps are seconds, unless they can only be Unix milli-, micro- or nanoseconds.

    Each is read by itself, so that one wild stamp cannot mislead about the rest.
    """
    if not len(stamps) or stamps.max() < 1e3 * UNIX_FROM:
        return stamps
    seconds = stamps.copy()
    for per_second in (1e3, 1e6, 1e9):
        seconds[(stamps >= UNIX_FROM * per_second) & (stamps < UNIX_UNTIL * per_second)] /= per_second
    return seconds


def require_same_clock(earlier: str | None, kind: str, half_life: object, time_key: object) -> None:
    if kind == UNSTAMPED and time_key is not None:
        raise ValueError(f"This sample has no time stamp under time_key={time_key!r}. Give every sample one.")
    if earlier not in (None, kind):
        raise ValueError(
            f"Earlier samples came with {earlier}, but this with {kind}. "
            "Give every sample a time stamp of one kind, or give none a stamp."
        )
    if kind != DATES and isinstance(half_life, timedelta):
        raise ValueError(
            f"half_life is a timedelta, which needs datetimes as time stamps, but this sample has {kind}. "
            "Give t or time_key, or make half_life a number."
        )


def read_weight(w: Any) -> float:
    weight = _as_double(w)
    if weight is None:
        raise TypeError(f"The weight w must be a number, not {w!r:.60}.")
    if not (weight == 0 or LIGHTEST <= weight <= HEAVIEST):
        raise ValueError(f"The weight w must be 0 or between {LIGHTEST:g} and {HEAVIEST:g}, not {w!r:.60}.")
    return weight


def read_weights(w: Any, n: int) -> np.ndarray:
    if w is None:
        return np.ones(n)
    weights = _one_for_each_row("w", w, n)
    if weights.dtype.kind not in "fiub":
        return np.array([read_weight(weight) for weight in weights], float)
    weights = weights.astype(float)
    is_valid = (weights == 0) | ((weights >= LIGHTEST) & (weights <= HEAVIEST))
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(
            f"The weight w must be 0 or between {LIGHTEST:g} and {HEAVIEST:g}, "
            f"but row {row} has {weights[row]}."
        )
    return weights


def read_flags(name: str, flags: Any, n: int) -> np.ndarray:
    if flags is None or flags is False:
        return np.zeros(n, bool)
    if (found := _one_for_each_row(name, flags, n)).dtype != bool:
        raise TypeError(f"{name} must be True or False, or one of those for each row.")
    return found


def _one_for_each_row(name: str, values: Any, n: int) -> np.ndarray:
    wanted = f"{name} must be one value, or one for each of the {n} rows"
    try:
        array = unmasked(values)
    except ValueError:
        raise ValueError(f"{wanted}, not nested lists.") from None
    if array.shape not in ((), (n,)):
        raise ValueError(f"{wanted}, not shape {array.shape}.")
    return np.broadcast_to(array, n)
