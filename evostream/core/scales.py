"""Each feature's own scale, which no spike or rare departure may set."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evostream.core import neighbours
from evostream.core.cells import Cells
from evostream.core.survey import Survey
from evostream.gaussian import matrices
from evostream.gaussian.pooling import pool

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
# Fewer distinct samples than this, if they recur that often, are states and not roundings of a continuum.
SMALLEST_GRID, RECURRENCES = 6, 4
# A constant feature has no scale. This share of its value stands in, so that any change stands out.
CONSTANT_SCALE = 1e-4
# Rounding leaves a constant feature a deviation of this share of its value, at most.
ROUNDING = 1e-14
# Squares of the reciprocal of a scale must be finite.
SMALLEST_SCALE = 1e-140
# A glitch, such as the largest float in place of a reading, is this many times farther out than all but
# that many cells, and has less than that share of the weight.
GLITCH_FACTOR, GLITCH_CELLS, GLITCH_SHARE = 1e3, 3, 0.01


class Scales(NamedTuple):
    """Each feature on its own."""

    centre: np.ndarray
    scale: np.ndarray
    floor: np.ndarray  # the variance that its resolution leaves, which no Gaussian may go below
    varies: np.ndarray


def without_glitches(cells: Cells) -> Cells:
    """With any such value drawn in among the others, so that it leaves no mark on a scale or a metric."""
    if cells.size <= 2 * GLITCH_CELLS:
        return cells
    middle = np.partition(cells.mean, cells.size // 2, axis=0)[cells.size // 2]
    sizes = np.abs(cells.mean - middle) + np.sqrt(
        np.abs(matrices.diagonal(cells.scatter)) / cells.weight[:, None]
    )
    bound = np.partition(sizes, -1 - GLITCH_CELLS, axis=0)[-1 - GLITCH_CELLS]
    is_glitch = (sizes > GLITCH_FACTOR * bound) & (bound > 0)
    if not is_glitch.any():
        return cells
    is_glitch &= cells.weight @ is_glitch < GLITCH_SHARE * cells.weight.sum()
    kept = np.divide(bound, sizes, out=np.ones(sizes.shape), where=is_glitch)
    mean = np.where(is_glitch, middle + kept * (cells.mean - middle), cells.mean)
    return cells._replace(mean=mean, scatter=cells.scatter * matrices.outer(kept, kept, cells.rows))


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
