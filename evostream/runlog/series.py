"""One key's rows, or those of a run without keys: their trace, and their incidents with the rows around."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evostream.runlog.envelope import Envelope, widened
from evostream.runlog.findings import Excerpt, Finding, incident_reasons, worst_first

# A detector's alarms are one incident until this many rows pass with none. At the default rate of false
# alarms, one in twenty of those joins another.
CLOSE_ROWS = 50
# An excerpt has this many rows before its incident and after it. Of a long incident it has those within
# that many of the row that the reasons are of.
ROWS_BEFORE, ROWS_AFTER, REACH = 120, 60, 500
# The trace has this many features, and in each stretch the clusters of that many rows drawn at random.
TRACED_FEATURES, DRAWN_ROWS = 100, 5
# The columns of a trace.
TIME, SCORE, ALARM_SCORE, ALARM_TIME, FIRST_DRAW = range(5)
FIRST_FEATURE = FIRST_DRAW + DRAWN_ROWS
# A lot is a random multiple of this plus the row's cluster, so a stretch's lowest names a random row's.
LOT_UNIT, LOTS = 2**32, 2**20


class Rows(NamedTuple):
    """Rows with their answers. Features are in the log's order."""

    number: np.ndarray
    time: np.ndarray
    score: np.ndarray
    anomaly: np.ndarray
    cluster: np.ndarray
    notes: np.ndarray  # a detector's reasons, a monitor's change or the id of its incident; None if normal
    values: np.ndarray
    bands: np.ndarray  # (rows, features, 3), with no features for a detector

    def at(self, rows: slice | np.ndarray) -> Rows:
        """A copy, since a view would keep all the rows alive."""
        return Rows(*(column[rows].copy() for column in self))

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        columns = []
        for pieces in zip(*parts, strict=True):
            if pieces[0].ndim > 1:
                width = max(piece.shape[1] for piece in pieces)
                pieces = tuple(widened(piece, width) for piece in pieces)
            columns.append(np.concatenate(pieces))
        return cls(*columns)


@dataclass
class _Recent:
    """A finding that later rows may still change. Places count the series' rows."""

    finding: Finding
    first: int
    last: int
    chief: int


def score_columns(time: np.ndarray, score: np.ndarray, anomaly: np.ndarray) -> list[np.ndarray]:
    """The first columns of a trace."""
    return [time, score, np.where(anomaly, score, np.nan), np.where(anomaly, time, np.nan)]


