"""The log of a run: a sink that keeps what the report and the pictures draw."""

from __future__ import annotations

import heapq
import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from evostream.io.sink import Answers, Sink
from evostream.models.monitor_answers import Band, Incident
from evostream.models.protocol import BLANK, Batch, Result, members
from evostream.models.tables import Columns
from evostream.report import batches
from evostream.report import history as columns
from evostream.report.history import History, Metric, Moment, compressed, expanded
from evostream.report.incidents import Anomaly, KeyedIncident, Reason, alarm_reasons, runs_of, worst_first
from evostream.report.times import ROWS, TimeAxis

# Of each, the worst are kept. One event on a whole fleet must not push out all the others.
MOST_INCIDENTS, MOST_ALARMS = 5000, 1000
# The history is thinned to this many numbers whenever it has twice as many, which take 48 MB.
MEMORY_SIZE = 3_000_000
# A page and a checkpoint get this many, of that many metrics. With the chart library and the incidents,
# those bytes keep a page under 10 MB.
SAVED_SIZE, SAVED_METRICS, SAVED_BYTES = 2_000_000, 100, 6_500_000
# With more features than this, hardly any rows would fit.
MOST_FEATURES = 1000
RECENT_ROWS, LISTED_ANOMALIES = 2000, 20
STATE_VERSION = 1


