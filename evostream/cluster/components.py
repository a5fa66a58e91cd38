"""From cells to components, by rounds of the paper's merge pass."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.cluster.appraisal import worth_merging
from evostream.cluster.mixture import Mixture, merged, pool_groups, refitted
from evostream.core import neighbours
from evostream.core.compression import cheapest_groups
from evostream.core.metric import WhitenedCells
from evostream.gaussian import matrices
from evostream.gaussian.cliques import group_by_cliques
from evostream.gaussian.merge_pass import GUARD_BOUND, Edges, find_edges

# A pass starts from the last one's components, cut into this many pieces for each and that many more. The
# arms of a spiral or the rows of a grid gain nothing until they are cut apart.
PIECES_EACH, SPARE_PIECES = 3, 24
# The last round is followed by this many steps of EM, as the boundaries between clusters are read from the
# result.
SETTLING_STEPS = 2
# Pieces with hard edges merge too readily across a shallow valley. So once they are down to about half, and
# each has this many cells to be fitted by, every round starts with a step of EM.
CELLS_FOR_EM = 5


class MergeRule(NamedTuple):
    measure: str
    threshold: float
    device: str

    def edges(self, mixture: Mixture, pairs: tuple[np.ndarray, np.ndarray], is_guarded: bool = True) -> Edges:
        # Two samples of one Gaussian are d apart by the guard's measure, so its bound grows with d.
        guard = is_guarded and self.threshold < math.inf and GUARD_BOUND + 2 * mixture.means.shape[1]
        return find_edges(
            mixture.weights + 1,
            mixture.means,
            matrices.squeezed(mixture.covariances),
            measure=self.measure,
            threshold=self.threshold,
            guard=guard,
            device=self.device,
            candidates=pairs,
        )


def find_components(
    cells: WhitenedCells, rule: MergeRule, incumbent: np.ndarray | None, fewest: int
) -> Mixture:
    """Merge in rounds, for as long as a merge saves more than it loses.

    `incumbent` groups the cells as the last pass did. The result has `fewest` components if it can.
    """
    c = len(cells.weights)
    k = c if incumbent is None else max(incumbent.max() + 1, fewest)
    wanted = PIECES_EACH * k + SPARE_PIECES
    few = min(wanted / 2, c / CELLS_FOR_EM)
    pieces = np.arange(c)
    if incumbent is not None and wanted < c:
        pairs = neighbours.pairs_of(cells.near, incumbent)
        pieces = cheapest_groups(cells.weights, cells.means, cells.traces, pairs, wanted)
    mixture, is_refitted = pool_groups(cells, pieces), False
    while mixture.size > 1:
        if not is_refitted and mixture.size <= few:
            mixture, is_refitted = refitted(cells, mixture, fewest), True
        cliques = _cliques_worth_merging(cells, mixture, rule, mixture.size - fewest)
        if cliques is not None:
            mixture, is_refitted = merged(cells, mixture, cliques), False
        elif is_refitted:
            break
        else:
            # Two pieces that overlap gain nothing on one until they share their cells.
            mixture, is_refitted = refitted(cells, mixture, fewest), True
    for _ in range(SETTLING_STEPS if mixture.size > 1 else 0):
        mixture = refitted(cells, mixture, fewest)
    return mixture


def _cliques_worth_merging(
    cells: WhitenedCells, mixture: Mixture, rule: MergeRule, most: int
) -> np.ndarray | None:
    """One round: a clique for each Gaussian, by at most that many edges. None if no edge is worth taking."""
    if most <= 0:
        return None
    pairs = neighbours.pairs_of(mixture.near, np.zeros(mixture.size, np.int64))
    edges = rule.edges(mixture, pairs, is_guarded=False)  # the likelihood refuses those that are far apart
    taken, losses = worth_merging(cells, mixture, edges)
    if not len(taken):
        return None
    return group_by_cliques(
        mixture.size, edges.first[taken[:most]], edges.second[taken[:most]], losses[:most]
    )
