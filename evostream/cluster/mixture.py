"""A Gaussian mixture over the cells, and the two steps of EM that fit it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evostream.cluster import fitting
from evostream.core import neighbours
from evostream.core.metric import Cloud
from evostream.gaussian import matrices
from evostream.gaussian.inverting import inverted
from evostream.gaussian.pooling import pool

# A covariance leans on the typical one by this many samples for each entry off its diagonal. So in the plane
# each has its own shape, and in many dimensions only the heavy ones do. Diagonal ones lean by that many.
PRIOR_PER_ENTRY, DIAGONAL_PRIOR = 0.5, 4.0


@dataclass(frozen=True)
class Mixture:
    """Gaussians in whitened coordinates, and the shares that the cells have in them."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # (k, rows, d)
    scatters: np.ndarray  # the same shape, and without the prior
    groups: np.ndarray  # the component that fits each cell best
    owners: np.ndarray  # (c, m): the components that share each cell
    shares: np.ndarray  # (c, m)
    n_varying: int  # as in the cloud

    @property
    def size(self) -> int:
        return len(self.weights)

    @cached_property
    def _inverted(self) -> tuple[np.ndarray, np.ndarray]:
        return inverted(self.covariances)

    @property
    def precisions(self) -> np.ndarray:
        return self._inverted[0]

    @property
    def log_dets(self) -> np.ndarray:
        return self._inverted[1]

    @property
    def plane(self) -> float:
        """The share of the dimensions that a plane has."""
        return min(1.0, 2 / self.n_varying)

    def log_peaks(self) -> np.ndarray:
        """The log of each one's weight times its greatest density, but for the term in 2π."""
        return np.log(self.weights) - self.log_dets / 2

    def levels(self) -> np.ndarray:
        """The log of each one's peak density in a plane through it, which compares alike at any width."""
        return self.plane * self.log_peaks()

    def membership(self) -> np.ndarray:
        """Each cell's share in every component, (c, k)."""
        c, k = len(self.groups), self.size
        slots = np.arange(0, c * k, k)[:, None] + self.owners
        return np.bincount(slots.ravel(), self.shares.ravel(), c * k).reshape(c, k)


def prior_samples(cloud: Cloud) -> float:
    d = cloud.n_varying
    return DIAGONAL_PRIOR if d == 1 or matrices.is_diagonal(cloud.floor) else PRIOR_PER_ENTRY * d * (d - 1)


def pool_groups(cloud: Cloud, groups: np.ndarray) -> Mixture:
    """One component for each group of cells."""
    return _pooled(cloud, groups, groups[:, None], np.ones((len(groups), 1)))


def merged(cloud: Cloud, mixture: Mixture, names: np.ndarray) -> Mixture:
    """With the components that have the same name merged."""
    moments = pool(mixture.weights, mixture.means, mixture.scatters, names, names.max() + 1)
    return _mixture(cloud, *moments, names[mixture.groups], names[mixture.owners], mixture.shares)


def refitted(cloud: Cloud, mixture: Mixture, fewest: int) -> Mixture:
    """After a step of EM. Components that are no cell's best go, and if too few are left it is not taken."""
    near = neighbours.nearest(mixture.means)
    shares, best = np.empty((len(mixture.groups), near.shape[1])), np.empty_like(mixture.groups)
    cells = cloud.weights, cloud.places, matrices.flat(cloud.scatters)
    components = mixture.log_peaks(), mixture.means, matrices.flat(mixture.precisions)
    fitting.assign(*cells, mixture.groups, near, *components, shares, best, np.empty(cloud.places.shape[1]))
    owners, is_used = near[mixture.groups], np.bincount(best, minlength=mixture.size) > 0
    if is_used.all():
        return _pooled(cloud, best, owners, shares)
    if np.count_nonzero(is_used) < fewest:
        return mixture
    names = neighbours.renumbering(is_used).clip(0)
    shares *= is_used[owners]
    return _pooled(cloud, names[best], names[owners], shares / shares.sum(axis=1, keepdims=True))


def _pooled(cloud: Cloud, groups: np.ndarray, owners: np.ndarray, shares: np.ndarray) -> Mixture:
    moments = pool(cloud.weights, cloud.places, cloud.scatters, owners, groups.max() + 1, shares)
    return _mixture(cloud, *moments, groups, owners, shares)


def _mixture(
    cloud: Cloud,
    weights: np.ndarray,
    means: np.ndarray,
    scatters: np.ndarray,
    groups: np.ndarray,
    owners: np.ndarray,
    shares: np.ndarray,
) -> Mixture:
    covariances = _covariances(cloud, weights, scatters)
    return Mixture(weights, means, covariances, scatters, groups, owners, shares, cloud.n_varying)


def _covariances(cloud: Cloud, weights: np.ndarray, scatters: np.ndarray) -> np.ndarray:
    """Drawn toward the typical one, and above the floor."""
    covariances, flat, floor = np.empty(scatters.shape), matrices.flat(scatters), cloud.floor.ravel()
    sizes = scatters.shape[2], cloud.n_varying, prior_samples(cloud)
    scratch = np.zeros(len(flat)), np.zeros(len(floor))
    fitting.shrink(weights, flat, floor, *sizes, matrices.flat(covariances), *scratch)
    return covariances
