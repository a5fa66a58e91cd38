"""What a learner stores in a model file: a lasting core, and a cache that only its own release reads."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from evostream import store
from evostream.cluster.identity import Event
from evostream.engine import migration, saving
from evostream.engine.engine import Engine
from evostream.engine.settings import Settings
from evostream.engine.state import State
from evostream.models.clock import DATES, NUMBERS, UNSTAMPED
from evostream.models.features import Features
from evostream.models.learner import Learner

CACHE_FOLDER = "cache/"


def record_of(learner: Learner) -> store.Record:
    """With copies of the arrays, so that another thread may learn while they are written."""
    with learner.lock:
        (numbers, arrays), (cached_numbers, cached_arrays) = map(_by_type, saving.split(learner.engine.state))
        header = {
            "features": [store.encoded_key(name) for name in learner.features.names],
            "slots": learner.features.order.tolist(),
            "categories": list(learner.counted_categories().items()),
            "clock": learner.clock,
            "events": list(learner.engine.events),
            "numbers": numbers,
            "cache": {"key": saving.cache_key(), "numbers": cached_numbers},
        }
    return store.Record(
        header, arrays | {CACHE_FOLDER + path: array for path, array in cached_arrays.items()}
    )


def _by_type(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    arrays = {name: value.copy() for name, value in values.items() if isinstance(value, np.ndarray)}
    return store.encoded_all({name: value for name, value in values.items() if name not in arrays}), arrays


def restore(learner: Learner, record: store.Record) -> None:
    """Give a new learner, made with the saved arguments, all that the saved one had learned."""
    header, settings = record.header, learner.engine.settings
    state, names = _state_in(record, settings), tuple(map(store.decoded, header["features"]))
    if sorted(header["slots"]) != list(range(state.n_features)) or len(set(names)) != state.n_features:
        raise ValueError("its features do not match its arrays")
    if header["clock"] not in (None, UNSTAMPED, NUMBERS, DATES):
        raise ValueError("its clock is unknown")
    events = tuple(Event(kind, at, tuple(old), tuple(new)) for kind, at, old, new in header["events"])
    learner.categories = dict(header.get("categories", ()))
    learner.engine = Engine(settings, state, events)
    learner.features, learner.clock = (
        Features(names, header["slots"], learner.features.categorical),
        header["clock"],
    )
    if state.length("columns") != settings.n_columns or not all(learner.counted_categories()):
        raise ValueError("its categories do not match its arrays")


def _state_in(record: store.Record, settings: Settings) -> State:
    header, arrays = record
    lasting, cache = store.decoded_all(header["numbers"]) | arrays, header.get("cache") or {}
    if record.version < 3:
        return migration.migrated(lasting, record.version, settings)
    if cache.get("key") == saving.cache_key():
        with suppress(*store.DAMAGE):  # if the fault is the core's, rebuilding will meet it too
            cached = {name.removeprefix(CACHE_FOLDER): array for name, array in arrays.items()}
            return saving.restored(lasting, store.decoded_all(cache["numbers"]) | cached, settings)
    return saving.answering(saving.bare(lasting, settings), settings)
