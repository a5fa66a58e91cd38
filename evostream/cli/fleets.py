"""`--by`: a model for each key."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import evostream
from evostream.io.columns import tidy_name
from evostream.io.config import DataSection
from evostream.io.errors import UsageError
from evostream.io.fields import as_option
from evostream.io.samples import Samples


def is_fleet(model: object) -> bool:
    return isinstance(model, evostream.PerKey)


def template_of(model: Any) -> Any:
    """The model that has the settings."""
    return model.model if is_fleet(model) else model


def for_each_key(model: Any, data: DataSection) -> Any:
    """A fleet of a new model if the data has keys, else that model."""
    if data.by is None:
        return model
    limit = {} if data.max_keys is None else {"max_keys": data.max_keys}
    return evostream.PerKey(model, by=data.by[0] if len(data.by) == 1 else data.by, **limit)


def with_same_keys(saved: Any, path: Path, data: DataSection) -> Any:
    """A saved model, if it has its keys from the same columns as the data, or both have none."""
    if not is_fleet(saved):
        if data.by is not None:
            raise UsageError(f"{path} holds one model for all rows. For --by, start a new model file.")
        return saved
    own = list(map(str, saved.by if isinstance(saved.by, list | tuple) else [saved.by]))
    if [tidy_name(name).casefold() for name in own] != [tidy_name(name).casefold() for name in data.by or ()]:
        raise UsageError(f"{path} holds a model for each key. Give --by {as_option(own)}.")
    if data.max_keys in (None, saved.max_keys):
        return saved
    return saved.clone({"max_keys": data.max_keys}, include_attributes=True)


class Keys:
    """Gives a file's keys, which are texts, as a fleet knows them. One made in Python may have numbers."""

    def __init__(self, model: Any) -> None:
        self._spellings = {
            text: key for key in (model if is_fleet(model) else ()) if (text := as_text(key)) != key
        }

    def argument(self, samples: Samples) -> dict[str, Any]:
        """What a batch call needs besides the rows."""
        if samples.keys is None:
            return {}
        keys = samples.keys[samples.usable].tolist()
        return {"keys": [self._spellings.get(key, key) for key in keys] if self._spellings else keys}


def as_text(key: Hashable) -> str | tuple[str, ...]:
    return tuple(map(str, key)) if isinstance(key, tuple) else str(key)


def key_facts(fleet: Any) -> dict[str, str]:
    return {"keys": f"{len(fleet):,}" + (f", and {fleet.n_retired:,} retired" if fleet.n_retired else "")}
