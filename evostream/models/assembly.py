"""The answers of a fleet's keys, put back in the order of the batch's rows."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np

from evostream.models.key_store import Reply
from evostream.models.monitor_answers import Band
from evostream.models.protocol import BLANK, KeyedChange, Result


class Assembly:
    """For `n` rows. With `features`, it also gathers a monitor's bands, in that order."""

    def __init__(self, n: int, columns: Collection[str], features: Sequence[Hashable] | None) -> None:
        self.fleet_changes: list[KeyedChange] = []  # of keys that fall silent or are retired
        self._changes: list[KeyedChange] = []
        self._columns = {name: np.full(n, BLANK[name]) for name in columns}
        self._reasons: dict[int, Any] = {}
        self._events: list[tuple[Hashable, Any]] = []
        self._features = None if features is None else tuple(features)
        # Left unfilled, since most rows are about to be written, and by several threads.
        self._bands = np.empty((4, n, len(features or ())))
        self._rates = np.zeros(self._bands.shape[1:], bool)
        self._has_bands = np.zeros(n, bool)

    def place(self, rows: np.ndarray, reply: Reply) -> Reply:
        """Take the arrays out of one key's reply. Threads may do this for different keys at once."""
        result = reply.answer
        for name, column in self._columns.items():
            column[rows] = result.columns[name]
        if self._features is not None:
            wholes, pieces = [*self._bands, self._rates], [*result.expected, result.values, result.rates]
            if reply.features != self._features:
                pieces = self._reordered(pieces, reply.features, self._features)
            for whole, piece in zip(wholes, pieces, strict=True):
                whole[rows] = piece
            self._has_bands[rows] = True
        return reply._replace(answer=Result({}, result.reasons, changes=result.changes, events=result.events))

    @staticmethod
    def _reordered(pieces: list[Any], own: Sequence[Hashable], wanted: Sequence[Hashable]) -> list[Any]:
        """Each key has its own order of features, and perhaps only some of the fleet's."""
        places = {feature: place for place, feature in enumerate(own)}
        order, n = [places.get(feature, -1) for feature in wanted], len(pieces[0])
        blanks = [np.full(n, False if piece.dtype == bool else np.nan) for piece in pieces]
        return [np.column_stack(pair)[:, order] for pair in zip(pieces, blanks, strict=True)]

    def add(self, key: Hashable, rows: np.ndarray, result: Result) -> None:
        """What `place` has left, in an order that does not depend on the threads."""
        self._reasons.update((int(rows[row]), shares) for row, shares in result.reasons.items())
        self._changes += [
            KeyedChange(int(rows[one.row]), one.event, one.incident, key) for one in result.changes
        ]
        self._events += [(key, event) for _, event in result.events]

    def result(self) -> Result:
        changes = sorted(self.fleet_changes + self._changes, key=lambda change: change.row)
        result = Result(
            self._columns, dict(sorted(self._reasons.items())), changes=changes, events=self._events
        )
        if self._features is None:
            return result
        self._bands[:, ~self._has_bands] = np.nan
        return result._replace(expected=Band(*self._bands[:3]), values=self._bands[3], rates=self._rates)
