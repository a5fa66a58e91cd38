"""The source that reads a server's history and then polls it. Times here are Unix milliseconds."""

from __future__ import annotations

import math
import time
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from evostream.io.base import Messages, Position, Samples, Source
from evostream.io.errors import InputError, UsageError, visible
from evostream.io.http import File, Server, ServerError
from evostream.io.parsing.stamps import STAMP, read_date, read_span
from evostream.io.promql import NO_SERIES, QueryError, Series, labels_of, query_range
from evostream.io.rows import Rows, Table
from evostream.limits import MAX_MAGNITUDE

# A little longer than Prometheus's own limit on a query, so that its message arrives.
REPLY_SECONDS = 130
# Prometheus refuses a range of more than 11,000 steps.
MOST_STEPS = 10_000
# The points to ask for at once. This many take about 200 MB on their way to the model.
RANGE_POINTS = 1_000_000
# An answer that is empty, partial or refused is asked for again for this many delays, or steps if longer.
PATIENCE = 5
# The pause after a failed poll doubles from the first of these to the second.
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 30.0

Span = str | timedelta
Moment = str | timedelta | date


class PrometheusSource(Source):
    """Each query is a feature, and series with the same labels are one key.

    A row is asked for `delay` after its time, so that late samples are in it. `since` and `until` are dates,
    or spans before now. With `until` there is no polling, and a span in `since` counts back from it.
    """

    kind = "prometheus"
    by = ("series",)

    def __init__(
        self,
        url: str,
        queries: Mapping[str, str],
        *,
        step: Span = "1m",
        since: Moment = "14d",
        until: Moment | None = None,
        delay: Span = "1m",
        max_series: int = 10_000,
        token_file: File = None,
        password_file: File = None,
        ca_file: File = None,
    ) -> None:
        self._server = Server(self.kind, url, REPLY_SECONDS, token_file, password_file, ca_file)
        if not queries or {"time", "series"} & queries.keys():
            raise UsageError("Give each query a name other than time and series, as in 'load=node_load1'.")
        self.name = self._server.name
        self.declared_features = tuple(queries)
        self.is_backtest = until is not None
        self._queries = dict(queries)
        self._step, self._delay = _span(step, "--step"), _span(delay, "--delay")
        if self._step <= 0:
            raise UsageError("--step must be a time above 0, such as 1m.")
        self._patience = PATIENCE * max(self._step, self._delay)
        self._max_series = max_series
        end = _now() if until is None else _moment(until, _now(), "--until")
        self._since, self._history_end = _moment(since, end, "--since"), min(end, _now() - self._delay)
        if self._since > min(end, _now()):
            raise UsageError("--since must come before --until, and before now.")
        self._table = Table(self.name, "parquet")
        self.open(None, Messages())

    def open(
        self,
        position: Position,
        messages: Messages,
        known: Sequence[Hashable] = (),
        *,
        saves: bool = False,
        resume: bool = True,
    ) -> None:
        saved = position if position and resume else {}
        self._messages = messages
        self._position: dict[str, Any] = {"last": self._since - 1, "is_live": False, "key": None} | saved
        self._coming: dict[int, dict[str, Any]] = {}  # the position after each batch that is under way
        self.is_continued = bool(saved)
        self._first = self._position["last"]
        self._answers_since = _now()
        self._rows = 0
        self._most_steps, self._series_count = MOST_STEPS, 0
        self._label_names: dict[str, frozenset[str]] = {}  # of the queries that have given a series
        self._waiting_since: dict[str, int] = {}  # by query, for a whole answer
        self._said: set[str] = set()
        for name, query in saved.get("queries", {}).items():
            if self._queries.get(name, query) != query:
                messages.warn(
                    f"The query {name} has changed, and is judged by what was learned of the old one. "
                    "If its values differ, give it a new name."
                )

    def __iter__(self) -> Iterator[Samples]:
        has_begun, pause, at = False, 0.0, dict(self._position)
        while True:
            is_history = self.is_backtest or not at["is_live"]
            end = self._history_end if is_history else _now() - self._delay
            stamps = range(at["last"] - at["last"] % self._step + self._step, end + 1, self._step)
            if not stamps and is_history and has_begun:
                self._end_history()
                if self.is_backtest:
                    return
                at["is_live"] = True
                yield self._samples(range(0), {}, at)
                continue
            try:
                if not has_begun:
                    self._probe(end)
                    has_begun = True
                found = self._fetch(stamps) if stamps else None
            except ServerError as error:
                if self.is_backtest or not (has_begun or self.is_continued):
                    raise InputError(str(error)) from None
                if not pause:
                    self._messages.warn(f"{error} Trying again, and the gap will be filled.")
                pause = min(max(2 * pause, FIRST_PAUSE), LONGEST_PAUSE)
                yield self._samples(range(0), {}, at)
                time.sleep(pause)
                continue
            if pause:
                self._messages.tell(f"{self.name} answers again.")
                self._answers_since = _now()
            pause = 0.0
            if found:
                yield self._samples(*found, at)
            if not is_history and (not found or at["last"] < found[0][-1] or at["last"] == stamps[-1]):
                time.sleep((self._step - (_now() - self._delay) % self._step) / 1000)

    def advance(self, samples: Samples) -> None:
        self._position = self._coming.pop(id(samples), self._position)

    def position(self) -> Position:
        return self._position | {"queries": self._queries}

    @property
    def failures(self) -> int:  # type: ignore[override]
        return self._server.failures

    @property
    def share_read(self) -> float | None:
        if not self.is_backtest:
            return None
        return min(
            1.0, float((self._position["last"] - self._first) / max(1, self._history_end - self._first))
        )

    def labels(self, key: Any) -> dict[str, str]:
        return labels_of(key)

    def _probe(self, end: int) -> None:
        """One step shows a bad query at once, and how many series there are."""
        for name, query in self._queries.items():
            try:
                series = query_range(self._server, query, range(end, end + 1, self._step), self._max_series)
            except QueryError as error:
                raise UsageError(f"The query {name} failed. {error}") from None
            self._series_count += len(series.keys)
        start = datetime.fromtimestamp((self._position["last"] + 1) // 1000, UTC)
        self._messages.tell(
            f"Reading {self._series_count:,} series of {self.name} from {start:%Y-%m-%d %H:%M}Z."
        )

    def _fetch(self, stamps: range) -> tuple[range, dict[str, Series]]:
        """The first of the stamps, as many as the server and our memory allow, and each query's answer."""
        # Until a series has been seen, there may be any number of them.
        stamps = stamps[: max(1, min(self._most_steps, RANGE_POINTS // (self._series_count or 500)))]
        while True:
            try:
                found = {name: self._ask(name, stamps) for name in self._queries}
                break
            except QueryError:
                if len(stamps) == 1:
                    raise
                stamps = stamps[: len(stamps) // 2]
                self._most_steps = len(stamps)
        self._most_steps = min(MOST_STEPS, math.ceil(1.1 * self._most_steps))
        self._series_count = sum(len(series.keys) for series in found.values())
        return stamps, found

    def _ask(self, name: str, stamps: range) -> Series:
        try:
            series = query_range(self._server, self._queries[name], stamps, self._max_series)
        except QueryError as error:
            if len(stamps) > 1 or self._waits_for(name):
                raise QueryError(f"The query {name} failed. {error}") from None
            self._say(f"The query {name} still fails, so its values count as missing. {error}")
            return NO_SERIES
        warnings = visible("; ".join(series.warnings))[:300]
        if not series.is_partial:
            self._waiting_since.pop(name, None)
        elif self._waits_for(name):
            self._server.failures += 1
            raise ServerError(
                f"{self.name} gave a partial answer to {name} ({warnings or 'a store is down'})."
            )
        else:
            self._say(f"The answers to {name} are still partial, and are now used as they are.")
        if warnings and not series.is_partial:
            self._say(f"The query {name}: {warnings}")
        if series.keys and name not in self._label_names:
            names = self._label_names[name] = frozenset(labels_of(series.keys[0]))
            if (first := next(iter(self._label_names))) != name and self._label_names[first] != names:
                self._say(
                    f"The series of {name} have other labels than those of {first}, so they are watched "
                    "apart. To join them, give both the same, as sum by (instance) (...) does."
                )
        return series

    def _waits_for(self, name: str) -> bool:
        return self.is_backtest or _now() - self._waiting_since.setdefault(name, _now()) < self._patience

    def _say(self, warning: str) -> None:
        """Once, though each poll meets the same."""
        if warning[:60] not in self._said:
            self._said.add(warning[:60])
            self._messages.warn(warning)

    def _end_history(self) -> None:
        if self.is_continued and self._position["last"] == self._first:
            return
        empty = [name for name in self._queries if name not in self._label_names]
        cure = "Check it, and --since, in the server's own page of graphs."
        if self.is_backtest and len(empty) == len(self._queries):
            raise InputError(f"The query {empty[0]} gave no series between --since and --until. {cure}")
        for name in empty:
            self._messages.warn(f"The query {name} has given no series so far. {cure}")
        if not self.is_backtest:
            self._messages.tell(f"The history is learned. Polling every {self._step / 1000:g} s.")

    def _samples(self, stamps: range, found: Mapping[str, Series], at: dict[str, Any]) -> Samples:
        """A row for each key at each step at which it has a point. Moves `at` past them."""
        is_history = self.is_backtest or not at["is_live"]
        keys = sorted({key for series in found.values() for key in series.keys})
        steps, places, values = _joined(stamps, keys, [found.get(name, NO_SERIES) for name in self._queries])
        if (is_too_large := np.abs(values) > MAX_MAGNITUDE).any():
            name = list(self._queries)[is_too_large.any(axis=0).argmax()]
            self._say(f"The query {name} gives infinite values, which count as missing.")
            values[is_too_large] = np.nan
        done = int(steps[-1]) + 1 if len(steps) else 0
        if len(steps):
            at["key"] = keys[places[-1]]
        # Steps that have nothing at all may yet be filled, as when a server catches up after an outage.
        overdue = len(stamps) if is_history else bisect_left(stamps, _now() - self._delay - self._patience)
        if not (is_history or len(steps)) and at["key"] is not None:
            # A fleet knows the time only from its rows, and must see that all its keys have fallen silent.
            # A gap from before the server came back is the server's, and no fault of theirs.
            keys, steps = [at["key"]], np.arange(bisect_left(stamps, self._answers_since), overdue)
            places, values = np.zeros(len(steps), int), np.full((len(steps), len(self._queries)), np.nan)
        if done := max(done, overdue):
            at["last"] = stamps[done - 1]
        times = (stamps.start + steps * stamps.step).astype("datetime64[ms]").astype(STAMP)
        columns = [pa.array(times, pa.timestamp("us", "UTC")), pa.array(keys, pa.string()).take(places)]
        columns += [pa.array(column, from_pandas=True) for column in values.T]
        data = pa.record_batch(columns, ["time", *self.by, *self._queries])
        first, self._rows = self._rows + 1, self._rows + len(steps)
        samples = Samples(
            Rows(self._table, data, np.arange(first, self._rows + 1)),
            usable=np.ones(len(steps), bool),
            features=tuple(self._queries),
            values=values,
            keys=np.array(keys, object)[places],
            stamps=times,
            has_zones=True,
            is_history=is_history,
        )
        self._coming[id(samples)] = dict(at)
        return samples


def _joined(
    stamps: range, keys: list[str], answers: list[Series]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The step and the key's place of each row, in order of time, and its value under each query."""
    place_of = {key: place for place, key in enumerate(keys)}
    codes, points = [], []
    for series in answers:
        steps = (series.stamps - stamps.start + stamps.step // 2) // stamps.step
        places = np.array([place_of[key] for key in series.keys], int)[series.places]
        is_asked = (steps >= 0) & (steps < len(stamps))
        codes.append((steps * len(keys) + places)[is_asked])
        points.append(series.values[is_asked])
    has_row = np.zeros(len(stamps) * len(keys), bool)
    has_row[np.concatenate(codes)] = True
    rows = np.flatnonzero(has_row)
    values = np.full((len(rows), len(answers)), np.nan)
    for column, (code, point) in enumerate(zip(codes, points, strict=True)):
        values[code if len(rows) == len(has_row) else np.searchsorted(rows, code), column] = point
    return *np.divmod(rows, max(1, len(keys))), values


def _now() -> int:
    return int(time.time() * 1000)


def _span(value: Span, flag: str) -> int:
    if (span := read_span("0s" if value == "0" else value)) is None:
        raise UsageError(f"Give {flag} a time with a unit, such as 30s, 5m or 14d, not {value!r}.")
    return span // timedelta(milliseconds=1)


def _moment(value: Moment, now: int, flag: str) -> int:
    """A date, which is in UTC if it has no zone, or a span before now."""
    if value == "now":
        return now
    if value == "0" or read_span(value) is not None:
        return max(0, now - _span(value, flag))  # type: ignore[arg-type]
    if (moment := read_date(str(value))) is None:
        raise UsageError(
            f"Give {flag} a span such as 14d, or a date such as 2025-03-17T10:00Z, not {value!r}."
        )
    return max(0, int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
