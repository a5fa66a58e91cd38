"""A model for each key. `per_key_kinds` adds the methods of each kind of model."""

from __future__ import annotations

import copy
import os
import pkgutil
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from river import base

from evostream.models import arguments, clock, fleet_file, model_file
from evostream.models.features import Sample
from evostream.models.model_file import Contents
from evostream.models.per_key_roster import Roster, Stay
from evostream.models.per_key_rows import (
    KeyedRows,
    categorical_of,
    key_names,
    part_sample,
    plain_key,
    read_rows,
)
from evostream.models.per_key_shelf import Reply, Round, Shelf, Visit, counted
from evostream.models.tables import Columns

# This many models of a few features take a few GB, so a column of unique ids cannot use up all memory.
DEFAULT_MAX_KEYS = 10_000
# What a call does with its keys: only read, be noted as a row of those that exist, or also make new ones.
READS, PASSES, LEARNS = range(3)


class RetiredKeysWarning(UserWarning):
    """A `PerKey` was full, and forgot the keys that had been idle for longest. `keys` lists them.

    Examples
    --------
    >>> from evostream import EvolvingGaussianClusterer
    >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host", max_keys=1)
    >>> with warnings.catch_warnings(record=True, action="always", category=RetiredKeysWarning) as caught:
    ...     fleet.learn_many([[12.0], [90.0]], keys=["a", "b"])
    >>> caught[-1].message.keys
    ('a',)

    """

    keys: tuple[Hashable, ...] = ()


