"""A model for each key: `PerKey`, and the methods that it has around each kind of model."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from river import base

from evostream import store
from evostream.engine.engine import Processed
from evostream.models import arguments
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.detector import MultivariateGaussianAnomaly, processed
from evostream.models.features import Sample
from evostream.models.fleet import Fleet
from evostream.models.key_store import Call
from evostream.models.keyed_rows import key_names, plain_key, split_sample
from evostream.models.monitor import Monitor
from evostream.models.monitor_answers import Incident, Verdict, Verdicts
from evostream.models.protocol import Batch, KeyedChange, Result
from evostream.models.sharing import NothingToExportError
from evostream.models.tables import like, with_typed_categories

# Enough for a large fleet, yet a column of unique ids cannot use up all memory.
DEFAULT_MAX_KEYS = 10_000


class PerKey(base.Estimator):
    """A model for each host, device or other key, fed from one stream.

    It has the methods of the model that it wraps, and each key's answers are those of a model that got
    that key's rows alone. Tables hold the keys in a column, or come with `keys=`. `fleet[key]` is a key's
    model, and `len`, `in`, `keys`, `values` and `items` work as for a dict, with the longest idle first.
    A setting that is assigned to the fleet, such as `sensitivity`, holds for every key, old and new.

    Parameters
    ----------
    model
        A clusterer, a detector or a monitor. Each key starts from a blank model with its arguments.
    by
        The name of the key in each sample, or a list of names, which makes each key a tuple.
    max_keys
        Once there are this many, a new key takes the place of one that has gone idle, or else is turned
        away. Either gives a `RetiredKeysWarning`. None sets no limit.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
    >>> for _ in range(500):
    ...     fleet.learn_one({"host": "small", "requests": rng.normal(100, 5)})
    ...     fleet.learn_one({"host": "large", "requests": rng.normal(5000, 200)})
    >>> [fleet.is_anomaly({"host": host, "requests": 100}) for host in fleet]
    [False, True]
    >>> fleet["small"].n_samples
    500

    """

    _fleet: Fleet

    def __new__(cls, model: Any = None, *arguments: Any, **named: Any) -> Any:
        # River tells a clusterer from a detector by its class, so each kind has a subclass.
        return super().__new__(_class_for(model) if cls is PerKey else cls)

    def __init__(self, model: Any, by: Any, *, max_keys: int | None = DEFAULT_MAX_KEYS) -> None:
        names = key_names(by)
        if model.time_key in names:
            raise ValueError(f"{model.time_key!r} cannot be both the time_key and in by.")
        if both := [name for name in model.categorical or () if name in names]:
            raise ValueError(
                f"{both[0]!r} cannot be both categorical and in by: a key's model never sees it."
            )
        if model.n_samples:
            warnings.warn(
                "Each key starts blank: PerKey takes only the arguments of a model that has learned. "
                "Give model.clone() to say that you mean this.",
                stacklevel=2,
            )
        limit = None if max_keys is None else arguments.whole_number("max_keys", max_keys, 1)
        vars(self).update(by=by, max_keys=limit, _fleet=Fleet(model.clone(), names, limit))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in self._mutable_attributes:
            return getattr(self.model, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif name in self._mutable_attributes:
            self._fleet.assign(name, value)
        else:
            raise AttributeError(
                f"{name} cannot be assigned to this fleet, whose settings that can are "
                f"{sorted(self._mutable_attributes)}. For a fleet with other arguments, use "
                "fleet.clone({'max_keys': ..., 'model': {...}}, include_attributes=True)."
            )

    @property
    def _mutable_attributes(self) -> set[str]:
        return self.model._mutable_attributes

    def __len__(self) -> int:
        return len(self._fleet.table.slots)

    def __contains__(self, key: Hashable) -> bool:
        return plain_key(key) in self._fleet.table.slots

    def __getitem__(self, key: Hashable) -> Any:
        with self._fleet.lock:
            if key not in self:
                raise KeyError(key)
            return self._fleet.lend(plain_key(key))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.keys())

    def keys(self) -> list[Hashable]:
        """The keys, the longest idle first."""
        with self._fleet.lock:
            return self._fleet.table.keys()

    def values(self) -> list[Any]:
        """The models, in the order of `keys`."""
        return [model for _, model in self.items()]

    def items(self) -> list[tuple[Hashable, Any]]:
        """Each key with its model."""
        with self._fleet.lock:
            return [(key, self._fleet.lend(key)) for key in self]

    def _members(self) -> list[tuple[Hashable, Any]]:
        return self._fleet.members()

    @property
    def model(self) -> Any:
        """The blank model that each key starts from."""
        return self._fleet.model

    @property
    def answers(self) -> tuple[str, ...]:
        """The names of the answers that each row gets."""
        return self.model.answers

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The numeric features of all keys together, in the order in which they were met."""
        with self._fleet.lock:
            return tuple(self._fleet.features)

    @property
    def categorical(self) -> Sequence[Hashable] | None:
        """The model's categorical features."""
        return self.model.categorical

    @property
    def time_key(self) -> Hashable | None:
        """The key under which the model finds each sample's time stamp."""
        return self.model.time_key

    @property
    def n_samples(self) -> int:
        """How many samples the keys have learned, the retired ones included."""
        with self._fleet.lock:
            return self._fleet.models.n_samples

    @property
    def n_rows(self) -> int:
        """How many rows have come to be learned or watched."""
        return self._fleet.table.n_rows

    @property
    def n_retired(self) -> int:
        """How many times a key has been retired."""
        return self._fleet.table.n_retired

    @property
    def n_refused(self) -> int:
        """How many rows were turned away, because the fleet was full and had no model for their key."""
        return self._fleet.table.n_refused

    def process(self, batch: Batch, learn: bool = True, want: Collection[str] | None = None) -> Result:
        """For the package's own use: see `evostream.models.protocol`."""
        want = self.answers if want is None else tuple(want)
        with self._fleet.lock:
            fleet, others = self._fleet, [self.time_key, *self._fleet.by]
            if not self.n_rows and (typed := with_typed_categories(batch.table, self.categorical, others)):
                changes = {"categorical": typed}
                model = self.model.clone({"clusterer": changes} if "learn" in vars(self.model) else changes)
                with fleet.trying(model):
                    return fleet.process(batch, learn, want)
            return fleet.process(batch, learn, want)

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write all keys to one file, atomically, for `evostream.load`. Only a sound model is overwritten.

        Where the file is as this fleet last saved or loaded it, only the keys that changed are written.
        `notes` is a dict of your own that JSON can hold, for `evostream.read_notes`.
        """
        self._fleet.save(path, {"by": self.by, "max_keys": self.max_keys}, notes)

    @staticmethod
    def _from_saved(saved: store.SavedFleet, model_of: Callable[[store.Record], Any]) -> PerKey:
        own = saved.record.header["fleet"]
        fleet = PerKey(model_of(saved.record), own["by"], max_keys=own["max_keys"])
        fleet._fleet.restore(saved, model_of)
        return fleet

    def __copy__(self) -> Self:
        return copy.deepcopy(self)

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Any:
        """A new fleet with the same arguments and, with `include_attributes`, a copy of every key's model.

        `new_params` changes arguments, by name. A dict under "model" changes that model's, for every key.
        """
        params = {"model": {}, "by": self.by, "max_keys": self.max_keys} | (new_params or {})
        changes = params["model"][1] if isinstance(params["model"], tuple) else params["model"]
        if isinstance(changes, dict):
            params["model"] = self.model.clone(changes)
        clone = PerKey(**params)
        if include_attributes and self.n_rows:
            if not isinstance(changes, dict) or len(clone._fleet.by) != len(self._fleet.by):
                raise ValueError(
                    "The keys' models cannot pass to another model or another number of columns. "
                    "Give a dict of the model's new arguments, or clone the fleet without its attributes."
                )
            clone._fleet.absorb(self._fleet, lambda _, model: model.clone(changes, include_attributes=True))
        return clone

    def _unit_test_params(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        """River's checks ask for arguments that make a model of this class."""
        yield {"model": self.model, "by": self.by}

    def __str__(self) -> str:
        return f"PerKey({self.model})"


