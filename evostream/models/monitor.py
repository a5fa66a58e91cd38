"""The monitor."""

from __future__ import annotations

import copy
import math
import os
import threading
from collections.abc import Collection, Hashable, Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np
from river import base

from evostream.engine import step as clustering
from evostream.models import arguments, clock, model_file, monitor_file
from evostream.models.categories import column_names
from evostream.models.clock import UNSTAMPED
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.features import Coder, Sample, numbers_in
from evostream.models.model_file import Contents
from evostream.models.monitor_answers import Band, Incident, Verdict, Verdicts, reasons_from
from evostream.models.monitor_stream import Clock, Stream
from evostream.models.tables import Batch, Columns, read_batch
from evostream.monitor.making import with_sensitivity
from evostream.monitor.seasons import DAY
from evostream.monitor.step import FOLLOW, JUDGE, LEARN

MOST_SEASONS = 4
# Operating modes are few and lasting, so their clusterer is small and seldom regroups: its passes would
# otherwise take most of a monitor's time. It forgets at a fixed rate, in rows, since readings that go round
# a cycle would keep seeming to be clusters on the move.
MODES: dict[str, Any] = {"max_cells": 32, "covariance": "diagonal", "merge_every": 1000, "half_life": 10_000}


class Monitor(base.AnomalyDetector):
    """Watches ordered readings, and reports each fault as one incident.

    A row is judged in its context: each feature's recent level and roughness, what is usual at this time
    of the day and week, and the feature that it moves with. It is abnormal if that context is remote and
    new among Gaussian cells of the earlier ones, or if one feature has long been missing, stuck or off.
    A fault is not learned while its incident is open. One that lasts a day (but from 48 to 300 rows)
    becomes the new normal.

    Parameters
    ----------
    sensitivity
        Higher finds more faults and pages more often. 0.5 to 2 is the useful range.
    season
        The cycles to look for: "auto" for the day and the week, None, or one or more timedeltas. Each
        feature uses those that help to predict it. They need stamps; numeric stamps are seconds.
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

    def __init__(
        self,
        *,
        sensitivity: float = 1.0,
        season: str | timedelta | Sequence[timedelta] | None = "auto",
        time_key: Hashable | None = None,
        categorical: Sequence[Hashable] | None = None,
    ) -> None:
        if not isinstance(time_key, Hashable):
            raise TypeError(f"time_key must be one key of a sample, not {time_key!r}.")
        self._lock, self._periods = threading.RLock(), _periods_of(season)
        self._stream = Stream(column_names(categorical, time_key))
        self.sensitivity = sensitivity
        self.season = season
        self.time_key = time_key
        self.categorical = categorical
        self._clusterer = EvolvingGaussianClusterer(**MODES, categorical=categorical)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("season", "time_key", "categorical") and hasattr(self, "_clusterer"):
            raise AttributeError(f"{name} is fixed when the monitor is made. Use clone({{{name!r}: ...}}).")
        if name == "sensitivity":
            if not (arguments.is_number(value) and 0 < value < math.inf):
                raise ValueError(f"sensitivity must be a number above 0, such as 0.5 or 2, not {value!r}.")
            with self._lock:
                if self._stream.watch is not None:
                    self._stream.watch = with_sensitivity(self._stream.watch, float(value))
        super().__setattr__(name, value)

    @property
    def _mutable_attributes(self) -> set[str]:
        return {"sensitivity"}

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
            Its stamp: seconds or a datetime. With none, the monitor goes by rows.
        learn
            False holds what is normal fixed, while the recent context and the incidents go on.

        Examples
        --------
        >>> monitor = Monitor()
        >>> for second in range(1000):
        ...     verdict = monitor.process_one({"volts": 230 + second * 7 % 5}, t=second)
        >>> verdict = monitor.process_one({"volts": 180}, t=1000)
        >>> verdict.anomaly, verdict.incident, verdict.reasons, round(verdict.expected["volts"].usual)
        (True, 0, {'volts': 1.0}, 232)

        """
        with self._lock:
            values, answers = self._one(x, t, LEARN if learn else FOLLOW)
            features, watch, anomaly = self._stream.features, self._stream.watch, answers.anomaly.item()
            bands = zip(*(bound[0, features.order].tolist() for bound in answers.expected), strict=True)
            reasons = reasons_from(watch.blame, features, self._stream.last_rare) if anomaly and watch else {}
            cluster = self._clusterer.predict_one(values)
            if learn:
                self._clusterer.learn_one(values)
        expected = dict(zip(features.names, map(Band._make, bands), strict=True))
        score, incident = answers.score.item(), answers.incident.item()
        return Verdict(score, anomaly, incident, cluster, expected, reasons, answers.changes)

    def process_many(self, X: Any, t: Any = None, learn: bool = True) -> Verdicts:
        """`process_one` for each row in turn. If any row is refused, none is processed.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        t
            A stamp for each row.
        learn
            As for `process_one`.

        Examples
        --------
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(2000, 3))
        >>> X[1500:1600, 2] = np.nan
        >>> verdicts = Monitor().process_many(X)
        >>> [(change.row, change.event, change.incident.kind) for change in verdicts.changes]
        [(1514, 'open', 'missing'), (1611, 'close', 'missing')]
        >>> verdicts.expected.high.shape
        (2000, 3)

        """
        with self._lock:
            stream = self._stream
            batch = self._read(X)
            stamps = batch.stamps if t is None else t
            kind, times = clock.read_stamps(stamps, len(batch.values))
            if len(times):
                self._admit(batch.names, kind, stamps if t is not None else self._own_stamps(batch))
            times = self.n_rows + np.arange(len(times), dtype=float) if kind == UNSTAMPED else times
            rows = stream.features.rows(batch.names, batch.values, math.nan)
            answers = stream.run(
                rows, np.ascontiguousarray(times), LEARN if learn else FOLLOW, batch.categories
            )
            jobs = clustering.PREDICT | clustering.LEARN * bool(learn)
            clusters = self._clusterer._learner.run(batch._replace(stamps=None), jobs)[0].cluster
            expected = Band(*(bound.take(stream.features.order, axis=1) for bound in answers.expected))
        return answers._replace(cluster=clusters, expected=expected)

    def learn_one(self, x: Sample, t: Any = None) -> None:
        """`process_one`, without the answers.

        Parameters
        ----------
        x
            A sample: a dict of features.
        t
            Its stamp: seconds or a datetime.

        Examples
        --------
        >>> monitor = Monitor()
        >>> monitor.learn_one({"volts": 230}, t=0)
        >>> monitor.n_rows
        1

        """
        with self._lock:
            self._clusterer.learn_one(self._one(x, t, LEARN)[0])

    def learn_many(self, X: Any, t: Any = None) -> None:
        """`process_many`, without the answers.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        t
            A stamp for each row.

        Examples
        --------
        >>> monitor = Monitor()
        >>> monitor.learn_many([[230], [231]], t=[0, 60])
        >>> monitor.n_rows
        2

        """
        self.process_many(X, t)

    def score_one(self, x: Sample, t: Any = None) -> float:
        """The score that the row would get if it came next, in [0, 1). It changes nothing.

        With no stamp, it is taken to come one usual step after the last row.

        Parameters
        ----------
        x
            A sample: a dict of features.
        t
            Its stamp: seconds or a datetime.

        Examples
        --------
        >>> monitor = Monitor()
        >>> monitor.learn_many(np.random.default_rng(0).normal(230, 1, (500, 1)))
        >>> monitor.score_one({0: 230}) < monitor.score_one({0: 180})
        True

        """
        with self._lock:
            return float(self._one(x, t, JUDGE)[1].score.item())

    def _one(self, x: Sample, t: Any, job: int) -> tuple[Sample, Verdicts]:
        """The sample without its stamp, and the answers for it."""
        stream, coder = self._stream, self._coder()
        values = numbers_in(x, self.time_key, coder)
        stamp = x.get(self.time_key) if t is None and self.time_key is not None else t
        kind, time = clock.read_stamp(stamp)
        if job != JUDGE and (x or stamp is not None):
            self._admit(values, kind, stamp)
        else:
            job = JUDGE  # an empty sample with no stamp is no row at all
        if stream.clock.kind == UNSTAMPED:
            time = self.n_rows
        elif kind == UNSTAMPED and stream.watch is not None:
            time = stream.watch.readings.time + stream.watch.readings.step
        row, times = stream.features.row(values, math.nan), np.array([time], float)
        answers = stream.run(row[None], times, job, coder.met if coder else {})
        return {key: x[key] for key in values} if coder else values, answers

    def _coder(self) -> Coder | None:
        return Coder(columns) if (columns := self._stream.features.columns) else None

    def _read(self, X: Any) -> Batch:
        features = self._stream.features
        known = () if self._stream.watch is None else (*features.names, *features.categorical)
        return read_batch(X, known, self.time_key, self._coder())

    def _own_stamps(self, batch: Batch) -> Any:
        """The first under `time_key`, at least, with the zone that a frame's array of them has lost."""
        if self.n_rows or batch.frame is None or batch.stamps is None:
            return batch.stamps
        return batch.frame.get_column(self.time_key)[:1].to_list()

    def _admit(self, keys: Collection[Hashable], kind: str, stamps: Any) -> None:
        stream, has_zone = self._stream, False
        clock.require_same_clock(
            None if stream.watch is None else stream.clock.kind, kind, None, self.time_key
        )
        if stream.watch is None:
            if kind == UNSTAMPED and self._periods and not isinstance(self.season, str):
                raise ValueError("season needs time stamps. Give t or time_key, or leave season out.")
            has_zone = getattr(np.asarray(stamps).flat[0], "tzinfo", None) is not None
        stream.admit(keys, Clock(kind, has_zone), self._periods, float(self.sensitivity))

    def as_columns(self, X: Any) -> Columns:
        """A table as this model reads it: named columns of doubles or categories, less `time_key`.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.

        Examples
        --------
        >>> Monitor(time_key="at").as_columns(Columns(["at", "volts"], [[0, 230]]))
        Columns(names=('volts',), values=array([[230.]]))

        """
        return self._read(X).columns(self._stream.features.columns)

    @property
    def incidents(self) -> list[Incident]:
        """The last 100 incidents, the oldest first. Only the last can be open."""
        with self._lock:
            return self._stream.incidents()

    @property
    def clusterer(self) -> EvolvingGaussianClusterer:
        """The clusterer of the raw readings, whose labels are the operating modes."""
        return self._clusterer

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The numeric features, in the order in which they were met."""
        return self._stream.features.names

    @property
    def n_rows(self) -> int:
        """How many rows have been processed."""
        return 0 if self._stream.watch is None else self._stream.watch.n_rows

    @property
    def n_samples(self) -> int:
        """How many of them came with learn=True."""
        return 0 if self._stream.watch is None else self._stream.watch.n_samples

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write the whole monitor, atomically, for `evostream.load`.

        Parameters
        ----------
        path
            The file to write.
        notes
            A dict of your own that JSON holds, for `evostream.read_notes`.

        Examples
        --------
        >>> import tempfile
        >>> from evostream import load
        >>> monitor = Monitor()
        >>> monitor.learn_many([[230], [231]])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     monitor.save(f"{folder}/model.evo")
        ...     load(f"{folder}/model.evo").n_rows
        2

        """
        model_file.write(path, self._contents(), notes)

    def _contents(self) -> Contents:
        """The clusterer's own, with the monitor's beside them."""
        with self._lock:
            (header, arrays), stream = self._clusterer._contents(), monitor_file.contents_of(self._stream)
        given = self._get_params()
        del given["categorical"]  # the clusterer has it
        if isinstance(season := given.pop("season"), list | tuple):
            season = [model_file.encoded(period) for period in season]
        else:
            season = model_file.encoded(season)
        own = {"kind": "monitor", "monitor": model_file.encoded_all(given) | {"season": season}}
        return Contents(header | own | {"stream": stream.header}, arrays | stream.arrays)

    @classmethod
    def _from_contents(cls, contents: Contents) -> Self:
        clusterer = EvolvingGaussianClusterer._from_contents(contents)
        monitor = cls(**model_file.decoded_all(contents.header["monitor"]), categorical=clusterer.categorical)
        own, categorical = (
            Contents(contents.header["stream"], contents.arrays),
            monitor._stream.features.categorical,
        )
        monitor._clusterer, monitor._stream = clusterer, monitor_file.stream_in(own, categorical)
        return monitor

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A new monitor with the same arguments and, with `include_attributes`, all that this has learned.

        Parameters
        ----------
        new_params
            The arguments to change, by name.
        include_attributes
            Whether to keep what has been learned.

        Examples
        --------
        >>> Monitor().clone({"sensitivity": 2}).sensitivity
        2

        """
        clone = type(self)(**self._get_params() | (new_params or {}))
        if not include_attributes or not self.n_rows:
            return clone
        fixed = [(model._periods, model.time_key, model._stream.features.columns) for model in (self, clone)]
        if fixed[0] != fixed[1]:
            raise ValueError(
                "Only sensitivity can change once a monitor has learned. Clone it without its attributes."
            )
        twin = copy.copy(self)  # which `__getstate__` makes a deep one
        twin.sensitivity = clone.sensitivity
        return twin


def _periods_of(season: Any) -> tuple[float, ...]:
    """In seconds, the shortest first."""
    if isinstance(season, str) and season == "auto":
        return DAY, 7 * DAY
    periods = () if season is None else season if isinstance(season, list | tuple) else (season,)
    if len(periods) > MOST_SEASONS or not all(isinstance(p, timedelta) and p > timedelta(0) for p in periods):
        raise ValueError(
            f"season must be 'auto', None, a positive timedelta or a list of up to {MOST_SEASONS}, "
            f"not {season!r}."
        )
    return tuple(sorted({period.total_seconds() for period in periods}))
