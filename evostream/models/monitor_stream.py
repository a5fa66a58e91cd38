"""A watch with the names of its features, its stamps and its incidents: all that a monitor has learned."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from evostream.limits import MAX_MONITORED_FEATURES
from evostream.models.categories import Category
from evostream.models.clock import DATES, NUMBERS, UNSTAMPED, in_seconds
from evostream.models.features import Features
from evostream.models.monitor_answers import Change, Incident, incident_from, reasons_from
from evostream.models.monitor_settings import IGNORED_SIDES, Settings, seconds_and_rows
from evostream.monitor import step
from evostream.monitor.incidents import Changes, Entry, Incidents
from evostream.monitor.rarity import Tally
from evostream.monitor.state import CALM, DAY, DUE, ENDED, PAGED, ROW_SECONDS
from evostream.monitor.watch import Watch

NO_CATEGORIES: Mapping[Any, Category] = MappingProxyType({})
# Pages come far more often for a small change in the bands, so those go by this power of the sensitivity.
SENSITIVITY_POWER = -0.35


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

    def seconds(self, stamps: np.ndarray) -> np.ndarray:
        if self.kind == UNSTAMPED:
            return ROW_SECONDS * stamps
        return in_seconds(stamps) if self.kind == NUMBERS else stamps


class Answers(NamedTuple):
    """For each row. The last axis of `bands` and `rates` is in the watch's order."""

    score: np.ndarray
    anomaly: np.ndarray
    incident: np.ndarray
    bands: np.ndarray  # the low, usual and high values, the value itself, and the blame
    rates: np.ndarray
    changes: list[Change]

    @property
    def blame(self) -> np.ndarray:
        return self.bands[4]