class _PerKeyLearner(PerKey):
    """What a fleet of clusterers and one of detectors have in common."""

    def learn_one(self, x: Sample, *, w: float = 1.0, t: Any = None) -> None:
        """Teach the sample to its key's model."""
        if getattr(self.model, "learn", True):
            self._fleet.feed("learn_one", x, True, w=w, t=t)

    def learn_many(self, X: Any, *, w: Any = None, t: Any = None, keys: Any = None) -> None:
        """`learn_one` for each row. If any row is refused, no key learns.

        `keys` has each row's key, for a table that does not hold it.
        """
        self.process(Batch(X, t, w, keys), want=())

    def export(self, min_count: int = 10) -> Self:
        """A fleet to share, with each key's `export`. Keys that have too few samples for one are left out."""
        arguments.whole_number("min_count", min_count, 1)
        exports = {}
        for key, model in self._members():
            with suppress(NothingToExportError):
                exports[key] = model.export(min_count)
        if not exports:
            raise NothingToExportError(
                f"No key has enough samples for min_count={min_count}. Learn more, or lower it."
            )
        fleet = self.clone()
        fleet._fleet.absorb(self._fleet, lambda key, _: exports[key], exports.keys())
        return fleet

    def merge(self, *others: PerKey, previous: PerKey | None = None) -> Self:
        """A new fleet with the keys of all. Where several have a key, their models are merged.

        It keeps this one's settings. The last fleet's keys count as the most recently seen. Given the
        `previous` round's merged fleet, each key keeps the cluster ids that it had there.
        """
        for other in others if previous is None else (*others, previous):
            if type(other) is not type(self) or other._fleet.by != self._fleet.by:
                raise TypeError(
                    f"merge takes fleets of {type(self.model).__name__} by {self.by!r}, not {other!s:.80}. "
                    "Give every site the same model and `by`, and for a list give *fleets."
                )
        self.model.merge(*(other.model for other in others))  # refuses settings that differ
        fleets: list[PerKey] = [self, *others]
        sites: dict[Hashable, list[Any]] = {}
        for key, model in (member for fleet in fleets for member in fleet._members()):
            sites.setdefault(key, []).append(model)
        earlier = {} if previous is None else dict(previous._members())
        models = {
            key: first.merge(*rest, previous=earlier.get(key))
            if rest or key in earlier
            else copy.deepcopy(first)
            for key, (first, *rest) in sites.items()
        }
        merged = self.clone()
        for fleet in fleets:
            merged._fleet.absorb(fleet._fleet, lambda key, _: models[key])
        return merged


