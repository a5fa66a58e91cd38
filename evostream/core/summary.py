"""The cells as the kernels use them: with spare ones, and laid out for the search."""

from __future__ import annotations

import functools
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import chdtri

from evostream.core.cells import Cells
from evostream.core.metric import Metric
from evostream.packing import SCRATCH, Axes, Packed, ScratchInt

# The share of a Gaussian's own samples that open a new cell, that count as novel, and that are taken
# for strays.
OPENING_TAIL, NOVEL_TAIL, STRAY_TAIL = 1e-3, 1e-4, 1e-9
# A cell that is wider than most takes samples from farther off, by up to this factor in variance.
WIDEST_GATE = 3.0
# A float32 holds this with room to add a distance.
LARGEST_PENALTY = 1e30

Singles = Annotated[np.ndarray, Axes("cells", dtype=np.float32)]
ScratchVector = Annotated[np.ndarray, Axes("d", scratch=True)]


class Gates(NamedTuple):
    """The squared distances past which a sample opens a cell, is novel, and is in no cluster."""

    opening: float
    novel: float
    stray: float


@functools.lru_cache
def gates_for(d: int) -> Gates:
    return Gates(*chdtri(max(d, 1), [OPENING_TAIL, NOVEL_TAIL, STRAY_TAIL]).tolist())


class Summary(Packed):
    """The first `n_cells` are in use, and the rest are zero. `placing` has the kernels."""

    cells: Cells
    n_cells: Annotated[int, Axes(within="cells")]
    metric: Metric
    gates: Gates
    places: Annotated[
        np.ndarray, Axes("d", "cells", dtype=np.float32, aligned=True)
    ]  # the means in the metric
    width_penalty: Singles  # what a cell's width adds to squared distances from it
    cell_gate: Singles  # the squared distance up to which it takes a sample

    # The sample at hand, with NaN for what is missing, and what has been measured of it.
    point: ScratchVector = SCRATCH
    n_observed: ScratchInt = 0
    distances: Annotated[np.ndarray, Axes("cells", dtype=np.float32, scratch=True)] = SCRATCH
    nearest: ScratchInt = 0
    place: Annotated[np.ndarray, Axes("d", dtype=np.float32, scratch=True)] = SCRATCH
    gap: ScratchVector = SCRATCH
    weights: ScratchVector = SCRATCH

    @classmethod
    def of(cls, cells: Cells, metric: Metric, capacity: int) -> Summary:
        """It has copies of the cells, in which a feature that a cell never had is as in its neighbours."""
        d, means = cells.mean.shape[1], cells.completed(metric.sharpness).mean
        cells, gates = cells._replace(mean=np.where(cells.observed > 0, cells.mean, means)), gates_for(d)
        places = np.zeros((d, capacity), np.float32)
        places[:, : cells.size] = metric.places(means).T
        # A wide cell would catch samples that have nothing to do with it, so it counts as farther off.
        spreads = np.zeros(capacity)
        spreads[: cells.size] = metric.spreads(cells.scatter) / cells.weight
        return cls(
            cells=cells.with_spares(capacity),
            n_cells=cells.size,
            metric=metric,
            gates=gates,
            places=places,
            width_penalty=(spreads - gates.opening).clip(0.0, LARGEST_PENALTY).astype(np.float32),
            cell_gate=(gates.opening * (spreads / max(d, 1)).clip(1.0, WIDEST_GATE)).astype(np.float32),
        )

    @property
    def capacity(self) -> int:
        return self.cells.size

    def in_use(self) -> Cells:
        """Views of the summary's own arrays where those are contiguous, so change none in place."""
        return Cells(*(np.ascontiguousarray(values[: self.n_cells]) for values in self.cells))

    def check(self) -> None:
        if not self.capacity or self.length("rows") not in (1, self.length("d")):
            raise ValueError("the cells have the wrong shape")
