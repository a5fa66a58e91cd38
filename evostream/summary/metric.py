"""The metric that all cells share, which is what frees the model from units and scalers."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from evostream.gaussian import matrices
from evostream.gaussian.pooling import pool
from evostream.packing import Axes
from evostream.summary import neighbours
from evostream.summary.cells import Cells
from evostream.summary.evidence import as_evidence
from evostream.summary.survey import Survey, Vector

# The search for a cell is in float32. Sums of squares of coordinates up to this size stay finite.
FARTHEST_PLACE = 1e15
# The typical cell's shape is drawn this far toward the features' own scales. Left alone it would feed
# on itself, as cells take the shape of the metric that made them.
SHRINKAGE = 0.4
# A cell that is this many times wider than is typical, in variance, counts as only that wide.
WIDEST_CELL = 4.0
# A feature's scale is at most this many times what it would be without the cells beyond that many
# deviations. So one faulty reading cannot make a feature count for nothing.
SPIKE_DEVIATIONS = 5.0
SPIKE_ROUNDS = 6
# A feature with valleys tells clusters apart, and its spread is mostly the distance between them. Its scale
# narrows with the square of the share of its profile that is not valley, from the first share to the second.
# Any narrower, and it would drown the other features in anomaly scores.
FULL_PROFILE, EMPTIEST_PROFILE = 0.6, 0.4
# The profile has this many bins, over that many scales to each side.
PROFILE_BINS, PROFILE_REACH = 64, 3.0
# No component is thinner than this share of a cell's variance, so collinear features favour none.
THINNEST = 0.01
# Fewer distinct samples than this, if they recur that often, are states and not roundings of a continuum.
SMALLEST_GRID, RECURRENCES = 6, 4
# A constant feature has no scale. This share of its value stands in, so that any change stands out.
CONSTANT_SCALE = 1e-4
# Rounding leaves a constant feature a deviation of this share of its value, at most.
ROUNDING = 1e-14
# Squares of the reciprocal of a scale must be finite.
SMALLEST_SCALE = 1e-140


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


class Scales(NamedTuple):
    """Each feature on its own."""

    centre: np.ndarray
    scale: np.ndarray
    floor: np.ndarray  # the variance that its resolution leaves, which no Gaussian may go below
    varies: np.ndarray


def refit(cells: Cells, survey: Survey, n_samples: int, earlier: Metric) -> tuple[Metric, Scales]:
    """The metric for these cells, which `earlier` has gathered."""
    sharpness = earlier.sharpness if earlier.sharpness.any() else cells.sharpness()
    completed = as_evidence(cells).completed(sharpness)
    scales = measure_features(completed, survey, n_samples)
    # The scale that stood in for a constant feature depends on its units, so it must leave no trace.
    is_comparable = np.count_nonzero(scales.varies) == earlier.n_varying
    return fit_metric(completed, scales, earlier if is_comparable else None), scales


def measure_features(cells: Cells, survey: Survey, n_samples: int) -> Scales:
    within = matrices.diagonal(cells.scatter)
    centre, variance = _moments(cells.weight, cells.mean, within)
    step = survey.step
    varies = np.isfinite(step) | (variance > (ROUNDING * centre) ** 2)
    floor = np.where(np.isfinite(step), step, 0.0) ** 2 / 12
    if n_samples > RECURRENCES * cells.size:
        floor *= min(1.0, cells.size / SMALLEST_GRID) ** 4
    # A feature that mostly has one value is scaled by the size of its departures, not by how rare they are.
    votes = np.maximum(survey.votes, np.finfo(float).tiny)
    departing = np.clip(1 - survey.lead / votes, 1 / (n_samples + 1), 1.0)

    calm_centre, calm = centre, variance
    squares = within / cells.weight[:, None]
    kept = np.ones(within.shape, bool)
    for _ in range(SPIKE_ROUNDS):
        inside = kept & ((cells.mean - calm_centre) ** 2 + squares <= SPIKE_DEVIATIONS**2 * calm)
        inside |= (departing < 0.5) | ~varies
        if (inside == kept).all():
            break
        kept = inside
        calm_centre, calm = _moments(cells.weight[:, None] * kept, cells.mean, within * kept)
    scale = np.sqrt(np.minimum(variance, SPIKE_DEVIATIONS**2 * calm) / departing + floor)
    varies &= scale > SMALLEST_SCALE
    unit = np.where(varies, scale, 1.0)
    offsets, deviations = (cells.mean - calm_centre) / unit, np.sqrt(squares + floor) / unit
    fullness = _fullness(cells.weight, offsets, deviations, n_samples)
    scale *= (fullness.clip(EMPTIEST_PROFILE, FULL_PROFILE) / FULL_PROFILE) ** 2
    stand_in = CONSTANT_SCALE * np.where(np.abs(centre) > SMALLEST_SCALE, np.abs(centre), 1.0)
    return Scales(calm_centre, np.where(varies, scale, stand_in), floor, varies)


def _fullness(weights: np.ndarray, offsets: np.ndarray, deviations: np.ndarray, n_samples: int) -> np.ndarray:
    """For each feature, the area of its histogram over the area once its valleys are filled."""
    d, per_unit = offsets.shape[1], PROFILE_BINS / (2 * PROFILE_REACH)
    # A cell is a box with its variance, but no narrower than a histogram of the samples could resolve.
    reach = np.maximum(3**0.5 * deviations, (n_samples + 1) ** (-1 / 3) / 2)
    first = ((offsets - reach + PROFILE_REACH) * per_unit).clip(0, PROFILE_BINS - 1).astype(np.int64)
    last = ((offsets + reach + PROFILE_REACH) * per_unit).clip(0, PROFILE_BINS - 1).astype(np.int64) + 1
    heights, starts = (weights[:, None] / (last - first)).ravel(), np.arange(d) * (PROFILE_BINS + 1)
    rises, falls = (
        np.bincount((at + starts).ravel(), heights, d * (PROFILE_BINS + 1)) for at in (first, last)
    )
    profile = (rises - falls).reshape(d, -1).cumsum(axis=1)
    return weights.sum() / np.maximum(neighbours.filled(profile).sum(axis=1), weights.sum())


def _moments(weights: np.ndarray, means: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total, centre, scatter = pool(weights, means, within[:, None], np.zeros(len(means), np.int64), 1)
    return centre[0], scatter[0, 0] / np.maximum(total[0], np.finfo(float).tiny)


def fit_metric(cells: Cells, scales: Scales, earlier: Metric | None) -> Metric:
    """Whiten by the typical cell's covariance. `earlier` says which cells are neighbours, and too wide."""
    d, rows, sharpness = len(scales.scale), cells.rows, scales.varies / scales.scale
    if earlier is None:
        earlier = Metric(scales.centre, matrices.from_diagonal(sharpness, rows), sharpness, 0)
    else:
        earlier = earlier._replace(whitener=earlier.whitener * scales.varies)
    # A cell of one sample has no scatter, but the gap to its neighbour is worth a sample of it.
    places = earlier.places(cells.mean)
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
    shape += matrices.sum_of_squares(cells.mean - cells.mean[neighbour], shares * lent / 2, rows)
    shape += matrices.from_diagonal(scales.floor, rows)
    shape = matrices.transformed(matrices.from_diagonal(sharpness, rows), shape)
    size = matrices.diagonal(shape).sum() / max(scales.varies.sum(), 1)
    shrinkage = SHRINKAGE + (1 - SHRINKAGE) * min(1.0, 2 * rows / evidence.sum())
    sphere = np.where(scales.varies, shrinkage * (size if size > 0 else 1.0), 1.0)
    shape = (1 - shrinkage) * shape + matrices.from_diagonal(sphere, rows)
    whitener = matrices.whiteners(shape) / scales.scale
    sharpness = 1 / (np.sqrt(matrices.diagonal(shape)) * scales.scale)
    return Metric(scales.centre, whitener, sharpness, int(np.count_nonzero(scales.varies)))


class Cloud(NamedTuple):
    """Cells in the metric's coordinates, as a pass sees them."""

    weights: np.ndarray
    places: np.ndarray
    scatters: np.ndarray
    floor: np.ndarray  # (rows, d), to add to every covariance


def whiten(cells: Cells, metric: Metric, scales: Scales) -> Cloud:
    floor = matrices.from_diagonal(np.where(scales.varies, scales.floor, scales.scale**2), cells.rows)
    scatters = matrices.transformed(metric.whitener, cells.scatter)
    floor = matrices.transformed(metric.whitener, floor)
    floor += matrices.from_diagonal(np.full(len(scales.scale), THINNEST), cells.rows)
    return Cloud(cells.weight, metric.places(cells.mean), scatters, floor)
