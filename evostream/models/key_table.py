"""When each key of a fleet had its rows, and so which keys are idle and which have fallen silent.

Everything here follows from the order of the rows and their stamps. Neither the machine's clock nor the
cut into batches matters.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from evostream.compiling import kernel

# A key is idle once it has been absent for this many times its longest wait between two rows. Where keys
# come at random, a live one's wait is all but never that long.
IDLE_FACTOR = 10
# A wait of up to this many of a key's own steps is never worth asking its monitor about.
HARMLESS_STEPS = 2
# So many retired keys, and so many refused ones, are remembered. That takes a few MB at most.
REMEMBERED_KEYS = 50_000
# In place of a slot: a key that has not been looked at in this batch, and one that there was no room for.
UNSEEN, REFUSED = -1, -2

# Waits are counted in the fleet's rows. `elapsed` is the time for which the fleet has been running: each key
# moves it on by its own steps, so a clock that is off or leaps, or a pause of the whole stream, does not.
KEY = np.dtype(
    [
        ("last_row", np.int64),
        ("longest_wait", np.int64),
        ("stamp", np.float64),
        ("step", np.float64),  # from the stamp before
        ("seen_at", np.float64),  # `elapsed` at its last row
        ("run_from", np.float64),  # and at the first of the rows that it had one after the other
        ("overdue_at", np.float64),  # the stamp after which its monitor calls it missing
        ("patience", np.float64),  # and how long after its last row that is
    ]
)
FLEET = np.dtype(
    [("n_rows", np.int64), ("n_keys", np.int64), ("next_idle", np.int64), ("elapsed", np.float64)]
)
SAVED_FIELDS = ("last_row", "longest_wait", "stamp", "step", "seen_at", "run_from")


@kernel
def _note_row(keys: Any, fleet: Any, slot: int, stamp: float) -> float:
    """Return the `elapsed` from which the key counted as silent, or infinity if it did not for long."""
    key, now = keys[slot], fleet[0]
    # A key whose rows come in blocks has to wait for the blocks of the others.
    silent_from = key.seen_at + now.n_keys * (key.seen_at - key.run_from)
    if not now.elapsed - silent_from > HARMLESS_STEPS * key.step:
        silent_from = math.inf
    step = stamp - key.stamp if stamp > key.stamp else 0.0
    now.elapsed = max(now.elapsed, key.seen_at + min(step, key.step))
    wait = now.n_rows - key.last_row
    if wait > 1:
        key.run_from, key.longest_wait = now.elapsed, max(key.longest_wait, wait)
    key.last_row, key.stamp, key.step, key.seen_at = now.n_rows, stamp, step, now.elapsed
    now.n_rows += 1
    return silent_from


@kernel
def _note_rows(
    keys: Any, fleet: Any, slots: Any, codes: Any, times: Any, start: int, elapsed: Any, silent_from: Any
) -> int:
    """Note rows up to the first whose key might be given a slot, and return its place."""
    for row in range(start, len(codes)):
        slot = slots[codes[row]]
        if slot == UNSEEN or (slot == REFUSED and fleet[0].n_rows >= fleet[0].next_idle):
            return row
        if slot == REFUSED:
            silent_from[row] = math.nan
            fleet[0].n_rows += 1
        else:
            silent_from[row] = _note_row(keys, fleet, slot, times[row])
        elapsed[row] = fleet[0].elapsed
    return len(codes)


class Segment(NamedTuple):
    """Rows of a batch, within which each key has one model."""

    start: int
    retired: list[tuple[Hashable, int]]  # keys that leave before any row, and the rows that made them
    times: np.ndarray
    elapsed: np.ndarray
    silent_from: np.ndarray  # for each row, what `_note_row` returned, or NaN if its key has no model


class KeyTable:
    """The keys that have a model, each with a slot in an array."""

    def __init__(self, max_keys: int | None) -> None:
        self.max_keys = math.inf if max_keys is None else max_keys
        self.slots: dict[Hashable, int] = {}
        self.n_retired = self.n_refused = 0
        self.refused: set[Hashable] = set()
        # How long the last retired key that came back had been away. It stands in for the wait of a key
        # that has not had one yet, or with far more keys than slots each would be retired before its turn.
        self.mistaken_wait = 0
        self._retired_at: dict[Hashable, int] = {}
        self._by_slot: list[Hashable] = []
        self._keys, self._fleet = np.zeros(0, KEY), np.zeros(1, FLEET)

    @property
    def n_rows(self) -> int:
        return int(self._fleet["n_rows"][0])

    def keys(self) -> list[Hashable]:
        """The longest idle first."""
        return [self._by_slot[slot] for slot in self._used()["last_row"].argsort(kind="stable").tolist()]

    def note(self, key: Hashable, time: float) -> None:
        """One row of a key that has a slot."""
        _note_row(self._keys, self._fleet, self.slots[key], time)

    def enter(
        self, keys: Sequence[Hashable], codes: np.ndarray, times: np.ndarray, adds: bool
    ) -> Iterator[Segment]:
        """Note the rows of a batch, whose keys are `keys[codes]`. With `adds`, new keys may get a slot."""
        slots, places = np.array([self.slots.get(key, UNSEEN) for key in keys], np.int64), None
        elapsed, silent_from = np.empty(len(codes)), np.empty(len(codes))
        start, row, first_row = 0, 0, self.n_rows
        retired: list[tuple[Hashable, int]] = []
        while True:
            row = _note_rows(self._keys, self._fleet, slots, codes, times, row, elapsed, silent_from)
            if row == len(codes):
                break
            key = keys[codes[row]]
            slot = self._slot_for(key) if adds else REFUSED
            if 0 <= slot < len(self.slots):
                idle = self._keys[slot]
                if row > start and (idle["last_row"] >= first_row + start or idle["overdue_at"] < math.inf):
                    yield Segment(start, retired, *(a[start:row] for a in (times, elapsed, silent_from)))
                    start, retired = row, []
                retired.append((self._by_slot[slot], row))
                places = places or {key: code for code, key in enumerate(keys)}
                if self._by_slot[slot] in places:
                    slots[places[self._by_slot[slot]]] = UNSEEN
                self._retire(slot)
            if slot >= 0:
                self._add(key, slot)
            elif not adds:
                self._fleet["next_idle"] = np.iinfo(np.int64).max
            elif len(self.refused) < REMEMBERED_KEYS:
                self.refused.add(key)
            slots[codes[row]] = slot
        if adds:
            self.n_refused += int(np.isnan(silent_from).sum())
        else:
            self._fleet["next_idle"] = 0
        yield Segment(start, retired, times[start:], elapsed[start:], silent_from[start:])

    def _slot_for(self, key: Hashable) -> int:
        """A free slot, or that of an idle key, or REFUSED."""
        if len(self.slots) < self.max_keys:
            return len(self.slots)
        if key in self._retired_at:
            self.mistaken_wait, self._fleet["next_idle"] = self.n_rows - self._retired_at.pop(key), 0
        if self.n_rows < self._fleet["next_idle"][0]:
            return REFUSED
        used = self._used()
        waits = np.where(used["longest_wait"] > 0, used["longest_wait"], self.mistaken_wait)
        idle_from = used["last_row"] + IDLE_FACTOR * np.maximum(waits, len(used))
        slot = int(idle_from.argmin())
        # A key's first wait can bring its moment forward, but not to less than this far from now.
        self._fleet["next_idle"] = min(idle_from[slot], self.n_rows + IDLE_FACTOR * len(used))
        return slot if idle_from[slot] <= self.n_rows else REFUSED

    def _retire(self, slot: int) -> None:
        self._retired_at[self._by_slot[slot]] = int(self._keys["last_row"][slot])
        if len(self._retired_at) > REMEMBERED_KEYS:
            self._retired_at = dict(list(self._retired_at.items())[REMEMBERED_KEYS // 2 :])
        del self.slots[self._by_slot[slot]]
        self.n_retired += 1

    def _add(self, key: Hashable, slot: int) -> None:
        if slot == len(self._keys):
            self._keys = np.concatenate([self._keys, np.zeros(slot + 1, KEY)])
        elapsed = self._fleet["elapsed"][0]
        self._keys[slot] = self.n_rows, 0, math.nan, 0.0, elapsed, elapsed, math.inf, math.inf
        self._by_slot[slot : slot + 1], self.slots[key] = [key], slot
        self._fleet["n_keys"] = len(self.slots)

    def _used(self) -> np.ndarray:
        return self._keys[: len(self.slots)]

    def expect(self, key: Hashable, overdue_at: float, since: float | None = None) -> None:
        """Note when the key's monitor, whose last row had the stamp `since`, would call it missing."""
        own = self._keys[self.slots[key]]
        own["overdue_at"] = overdue_at
        patience = overdue_at - (own["stamp"] if since is None else since)
        own["patience"] = 0.0 if math.isnan(patience) else patience

    def first_suspect(self, key: Hashable, segment: Segment, rows: np.ndarray) -> int:
        """How many of these rows of the key come before one that may end a silence. At least one."""
        patience, later = self._keys["patience"][self.slots[key]], rows[1:]
        # Half, since the monitor's patience changes with the rows before that one.
        least = patience / 2 if patience < math.inf else 0.0
        is_suspect = segment.elapsed[later - 1] - segment.silent_from[later] > least
        return 1 + int(is_suspect.argmax()) if is_suspect.any() else len(rows)

    def overdue_row(self, key: Hashable, segment: Segment, silent_from: float, stop: int) -> int | None:
        """The first row before `stop` by which the key had been silent for too long, while others went on."""
        own = self._keys[self.slots[key]]
        start = int(segment.elapsed.searchsorted(silent_from + own["patience"], "right"))
        is_late = segment.times[start:stop] > own["overdue_at"]
        return start + int(is_late.argmax()) if is_late.any() else None

    def silent_keys(self, time: float) -> list[tuple[Hashable, float]]:
        """The keys that are overdue now, at this stamp, each with the `elapsed` from which it is silent."""
        used = self._used()
        if not len(slots := np.flatnonzero(used["overdue_at"] < time)):
            return []
        late = used[slots]
        silent_from = late["seen_at"] + len(used) * (late["seen_at"] - late["run_from"])
        is_silent = self._fleet["elapsed"][0] > silent_from + late["patience"]
        return [
            (self._by_slot[slot], at)
            for slot, at in zip(slots[is_silent], silent_from[is_silent], strict=True)
        ]

    def fields(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("n_rows", "n_retired", "n_refused", "mistaken_wait")}
        return counts | {"elapsed": float(self._fleet["elapsed"][0])}

    def fields_of(self, key: Hashable) -> dict[str, Any]:
        return dict(zip(SAVED_FIELDS, self._keys[self.slots[key]].item(), strict=False))

    def restore(self, fields: dict[str, Any]) -> None:
        """Format 2 has only the first two counts."""
        self._fleet["n_rows"], self._fleet["elapsed"] = fields["n_rows"], fields.get("elapsed", 0.0)
        self.n_retired, self.n_refused = fields["n_retired"], fields.get("n_refused", 0)
        self.mistaken_wait = fields.get("mistaken_wait", 0)

    def restore_key(self, key: Hashable, fields: dict[str, Any]) -> None:
        self._add(key, slot := len(self.slots))
        for name in fields.keys() & SAVED_FIELDS:
            self._keys[name][slot] = fields[name]
