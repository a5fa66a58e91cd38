"""From cells to components, by rounds of the paper's merge pass."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.gaussian import matrices
from evostream.gaussian.cliques import group_by_cliques
from evostream.gaussian.merge_pass import GUARD_BOUND, Edges, find_edges
from evostream.gaussian.pooling import pool
from evostream.structure import fitting
from evostream.summary import neighbours
from evostream.summary.metric import Cloud

# Of the overlapping pairs, a round takes the cheapest: this many for each Gaussian. Cliques of them stay
# small, so that a merge never outgrows its members by much. It takes more while there are still several
# times as many Gaussians as the last pass kept.
EDGES_PER_GAUSSIAN, EARLY_EDGES_PER_GAUSSIAN = 0.4, 0.75
EARLY_MULTIPLE, EARLY_MARGIN = 3.0, 24
# Edges that lose more than this many components are worth come last, and fewer at a time, so that the
# rounds pass near the best number of components.
COSTLY_EDGE, COSTLY_EDGES_PER_GAUSSIAN = 2.0, 0.1
# Even so, a round merges this share of the Gaussians in excess of that multiple of the last pass's.
SURPLUS_TAKEN, NEAR_MULTIPLE = 0.5, 1.3
# Cells may change component, and a round may be chosen, once there are this few components for each cell.
COARSE_ENOUGH = 0.45
# A covariance leans on the typical one by this many samples, plus one for each of its rows.
PRIOR_SAMPLES = 4.0
# The prior fades once a component has this many times as many samples, or a long thin one could never
# be as thin as its pieces.
ENOUGH_SAMPLES = 10.0
# The typical covariance is half a sphere, so that it never rules a direction out.
PRIOR_ROUNDNESS = 0.5
# A mean and a weight cost this many nats times ln n each, as in BIC.
LOCATION_COST = 0.5
# A free entry of a covariance costs this many nats. Fitting noise gains it a half, and choosing which
# samples to fit gains more.
COVARIANCE_COST = 0.7
# The last pass's components stay unless others are better by this share of a component's cost.
INCUMBENCY = 0.5
# EM polishes the chosen components for this many steps, or until one gains under that share of a
# component's cost.
POLISHING_STEPS, POLISHED = 6, 0.1
# The rounds end once they are this many components' cost below the best, or have fallen that often.
HOPELESS, MOST_FALLS = 20.0, 3
# A best round with more components than this may only fit the grain of the cells, so the rounds go on.
FEW_COMPONENTS = 16


class MergeRule(NamedTuple):
    measure: str
    threshold: float
    device: str

    def edges(self, mixture: Mixture, pairs: np.ndarray) -> Edges:
        # Two samples of one Gaussian are d apart by the guard's yardstick, so its bound grows with d.
        guard = GUARD_BOUND + 2 * mixture.means.shape[1] if self.threshold < math.inf else False
        return find_edges(
            mixture.weights + 1,
            mixture.means,
            matrices.squeezed(mixture.covariances),
            measure=self.measure,
            threshold=self.threshold,
            guard=guard,
            device=self.device,
            candidates=(pairs[0], pairs[1]),
        )


class Mixture(NamedTuple):
    """Gaussians in whitened coordinates, and the shares that the cells have in them."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # (k, rows, d)
    scatters: np.ndarray  # flat, and without the prior
    groups: np.ndarray  # the component that fits each cell best
    owners: np.ndarray  # (c, m): the components that share each cell
    shares: np.ndarray  # (c, m)

    @property
    def size(self) -> int:
        return len(self.weights)


class Fit(NamedTuple):
    """How well a mixture explains the cells."""

    mixture: Mixture
    near: np.ndarray  # each component's shortlist: itself and its neighbours
    value: float  # the penalised log likelihood
    best: np.ndarray  # the component that fits each cell best
    shares: np.ndarray  # each cell's shares in its shortlist


