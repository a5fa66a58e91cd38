"""What a report lists: a monitor's incidents, or a detector's alarms."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from evostream.models.monitor_answers import Band, Incident
from evostream.report.batches import Table
from evostream.report.times import TimeAxis
from evostream.rounding import main_reasons, reason_text

# For `RunLog.incidents`, a detector's alarms belong together until this many rows pass with none.
QUIET_ROWS = 50
# Hosts that are read in turn see one event a few rows apart.
TOGETHER_STEPS = 5


class Reason(NamedTuple):
    """A feature's share of the blame, its value, and the usual value and range. What is unknown is NaN."""

    feature: Hashable
    share: float
    value: Any
    mean: float
    low: float
    high: float

    @property
    def band(self) -> Band:
        return Band(self.low, self.mean, self.high)


class Anomaly(NamedTuple):
    """A row that raised a detector's alarm."""

    row: int
    score: float
    cluster: int
    reasons: list[Reason]
    key: Hashable
    time: float
    place: str  # its file and line, where a run read it from a file
    verdict_factor: float = 1.0

    def as_incident(self) -> KeyedIncident:
        shares, seen, bands = (
            {r.feature: getattr(r, part) for r in self.reasons} for part in ("share", "value", "band")
        )
        incident = Incident(self.row, self.time, self.time, self.score, "alarm", shares, False, seen, bands)
        return KeyedIncident(self.key, incident, self.place, self.verdict_factor)


class KeyedIncident(NamedTuple):
    """An `Incident` and its key, which is None outside a fleet. Dates are given as seconds since 1970."""

    key: Hashable
    incident: Incident
    place: str = ""  # this and the next are an alarm's
    verdict_factor: float = 1.0

    @classmethod
    def on(cls, axis: TimeAxis, key: Hashable, incident: Incident) -> KeyedIncident:
        stamps = {name: axis.time(getattr(incident, name)) for name in ("start", "end", "opened")}
        return cls(key, incident._replace(**stamps))

    @property
    def start(self) -> float:
        return self.incident.start

    @property
    def end(self) -> Any:
        return self.incident.end

    @property
    def peak(self) -> float:
        return self.incident.peak

    @property
    def kind(self) -> str:
        return self.incident.kind

    @property
    def reasons(self) -> list[Reason]:
        found = []
        for feature, share in self.incident.reasons.items():
            low, usual, high = self.incident.expected.get(feature, [math.nan] * 3)
            found.append(Reason(feature, share, self.incident.seen.get(feature), usual, low, high))
        return found

    @property
    def sentence(self) -> str:
        return "; ".join(reason_text(r.feature, r.value, r.band) for r in self.reasons)

    @property
    def length(self) -> float:
        return math.inf if self.end is None else self.end - self.start


def worst_first(incidents: Iterable[KeyedIncident]) -> list[KeyedIncident]:
    return sorted(incidents, key=lambda one: (one.end is not None, -one.peak, -one.length, -one.start))


def alarm_reasons(shares: Any, table: Table, row: int) -> list[Reason]:
    """From what `explain_many` gives for a row."""
    reasons: list[Reason] = []
    for feature in main_reasons(shares):
        mean, _ = shares.usual.get(feature, [math.nan] * 2)
        low, _, high = shares.ranges.get(feature, [math.nan] * 3)
        value = table.value(row, feature, is_category=feature not in shares.usual)
        reasons.append(Reason(feature, shares[feature], value, mean, low, high))
    return reasons


def runs_of(alarms: Iterable[Anomaly]) -> list[KeyedIncident]:
    """Each key's runs of alarms as incidents, with the reasons of their worst rows."""
    runs: dict[Hashable, list[list[Anomaly]]] = {}
    for alarm in sorted(alarms, key=lambda alarm: alarm.row):
        own = runs.setdefault(alarm.key, [])
        if not own or alarm.row - own[-1][-1].row > QUIET_ROWS:
            own.append([])
        own[-1].append(alarm)
    found = []
    for run in (run for own in runs.values() for run in own):
        worst = max(run, key=lambda alarm: alarm.score).as_incident()
        found.append(worst._replace(incident=worst.incident._replace(start=run[0].time, end=run[-1].time)))
    return found


def shared_events(incidents: Iterable[KeyedIncident], step: float, now: float) -> list[list[KeyedIncident]]:
    """Group the incidents of different keys that blame a metric in common and began together.

    Together is within a few rows, which are `step` apart, or within half the length of the shorter one.
    """

    def reach(one: KeyedIncident) -> float:
        return max(TOGETHER_STEPS * step, min(one.length, now - one.start) / 2)

    events: list[dict[Hashable, KeyedIncident]] = []
    recent: list[tuple[KeyedIncident, dict[Hashable, KeyedIncident]]] = []
    for one in sorted(incidents, key=lambda one: one.start):
        recent = [(first, event) for first, event in recent if one.start - first.start <= reach(first)]
        for first, event in recent:
            ours, theirs = one.incident.reasons.keys(), first.incident.reasons.keys()
            is_alike = bool(ours & theirs) or ours == theirs
            if is_alike and one.key not in event and one.start - first.start <= reach(one):
                event[one.key] = one
                break
        else:
            events.append({one.key: one})
            recent.append((one, events[-1]))
    return [worst_first(event.values()) for event in events]
