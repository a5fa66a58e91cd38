"""A long table in bounded memory, with every spike kept."""

from __future__ import annotations

import numpy as np


class Envelope:
    """The lowest and highest value of each column, in each stretch of `width` consecutive rows.

    The width doubles whenever there would be more than `most` stretches. NaN is passed over.

    Examples
    --------
    >>> envelope = Envelope(most=2)
    >>> envelope.add(np.array([[1.0], [9], [np.nan], [2], [3]]))
    >>> envelope.width, envelope.low.tolist(), envelope.high.tolist()
    (4, [[1.0], [3.0]], [[9.0], [3.0]])

    """

    def __init__(self, most: int) -> None:
        self.most, self.rows, self.width = most, 0, 1
        self.low = self.high = np.empty((0, 0))

    def add(self, table: np.ndarray) -> None:
        """Add rows, which may have more columns than the earlier ones."""
        earlier_width, columns = self.width, table.shape[1]
        while self.rows + len(table) > self.most * self.width:
            self.width *= 2
        first_rows = np.r_[np.arange(len(self.low)) * earlier_width, self.rows + np.arange(len(table))]
        starts = np.flatnonzero(np.diff(first_rows // self.width, prepend=-1))
        self.low = np.fmin.reduceat(np.vstack([widened(self.low, columns), table]), starts)
        self.high = np.fmax.reduceat(np.vstack([widened(self.high, columns), table]), starts)
        self.rows += len(table)


def widened(table: np.ndarray, columns: int) -> np.ndarray:
    """With NaN in the columns that it lacks."""
    if table.shape[1] >= columns:
        return table
    lacking = np.full((len(table), columns - table.shape[1], *table.shape[2:]), np.nan)
    return np.concatenate([table, lacking], axis=1)
