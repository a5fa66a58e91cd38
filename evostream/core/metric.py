"""The metric that all cells share, which is what frees the model from units and scalers."""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import allocating_kernel
from evostream.core import neighbours
from evostream.core.categories import SKETCH_FLOOR, sketch_width
from evostream.core.cells import Cells
from evostream.core.marginals import Marginals
from evostream.core.repeats import FEW_VALUES
from evostream.core.scales import Scales, measure_features
from evostream.core.skew import Skew
from evostream.gaussian import inverting, matrices
from evostream.packing import Axes

# The search for a cell is in float32. Sums of squares of coordinates up to this size stay finite.
FARTHEST_COORDINATE = 1e15
# In fitting, means are held within this many scales, so that their coordinates are not cut short at that
# size.
FARTHEST_MEAN = 1e9
# The typical cell's shape is drawn this far toward the features' own scales. Left alone it would feed
# on itself, as cells take the shape of the metric that made them.
SHRINKAGE = 0.4
# A Gaussian with this many times the typical variance is wide: it holds outliers, and sets no standard.
WIDE = 4.0
# No component is thinner than this share of a cell's variance, so collinear features favour none.
THINNEST = 0.01

Vector = Annotated[np.ndarray, Axes("d")]


class Metric(NamedTuple):
    origin: Vector
    whitener: Annotated[np.ndarray, Axes("rows", "d")]
    inverse_scale: Vector  # the reciprocal deviation of each coordinate alone
    n_varying: int  # the coordinates that were not constant when it was fitted

    def whitened(self, means: np.ndarray) -> np.ndarray:
        whitened = matrices.apply(self.whitener, means - self.origin)
        return np.maximum(np.minimum(whitened, FARTHEST_COORDINATE), -FARTHEST_COORDINATE)

    def traces(self, scatters: np.ndarray) -> np.ndarray:
        """Of the scatters, once whitened."""
        return np.maximum(matrices.flat(scatters) @ matrices.gram(self.whitener).ravel(), 0.0)


def coordinate_scales(cells: Cells, marginals: Marginals, skew: Skew) -> Scales:
    """Of the sketch of any categories, and then of the features or their subspace. The cells are evidence."""
    sketched, d = sketch_width(cells.counts.shape[1]), cells.mean.shape[1]
    parts = []
    if fixed := d if cells.is_wide else sketched:
        # The coordinates of a subspace share a unit, or its weakest directions would count as the main ones
        # do.
        floor = np.where(np.arange(fixed) < sketched, SKETCH_FLOOR, 0.0)
        parts.append(Scales(np.zeros(fixed), np.ones(fixed), floor, np.ones(fixed, bool)))
    if d > fixed:
        own = measure_features(marginals, skew, 1 / FARTHEST_MEAN, 1 / d)
        if cells.size < FEW_VALUES and cells.samples.sum() > WIDE * cells.size:
            # A few values that recur are states, and not roundings of a continuum.
            own = own._replace(floor=own.floor * min(1.0, WIDE * cells.size / FEW_VALUES) ** 4)
        parts.append(own)
    return parts[0] if len(parts) == 1 else Scales(*map(np.concatenate, zip(*parts, strict=True)))


def fit_metric(cells: Cells, scales: Scales, earlier: Metric) -> Metric:
    """Whiten by the typical cell's covariance. `earlier` says which cells are neighbours, and too wide.

    The cells are evidence, with no gaps.
    """
    d, rows, n_varying = len(scales.scale), cells.rows, int(np.count_nonzero(scales.varies))
    if n_varying != earlier.n_varying:
        # The scale that stood in for a constant feature depends on its units, so it must leave no trace.
        inverse_scale = scales.varies / scales.scale
        earlier = Metric(scales.centre, matrices.from_diagonal(inverse_scale, rows), inverse_scale, 0)
    elif n_varying < d:
        earlier = earlier._replace(whitener=earlier.whitener * scales.varies)
    reach = FARTHEST_MEAN * scales.scale
    means = np.minimum(np.maximum(cells.mean, scales.centre - reach), scales.centre + reach)
    distances, traces = neighbours.squared_distances(earlier.whitened(means)), earlier.traces(cells.scatter)
    members = cells.weight, means, matrices.flat(cells.scatter), traces, distances
    shape, alone = _typical_cell(*members, neighbours.nearest(distances, 1), *scales[1:], n_varying)
    return Metric(scales.centre, inverting.whiteners(shape)[0] / scales.scale, alone, n_varying)


