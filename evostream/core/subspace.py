"""The few directions in which a wide stream's clusters differ, and turning the cells when those change.

Past some dozens of features, a cell keeps only each feature's mean and variance (its `wide_` moments).
Its full covariance, the metric and the pass are in the coordinates of the subspace.
"""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import subroutine
from evostream.core.cells import Cells
from evostream.core.scales import Scales
from evostream.gaussian import matrices
from evostream.packing import Axes

# Enough to tell a hundred topics apart, and few enough for a component's samples to fill its covariance.
RANK = 32
# So many are kept however weak, to tell samples apart by.
LEAST_RANK = 4
# Keeps squares and their sums finite, in deviations.
FARTHEST_VALUE = 1e60

WideVector = Annotated[np.ndarray, Axes("wide")]


class Subspace(NamedTuple):
    origin: WideVector
    inverse_scale: WideVector  # the reciprocal of each feature's scale
    basis: Annotated[np.ndarray, Axes("rank", "wide")]  # orthonormal rows, or zero, over the scaled features
    rest_variance: float  # in each direction outside of it

    def lift(self) -> np.ndarray:
        """(features, rank): the change in the features for a step along each direction."""
        return self.basis.T / np.where(self.inverse_scale > 0, self.inverse_scale, np.inf)[:, None]

    def coordinates(self, means: np.ndarray) -> np.ndarray:
        return ((means - self.origin) * self.inverse_scale).clip(
            -FARTHEST_VALUE, FARTHEST_VALUE
        ) @ self.basis.T


def principal(features: Cells, scales: Scales, within: np.ndarray) -> Subspace:
    """The subspace of most variance among cells, given by their moments in the features.

    `within` (m, features) are vectors whose squares add up to what is known of the correlations inside them.
    """
    inverse_scale, width = scales.varies / scales.scale, len(scales.scale)
    offsets = ((features.mean - scales.centre) * inverse_scale).clip(-FARTHEST_VALUE, FARTHEST_VALUE)
    # A wild cell counts as no farther than a rare cluster could be, or it would be the only direction.
    lengths = np.maximum((offsets**2).sum(axis=1) * features.weight / (features.weight.sum() * width), 1.0)
    vectors = np.vstack([offsets * np.sqrt(features.weight / lengths)[:, None], within * inverse_scale])
    count = min(RANK, len(vectors))
    from scipy.linalg import eigh  # slow to import, and only wide streams come here

    variances, mixes = eigh(vectors @ vectors.T, subset_by_index=(len(vectors) - count, len(vectors) - 1))
    own = np.minimum(features.scatter[:, 0] @ inverse_scale**2 / features.weight, width)
    total, n = features.weight.sum(), features.total().samples[0]
    rest = max(features.weight @ (own + (offsets**2).sum(axis=1) / lengths) - variances.sum(), 0.0) / total
    # A subspace fits the few samples that it was made from far better than it will the next.
    rest = rest / (width - RANK) + RANK / (n + RANK) / 2
    # Noise alone gives some direction this much (Marchenko and Pastur), and cells would gather along it.
    by_chance = total * rest * (1 + math.sqrt(width / n)) ** 2
    is_real = (variances > by_chance) | (np.arange(count) >= count - LEAST_RANK)
    is_real &= variances > max(variances[-1] * 1e-10, np.finfo(float).tiny)
    basis = np.zeros((RANK, width))
    basis[: is_real.sum()] = (mixes[:, is_real] / np.sqrt(variances[is_real])).T[::-1] @ vectors
    return Subspace(scales.centre, 1 / scales.scale, basis, float(rest))


def within_vectors(cells: Cells, lift: np.ndarray) -> np.ndarray:
    """For `principal`, from cells whose last coordinates go to the features by `lift`."""
    rank = lift.shape[1]
    values, vectors = np.linalg.eigh(_tamed(cells).sum(axis=0)[-rank:, -rank:])
    return (lift @ (vectors * np.sqrt(np.maximum(values, 0.0)))).T


def _tamed(cells: Cells) -> np.ndarray:
    """The scatters, with the widest tenth no wider than the rest."""
    widths = matrices.diagonal(cells.scatter).sum(axis=1) / cells.weight
    widest = np.quantile(widths, 0.9)
    return (
        cells.scatter
        * np.divide(widest, widths, out=np.ones(cells.size), where=widths > widest)[:, None, None]
    )


def turned(cells: Cells, features: Cells, lift: np.ndarray, new: Subspace) -> tuple[Cells, np.ndarray]:
    """The cells in the new subspace, and the matrix that takes their old coordinates there.

    `features` has their moments in the features, with no gaps, and their last coordinates go to the features
    by `lift`. Any coordinates before those are the sketch of the categories, and stay.
    """
    (width, rank), kept = lift.shape, cells.mean.shape[1] - lift.shape[1]
    scaled = lift * new.inverse_scale[:, None]
    turn = np.zeros((kept + RANK, kept + rank))
    turn[:kept, :kept], turn[kept:, kept:] = np.eye(kept), new.basis @ scaled
    scatter = turn @ cells.scatter @ turn.T
    # Directions that are new to the subspace get each cell's mean variance outside the old one.
    known = matrices.flat(cells.scatter[:, kept:, kept:]) @ (scaled.T @ scaled).ravel()
    rest = np.maximum(features.scatter[:, 0] @ new.inverse_scale**2 - known, 0.0) / max(width - rank, 1)
    covered = new.basis @ np.linalg.qr(scaled[:, scaled.any(axis=0)])[0]
    scatter[:, kept:, kept:] += rest[:, None, None] * (new.basis @ new.basis.T - covered @ covered.T)
    return cells._replace(
        mean=np.hstack([cells.mean[:, :kept], new.coordinates(features.mean)]),
        observed=np.hstack([cells.observed[:, :kept], np.repeat(cells.weight[:, None], RANK, axis=1)]),
        trend=cells.trend @ turn.T,
        scatter=scatter,
    ), turn


@subroutine
def project(subspace: Subspace, x: np.ndarray, scaled: np.ndarray, point: np.ndarray) -> float:
    """Fill `point` with the sample's coordinates, and return its squared distance from the subspace.

    The features that it has stand for those that it lacks. `scaled` is scratch.
    """
    origin, inverse_scale, basis, seen, length = (
        subspace.origin,
        subspace.inverse_scale,
        subspace.basis,
        0,
        0.0,
    )
    for j in range(len(x)):
        value = min(max((x[j] - origin[j]) * inverse_scale[j], -FARTHEST_VALUE), FARTHEST_VALUE)
        scaled[j] = value if x[j] == x[j] else 0.0
        seen += x[j] == x[j]
        length += scaled[j] ** 2
    share = seen / len(x)
    for row in range(len(point)):
        along = 0.0
        for j in range(len(x)):
            along += basis[row, j] * scaled[j]
        point[row] = along / share if seen else math.nan
        length -= along**2 / share if seen else 0.0
    return max(length, 0.0) / subspace.rest_variance + (1 - share) * (len(x) - len(point))
