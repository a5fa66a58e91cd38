"""How often the rows in a cell repeat each other, and how much evidence its weight therefore is.

A pass reads weight as a number of independent samples. But where a row comes twenty times, or with a weight
of twenty, it would pass for a tight cluster of its own.

Each cell remembers the fingerprints of a few of its rows, drawn by weight, and counts the copies of them that
come later. That is the estimator of Alon, Matias and Szegedy: its mean is the weight that a row of the cell
has together with all its copies. It is exactly 1 in a stream without repeats.
"""

from __future__ import annotations

import numpy as np

from evostream.compiling import subroutine
from evostream.core.cells import EXEMPLARS, Cells

# A stream of only a few values has them as its clusters. So each of c values may count as up to (this / c)²
# samples: many for a handful, and one once there are this many.
FEW_VALUES = 24


def evidence(cells: Cells) -> np.ndarray:
    """For each cell, the independent samples that one unit of its weight is worth.

    The usual number of copies counts as one sample. A row that is more popular still counts by the square
    root of the excess, so that it does not cut up its cluster, but may be one if it stands apart.
    """
    if (cells.copies == 1).all():
        return np.ones(cells.size)
    copies = np.maximum(cells.copies.sum(axis=1, dtype=float) / EXEMPLARS, np.finfo(np.float32).tiny)
    usual = np.sort(copies)[cells.size // 2]
    unit = min(usual, max(1.0, usual * (cells.size / FEW_VALUES) ** 2))
    return np.sqrt(usual / np.maximum(copies, usual)) / unit


def as_evidence(cells: Cells) -> Cells:
    worth = evidence(cells)
    return cells if (worth == 1).all() else cells.weighted(worth)


@subroutine
def scrambled(value: int) -> int:
    """The last steps of SplitMix64, after which each bit depends on all."""
    mixed = np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(mixed ^ mixed >> np.uint64(31))  # type: ignore[return-value]


@subroutine
def uniform(arrival: int) -> float:
    """A draw from [0, 1) that depends on the position in the stream alone."""
    return (scrambled(arrival) & (2**52 - 1)) / 2**52


@subroutine
def fingerprint(row: np.ndarray) -> int:
    words, total = row.view(np.int64), 0
    for j in range(len(words)):
        total += scrambled(words[j] ^ (words[j] >> 32) + j)
    return total


@subroutine
def count_copies(cells: Cells, cell: int, mark: int, given: float, share: float, draw: float) -> None:
    """For a row with that fingerprint, which has that `share` of the cell's weight now that it has joined."""
    exemplars, copies = cells.exemplars, cells.copies
    for slot in range(EXEMPLARS):
        draw = draw + 1 / EXEMPLARS - (draw + 1 / EXEMPLARS >= 1)
        if draw < share:
            exemplars[cell, slot], copies[cell, slot] = np.int32(mark), given
        elif exemplars[cell, slot] == np.int32(mark):
            copies[cell, slot] += 2 * given
