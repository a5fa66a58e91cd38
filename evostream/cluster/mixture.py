"""A Gaussian mixture over the cells, and refitting it by EM."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evostream.cluster import fitting
from evostream.core import neighbours
from evostream.core.metric import WhitenedCells
from evostream.gaussian import matrices
from evostream.gaussian.inverting import inverted

# A covariance leans on the typical one by this many samples for each entry off its diagonal. So in the plane
# each has its own shape, and in many dimensions only the heavy ones do. Diagonal ones lean by that many.
PRIOR_PER_ENTRY, DIAGONAL_PRIOR = 0.5, 4.0


@dataclass
class Mixture:
    """Gaussians in whitened coordinates, and the shares that the cells have in them."""

    weights: np.ndarray
    means: np.ndarray
    scatters: np.ndarray  # flat, and without the prior
    covariances: np.ndarray  # (k, rows, d)
    groups: np.ndarray  # the component that fits each cell best
    owners: np.ndarray  # (c, m): the components that share each cell
    shares: np.ndarray  # (c, m)
    n_varying: int  # as in the cells

    @property
    def size(self) -> int:
        return len(self.weights)

    @cached_property
    def near(self) -> np.ndarray:
        """Each component, and then its neighbours."""
        return neighbours.of_points(self.means)

    @cached_property
    def inverse(self) -> tuple[np.ndarray, np.ndarray]:
        """The precisions, and the log of each one's weight times its peak density, but for the term in 2π."""
        precisions, log_dets = inverted(self.covariances)
        return precisions, np.log(self.weights) - log_dets / 2

    @property
    def plane(self) -> float:
        """The share of the dimensions that a plane has."""
        return min(1.0, 2 / self.n_varying)

    @cached_property
    def levels(self) -> np.ndarray:
        """The log of each one's peak density in a plane through it, which compares alike at any width."""
        return self.plane * self.inverse[1]


def prior_samples(cells: WhitenedCells) -> float:
    d = cells.n_varying
    return DIAGONAL_PRIOR if d == 1 or matrices.is_diagonal(cells.floor) else PRIOR_PER_ENTRY * d * (d - 1)


def pool_groups(cells: WhitenedCells, groups: np.ndarray) -> Mixture:
    """One component for each group of cells."""
    return _pooled(cells, groups, groups.reshape(-1, 1), np.ones((len(groups), 1)), groups.max() + 1)


def merged(cells: WhitenedCells, mixture: Mixture, names: np.ndarray) -> Mixture:
    """With the components that have the same name merged."""
    members = mixture.weights, mixture.means, mixture.scatters
    moments = fitting.pool_shares(*members, names.reshape(-1, 1), np.ones((len(names), 1)), names.max() + 1)
    return _mixture(cells, moments, names[mixture.groups], names[mixture.owners], mixture.shares)


def refitted(cells: WhitenedCells, mixture: Mixture, fewest: int) -> Mixture:
    """After a step of EM. Components that are no cell's best go, and if too few are left it is not taken."""
    precisions, log_peaks = mixture.inverse
    members = cells.weights, cells.means, matrices.flat(cells.scatters), mixture.groups
    groups, owners, shares, k = fitting.assign(
        *members, mixture.near, log_peaks, mixture.means, matrices.flat(precisions)
    )
    return mixture if k < min(fewest, mixture.size) else _pooled(cells, groups, owners, shares, k)


def _pooled(
    cells: WhitenedCells, groups: np.ndarray, owners: np.ndarray, shares: np.ndarray, k: int
) -> Mixture:
    moments = fitting.pool_shares(
        cells.weights, cells.means, matrices.flat(cells.scatters), owners, shares, k
    )
    return _mixture(cells, moments, groups, owners, shares)


def _mixture(
    cells: WhitenedCells, moments: tuple, groups: np.ndarray, owners: np.ndarray, shares: np.ndarray
) -> Mixture:
    (weights, means, scatters), (rows, d) = moments, cells.floor.shape
    flat = fitting.shrink(weights, scatters, cells.floor.ravel(), d, cells.n_varying, prior_samples(cells))
    return Mixture(
        weights, means, scatters, flat.reshape(-1, rows, d), groups, owners, shares, cells.n_varying
    )
