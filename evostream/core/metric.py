"""The metric that all cells share, which is what frees the model from units and scalers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from evostream.core import neighbours
from evostream.core.categories import SKETCH_FLOOR, sketch_width
from evostream.core.cells import Cells
from evostream.core.evidence import as_evidence
from evostream.core.scales import Scales, measure_features, without_glitches
from evostream.core.survey import Survey
from evostream.gaussian import inverting, matrices
from evostream.packing import Axes

# The search for a cell is in float32. Sums of squares of coordinates up to this size stay finite.
FARTHEST_PLACE = 1e15
# In fitting, means are held within this many scales, so that their places are not cut short at that size.
FARTHEST_MEAN = 1e9
# The typical cell's shape is drawn this far toward the features' own scales. Left alone it would feed
# on itself, as cells take the shape of the metric that made them.
SHRINKAGE = 0.4
# A cell that is this many times wider than is typical, in variance, counts as only that wide.
WIDEST_CELL = 4.0
# No component is thinner than this share of a cell's variance, so collinear features favour none.
THINNEST = 0.01


Vector = Annotated[np.ndarray, Axes("d")]


class Metric(NamedTuple):
    origin: Vector
    whitener: Annotated[np.ndarray, Axes("rows", "d")]
    sharpness: Vector  # the reciprocal deviation of each feature alone
    n_varying: int  # the features that were not constant when it was fitted

    def places(self, means: np.ndarray) -> np.ndarray:
        return matrices.apply(self.whitener, means - self.origin).clip(-FARTHEST_PLACE, FARTHEST_PLACE)

    def spreads(self, scatters: np.ndarray) -> np.ndarray:
        """The traces of the scatters, once whitened."""
        return np.maximum(matrices.flat(scatters) @ matrices.gram(self.whitener).ravel(), 0.0)


def refit(cells: Cells, survey: Survey, n_samples: int, earlier: Metric) -> tuple[Metric, Scales]:
    """The metric for these cells, which `earlier` has gathered."""
    sharpness = earlier.sharpness if earlier.sharpness.any() else cells.sharpness()
    completed = without_glitches(as_evidence(cells).completed(sharpness))
    scales = _coordinate_scales(completed, survey, n_samples)
    # The scale that stood in for a constant feature depends on its units, so it must leave no trace.
    is_comparable = np.count_nonzero(scales.varies) == earlier.n_varying
    return fit_metric(completed, scales, earlier if is_comparable else None), scales


def _coordinate_scales(cells: Cells, survey: Survey, n_samples: int) -> Scales:
    """Of the sketch of any categories, and then of the features or their subspace."""
    sketched, d = sketch_width(cells.counts.shape[1]), cells.mean.shape[1]
    if not sketched and not cells.is_wide:
        return measure_features(cells, survey, n_samples)
    # The coordinates of a subspace share a unit, or its weakest directions would count as much as the main
    # ones.
    floor = np.where(np.arange(d) < sketched, SKETCH_FLOOR, 0.0)
    scales = Scales(np.zeros(d), np.ones(d), floor, np.ones(d, bool))
    if not cells.is_wide and d > sketched:
        for values, own in zip(
            scales, measure_features(cells.in_features(d - sketched), survey, n_samples), strict=True
        ):
            values[sketched:] = own
    return scales


def fit_metric(cells: Cells, scales: Scales, earlier: Metric | None) -> Metric:
    """Whiten by the typical cell's covariance. `earlier` says which cells are neighbours, and too wide."""
    d, rows, sharpness = len(scales.scale), cells.rows, scales.varies / scales.scale
    if earlier is None:
        earlier = Metric(scales.centre, matrices.from_diagonal(sharpness, rows), sharpness, 0)
    else:
        earlier = earlier._replace(whitener=earlier.whitener * scales.varies)
    # A cell of one sample has no scatter, but the gap to its neighbour is worth a sample of it.
    reach = FARTHEST_MEAN * scales.scale
    means = cells.mean.clip(scales.centre - reach, scales.centre + reach)
    places = earlier.places(means)
    neighbour = neighbours.nearest(places, 1)[:, -1]
    lent = np.minimum(cells.weight, 1.0)
    evidence = np.maximum(cells.weight - cells.copies, 0.0) + lent
    widths = (
        earlier.spreads(cells.scatter) + lent * ((places - places[neighbour]) ** 2).sum(axis=1) / 2
    ) / evidence
    order = widths.argsort()
    typical = widths[order[np.searchsorted(evidence[order].cumsum(), evidence.sum() / 2)]]
    shares = np.minimum(1.0, WIDEST_CELL * typical / np.where(widths > 0, widths, 1.0)) / evidence.sum()

    shape = (shares @ matrices.flat(cells.scatter)).reshape(rows, d)
    shape += matrices.sum_of_squares(means - means[neighbour], shares * lent / 2, rows)
    shape += matrices.from_diagonal(scales.floor, rows)
    shape = matrices.transformed(matrices.from_diagonal(sharpness, rows), shape)
    size = matrices.diagonal(shape).sum() / max(scales.varies.sum(), 1)
    shrinkage = SHRINKAGE + (1 - SHRINKAGE) * min(1.0, 2 * rows / evidence.sum())
    sphere = np.where(scales.varies, shrinkage * (size if size > 0 else 1.0), 1.0)
    shape = (1 - shrinkage) * shape + matrices.from_diagonal(sphere, rows)
    whitener = inverting.whiteners(shape[None])[0] / scales.scale
    sharpness = 1 / (np.sqrt(matrices.diagonal(shape)) * scales.scale)
    return Metric(scales.centre, whitener, sharpness, int(np.count_nonzero(scales.varies)))


@dataclass(frozen=True)
class Cloud:
    """Cells in the metric's coordinates, as a pass sees them."""

    weights: np.ndarray
    places: np.ndarray
    scatters: np.ndarray
    floor: np.ndarray  # (rows, d), to add to every covariance
    n_varying: int  # the coordinates that are not constant, or 1 if all are

    @cached_property
    def near(self) -> np.ndarray:
        """Each cell, and then its neighbours."""
        return neighbours.nearest(self.places)

    def select(self, which: np.ndarray) -> Cloud:
        if which.all():
            return self
        return replace(
            self, weights=self.weights[which], places=self.places[which], scatters=self.scatters[which]
        )


def whiten(cells: Cells, metric: Metric, scales: Scales) -> Cloud:
    floor = matrices.from_diagonal(np.where(scales.varies, scales.floor, scales.scale**2), cells.rows)
    scatters = matrices.transformed(metric.whitener, cells.scatter)
    floor = matrices.transformed(metric.whitener, floor)
    floor += matrices.from_diagonal(np.full(len(scales.scale), THINNEST), cells.rows)
    return Cloud(cells.weight, metric.places(cells.mean), scatters, floor, max(metric.n_varying, 1))
