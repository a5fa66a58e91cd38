"""The readings of a run of any length, in a table of bounded size.

Each line of the table is a bucket: one row, or several neighbouring rows of one key with the lowest and the
highest of each reading. So thinning the table loses when exactly a peak came, but never the peak.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import percentile_filter

# The table's first columns. GAP is 1 if rows are missing before the bucket. CLUSTER is its first row's.
KEY, FIRST, LAST, COUNT, GAP, SCORE, ALARMS, CLUSTER = range(8)
HEAD = 8
# Each metric's columns after those. Only a monitor has the last two, which are its band.
MIN, MAX, LOW, HIGH = range(4)

# The shares of the buckets that go to the whole run, to the rows around incidents, and to the latest rows.
EVEN_SHARE, DETAIL_SHARE, LATEST_SHARE = 0.5, 0.375, 0.1
# This many rows on each side of an incident's start and end show what led to it and what came of it.
DETAIL_ROWS = 30
# A chart of fewer buckets says nothing. If a fleet's keys would get fewer, the calmest keys are dropped.
KEY_BUCKETS = 100
# A step is a gap if it is this many times the upper quartile of that many steps around it. The quartile,
# and not the median, so that rows at random times or at a changed pace are not drawn as gaps.
GAP_STEPS, NEARBY_STEPS = 2.5, 15
# The bits of a reading and of a band's end that are stored, for six digits and four. A metric that varies by
# less than that many bits of its level gets more.
READING_BITS, BAND_BITS, VARYING_BITS = 21, 13, 8

Moment = tuple[Hashable, float]  # a key and a time


class Metric(NamedTuple):
    """A counter's rate is a metric apart from its total, so that the two never share a chart."""

    feature: Hashable
    is_rate: bool = False


