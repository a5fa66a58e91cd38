"""An engine with the names of its features and the kind of its clock: all that a model has learned."""

from __future__ import annotations

import math
import struct
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from evostream.engine.engine import Answers, Engine
from evostream.engine.kernels import calls
from evostream.engine.settings import Settings
from evostream.estimators import clock
from evostream.estimators.features import Features, Sample, numbers_in
from evostream.estimators.tables import Table, read_table

# What packing a dict raises if it is not simply numbers under the known keys.
NOT_PLAIN = (KeyError, struct.error, OverflowError, TypeError, ValueError)


class Learner:
    """Checks all of its input before it changes anything."""

    def __init__(self, settings: Settings, half_life: object, time_key: Hashable | None) -> None:
        self.engine = Engine(settings)
        self.features = Features()
        self.clock: str | None = None
        self.half_life = half_life
        self.time_key = time_key
        self.absent = 0.0 if settings.absent_is_zero else math.nan

    def row(self, x: Sample) -> np.ndarray:
        """A sample to answer for. Keys that were never learned say nothing, and are left out."""
        values = numbers_in(x, self.time_key)
        return self.features.row(values, self.absent if values else math.nan)

    def pack(self, x: Sample) -> bytes:
        """`row` as bytes, more quickly. It may let infinity through, which the kernels refuse."""
        features = self.features
        if type(x) is dict and len(x) == features.width + (self.time_key in x):
            try:
                return features.pack(*features.values(x))
            except NOT_PLAIN:
                pass
        return self.row(x).tobytes()

    def learn_one(self, x: Sample, w: Any, t: Any) -> None:
        values, weight = numbers_in(x, self.time_key), clock.read_weight(w)
        kind, time = clock.read_stamp(x.get(self.time_key) if t is None and self.time_key is not None else t)
        if weight == 0 or all(map(math.isnan, values.values())):
            return
        self._admit(values, kind)
        packed = self.features.row(values, self.absent).tobytes()
        if calls.learn_one(self.engine.state.address, packed, weight, time):
            self.engine.upkeep()

    def read(self, X: Any) -> Table:
        return read_table(X, self.features.names, self.time_key)

    def answer_rows(self, table: Table, **questions: Any) -> Answers:
        absent = self.absent if table.names else math.nan
        return self.engine.run(self.features.rows(table.names, table.values, absent), **questions)

    def learn_rows(self, table: Table, w: Any, t: Any, **questions: Any) -> Answers:
        """Answer each row in turn, and then learn it."""
        n = len(table.values)
        weights = clock.read_weights(w, n)
        kind, times = clock.read_stamps(table.stamps if t is None else t, n)
        if self.absent == 0 or self.clock != kind or not self.features.slots.keys() >= set(table.names):
            weights = weights * ~np.isnan(table.values).all(axis=1)
            if not weights.any():
                return self.answer_rows(table, **questions)
            # Up to the first row that is learned, the model has not met the table's features.
            first = int(np.argmax(weights > 0))
            early = self.answer_rows(table._replace(values=table.values[: first + 1]), **questions)
            self._admit(table.names, kind)
        else:
            early = None
        rows = self.features.rows(table.names, table.values, self.absent)
        answers = self.engine.run(rows, weights, times, **questions)
        if early is not None:
            for whole, start in zip(answers, early, strict=True):
                whole[: len(start)] = start
        return answers

    def _admit(self, keys: Iterable[Hashable], kind: str) -> None:
        clock.require_same_clock(self.clock, kind, self.half_life, self.time_key)
        features = self.features.extended(keys)
        if features is not self.features:
            require_room(len(features.names), self.engine.settings)
            self.engine.add_features(len(features.names) - len(self.features.names))
        self.features, self.clock = features, kind


def require_room(d: int, settings: Settings) -> None:
    if d > (most := settings.most_features()):
        cure = (
            "Use covariance='auto' or 'diagonal'" if settings.covariance == "full" else "Select or hash them"
        )
        raise ValueError(
            f"That makes {d:,} features, but the limit is {most:,} with covariance={settings.covariance!r} "
            f"and max_cells={settings.max_cells}. {cure}."
        )
