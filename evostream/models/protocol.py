"""What every model answers to. The runner, Dask, the report and `PerKey` need nothing else."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

# What a blank model answers in each column. It also stands for the rows of keys that have no model.
BLANK = {"cluster": np.int64(-1), "score": np.float64(0), "anomaly": np.False_, "incident": np.int64(-1)}


class Batch(NamedTuple):
    """Rows for a model, which checks all of them before it learns any."""

    table: Any  # an array, `Columns`, a data frame, an Arrow table or a list of dicts
    t: Any = None  # stamps, as numbers or datetimes, unless the table has them under the model's time_key
    w: Any = None  # weights, which a monitor refuses
    keys: Any = None  # for a fleet, each row's key, unless the table has them under `by`
    muted: Any = None  # for monitors, whether each row is in maintenance: it opens nothing and is not learned
    is_muted: Callable[[Hashable, Any], bool] | None = None  # the same by key and stamp, for silent keys


class KeyedChange(NamedTuple):
    """An incident opened or closed at this row of the batch. Outside a fleet, the key is None."""

    row: int
    event: str
    incident: Any
    key: Hashable = None


class Result(NamedTuple):
    """The answers for a batch. Each row was answered before it was learned."""

    columns: dict[str, np.ndarray]  # the wanted ones of the model's `answers`, with a value for each row
    reasons: Mapping[int, Any] = {}  # for each row with an alarm, each feature's share
    expected: Any = None  # a monitor's `Band`: three arrays of rows by `model.features`
    values: Any = None  # with `expected`, in the same layout: what was judged, a counter as its rate
    rates: Any = None  # and whether each of those values is a rate
    changes: Sequence[KeyedChange] = ()  # in the order of their rows
    events: Sequence[tuple[Hashable, Any]] = ()  # (key, Event) for each change in the set of clusters


class Model(Protocol):
    """A clusterer, a detector, a monitor or a fleet of one of those."""

    @property
    def answers(self) -> tuple[str, ...]:
        """The columns that it can give, in the order of `BLANK`. A monitor's include "incident"."""

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The numeric features, in the order in which they were met."""

    @property
    def categorical(self) -> Sequence[Hashable] | None: ...

    @property
    def time_key(self) -> Hashable | None: ...

    @property
    def n_samples(self) -> int: ...

    def process(self, batch: Batch, learn: bool = True, want: Collection[str] | None = None) -> Result:
        """Answer each row in turn, and then learn it if `learn` is true.

        `want` names the columns to work out, and may add "reasons" and "expected". By default it is
        `answers`. What a model cannot give, it leaves out. Changes and events always come.
        """

    def save(self, path: str | os.PathLike[str], notes: dict[str, Any] | None = None) -> None: ...


def members(model: Any) -> list[tuple[Hashable, Any]]:
    """Each key of a fleet with its model. A single model has the key None. They are only to be read."""
    return model._members() if hasattr(model, "by") else [(None, model)]


def template(model: Any) -> Any:
    """The model that has the settings: a fleet's blank one, or else the model itself."""
    return model.model if hasattr(model, "by") else model


def open_incidents(model: Any) -> list[tuple[Hashable, Any]]:
    """(key, Incident) for each incident that is open now."""
    if "incident" not in model.answers:
        return []
    return [(key, one) for key, monitor in members(model) for one in monitor.incidents if one.end is None]
