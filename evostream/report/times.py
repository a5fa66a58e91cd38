"""Where rows lie in time, and how that is written."""

from __future__ import annotations

from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from evostream.models import clock

ROWS, NUMBERS, DATES = "row", "time", "date"
# Numeric stamps from 2001 to 2099, in seconds or in one of these parts of a second, are shown as dates.
UNIX_SECONDS, UNIX_UNITS = (1e9, 4.1e9), (1.0, 1e3, 1e6, 1e9)
# The years 100 to 9000, in seconds. A wild stamp is drawn at the nearer end, where there is still a calendar.
CALENDAR = -5.9e10, 2.2e11
SPANS = ("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)


class TimeAxis(NamedTuple):
    """Times are floats: row numbers, the user's own numbers, or for dates the seconds since 1970."""

    kind: str = ROWS
    unit: float = 1.0  # how many steps of a numeric stamp make one second
    is_utc: bool = False  # false for dates that came with no zone, which are shown as they came

    @classmethod
    def of(cls, stamp: Any) -> TimeAxis:
        kind, time = clock.read_stamp(stamp)
        if kind == clock.DATES:
            return cls(DATES, is_utc=getattr(stamp, "tzinfo", None) is not None)
        for unit in UNIX_UNITS:
            if UNIX_SECONDS[0] <= time / unit < UNIX_SECONDS[1]:
                return cls(DATES, unit, is_utc=True)
        return cls(NUMBERS)

    @property
    def rate_unit(self) -> str:
        return "per row" if self.kind == ROWS else "per second"

    def times(self, stamps: Any, n: int) -> np.ndarray:
        times = clock.read_stamps(stamps, n)[1] / self.unit
        return times.clip(*CALENDAR) if self.kind == DATES else times

    def time(self, stamp: Any) -> Any:
        return None if stamp is None else float(self.times([stamp], 1)[0])

    def moment(self, time: float) -> str:
        """
        >>> TimeAxis(DATES).moment(1_700_000_040), TimeAxis(NUMBERS).moment(2.5), TimeAxis().moment(7)
        ('2023-11-14 22:14', 'time 2.5', 'row 7')
        """
        if self.kind != DATES:
            return f"{self.kind} {time:.15g}"
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(time, 3))
        precision = "milliseconds" if moment.microsecond else "seconds" if moment.second else "minutes"
        return moment.isoformat(" ", precision)

    def duration(self, length: float) -> str:
        """A monitor takes numeric stamps for seconds.

        >>> TimeAxis(DATES).duration(5400), TimeAxis().duration(7)
        ('1 h 30 min', '7 rows')
        """
        if self.kind == ROWS:
            return f"{length:,.0f} row" + "s" * (length != 1)
        for (name, size), (next_name, next_size) in pairwise(SPANS):
            if length >= size:
                rest = int(length % size // next_size)
                return f"{int(length // size)} {name}" + (f" {rest} {next_name}" if rest else "")
        return f"{length:.3g} s"
