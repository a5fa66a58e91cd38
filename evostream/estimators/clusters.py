"""Clusters in the user's units and order of features."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evostream.estimators.learner import Learner
from evostream.gaussian import matrices
from evostream.packing import NONE


class Cluster(NamedTuple):
    """The moments of a cluster's samples, in the order of the model's features.

    `covariance` is the sample covariance, with weight − 1 as its divisor. It has the shape (d, d), or
    (d,) if the model is diagonal. A feature that the cluster never had is NaN.
    """

    weight: float
    mean: np.ndarray
    covariance: np.ndarray


def summarise(learner: Learner) -> tuple[dict[int, Cluster], Cluster | None]:
    """The clusters by id, and the noise."""
    state, order = learner.engine.state, learner.features.order
    if not state.summary.n_cells:
        return {}, None
    cells = learner.engine.cells()
    groups = cells.pooled(
        np.where(cells.cluster == NONE, state.tracks.size, cells.cluster), state.tracks.size + 1
    )
    observed = np.where(groups.observed > 0, groups.observed, np.nan)[:, order]
    means = np.where(groups.observed > 0, groups.mean, np.nan)[:, order]
    # After a long gap in time a cluster's weight can be exactly 0 before a pass removes it. It stays
    # where it was last seen, for which the state has 0 in place of a missing value.
    faded = np.flatnonzero(groups.weight[:-1] == 0)
    last_seen = state.tracks.centre[faded][:, order]
    means[faded] = np.where(last_seen != 0, last_seen, np.nan)
    observed[faded] = np.where(last_seen != 0, 1.0, np.nan)
    # Weights that come to one sample or less leave no degree of freedom, so they divide as they are.
    root = 1 / np.sqrt(np.where(observed > 1 + 1e-9, observed - 1, observed))
    if learner.engine.settings.is_diagonal(state.d):
        covariances = matrices.diagonal(groups.scatter)[:, order] * root * root
    else:
        covariances = groups.scatter[:, order[:, None], order] * (root[:, :, None] * root[:, None, :])
    *clusters, noise = map(Cluster, groups.weight.tolist(), means, covariances)
    by_id = dict(zip(state.tracks.id.tolist(), clusters, strict=True))
    return dict(sorted(by_id.items())), noise if noise.weight > 0 else None
