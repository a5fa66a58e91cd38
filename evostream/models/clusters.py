"""Clusters in the user's units and order of features."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from evostream.core.cells import Cells
from evostream.core.skew import Skew
from evostream.engine.explaining import usual_ranges
from evostream.engine.settings import FULL
from evostream.gaussian import matrices
from evostream.models.categories import Category
from evostream.models.learner import Learner
from evostream.packing import NONE

# The middle 80% of a Gaussian lies within this many deviations.
USUAL_DEVIATIONS = 1.28


class _Moments(NamedTuple):
    weight: float
    mean: np.ndarray
    covariance: np.ndarray


class Cluster(_Moments):
    """The moments of a cluster's samples, in the order of the model's features. It unpacks into these three.

    Attributes
    ----------
    weight
        The sum of its samples' weights.
    mean
        Shape (d,). A feature that the cluster never had is NaN.
    covariance
        The sample covariance, with weight − 1 as its divisor. It has the shape (d, d), or (d,) if the
        model is diagonal or has more than 64 features.
    low, usual, high
        Shape (d,). Each feature's usual value, and the range of about the middle 80% of its values. For a
        skewed feature the usual value is near the median, and so differs from the mean.
    shares
        For each categorical feature, {value: share}, the commonest first. Values too rare to be counted
        apart are together under None.

    Examples
    --------
    >>> from evostream import EvolvingGaussianClusterer
    >>> model = EvolvingGaussianClusterer(n_clusters=1, categorical=["zone"])
    >>> for ms, zone in [(10, "east"), (12, "east"), (14, "east"), (12, "west")]:
    ...     model.learn_one({"ms": ms, "zone": zone})
    >>> model.clusters[0].weight, model.clusters[0].shares
    (4.0, {'zone': {'east': 0.75, 'west': 0.25}})

    """

    shares: Mapping[Hashable, dict[Category | None, float]] = MappingProxyType({})
    low: np.ndarray
    usual: np.ndarray
    high: np.ndarray


class Clusters(NamedTuple):
    clusters: dict[int, Cluster]
    dormant: dict[int, Cluster]
    noise: Cluster | None


def working_clusters(learner: Learner) -> tuple[Skew, dict[int, Cluster]]:
    """The features' scales, and the clusters with their means and covariances on those."""
    with learner.lock:
        skew = Skew(*(values[learner.features.order] for values in learner.engine.state.skew))
        return skew, summarise(learner, Cells.in_features).clusters


def summarise(learner: Learner, view: Callable[[Cells, int], Cells] = Cells.in_user_units) -> Clusters:
    with learner.lock:
        state, order = learner.engine.state, learner.features.order
        if not state.summary.n_cells:
            return Clusters({}, {}, None)
        cells, tracks = learner.engine.cells(), state.tracks
        pooled = cells.pooled(np.where(cells.cluster == NONE, tracks.size, cells.cluster), tracks.size + 1)
        groups, ranges = view(pooled, len(order)), usual_ranges(state, pooled, USUAL_DEVIATIONS)[:, :, order]
        shares = [_shares(learner, counts) for counts in groups.counts]
    observed = np.where(groups.observed > 0, groups.observed, np.nan)[:, order]
    means = np.where(groups.observed > 0, groups.mean, np.nan)[:, order]
    # After a long gap in time a cluster's weight can be exactly 0 before a pass removes it. It stays
    # where it was last seen.
    for faded in np.flatnonzero(groups.weight[:-1] == 0):
        stored = view(state.summary.in_use(), len(order))
        if (stored.cluster == faded).any():
            means[faded], observed[faded] = stored.mean[stored.cluster == faded].mean(axis=0)[order], 1.0
    # Weights that come to one sample or less leave no degree of freedom, so they divide as they are.
    root = 1 / np.sqrt(np.where(observed > 1 + 1e-9, observed - 1, observed))
    if state.form == FULL and learner.engine.settings.form(len(order)) == FULL:
        covariances = groups.scatter[:, order[:, None], order] * (root[:, :, None] * root[:, None, :])
    else:
        covariances = matrices.diagonal(groups.scatter)[:, order] * root * root
    found = list(map(Cluster, groups.weight.tolist(), means, covariances))
    for cluster, own, usual in zip(found, shares, ranges, strict=True):
        cluster.shares, (cluster.low, cluster.usual, cluster.high) = own, usual
    by_id = sorted(zip(tracks.id.tolist(), tracks.is_dormant.tolist(), found, strict=False))
    dormant = {id: cluster for id, is_dormant, cluster in by_id if is_dormant}
    clusters = {id: cluster for id, _, cluster in by_id}
    return Clusters(clusters, dormant, found[-1] if found[-1].weight > 0 else None)


def _shares(learner: Learner, counts: np.ndarray) -> dict[Hashable, dict[Category | None, float]]:
    shares, codes = {}, learner.engine.state.vocabulary.code
    for name in learner.features.categorical:
        own, known = (each[learner.features.columns[name]] for each in (counts, codes))
        commonest = np.argsort(-own, kind="stable")[: np.count_nonzero(own)]
        shares[name] = {
            learner.categories.get(known[slot]): float(own[slot] / own.sum()) for slot in commonest
        }
    return shares


class Hierarchy(NamedTuple):
    """How a model's components join into clusters, and those into one. Noise and dormant ones are left out.

    Attributes
    ----------
    linkage
        A linkage matrix for `scipy.cluster.hierarchy`. Its heights are separations, in standard errors.
    clusters, weights
        For each leaf, the id of its cluster, and its weight.
    levels
        The numbers of clusters that the data support, best first.

    Examples
    --------
    >>> from evostream import EvolvingGaussianClusterer
    >>> model = EvolvingGaussianClusterer()
    >>> model.learn_many([[0.0], [9.0]] * 50)
    >>> model.hierarchy.weights.tolist(), model.hierarchy.linkage.shape
    ([50.0, 50.0], (1, 4))

    """

    linkage: np.ndarray
    clusters: np.ndarray
    weights: np.ndarray
    levels: list[int]


def hierarchy_of(learner: Learner) -> Hierarchy:
    with learner.lock:
        engine = learner.engine
        if not len(engine.state.tree.levels):
            engine = engine.regrouped(engine.settings)
        state, cells = engine.state, engine.cells()
        weights = np.bincount(cells.component + 1, cells.weight, len(state.density.cluster) + 1)[1:]
    linkage, leaves = state.tree.linkage()
    if not len(leaves):
        leaves = np.flatnonzero(state.density.cluster == 0)[:1]
    ids = state.tracks.id[state.density.cluster[leaves]]
    return Hierarchy(linkage, ids, weights[leaves], state.tree.levels.tolist())
