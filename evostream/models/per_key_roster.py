"""Which keys a fleet has, how long each has been idle, and which must make room."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np


class Stay(NamedTuple):
    """The rows of a batch that go to one model. A key that is retired and comes back has two."""

    key: Hashable
    rows: np.ndarray
    is_new: bool  # the model starts blank
    is_kept: bool  # it is still there after the batch


class Roster:
    """Idleness is counted in rows, so that neither the clock nor the cut into batches matters."""

    def __init__(self, max_keys: int | None) -> None:
        self.room = math.inf if max_keys is None else max_keys
        self.last_rows: OrderedDict[Hashable, int] = OrderedDict()  # the longest idle first
        self.n_rows = 0
        self.n_retired = 0

    def enter(self, key: Hashable) -> list[Hashable]:
        """Note one row, and return the keys that it retires."""
        self.n_rows += 1
        self._touch(key, self.n_rows - 1)
        return self.make_room()

    def make_room(self) -> list[Hashable]:
        retired = []
        while len(self.last_rows) > self.room:
            retired.append(self.last_rows.popitem(last=False)[0])
            self.n_retired += 1
        return retired

    def append(self, other: Roster) -> None:
        """Note another's rows, as if they came after these. That may leave too many keys."""
        for key, row in other.last_rows.items():
            self._touch(key, self.n_rows + row)
        self.n_rows, self.n_retired = self.n_rows + other.n_rows, self.n_retired + other.n_retired

    def enter_many(self, groups: dict[Hashable, np.ndarray]) -> tuple[list[Stay], list[Hashable]]:
        """`enter` for each row of a batch, given each key's rows."""
        stays = [Stay(key, rows, key not in self.last_rows, True) for key, rows in groups.items()]
        n = sum(map(len, groups.values()))
        if len(self.last_rows) + sum(stay.is_new for stay in stays) > self.room:
            return self._enter_in_turn(groups, n)
        self.note(stays, n)
        return stays, []

    def look_up(self, groups: dict[Hashable, np.ndarray]) -> list[Stay]:
        """The stays of a batch that makes no key. The rows of strangers are in none."""
        return [Stay(key, rows, False, True) for key, rows in groups.items() if key in self.last_rows]

    def note(self, stays: list[Stay], n_rows: int) -> None:
        """Note a batch for which there is room."""
        first, self.n_rows = self.n_rows, self.n_rows + n_rows
        for stay in sorted(stays, key=lambda stay: stay.rows[-1]):
            self._touch(stay.key, first + int(stay.rows[-1]))

    def _enter_in_turn(self, groups: dict[Hashable, np.ndarray], n: int) -> tuple[list[Stay], list[Hashable]]:
        keys, codes = list(groups), np.empty(n, np.intp)
        for code, rows in enumerate(groups.values()):
            codes[rows] = code
        going: dict[Hashable, tuple[list[int], bool]] = {}
        ended, retired = [], []
        for row, key in enumerate(map(keys.__getitem__, codes.tolist())):
            going.setdefault(key, ([], key not in self.last_rows))[0].append(row)
            for idle in self.enter(key):
                retired.append(idle)
                if idle in going:
                    taken, is_new = going.pop(idle)
                    ended.append(Stay(idle, np.array(taken), is_new, False))
        kept = [Stay(key, np.array(taken), is_new, True) for key, (taken, is_new) in going.items()]
        return ended + kept, retired

    def _touch(self, key: Hashable, row: int) -> None:
        self.last_rows[key] = row
        self.last_rows.move_to_end(key)
