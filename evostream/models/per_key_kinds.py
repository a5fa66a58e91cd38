"""What `PerKey` becomes around each kind of model: that model's methods, and their answers put together."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from river import base

from evostream.engine.engine import Processed
from evostream.models import clock
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.detector import MultivariateGaussianAnomaly
from evostream.models.features import Sample
from evostream.models.learner import Reasons
from evostream.models.monitor import Monitor
from evostream.models.monitor_answers import Band, Incident, Verdict, Verdicts
from evostream.models.per_key import LEARNS, PASSES, READS, PerKey
from evostream.models.per_key_roster import Stay
from evostream.models.per_key_rows import KeyedRows
from evostream.models.per_key_shelf import Reply
from evostream.models.tables import like

# What a blank model answers, which stands for the rows of unknown keys.
_BLANK = {"cluster": np.int64(-1), "score": np.float64(0), "anomaly": np.False_, "incident": np.int64(-1)}


class KeyedChange(NamedTuple):
    """A monitor's `Change`, with its row in the fleet's batch, and the key whose incident it is."""

    row: int
    event: str
    incident: Incident
    key: Hashable


def class_for(model: Any) -> type[PerKey]:
    # River's isinstance would take a pipeline for its last step.
    for kind, fleet in _CLASSES.items():
        if issubclass(type(model), kind):
            return fleet
    raise TypeError(
        "PerKey wraps an EvolvingGaussianClusterer, a MultivariateGaussianAnomaly or a Monitor, "
        f"not {model.__name__ + ' itself: call it' if isinstance(model, type) else type(model).__name__}. "
        "In a pipeline, wrap only that step."
    )


def _column(name: str, rows: KeyedRows, parts: Iterable[tuple[Stay, Any]]) -> np.ndarray:
    whole = np.full(len(rows.batch.values), _BLANK[name])
    for stay, values in parts:
        whole[stay.rows] = values
    return whole


def _only_answer(name: str, rows: KeyedRows, replies: list[tuple[Stay, Reply]]) -> Any:
    return like(
        rows.batch.frame, name, _column(name, rows, ((stay, reply.answer) for stay, reply in replies))
    )


def _processed(rows: KeyedRows, parts: list[tuple[Stay, Processed]]) -> Processed:
    columns = {
        name: _column(name, rows, ((stay, getattr(part, name)) for stay, part in parts))
        for name in Processed._fields
    }
    return Processed(*(like(rows.batch.frame, *column) for column in columns.items()))


class _Shareable(PerKey):
    """Around the models that can be merged."""

    def export(self, min_count: int = 10) -> Self:
        """A fleet to share, with each key's `export`.

        Parameters
        ----------
        min_count
            The fewest samples that a cell may stand for.

        Examples
        --------
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_many([[12.0]] * 30, keys=["a"] * 30)
        >>> fleet.export(min_count=20)["a"].centers
        {0: {0: 12.0}}

        """
        return self._copied_to(self.clone(), lambda model: model.export(min_count))

    def merge(self, *others: PerKey) -> Self:
        """A new fleet with the keys of all. Where several have a key, their models are merged.

        It keeps this one's settings. The last fleet's keys count as the most recently seen.

        Parameters
        ----------
        others
            Models of the same kind, which stay as they are.

        Examples
        --------
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> other = fleet.clone()
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> other.learn_one({"host": "b", "ms": 90})
        >>> fleet.merge(other).keys()
        ['a', 'b']

        """
        for other in others:
            if type(other) is not type(self) or other._by != self._by:
                raise TypeError(
                    f"merge takes fleets of {type(self.model).__name__} by {self.by!r}, not {other!s:.80}. "
                    "Give every site the same model and `by`, and for a list give *fleets."
                )
        self.model.merge(*(other.model for other in others))  # refuses settings that differ
        merged = copy.deepcopy(self)
        for other in map(copy.deepcopy, others):
            if other._clock is not None:
                clock.require_same_clock(merged._clock, other._clock, None, None)
                merged._clock = other._clock
            merged._features |= other._features
            merged._shelf.n_samples += other.n_samples
            merged._roster.append(other._roster)
            for key, model in other.items():
                merged._shelf.put(key, merged[key].merge(model) if key in merged._shelf.models else model)
        if retired := merged._roster.make_room():
            merged._shelf.drop(retired)
            merged._tell(retired)
        return merged


class PerKeyClusterer(_Shareable, base.Clusterer):
    """`PerKey` around a clusterer. Cluster ids count within each key."""

    def learn_one(self, x: Sample, w: float = 1.0, t: Any = None) -> None:
        """Teach the sample to its key's model.

        Parameters
        ----------
        x
            A sample, with its key.
        w
            Its weight, which counts as that many repeats.
        t
            Its time stamp: a number or a datetime.

        Examples
        --------
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> fleet["a"].centers
        {0: {'ms': 12.0}}

        """
        self._feed("learn_one", x, t, LEARNS, w=w)

    def predict_one(self, x: Sample, t: Any = None) -> int:
        """The sample's cluster within its key, or -1 for an unknown key.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Ignored. River passes it.

        Examples
        --------
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> [fleet.predict_one({"host": host, "ms": 12}) for host in ("a", "b")]
        [0, -1]

        """
        return self._ask("predict_one", x, t)

    def predict_proba_one(self, x: Sample, t: Any = None) -> dict[int, float]:
        """The probability of each of its key's clusters.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Ignored. River passes it.

        Examples
        --------
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> fleet.predict_proba_one({"host": "a", "ms": 12})
        {0: 1.0}

        """
        return self._ask("predict_proba_one", x, t)

    def learn_many(self, X: Any, w: Any = None, t: Any = None, *, keys: Any = None) -> None:
        """`learn_one` for each row. If any row is refused, no key learns.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        w
            One weight, or one for each row.
        t
            One time stamp, or one for each row.
        keys
            Each row's key, for a table that does not hold it.

        Examples
        --------
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_many([[12.0], [90.0], [14.0]], keys=["a", "b", "a"])
        >>> fleet["a"].n_samples
        2

        """
        self._run("learn_many", self._read(X, keys, w, t), LEARNS)

    def predict_many(self, X: Any, t: Any = None, *, keys: Any = None) -> Any:
        """`predict_one` for each row.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        t
            Ignored. River passes it.
        keys
            Each row's key, for a table that does not hold it.

        Examples
        --------
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_many([[12.0], [90.0], [14.0]], keys=["a", "b", "a"])
        >>> fleet.predict_many([[90.0], [90.0]], keys=["b", "c"]).tolist()
        [0, -1]

        """
        rows = self._read(X, keys, None, t)
        return _only_answer("cluster", rows, self._run("predict_many", rows, READS))


class PerKeyDetector(_Shareable, base.AnomalyDetector):
    """`PerKey` around a detector."""

    def learn_one(self, x: Sample, w: float = 1.0, t: Any = None) -> None:
        """Teach the sample to its key's model.

        Parameters
        ----------
        x
            A sample, with its key.
        w
            Its weight, which counts as that many repeats.
        t
            Its time stamp: a number or a datetime.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> fleet.keys()
        ['a']

        """
        if self.model.learn:
            self._feed("learn_one", x, t, LEARNS, w=w)

    def score_one(self, x: Sample, t: Any = None) -> float:
        """How anomalous the sample is for its key, in [0, 1). It is 0 for an unknown key.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Ignored. River passes it.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["a"] * 300)
        >>> [fleet.score_one({"host": host, 0: 9}) > 0 for host in ("a", "b")]
        [True, False]

        """
        return self._ask("score_one", x, t)

    def is_anomaly(self, x: Sample, t: Any = None) -> bool:
        """Whether the sample earns an alarm from its key's model.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Ignored. River passes it.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["a"] * 300)
        >>> fleet.is_anomaly({"host": "a", 0: 30})
        True

        """
        return self._ask("is_anomaly", x, t)

    def log_density_one(self, x: Sample, t: Any = None) -> float:
        """The natural logarithm of its key's density at the sample.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Ignored. River passes it.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["a"] * 300)
        >>> round(fleet.log_density_one({"host": "a", 0: 0}))
        -1

        """
        return self._ask("log_density_one", x, t)

    def explain_one(self, x: Sample, t: Any = None) -> dict[Hashable, float]:
        """Each feature's share of the sample's anomaly, the largest first.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Ignored. River passes it.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["a"] * 300)
        >>> fleet.explain_one({"host": "a", 0: 30})
        {0: 1.0}

        """
        return self._ask("explain_one", x, t)

    def usual_one(self, x: Sample, t: Any = None) -> dict[Hashable, tuple[float, float]]:
        """Each numeric feature's mean and deviation in what its key's model holds the sample against.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Ignored. River passes it.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["a"] * 300)
        >>> list(fleet.usual_one({"host": "a", 0: 30}))
        [0]

        """
        return self._ask("usual_one", x, t)

    def learn_many(self, X: Any, w: Any = None, t: Any = None, *, keys: Any = None) -> None:
        """`learn_one` for each row. If any row is refused, no key learns.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        w
            One weight, or one for each row.
        t
            One time stamp, or one for each row.
        keys
            Each row's key, for a table that does not hold it.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many([[12.0], [90.0], [14.0]], keys=["a", "b", "a"])
        >>> fleet["a"].clusterer.n_samples
        2

        """
        rows = self._read(X, keys, w, t)
        if self.model.learn:
            self._run("learn_many", rows, LEARNS)

    def score_many(self, X: Any, t: Any = None, *, keys: Any = None) -> Any:
        """`score_one` for each row.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        t
            Ignored. River passes it.
        keys
            Each row's key, for a table that does not hold it.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["a"] * 300)
        >>> fleet.score_many([[9.0], [0.0]], keys=["a", "a"]).argsort().tolist()
        [1, 0]

        """
        rows = self._read(X, keys, None, t)
        return _only_answer("score", rows, self._run("score_many", rows, READS))

    def process_many(
        self, X: Any, w: Any = None, t: Any = None, *, keys: Any = None, learn: bool = True
    ) -> Processed:
        """For each row in turn: its cluster, score and alarm, and then learn it unless `learn` is False.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        w
            One weight, or one for each row.
        t
            One time stamp, or one for each row.
        keys
            Each row's key, for a table that does not hold it.
        learn
            False answers without learning, and makes no key.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["a"] * 300)
        >>> fleet.process_many([[0.0], [30.0]], keys=["a", "a"]).anomaly.tolist()
        [False, True]

        """
        rows = self._read(X, keys, w if learn else 0.0, t)
        replies = self._run("process_many", rows, LEARNS if learn and self.model.learn else READS)
        return _processed(rows, [(stay, reply.answer) for stay, reply in replies])

    def explain_many(
        self, X: Any, w: Any = None, t: Any = None, *, keys: Any = None, learn: bool = True
    ) -> tuple[Processed, dict[int, Reasons]]:
        """`process_many`, and for each row with an alarm what `explain_one` said before it was learned.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        w
            One weight, or one for each row.
        t
            One time stamp, or one for each row.
        keys
            Each row's key, for a table that does not hold it.
        learn
            False answers without learning, and makes no key.

        Examples
        --------
        >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
        >>> fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["a"] * 300)
        >>> fleet.explain_many([[0.0], [30.0]], keys=["a", "a"])[1]
        {1: {0: 1.0}}

        """
        rows = self._read(X, keys, w if learn else 0.0, t)
        replies = self._run("explain_many", rows, LEARNS if learn and self.model.learn else READS)
        reasons = {
            int(stay.rows[row]): shares for stay, reply in replies for row, shares in reply.answer[1].items()
        }
        answers = _processed(rows, [(stay, reply.answer[0]) for stay, reply in replies])
        return answers, dict(sorted(reasons.items()))


class PerKeyMonitor(PerKey, base.AnomalyDetector):
    """`PerKey` around a monitor. Incident ids count within each key."""

    def process_one(self, x: Sample, t: Any = None, learn: bool = True) -> Verdict:
        """Its key's verdict on the row. With `learn=False` no key is made.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Its stamp: seconds or a datetime.
        learn
            False holds what is normal fixed, and makes no key.

        Examples
        --------
        >>> fleet = PerKey(Monitor(), by="host")
        >>> fleet.process_one({"host": "a", "ms": 12}, t=0).incident
        -1

        """
        return self._feed("process_one", x, t, LEARNS if learn else PASSES, learn=learn)

    def learn_one(self, x: Sample, t: Any = None) -> None:
        """`process_one`, without the answers.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Its stamp: seconds or a datetime.

        Examples
        --------
        >>> fleet = PerKey(Monitor(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> fleet["a"].n_rows
        1

        """
        self._feed("learn_one", x, t, LEARNS)

    def score_one(self, x: Sample, t: Any = None) -> float:
        """The score that the row would get if it came next for its key. It is 0 for an unknown key.

        Parameters
        ----------
        x
            A sample, with its key.
        t
            Its stamp: seconds or a datetime.

        Examples
        --------
        >>> fleet = PerKey(Monitor(), by="host")
        >>> fleet.score_one({"host": "a", "ms": 12})
        0.0

        """
        return self._ask("score_one", x, t)

    def learn_many(self, X: Any, t: Any = None, *, keys: Any = None) -> None:
        """`process_many`, without the answers.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        t
            A stamp for each row.
        keys
            Each row's key, for a table that does not hold it.

        Examples
        --------
        >>> fleet = PerKey(Monitor(), by="host")
        >>> fleet.learn_many([[12.0], [90.0], [14.0]], keys=["a", "b", "a"])
        >>> fleet["a"].n_rows
        2

        """
        self._run("learn_many", self._read(X, keys, None, t), LEARNS)

    def process_many(self, X: Any, t: Any = None, learn: bool = True, *, keys: Any = None) -> Verdicts:
        """`process_one` for each row. Bands are in the order of `features`, and each change has a `key`.

        Parameters
        ----------
        X
            An array, a data frame or `Columns`.
        t
            A stamp for each row.
        learn
            False holds what is normal fixed, and makes no key.
        keys
            Each row's key, for a table that does not hold it.

        Examples
        --------
        >>> fleet = PerKey(Monitor(), by="host")
        >>> fleet.process_many([[12.0], [90.0]], keys=["a", "b"]).incident.tolist()
        [-1, -1]

        """
        rows = self._read(X, keys, None, t)
        with self._lock:
            replies = self._run("process_many", rows, LEARNS if learn else PASSES, learn=learn)
            places = {feature: place for place, feature in enumerate(self.features)}
        bands = np.full((len(Band._fields), len(rows.batch.values), len(places)), np.nan)
        changes: list[Any] = []
        for stay, (verdicts, features) in replies:
            # A key has a feature that the fleet lacks only if its model was taught it directly.
            own = [at for at, feature in enumerate(features) if feature in places]
            columns = [places[features[at]] for at in own]
            bands[:, stay.rows[:, None], columns] = np.array(verdicts.expected)[:, :, own]
            changes += [
                KeyedChange(int(stay.rows[row]), event, incident, stay.key)
                for row, event, incident in verdicts.changes
            ]
        answers = {
            name: _column(name, rows, ((stay, getattr(reply.answer, name)) for stay, reply in replies))
            for name in _BLANK
        }
        changes.sort(key=lambda change: change.row)
        return Verdicts(**answers, expected=Band(*bands), changes=changes)

    @property
    def incidents(self) -> dict[Hashable, list[Incident]]:
        """The recent incidents of each key that has had any."""
        return {key: incidents for key, monitor in self.items() if (incidents := monitor.incidents)}


_CLASSES: dict[type, type[PerKey]] = {
    EvolvingGaussianClusterer: PerKeyClusterer,
    MultivariateGaussianAnomaly: PerKeyDetector,
    Monitor: PerKeyMonitor,
}
