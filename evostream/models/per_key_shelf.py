"""Where a fleet's models are kept and called. `evostream.dask` has a shelf that spans workers."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from evostream.models.tables import Columns


class Visit(NamedTuple):
    """One model's part of a batch."""

    key: Hashable
    is_new: bool
    is_kept: bool
    columns: Columns
    arguments: dict[str, Any]


class Round(NamedTuple):
    """A batch, shared out. The models of the `retired` keys leave, after any last visit."""

    method: str
    visits: list[Visit]
    retired: list[Hashable]
    changes_models: bool


class Reply(NamedTuple):
    answer: Any
    features: tuple[Hashable, ...]  # the model's, afterwards


class Shelf:
    """The models by key, in this process."""

    def __init__(self, blank: Any, models: dict[Hashable, Any] | None = None, n_samples: int = 0) -> None:
        self.blank = blank
        self.models = {} if models is None else models
        self.n_samples = n_samples

    def model(self, key: Hashable) -> Any:
        """A key has none yet if the batch that brought it was interrupted."""
        if key not in self.models:
            self.models[key] = self.blank.clone()
        return self.models[key]

    def lend(self, key: Hashable) -> Any:
        """The model, for a caller that may change it."""
        return self.model(key)

    def put(self, key: Hashable, model: Any) -> None:
        self.models[key] = model

    def drop(self, keys: Iterable[Hashable]) -> dict[Hashable, Any]:
        return {key: self.models.pop(key) for key in keys if key in self.models}

    def run(self, round: Round) -> list[Reply]:
        leaving, replies = self.drop(round.retired), []
        for key, is_new, is_kept, columns, arguments in round.visits:
            model = None if is_new else self.models.get(key) if is_kept else leaving.pop(key, None)
            if model is None:
                model = self.blank.clone()
                if is_kept:
                    self.models[key] = model
            before = counted(model).n_samples
            try:
                answer = getattr(model, round.method)(columns, **arguments)
            finally:
                self.n_samples += counted(model).n_samples - before
            replies.append(Reply(answer, counted(model).features))
        return replies

    def plain(self) -> Shelf:
        """A shelf in this process, to succeed this one."""
        return self


def counted(model: Any) -> Any:
    """What has `n_samples`, `features` and `time_key`, which a detector leaves to its clusterer."""
    return model if hasattr(model, "time_key") else model.clusterer