def find_components(cloud: Cloud, rule: MergeRule, incumbent: np.ndarray | None, fewest: int) -> Mixture:
    """Merge in rounds, and keep the round that explains the cells best for its size.

    `incumbent` groups the cells as the last pass did. The result has `fewest` components if it can.
    """
    # With no last pass to go by, as in a merge of models, any round may be the best, so none is hurried.
    cost, expected = _component_cost(cloud), len(cloud.weights) if incumbent is None else incumbent.max() + 1
    best, last = _merge_in_rounds(cloud, rule, fewest, max(expected, fewest), cost)
    if best is None:
        return last
    fit = _refit(cloud, best)
    if incumbent is not None and expected >= fewest:
        rival = _refit(cloud, _fit(cloud, pool_groups(cloud, incumbent)))
        fit = rival if rival.value + INCUMBENCY * cost > fit.value else fit
    for _ in range(POLISHING_STEPS):
        before, fit = fit.value, _refit(cloud, fit)
        if fit.value - before < POLISHED * cost:
            break
    polished = _without_unused(cloud, fit.mixture)
    return polished if polished.size >= fewest else best.mixture


def _merge_in_rounds(
    cloud: Cloud, rule: MergeRule, fewest: int, expected: int, cost: float
) -> tuple[Fit | None, Mixture]:
    """The best of the rounds that may be chosen, and the last round."""
    c = len(cloud.weights)
    mixture, best, falls, is_lost = pool_groups(cloud, np.arange(c)), None, 0, False
    while True:
        is_early = mixture.size > EARLY_MULTIPLE * expected + EARLY_MARGIN
        fit = None if is_early or mixture.size > max(COARSE_ENOUGH * c, 1) else _fit(cloud, mixture)
        near, names = neighbours.nearest(mixture.means) if fit is None else fit.near, None
        if fit is not None:
            best, falls = (fit, 0) if best is None or fit.value > best.value else (best, falls + 1)
            is_lost = fit.value < best.value - HOPELESS * cost or falls >= MOST_FALLS
            if is_lost and best.mixture.size <= FEW_COMPONENTS:
                return best, mixture
            names = neighbours.renumbering(np.bincount(fit.best, minlength=mixture.size) > 0)
            names = names if names.max() + 1 >= fewest else None
            if names is not None:
                mixture = _renamed(cloud, names, fit.best, near[mixture.groups], fit.shares)
        edges = rule.edges(mixture, neighbours.pairs_of(near, names)) if mixture.size > fewest else None
        if edges is None or not len(edges.loss):
            is_coarse = mixture.size <= max(COARSE_ENOUGH * c, 1)
            return best or (_fit(cloud, mixture) if is_coarse else None), mixture
        most = int((EARLY_EDGES_PER_GAUSSIAN if is_early else EDGES_PER_GAUSSIAN) * mixture.size)
        surplus = int(SURPLUS_TAKEN * (mixture.size - NEAR_MULTIPLE * expected))
        cheap = most if is_lost else max(int(np.count_nonzero(edges.loss < COSTLY_EDGE * cost)), surplus)
        count = max(min(cheap, most), int(COSTLY_EDGES_PER_GAUSSIAN * mixture.size), 1)
        mixture = merge_cheapest(cloud, mixture, edges, min(count, mixture.size - fewest))


def merge_cheapest(cloud: Cloud, mixture: Mixture, edges: Edges, count: int) -> Mixture:
    taken = edges.loss.argsort(kind="stable")[:count]
    cliques = group_by_cliques(mixture.size, edges.first[taken], edges.second[taken], edges.loss[taken])
    return _renamed(cloud, cliques, mixture.groups, mixture.owners, mixture.shares)


def pool_groups(cloud: Cloud, groups: np.ndarray) -> Mixture:
    return _pool(cloud, groups, groups[:, None], np.ones((len(groups), 1)), groups.max() + 1)


