"""A watch with the names of its features, its clock and its incidents: all that a monitor has learned."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from evostream.estimators.clock import DATES, NUMBERS, UNSTAMPED
from evostream.estimators.features import Features
from evostream.estimators.monitor_answers import Band, Change, Incident, Verdicts, reasons_from
from evostream.limits import MAX_MONITORED_FEATURES, REMEMBERED_INCIDENTS
from evostream.monitoring import making, places, step
from evostream.monitoring.incidents import kind_of
from evostream.monitoring.state import BOUNDS, Watch
from evostream.packing import NONE


class Clock(NamedTuple):
    kind: str
    has_zone: bool = False

    def stamp(self, time: float) -> Any:
        """A time, in the form in which stamps are given."""
        if self.kind != DATES:
            return time if self.kind == NUMBERS else int(time)
        moment = np.datetime64(round(time * 1e6), "us")
        if not isinstance(plain := moment.item(), datetime):
            return moment  # a wild stamp, past the year 9999
        return plain.replace(tzinfo=UTC) if self.has_zone else plain


class Stream:
    """Callers check the rows, and take turns.

    The kernel cannot be interrupted, and all else is made aside and then swapped in. So the stream is sound
    whenever an exception comes, and an opening or closing that had not been listed is listed later.
    """

    def __init__(self) -> None:
        self.features = Features()
        self.clock = Clock(UNSTAMPED)
        self.watch: Watch | None = None
        self.listed: tuple[Incident, ...] = ()

    def admit(
        self, keys: Iterable[Hashable], clock: Clock, periods: Sequence[float], sensitivity: float
    ) -> None:
        """Make room for these features. The rest of the arguments matter only for the first."""
        features = self.features.extended(keys)
        if features is self.features:
            return
        if (d := len(features.names)) > MAX_MONITORED_FEATURES:
            raise ValueError(
                f"That makes {d:,} features, but a monitor takes at most {MAX_MONITORED_FEATURES:,}. "
                "Share them among several monitors."
            )
        if self.watch is None:
            watch = making.blank_watch(d, () if clock.kind == UNSTAMPED else periods, sensitivity)
        else:
            watch, clock = making.with_features(self.watch, d), self.clock
        self.watch, self.features, self.clock = watch, features, clock

    def run(self, rows: np.ndarray, times: np.ndarray, job: int) -> Verdicts:
        """Do the job for each row, which is by slot. So are the bands, and there are no clusters yet."""
        n, d = rows.shape
        scores, anomalies, ids = np.zeros(n), np.zeros(n, bool), np.full(n, NONE)
        bands, changes, rarities = np.empty((BOUNDS, n, d)), [], np.zeros(n)
        start, outcome, run = 0, step.CHANGED, step.compiled_run()
        self._list_change()
        while self.watch is not None and outcome != step.DONE:
            address = self.watch.address()
            start, outcome = run(address, rows, times, rarities, job, start, scores, anomalies, ids, bands)
            if outcome == step.UNTIDY:
                self.watch = places.tidied(self.watch)
            elif outcome == step.CHANGED:
                self._list_change()
                incident = self.listed[-1]
                changes.append(Change(start - 1, "open" if incident.end is None else "close", incident))
        return Verdicts(scores, anomalies, ids, ids, Band(bands[0], bands[1], bands[2]), changes)

    def incidents(self) -> list[Incident]:
        self._list_change()
        if self.listed and self.listed[-1].end is None:
            return [*self.listed[:-1], self._latest()]
        return list(self.listed)

    def _list_change(self) -> None:
        last = self.listed[-1] if self.listed else None
        n_listed = 2 * last.id + 1 + (last.end is not None) if last else 0
        if self.watch is not None and self.watch.episode.n_changes > n_listed:
            earlier = self.listed[:-1] if n_listed % 2 else self.listed
            self.listed = (*earlier, self._latest())[-REMEMBERED_INCIDENTS:]

    def _latest(self) -> Incident:
        assert self.watch is not None
        episode, slots = self.watch.episode, self.features.slots
        reasons = reasons_from(episode.blame, self.features)
        return Incident(
            id=(episode.n_changes - 1) // 2,
            start=self.clock.stamp(episode.start_time),
            end=None if episode.n_changes % 2 else self.clock.stamp(episode.end_time),
            peak=episode.peak,
            kind=kind_of(episode),
            reasons=reasons,
            accepted=bool(episode.is_accepted),
            seen={name: episode.seen[slots[name]].item() for name in reasons},
            expected={name: Band(*episode.band[:, slots[name]].tolist()) for name in reasons},
        )
