"""A monitor's arguments: checking them, and what they mean for each metric."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from evostream.models.arguments import is_number
from evostream.monitor.state import ABOVE, BELOW

Duration = timedelta | int
MOST_SEASONS = 4
# For each direction, one more than the side of the band that does not page.
IGNORED_SIDES = {"both": 0, "up": BELOW + 1, "down": ABOVE + 1}
_WANTED = {
    "sensitivity": "a number above 0, such as 0.5 or 2",
    "direction": "'up', 'down' or 'both', or a dict with one of those for each feature",
    "min_change": "a number of at least 0, or a dict with one for each feature",
    "min_duration": "a timedelta or a whole number of rows, or a dict with one for each feature",
    "accept_after": "a timedelta or a whole number of rows, above 0",
}


class Settings(NamedTuple):
    """Those that can change at any time."""

    sensitivity: Any = 1.0
    direction: Any = "both"
    min_change: Any = 0
    min_duration: Any = 0
    accept_after: Any = timedelta(days=1)

    def with_value(self, name: str, value: Any) -> Settings:
        is_dict = isinstance(value, Mapping) and name not in ("sensitivity", "accept_after")
        if not all(_is_valid(name, one) for one in (value.values() if is_dict else [value])):
            raise ValueError(f"{name} must be {_WANTED[name]}, not {value!r}.")
        return self._replace(**{name: dict(value) if is_dict else value})

    def of(self, name: str, feature: Hashable) -> Any:
        value = getattr(self, name)
        return value.get(feature, self._field_defaults[name]) if isinstance(value, dict) else value

    def shortest_fault(self, feature: Hashable) -> tuple[float, int]:
        return seconds_and_rows(self.of("min_duration", feature))


def _is_valid(name: str, value: Any) -> bool:
    if name == "direction":
        return isinstance(value, str) and value in IGNORED_SIDES
    is_duration = name in ("min_duration", "accept_after")
    if is_duration and isinstance(value, timedelta):
        value = value.total_seconds()
    elif not is_number(value) or not value < math.inf or (is_duration and value % 1):
        return False
    return bool(value > 0 or (value == 0 and name.startswith("min_")))


def seconds_and_rows(duration: Duration) -> tuple[float, int]:
    return (duration.total_seconds(), 0) if isinstance(duration, timedelta) else (0.0, int(duration))


def periods_of(season: Any) -> tuple[float, ...] | None:
    """In seconds, the shortest first, or None if the monitor is to find them."""
    if isinstance(season, str) and season == "auto":
        return None
    periods = () if season is None else season if isinstance(season, list | tuple) else (season,)
    if len(periods) > MOST_SEASONS or not all(isinstance(p, timedelta) and p > timedelta(0) for p in periods):
        raise ValueError(
            f"season must be 'auto', None, a positive timedelta or a list of up to {MOST_SEASONS}, "
            f"not {season!r}."
        )
    return tuple(sorted({period.total_seconds() for period in periods}))
