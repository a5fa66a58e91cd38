"""From cells to components, by rounds of the paper's merge pass."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.gaussian import matrices
from evostream.gaussian.cliques import group_by_cliques
from evostream.gaussian.merge_pass import GUARD_BOUND, Edges, find_edges
from evostream.structure.mixture import Mixture, merged, pool_groups, prior_samples, refitted
from evostream.summary import neighbours
from evostream.summary.compression import WIDE_CELL
from evostream.summary.merge_kernels import choose_merges
from evostream.summary.metric import Cloud

# A pass starts from the last one's components, cut into this many pieces for each and that many more.
PIECES_EACH, SPARE_PIECES = 3, 24
# A round takes the edges that lose least, this many for each Gaussian. Cliques of them stay small, so that
# a merge never outgrows its members by much.
EDGES_PER_GAUSSIAN = 0.5
# A mean and a weight cost this many nats times ln(n d) for each number, much as in BIC.
LOCATION_COST = 0.47
# A free entry of a covariance costs this many nats. Fitting noise gains it a half, and choosing which
# samples to fit gains more.
COVARIANCE_COST = 0.8
# A component must also gain this many nats for each sample. Less is the grain of the cells, which no
# length of stream wears away.
GRAIN = 0.005
# The steps of EM that follow the rounds. The rounds go on if one makes a merge worth while.
POLISHING_STEPS = 2
# Once there are this few Gaussians for each cell, every round ends with a step of EM. Overlapping
# Gaussians gain nothing on one until they share their cells.
COARSE = 0.2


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


def find_components(cloud: Cloud, rule: MergeRule, incumbent: np.ndarray | None, fewest: int) -> Mixture:
    """Merge in rounds, for as long as a merge saves more than it loses.

    `incumbent` groups the cells as the last pass did. The result has `fewest` components if it can.
    """
    mixture, steps = pool_groups(cloud, _pieces(cloud, incumbent, fewest)), 0
    while True:
        cliques = _cliques_worth_merging(cloud, mixture, rule, mixture.size - fewest)
        if cliques is not None:
            mixture = merged(cloud, mixture, cliques)
            if mixture.size < COARSE * len(cloud.weights):
                mixture = refitted(cloud, mixture, fewest)
        elif steps < POLISHING_STEPS and mixture.size > 1:
            mixture, steps = refitted(cloud, mixture, fewest), steps + 1
        else:
            return mixture


def simplified(cloud: Cloud, mixture: Mixture, rule: MergeRule, clusters: np.ndarray, fewest: int) -> Mixture:
    """With one Gaussian for each of the cells' `clusters` that one fits as well as several. -1 is none.

    Merging in pairs can come to rest among the slices of one Gaussian, as no two of them make a better one.
    """
    k, held = mixture.size, np.zeros((mixture.size, clusters.max() + 2))
    np.add.at(held, (mixture.groups, clusters + 1), cloud.weights)
    family = held.argmax(axis=1)
    pairs = neighbours.pairs_of(neighbours.nearest(mixture.means))
    pairs = pairs.compress((family[pairs[0]] == family[pairs[1]]) & (family[pairs[0]] > 0), axis=1)
    if not pairs.size:
        return mixture
    is_allowed = np.isin(np.arange(k), rule.edges(mixture, pairs)[:2])
    names = neighbours.compact(np.where(is_allowed, family + k, np.arange(k)))
    whole, weights = merged(cloud, mixture, names), mixture.weights
    cost = _cost(cloud, weights, weights)
    saved = np.bincount(names, cost) * (1 - 1 / np.bincount(names))
    is_better = _fits(cloud, whole) + saved > np.bincount(names, _fits(cloud, mixture))
    names = neighbours.compact(np.where(is_better[names], names + k, np.arange(k)))
    return merged(cloud, mixture, names) if fewest <= names.max() + 1 < k else mixture


def _fits(cloud: Cloud, mixture: Mixture) -> np.ndarray:
    """Each component's part in the lower bound on the log likelihood that EM raises."""
    shares, weights = mixture.membership(), mixture.weights
    spreads = (mixture.precisions * mixture.scatters).sum(axis=(1, 2))
    entropies = -cloud.weights @ (shares * np.log(shares + 1e-300))
    return weights * (np.log(weights) - mixture.log_dets / 2) - spreads / 2 + entropies


