"""Where each cluster is, how wide, and how it has changed over the arrivals of its samples."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.compiling import allocating_kernel
from evostream.core.cells import Cells
from evostream.gaussian import matrices
from evostream.packing import NONE

# Stands for a cluster whose cells have all been pooled into others. Its square is still above zero.
EMPTY_WEIGHT = 1e-100
TINY = float(np.finfo(float).tiny)


class Trends(NamedTuple):
    """A row for each cluster, and in the last five a column for each coordinate."""

    arrival: np.ndarray  # the mean position of its samples in the stream
    interval: np.ndarray  # their usual spacing
    seen: np.ndarray  # the independent samples that had the coordinate
    mean: np.ndarray
    variance: np.ndarray
    slope: np.ndarray  # of the regression on arrival
    explained: np.ndarray  # the share of the variance that this explains

    @classmethod
    def of(cls, cells: Cells, labels: np.ndarray, k: int, prior: np.ndarray, floor: np.ndarray) -> Trends:
        """The cells are evidence. `prior` is added to each scatter, and `floor` to each variance."""
        arrivals = cells.weight, cells.squares, cells.arrival, cells.arrival_scatter
        moments = cells.observed, cells.mean, matrices.diagonal(cells.scatter).copy(), cells.trend
        return cls(*_regress(labels, k, *arrivals, *moments, prior, floor))


@allocating_kernel
def _regress(
    labels: np.ndarray,
    k: int,
    weights: np.ndarray,
    squares: np.ndarray,
    arrivals: np.ndarray,
    arrival_scatters: np.ndarray,
    observed: np.ndarray,
    means: np.ndarray,
    scatters: np.ndarray,
    trends: np.ndarray,
    prior: np.ndarray,
    floor: np.ndarray,
) -> tuple:
    d = means.shape[1]
    total, square, arrival, spread = np.zeros(k), np.zeros(k), np.zeros(k), np.zeros(k)
    seen, mean, scatter, trend = np.zeros((k, d)), np.zeros((k, d)), np.zeros((k, d)), np.zeros((k, d))
    for cell in range(len(labels)):
        own = labels[cell]
        if own == NONE:
            continue
        before, delay = total[own], arrivals[cell] - arrival[own]
        total[own], square[own] = before + weights[cell], square[own] + squares[cell]
        arrival[own] += weights[cell] / total[own] * delay
        spread[own] += arrival_scatters[cell] + before * (weights[cell] / total[own]) * delay * delay
        for j in range(d):
            share = observed[cell, j] / (seen[own, j] + observed[cell, j]) if observed[cell, j] > 0 else 0.0
            gap = means[cell, j] - mean[own, j]
            scatter[own, j] += scatters[cell, j] + seen[own, j] * share * gap * gap
            trend[own, j] += trends[cell, j] + seen[own, j] * share * gap * delay
            seen[own, j], mean[own, j] = seen[own, j] + observed[cell, j], mean[own, j] + share * gap
    interval, explained = np.empty(k), np.empty((k, d))
    for own in range(k):
        weight = max(total[own], EMPTY_WEIGHT)
        samples = max(weight * weight / max(square[own], TINY), 1.0)
        interval[own] = max((math.sqrt(12 * spread[own] / weight) + 1) / samples, 1.0)
        for j in range(d):
            slope = trend[own, j] / (spread[own] + TINY)
            explained[own, j] = min(max(slope * trend[own, j] / (scatter[own, j] + TINY), 0.0), 0.999)
            variance = (scatter[own, j] + prior[j]) / (seen[own, j] if seen[own, j] > 0 else 1.0) + floor[j]
            # The copies of a sample count as one, and so do the samples that have all but decayed.
            seen[own, j] *= min(max(weight, 1.0), samples) / weight
            scatter[own, j], trend[own, j] = variance, slope
    return arrival, interval, seen, mean, scatter, trend, explained