class Series:
    def __init__(self, key: Hashable, is_monitored: bool, stretches: int, most_findings: int) -> None:
        self.key = key
        self.trace = Envelope(stretches)
        self.findings: list[Finding] = []  # the worst first
        self.n_findings = 0
        self._is_monitored = is_monitored
        self._most_findings = most_findings
        self._recent: list[_Recent] = []
        self._tail: list[Rows] = []

    @property
    def live(self) -> Finding | None:
        """The finding that the next alarm would prolong."""
        is_live = bool(self._recent) and self._goes_on(self._recent[-1], self.trace.rows)
        return self._recent[-1].finding if is_live else None

    @property
    def severity(self) -> float:
        """That of its worst finding."""
        return self.findings[0].severity if self.findings else 0.0

    @property
    def drawn_clusters(self) -> np.ndarray:
        """(stretches, DRAWN_ROWS)."""
        return (self.trace.low[:, FIRST_DRAW:FIRST_FEATURE] % LOT_UNIT).astype(int) - 1

    def add(self, rows: Rows, columns: Mapping[Hashable, int], rng: np.random.Generator) -> None:
        n, earlier = len(rows.time), self.trace.rows
        lots = rng.integers(LOTS, size=(n, DRAWN_ROWS)) * LOT_UNIT + rows.cluster[:, None] + 1
        scores = score_columns(rows.time, rows.score, rows.anomaly)
        self.trace.add(np.column_stack([*scores, lots, rows.values[:, :TRACED_FEATURES]]))
        for at in np.flatnonzero(np.not_equal(rows.notes, np.array(None))).tolist():
            self._note(rows, at, earlier + at)
        self._tail, now = [Rows.joined([*self._tail, rows])], self.trace.rows
        self.cut_excerpts(columns)
        known = dict.fromkeys([*self.findings, *(recent.finding for recent in self._recent)])
        ranked = enumerate(worst_first(list(known)))
        self.findings = [f for rank, f in ranked if rank < self._most_findings or f is self.live]
        self._recent = [r for r in self._recent if now <= r.last + ROWS_AFTER or r.finding is self.live]
        reach = min(now - self._recent[0].first, 2 * REACH + ROWS_AFTER) if self._recent else 0
        self._tail = [self._tail[0].at(slice(-ROWS_BEFORE - reach, None))]

    def cut_excerpts(self, columns: Mapping[Hashable, int]) -> None:
        for recent in self._recent:
            self._cut_excerpt(recent, self._tail[0], self.trace.rows - len(self._tail[0].time), columns)

    def _goes_on(self, recent: _Recent, place: int) -> bool:
        if self._is_monitored:
            return recent.finding.incident is None or recent.finding.is_open
        return place - recent.last <= CLOSE_ROWS

    def _note(self, rows: Rows, at: int, place: int) -> None:
        note, time, score = rows.notes[at], rows.time[at].item(), rows.score[at].item()
        event = getattr(note, "event", None)
        goes_on = bool(self._recent) and event != "open" and self._goes_on(self._recent[-1], place)
        if not goes_on:
            if event == "close":  # of an incident whose rows all came before the log's
                return
            self._recent.append(_Recent(Finding(self.key, time, time), place, place, place))
            self.n_findings += 1
        recent = self._recent[-1]
        finding = recent.finding
        if event is not None:
            take_record(finding, note.incident)
        if event == "close":
            return
        if not goes_on or (score > finding.peak and not self._is_monitored):
            finding.row, finding.cluster, recent.chief = int(rows.number[at]), int(rows.cluster[at]), place
            finding.reasons = finding.reasons if self._is_monitored else note
        finding.end, finding.peak, recent.last = time, max(finding.peak, score), place
        finding.severity += score / max(1 - score, np.finfo(float).eps)
        finding.alarms += 1

    def _cut_excerpt(
        self, recent: _Recent, window: Rows, offset: int, columns: Mapping[Hashable, int]
    ) -> None:
        finding = recent.finding
        first, last = max(recent.first, recent.chief - REACH), min(recent.last, recent.chief + REACH)
        start = max(first - ROWS_BEFORE, 0)
        if start < offset or not finding.reasons:  # it has been cut whole, or has nothing to show
            return
        span = slice(start - offset, last + ROWS_AFTER + 1 - offset)
        time = window.time[span].copy()
        values = np.full((len(time), len(finding.reasons)), np.nan)
        bands = np.empty((*values.shape, 3))
        for at, reason in enumerate(finding.reasons):
            bands[:, at] = reason.low, reason.mean, reason.high
            if (column := columns.get(reason.feature)) is None:
                continue
            values[:, at] = window.values[span, column]
            if self._is_monitored:
                bands[:, at] = window.bands[span, column]
        finding.excerpt = Excerpt(time, values, bands)
        if self._is_monitored:
            during = slice(first - start, last + 1 - start)
            _tell_of_the_farthest(finding, values[during], bands[during])


def take_record(finding: Finding, incident: Any) -> None:
    finding.incident = incident
    finding.reasons = finding.reasons or incident_reasons(incident)


def _tell_of_the_farthest(finding: Finding, values: np.ndarray, bands: np.ndarray) -> None:
    """A fault is often still slight as it opens, so each reason gets the value farthest out of its band."""
    finding.reasons = incident_reasons(finding.incident)
    excess = np.nan_to_num(np.maximum(values - bands[..., 2], bands[..., 0] - values))
    for at, (row, reason) in enumerate(zip(excess.argmax(axis=0), finding.reasons, strict=True)):
        is_told_as_it_opened = at == 0 and finding.kind in ("stuck", "missing")
        if excess[row, at] > 0 and not is_told_as_it_opened:
            low, usual, high = bands[row, at].tolist()
            finding.reasons[at] = reason._replace(
                value=values[row, at].item(), mean=usual, low=low, high=high
            )
