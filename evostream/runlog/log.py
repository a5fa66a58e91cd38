"""The log of a run."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evostream import Columns, Monitor, MultivariateGaussianAnomaly, PerKey
from evostream.runlog.batches import Hindsight, explanations, one_for_each, split_off
from evostream.runlog.findings import Finding, Reason, alarm_reasons, worst_first
from evostream.runlog.series import Rows, Series, take_record
from evostream.runlog.times import ROWS, TimeAxis

# As many as anyone reads through: the worst alarms, and the incidents that keep their rows for a chart.
TOP_ANOMALIES = CHARTED_INCIDENTS = 20
# The incidents that are kept in words.
LISTED_INCIDENTS = 200
# About one stretch for every pixel or two across a picture. A fleet has many, smaller pictures.
STRETCHES, KEY_STRETCHES = 800, 128
# Enough rows to show the clusters' shapes, and for wide rows only as many as 16 MB hold.
RECENT_ROWS, RECENT_VALUES = 2000, 2_000_000
# Small batches wait until they make this many values or batches, since each key then costs its calls once.
WAITING_VALUES, WAITING_BATCHES = 1_000_000, 500


class Anomaly(NamedTuple):
    row: int
    score: float
    cluster: int
    reasons: list[Reason]


class RunLog:
    """The incidents, readings and scores of a run, in bounded memory however long it is.

    Give it each batch with `add`, and then give it to `write_report` or to the pictures of `evostream.plot`.

    Attributes
    ----------
    rows, alarms
        How many have been added.
    anomalies
        A detector's 20 worst alarms, each with its `row`, `score`, `cluster` and `reasons`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(50, 3, size=(3000, 2))
    >>> X[2500:2520, 1] = 90
    >>> detector, log = MultivariateGaussianAnomaly(), RunLog()
    >>> log.add(detector, X, range(3000), detector.explain_many(X))
    >>> worst = log.incidents[0]
    >>> worst.start, worst.reasons[0].feature, round(worst.reasons[0].mean, -1)
    (2500.0, 1, 50.0)

    """

    def __init__(self) -> None:
        self.rows = self.alarms = 0
        self.anomalies: list[Anomaly] = []
        self.axis = TimeAxis()
        self.columns: dict[Hashable, int] = {}  # the numeric features
        self._model: Any = None
        self._hindsight = Hindsight()
        self._waiting: list[tuple[Rows, list[Hashable]]] = []
        self._waiting_values = 0
        self._series: dict[Hashable, Series] = {}
        self._charted: list[Finding] = []
        self._recent: deque[tuple[tuple[Hashable, ...], np.ndarray, bool]] = deque()
        self._rng = np.random.default_rng(0)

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
            The numbers by which to call the rows, such as their lines in a file. None counts them from 0.
        result
            A monitor's from `process_many`, or a detector's from `explain_many`. With one from a lone
            detector's `process_many`, the log goes through the batch again on a copy to find the reasons.
        t, keys
            Each row's stamp and key, unless they are the table's columns under `time_key` and `by`.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(size=(2000, 3))
        >>> X[1500:1600, 2] = np.nan
        >>> monitor, log, t = Monitor(), RunLog(), 60.0 * np.arange(2000)
        >>> log.add(monitor, Columns("abc", X), None, monitor.process_many(Columns("abc", X), t), t=t)
        >>> log.incidents[0].sentence
        'c was missing'

        """
        model = _template_of(detector)
        if self.rows and _kind_of(detector) != _kind_of(self._model):
            raise TypeError("This log is of another kind of model. Make a RunLog for each run.")
        table, t, keys = _read(detector, columns, t, keys)
        n = len(table.values)
        result, reasons = result if type(result) is tuple and len(result) == 2 else (result, None)
        if not hasattr(result, "changes" if isinstance(model, Monitor) else "score"):
            raise TypeError(f"result must be what the model gave for the batch, not {type(result).__name__}.")
        numbers = self.rows + np.arange(n) if rows is None else one_for_each("rows", rows, n, np.int64)
        cluster = one_for_each("result.cluster", result.cluster, n, np.int64)
        score = one_for_each("result.score", result.score, n, float)
        anomaly = one_for_each("result.anomaly", result.anomaly, n, bool)
        if not n:
            return
        axis, times = self._times(t, numbers)
        notes = np.full(n, None)
        if isinstance(model, Monitor):
            notes = np.where(anomaly & (result.incident >= 0), result.incident, notes)
            for change in result.changes:
                notes[change.row] = change
        else:
            for row, found in self._reasons(detector, table, t, score, anomaly, reasons).items():
                notes[row] = found
        self._model, self.axis = detector, axis
        batch = Rows(numbers, times, score, anomaly, cluster, notes, *self._readings(table, result))
        if not isinstance(model, Monitor):
            self._keep_worst(batch)
        if not isinstance(detector, PerKey):
            self._keep_recent(table, anomaly)
        self.rows, self.alarms = self.rows + n, self.alarms + int(anomaly.sum())
        self._waiting.append((batch.at(slice(None)), keys))
        self._waiting_values += batch.values.size + batch.bands.size + n * len(batch)
        if self._waiting_values >= WAITING_VALUES or len(self._waiting) >= WAITING_BATCHES:
            self._settle()

    @property
    def series(self) -> dict[Hashable, Series]:
        """What is kept of each key. A run without keys has one, under None."""
        self._settle()
        for series in self._series.values():
            self._update_open_incident(series)
        return self._series

    @property
    def incidents(self) -> list[Finding]:
        """The worst 200, worst first, each with `key`, `start`, `end`, `peak`, `reasons` and `sentence`."""
        findings = [finding for series in self.series.values() for finding in series.findings]
        return worst_first(findings)[:LISTED_INCIDENTS]

    @property
    def explained_late(self) -> bool:
        """Whether some reasons had to come from a model that had already learned their rows."""
        return self._hindsight.was_late

    def recent(self) -> tuple[Columns, np.ndarray]:
        """The last rows of a run without keys, and which of them raised an alarm.

        Examples
        --------
        >>> X, detector, log = np.array([[40.0], [42.0]]), MultivariateGaussianAnomaly(), RunLog()
        >>> log.add(detector, X, range(2), detector.explain_many(X))
        >>> log.recent()[0].values.tolist()
        [[40.0], [42.0]]

        """
        layouts = dict.fromkeys(names for names, _, _ in self._recent)
        places = {name: at for at, name in enumerate(dict.fromkeys(n for names in layouts for n in names))}
        columns = {names: np.array([places[name] for name in names], int) for names in layouts}
        dtype = self._recent[-1][1].dtype if self._recent else float
        values = np.full((len(self._recent), len(places)), np.nan, dtype)
        for row, (names, sample, _) in zip(values, self._recent, strict=True):
            row[columns[names]] = sample
        return Columns(tuple(places), values), np.array([alarm for _, _, alarm in self._recent], bool)

    def _times(self, t: np.ndarray | None, numbers: np.ndarray) -> tuple[TimeAxis, np.ndarray]:
        if self.rows and (t is None) != (self.axis.kind == ROWS):
            raise ValueError("Only some batches of this log have stamps. Give t with all, or with none.")
        if t is None:
            return self.axis, numbers.astype(float)
        if t.dtype.kind in "US" or isinstance(t[0], str):
            raise TypeError(f"t must be numbers or datetimes, but it begins with {t[0]!r}. Parse it first.")
        axis = self.axis if self.rows else TimeAxis.of(t)
        return axis, axis.times(t)

    def _reasons(
        self, detector: Any, table: Columns, t: Any, score: np.ndarray, anomaly: np.ndarray, given: Any
    ) -> dict[int, list[Reason]]:
        alarms = np.flatnonzero(anomaly).tolist()
        if given is not None:
            explained = explanations(given)
        elif isinstance(detector, PerKey):
            raise TypeError("A log takes what explain_many gives for a fleet of detectors, not process_many.")
        else:
            explained = self._hindsight.explain(detector, table, t, score, alarms)
        return {
            row: alarm_reasons(
                *explained[row], dict(zip(table.names, table.values[row].tolist(), strict=True))
            )
            for row in alarms
        }

    def _readings(self, table: Columns, result: Any) -> tuple[np.ndarray, np.ndarray]:
        """The values and the bands, with the features in the log's order."""
        model, n = _template_of(self._model), len(table.values)
        categories = getattr(model.clusterer, "categorical", None) or ()
        numeric = [at for at, name in enumerate(table.names) if name not in categories]
        places = [self.columns.setdefault(table.names[at], len(self.columns)) for at in numeric]
        values = np.full((n, len(self.columns)), 0.0 if model.clusterer.absent == "zero" else np.nan)
        values[:, places] = table.values[:, numeric]
        if not isinstance(model, Monitor):
            return values, np.empty((n, 0, 3))
        bands = np.full((*values.shape, 3), np.nan)
        features = self._model.features
        known = [at for at, name in enumerate(features) if name in self.columns]
        bands[:, [self.columns[features[at]] for at in known]] = np.stack(result.expected, axis=2)[:, known]
        return values, bands

    def _keep_recent(self, table: Columns, anomaly: np.ndarray) -> None:
        room, names = min(RECENT_ROWS, RECENT_VALUES // max(len(table.names), 1)), tuple(table.names)
        # A copy, or a view of the last rows would keep the whole batch alive.
        last = zip(table.values[-room:].copy(), anomaly[-room:].tolist(), strict=True)
        self._recent.extend((names, sample, alarm) for sample, alarm in last)
        while len(self._recent) > room:
            self._recent.popleft()

    def _keep_worst(self, batch: Rows) -> None:
        alarms = batch.at(batch.anomaly)
        columns = alarms.number, alarms.score, alarms.cluster, alarms.notes
        found = [*self.anomalies, *map(Anomaly, *(column.tolist() for column in columns))]
        self.anomalies = heapq.nlargest(TOP_ANOMALIES, found, key=lambda anomaly: anomaly.score)

    def _settle(self) -> None:
        """Give each series its waiting rows."""
        if not self._waiting:
            return
        rows = Rows.joined([batch for batch, _ in self._waiting])
        groups: dict[Hashable, list[int]] = {}
        for row, key in enumerate(key for _, keys in self._waiting for key in keys):
            groups.setdefault(key, []).append(row)
        self._waiting, self._waiting_values = [], 0
        is_fleet, is_monitored = _kind_of(self._model)
        sizes = (KEY_STRETCHES, CHARTED_INCIDENTS) if is_fleet else (STRETCHES, LISTED_INCIDENTS)
        candidates = dict.fromkeys(self._charted)
        for key, own in groups.items():
            if key not in self._series:
                self._series[key] = Series(key, is_monitored, *sizes)
            series = self._series[key]
            series.add(rows.at(np.array(own)), self.columns, self._rng)
            candidates |= dict.fromkeys(f for f in series.findings if f.excerpt and f is not series.live)
        ranked = worst_first(list(candidates))
        self._charted = ranked[:CHARTED_INCIDENTS]
        for finding in ranked[CHARTED_INCIDENTS:]:
            finding.excerpt = None
        if is_fleet and self._model.max_keys is not None:
            self._forget_keys(len(self._series) - 2 * self._model.max_keys)

    def _forget_keys(self, count: int) -> None:
        """Of the keys that the fleet has retired, those with the slightest incidents go first."""
        if count > 0:
            retired = [series for key, series in self._series.items() if key not in self._model]
            for series in heapq.nsmallest(count, retired, key=lambda series: series.severity):
                del self._series[series.key]

    def _update_open_incident(self, series: Series) -> None:
        """Its kind sharpens as it goes on, and one that opened before the log began has no record yet."""
        is_fleet, is_monitored = _kind_of(self._model)
        finding = series.live
        if not is_monitored or finding is None or (is_fleet and series.key not in self._model):
            return
        for incident in (self._model[series.key] if is_fleet else self._model).incidents[-1:]:
            if finding.incident is None or finding.incident.id == incident.id:
                take_record(finding, incident)
                series.cut_excerpts(self.columns)


def _template_of(model: Any) -> Any:
    template = model.model if isinstance(model, PerKey) else model
    if not isinstance(template, MultivariateGaussianAnomaly | Monitor):
        raise TypeError(
            f"A log takes the detector, monitor or fleet that gave the result, not {type(template).__name__}."
        )
    return template


def _kind_of(model: Any) -> tuple[bool, bool]:
    """Whether it is a fleet, and whether of monitors."""
    return isinstance(model, PerKey), isinstance(_template_of(model), Monitor)


def _read(model: Any, X: Any, t: Any, keys: Any) -> tuple[Columns, np.ndarray | None, list[Hashable]]:
    """The features, and each row's stamp and key."""
    template = _template_of(model)
    reader = template if isinstance(template, Monitor) else template.clusterer
    X, stamps = split_off(X, [] if reader.time_key is None else [reader.time_key])
    t = stamps[0] if t is None and stamps else t
    if isinstance(model, PerKey):
        by: Sequence[Hashable] = model.by if isinstance(model.by, list | tuple) else [model.by]
        X, parts = split_off(X, by)
        if keys is None and len(parts) < len(by):
            raise ValueError(f"The table has no column {by[0]!r}. Give each row's key in keys=.")
        if keys is None:
            keys = parts[0] if len(by) == 1 else list(zip(*(part.tolist() for part in parts), strict=True))
        if isinstance(X, np.ndarray) and X.shape[1:] == (len(model.features),):
            X = Columns(model.features, X)
    elif keys is not None:
        raise TypeError(f"keys are for a PerKey, not for {type(model).__name__}.")
    table = reader.as_columns(X)
    n = len(table.values)
    keys = [None] * n if keys is None else keys.tolist() if hasattr(keys, "tolist") else list(keys)
    if len(keys) != n:
        raise ValueError(f"keys must have one value for each of the {n} rows, not {len(keys)}.")
    t = None if t is None else one_for_each("t", np.full(n, t) if np.ndim(t) == 0 else t, n)
    return table, t, [tuple(key) if isinstance(key, list) else key for key in keys]


def require_log(log: Any) -> RunLog:
    if not isinstance(log, RunLog):
        raise TypeError(f"log must be a RunLog, not {type(log).__name__}. Give results to RunLog.add first.")
    return log
