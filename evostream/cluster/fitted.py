"""The components that passes have found, as the rest of the engine uses them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evostream.cluster.density import Density
from evostream.core.metric import Cloud, Metric
from evostream.gaussian import inverting, matrices
from evostream.gaussian.pooling import pool

if TYPE_CHECKING:
    from evostream.cluster.regrouping import Structure


class Components(NamedTuple):
    weight: np.ndarray
    mean: np.ndarray  # in the cells' own coordinates
    covariance: np.ndarray  # in the metric
    cluster: np.ndarray

    @classmethod
    def of(cls, found: Structure, cloud: Cloud, cell_means: np.ndarray) -> Components:
        # Taking the means back out of the metric would lose digits.
        mixture, nothing = found.mixture, np.zeros((len(cell_means), 1, cell_means.shape[1]))
        means = pool(cloud.weights, cell_means, nothing, mixture.owners, mixture.size, mixture.shares)[1]
        return cls(mixture.weights, means, mixture.covariances, found.cluster_of)

    @property
    def size(self) -> int:
        return len(self.weight)

    def followed_by(self, others: Components) -> Components:
        return Components(*map(np.concatenate, zip(self, others, strict=True)))

    def density(self, metric: Metric) -> Density:
        whiteners = inverting.whiteners(self.covariance)
        log_dets = (
            np.log(matrices.diagonal(whiteners)).sum(axis=1)
            + np.log(matrices.diagonal(metric.whitener)).sum()
        )
        log_peaks = np.log(self.weight / self.weight.sum()) + log_dets
        return Density.of(self.cluster, log_peaks, self.mean, matrices.product(whiteners, metric.whitener))
