"""A pass: from the cells to components and clusters."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.cluster import fitting
from evostream.cluster.components import MergeRule, find_components
from evostream.cluster.density import Components
from evostream.cluster.hierarchy import Hierarchy, build_hierarchy
from evostream.cluster.mixture import Mixture, pool_groups
from evostream.compiling import allocating_kernel
from evostream.core import neighbours
from evostream.core.cells import Cells
from evostream.core.metric import WhitenedCells
from evostream.core.summary import gates_for
from evostream.gaussian import matrices
from evostream.packing import NONE

# Followed clusters stay apart down to this many errors. Two that have become one blob often show less.
LEAST_VALLEY = 1.0


class Structure(NamedTuple):
    """What a pass finds. Clusters are numbered from 0, and NONE is noise."""

    mixture: Mixture
    cluster_of: np.ndarray  # for each component
    cell_clusters: np.ndarray
    hierarchy: Hierarchy | None = None  # None where the clusters were given

    def components(self, cells: Cells) -> Components:
        """`cells` are those that were whitened. Taking the means back out of the metric would lose digits."""
        mixture = self.mixture
        shared = mixture.owners, mixture.shares, mixture.size
        means = fitting.pool_shares(cells.weight, cells.mean, np.empty((cells.size, 0)), *shared)[1]
        return Components(mixture.weights, means, mixture.covariances, self.cluster_of)


def find_structure(
    whitened: WhitenedCells, cells: Cells, rule: MergeRule, n_clusters: int | None, n_followed: int
) -> Structure:
    """The cells' own labels are those of the last pass, which this one starts from.

    `n_followed` clusters are known from their past, and stay apart while they cross if any valley is left.
    """
    fewest = n_clusters or n_followed or 1
    mixture = find_components(whitened, rule, _incumbent(cells, whitened), fewest)
    hierarchy = build_hierarchy(whitened, mixture, rule)
    cluster_of = hierarchy.cut(n_clusters or _count(hierarchy, n_followed))
    cell_clusters = _with_outskirts(whitened, mixture, cluster_of)
    return Structure(mixture, cluster_of, cell_clusters, hierarchy)


def structure_within(whitened: WhitenedCells, cells: Cells, rule: MergeRule) -> Structure:
    """Components for the clusters that the cells are labelled with, which stay as they are."""
    groups = _incumbent(cells, whitened)
    if groups is None:
        groups = find_components(whitened, rule, None, 1).groups
    mixture = pool_groups(
        whitened, np.unique((cells.cluster + 1) * cells.size + groups, return_inverse=True)[1]
    )
    cluster_of = np.empty(mixture.size, np.int64)
    cluster_of[mixture.groups] = cells.cluster
    return Structure(mixture, cluster_of, cells.cluster)


def _count(hierarchy: Hierarchy, n_followed: int) -> int:
    count = int(hierarchy.levels[0])
    while count < min(n_followed, len(hierarchy.heights) + 1) and hierarchy.heights[-count] >= LEAST_VALLEY:
        count += 1
    return count


def _incumbent(cells: Cells, whitened: WhitenedCells) -> np.ndarray | None:
    """The last pass's components. A novel cell joins its nearest if it is near a cluster, or stays alone."""
    first_free = cells.component.max(initial=NONE) + 1
    if not first_free:
        return None
    return neighbours.compact(_placed(cells.component, cells.cluster, whitened.distances, first_free))


@allocating_kernel
def _placed(
    components: np.ndarray, clusters: np.ndarray, distances: np.ndarray, first_free: int
) -> np.ndarray:
    """Each cell's component. Those that stay alone get numbers from `first_free` on."""
    c, groups = len(components), np.empty(len(components), np.int64)
    for cell in range(c):
        component, least = components[cell], math.inf
        for other in range(c if component == NONE and clusters[cell] != NONE else 0):
            if components[other] != NONE and distances[cell, other] < least:
                component, least = components[other], distances[cell, other]
        groups[cell] = first_free + cell if component == NONE else component
    return groups


def _with_outskirts(whitened: WhitenedCells, mixture: Mixture, cluster_of: np.ndarray) -> np.ndarray:
    """Each cell's cluster. A cell of noise counts with a cluster whose tail could have produced it."""
    labels, (precisions, log_peaks) = cluster_of[mixture.groups], mixture.inverse
    members = whitened.weights, whitened.means, matrices.flat(whitened.scatters)
    parts = cluster_of, log_peaks, mixture.means, matrices.flat(precisions)
    fitting.adopt_strays(labels, *members, *parts, gates_for(whitened.means.shape[1]).stray)
    return labels