class PerKeyClusterer(_PerKeyLearner, base.Clusterer, base.Transformer):
    """`PerKey` around a clusterer. Cluster ids count within each key."""

    def predict_one(self, x: Sample, t: Any = None, abstain: bool = False) -> int:
        """The sample's cluster within its key, or -1 for an unknown key, or with `abstain` if none fits."""
        return self._fleet.ask("predict_one", x, abstain=abstain)

    def predict_proba_one(self, x: Sample, t: Any = None) -> dict[int, float]:
        """The probability of each of its key's clusters."""
        return self._fleet.ask("predict_proba_one", x)

    def transform_one(self, x: Sample, t: Any = None) -> dict[int, float]:  # type: ignore[override]
        """The sample's distance to each of its key's clusters."""
        return self._fleet.ask("transform_one", x)

    def predict_many(self, X: Any, t: Any = None, *, keys: Any = None) -> Any:
        """`predict_one` for each row."""
        return like(X, "cluster", self.process(Batch(X, keys=keys), learn=False).columns["cluster"])


class PerKeyDetector(_PerKeyLearner, base.AnomalyDetector):
    """`PerKey` around a detector."""

    def score_one(self, x: Sample, t: Any = None) -> float:
        """How anomalous the sample is for its key, in [0, 1). It is 0 for an unknown key."""
        return self._fleet.ask("score_one", x)

    def is_anomaly(self, x: Sample, t: Any = None) -> bool:
        """Whether the sample earns an alarm from its key's model."""
        return self._fleet.ask("is_anomaly", x)

    def log_density_one(self, x: Sample, t: Any = None) -> float:
        """The natural logarithm of its key's density at the sample."""
        return self._fleet.ask("log_density_one", x)

    def explain_one(self, x: Sample, t: Any = None) -> dict[Hashable, float]:
        """Each feature's share of the sample's anomaly, the largest first."""
        return self._fleet.ask("explain_one", x)

    def usual_one(self, x: Sample, t: Any = None) -> dict[Hashable, tuple[float, float]]:
        """Each numeric feature's usual value and deviation in what the sample is held against."""
        return self._fleet.ask("usual_one", x)

    def score_many(self, X: Any, t: Any = None, *, keys: Any = None) -> Any:
        """`score_one` for each row."""
        return like(X, "score", self.process(Batch(X, keys=keys), False, ("score",)).columns["score"])

    def process_many(
        self, X: Any, *, w: Any = None, t: Any = None, keys: Any = None, learn: bool = True
    ) -> Processed:
        """For each row in turn: its cluster, score and alarm, and then learn it unless `learn` is False."""
        return processed(X, self.process(Batch(X, t, w, keys), learn))

    def explain_many(
        self, X: Any, *, w: Any = None, t: Any = None, keys: Any = None, learn: bool = True
    ) -> tuple[Processed, dict[int, Any]]:
        """`process_many`, and for each row with an alarm what `explain_one` said before it was learned."""
        result = self.process(Batch(X, t, w, keys), learn, (*self.answers, "reasons"))
        return processed(X, result), dict(result.reasons)

    def feedback_one(self, x: Sample, anomaly: bool) -> None:
        """Give the verdict on a sample to its key's model. An unknown key is an error."""
        key, rest = split_sample(x, self._fleet.by)
        self._fleet.call(key, "feedback_one", rest, anomaly)

    def feedback_many(self, X: Any, anomaly: Any, *, keys: Any = None) -> None:
        """`feedback_one` for each row. If any row is refused, no key gets a verdict."""
        with self._fleet.lock:
            rows = self._fleet.read(Batch(X, keys=keys))
            verdicts = arguments.verdicts(anomaly, len(rows.codes))
            self._fleet.require_keys(rows.keys)
            self._fleet.require_known(rows)
            groups = rows.groups(np.arange(len(verdicts))).items()
            self._fleet.run(
                {key: Call("feedback_many", (rows.part(own).table, verdicts[own])) for key, own in groups}
            )


