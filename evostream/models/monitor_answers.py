"""What a monitor answers with."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from evostream.monitor.incidents import Entry

# Reasons name at most this many features, and none with less than that share of the first one's blame.
MOST_REASONS, LEAST_BLAME = 5, 0.05


class Band(NamedTuple):
    """What was expected of a feature, in its own units. For a table each is an array, rows by features."""

    low: Any
    usual: Any
    high: Any


class Incident(NamedTuple):
    """One fault. Its stamps are of the rows' own kind, or else are row numbers.

    Attributes
    ----------
    start, opened, end
        Its first abnormal row, the row at which it paged, and the first row of the quiet stretch that
        closed it. `end` is None while it is open.
    peak
        Its highest score.
    kind
        What the metric that is blamed most has done: "spike", "shift", "noise", "stuck", "missing",
        "season" or "correlation".
    reasons
        Each metric's share of the blame over its whole course, the largest first.
    accepted
        Whether it closed because the change became the new normal.
    seen, expected
        The value and the band of each of those metrics, at that metric's first abnormal row.
    rates
        Those of them that are counters, whose values and bands are rates.
    real
        What `Monitor.feedback` was told of it, or None.

    """

    id: int
    start: Any
    end: Any
    peak: float
    kind: str
    reasons: dict[Hashable, float]
    accepted: bool
    seen: dict[Hashable, Any]
    expected: dict[Hashable, Band]
    opened: Any = None
    rates: tuple[Hashable, ...] = ()
    real: bool | None = None


class Change(NamedTuple):
    """An incident opened or closed at this row of the call."""

    row: int
    event: str
    incident: Incident


class Verdict(NamedTuple):
    """The answers for one row."""

    score: float
    anomaly: bool
    incident: int
    cluster: int
    expected: dict[Hashable, Band]
    reasons: dict[Hashable, float]
    changes: list[Change]
    values: dict[Hashable, float]  # what was judged against `expected`: a counter's rate, else the reading


class Verdicts(NamedTuple):
    """The answers for each row of a table."""

    score: np.ndarray
    anomaly: np.ndarray
    incident: np.ndarray
    cluster: np.ndarray
    expected: Band
    changes: list[Change]
    values: np.ndarray  # what was judged against `expected`: a counter's rate, else the reading
    rates: np.ndarray  # whether each of those is a rate


def reasons_from(blame: Mapping[Hashable, float]) -> dict[Hashable, float]:
    """Shares that sum to 1, the largest first."""
    chief = heapq.nlargest(MOST_REASONS, blame, key=blame.__getitem__)
    chief = [name for name in chief if blame[name] > LEAST_BLAME * blame[chief[0]]]
    total = sum(blame[name] for name in chief)
    return {name: blame[name] / total for name in chief}


def incident_from(entry: Entry, stamp: Callable[[float], Any]) -> Incident:
    reasons = reasons_from({name: part.blame for name, part in entry.parts.items()})
    parts = {name: entry.parts[name] for name in reasons}
    return Incident(
        id=entry.id,
        start=stamp(entry.start),
        end=None if entry.is_open else stamp(entry.end),
        peak=entry.peak,
        kind=next((part.kind for part in parts.values()), "missing"),
        reasons=reasons,
        accepted=entry.accepted and not entry.is_open,
        seen={name: part.seen for name, part in parts.items()},
        expected={name: Band(*part.band) for name, part in parts.items()},
        opened=stamp(entry.opened),
        rates=tuple(name for name, part in parts.items() if part.is_rate),
        real=entry.real,
    )
