"""An incident as a person is told of it, whether a monitor opened it or a detector's alarms make it up."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from evostream.rounding import rounded, spread
from evostream.runlog.times import TimeAxis

# As many reasons as anyone reads. One with a smaller share than this is no reason, unless it is the first.
MOST_REASONS, LEAST_SHARE = 3, 0.05
# A detector's band is this many deviations either side of the usual value.
BAND_DEVIATIONS = 3.0
# What is wrong with a value that lies within its band.
_SUBTLE_FAULTS = {
    "shift": "its level had moved",
    "noise": "it was noisier than usual",
    "season": "odd for the time",
    "correlation": "out of step with the other metrics",
}


class Reason(NamedTuple):
    """A feature's part in an alarm, its value, and what was usual before the row was learned.

    What is not known is NaN: a category has no usual value, and a monitor gives a band but no deviation.
    """

    feature: Hashable
    share: float
    value: Any
    mean: float
    deviation: float
    low: float
    high: float


class Excerpt(NamedTuple):
    """The rows around an incident, with a column for each of its reasons."""

    time: np.ndarray
    values: np.ndarray
    bands: np.ndarray  # (rows, reasons, 3): low, usual and high


@dataclass(eq=False)
class Finding:
    """One incident. Its times are on the `TimeAxis` of its log."""

    key: Hashable
    start: float
    end: float
    peak: float = 0.0
    # The sum of score / (1 − score) over its alarms, so that both a long fault and a wild one rank high.
    severity: float = 0.0
    alarms: int = 0
    reasons: list[Reason] = field(default_factory=list)
    # The row that the reasons are of: a detector's worst alarm, or the one that opened a monitor's incident.
    row: int | None = None
    cluster: int = -1
    incident: Any = None  # the monitor's own record
    excerpt: Excerpt | None = None

    @property
    def is_open(self) -> bool:
        return self.incident is not None and self.incident.end is None

    @property
    def kind(self) -> str | None:
        return None if self.incident is None else self.incident.kind

    @property
    def clauses(self) -> list[tuple[Hashable, str]]:
        """Each feature to blame, and what it did. The kind is that of the first."""
        kinds = [self.kind, *[None] * len(self.reasons)]
        return [(r.feature, _what_it_did(r, kind)) for r, kind in zip(self.reasons, kinds, strict=False)]

    @property
    def sentence(self) -> str:
        return "; ".join(f"{feature} {deed}" for feature, deed in self.clauses)


def worst_first(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (-finding.severity, finding.start))


def main_reasons(shares: Mapping[Hashable, float]) -> list[tuple[Hashable, float]]:
    first = sorted(shares.items(), key=lambda item: -item[1])[:MOST_REASONS]
    return first[:1] + [(feature, share) for feature, share in first[1:] if share >= LEAST_SHARE]


def alarm_reasons(
    shares: Mapping[Hashable, float], usual: Mapping[Hashable, Any], values: Mapping[Hashable, Any]
) -> list[Reason]:
    """A detector's. `values` lacks only features that the model takes for 0."""
    reasons = []
    for feature, share in main_reasons(shares):
        mean, deviation = usual.get(feature, (math.nan, math.nan))
        band = mean - BAND_DEVIATIONS * deviation, mean + BAND_DEVIATIONS * deviation
        reasons.append(Reason(feature, share, values.get(feature, 0.0), mean, deviation, *band))
    return reasons


def incident_reasons(incident: Any) -> list[Reason]:
    """A monitor's, as the incident opened."""
    reasons = []
    for feature, share in main_reasons(incident.reasons):
        low, usual, high = incident.expected.get(feature, [math.nan] * 3)
        reasons.append(Reason(feature, share, incident.seen[feature], usual, math.nan, low, high))
    return reasons


def axis_of_incidents(incidents: Sequence[Any]) -> TimeAxis:
    if not incidents or isinstance(incidents[0].start, int):
        return TimeAxis()
    return TimeAxis.of(np.array([incidents[0].start]))


def remembered(incident: Any, axis: TimeAxis, key: Hashable = None) -> Finding:
    """From what a saved monitor knows, which is no rows. So the peak alone says how bad it was."""
    stamps = incident.start, incident.start if incident.end is None else incident.end
    start, end = (axis.times(np.array([stamp])).item() for stamp in stamps)
    reasons = incident_reasons(incident)
    return Finding(key, start, end, incident.peak, incident.peak, reasons=reasons, incident=incident)


def _what_it_did(reason: Reason, kind: str | None) -> str:
    value, low, high = reason.value, reason.low, reason.high
    if value is None or value != value:
        return "was missing"
    if not isinstance(value, float):
        return f"was “{value}”, which is rare or new"
    step = (high - low) / 2 if math.isnan(reason.deviation) else reason.deviation
    shown = rounded(value, step)
    if kind == "stuck":
        return f"was stuck at {shown}"
    if math.isnan(step):
        return f"was {shown}"
    if math.isnan(reason.deviation):
        usual = f"expected {rounded(low, step)} to {rounded(high, step)}"
    else:
        usual = f"usually {spread(reason.mean, reason.deviation)}"
    if low <= value <= high:
        return f"was {shown}, {usual}, but {_SUBTLE_FAULTS.get(kind or '', 'odd in its context')}"
    return f"{'rose' if value > high else 'fell'} to {shown}, {usual}"
