"""Reading a table that has its newest row first from its end."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Hashable, Iterator

import numpy as np
import pyarrow as pa

from evostream.io.base import Samples
from evostream.io.rows import Rows

# Late rows and a clock that is set back make some steps fall, but not this share of so many.
FALLING_SHARE, JUDGED_STEPS = 0.9, 1000


class TimeOrder:
    """Counts the steps in time from each row to the next of its key."""

    def __init__(self) -> None:
        self.steps = self.falls = 0
        self._last: dict[Hashable, float] = {}

    def add(self, samples: Samples) -> None:
        """Rows after the first `JUDGED_STEPS` steps are not looked at."""
        if samples.stamps is None or self.steps >= JUDGED_STEPS:
            return
        stamps = samples.stamps[samples.usable].astype(float).tolist()
        keys = [None] * len(stamps) if samples.keys is None else samples.keys[samples.usable]
        for key, stamp in zip(keys, stamps, strict=True):
            last, self._last[key] = self._last.get(key, stamp), stamp
            self.steps, self.falls = self.steps + (stamp != last), self.falls + (stamp < last)
            if self.steps == JUDGED_STEPS:
                return

    @property
    def is_newest_first(self) -> bool:
        return self.falls >= max(1, FALLING_SHARE * self.steps)


def reversed_rows(batches: Iterator[Rows]) -> Iterator[Rows]:
    """The rows from the last to the first. They wait in a temporary file, so memory stays bounded."""
    with tempfile.TemporaryFile() as file:
        starts = []
        for last in batches:
            starts.append(file.tell())
            pickle.dump((last.data.columns, last.lines, last.texts, last.faults), file)
        for start in reversed(starts):
            file.seek(start)
            columns, lines, texts, faults = pickle.load(file)
            order = np.arange(len(lines))[::-1]
            columns += [pa.nulls(len(lines), field.type) for field in list(last.data.schema)[len(columns) :]]
            data = pa.RecordBatch.from_arrays(
                [cells.take(order) for cells in columns], schema=last.data.schema
            )
            yield Rows(last.table, data, lines[order], None if texts is None else texts.take(order), faults)
