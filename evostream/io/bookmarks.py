"""Which rows of an input a model has had already: the first rows of a file, or the rows of a pipe."""

from __future__ import annotations

import base64
import math
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from evostream.io.arrow import as_lines
from evostream.io.base import Samples
from evostream.io.rows import Rows

# A pipe's last rows are each known by a checksum. This many add about 100 kB to a model file.
RECENT_ROWS = 10_000
# Of its earlier rows, a sample of at most this many is kept.
SAMPLED_ROWS = 8192
# Up to this many stamps far ahead of the others are mistakes, and say nothing of how far a pipe has got.
WILD_STAMPS = 100

_ROW = np.dtype([("checksum", "<u4"), ("stamp", "<f8")])


@dataclass
class FirstRows:
    """The first rows of a file, with the checksums by which it is known again under any name."""

    name: str
    rows: int = 0
    first: int = 0
    checksum: int = 0
    unfinished: int | None = None  # the checksum of one more row, which was learned though it had no line end

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        names, texts = rows.identities()
        if not self.rows:
            self.first = self.checksum = zlib.crc32("\n".join([*names, texts[0].as_py()]).encode())
        self.checksum = zlib.crc32(as_lines(texts), self.checksum)
        self.rows += len(rows)


def checksums(rows: Rows) -> list[int]:
    return [zlib.crc32(text.encode()) for text in rows.identities()[1].to_pylist()]