class Stream:
    """Callers check the rows, and take turns.

    The kernel cannot be interrupted, and it leaves a mark for whatever Python has to do next. So after an
    exception, the next call takes up what was left.
    """

    def __init__(self, categorical: tuple[Hashable, ...], periods: tuple[float, ...] | None) -> None:
        self.features, self.periods = Features(categorical=categorical), periods
        self.tallies = [Tally() for _ in categorical]  # by slot
        self.clock, self.settings = Clock(UNSTAMPED), Settings()
        self.watch, self.incidents = Watch.blank((), False), Incidents()
        self.names: list[Hashable] = []  # of the watch's metrics: the categorical ones, and then the others
        self._columns: slice | np.ndarray = slice(len(self.tallies), None)

    def columns(self) -> slice | np.ndarray:
        """Where the watch has each numeric feature."""
        return self._columns

    def admit(self, keys: Collection[Hashable], clock: Clock) -> None:
        """Make room for these features. Until the first row, the kind of stamp may change too."""
        features, watch = self.features.extended(keys), self.watch
        if len(features.names) > MAX_MONITORED_FEATURES:
            raise ValueError(
                f"That makes {len(features.names):,} features, but a monitor takes at most "
                f"{MAX_MONITORED_FEATURES:,}. Share them among several monitors."
            )
        if not watch.clock["n_rows"][0]:
            usual = () if clock.kind == UNSTAMPED else (DAY, 7 * DAY)
            watch = Watch.blank(usual if self.periods is None else self.periods, self.periods is None)
            watch.clock["rate_seconds"] = ROW_SECONDS if clock.kind == UNSTAMPED else 1.0
            self.clock, self.names = clock, []
        if features is not self.features or watch is not self.watch:
            self._rearrange(features, watch)

    def _rearrange(self, features: Features, watch: Watch) -> None:
        names, earlier = sorted(features.slots, key=features.slots.__getitem__), self.names
        places = {name: f for f, name in enumerate(earlier)}
        watch = watch.with_metrics([places.get(name, -1) for name in names])
        watch.metrics["is_category"][: len(self.tallies)] = 1
        _apply(self.settings, watch, names)
        first, is_sorted = len(self.tallies), (np.diff(features.order) > 0).all()
        self._columns = slice(first, None) if is_sorted else features.order + first  # a slice copies nothing
        self.watch, self.features, self.names = watch, features, names

    def apply(self, settings: Settings) -> None:
        if self.names:
            _apply(settings, self.watch, self.names)
        self.settings = settings

    def run(
        self,
        rows: np.ndarray,
        stamps: np.ndarray,
        job: int,
        categories: Mapping[float, Category] = NO_CATEGORIES,
        muted: Any = False,
    ) -> Answers:
        """Do the job for each row. The columns are in the watch's order."""
        n, d, times = len(rows), rows.shape[1], np.empty((3, len(rows)))
        answers = Answers(
            np.zeros(n), np.zeros(n, bool), np.full(n, -1), np.empty((5, n, d)), np.zeros((n, d), bool), []
        )
        if not n or len(self.names) != d or not (d or self.watch.clock["n_rows"][0]):
            return answers
        if self.clock.kind == UNSTAMPED:
            stamps = self.watch.clock["n_rows"][0] + np.arange(n)
        times[0], times[1], times[2] = self.clock.seconds(stamps), stamps, muted
        numbers = self._with_rarities(rows, (job == step.LEARN) & (times[2] == 0)) if self.tallies else rows
        self._settle(answers, 0)
        if job != step.JUDGE:
            self._tell(answers.changes, 0, self._before_rows(times[0, 0], times[1, 0]))
        run, done = step.compiled_run(), 0
        while done < n:
            w, start = self.watch, done
            state = w.clock, w.metrics, w.pasts, w.cycles, w.joint
            done = run(
                *state,
                numbers,
                times,
                job,
                start,
                answers.score,
                answers.anomaly,
                answers.bands,
                answers.rates,
            )
            row = done - (not w.clock["has_given_way"][0])
            answers.incident[start:done] = self._newest_open()
            for f in range(len(self.tallies)):
                if w.metrics["status"][f] == DUE:
                    self.incidents.categories.setdefault(self.names[f], categories.get(rows[row, f]))
            if self._settle(answers, row) and row < done:
                answers.incident[row] = self._newest_open()
                is_blamed = (w.metrics["status"] == PAGED) & (w.metrics["symptom"] >= 0)
                answers.anomaly[row] = is_blamed.any()
                answers.blame[row] = is_blamed * np.maximum(w.metrics["strength"], 1.0)
        return answers

    def _settle(self, answers: Answers, row: int) -> bool:
        """Do what the kernel has stopped for. Return whether that was an episode."""
        watch = self.watch
        is_due = bool(watch.metrics["status"].max(initial=CALM) >= DUE)
        if is_due:
            changes = self.incidents.settle(watch, self.names, self.settings.shortest_fault)
            self._tell(answers.changes, row, changes)
        if watch.clock["needs_review"][0]:
            watch.review()
        return is_due

    def _before_rows(self, time: float, stamp: float) -> Changes:
        """Rows end a silence, and an incident that was called expected."""
        changes = []
        for entry in self.incidents.open_ones():
            if entry.is_silence:
                self.incidents.end_silence(entry, self.watch, time)
            if entry.is_silence or entry.real is False:
                changes += self.incidents.close(entry, self.watch, self.names, float(stamp))
        return changes

    def _with_rarities(self, rows: np.ndarray, is_learned: np.ndarray) -> np.ndarray:
        """With how abnormal each category is, in place of its code."""
        numbers = rows.copy()
        for f, tally in enumerate(self.tallies):
            for row, code in enumerate(rows[:, f].tolist()):
                numbers[row, f] = tally.strength(code)
                if is_learned[row]:
                    tally.learn(code)
        return numbers

    def _newest_open(self) -> int:
        return next((entry.id for entry in reversed(self.incidents.entries) if entry.is_open), -1)

    def _tell(self, told: list[Change], row: int, changes: Changes) -> list[Change]:
        told += [Change(row, event, self._incident(entry)) for event, entry in changes]
        return told

    def _incident(self, entry: Entry) -> Incident:
        return incident_from(self.incidents.so_far(entry, self.watch, self.names), self.clock.stamp)

    def listed(self) -> list[Incident]:
        return [self._incident(entry) for entry in self.incidents.entries if entry.parts or entry.active]

    def reasons(self, blame: np.ndarray) -> dict[Hashable, float]:
        return reasons_from({self.names[f]: math.log1p(blame[f]) ** 2 for f in np.flatnonzero(blame)})

    def feedback(self, incident_id: int, is_real: bool) -> None:
        entries = self.incidents.entries
        if not (found := [entry for entry in entries if entry.id == incident_id]):
            known = f"The latest are {entries[0].id} to {entries[-1].id}" if entries else "It has had none"
            raise ValueError(f"This monitor lists no incident {incident_id!r}. {known}.")
        self.incidents.judge(found[0], self.watch, self.names, is_real)

    def _stamp_after(self, seconds: float) -> float:
        """The stamp that many seconds after the last row's."""
        time, stamp = self.watch.clock[["time", "stamp"]].item()
        return stamp + seconds * (stamp / time if time else 1.0)

    def next_stamp(self) -> float:
        return self._stamp_after(self.watch.clock["step"].item())

    def overdue_at(self) -> float:
        is_silent = any(entry.is_silence for entry in self.incidents.open_ones())
        if self.clock.kind == UNSTAMPED or is_silent or not self.names:
            return math.inf
        return self._stamp_after(self.watch.longest_silence())

    def advance(self, stamp: float, muted: bool) -> list[Change]:
        time, clock = self.clock.seconds(np.array([stamp])).item(), self.watch.clock[0]
        if muted:
            clock["excused_until"] = max(clock["excused_until"], time)
        if muted or not stamp > self.overdue_at():
            return []
        return self._tell(
            [], 0, self.incidents.open_silence(self.watch, self.names, self.next_stamp(), stamp)
        )

    def close_all(self, stamp: float | None) -> list[Change]:
        stamp = self.watch.clock["stamp"].item() if stamp is None else stamp
        changes = [
            change
            for entry in self.incidents.open_ones()
            for change in self.incidents.close(entry, self.watch, self.names, max(stamp, entry.start))
        ]
        return self._tell([], 0, changes)

    def drop(self, features: Collection[Hashable]) -> list[Change]:
        kept, changes = [name for name in self.features.names if name not in features], []
        if len(kept) == len(self.features.names):
            return []
        for name in set(self.features.names).difference(kept):
            m = self.watch.metrics[f := self.names.index(name)]
            if m["status"] != CALM:
                m["status"], m["end"] = ENDED, m["end"] if m["quiet_rows"] else self.watch.clock["stamp"][0]
                changes += self.incidents.end_episode(self.watch, f, name)
        order = np.argsort(np.argsort([self.features.slots[name] for name in kept]))
        self._rearrange(Features(tuple(kept), order, self.features.categorical), self.watch)
        return self._tell([], 0, sorted(changes, key=lambda change: change[1].id))


def _apply(settings: Settings, watch: Watch, names: list[Hashable]) -> None:
    watch.clock["margin"] = settings.sensitivity**SENSITIVITY_POWER
    watch.clock["accept_seconds"], watch.clock["accept_rows"] = seconds_and_rows(settings.accept_after)
    watch.metrics["ignored_side"] = [IGNORED_SIDES[settings.of("direction", name)] for name in names]
    watch.metrics["due_seconds"] = watch.metrics["due_rows"] = 0  # so that what waits is looked at again
    watch.metrics["min_change"] = [settings.of("min_change", name) for name in names]
