"""What a monitor answers with."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from evostream.models.features import Features

# Reasons name at most this many features, and none with less than that share of the first one's blame.
MOST_REASONS, LEAST_BLAME = 5, 0.2


class Band(NamedTuple):
    """What was expected of a feature, in its own units. For a table each is an array, rows by features."""

    low: Any
    usual: Any
    high: Any


class Incident(NamedTuple):
    """One fault. `reasons`, `seen` and `expected` are as they were when it opened, with the same keys."""

    id: int
    start: Any  # the stamp of its first abnormal row, or with no stamps that row's number
    end: Any  # of its last, or None while it is open
    peak: float  # its highest score
    kind: str
    reasons: dict[Hashable, float]
    accepted: bool  # whether it closed because the change became the new normal
    seen: dict[Hashable, Any]
    expected: dict[Hashable, Band]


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


class Verdicts(NamedTuple):
    """The answers for each row of a table."""

    score: np.ndarray
    anomaly: np.ndarray
    incident: np.ndarray
    cluster: np.ndarray
    expected: Band
    changes: list[Change]


def reasons_from(blame: np.ndarray, features: Features, rare: Iterable[Hashable]) -> dict[Hashable, float]:
    """Shares that sum to 1, the largest first. A feature with a `rare` category counts as much as any."""
    most = float(blame.max()) or 1.0
    blamed = dict.fromkeys(rare, most) | dict(
        zip(features.names, blame[features.order].tolist(), strict=True)
    )
    chief = heapq.nlargest(MOST_REASONS, blamed, key=blamed.__getitem__)
    chief = [name for name in chief if blamed[name] > LEAST_BLAME * most]
    total = sum(blamed[name] for name in chief)
    return {name: blamed[name] / total for name in chief}