def _pool(cloud: Cloud, groups: np.ndarray, owners: np.ndarray, shares: np.ndarray, k: int) -> Mixture:
    rows, d = cloud.floor.shape
    weights, means, scatters = pool(cloud.weights, cloud.places, cloud.scatters, owners, k, shares)
    scatters = matrices.flat(scatters)
    covariances, strength, floor = np.empty((k, rows * d)), PRIOR_SAMPLES + rows, cloud.floor.ravel()
    fitting.shrink(
        weights,
        scatters,
        floor,
        d,
        strength,
        ENOUGH_SAMPLES * strength,
        PRIOR_ROUNDNESS,
        np.zeros(rows * d),
        covariances,
    )
    return Mixture(weights, means, covariances.reshape(k, rows, d), scatters, groups, owners, shares)


def _component_cost(cloud: Cloud) -> float:
    return LOCATION_COST * (cloud.places.shape[1] + 1) * math.log(cloud.weights.sum() + 2)


def _fit(cloud: Cloud, mixture: Mixture, near: np.ndarray | None = None) -> Fit:
    near = neighbours.nearest(mixture.means) if near is None else near
    (c, d), rows, weights = cloud.places.shape, cloud.floor.shape[0], mixture.weights
    covariances, gap = matrices.flat(mixture.covariances), np.empty(d)
    precisions, log_dets = np.empty(covariances.shape), np.empty(mixture.size)
    fitting.invert(covariances, precisions, log_dets, gap)
    log_peaks = np.log(weights / weights.sum() + 1e-300) - log_dets / 2
    shares, best = np.empty((c, near.shape[1])), np.empty(c, np.int64)
    cells = cloud.weights, cloud.places, matrices.flat(cloud.scatters)
    likelihood = fitting.assign(
        *cells, mixture.groups, near, log_peaks, mixture.means, precisions, shares, best, gap
    )
    # A covariance costs what fitting noise would gain it, as in AIC: over the directions that its samples
    # span, and as far as the prior leaves it free. Half free, it gains the most for what it can predict.
    freedom = weights / (weights + PRIOR_SAMPLES + rows)
    spanned = np.einsum("ke,ke->k", precisions, mixture.scatters) / np.maximum(weights, 1.0)
    entries = spanned * (1 + (spanned if rows > 1 else 1)) / 2 * COVARIANCE_COST
    # A stray that has nearly faded costs as little, or pooling strays would pay for merging two clusters.
    count = np.minimum(weights / min(1.0, weights.max()), 1.0).sum()
    penalty = count * _component_cost(cloud) + entries @ (freedom * (3 - 2 * freedom))
    return Fit(mixture, near, likelihood - penalty, best, shares)


def _refit(cloud: Cloud, fit: Fit) -> Fit:
    """One step of EM on the cells."""
    owners = fit.near[fit.mixture.groups]
    return _fit(cloud, _pool(cloud, fit.best, owners, fit.shares, fit.mixture.size), fit.near)


def _without_unused(cloud: Cloud, mixture: Mixture) -> Mixture:
    """Drop the components that are no cell's best."""
    names = neighbours.renumbering(np.bincount(mixture.groups, minlength=mixture.size) > 0)
    return (
        mixture
        if names.min() >= 0
        else _renamed(cloud, names, mixture.groups, mixture.owners, mixture.shares)
    )


def _renamed(
    cloud: Cloud, names: np.ndarray, groups: np.ndarray, owners: np.ndarray, shares: np.ndarray
) -> Mixture:
    """Pool the cells under new names for their owners. Owners that share a name merge, and -1 is dropped."""
    owners = names[owners]
    if names.min() < 0:
        shares = shares * (owners >= 0)
        owners, shares = np.maximum(owners, 0), shares / shares.sum(axis=1, keepdims=True)
    return _pool(cloud, names[groups], owners, shares, names.max() + 1)
