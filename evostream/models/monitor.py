"""The monitor."""

from __future__ import annotations

import copy
import itertools
import math
import os
import threading
from collections.abc import Collection, Hashable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np
from river import base

from evostream import store
from evostream.models import clock, monitor_file, monitor_settings
from evostream.models.categories import column_names
from evostream.models.clock import UNSTAMPED
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.features import Coder, Sample, numbers_in
from evostream.models.monitor_answers import Band, Change, Incident, Verdict, Verdicts
from evostream.models.monitor_modes import Modes
from evostream.models.monitor_settings import Duration, Settings
from evostream.models.monitor_stream import Answers, Clock, Stream
from evostream.models.protocol import BLANK, Batch, KeyedChange, Result
from evostream.models.tables import Columns, Table, read_batch, require_known, with_typed_categories
from evostream.monitor.step import FOLLOW, JUDGE, LEARN


class Monitor(base.AnomalyDetector):
    """Watches ordered readings, and reports each fault as one incident.

    Each metric has a forecast, which knows its daily, weekly and other cycles, and a band around it, which
    is learned from how far the metric usually strays. An incident opens when a metric leaves its band, or
    stops changing or arriving. Metrics that fail together share an incident, and several can be open at
    once. A fault is not learned, unless it keeps a schedule, comes very often, or lasts for `accept_after`.

    `sensitivity`, `direction`, `min_change`, `min_duration` and `accept_after` may be assigned at any time.

    Parameters
    ----------
    sensitivity
        Higher finds more faults and pages more often. 0.5 to 2 is the useful range.
    direction
        Which way a metric must leave its band to page: "up", "down" or "both". This and the next two take
        one value for all metrics, or a dict with values for some.
    min_change
        How far from its usual value a metric must be to page, in its own units.
    min_duration
        How long a fault must last to page: a timedelta or a number of rows.
    accept_after
        How long a change must last to become the new normal: a timedelta or a number of rows. A metric
        that is about zero, stuck or missing is never accepted.
    season
        The cycles to look for: "auto" for the day, the week and any other clear period, None, or up to
        four timedeltas. Each metric uses those that help to predict it.
    time_key
        The key or column that holds the time stamp, for pipelines, which do not pass `t` on.
    categorical
        The features that hold text or codes. A category that is unseen or very rare opens an incident.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> monitor = Monitor()
    >>> for minute in range(3000):
    ...     disk = rng.normal(19 if 2500 <= minute < 2540 else 7, 1)
    ...     verdict = monitor.process_one({"cpu": rng.normal(40, 1), "disk": disk}, t=60 * minute)
    >>> [(incident.start / 60, incident.kind, incident.reasons) for incident in monitor.incidents]
    [(2500.0, 'shift', {'disk': 1.0})]

    """

    answers = tuple(BLANK)

    def __init__(
        self,
        *,
        sensitivity: float = 1.0,
        direction: str | Mapping[Any, str] = "both",
        min_change: float | Mapping[Any, float] = 0,
        min_duration: Duration | Mapping[Any, Duration] = 0,
        accept_after: Duration = timedelta(days=1),
        season: str | timedelta | Sequence[timedelta] | None = "auto",
        time_key: Hashable | None = None,
        categorical: Sequence[Hashable] | None = None,
    ) -> None:
        if not isinstance(time_key, Hashable):
            raise TypeError(f"time_key must be one key of a sample, not {time_key!r}.")
        self._lock = threading.RLock()
        self._stream = Stream(column_names(categorical, time_key), monitor_settings.periods_of(season))
        self.sensitivity = sensitivity
        self.direction = direction
        self.min_change = min_change
        self.min_duration = min_duration
        self.accept_after = accept_after
        self.season = season
        self.time_key = time_key
        self.categorical = categorical
        self._modes = Modes()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("season", "time_key", "categorical") and hasattr(self, "_modes"):
            raise AttributeError(f"{name} is fixed when the monitor is made. Use clone({{{name!r}: ...}}).")
        if name in Settings._fields:
            with self._lock:
                self._stream.apply(self._stream.settings.with_value(name, value))
        super().__setattr__(name, value)

    @property
    def _mutable_attributes(self) -> set[str]:
        return set(Settings._fields)

    def _unit_test_skips(self) -> set[str]:
        return {"check_init_default_params_are_not_mutable"}  # a timedelta is immutable, but not on its list

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return copy.deepcopy(self.__dict__ | {"_lock": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    def process_one(self, x: Sample, t: Any = None, learn: bool = True) -> Verdict:
        """Judge a row, follow its incident, and learn it.

        Parameters
        ----------
        x
            The readings. None, NaN and absent keys are missing.
        t
            Its stamp: a datetime, seconds, or Unix milli-, micro- or nanoseconds. With no stamps, each row
            counts as five minutes.
        learn
            False holds what is normal fixed, while the recent context and the incidents go on.

        Examples
        --------
        >>> monitor = Monitor()
        >>> for second in range(1000):
        ...     verdict = monitor.process_one({"volts": 230 + second * 7 % 5}, t=second)
        >>> verdict = monitor.process_one({"volts": 180}, t=1000)
        >>> verdict.anomaly, verdict.incident, verdict.reasons, round(verdict.expected["volts"].usual)
        (True, 0, {'volts': 1.0}, 230)

        """
        with self._lock:
            cluster, answers = self._one(x, t, LEARN if learn else FOLLOW, label=True)
            names, order = self.features, self._stream.columns()
            reasons = self._stream.reasons(answers.blame[0]) if answers.anomaly[0] else {}
        *bounds, judged, _ = answers.bands[:, 0, order].tolist()
        return Verdict(
            score=answers.score.item(),
            anomaly=answers.anomaly.item(),
            incident=answers.incident.item(),
            cluster=cluster,
            expected=dict(zip(names, map(Band, *bounds), strict=True)),
            reasons=reasons,
            changes=answers.changes,
            values=dict(zip(names, judged, strict=True)),
        )

    def process_many(self, X: Any, t: Any = None, learn: bool = True, muted: Any = False) -> Verdicts:
        """`process_one` for each row in turn. If any row is refused, none is processed.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        t
            A stamp for each row.
        learn
            As for `process_one`.
        muted
            Whether the rows are in a maintenance window: one value, or one for each row. Such rows get
            answers, but open no incident and are not learned.

        Examples
        --------
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(2000, 3))
        >>> X[1500:1600, 2] = np.nan
        >>> verdicts = Monitor().process_many(X)
        >>> [(one.start, one.end, one.kind) for _, _, one in verdicts.changes]
        [(1500, None, 'missing'), (1500, 1600, 'missing')]
        >>> verdicts.expected.high.shape
        (2000, 3)

        """
        result = self.process(Batch(X, t, muted=muted), learn, (*self.answers, "expected"))
        return Verdicts(
            **result.columns,
            expected=result.expected,
            changes=[Change(*change[:3]) for change in result.changes],
            values=result.values,
            rates=result.rates,
        )

    def process(self, batch: Batch, learn: bool = True, want: Collection[str] | None = None) -> Result:
        """For the package's own use: see `evostream.models.protocol`."""
        want = self.answers if want is None else want
        if batch.w is not None:
            raise ValueError("A monitor takes no weights, as each row is one reading. Leave them out.")
        with self._lock:
            if not self.n_rows and (
                typed := with_typed_categories(batch.table, self.categorical, [self.time_key])
            ):
                # A twin takes the batch, so that this monitor stays as it is if the batch is refused.
                result = (twin := self.clone({"categorical": typed})).process(batch, learn, want)
                vars(self).update(vars(twin), _lock=self._lock)
                return result
            stream, table = self._stream, self._read(batch.table)
            if not learn and table is not batch.table:
                require_known(table, stream.features.slots if self.n_rows else ())
            kind, stamps = clock.read_stamps(table.stamps if batch.t is None else batch.t, len(table.values))
            muted = clock.read_flags("muted", batch.muted, len(stamps))
            if len(stamps):
                self._admit(table.names, kind, self._own_stamps(table) if batch.t is None else batch.t)
            rows = stream.features.rows(table.names, table.values, math.nan)
            answers = stream.run(rows, stamps, LEARN if learn else FOLLOW, table.categories, muted)
            modes = self._label(rows, learn, "cluster" in want, muted)
            columns = {
                "cluster": modes,
                "score": answers.score,
                "anomaly": answers.anomaly,
                "incident": answers.incident,
            }
            result = Result(
                {name: values for name, values in columns.items() if name in want},
                changes=[KeyedChange(*change) for change in answers.changes],
            )
            if "reasons" in want:
                alarms = np.flatnonzero(answers.anomaly).tolist()
                result = result._replace(reasons={row: stream.reasons(answers.blame[row]) for row in alarms})
            if "expected" in want:
                low, usual, high, values = answers.bands[:4, :, stream.columns()]
                rates = answers.rates[:, stream.columns()]
                result = result._replace(expected=Band(low, usual, high), values=values, rates=rates)
        return result

    def _label(self, rows: np.ndarray, learn: bool, is_wanted: bool, muted: np.ndarray) -> np.ndarray:
        """Each row's operating mode."""
        rows, labels = rows[:, self._stream.columns()], np.empty(len(rows), int)
        edges = [0, *(np.flatnonzero(muted[1:] != muted[:-1]) + 1).tolist(), len(rows)] if len(rows) else []
        for start, stop in itertools.pairwise(edges):
            labels[start:stop] = self._modes.process(
                rows[start:stop], self.features, learn and not muted[start], is_wanted
            )
        return labels

    def learn_one(self, x: Sample, t: Any = None) -> None:
        """`process_one`, without the answers."""
        with self._lock:
            self._one(x, t, LEARN)

    def learn_many(self, X: Any, t: Any = None) -> None:
        """`process_many`, without the answers."""
        self.process(Batch(X, t), want=())

    def score_one(self, x: Sample, t: Any = None) -> float:
        """The score that the row would get if it came next, in [0, 1). It changes nothing.

        With no stamp, it is taken to come one usual step after the last row.
        """
        with self._lock:
            return float(self._one(x, t, JUDGE)[1].score.item())

    def feedback(self, incident_id: int, anomaly: bool) -> None:
        """Say whether an incident was a real fault. A later verdict on it replaces the earlier.

        After one that was expected, its like pages no more: the same metric off in the same way, by up to
        twice as much and for up to twice as long. If it is still open, it closes at the next row. One that
        was real, and its like, are never learned as normal.

        Parameters
        ----------
        incident_id
            The id of one of `incidents`.
        anomaly
            True if it was real, and False if it was expected.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(50, 1, (3000, 1))
        >>> X[1500:1510] += 20
        >>> X[2500:2510] += 20
        >>> monitor = Monitor()
        >>> monitor.learn_many(X[:2000])
        >>> monitor.feedback(monitor.incidents[-1].id, anomaly=False)
        >>> monitor.process_many(X[2000:]).changes
        []

        """
        if not isinstance(anomaly, bool | np.bool_) and anomaly not in (0, 1):
            raise TypeError(
                f"anomaly must be True for a real fault or False for an expected one, not {anomaly!r}."
            )
        with self._lock:
            self._stream.feedback(incident_id, bool(anomaly))

    def advance(self, t: Any, muted: bool = False) -> list[Change]:
        """Say that the time is `t`, though no row has come, and return the incident that opens, if any.

        Once `t` is past `overdue_at`, one "missing" incident opens, which the next row closes. If `muted`,
        the host is in maintenance, and its silence counts only from `t`.
        """
        with self._lock:
            return self._stream.advance(self._stamp(t), muted) if self.n_rows else []

    @property
    def overdue_at(self) -> float:
        """The numeric stamp, or the Unix second, after which the next row is overdue. It may be infinite."""
        with self._lock:
            return self._stream.overdue_at()

    def drop(self, *features: Hashable) -> list[Change]:
        """Forget these numeric features, so that they are not missed. Return the incidents that close."""
        with self._lock:
            kept = [at for at, name in enumerate(self.features) if name not in features]
            changes = self._stream.drop(features)
            self._modes.keep(kept)
            return changes

    def close_incidents(self, t: Any = None) -> list[Change]:
        """Close all open incidents, as for a host that is retired, at `t` or else at the last row."""
        with self._lock:
            return self._stream.close_all(None if t is None or not self.n_rows else self._stamp(t))

    def _stamp(self, t: Any) -> float:
        kind, stamp = clock.read_stamp(t)
        clock.require_same_clock(self._stream.clock.kind, kind, None, None)
        return stamp

    def _one(self, x: Sample, t: Any, job: int, label: bool = False) -> tuple[int, Answers]:
        """The sample's operating mode if `label`, and the other answers for it."""
        stream, coder = self._stream, self._coder()
        values = numbers_in(x, self.time_key, coder)
        given = x.get(self.time_key) if t is None and self.time_key is not None else t
        kind, stamp = clock.read_stamp(given)
        if job != JUDGE and (x or given is not None):
            self._admit(values, kind, given)
        else:
            job = JUDGE  # an empty sample with no stamp is no row at all
        stamps = np.array([stream.next_stamp() if kind == UNSTAMPED else stamp])
        rows = stream.features.row(values, math.nan)[None]
        answers = stream.run(rows, stamps, job, coder.met if coder else {})
        modes = self._modes.process(rows[:, stream.columns()], self.features, job == LEARN, label)
        return int(modes[0]), answers

    def _coder(self) -> Coder | None:
        return Coder(columns) if (columns := self._stream.features.columns) else None

    def _read(self, X: Any) -> Table:
        features = self._stream.features
        known = (*features.names, *features.categorical) if self.n_rows else ()
        return read_batch(X, known, self.time_key, self._coder())

    def _own_stamps(self, table: Table) -> Any:
        """The first under `time_key`, at least, with the zone that a frame's array of them has lost."""
        if self.n_rows or table.frame is None or table.stamps is None:
            return table.stamps
        return table.frame.get_column(self.time_key)[:1].to_list()

    def _admit(self, keys: Collection[Hashable], kind: str, stamps: Any) -> None:
        stream = self._stream
        clock.require_same_clock(stream.clock.kind if self.n_rows else None, kind, None, self.time_key)
        if self.n_rows:
            return stream.admit(keys, stream.clock)
        if kind == UNSTAMPED and stream.periods:
            raise ValueError("season needs time stamps. Give t or time_key, or leave season out.")
        stream.admit(keys, Clock(kind, getattr(np.asarray(stamps).flat[0], "tzinfo", None) is not None))

    def as_columns(self, X: Any) -> Columns:
        """A table as this model reads it: named columns of doubles or categories, less `time_key`."""
        return self._read(X).columns(self._stream.features.columns)

    @property
    def incidents(self) -> list[Incident]:
        """The open incidents and the latest closed ones, 100 in all, in the order in which they opened."""
        with self._lock:
            return self._stream.listed()

    @property
    def clusterer(self) -> EvolvingGaussianClusterer:
        """A copy of the clusterer whose ids are the operating modes. It learns a sample of the readings."""
        with self._lock:
            return self._modes.clusterer(self.features)

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The numeric features, in the order in which they were met."""
        return self._stream.features.names

    @property
    def n_rows(self) -> int:
        """How many rows have been processed."""
        return int(self._stream.watch.clock["n_rows"][0])

    @property
    def n_samples(self) -> int:
        """How many of them were learned."""
        return int(self._stream.watch.clock["n_samples"][0])

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the whole monitor, atomically, for `evostream.load`.

        `notes` is a dict of your own that JSON can hold, for `evostream.read_notes`.
        """
        store.write(path, self._record(), notes, self._from_record)

    def _record(self) -> store.Record:
        given = {name: getattr(self, name) for name in (*Settings._fields, "season", "time_key")}
        given["categorical"] = None if self.categorical is None else self._stream.features.categorical
        with self._lock:
            return monitor_file.record_of(given, self._stream, self._modes)

    @classmethod
    def _from_record(cls, record: store.Record) -> Self:
        monitor = cls(**monitor_file.arguments_in(record))
        monitor_file.restore(monitor._stream, monitor._modes, record)
        return monitor

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A new monitor with the same arguments and, with `include_attributes`, all that this has learned.

        `new_params` changes arguments, by name. Once a monitor has learned, season, time_key and
        categorical cannot change.
        """
        clone = type(self)(**self._get_params() | (new_params or {}))
        if not include_attributes or not self.n_rows:
            return clone
        fixed = [(one._stream.periods, one.time_key, one._stream.features.columns) for one in (self, clone)]
        if fixed[0] != fixed[1]:
            raise ValueError(
                "season, time_key and categorical cannot change once a monitor has learned. "
                "Clone it without its attributes."
            )
        twin = copy.copy(self)  # which `__getstate__` makes a deep one
        for name in Settings._fields:
            setattr(twin, name, getattr(clone, name))
        return twin
