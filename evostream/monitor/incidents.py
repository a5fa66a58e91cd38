"""From the episodes of single metrics to incidents: which page, which belong together, and what each was."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from evostream.limits import REMEMBERED_INCIDENTS
from evostream.monitor.episodes import quiet_time
from evostream.monitor.state import (
    ABOVE,
    BELOW,
    CALM,
    DUE,
    ENDED,
    HOUR,
    MISSING,
    PAGED,
    STUCK,
    WAITING,
    Record,
)
from evostream.monitor.watch import Watch

# A spike is outside its band for at most this many rows.
SPIKE_ROWS = 3
# An episode is like an earlier one unless it is this many times as large or as long.
ALIKE = 2.0
# A scheduled event may start this much early or late.
PUNCTUAL = 0.7 * HOUR
# Metrics whose departures correlate by more than this tend to fail for one reason.
RELATED = 0.3


class Part(NamedTuple):
    """What one metric did in an incident."""

    kind: str
    symptom: int
    blame: float
    size: float
    seconds: float
    seen: Any
    band: tuple[float, float, float]
    is_rate: bool


@dataclasses.dataclass(slots=True)
class Entry:
    """An incident as it is kept. Its stamps are numbers, in the units in which they were given."""

    id: int
    start: float
    opened: float
    joined: float  # when the last metric joined it, in seconds
    end: float = -math.inf  # so far
    peak: float = 0.0
    accepted: bool = False
    real: bool | None = None
    is_open: bool = True
    is_silence: bool = False  # no rows came at all
    active: list[Hashable] = dataclasses.field(default_factory=list)  # whose episodes go on
    parts: dict[Hashable, Part] = dataclasses.field(default_factory=dict)

    def add(self, name: Hashable, part: Part, peak: float) -> None:
        """A metric that fails again keeps its first values, and takes the kind of its worse episode."""
        if earlier := self.parts.get(name):
            part = max(earlier, part, key=lambda one: one.blame)._replace(
                blame=earlier.blame + part.blame, seen=earlier.seen, band=earlier.band
            )
        self.parts[name], self.peak = part, max(self.peak, peak)


def symptom_of(kind: str, is_low: bool) -> int:
    return MISSING if kind == "missing" else STUCK if kind == "stuck" else BELOW if is_low else ABOVE


def part_of(m: Record, seen: Any = None) -> Part:
    above, below, stuck, missing = counts = m["symptoms"].tolist()
    outside = above + below
    if missing or stuck:
        symptom = MISSING if missing >= stuck else STUCK
        kind = "missing" if symptom == MISSING else "stuck"
    if not (missing or stuck) or counts[symptom] < outside / 10:
        symptom = ABOVE if above >= below else BELOW
        if m["n_apart"] > outside * 2 / 3:
            kind = "correlation"
        elif m["n_untimely"] > outside / 2:
            kind = "season"
        elif min(above, below) > max(outside / 5, 1):
            kind = "noise"
        else:
            kind = "shift" if outside > SPIKE_ROWS else "spike"
    size = float(m["size"][symptom]) if symptom < STUCK else 1.0
    seen = float(m["seen"]) if seen is None else seen
    low, usual, high = m["first_band"].tolist()
    seconds = float(m["lasted"] - m["quiet"])
    return Part(
        kind, symptom, float(m["blame"]), size, seconds, seen, (low, usual, high), bool(m["is_counter"])
    )


Changes = list[tuple[str, Entry]]


class Incidents:
    """The open incidents and the latest closed ones, and what the user has said of any.

    The methods take the watch, and the names of its metrics in its order.
    """

    __slots__ = ("categories", "entries", "next_id", "verdicts")

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.next_id = 0
        # By incident: whether it was real, and its parts. They outlive the list of incidents.
        self.verdicts: dict[int, tuple[bool, dict[Hashable, Part]]] = {}
        self.categories: dict[Hashable, Any] = {}  # with which each column's episode began

    def open_ones(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.is_open]

    def open(self, start: float, opened: float, time: float) -> Entry:
        entry = Entry(self.next_id, start, opened, time)
        closed = [one.id for one in self.entries if not one.is_open]
        forgotten = closed[: max(len(self.entries) + 1 - REMEMBERED_INCIDENTS, 0)]
        self.next_id += 1
        self.entries = [*(one for one in self.entries if one.id not in forgotten), entry]
        return entry

    def so_far(self, entry: Entry, watch: Watch, names: Sequence[Hashable]) -> Entry:
        """A copy that has the parts of the episodes that go on, too."""
        entry = dataclasses.replace(entry, parts=dict(entry.parts))
        for name in entry.active:
            m = watch.metrics[names.index(name)]
            entry.add(name, part_of(m, self.categories.get(name)), float(m["peak_score"]))
        return entry

    def settle(
        self, watch: Watch, names: Sequence[Hashable], min_duration: Callable[[Hashable], tuple[float, int]]
    ) -> Changes:
        """Deal with the episodes that are due or have ended. Return the openings and closings."""
        changes, status = [], watch.metrics["status"]
        for f in np.flatnonzero(status == ENDED).tolist():
            changes += self.end_episode(watch, f, names[f])
        # The strongest go first, so that a metric which was only drawn in links no two faults.
        for f in sorted(np.flatnonzero(status == DUE).tolist(), key=lambda f: -watch.metrics["strength"][f]):
            if self._must_wait(watch, f, names[f], *min_duration(names[f])):
                status[f] = WAITING
            else:
                changes += self._page(watch, f, names)
        return changes

    def close(self, entry: Entry, watch: Watch, names: Sequence[Hashable], stamp: float) -> Changes:
        """Close it now. If it was called expected, what is still abnormal becomes normal."""
        for name in list(entry.active):
            m = watch.metrics[f := names.index(name)]
            if not m["quiet_rows"]:
                m["end"], m["is_accepted"] = stamp, entry.real is False
            self.end_episode(watch, f, name)
        if entry.is_open:
            entry.end, entry.is_open = stamp, False
        return [("close", entry)]

    def open_silence(self, watch: Watch, names: Sequence[Hashable], start: float, opened: float) -> Changes:
        entry, nothing = self.open(start, opened, watch.clock["time"].item()), (math.nan,) * 3
        # Its peak is the score of a row in which every metric is missing.
        entry.is_silence, entry.peak = True, 1 / (1 + len(names) ** -0.5)
        entry.parts = dict.fromkeys(
            names[:5], Part("missing", MISSING, 1.0, 1.0, 0.0, math.nan, nothing, False)
        )
        return [("open", entry)]

    def end_silence(self, entry: Entry, watch: Watch, time: float) -> None:
        """A gap becomes usual if it was called expected, or if the last row ended one too."""
        seconds, n_rows = float(time - entry.joined), watch.clock["n_rows"].item()
        entry.parts = {name: part._replace(seconds=seconds) for name, part in entry.parts.items()}
        if entry.real is False or (entry.real is None and watch.clock["silence_row"][0] == n_rows - 1):
            watch.clock["longest_gap"] = seconds
        watch.clock["silence_row"] = n_rows

    def resume(self, watch: Watch, names: Sequence[Hashable]) -> None:
        """Give a watch that was rebuilt the episodes of the open incidents."""
        for entry in self.open_ones():
            for name in entry.active:
                m, part = watch.metrics[names.index(name)], entry.parts[name]
                m["status"], m["start"], m["rows"], m["is_real"] = PAGED, entry.start, 1, bool(entry.real)
                m["lasted"], m["size"] = watch.clock["time"][0] - entry.joined, part.size
                m["symptoms"][part.symptom], m["is_severe"] = SPIKE_ROWS + 1, part.symptom >= STUCK
                if part.symptom >= STUCK:
                    m["run"][part.symptom - STUCK], m["changes"] = 1e9, 1.0
                    m["last_value"] = 0.0 if m["is_counter"] else m["last"]

    def judge(self, entry: Entry, watch: Watch, names: Sequence[Hashable], is_real: bool) -> None:
        """Take the user's verdict on an incident."""
        entry.real, parts = is_real, self.so_far(entry, watch, names).parts
        self.verdicts.pop(entry.id, None)
        self.verdicts[entry.id] = is_real, {} if entry.is_silence else parts
        if len(self.verdicts) > REMEMBERED_INCIDENTS:
            del self.verdicts[next(iter(self.verdicts))]
        if entry.is_silence and not is_real and not entry.is_open:
            watch.clock["longest_gap"] = max(part.seconds for part in parts.values())
        for name, part in parts.items():
            if name in names:
                m = watch.metrics[names.index(name)]
                m["is_real"] = is_real if name in entry.active else m["is_real"]
                if is_real and part.symptom < STUCK:
                    m["burst"][:, part.symptom] = m["record"][:, part.symptom] = 0

    def end_episode(self, watch: Watch, f: int, name: Hashable) -> Changes:
        m, changes = watch.metrics[f], []
        part = part_of(m, self.categories.get(name))
        for entry in self.entries:
            if entry.is_open and name in entry.active:
                entry.add(name, part, float(m["peak_score"]))
                entry.end = max(entry.end, float(m["end"]))
                entry.accepted |= bool(m["is_accepted"])
                entry.active.remove(name)
                if not entry.active:
                    entry.is_open = False
                    changes.append(("close", entry))
        if m["unit"]:
            past = watch.pasts[f]
            at = past["episode_start"].argmin()
            past["episode_start"][at] = watch.clock["time"][0] - m["lasted"]
            past["episode_length"][at], past["episode_symptom"][at] = part.seconds, part.symptom
            past["episode_size"][at] = min(part.size / m["unit"], 1e30)
            if m["is_accepted"]:
                watch.accept(f, part.symptom)
        self.categories.pop(name, None)
        m["status"], m["is_real"] = CALM, 0
        return changes

    def _must_wait(self, watch: Watch, f: int, name: Hashable, seconds: float, rows: int) -> bool:
        """Whether the episode is too short to page or, so far, like what is scheduled or expected."""
        m, step = watch.metrics[f], watch.clock["step"][0]
        symptom = int(m["symptom"])
        size = m["size"][symptom] if symptom < STUCK else 1.0
        if symptom + 1 == m["ignored_side"]:
            m["tolerated"], m["due_seconds"], m["is_excused"] = 0.0, math.inf, 1
            m["tolerated"][symptom] = math.inf
            return True
        like = self._scheduled(watch, f)
        for is_real, parts in self.verdicts.values():
            if (part := parts.get(name)) and part.symptom == symptom and size > part.size / ALIKE * is_real:
                if m["is_category"] and part.seen != self.categories.get(name):
                    continue
                if is_real or size <= ALIKE * part.size:
                    m["is_real"] = is_real
                    like.append((part.size, part.seconds))
        m["tolerated"], m["due_seconds"], m["due_rows"] = math.inf, seconds, rows
        if m["lasted"] < seconds or m["rows"] < rows:
            return True
        if not like or m["is_real"]:
            return False
        m["tolerated"], m["is_excused"] = 0.0, 1
        m["tolerated"][symptom] = ALIKE * max(size for size, _ in like)
        m["due_seconds"] = ALIKE * max(length for _, length in like) + SPIKE_ROWS * step
        return bool(size <= m["tolerated"][symptom] and m["lasted"] < m["due_seconds"])

    def _scheduled(self, watch: Watch, f: int) -> list[tuple[float, float]]:
        """The sizes and lengths of like episodes, if they came at this time in two of the last 3 cycles."""
        m = watch.metrics[f]
        if not m["unit"]:
            return []
        past, began = watch.pasts[f], float(watch.clock["time"][0] - m["lasted"])
        like = past["episode_symptom"] == m["symptom"]
        fields = zip(
            *(past[f"episode_{field}"][like].tolist() for field in ("start", "size", "length")), strict=True
        )
        earlier = [(began - start, size * m["unit"], length) for start, size, length in fields if size > 0]
        for period in filter(None, watch.cycles["period"][f].tolist()):
            leeway = min(PUNCTUAL, period / 24)
            on_time = {
                turns: (size, length)
                for ago, size, length in earlier
                for turns in (1, 2, 3)
                if abs(ago - turns * period) <= leeway
            }
            if len(on_time) > 1:
                return list(on_time.values())
        return []

    def _page(self, watch: Watch, f: int, names: Sequence[Hashable]) -> Changes:
        """The episode joins an incident that it belongs to, or else opens one."""
        m, clock, changes = watch.metrics[f], watch.clock[0], []
        began = float(clock["time"] - m["lasted"])
        for entry in reversed(self.open_ones()):
            if not entry.is_silence and _belongs(entry, watch, f, names, began):
                break
        else:
            entry = self.open(float(m["start"]), float(clock["stamp"]), began)
            changes.append(("open", entry))
        if names[f] not in entry.active:
            entry.active.append(names[f])
        entry.joined, m["status"] = max(entry.joined, began), PAGED
        return changes


def _belongs(entry: Entry, watch: Watch, f: int, names: Sequence[Hashable], began: float) -> bool:
    """Metrics that fail together are one fault, and so are related ones, unless the later fails outright."""
    m, places = watch.metrics[f], [names.index(name) for name in entry.active]
    others, together = watch.metrics[places], cast(Any, quiet_time).py_func(watch.clock["step"][0]) / 2
    starts = np.r_[entry.joined, watch.clock["time"][0] - others["lasted"]]
    if not places or f in places or abs(starts - began).min() <= together:
        return True
    if m["is_severe"] and not (m["symptom"] >= STUCK and others["symptoms"][:, m["symptom"]].any()):
        return False
    is_drawn_in = m["company"] > 0 and m["strength"] < 1  # it left its band only as others strayed too
    return (
        names[f] in entry.parts or is_drawn_in or any(abs(watch.correlation(f, g)) > RELATED for g in places)
    )