class RunLog(Sink):
    """The incidents, readings and scores of a run, in bounded memory however long the run is.

    Give it to `evostream.run` as a sink, or give it each batch with `add`. Then give it to `write_report`,
    or to the pictures of `evostream.plot`.

    Attributes
    ----------
    rows, alarms
        How many have been added.

    Examples
    --------
    >>> from evostream import MultivariateGaussianAnomaly
    >>> X = np.random.default_rng(0).normal(50, 3, size=(3000, 2))
    >>> X[2500:2520, 1] = 90
    >>> detector, log = MultivariateGaussianAnomaly(), RunLog()
    >>> log.add(detector, X, range(3000), detector.explain_many(X))
    >>> worst = log.incidents[0]
    >>> worst.start, worst.reasons[0].feature, round(worst.reasons[0].mean, -1)
    (2500.0, 1, 50.0)

    """

    name = "log"
    needs_reasons = True

    def __init__(self) -> None:
        self.rows = self.alarms = 0
        self.model: Any = None
        self.axis = TimeAxis()
        self.history = History(has_bands=False)
        self._lines = 0  # the rows that a run has read, with those that the model could not use
        self._incidents: dict[tuple[Hashable, int, float], KeyedIncident] = {}
        self._alarms: list[Anomaly] = []  # the worst first
        self._counts: Counter[Hashable] = Counter()  # with no stamps, each monitor's number for its next row

    def add(
        self, detector: Any, columns: Any, rows: Any, result: Any, *, t: Any = None, keys: Any = None
    ) -> None:
        """Note a batch, straight after the model has answered it.

        Parameters
        ----------
        detector
            The detector, monitor or `PerKey` that gave the result.
        columns
            The table that it was given.
        rows
            The numbers by which to call a detector's rows, such as their lines in a file. None counts them
            from 0. A monitor numbers its rows itself.
        result
            A monitor's from `process_many`, or a detector's from `explain_many`. A detector's
            `process_many` gives no reasons, so its alarms are listed without any.
        t, keys
            Each row's stamp and key, unless they are the table's columns under `time_key` and `by`.

        Examples
        --------
        >>> from evostream import Monitor
        >>> X = np.random.default_rng(0).normal(size=(2000, 3))
        >>> X[1500:1600, 2] = np.nan
        >>> monitor, log, t = Monitor(), RunLog(), 60.0 * np.arange(2000)
        >>> log.add(monitor, Columns("abc", X), None, monitor.process_many(Columns("abc", X), t), t=t)
        >>> log.incidents[0].kind
        'missing'

        """
        if "score" not in getattr(detector, "answers", ()):
            kind = type(detector).__name__
            raise TypeError(f"A log takes the detector, monitor or fleet that gave the result, not {kind}.")
        self._add(detector, Batch(columns, t, keys=keys), batches.as_result(detector, result), rows)

    @property
    def incidents(self) -> list[KeyedIncident]:
        """Open ones, then the worst, each with `key`, `start`, `end`, `peak`, `reasons` and `sentence`.

        A monitor's own record is under `incident`. A detector's alarms are one until 50 rows pass with none.
        """
        return worst_first(runs_of(self._alarms)) if self._alarms else self.listed()

    @property
    def anomalies(self) -> list[Anomaly]:
        """A detector's 20 worst alarms, each with its `row`, `score`, `cluster` and `reasons`."""
        return self._alarms[:LISTED_ANOMALIES]

    def recent(self, key: Hashable = None) -> tuple[Columns, np.ndarray]:
        """The numeric features of the last rows, in a fleet those of one key, and which raised an alarm."""
        table = self.history.of(key)
        table = table[table[:, columns.COUNT] == 1][-RECENT_ROWS:]
        latest = {metric.feature: at for metric, at in self.history.metrics.items() if not metric.is_rate}
        values = table[:, columns.HEAD :: self.history.parts][:, list(latest.values())]
        return Columns(tuple(latest), values), table[:, columns.ALARMS] > 0

    def open(self, model: Any, state: Any) -> None:
        self._bind(model)
        if state is None or state.get("version") != STATE_VERSION:
            return
        saved = _tuples(json.loads(expanded(state["lists"])))
        self.rows, self.alarms, self._lines, axis, keys, metrics, incidents, alarms = saved
        self.axis = TimeAxis(*axis)
        self.history.restore(keys, (Metric(*metric) for metric in metrics), state["readings"])
        for key, fields in incidents:
            one = Incident(*fields)
            bands = {name: Band(*band) for name, band in one.expected}  # type: ignore[has-type,misc]
            one = one._replace(reasons=dict(one.reasons), seen=dict(one.seen), expected=bands)
            self._note(KeyedIncident(key, one))
        for alarm in map(Anomaly._make, alarms):
            self._alarms.append(alarm._replace(reasons=list(map(Reason._make, alarm.reasons))))

    def write(self, answers: Answers) -> None:
        usable, read = answers.samples.usable, answers.samples.rows
        if answers.batch is not None:
            rows = np.flatnonzero(usable)

            def place(row: int) -> str:
                return "" if read.table.path is None else read.table.place(read.lines[rows[row]])

            self._add(self.model, answers.batch, answers.result, self._lines + 1 + rows, place)
            self.axis = self.axis._replace(is_utc=self.axis.is_utc or answers.samples.has_zones)
        self._lines += len(usable)
        # Time alone opens an incident for a host that is silent, with no row and so with no result.
        for event in answers.events if self.rows else ():
            self._note(KeyedIncident.on(self.axis, event.key, event.incident))

    def state(self) -> Any:
        history, readings, _ = self.packed()
        incidents = [
            (key, [list(field.items()) if isinstance(field, dict) else field for field in incident])
            for key, incident, *_ in self._incidents.values()
        ]
        counts = self.rows, self.alarms, self._lines
        lists = *counts, self.axis, list(history.keys), list(history.metrics), incidents, self._alarms
        text = json.dumps(lists, default=lambda value: value.item())
        return {"version": STATE_VERSION, "lists": compressed(text.encode()), "readings": readings}

    def listed(self) -> list[KeyedIncident]:
        """A monitor's incidents as they stand now, or each of a detector's alarms. The worst come first."""
        if self.model is not None and "incident" in self.model.answers:
            self._consult_monitors()
        return self._listed()

    def span(self, incidents: Iterable[KeyedIncident], key: Hashable = None) -> tuple[float, float] | None:
        """The first and the last time of these incidents and of the rows, of all keys or one."""
        table = self.history.table if key is None else self.history.of(key)
        times = [time for _, time in _moments(incidents)]
        times += [table[:, columns.FIRST].min(), table[:, columns.LAST].max()] if len(table) else []
        return (float(min(times)), float(max(times))) if times else None

    def packed(self, key: Hashable = None) -> tuple[History, str, list[int]]:
        """The history as a page or a checkpoint has it, of all keys or one, with what its `packed` gives."""
        listed, size = self._listed(), SAVED_SIZE
        whole = self.history if key is None else self.history.only(key)
        metrics = most_blamed(whole.metrics, listed)[:SAVED_METRICS]
        while True:
            history = whole.thinned(size, _moments(listed), metrics)
            readings, digits = history.packed()
            if len(readings) <= SAVED_BYTES:
                return history, readings, digits
            size = history.size * 2 // 3

    def _bind(self, model: Any) -> None:
        if self.model is None:
            self.history = History(has_bands="incident" in model.answers)
        elif (model.answers, hasattr(model, "by")) != (self.model.answers, hasattr(self.model, "by")):
            raise TypeError("This log is of another kind of model. Make a RunLog for each run.")
        self.model = model

    def _add(
        self,
        model: Any,
        batch: Batch,
        result: Result,
        rows: Any,
        place: Callable[[int], str] = lambda row: "",
    ) -> None:
        table, t, keys = batches.read(model, batch)
        n = len(keys)
        answers = {
            name: batches.one_for_each(f"result.{name}", result.columns.get(name, [BLANK[name]] * n), n)
            for name in ("cluster", "score", "anomaly")
        }
        numbers = self.rows + np.arange(n) if rows is None else batches.one_for_each("rows", rows, n)
        if not n:
            return
        if self.rows and (t is None) != (self.axis.kind == ROWS):
            raise ValueError("Only some batches of this log have stamps. Give t with all, or with none.")
        axis = self.axis if self.rows or t is None else TimeAxis.of(t[0])
        times = numbers if t is None else axis.times(t, n)
        self._bind(model)
        self.axis = axis
        if "incident" in model.answers:
            times = self._monitors_numbers(keys) if t is None else times
            metrics, readings = batches.judged(model, result)
            for change in result.changes:
                self._note(KeyedIncident.on(axis, change.key, change.incident))
        else:
            metrics = [Metric(feature) for feature in model.features[:MOST_FEATURES]]
            readings = table.numbers(model.features[:MOST_FEATURES])[:, :, None].repeat(2, axis=2)
            self._note_alarms(table, answers, result.reasons, numbers, keys, times, place)
        head = {columns.SCORE: "score", columns.ALARMS: "anomaly", columns.CLUSTER: "cluster"}
        self.history.add(
            keys, {columns.FIRST: times} | {at: answers[name] for at, name in head.items()}, metrics, readings
        )
        self.rows, self.alarms = self.rows + n, self.alarms + int(answers["anomaly"].sum())
        if self.history.size > 2 * MEMORY_SIZE:
            self.history = self.history.thinned(MEMORY_SIZE, _moments(self._listed()))
            self._counts.clear()

    def _member(self, key: Hashable) -> Any:
        """The key's model, or None if a fleet has retired it."""
        if not hasattr(self.model, "by"):
            return self.model
        with suppress(KeyError):
            return self.model[key]
        return None

    def _monitors_numbers(self, keys: Sequence[Hashable]) -> np.ndarray:
        """With no stamps, a monitor dates its incidents by its own count of rows."""
        if not self._counts:
            self._counts.update({key: monitor.n_rows for key, monitor in members(self.model)})
            self._counts -= Counter(keys)
        numbers = np.empty(len(keys))
        for row, key in enumerate(keys):
            numbers[row] = self._counts[key]
            self._counts[key] += 1
        return numbers

    def _note(self, one: KeyedIncident) -> None:
        # A key that was retired and came back counts its ids from 0 again.
        self._incidents[one.key, one.incident.id, one.start] = one
        if len(self._incidents) > 2 * MOST_INCIDENTS:
            kept = worst_first(self._incidents.values())[:MOST_INCIDENTS]
            self._incidents = {(one.key, one.incident.id, one.start): one for one in kept}

    def _note_alarms(
        self, table: batches.Table, answers: dict[str, np.ndarray], reasons: Mapping[int, Any], *about: Any
    ) -> None:
        numbers, keys, times, place = about
        score, least = answers["score"], self._alarms[-1].score if len(self._alarms) == MOST_ALARMS else -1
        alarms = np.flatnonzero(answers["anomaly"] & (score > least)).tolist()
        found = []
        for row in heapq.nlargest(MOST_ALARMS, alarms, key=score.__getitem__):
            shares = reasons.get(row)
            why, factor = (alarm_reasons(shares, table, row), shares.verdict_factor) if shares else ([], 1.0)
            facts = int(numbers[row]), float(score[row]), int(answers["cluster"][row])
            found.append(Anomaly(*facts, why, keys[row], float(times[row]), place(row), factor))
        if found:
            self._alarms = heapq.nlargest(MOST_ALARMS, self._alarms + found, key=lambda alarm: alarm.score)

    def _consult_monitors(self) -> None:
        """Open incidents have gone on since they were announced, and the log may have missed some rows."""
        keys = {one.key for one in self._incidents.values() if one.end is None}
        is_whole = self.rows and self.rows == self.model.n_samples
        monitors = [(key, self._member(key)) for key in keys] if is_whole else members(self.model)
        self._incidents = {place: one for place, one in self._incidents.items() if one.end is not None}
        for key, monitor in monitors:
            for incident in getattr(monitor, "incidents", ()):
                if not self.rows and not isinstance(incident.start, int):
                    self.axis = TimeAxis.of(incident.start)
                self._note(KeyedIncident.on(self.axis, key, incident))

    def _listed(self) -> list[KeyedIncident]:
        return worst_first(self._incidents.values()) + [alarm.as_incident() for alarm in self._alarms]


def require_log(log: Any) -> RunLog:
    if not isinstance(log, RunLog):
        raise TypeError(f"log must be a RunLog, not {type(log).__name__}. Give results to RunLog.add first.")
    return log


def most_blamed(metrics: Iterable[Metric], incidents: Iterable[KeyedIncident]) -> list[Metric]:
    blame: Counter[Hashable] = Counter()
    for one in incidents:
        blame.update(one.incident.reasons)
    return sorted(metrics, key=lambda metric: -blame[metric.feature])


def _moments(incidents: Iterable[KeyedIncident]) -> list[Moment]:
    return [(one.key, time) for one in incidents for time in (one.start, one.end) if time is not None]


def _tuples(value: Any) -> Any:
    """JSON turns tuples into lists, but keys and features must be hashable."""
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
