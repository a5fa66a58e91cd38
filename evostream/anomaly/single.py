"""One Gaussian for the whole stream, which the "single" and "independent" densities read."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np

from evostream.cluster.density import FARTHEST
from evostream.compiling import subroutine
from evostream.core.cells import Cells
from evostream.core.marginals import PerFeature
from evostream.gaussian.pooling import absorb, pool
from evostream.packing import SCRATCH, Axes, Packed

# A feature that the others explain but for this share of its variance makes the covariance singular.
SINGULAR_SHARE = 1e-11
# Correlations then shrink by this much: enough for a stable inverse, and a broken one still stands out.
SINGULAR_SHRINKAGE = 1e-3


ScratchVector = Annotated[np.ndarray, Axes("features", scratch=True)]


class SingleGaussian(Packed):
    observed: PerFeature
    mean: PerFeature
    scatter: Annotated[np.ndarray, Axes("feature_rows", "features")]

    # For the sample at hand: the reciprocal deviations, zero for the features left out, the standardised
    # gap, and the Cholesky factor of the correlations.
    inverse_scale: ScratchVector = SCRATCH
    gap: ScratchVector = SCRATCH
    factor: Annotated[np.ndarray, Axes("feature_rows", "features", scratch=True)] = SCRATCH
    solved: ScratchVector = SCRATCH

    @classmethod
    def of(cls, cells: Cells, n_features: int) -> SingleGaussian:
        own = cells.in_user_units(n_features)
        observed, mean, scatter = pool(own.observed, own.mean, own.scatter, np.zeros(cells.size, np.int64), 1)
        return cls(observed=observed[0], mean=mean[0], scatter=scatter[0])


@subroutine
def add_to_moments(
    observed: np.ndarray,
    mean: np.ndarray,
    scatter: np.ndarray,
    single: SingleGaussian,
    x: np.ndarray,
    weight: float,
) -> None:
    """Add a sample's features to some moments. `single` lends its scratch."""
    point, weights = single.gap, single.solved
    for j in range(len(x)):
        point[j], weights[j] = x[j], weight if x[j] == x[j] else 0.0
    absorb(observed, mean, scatter, weights, point)


@subroutine
def measure_single(
    single: SingleGaussian, x: np.ndarray, is_correlated: bool, stand_in: np.ndarray, decay: float
) -> tuple[float, float]:
    """The squared distance and log density under the maximum-likelihood Gaussian.

    A missing feature adds the 1 that is usual to the distance.
    `stand_in` is the reciprocal deviation for a feature that has been constant.
    """
    d, gap, inverse_scale, observed = len(x), single.gap, single.inverse_scale, single.observed
    distance, log_peak, weight, is_full = 0.0, 0.0, math.inf, len(single.scatter) == len(x)
    unseen = 0
    for j in range(d):
        gap[j] = inverse_scale[j] = 0.0
        if x[j] == x[j] and observed[j] > 0:
            variance = single.scatter[j if is_full else 0, j] / observed[j]
            inverse_scale[j] = 1 / math.sqrt(variance) if variance > 0 else stand_in[j]
        unseen += x[j] != x[j]
        if inverse_scale[j] > 0:
            gap[j] = (x[j] - single.mean[j]) * inverse_scale[j]
            distance += gap[j] ** 2
            log_peak += math.log(inverse_scale[j] / math.sqrt(2 * math.pi))
            weight = min(weight, observed[j] * decay)
    if is_correlated and is_full:
        # With under two samples a feature, the smallest eigenvalues are far too small.
        shrinkage = d / (weight + d) if weight < 2 * d else 0.0
        while not _factor_correlations(single, shrinkage):
            shrinkage = min(1.0, max(SINGULAR_SHRINKAGE, 10 * shrinkage))
        distance, factor, solved = 0.0, single.factor, single.solved
        for row in range(d):
            total = gap[row]
            for j in range(row):
                total -= factor[row, j] * solved[j]
            total = solved[row] = total / factor[row, row]
            distance += total * total
            log_peak -= math.log(factor[row, row])
    distance = distance if distance < FARTHEST else FARTHEST
    return distance + unseen, log_peak - distance / 2


@subroutine
def _factor_correlations(single: SingleGaussian, shrinkage: float) -> bool:
    factor, inverse_scale, observed, scale = (
        single.factor,
        single.inverse_scale,
        single.observed,
        single.solved,
    )
    for row in range(len(scale)):
        scale[row] = inverse_scale[row] / math.sqrt(observed[row]) if inverse_scale[row] > 0 else 0.0
        for column in range(row + 1):
            total = 1.0 if row == column else 0.0
            if row != column and scale[row] > 0 and scale[column] > 0 and shrinkage < 1:
                total = single.scatter[row, column] * scale[row] * scale[column] * (1 - shrinkage)
            for j in range(column):
                total -= factor[row, j] * factor[column, j]
            if row == column and not total > SINGULAR_SHARE:
                return False
            factor[row, column] = math.sqrt(total) if row == column else total / factor[column, column]
    return True
