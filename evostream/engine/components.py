"""From cells to components, by rounds of the paper's merge pass."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.engine import matrices, neighbours
from evostream.engine.kernels import fitting
from evostream.engine.metric import Cloud
from evostream.gaussian.cliques import group_by_cliques
from evostream.gaussian.merge_pass import GUARD_BOUND, Edges, find_edges

# Of the overlapping pairs, a round takes the cheapest: this many for each Gaussian. Cliques of them stay
# small, so that a merge never outgrows its members by much.
EDGES_PER_GAUSSIAN = 0.3
# Edges that lose more than a component is worth come last, and fewer at a time, so that the rounds
# pass near the best number of components.
COSTLY_EDGES_PER_GAUSSIAN = 0.1
# Cells may change component, and a round may be chosen, once there are this few components for each cell.
COARSE_ENOUGH = 0.45
# A covariance leans on the typical one by this many samples, plus one for each of its rows.
PRIOR_SAMPLES = 4.0
# The typical covariance is half a sphere, so that it never rules a direction out.
PRIOR_ROUNDNESS = 0.5
# A mean and a weight cost this many nats times ln n each. BIC has 0.5; cells, which are cut to fit the
# samples, flatter a fine mixture a little.
LOCATION_COST = 0.65
# The last pass's components stay unless others are better by this share of a component's cost.
INCUMBENCY = 0.5
# How many of the best rounds are polished, and by how many steps of EM before and after the choice.
FINALISTS, TRIAL_STEPS, FINAL_STEPS = 2, 1, 6
# The rounds end once they are this many components' cost below the best.
HOPELESS = 20.0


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
    groups: np.ndarray  # the component that fits each cell best
    owners: np.ndarray  # (c, m): the components that share each cell
    shares: np.ndarray  # (c, m)

    @property
    def size(self) -> int:
        return len(self.weights)


def find_components(cloud: Cloud, rule: MergeRule, incumbent: np.ndarray | None, fewest: int) -> Mixture:
    """Merge in rounds, and keep the round that explains the cells best for its size.

    `incumbent` groups the cells as the last pass did. The result has `fewest` components if it can.
    """
    cost = _component_cost(cloud)
    rounds, last = _merge_in_rounds(cloud, rule, fewest, cost)
    if not rounds:
        return last
    rounds.sort(key=lambda scored: -scored[0])
    finalists = [_polish(cloud, mixture, TRIAL_STEPS) for _, mixture in rounds[:FINALISTS]]
    if incumbent is not None and incumbent.max() + 1 >= max(fewest, last.size if last.size > 1 else 1):
        value, mixture = _polish(cloud, pool_groups(cloud, incumbent), TRIAL_STEPS)
        finalists.append((value + INCUMBENCY * cost, mixture))
    chosen = max(finalists, key=lambda scored: scored[0])[1]
    polished = _without_unused(cloud, _polish(cloud, chosen, FINAL_STEPS)[1])
    return polished if polished.size >= fewest else rounds[0][1]


def _merge_in_rounds(
    cloud: Cloud, rule: MergeRule, fewest: int, cost: float
) -> tuple[list[tuple[float, Mixture]], Mixture]:
    """The rounds that may be chosen, with their values, and the last one."""
    c = len(cloud.weights)
    mixture, rounds, best = pool_groups(cloud, np.arange(c)), [], -math.inf
    while True:
        near, names = neighbours.nearest(mixture.means), None
        if mixture.size <= max(COARSE_ENOUGH * c, 1):
            value, groups, _ = _assign(cloud, mixture, near)
            names = neighbours.renumbering(np.bincount(groups, minlength=mixture.size) > 0)
            if names.max() + 1 < fewest:
                names = None
            elif (groups != mixture.groups).any():
                mixture = pool_groups(cloud, names[groups])
            rounds.append((value, mixture))
            best = max(best, value)
            if value < best - HOPELESS * cost:
                break
        if mixture.size <= fewest:
            break
        edges = rule.edges(mixture, neighbours.pairs_of(near, names))
        if not len(edges.loss):
            break
        cheap = min(np.count_nonzero(edges.loss < 3 * cost), int(EDGES_PER_GAUSSIAN * mixture.size))
        count = min(max(cheap, int(COSTLY_EDGES_PER_GAUSSIAN * mixture.size), 1), mixture.size - fewest)
        mixture = merge_cheapest(cloud, mixture, edges, count)
    return rounds, mixture


def merge_cheapest(cloud: Cloud, mixture: Mixture, edges: Edges, count: int) -> Mixture:
    taken = edges.loss.argsort(kind="stable")[:count]
    cliques = group_by_cliques(mixture.size, edges.first[taken], edges.second[taken], edges.loss[taken])
    return pool_groups(cloud, cliques[mixture.groups])


def pool_groups(cloud: Cloud, groups: np.ndarray) -> Mixture:
    return _pool(cloud, groups, groups[:, None], np.ones((len(groups), 1)), groups.max() + 1)


def _pool(cloud: Cloud, groups: np.ndarray, owners: np.ndarray, shares: np.ndarray, k: int) -> Mixture:
    rows, d = cloud.floor.shape
    weights, means, scatters = np.zeros(k), np.zeros((k, d)), np.zeros((k, rows * d))
    cells = cloud.weights, cloud.places, matrices.flat(cloud.scatters)
    fitting.pool_shares(*cells, owners, shares, weights, means, scatters, np.empty(d))
    covariances, strength, floor = np.empty((k, rows * d)), PRIOR_SAMPLES + rows, cloud.floor.ravel()
    fitting.shrink(weights, scatters, floor, d, strength, PRIOR_ROUNDNESS, np.zeros(rows * d), covariances)
    return Mixture(weights, means, covariances.reshape(k, rows, d), groups, owners, shares)


def _component_cost(cloud: Cloud) -> float:
    return LOCATION_COST * (cloud.places.shape[1] + 1) * math.log(cloud.weights.sum() + 2)


def _assign(cloud: Cloud, mixture: Mixture, near: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The mixture's penalised log likelihood, each cell's best component, and its shares in those near."""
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
    # A covariance costs what fitting noise would gain it, as in AIC, as far as the prior leaves it free.
    freedom = weights / (weights + PRIOR_SAMPLES + rows)
    penalty = mixture.size * _component_cost(cloud) + d * (rows + 1) / 4 * (freedom @ freedom)
    return likelihood - penalty, best, shares


def _polish(cloud: Cloud, mixture: Mixture, steps: int) -> tuple[float, Mixture]:
    """Steps of EM on the cells, and the value after them."""
    near = neighbours.nearest(mixture.means)
    for _ in range(steps):
        _, groups, shares = _assign(cloud, mixture, near)
        mixture = _pool(cloud, groups, near[mixture.groups], shares, mixture.size)
    return _assign(cloud, mixture, near)[0], mixture


def _without_unused(cloud: Cloud, mixture: Mixture) -> Mixture:
    """Drop the components that are no cell's best."""
    names = neighbours.renumbering(np.bincount(mixture.groups, minlength=mixture.size) > 0)
    if names.min() >= 0:
        return mixture
    owners = names[mixture.owners]
    shares = mixture.shares * (owners >= 0)
    shares /= shares.sum(axis=1, keepdims=True)
    return _pool(cloud, names[mixture.groups], np.maximum(owners, 0), shares, names.max() + 1)
