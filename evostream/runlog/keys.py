"""A fleet's keys in order of concern, from the fleet alone or with the log of its run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from evostream.io.fields import join_fields
from evostream.runlog.findings import Finding, axis_of_incidents, remembered, worst_first
from evostream.runlog.series import TIME, Series
from evostream.runlog.times import TimeAxis


class Lane(NamedTuple):
    """A key's incidents, the worst first, and with a log the times of its first and last rows."""

    key: Hashable
    rows: int
    findings: list[Finding]
    n_findings: int
    is_open: bool
    span: tuple[float, float] | None


def key_text(key: Hashable) -> str:
    return join_fields(list(map(str, key)), ",") if isinstance(key, tuple) else str(key)


def saved_lanes(models: Iterable[tuple[Hashable, Any]]) -> tuple[list[Lane], TimeAxis]:
    """From each key's model. Only monitors remember incidents."""
    records = [(key, model, getattr(model, "incidents", [])) for key, model in models]
    axis = axis_of_incidents([incident for _, _, incidents in records for incident in incidents])
    lanes = []
    for key, model, incidents in records:
        findings = worst_first([remembered(incident, axis, key) for incident in incidents])
        rows = model.n_rows if hasattr(model, "incidents") else model.clusterer.n_samples
        count = incidents[-1].id + 1 if incidents else 0
        lanes.append(Lane(key, rows, findings, count, any(f.is_open for f in findings), None))
    return _ranked(lanes), axis


def logged_lanes(every: Iterable[Series]) -> list[Lane]:
    lanes = []
    for series in every:
        times = series.trace.low[:, TIME]
        span = float(times.min()), float(np.fmax(times.max(), series.trace.high[-1, TIME]))
        is_open = series.live is not None and series.live.is_open
        lanes.append(Lane(series.key, series.trace.rows, series.findings, series.n_findings, is_open, span))
    return _ranked(lanes)


def _ranked(lanes: list[Lane]) -> list[Lane]:
    """Those with an open incident first, then by the worst incident, then by rows."""

    def calm(lane: Lane) -> tuple[bool, float, int, str]:
        worst = lane.findings[0].severity if lane.findings else 0.0
        return not lane.is_open, -worst, -lane.rows, key_text(lane.key)

    return sorted(lanes, key=calm)


def extent(lanes: Iterable[Lane]) -> tuple[float, float] | None:
    """The first and last times that any lane has."""
    times: list[float] = []
    for lane in lanes:
        times += lane.span or [time for finding in lane.findings for time in (finding.start, finding.end)]
    return (min(times), max(times)) if times else None


def marks(lane: Lane, last: float) -> list[tuple[float, float, bool]]:
    """Each incident's start and end, and whether it is only a detector's lone alarm."""
    now = lane.span[1] if lane.span else last
    return [(f.start, now if f.is_open else f.end, f.alarms == 1 and f.kind is None) for f in lane.findings]
