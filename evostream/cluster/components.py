"""From cells to components, by rounds of the paper's merge pass."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.cluster.appraisal import cost_of_another, worth_merging
from evostream.cluster.mixture import Mixture, merged, pool_groups, refitted
from evostream.core import neighbours
from evostream.core.compression import WIDE_CELL
from evostream.core.merge_kernels import choose_merges
from evostream.core.metric import Cloud
from evostream.gaussian import matrices
from evostream.gaussian.cliques import group_by_cliques
from evostream.gaussian.merge_pass import GUARD_BOUND, Edges, find_edges

# A pass starts from the last one's components, cut into this many pieces for each and that many more. A
# thorough one cuts finer, as the arms of a spiral or the rows of a grid gain nothing until they are apart.
PIECES_EACH, SPARE_PIECES = 2, 10
THOROUGH_EACH, THOROUGH_SPARE = 3, 24
# Once there are this few Gaussians for each cell, a round begins with a step of EM. Two that overlap gain
# nothing on one until they share their cells.
COARSE = 0.2
# The last round is followed by this many more, as the boundaries between clusters are read from the result.
SETTLING_STEPS = 2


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
            for _ in range(SETTLING_STEPS + (not is_coarse)):
                mixture = refitted(cloud, mixture, fewest)
            return mixture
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
    whole, cost = merged(cloud, mixture, names), cost_of_another(cloud, mixture.weights)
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


def _pieces(cloud: Cloud, incumbent: np.ndarray, wanted: int) -> np.ndarray:
    """Groups of cells that lie within the incumbents, so that any of those can divide."""
    c, d = cloud.places.shape
    leaders = np.arange(c)
    pairs = neighbours.pairs_of(cloud.near)
    pairs = pairs.compress(incumbent[pairs[0]] == incumbent[pairs[1]], axis=1)
    cells = cloud.weights.copy(), cloud.places.copy(), matrices.diagonal(cloud.scatters).sum(axis=1)
    choose_merges(
        *cells, pairs, WIDE_CELL * d, c - wanted, leaders, np.empty(pairs.shape[1]), np.empty((2, c))
    )
    return neighbours.compact(leaders)


def _cliques_worth_merging(cloud: Cloud, mixture: Mixture, rule: MergeRule, most: int) -> np.ndarray | None:
    """One round: a clique for each Gaussian, by at most that many edges. None if no edge is worth taking."""
    if most <= 0:
        return None
    edges = rule.edges(mixture, neighbours.pairs_of(neighbours.nearest(mixture.means)))
    taken, losses = worth_merging(cloud, mixture, edges)
    if not len(taken):
        return None
    return group_by_cliques(
        mixture.size, edges.first[taken[:most]], edges.second[taken[:most]], losses[:most]
    )
