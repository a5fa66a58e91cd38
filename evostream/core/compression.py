"""Freeing cells when all are in use."""

from __future__ import annotations

import numpy as np

from evostream.core import neighbours
from evostream.core.cells import Cells
from evostream.core.merge_kernels import choose_merges
from evostream.core.metric import Metric

# Freeing a fifth at once spreads the cost over many samples, and loses little detail.
KEPT_SHARE = 0.8
# Merging costs less than Ward's criterion says once a cell's variance is this many times the usual.
WIDE_CELL = 4.0


def cheapest_groups(cells: Cells, metric: Metric, wanted: int) -> np.ndarray:
    """Group the cells into `wanted` groups at the least cost, or as few as their neighbours allow."""
    places = metric.places(cells.mean)
    pairs = neighbours.pairs_of(neighbours.nearest(places))
    leaders, usual = np.arange(cells.size), WIDE_CELL * places.shape[1]
    spreads, costs = metric.spreads(cells.scatter), np.empty(pairs.shape[1])
    merges, scratch = cells.size - wanted, np.empty((2, cells.size))
    choose_merges(cells.weight.copy(), places, spreads, pairs, usual, merges, leaders, costs, scratch)
    return neighbours.compact(leaders)


def compress(cells: Cells, metric: Metric) -> Cells:
    groups = cheapest_groups(cells.completed(metric.sharpness), metric, int(KEPT_SHARE * cells.size))
    return cells.pooled(groups, groups.max() + 1)


def compressed(cells: Cells, metric: Metric, capacity: int) -> Cells:
    """Few enough to leave some of that capacity free."""
    while cells.size > (1 + KEPT_SHARE) / 2 * capacity:
        cells = compress(cells, metric)
    return cells
