"""Where rows lie in time, and how that is written."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

ROWS, NUMBERS, DATES = "row", "time", "date"
# Numeric stamps from 2001 to 2099, in one of these parts of a second, are taken for Unix time.
UNIX_SECONDS, UNIX_UNITS = (1e9, 4.1e9), (1.0, 1e3, 1e6, 1e9)
# The years 100 to 9000, in seconds. A wild stamp is drawn at the nearer end, where there is still a calendar.
CALENDAR = -5.9e10, 2.2e11
EPOCH = datetime(1970, 1, 1)
SPANS = ("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)


class TimeAxis(NamedTuple):
    """Times are floats: row numbers, the user's own numbers, or for dates the seconds since 1970."""

    kind: str = ROWS
    unit: float = 1.0  # how many of a numeric stamp's steps make one of a time's

    @classmethod
    def of(cls, stamps: np.ndarray) -> TimeAxis:
        if stamps.dtype.kind == "M" or hasattr(stamps[0], "year"):
            return cls(DATES)
        middle = np.median(stamps.astype(float))
        for unit in UNIX_UNITS:
            if UNIX_SECONDS[0] <= middle / unit < UNIX_SECONDS[1]:
                return cls(DATES, unit)
        return cls(NUMBERS)

    def times(self, stamps: np.ndarray) -> np.ndarray:
        if stamps.dtype.kind == "M" or (len(stamps) and hasattr(stamps[0], "year")):
            moments = stamps if stamps.dtype.kind == "M" else np.array(list(map(_naive, stamps)))
            times = (moments.astype("datetime64[us]") - np.datetime64(EPOCH)) / np.timedelta64(1, "s")
        else:
            times = stamps.astype(float) / self.unit
        return times.clip(*CALENDAR) if self.kind == DATES else times

    def moment(self, time: float) -> str:
        """
        >>> TimeAxis(DATES).moment(1_700_000_040), TimeAxis(NUMBERS).moment(2.5), TimeAxis().moment(7)
        ('2023-11-14 22:14', 'time 2.5', 'row 7')
        """
        if self.kind != DATES:
            return f"row {time:.0f}" if self.kind == ROWS else f"time {time:,.15g}"
        moment = EPOCH + timedelta(seconds=round(time, 3))
        return moment.isoformat(
            " ", "milliseconds" if moment.microsecond else "seconds" if moment.second else "minutes"
        )

    def period(self, start: float, end: float) -> str:
        """
        >>> TimeAxis(DATES).period(0, 5400), TimeAxis().period(7, 9)
        ('1970-01-01 00:00 to 01:30 (1 h 30 min)', 'row 7 to 9')
        """
        first, last = self.moment(start), self.moment(end)
        if first == last:
            return first
        length = f" ({_duration(abs(end - start))})" if self.kind == DATES else ""
        return f"{first} to {last.removeprefix(first.split()[0] + ' ')}{length}"


def _naive(moment: Any) -> Any:
    return moment.astimezone(UTC).replace(tzinfo=None) if getattr(moment, "tzinfo", None) else moment


def _duration(seconds: float) -> str:
    """In its two largest units."""
    for (name, size), (next_name, next_size) in pairwise(SPANS):
        if seconds >= size:
            whole, rest = int(seconds // size), int(seconds % size // next_size)
            return f"{whole} {name}" + (f" {rest} {next_name}" if rest else "")
    return f"{seconds:.3g} s"
