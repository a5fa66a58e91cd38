"""Reading a table that has its newest row first from its end."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from evostream.io.base import Samples
from evostream.io.rows import Rows

# Late rows and a clock that is set back make some steps fall, but not nearly all.
FALLING_SHARE = 0.9


def is_newest_first(batches: Sequence[Samples], fewest_steps: int) -> bool:
    """Whether nearly every step in time from a row to the next of its key goes back."""
    stamps, series = np.empty(0), np.empty(0, int)
    for samples in batches:
        if samples.stamps is not None:
            keys = np.zeros(len(samples)) if samples.keys is None else samples.keys
            stamps = np.append(stamps, samples.stamps[samples.usable].astype(float))
            series = np.append(series, np.fromiter(map(hash, keys[samples.usable].tolist()), int))
    order = np.argsort(series, kind="stable")
    steps = np.diff(stamps[order])[np.diff(series[order]) == 0]
    return bool((steps < 0).sum() >= max(fewest_steps, FALLING_SHARE * np.count_nonzero(steps)))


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
