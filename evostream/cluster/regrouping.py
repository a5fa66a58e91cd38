"""A pass: from the cells to components and clusters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evostream.cluster.components import MergeRule, find_components, simplified
from evostream.cluster.hierarchy import Hierarchy, build_hierarchy
from evostream.cluster.mixture import Mixture, pool_groups
from evostream.core import neighbours
from evostream.core.cells import Cells
from evostream.core.metric import Cloud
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


def find_structure(
    cloud: Cloud, cells: Cells, rule: MergeRule, n_clusters: int | None, n_followed: int, is_thorough: bool
) -> Structure:
    """The cells' own labels are those of the last pass, which this one starts from.

    `n_followed` clusters are known from their past, and stay apart while they cross if any valley is left.
    """
    fewest = n_clusters or n_followed or 1
    mixture = find_components(cloud, rule, _incumbent(cells, cloud), fewest, is_thorough)
    mixture = simplified(cloud, mixture, rule, cells.cluster, fewest)
    hierarchy = build_hierarchy(cloud, mixture, rule)
    cluster_of = hierarchy.cut(n_clusters or _count(hierarchy, n_followed))
    cell_clusters = _with_outskirts(cloud, mixture, cluster_of)
    return Structure(mixture, cluster_of, cell_clusters, hierarchy)


def structure_within(cloud: Cloud, cells: Cells, rule: MergeRule) -> Structure:
    """Components for the clusters that the cells are labelled with, which stay as they are."""
    groups = _incumbent(cells, cloud)
    if groups is None:
        groups = find_components(cloud, rule, None, 1).groups
    mixture = pool_groups(cloud, np.unique((cells.cluster + 1) * cells.size + groups, return_inverse=True)[1])
    cluster_of = np.empty(mixture.size, np.int64)
    cluster_of[mixture.groups] = cells.cluster
    return Structure(mixture, cluster_of, cells.cluster)


def _count(hierarchy: Hierarchy, n_followed: int) -> int:
    count = int(hierarchy.levels[0])
    while count < min(n_followed, len(hierarchy.heights) + 1) and hierarchy.heights[-count] >= LEAST_VALLEY:
        count += 1
    return count


def _incumbent(cells: Cells, cloud: Cloud) -> np.ndarray | None:
    """The last pass's components. A novel cell joins its nearest if it is near a cluster, or stays alone."""
    groups, is_placed = cells.component.copy(), cells.component != NONE
    if not is_placed.any():
        return None
    joining = np.flatnonzero(~is_placed & (cells.cluster != NONE))
    placed = cloud.places[is_placed]
    closeness = 2 * cloud.places[joining] @ placed.T - (placed**2).sum(axis=1)
    groups[joining] = groups[is_placed][closeness.argmax(axis=1)]
    is_alone = groups == NONE
    groups[is_alone] = groups.max() + 1 + np.arange(np.count_nonzero(is_alone))
    return neighbours.compact(groups)


def _with_outskirts(cloud: Cloud, mixture: Mixture, cluster_of: np.ndarray) -> np.ndarray:
    """Each cell's cluster. A cell of noise counts with a cluster whose tail could have produced it."""
    labels = cluster_of[mixture.groups]
    strays, clustered = np.flatnonzero(labels == NONE), np.flatnonzero(cluster_of != NONE)
    if len(strays):
        precisions, means, places = (
            mixture.precisions[clustered],
            mixture.means[clustered],
            cloud.places[strays],
        )
        seconds = cloud.scatters[strays] / cloud.weights[strays, None, None]
        seconds += matrices.outer(places, places, len(cloud.floor))
        pulls = matrices.apply_each(precisions, means)
        distances = matrices.flat(precisions) @ matrices.flat(seconds).T - 2 * pulls @ places.T
        distances += (pulls * means).sum(axis=1)[:, None]
        best = (mixture.log_peaks()[clustered, None] - distances / 2).argmax(axis=0)
        is_near = distances[best, np.arange(len(strays))] < gates_for(cloud.places.shape[1]).stray
        labels[strays] = np.where(is_near, cluster_of[clustered[best]], NONE)
    return labels