def _cost(cloud: Cloud, p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The nats that it costs to have two Gaussians of these weights in place of one."""
    (rows, d), prior = cloud.floor.shape, prior_samples(cloud)
    freedom = p * q / ((p + prior) * (q + prior))
    return LOCATION_COST * (d + 1) * np.log(d * (p + q) + 2) + COVARIANCE_COST * d * (rows + 1) / 2 * freedom


def _pieces(cloud: Cloud, incumbent: np.ndarray | None, fewest: int) -> np.ndarray:
    """Groups of cells that lie within the incumbents, so that any of those can divide."""
    c, d = cloud.places.shape
    leaders = np.arange(c)
    wanted = c if incumbent is None else PIECES_EACH * max(incumbent.max() + 1, fewest) + SPARE_PIECES
    if incumbent is None or wanted >= c:
        return leaders
    pairs = neighbours.pairs_of(neighbours.nearest(cloud.places))
    pairs = pairs.compress(incumbent[pairs[0]] == incumbent[pairs[1]], axis=1)
    cells = cloud.weights.copy(), cloud.places.copy(), matrices.diagonal(cloud.scatters).sum(axis=1)
    choose_merges(*cells, pairs, WIDE_CELL * d, c - wanted, leaders, np.empty(pairs.shape[1]), np.empty(c))
    return neighbours.compact(leaders)


def _cliques_worth_merging(cloud: Cloud, mixture: Mixture, rule: MergeRule, most: int) -> np.ndarray | None:
    """One round: a clique for each Gaussian, by at most that many edges. None if no edge is worth taking."""
    if most <= 0:
        return None
    edges = rule.edges(mixture, neighbours.pairs_of(neighbours.nearest(mixture.means)))
    loss, saving = _loss_and_saving(cloud, mixture, edges)
    worth = np.flatnonzero(loss < saving)
    if not len(worth):
        return None
    count = max(1, min(int(EDGES_PER_GAUSSIAN * mixture.size), most))
    taken = worth[loss[worth].argsort(kind="stable")[:count]]
    return group_by_cliques(mixture.size, edges.first[taken], edges.second[taken], loss[taken])


def _loss_and_saving(cloud: Cloud, mixture: Mixture, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """For each edge, in nats: what a merge loses in fit less the parameters' cost, and saves in labels."""
    prior = prior_samples(cloud)
    p, q = mixture.weights[edges.first], mixture.weights[edges.second]
    total = p + q
    # The paper's loss lets the merged Gaussian stretch freely between the two means. Here the prior holds it.
    free = total * np.log1p((p + 1) * (q + 1) / (total + 2) * edges.distance / total)
    held = (total + prior) * np.log1p(p * q / total * edges.distance / (total + prior))
    loss = (edges.loss - free + held) / 2 - _cost(cloud, p, q)

    # A merge saves the entropy of the samples' labels, but for the part that was in doubt anyway.
    labels = p * np.log(total / p) + q * np.log(total / q)
    saving = labels * (1 + GRAIN / math.log(2))
    if mixture.shares.shape[1] > 1:
        # The entropy of two shares r and s is close to ln 2 (4 r s)^(1 / ln 4), which a product sums.
        roots = (2 * mixture.membership()) ** (1 / math.log(4))
        doubt = math.log(2) * ((roots.T * cloud.weights) @ roots)[edges.first, edges.second]
        saving -= np.minimum(doubt, labels)
    return loss, saving