@allocating_kernel
def _typical_cell(
    weights: np.ndarray,
    means: np.ndarray,
    scatters: np.ndarray,
    traces: np.ndarray,
    distances: np.ndarray,
    near: np.ndarray,
    scale: np.ndarray,
    floor: np.ndarray,
    varies: np.ndarray,
    n_varying: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Its covariance (1, rows, d) in the features' scales, and the reciprocal of each one's deviation."""
    (c, d), entries, total = means.shape, scatters.shape[1], 0.0
    rows, widths, gap = entries // d, np.empty(c), np.empty(d)
    # A cell of one sample has no scatter, but the gap to its neighbour is worth a sample of it.
    for cell in range(c):
        lent = min(weights[cell], 1.0) / 2 * distances[cell, near[cell, -1]]
        widths[cell], total = (traces[cell] + lent) / weights[cell], total + weights[cell]
    shape, widest = np.zeros(entries), WIDE * neighbours.weighted_median(widths, weights)
    for cell in range(c):
        share = min(1.0, widest / (widths[cell] if widths[cell] > 0 else 1.0)) / total
        for j in range(d):
            gap[j] = math.sqrt(min(weights[cell], 1.0) / 2) * (means[cell, j] - means[near[cell, -1], j])
        matrices.add_square(shape, scatters[cell], gap, share)
    stride, size, found = 1 if rows == 1 else d + 1, 0.0, np.empty((1, rows, d))
    for j in range(d):
        shape[j * stride] += floor[j]
        size += varies[j] * shape[j * stride] / scale[j] / scale[j] / max(n_varying, 1)
    shrinkage = SHRINKAGE + (1 - SHRINKAGE) * min(1.0, 2 * rows / total)
    for j in range(d):
        for row in range(rows):
            other = row if rows > 1 else j
            scaled = shape[row * d + j] / scale[j] / scale[other] if varies[j] and varies[other] else 0.0
            found[0, row, j] = (1 - shrinkage) * scaled
        found[0, j % rows, j] += shrinkage * (size if size > FARTHEST_MEAN**-4 else 1.0) if varies[j] else 1.0
        gap[j] = 1 / (math.sqrt(found[0, j % rows, j]) * scale[j])
    return found, gap


class WhitenedCells(NamedTuple):
    """Cells in the metric's coordinates, as a pass sees them. Their weights are evidence."""

    weights: np.ndarray
    means: np.ndarray
    scatters: np.ndarray  # (c, rows, d)
    traces: np.ndarray  # of the scatters
    distances: np.ndarray  # (c, c): squared, between the means
    near: np.ndarray  # each cell, and then its neighbours
    floor: np.ndarray  # (rows, d), to add to every covariance
    n_varying: int  # the coordinates that are not constant, or 1 if all are

    @classmethod
    def of(
        cls, weights: np.ndarray, means: np.ndarray, scatters: np.ndarray, floor: np.ndarray, n_varying: int
    ) -> WhitenedCells:
        distances, traces = neighbours.squared_distances(means), matrices.diagonal(scatters).sum(axis=1)
        near = neighbours.nearest(distances, neighbours.NEIGHBOURS)
        return cls(weights, means, scatters, np.maximum(traces, 0.0), distances, near, floor, n_varying)

    def select(self, which: np.ndarray) -> WhitenedCells:
        if which.all():
            return self
        return self.of(
            self.weights[which], self.means[which], self.scatters[which], self.floor, self.n_varying
        )


def whiten(cells: Cells, metric: Metric, scales: Scales) -> WhitenedCells:
    """The cells are evidence, with no gaps."""
    roots = np.where(scales.varies, np.sqrt(scales.floor), scales.scale)
    floor = matrices.gram((metric.whitener * roots).T if cells.rows > 1 else metric.whitener * roots)
    floor.ravel()[:: 1 if cells.rows == 1 else len(roots) + 1] += THINNEST
    scatters = matrices.transformed(metric.whitener, cells.scatter)
    return WhitenedCells.of(
        cells.weight, metric.whitened(cells.mean), scatters, floor, max(metric.n_varying, 1)
    )
