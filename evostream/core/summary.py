"""The cells as the kernels use them: with spare ones, and laid out for the search."""

from __future__ import annotations

import functools
import math
import operator
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import subroutine
from evostream.core.cells import Cells
from evostream.core.metric import WIDE, Metric
from evostream.packing import SCRATCH, Axes, Packed, ScratchInt

# A sample opens a new cell, counts as novel, and is taken for a stray when its distance is as unlikely as
# this many deviations of one feature.
OPENING_DEVIATIONS, NOVEL_DEVIATIONS, STRAY_DEVIATIONS = 3.05, 3.65, 5.7
# A float32 holds this with room to add a distance.
LARGEST_PENALTY = 1e30

Singles = Annotated[np.ndarray, Axes("cells", dtype=np.float32)]
ScratchVector = Annotated[np.ndarray, Axes("d", scratch=True)]


class Gates(NamedTuple):
    """The squared distances past which a sample opens a cell, is novel, and is in no cluster."""

    opening: float
    novel: float
    stray: float


@subroutine
def chi_square(deviations: float, d: int) -> float:
    """The squared distance in d dimensions that is as unlikely, by Wilson and Hilferty's approximation."""
    variance = 2 / (9 * max(d, 1))
    return max(d, 1) * max(1 - variance + deviations * math.sqrt(variance), 0.0) ** 3


@functools.cache
def gates_for(d: int) -> Gates:
    levels = OPENING_DEVIATIONS, NOVEL_DEVIATIONS, STRAY_DEVIATIONS
    return Gates(*(chi_square.py_func(level, d) for level in levels))  # type: ignore[attr-defined]


class Summary(Packed):
    """The first `n_cells` are in use, and the rest are zero. `placing` has the kernels."""

    cells: Cells
    n_cells: Annotated[int, Axes(within="cells")]
    metric: Metric
    gates: Gates
    whitened_means: Annotated[np.ndarray, Axes("d", "cells", dtype=np.float32, aligned=True)]
    width_penalty: Singles  # what a cell's width adds to squared distances from it
    cell_gate: Singles  # the squared distance up to which it takes a sample

    # The sample at hand, with NaN for what is missing, and what has been measured of it.
    point: ScratchVector = SCRATCH
    n_observed: ScratchInt = 0
    distances: Annotated[np.ndarray, Axes("cells", dtype=np.float32, scratch=True)] = SCRATCH
    nearest: ScratchInt = 0
    whitened: Annotated[np.ndarray, Axes("d", dtype=np.float32, scratch=True)] = SCRATCH
    gap: ScratchVector = SCRATCH
    weights: ScratchVector = SCRATCH

    @classmethod
    def of(cls, cells: Cells, metric: Metric, capacity: int, old: Summary | None = None) -> Summary:
        """A feature that a cell never had is as in its neighbours. It may share arrays with `old`, which it
        is to succeed.
        """
        d, means = cells.mean.shape[1], cells.completed(metric.inverse_scale).mean
        if means is not cells.mean:
            cells = cells._replace(mean=np.where(cells.observed > 0, cells.mean, means))
        whitened, gates = np.zeros((d, capacity), np.float32), gates_for(d)
        whitened[:, : cells.size] = metric.whitened(means).T
        # A wide cell would catch samples that have nothing to do with it, so it counts as farther off.
        spreads = np.zeros(capacity, np.float32)
        spreads[: cells.size] = np.minimum(metric.traces(cells.scatter) / cells.weight, LARGEST_PENALTY)
        return cls(
            cells=cells.with_spares(capacity, old.cells if old else None),
            n_cells=cells.size,
            metric=metric,
            gates=gates,
            whitened_means=whitened,
            width_penalty=np.maximum(spreads - gates.opening, 0.0),
            cell_gate=gates.opening * np.minimum(np.maximum(spreads / max(d, 1), 1.0), WIDE),
        )

    @property
    def capacity(self) -> int:
        return self.cells.size

    def in_use(self) -> Cells:
        """Views of the summary's own arrays where those are contiguous, so change none in place."""
        return Cells(*map(np.ascontiguousarray, map(operator.itemgetter(slice(self.n_cells)), self.cells)))

    def check(self) -> None:
        if not self.capacity or self.length("rows") not in (1, self.length("d")):
            raise ValueError("the cells have the wrong shape")