class PerKeyMonitor(PerKey, base.AnomalyDetector):
    """`PerKey` around a monitor. Incident ids count within each key, and each change has its `key`."""

    def process_one(self, x: Sample, t: Any = None, learn: bool = True) -> Verdict:
        """Its key's verdict on the row. With `learn=False` no key is made.

        `changes` also has those of other keys: one that has fallen silent, or one that is retired.
        """
        key, verdict, others = self._fleet.feed("process_one", x, learn, t=t, learn=learn)
        return verdict._replace(
            changes=others + [KeyedChange(0, one.event, one.incident, key) for one in verdict.changes]
        )

    def learn_one(self, x: Sample, t: Any = None) -> None:
        """`process_one`, without the answers."""
        self._fleet.feed("learn_one", x, True, t=t)

    def score_one(self, x: Sample, t: Any = None) -> float:
        """The score that the row would get if it came next for its key. It is 0 for an unknown key."""
        return self._fleet.ask("score_one", x, t=t)

    def learn_many(self, X: Any, t: Any = None, *, keys: Any = None) -> None:
        """`process_many`, without the answers."""
        self.process(Batch(X, t, keys=keys), want=())

    def process_many(
        self, X: Any, t: Any = None, learn: bool = True, muted: Any = None, *, keys: Any = None
    ) -> Verdicts:
        """`process_one` for each row. Bands are in the order of `features`."""
        result = self.process(Batch(X, t, None, keys, muted), learn, (*self.answers, "expected"))
        answers: dict[str, Any] = result._asdict() | result.columns
        return Verdicts(*(answers[name] for name in Verdicts._fields))

    def feedback(self, incident_id: int, anomaly: bool, key: Hashable) -> None:
        """Tell a key's monitor whether one of its incidents was real."""
        self._fleet.call(plain_key(key), "feedback", incident_id, anomaly)

    def drop(self, *features: Hashable) -> list[KeyedChange]:
        """Make every key forget these features, and return the incidents that close for it."""
        with self._fleet.lock:
            return self._fleet.drop(features)

    @property
    def incidents(self) -> dict[Hashable, list[Incident]]:
        """The recent incidents of each key that has had any."""
        return {key: incidents for key, monitor in self._members() if (incidents := monitor.incidents)}


def _class_for(model: Any) -> type[PerKey]:
    kinds = {
        EvolvingGaussianClusterer: PerKeyClusterer,
        MultivariateGaussianAnomaly: PerKeyDetector,
        Monitor: PerKeyMonitor,
    }
    for kind, fleet in kinds.items():
        if issubclass(type(model), kind):  # River's isinstance would take a pipeline for its last step
            return fleet
    raise TypeError(
        "PerKey wraps an EvolvingGaussianClusterer, a MultivariateGaussianAnomaly or a Monitor, "
        f"not {model.__name__ + ' itself: call it' if isinstance(model, type) else type(model).__name__}. "
        "In a pipeline, wrap only that step."
    )
