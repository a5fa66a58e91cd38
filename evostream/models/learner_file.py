"""What a learner stores in a model file: a lasting core, and a cache that only its own release reads."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from evostream.cluster.identity import Event
from evostream.engine import core, version_1
from evostream.engine.engine import Engine
from evostream.engine.settings import Settings
from evostream.engine.state import State
from evostream.models.clock import DATES, NUMBERS, UNSTAMPED
from evostream.models.features import Features
from evostream.models.learner import Learner
from evostream.models.model_file import DAMAGE, Contents, decoded, decoded_all, encoded_all, encoded_key

CACHE_FOLDER = "cache/"


def contents_of(learner: Learner) -> Contents:
    """With copies of the arrays, so that another thread may learn while they are written."""
    with learner.lock:
        (numbers, arrays), (cached_numbers, cached_arrays) = map(_by_type, core.split(learner.engine.state))
        header = {
            "features": [encoded_key(name) for name in learner.features.names],
            "slots": learner.features.order.tolist(),
            "categories": list(learner.counted_categories().items()),
            "clock": learner.clock,
            "events": list(learner.engine.events),
            "numbers": numbers,
            "cache": {"key": core.cache_key(), "numbers": cached_numbers},
        }
    return Contents(header, arrays | {CACHE_FOLDER + path: array for path, array in cached_arrays.items()})


def _by_type(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    arrays = {name: value.copy() for name, value in values.items() if isinstance(value, np.ndarray)}
    return encoded_all({name: value for name, value in values.items() if name not in arrays}), arrays


def restore(learner: Learner, contents: Contents) -> None:
    """Give a new learner, made with the saved arguments, all that the saved one had learned."""
    header, settings = contents.header, learner.engine.settings
    state, names = _state_in(contents, settings), tuple(map(decoded, header["features"]))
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


def _state_in(contents: Contents, settings: Settings) -> State:
    header, arrays = contents
    lasting, cache = decoded_all(header["numbers"]) | arrays, header.get("cache") or {}
    if header.get("version") == 1:
        return version_1.migrated(lasting, settings)
    if cache.get("key") == core.cache_key():
        with suppress(*DAMAGE):  # if the fault is the core's, rebuilding will meet it too
            cached = {name.removeprefix(CACHE_FOLDER): array for name, array in arrays.items()}
            return core.restored(lasting, decoded_all(cache["numbers"]) | cached, settings)
    return core.rebuilt(lasting, settings)
