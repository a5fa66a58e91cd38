"""The hierarchy over the components, and the cut of it that the evidence supports best."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.cluster import joining, noise
from evostream.cluster.components import MergeRule
from evostream.cluster.mixture import Mixture
from evostream.cluster.separation import measure_boundaries
from evostream.core import neighbours
from evostream.core.metric import WhitenedCells

# No group lasts beyond this height, so that two clusters which are surely two never count as one.
LATEST_END = 6.7
# But a shape of many parts has gaps by chance, so each nat of their number adds this many errors. That fades
# with the dimensions, and with the group's share of the stream, as there is less for it to stand apart from.
ERRORS_FOR_PARTS = 4.0
# Another number of clusters is supported if it lasts for this many standard errors.
SUPPORTED = 2.0


class Hierarchy(NamedTuple):
    """Joins that make one cluster of all but the noise. Those within the default clusters come first."""

    joins: np.ndarray  # (j, 2): a component of each of the two groups. The first then stands for both
    heights: np.ndarray  # (j,): their separations in standard errors, which rise along each branch
    noise: np.ndarray  # the components that are in no join and no cluster, heaviest first
    levels: np.ndarray  # the supported numbers of clusters, best first. The first is the default

    @property
    def size(self) -> int:
        return len(self.joins) + 1 + len(self.noise)

    def cut(self, k: int) -> np.ndarray:
        """Each component's cluster, or -1, with k clusters or one for each component if those are fewer.

        The heaviest of the noise become clusters once the joins are all undone.
        """
        lacking = k - len(self.joins) - 1
        leaders = _leaders(self.size, self.joins[: max(-lacking, 0)])
        is_cluster = leaders == np.arange(self.size)
        is_cluster[self.noise[max(lacking, 0) :]] = False
        return neighbours.renumbering(is_cluster)[leaders]


def build_hierarchy(cells: WhitenedCells, mixture: Mixture, rule: MergeRule) -> Hierarchy:
    if mixture.size == 1:
        return Hierarchy(np.empty((0, 2), np.int64), np.empty(0), np.empty(0, np.int64), np.ones(1, np.int64))
    kept = np.flatnonzero(~noise.is_background(mixture))
    boundaries, weights = measure_boundaries(cells, mixture, rule), mixture.weights[kept]
    if len(kept) < mixture.size:
        boundaries = boundaries[np.ix_(kept, kept)]
    joins, heights, touches = joining.join_groups(boundaries, weights, mixture.levels()[kept], mixture.plane)
    heights, is_within = _most_lasting(joins, heights, touches, weights / weights.sum(), mixture.plane)

    leaders = _leaders(len(kept), joins[is_within])
    is_stray = noise.are_strays(np.bincount(leaders, weights))[leaders]
    joins, is_left = _without(joins, is_stray)
    heights, is_within = heights[is_left], is_within[is_left]
    order = np.lexsort((heights, ~is_within))
    is_noise = np.ones(mixture.size, bool)
    is_noise[kept] = is_stray
    heaviest = (-mixture.weights).argsort(kind="stable")
    levels = _levels(heights[order], 1 + int(np.count_nonzero(~is_within)))
    return Hierarchy(kept[joins[order]], heights[order], heaviest[is_noise[heaviest]], levels)


def _most_lasting(
    joins: np.ndarray, heights: np.ndarray, touches: np.ndarray, shares: np.ndarray, plane: float
) -> tuple[np.ndarray, np.ndarray]:
    """The heights, made to rise along each branch, and whether each join lies within a cluster.

    A group lasts from the join that makes it to the one that absorbs it. As in HDBSCAN, the clusters are
    the groups that have the greatest sum of weight times lifetime. Groups that do not touch are never one.
    """
    k, share = len(shares), shares.tolist()
    births, worth = [0.0] * k, [0.0] * k  # of each group, and of the best clusters inside it
    is_whole, allowance = [True] * k, ERRORS_FOR_PARTS * math.sqrt(plane)
    made_by: list[list[int]] = [[] for _ in range(k)]
    risen, is_within = np.empty(k - 1), np.zeros(k - 1, bool)

    def end(group: int, height: float) -> None:
        latest = LATEST_END + allowance * math.log(len(made_by[group]) + 1) * (1 - share[group])
        own = share[group] * (min(height, latest) - births[group])
        if own >= worth[group] and births[group] < latest and is_whole[group]:
            worth[group], is_within[made_by[group]] = own, True

    for step, ((p, q), height) in enumerate(zip(joins.tolist(), heights.tolist(), strict=True)):
        risen[step] = height = max(height, births[p], births[q])
        end(p, height)
        end(q, height)
        share[p], worth[p], births[p] = share[p] + share[q], worth[p] + worth[q], height
        is_whole[p] &= is_whole[q] and touches[step] > 0
        made_by[p] += [*made_by[q], step]
    end(0, np.inf)
    return risen, is_within


def _leaders(k: int, joins: np.ndarray) -> np.ndarray:
    """The component that stands for each one's group after these joins."""
    leaders = list(range(k))
    for p, q in reversed(joins.tolist()):
        leaders[q] = leaders[p]
    return np.array(leaders)


def _without(joins: np.ndarray, is_dropped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The joins among the other components, and which of the joins those are."""
    standing = np.where(is_dropped, -1, np.arange(len(is_dropped))).tolist()
    renamed = np.empty_like(joins)
    for step, (p, q) in enumerate(joins.tolist()):
        renamed[step] = standing[p], standing[q]
        standing[p] = standing[p] if standing[p] >= 0 else standing[q]
    is_left = renamed.min(axis=1) >= 0
    return renamed[is_left], is_left


def _levels(heights: np.ndarray, default: int) -> np.ndarray:
    """The default, then the other numbers of clusters by how long they last."""
    lifetimes = np.maximum.accumulate(heights)
    lifetimes[1:] -= lifetimes[:-1].copy()
    order = (-lifetimes).argsort(kind="stable")
    counts = (len(heights) + 1 - order)[lifetimes[order] >= SUPPORTED]
    return np.append(default, counts[counts != default])