class History:
    def __init__(self, has_bands: bool) -> None:
        self.parts = 4 if has_bands else 2
        self.keys: dict[Hashable, int] = {}
        self.metrics: dict[Metric, int] = {}
        self.size = 0  # in numbers
        self._chunks = [np.empty((0, HEAD))]

    def add(
        self, keys: Sequence[Hashable], head: dict[int, Any], metrics: Sequence[Metric], readings: np.ndarray
    ) -> None:
        """Append rows. `head` has some of the first columns, and `readings` is (rows, metrics, parts)."""
        places = [self.metrics.setdefault(metric, len(self.metrics)) for metric in metrics]
        chunk = np.full((len(keys), HEAD + self.parts * len(self.metrics)), np.nan)
        codes = [self.keys.setdefault(key, len(self.keys)) for key in keys]
        for column, values in (head | {KEY: codes, LAST: head[FIRST], COUNT: 1, GAP: 0}).items():
            chunk[:, column] = values
        chunk[:, self._columns(places)] = readings.reshape(len(keys), -1)
        self._chunks.append(chunk)
        self.size += chunk.size
        # Live rows come one at a time, and an array for each would take several times their room.
        if len(self._chunks) > 1000:
            self._chunks[1:] = [self._joined(self._chunks[1:])]

    @property
    def table(self) -> np.ndarray:
        """By key, and then by time."""
        if len(self._chunks) > 1:
            table = self._joined(self._chunks)
            table = table[np.lexsort((table[:, FIRST], table[:, KEY]))]
            steps = _steps(table)
            usual = percentile_filter(steps, 75, NEARBY_STEPS)
            table[(usual > 0) & (steps > GAP_STEPS * usual), GAP] = 1
            self._chunks = [table]
        return self._chunks[0]

    def of(self, key: Hashable) -> np.ndarray:
        code = self.keys.get(key, -1)
        return self.table[slice(*np.searchsorted(self.table[:, KEY], [code, code + 1]))]

    def only(self, key: Hashable) -> History:
        own = History(self.parts == 4)
        own.metrics, own._chunks = self.metrics, [self.of(key).copy()]
        own.keys = {key: 0} if key in self.keys else {}
        own.table[:, KEY] = 0
        return own

    def readings(self, table: np.ndarray, metric: Metric) -> np.ndarray:
        """The metric's columns of some lines of the table."""
        return table[:, self._columns([self.metrics[metric]])]

    def metrics_of(self, key: Hashable) -> list[Metric]:
        """Those that the key has had, without the totals from before a counter was known to be one."""
        is_read = ~np.isnan(self.of(key)[:, HEAD :: self.parts])
        lines = {metric: np.flatnonzero(is_read[:, at]) for metric, at in self.metrics.items()}
        rates = {metric.feature: at[0] for metric, at in lines.items() if metric.is_rate and len(at)}
        return [m for m, at in lines.items() if len(at) and (m.is_rate or at[-1] > rates.get(m.feature, -1))]

    def thinned(
        self, size: int, moments: Sequence[Moment], metrics: Iterable[Metric] | None = None
    ) -> History:
        """A copy of at most `size` numbers. It has each row around as many of the first `moments` as fit."""
        thin = History(self.parts == 4)
        thin.metrics = {metric: at for at, metric in enumerate(self.metrics if metrics is None else metrics)}
        columns = np.r_[:HEAD, self._columns([self.metrics[metric] for metric in thin.metrics])]
        room, table = max(size // len(columns), KEY_BUCKETS), self.table
        latest = table[np.flatnonzero(np.diff(table[:, KEY], append=-1)), LAST]
        concerns = [self.keys[key] for key, _ in moments if key in self.keys]
        ranked = list(dict.fromkeys(concerns + np.argsort(-latest, kind="stable").tolist()))
        codes = sorted(ranked if len(table) <= room else ranked[: room // KEY_BUCKETS])
        table = table[np.ix_(np.isin(table[:, KEY], codes), columns)]
        table[:, KEY] = np.searchsorted(codes, table[:, KEY])
        names = list(self.keys)
        thin.keys = {names[code]: at for at, code in enumerate(codes)}
        if len(table) > room:
            places = [(thin.keys[key], time) for key, time in moments if key in thin.keys]
            table = _merged(table, _bucket_starts(table, room, places), self.parts)
        thin._chunks, thin.size = [table], table.size
        return thin

    def packed(self) -> tuple[str, list[int]]:
        """The table as text, and how many digits of each metric it keeps. `charts.js` reads it too."""
        columns, digits = self.table.T.copy(), []
        for own in columns[HEAD:].reshape(len(self.metrics), self.parts, columns.shape[1]):
            extra = _level_bits(own[MIN])
            own[MAX, own[MAX] == own[MIN]] = np.nan
            own[:LOW] = _to_bits(own[:LOW], READING_BITS + extra)
            own[LOW:] = _to_bits(own[LOW:], BAND_BITS + extra)
            digits.append(min(int((READING_BITS + extra) * np.log10(2)), 15))
        # Like bytes of all numbers come together, which compresses several times better.
        return compressed(columns.astype("<f8").view(np.uint8).reshape(-1, 8).T.tobytes()), digits

    def restore(self, keys: Iterable[Hashable], metrics: Iterable[Metric], packed: str) -> None:
        self.keys = {key: at for at, key in enumerate(keys)}
        self.metrics = {metric: at for at, metric in enumerate(metrics)}
        numbers = np.frombuffer(expanded(packed), np.uint8).reshape(8, -1).T.copy().view("<f8")
        table = numbers.reshape(HEAD + self.parts * len(self.metrics), -1).T.copy()
        highest = table[:, HEAD + MAX :: self.parts]
        np.fmax(highest, table[:, HEAD + MIN :: self.parts], out=highest)
        self._chunks, self.size = [table], table.size

    def _columns(self, places: Sequence[int]) -> np.ndarray:
        return (HEAD + self.parts * np.array(places, int)[:, None] + np.arange(self.parts)).ravel()

    def _joined(self, chunks: Sequence[np.ndarray]) -> np.ndarray:
        """Earlier chunks lack the metrics that came later."""
        ends = np.cumsum([len(chunk) for chunk in chunks])
        table = np.full((ends[-1], HEAD + self.parts * len(self.metrics)), np.nan)
        for chunk, end in zip(chunks, ends, strict=True):
            table[end - len(chunk) : end, : chunk.shape[1]] = chunk
        return table


def compressed(data: bytes, level: int = 3) -> str:
    return base64.b64encode(zlib.compress(data, level)).decode()


def expanded(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def usual_step(table: np.ndarray) -> float:
    """The time between a key's rows."""
    steps = _steps(table)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def _steps(table: np.ndarray) -> np.ndarray:
    """The time from the row before each bucket to its first, or 0 for a key's first bucket."""
    steps = table[:, FIRST] - np.roll(table[:, LAST], 1)
    return np.where(np.diff(table[:, KEY], prepend=-1) == 0, steps, 0.0)


def _bucket_starts(table: np.ndarray, room: int, places: Sequence[tuple[int, float]]) -> np.ndarray:
    """The lines at which the thinned table's buckets begin. There are at most `room`."""
    code = table[:, KEY].astype(int)
    edges = np.searchsorted(code, np.arange(code[-1] + 2))
    before = np.r_[0, table[:, COUNT].cumsum()]
    share = room / (len(edges) - 1)
    # Widths are powers of two, so thinning a thinned table joins whole buckets or leaves them be.
    widths = 2 ** np.ceil(np.log2(np.maximum(np.diff(before[edges]) / (EVEN_SHARE * share), 1)))
    is_start = np.diff((before[:-1] - before[edges[code]]) // widths[code], prepend=-1) != 0
    is_start[edges[:-1]] = True
    is_start |= edges[code + 1] - np.arange(len(table)) <= LATEST_SHARE * share
    spare = DETAIL_SHARE * room
    for own, time in places:
        first, end = edges[own : own + 2]
        at = first + np.searchsorted(table[first:end, LAST], time)
        near = is_start[max(first, at - DETAIL_ROWS) : min(end, at + DETAIL_ROWS + 1)]
        if (spare := spare - np.count_nonzero(~near)) < 0:
            break
        near[:] = True
    gaps = np.flatnonzero((table[:, GAP] > 0) & ~is_start)
    is_start[gaps[np.argsort(-_steps(table)[gaps], kind="stable")[: room - is_start.sum()]]] = True
    return np.flatnonzero(is_start)


def _merged(table: np.ndarray, starts: np.ndarray, parts: int) -> np.ndarray:
    merged = table[starts]
    sums: list[Any] = [COUNT, ALARMS]
    lowest: list[Any] = [slice(HEAD + part, None, parts) for part in range(MIN, parts, 2)]
    highest: list[Any] = [slice(HEAD + part, None, parts) for part in range(MAX, parts, 2)]
    for join, groups in (np.add, sums), (np.fmin, lowest), (np.fmax, [LAST, SCORE, *highest]):
        for columns in groups:
            merged[:, columns] = join.reduceat(table[:, columns], starts)
    return merged


def _level_bits(values: np.ndarray) -> int:
    """How many bits more it takes to see the changes of a metric that lies far from zero."""
    values = values[np.isfinite(values)]
    steps = np.abs(np.diff(values))
    if not steps.any():
        return 52 if len(values) else 0
    ratio = np.median(np.abs(values)) / np.median(steps[steps > 0])
    return max(0, int(np.log2(max(ratio, 1))) - VARYING_BITS)


def _to_bits(values: np.ndarray, bits: int) -> np.ndarray:
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.round(np.ldexp(mantissa, bits)), exponent - bits)
