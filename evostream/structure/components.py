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

# A pass starts from the last one's components, cut into this many pieces for each and that many more. A
# thorough one cuts finer, as the arms of a spiral or the rows of a grid gain nothing until they are apart.
PIECES_EACH, SPARE_PIECES = 2, 10
THOROUGH_EACH, THOROUGH_SPARE = 3, 24
# A mean and a weight cost this many nats times ln(n d) for each number, much as in BIC.
LOCATION_COST = 0.47
# A free entry of a covariance costs this many nats. Fitting noise gains it a half, and choosing which
# samples to fit gains more.
COVARIANCE_COST = 0.8
# A component must also gain this many nats for each sample. Less is the grain of the cells, which no
# length of stream wears away.
GRAIN = 0.005
# Once there are this few Gaussians for each cell, a round begins with a step of EM. Two that overlap gain
# nothing on one until they share their cells.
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


def find_components(
    cloud: Cloud, rule: MergeRule, incumbent: np.ndarray | None, fewest: int, is_thorough: bool = True
) -> Mixture:
    """Merge in rounds, for as long as a merge saves more than it loses.

    `incumbent` groups the cells as the last pass did. The result has `fewest` components if it can.
    """
    c = len(cloud.weights)
    k = c if incumbent is None else max(incumbent.max() + 1, fewest)
    few = PIECES_EACH * k + SPARE_PIECES
    wanted = THOROUGH_EACH * k + THOROUGH_SPARE if is_thorough else few
    pieces = np.arange(c) if incumbent is None or wanted >= c else _pieces(cloud, incumbent, wanted)
    mixture = pool_groups(cloud, pieces)
    while mixture.size > 1:
        is_coarse = mixture.size <= min(few, COARSE * c)
        if is_coarse:
            mixture = refitted(cloud, mixture, fewest)
        cliques = _cliques_worth_merging(cloud, mixture, rule, mixture.size - fewest)
        if cliques is None:
            return mixture if is_coarse else refitted(cloud, mixture, fewest)
        mixture = merged(cloud, mixture, cliques)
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
    is_allowed = np.bincount(np.ravel(rule.edges(mixture, pairs)[:2]), minlength=k) > 0
    names = neighbours.compact(np.where(is_allowed, family + k, np.arange(k)))
    whole, weights = merged(cloud, mixture, names), mixture.weights
    cost = _cost(cloud, weights, weights)
    saved = np.bincount(names, cost) * (1 - 1 / np.bincount(names))
    is_better = _fits(cloud, whole) + saved > np.bincount(names, _fits(cloud, mixture))
    names = neighbours.compact(np.where(is_better[names], names + k, np.arange(k)))
    return merged(cloud, mixture, names) if fewest <= names.max() + 1 < k else mixture


def _fits(cloud: Cloud, mixture: Mixture) -> np.ndarray:
    """Each component's part in the lower bound on the log likelihood that EM raises."""
    shares = mixture.membership()
    spreads = (mixture.precisions * mixture.scatters).sum(axis=(1, 2))
    entropies = -cloud.weights @ (shares * np.log(shares + 1e-300))
    return mixture.weights * mixture.log_peaks() - spreads / 2 + entropies


def _cost(cloud: Cloud, p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The nats that it costs to have two Gaussians of these weights in place of one."""
    d, prior = cloud.n_varying, prior_samples(cloud)
    entries = d if matrices.is_diagonal(cloud.floor) else d * (d + 1) / 2
    freedom = p * q / ((p + prior) * (q + prior))
    return LOCATION_COST * (d + 1) * np.log(d * (p + q) + 2) + COVARIANCE_COST * entries * freedom


def _pieces(cloud: Cloud, incumbent: np.ndarray, wanted: int) -> np.ndarray:
    """Groups of cells that lie within the incumbents, so that any of those can divide."""
    c, d = cloud.places.shape
    leaders = np.arange(c)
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
    taken = worth[loss[worth].argsort(kind="stable")]
    taken = taken[_are_among_first_two(edges.first[taken], edges.second[taken])][:most]
    return group_by_cliques(mixture.size, edges.first[taken], edges.second[taken], loss[taken])


def _are_among_first_two(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each edge is one of the first two of both its ends.

    Cliques of such edges are small, so a merge never outgrows its members by much, and they never compete.
    """
    ends = np.column_stack([first, second]).ravel()
    order = ends.argsort(kind="stable")
    is_late = np.zeros(len(ends), bool)
    is_late[order[2:]] = ends[order[2:]] == ends[order[:-2]]
    return ~(is_late[::2] | is_late[1::2])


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
