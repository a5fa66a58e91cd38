"""Which rows of an input a model has had already: by a count, by a file's first rows, or by time stamps."""

from __future__ import annotations

import copy
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from evostream.io.samples import Samples
from evostream.io.table import Rows

# A stamp is trusted once this many rows of its key in a row have reached it, which a few wild ones cannot do.
WITNESSES = 4
# Rows at one stamp are known by their checksums, and past this many by their count. So are bad rows.
MOST_CHECKSUMS = 1000
# Stamps far ahead of the others are never overtaken, so only the latest are kept.
MOST_STAMPS = 100
# Keys that never repeat must not pile up for ever. The longest idle is forgotten.
MOST_KEYS = 200_000

Key = str | tuple[str, ...] | None


class Bookmark:
    """The start of an input."""

    def unseen(self, samples: Samples) -> Iterator[Samples]:
        """The parts of a batch that are new."""
        yield samples

    def advance(self, samples: Samples) -> None:
        """Note that the model has had these."""


@dataclass
class SampleCount(Bookmark):
    """For `--skip`. Only those rows count that count in a model's total."""

    left: int

    def unseen(self, samples: Samples) -> Iterator[Samples]:
        if self.left:
            passed = np.flatnonzero(samples.learned)[: self.left]
            self.left -= len(passed)
            samples = samples[len(samples) if self.left else passed[-1] + 1 :]
        yield samples


@dataclass
class FirstRows(Bookmark):
    """The first rows of a file, with the checksums by which it is known again under any name."""

    name: str
    rows: int = 0
    first: int = 0
    checksum: int = 0

    def __post_init__(self) -> None:
        self._left = self.rows

    def unseen(self, samples: Samples) -> Iterator[Samples]:
        passed = min(self._left, len(samples))
        self._left -= passed
        yield samples[passed:] if passed else samples

    def advance(self, samples: Samples) -> None:
        self.add(samples.rows)

    def add(self, rows: Rows) -> None:
        texts = rows.texts()
        if not self.rows:
            self.first = self.checksum = zlib.crc32("\n".join([*rows.names, texts[0]]).encode())
        self.checksum = zlib.crc32("\n".join([*texts, ""]).encode(), self.checksum)
        self.rows += len(rows)


@dataclass
class KeyStamps:
    """The rows that one key has had: all from `earliest` to just before `trusted`, and those in `rows_at`."""

    earliest: float = math.inf
    trusted: float = -math.inf
    latest: list[float] = field(default_factory=list)  # the stamps of the last rows
    rows_at: dict[float, list[int] | int] = field(default_factory=dict)  # their checksums, or their number

    def add(self, stamp: float, checksum: int) -> None:
        rows = self.rows_at.setdefault(stamp, [])
        if isinstance(rows, list) and len(rows) < MOST_CHECKSUMS:
            rows.append(checksum)
        else:
            self.rows_at[stamp] = (rows if isinstance(rows, int) else len(rows)) + 1
        self.earliest = min(self.earliest, stamp)
        self.latest = [*self.latest[1 - WITNESSES :], stamp]
        has_gone_back = max(self.latest) < self.trusted
        if not math.isfinite(self.trusted) or len(self.latest) < WITNESSES or has_gone_back:
            self.trusted = min(self.latest)
        else:
            self.trusted = max(self.trusted, min(self.latest))
        kept = [at for at in self.rows_at if at >= self.trusted][-MOST_STAMPS:]
        self.rows_at = {at: rows for at, rows in self.rows_at.items() if at in self.latest or at in kept}

    def tick_off(self, stamp: float, checksum: int) -> bool:
        """Whether it has had this row, which then counts no more."""
        rows = self.rows_at.get(stamp)
        if isinstance(rows, int) and rows:
            self.rows_at[stamp] = rows - 1
        elif isinstance(rows, list) and checksum in rows:
            rows.remove(checksum)
        else:
            return self.earliest <= stamp < self.trusted
        return True

    @property
    def is_ticked_off(self) -> bool:
        """Whether the rows at the stamp of its last row have all come again."""
        return not self.rows_at[self.latest[-1]]


@dataclass
class Stamps(Bookmark):
    """For a pipe, which may start again from its first row, from any later one, or with new rows."""

    keys: list[tuple[Key, KeyStamps]] = field(default_factory=list)
    bad_rows: list[int] = field(default_factory=list)  # the checksums of the last that gave no sample

    def __post_init__(self) -> None:
        self._had = dict(self.keys)
        self._awaited = copy.deepcopy(self._had)  # the keys that are yet to catch up
        self._awaited_bad = Counter(self.bad_rows)
        self._has_unlisted_bad = len(self.bad_rows) == MOST_CHECKSUMS

    def current(self) -> Stamps:
        """This, with its fields brought up to date for saving."""
        self.keys = list(self._had.items())
        return self

    def unseen(self, samples: Samples) -> Iterator[Samples]:
        if not (self._awaited or self._awaited_bad):
            yield samples
            return
        is_new = np.array([False, *(self._is_new(*row) for row in _described(samples)), False])
        for start, stop in np.flatnonzero(is_new[1:] != is_new[:-1]).reshape(-1, 2).tolist():
            yield samples[start:stop]

    def advance(self, samples: Samples) -> None:
        for is_usable, key, stamp, checksum in _described(samples):
            if not is_usable:
                self.bad_rows.append(checksum)
                continue
            self._had[key] = had = self._had.pop(key, None) or KeyStamps()
            had.add(stamp, checksum)
            if len(self._had) > MOST_KEYS:
                del self._had[next(iter(self._had))]
        del self.bad_rows[:-MOST_CHECKSUMS]

    def _is_new(self, is_usable: bool, key: Key, stamp: float, checksum: int) -> bool:
        if not is_usable:
            self._awaited_bad[checksum] -= 1
            return self._awaited_bad[checksum] < 0 and not (self._has_unlisted_bad and self._awaited)
        awaited = self._awaited.get(key)
        is_new = awaited is None or not awaited.tick_off(stamp, checksum)
        if awaited is not None and (is_new or awaited.is_ticked_off):
            del self._awaited[key]
        if is_new:
            self._awaited_bad, self._has_unlisted_bad = Counter(), False
        return is_new


def _described(samples: Samples) -> Iterator[tuple]:
    """Of each row: whether it is usable, its key, its stamp and its checksum."""
    assert samples.stamps is not None  # a pipe is not resumed without them
    keys = [None] * len(samples) if samples.keys is None else samples.keys
    checksums = (zlib.crc32(text.encode()) for text in samples.rows.texts())
    return zip(samples.usable.tolist(), keys, samples.stamps.astype(float).tolist(), checksums, strict=True)
