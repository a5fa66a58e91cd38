"""A watch with the names of its features, its clock and its incidents: all that a monitor has learned."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from evostream.limits import MAX_MONITORED_FEATURES, REMEMBERED_INCIDENTS
from evostream.models.categories import Category
from evostream.models.clock import DATES, NUMBERS, UNSTAMPED
from evostream.models.features import Features
from evostream.models.monitor_answers import Band, Change, Incident, Verdicts, reasons_from
from evostream.monitor import making, places, step
from evostream.monitor.incidents import kind_of
from evostream.monitor.rarity import Tally
from evostream.monitor.state import BOUNDS, Episode, Watch
from evostream.packing import NONE

NO_CATEGORIES: Mapping[Any, Category] = MappingProxyType({})
NO_BAND = Band(np.nan, np.nan, np.nan)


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

    def __init__(self, categorical: tuple[Hashable, ...] = ()) -> None:
        self.features = Features(categorical=categorical)
        self.tallies = [Tally() for _ in categorical]  # by slot
        self.clock = Clock(UNSTAMPED)
        self.watch: Watch | None = None
        self.listed: tuple[Incident, ...] = ()
        self.last_rare: dict[Hashable, Category] = {}  # the categories that were faults in the last row

    def admit(
        self, keys: Collection[Hashable], clock: Clock, periods: Sequence[float], sensitivity: float
    ) -> None:
        """Make room for these features. The rest of the arguments matter only for the first."""
        features = self.features.extended(keys)
        if features is self.features and (self.watch is not None or not keys):
            return
        if (d := width_of(features)) > MAX_MONITORED_FEATURES:
            raise ValueError(
                f"That makes {d:,} features, but a monitor takes at most {MAX_MONITORED_FEATURES:,}. "
                "Share them among several monitors."
            )
        if self.watch is None:
            watch = making.blank_watch(d, () if clock.kind == UNSTAMPED else periods, sensitivity)
        else:
            watch, clock = making.with_features(self.watch, d), self.clock
        self.watch, self.features, self.clock = watch, features, clock

    def run(
        self,
        rows: np.ndarray,
        times: np.ndarray,
        job: int,
        categories: Mapping[float, Category] = NO_CATEGORIES,
    ) -> Verdicts:
        """Do the job for each row. Rows and bands are by slot, and there are no clusters yet."""
        n, d, changes = len(rows), width_of(self.features), []
        scores, anomalies, ids = np.zeros(n), np.zeros(n, bool), np.full(n, NONE)
        numbers, rarities, bands = rows, np.zeros(n), np.empty((BOUNDS, n, d))
        rare: dict[int, dict[Hashable, Category]] = {}
        if self.tallies and self.watch is not None:
            strengths = self._judge_categories(rows, job)
            for name, slot in self.features.columns.items():
                for row in np.flatnonzero(self.watch.gain * strengths[:, slot] > 1).tolist():
                    rare.setdefault(row, {})[name] = categories[rows[row, slot]]
            numbers, rarities = np.full((n, d), np.nan), strengths.max(axis=1)
            numbers[:, : len(self.features.names)] = rows[:, len(self.tallies) :]
        start, outcome, run = 0, step.CHANGED, step.compiled_run()
        self._list_change()
        while self.watch is not None and outcome != step.DONE:
            address = self.watch.address()
            start, outcome = run(address, numbers, times, rarities, job, start, scores, anomalies, ids, bands)
            if outcome == step.UNTIDY:
                self.watch = places.tidied(self.watch)
            elif outcome != step.DONE:
                row = start - (outcome == step.CHANGED)
                self._list_change(rare.get(row, NO_CATEGORIES))
                incident = self.listed[-1]
                changes.append(Change(row, "open" if incident.end is None else "close", incident))
        self.last_rare = rare.get(n - 1, {})
        return Verdicts(scores, anomalies, ids, ids, Band(bands[0], bands[1], bands[2]), changes)

    def _judge_categories(self, rows: np.ndarray, job: int) -> np.ndarray:
        strengths = np.empty((len(rows), len(self.tallies)))
        for slot, tally in enumerate(self.tallies):
            for row, code in enumerate(rows[:, slot].tolist()):
                strengths[row, slot] = tally.strength(code)
                if job == step.LEARN:
                    tally.learn(code)
        return strengths

    def incidents(self) -> list[Incident]:
        self._list_change()
        if self.listed and self.listed[-1].end is None:
            return [*self.listed[:-1], self._brought_up_to_date(self.listed[-1])]
        return list(self.listed)

    def _list_change(self, rare: Mapping[Hashable, Category] = NO_CATEGORIES) -> None:
        last = self.listed[-1] if self.listed else None
        n_listed = 2 * last.id + 1 + (last.end is not None) if last else 0
        if self.watch is None or self.watch.episode.n_changes <= n_listed:
            return
        if n_listed % 2:
            self.listed = (*self.listed[:-1], self._brought_up_to_date(self.listed[-1]))
        else:
            opened = self._brought_up_to_date(self._opening(self.watch.episode, rare))
            self.listed = (*self.listed, opened)[-REMEMBERED_INCIDENTS:]

    def _opening(self, episode: Episode, rare: Mapping[Hashable, Category]) -> Incident:
        reasons, seen, expected = reasons_from(episode.blame, self.features, rare), {}, {}
        for name in reasons:
            f = self.features.slots[name] - len(self.tallies)
            seen[name] = rare[name] if name in rare else episode.seen[f].item()
            expected[name] = NO_BAND if name in rare else Band(*episode.band[:, f].tolist())
        start = self.clock.stamp(episode.start_time)
        return Incident(episode.n_changes // 2, start, None, 0.0, "", reasons, False, seen, expected)

    def _brought_up_to_date(self, incident: Incident) -> Incident:
        assert self.watch is not None
        episode = self.watch.episode
        return incident._replace(
            end=None if episode.n_changes % 2 else self.clock.stamp(episode.end_time),
            peak=episode.peak,
            kind=kind_of(episode),
            accepted=bool(episode.is_accepted),
        )


def width_of(features: Features) -> int:
    """A watch has a column at least, which stays empty while there are only categories."""
    return max(len(features.names), 1)