class PipeRows:
    """The rows of a pipe, which may start again from its first row, from any later one, or with new rows.

    A row is known by its text, never by its stamp alone, so a late row is not mistaken for an old one.
    """

    def __init__(self, saved: dict[str, Any]) -> None:
        self._recent = [_unpacked(saved.get("recent"))]
        self._sampled = _unpacked(saved.get("sampled"))  # wild stamps, and checksums that `_spacing` divides
        self._spacing: int = saved.get("spacing", 1)
        self._span: list[float] = saved.get("span", [])  # of the stamps of the rows that are not recent
        # Release 0.2 kept, for each key, a span of stamps and the checksums of the rows after it.
        self._key_spans: list[Any] = saved.get("key_spans", [])
        for key, had in saved.get("keys", []):
            self._key_spans.append([key, had["earliest"], had["trusted"]])
            for stamp, rows in had["rows_at"].items():
                if isinstance(rows, list):
                    self._recent.append(np.array([(row, float(stamp)) for row in rows], _ROW))
                else:
                    self._key_spans[-1][2] = math.nextafter(float(stamp), math.inf)
        self._recent.append(np.array([(row, math.nan) for row in saved.get("bad_rows", [])], _ROW))
        self._count = sum(map(len, self._recent))

    def __bool__(self) -> bool:
        return self._count > 0

    def add(self, samples: Samples) -> None:
        rows = np.empty(len(samples), _ROW)
        rows["checksum"], rows["stamp"] = checksums(samples.rows), _stamps(samples)
        self._recent.append(rows)
        self._count += len(rows)
        if self._count > 2 * RECENT_ROWS:
            self._thin()

    def saved(self) -> dict[str, Any]:
        self._thin()
        rows = {"recent": _packed(self._recent[0]), "sampled": _packed(self._sampled)}
        return rows | {"spacing": self._spacing, "span": self._span, "key_spans": self._key_spans}

    def _thin(self) -> None:
        rows = np.concatenate(self._recent)
        old, recent = rows[:-RECENT_ROWS], rows[-RECENT_ROWS:]
        self._recent, self._count = [recent], len(recent)
        stamps = np.sort(recent["stamp"][~np.isnan(recent["stamp"])])
        now = stamps[len(stamps) // 2] if len(stamps) else math.inf
        if (old["stamp"] > now).sum() + (self._sampled["stamp"] > now).sum() > WILD_STAMPS:
            now = math.inf
        if len(stamps := np.append(old["stamp"][old["stamp"] <= now], self._span)):
            self._span = [float(stamps.min()), float(stamps.max())]
        rows = np.concatenate([self._sampled, old])
        is_wild = rows["stamp"] > (self._span[1] if self._span else -math.inf)
        while (rows["checksum"] % self._spacing == 0).sum() > SAMPLED_ROWS and self._spacing < 2**31:
            self._spacing *= 2
        self._sampled = rows[is_wild | (rows["checksum"] % self._spacing == 0)][-2 * SAMPLED_ROWS :]

    def unseen(self, batches: Iterable[Samples]) -> Iterator[Samples]:
        """The parts that are new. A row too old to be known waits, and goes the way of the next that is."""
        judge = _Judge(
            np.concatenate([self._sampled, *self._recent]), self._spacing, self._span, self._key_spans
        )
        waiting: list[Samples] = []
        was_new = True
        for samples in batches:
            if judge.new_in_a_row > RECENT_ROWS or not len(samples):
                yield samples
                continue
            verdicts = judge.verdicts(samples)
            sure = [row for row, verdict in enumerate(verdicts) if verdict is not None]
            if sure:
                yield from waiting if verdicts[sure[0]] else ()
                waiting, was_new = [], bool(verdicts[sure[-1]])
                is_new = np.repeat([verdicts[row] for row in sure], np.diff([-1, *sure]))
                edges = np.flatnonzero(np.diff([False, *is_new, False])).tolist()
                yield from (samples[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))
            if verdicts[-1] is None:
                waiting.append(samples[sure[-1] + 1 if sure else 0 :])
        yield from waiting if was_new else ()


class _Judge:
    """Tells whether each row of a restarted pipe is new, or None where it cannot."""

    def __init__(self, rows: np.ndarray, spacing: int, span: list[float], key_spans: list[Any]) -> None:
        self.new_in_a_row = 0
        self._places: dict[int, list[int]] = defaultdict(list)  # by checksum, the last place first
        for place, checksum in reversed(list(enumerate(rows["checksum"].tolist()))):
            self._places[checksum].append(place)
        self._spacing = spacing
        self._span = span or [math.inf, -math.inf]
        self._earliest = np.fmin.reduce(rows["stamp"], initial=self._span[0])
        self._key_spans = {tuple(key) if isinstance(key, list) else key: span for key, *span in key_spans}
        self._last: dict[Hashable, tuple[float, float]] = {}  # the place and stamp of each key's last old row

    def verdicts(self, samples: Samples) -> list[bool | None]:
        keys = [None] * len(samples) if samples.keys is None else samples.keys
        verdicts = list(map(self._is_new, keys, _stamps(samples).tolist(), checksums(samples.rows)))
        for verdict in verdicts:
            self.new_in_a_row = self.new_in_a_row + 1 if verdict else 0
        return verdicts

    def _is_new(self, key: Hashable, stamp: float, checksum: int) -> bool | None:
        last = self._last.get(key)
        if places := self._places.get(checksum):
            # In the hour that autumn repeats, a new row may spell an old one. But a replay never goes back.
            while places and last and places[-1] < last[0] and stamp < last[1]:
                places.pop()
            if places:
                self._last[key] = places.pop(), stamp
                return False
        if key in self._key_spans and self._key_spans[key][0] <= stamp < self._key_spans[key][1]:
            return False
        if last and last[0] == math.inf:
            return True
        if checksum % self._spacing and not (stamp < self._span[0] or stamp > self._span[1]):
            return None
        if last is None and stamp >= self._earliest:  # this key is not being replayed
            self._last[key] = math.inf, math.inf
        return True


def _stamps(samples: Samples) -> np.ndarray:
    assert samples.stamps is not None  # a pipe is not resumed without them
    return np.where(samples.usable, samples.stamps.astype(float), math.nan)


def _packed(rows: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(rows.tobytes(), 1)).decode()


def _unpacked(text: str | None) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)) if text else b"", _ROW)