class PerKey(base.Estimator):
    """A model for each host, device or other key, fed from one stream.

    It has the methods of the model that it wraps, and each key's answers are those of a model that got
    that key's rows alone. Tables hold the keys in a column, or come with `keys=`. `fleet[key]` is a key's
    model, and `len`, `in`, `keys`, `values` and `items` work as for a dict, with the longest idle first.

    Parameters
    ----------
    model
        A clusterer, a detector or a monitor. Each key starts from a blank model with its arguments.
    by
        The name of the key in each sample, or a list of names, which makes each key a tuple.
    max_keys
        Past this many keys, the one that has had no row for longest is forgotten, with a
        `RetiredKeysWarning`. None sets no limit.

    Examples
    --------
    >>> import numpy as np
    >>> from evostream import MultivariateGaussianAnomaly
    >>> rng = np.random.default_rng(0)
    >>> fleet = PerKey(MultivariateGaussianAnomaly(), by="host")
    >>> for _ in range(500):
    ...     fleet.learn_one({"host": "small", "requests": rng.normal(100, 5)})
    ...     fleet.learn_one({"host": "large", "requests": rng.normal(5000, 200)})
    >>> [fleet.is_anomaly({"host": host, "requests": 100}) for host in fleet]
    [False, True]
    >>> fleet["small"].clusterer.n_samples
    500

    """

    def __new__(cls, model: Any = None, *arguments: Any, **named: Any) -> Any:
        # River tells a clusterer from a detector by its class, so each kind has a subclass.
        if cls is PerKey:
            cls = pkgutil.resolve_name("evostream.models.per_key_kinds:class_for")(model)
        return super().__new__(cls)

    def __init__(self, model: Any, by: Any, *, max_keys: int | None = DEFAULT_MAX_KEYS) -> None:
        self._by = key_names(by)
        if counted(model).time_key in self._by:
            raise ValueError(f"{counted(model).time_key!r} cannot be both the time_key and in by.")
        if both := [name for name in categorical_of(model) if name in self._by]:
            raise ValueError(
                f"{both[0]!r} cannot be both categorical and in by: a key's model never sees it."
            )
        if counted(model).n_samples:
            warnings.warn(
                "Each key starts blank: PerKey takes only the arguments of a model that has learned. "
                "Give model.clone() to say that you mean this.",
                stacklevel=2,
            )
        self.model = model.clone()
        self.by = by
        self.max_keys = None if max_keys is None else arguments.whole_number("max_keys", max_keys, 1)
        self._roster = Roster(self.max_keys)
        self._shelf = Shelf(self.model)
        self._features: dict[Hashable, None] = {}
        self._clock: str | None = None
        self._tried: tuple[set[Hashable], str | None] = set(), None
        self._saved: fleet_file.Saved | None = None
        self._lock = threading.RLock()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("model", "by", "max_keys") and hasattr(self, "_lock"):
            raise AttributeError(
                f"{name} is fixed when the fleet is made. For a fleet with another, "
                f"use fleet.clone({{{name!r}: ...}}, include_attributes=True)."
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """With copies, since they are pickled after the lock is let go."""
        with self._lock:
            shelf = Shelf(self.model, {key: self._shelf.model(key) for key in self}, self.n_samples)
            return copy.deepcopy(self.__dict__ | {"_lock": None, "_saved": None, "_shelf": shelf})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.RLock())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy.copy(self)

    def __len__(self) -> int:
        with self._lock:
            return len(self._roster.last_rows)

    def __contains__(self, key: Hashable) -> bool:
        with self._lock:
            return plain_key(key) in self._roster.last_rows

    def __getitem__(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self:
                raise KeyError(key)
            return self._shelf.lend(plain_key(key))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.keys())

    def keys(self) -> list[Hashable]:
        """The keys, the longest idle first.

        Examples
        --------
        >>> from evostream import EvolvingGaussianClusterer
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> fleet.learn_one({"host": "b", "ms": 90})
        >>> fleet.keys()
        ['a', 'b']

        """
        with self._lock:
            return list(self._roster.last_rows)

    def values(self) -> list[Any]:
        """The models, in the order of `keys`.

        Examples
        --------
        >>> from evostream import EvolvingGaussianClusterer
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> fleet.learn_one({"host": "b", "ms": 90})
        >>> [model.n_samples for model in fleet.values()]
        [1, 1]

        """
        return [model for _, model in self.items()]

    def items(self) -> list[tuple[Hashable, Any]]:
        """Each key with its model.

        Examples
        --------
        >>> from evostream import EvolvingGaussianClusterer
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> fleet.learn_one({"host": "b", "ms": 90})
        >>> {key: model.centers[0] for key, model in fleet.items()}
        {'a': {'ms': 12.0}, 'b': {'ms': 90.0}}

        """
        with self._lock:
            return [(key, self._shelf.lend(key)) for key in self._roster.last_rows]

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The features of all keys together, in the order in which they were met."""
        with self._lock:
            return tuple(self._features)

    @property
    def n_samples(self) -> int:
        """How many samples the keys have learned, the retired ones included."""
        return self._shelf.n_samples

    @property
    def n_rows(self) -> int:
        """How many rows have been learned or processed."""
        return self._roster.n_rows

    @property
    def n_retired(self) -> int:
        """How many times a key has been retired."""
        return self._roster.n_retired

    def _ask(self, method: str, x: Sample, t: Any) -> Any:
        """A call that changes nothing, which the blank model answers for a stranger."""
        key, rest = part_sample(x, self._by)
        with self._lock:
            model = self._shelf.model(key) if key in self._roster.last_rows else self.model
            return getattr(model, method)(rest, t=t)

    def _feed(self, method: str, x: Sample, t: Any, effect: int, **given: Any) -> Any:
        """The model checks the sample, so its key is noted only afterwards."""
        key, rest = part_sample(x, self._by)
        time_key = counted(self.model).time_key
        kind, _ = clock.read_stamp(rest.get(time_key) if t is None and time_key is not None else t)
        with self._lock:
            is_known = key in self._roster.last_rows
            if not is_known and (key is None or effect != LEARNS):
                answer = getattr(self.model.clone(), method)(rest, t=t, **given)
                self._roster.n_rows += key is not None
                return answer
            clock.require_same_clock(self._clock, kind, None, time_key)
            model = self._shelf.lend(key) if is_known else self.model.clone()
            counts = counted(model)
            n_before, features_before = counts.n_samples, counts.features
            answer = getattr(model, method)(rest, t=t, **given)
            if not is_known:
                self._shelf.put(key, model)
            self._clock = kind
            self._shelf.n_samples += counts.n_samples - n_before
            if counts.features != features_before:
                self._features.update(dict.fromkeys(counts.features))
            if retired := self._roster.enter(key):
                self._shelf.drop(retired)
                self._tell(retired)
            return answer

    def _read(self, X: Any, keys: Any, w: Any, t: Any) -> KeyedRows:
        return read_rows(X, keys, w, t, self._by, self.features, counted(self.model))

    def _run(self, method: str, rows: KeyedRows, effect: int, **given: Any) -> list[tuple[Stay, Reply]]:
        """Call the method of each key's model with its rows."""
        with self._lock:
            retired: list[Hashable] = []
            stays = [] if effect == LEARNS else self._roster.look_up(rows.groups)
            if effect == LEARNS and rows.groups:
                self._admit(rows)
                stays, retired = self._roster.enter_many(rows.groups)
            elif effect == PASSES:
                if stays:
                    self._admit(rows)
                self._roster.note(stays, len(rows.batch.values))
            visits = []
            for stay in stays:
                columns, own = rows.part(stay.rows)
                visits.append(Visit(stay.key, stay.is_new, stay.is_kept, columns, own | given))
            replies = self._shelf.run(Round(method, visits, retired, effect != READS))
            if retired:
                self._tell(retired)
            return list(zip(stays, replies, strict=True))

    def _admit(self, rows: KeyedRows) -> None:
        """Refuse what any one key would refuse, by trying all the features and a stamp on a blank model."""
        clock.require_same_clock(self._clock, rows.clock, None, counted(self.model).time_key)
        names = (*self._features, *(name for name in rows.batch.names if name not in self._features))
        if not (self._tried[0].issuperset(names) and self._tried[1] == rows.clock):
            trial, stamp = self.model.clone(), rows.arguments["t"][:1] if "t" in rows.arguments else None
            trial.learn_many(Columns(names, np.zeros((1, len(names)))), t=stamp)
            self._features, self._tried = dict.fromkeys(counted(trial).features), (set(names), rows.clock)
        self._clock = rows.clock

    def _tell(self, retired: list[Hashable]) -> None:
        # Python remembers each text that it has warned of, so only the first names a key.
        which = f"{retired[0]!r} first" if self.n_retired == len(retired) else "more of them"
        warning = RetiredKeysWarning(
            f"There are more keys than max_keys={self.max_keys:,}, so the longest idle are retired, {which}. "
            "One that comes back starts blank. Raise max_keys to keep them."
        )
        warning.keys = tuple(retired)
        warnings.warn(warning, stacklevel=4)

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None:
        """Write all keys to one file, atomically, for `evostream.load`. Only a sound model is overwritten.

        Where the file is as this fleet last saved or loaded it, only the keys that changed are written.

        Parameters
        ----------
        path
            The file to write.
        notes
            A dict of your own that JSON holds, for `evostream.read_notes`.

        Examples
        --------
        >>> import tempfile
        >>> from evostream import EvolvingGaussianClusterer, load
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fleet.save(f"{folder}/model.evo")
        ...     load(f"{folder}/model.evo").keys()
        ['a']

        """
        with self._lock:
            members = {
                key: fleet_file.Member(self._shelf.model(key), last_row)
                for key, last_row in self._roster.last_rows.items()
            }
            self._saved = fleet_file.write(path, self._own_contents(), members, notes, self._saved)

    def _own_contents(self) -> Contents:
        header, arrays = self.model._contents()
        own = {
            "by": self.by,
            "max_keys": self.max_keys,
            "features": [model_file.encoded_key(name) for name in self._features],
            "clock": self._clock,
            "n_samples": self.n_samples,
            "n_rows": self.n_rows,
            "n_retired": self.n_retired,
        }
        return Contents(header | {"fleet": own}, arrays)

    @staticmethod
    def _from_file(
        contents: Contents, members: dict[Hashable, fleet_file.Member], saved: fleet_file.Saved
    ) -> PerKey:
        own = contents.header["fleet"]
        fleet = PerKey(model_file.model_of(contents), own["by"], max_keys=own["max_keys"])
        fleet._features = dict.fromkeys(map(model_file.decoded, own["features"]))
        fleet._clock, fleet._saved = own["clock"], saved
        fleet._roster.n_rows, fleet._roster.n_retired = own["n_rows"], own["n_retired"]
        fleet._shelf.n_samples = own["n_samples"]
        for key, (model, last_row) in sorted(members.items(), key=lambda item: item[1].last_row):
            fleet._roster.last_rows[key] = last_row
            fleet._shelf.put(key, model)
        return fleet

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Any:
        """A new fleet with the same arguments and, with `include_attributes`, a copy of every key's model.

        A dict under "model" changes that model's arguments, for every key.

        Parameters
        ----------
        new_params
            The arguments to change, by name.
        include_attributes
            Whether to keep what has been learned.

        Examples
        --------
        >>> from evostream import EvolvingGaussianClusterer
        >>> fleet = PerKey(EvolvingGaussianClusterer(), by="host")
        >>> fleet.learn_one({"host": "a", "ms": 12})
        >>> fleet.clone({"max_keys": 100}, include_attributes=True).keys()
        ['a']

        """
        params = {"model": {}, "by": self.by, "max_keys": self.max_keys} | (new_params or {})
        changes = params["model"][1] if isinstance(params["model"], tuple) else params["model"]
        if isinstance(changes, dict):
            params["model"] = self.model.clone(changes)
        clone = PerKey(**params)
        with self._lock:
            if not include_attributes or not self.n_rows:
                return clone
            if not isinstance(changes, dict) or len(clone._by) != len(self._by):
                raise ValueError(
                    "The keys' models cannot pass to another model or another number of columns. "
                    "Give a dict of the model's new arguments, or clone the fleet without its attributes."
                )
            return self._copied_to(clone, lambda model: model.clone(changes, include_attributes=True))

    def _copied_to(self, fleet: PerKey, copy_of: Callable[[Any], Any]) -> Any:
        with self._lock:
            fleet._features, fleet._clock = dict(self._features), self._clock
            fleet._roster.append(self._roster)
            retired = fleet._roster.make_room()
            fleet._shelf = Shelf(
                fleet.model, {key: copy_of(self._shelf.model(key)) for key in fleet}, self.n_samples
            )
        if retired:
            fleet._tell(retired)
        return fleet

    def _unit_test_params(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        """River's checks ask for arguments that make a model of this class."""
        yield {"model": self.model, "by": self.by}

    def __str__(self) -> str:
        return f"PerKey({self.model})"


@contextmanager
def kept_on(fleet: PerKey, other_shelf: Callable[[Shelf], Shelf]) -> Iterator[None]:
    """For `evostream.dask`: keep a fleet's models on another shelf for a while."""
    with fleet._lock:
        if type(fleet._shelf) is not Shelf:
            raise ValueError("This fleet is on a cluster already. Leave that `with` block first.")
        fleet._shelf = other_shelf(fleet._shelf)
    try:
        yield
    finally:
        with fleet._lock:
            fleet._shelf = fleet._shelf.plain()
