"""The hierarchy over the components, and the cut of it that the evidence supports best."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.cluster import joining, noise
from evostream.cluster.components import MergeRule
from evostream.cluster.mixture import Mixture
from evostream.cluster.separation import measure_boundaries
from evostream.compiling import allocating_kernel
from evostream.core.metric import WhitenedCells
from evostream.packing import NONE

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
        return _cut(self.joins, self.noise, k)


def build_hierarchy(cells: WhitenedCells, mixture: Mixture, rule: MergeRule) -> Hierarchy:
    if mixture.size == 1:
        return Hierarchy(np.empty((0, 2), np.int64), np.empty(0), np.empty(0, np.int64), np.ones(1, np.int64))
    weights, boundaries = (
        mixture.weights * ~noise.is_background(mixture),
        measure_boundaries(cells, mixture, rule),
    )
    joins, heights, touches = joining.join_groups(boundaries, weights, mixture.levels, mixture.plane)
    heights, is_within = _most_lasting(joins, heights, touches, weights / weights.sum(), mixture.plane)
    is_noise, is_left = _drop_strays(joins, is_within, weights)
    order = np.lexsort((heights, ~is_within))
    order, heaviest = order[is_left[order]], (-mixture.weights).argsort(kind="stable")
    heights, default = heights[order], 1 + len(order) - np.count_nonzero(is_within[order])
    return Hierarchy(joins[order], heights, heaviest[is_noise[heaviest]], _levels(heights, int(default)))


@allocating_kernel
def _most_lasting(
    joins: np.ndarray, heights: np.ndarray, touches: np.ndarray, shares: np.ndarray, plane: float
) -> tuple[np.ndarray, np.ndarray]:
    """The heights, made to rise along each branch, and whether each join lies within a cluster.

    A group lasts from the join that makes it to the one that absorbs it. As in HDBSCAN, the clusters are
    the groups that have the greatest sum of weight times lifetime. Groups that do not touch are never one.
    """
    k, n, allowance = len(shares), len(joins), ERRORS_FOR_PARTS * math.sqrt(plane)
    # For each group: `worth` is that of the best clusters inside it.
    share, births, worth, n_joins, gaps = shares.copy(), np.zeros(k), np.zeros(k), np.zeros(k), np.zeros(k)
    risen, is_within, made = np.empty(n), np.zeros(n, np.bool_), np.empty(n, np.int64)
    for step in range(n + 1 if n else 0):
        p, q = (joins[step, 0], joins[step, 1]) if step < n else (joins[-1, 0], joins[-1, 0])
        height = max(heights[step], births[p], births[q]) if step < n else math.inf
        for group in (p, q):
            latest = LATEST_END + allowance * math.log(n_joins[group] + 1) * (1 - share[group])
            own = share[group] * (min(height, latest) - births[group])
            is_best = own >= worth[group] and births[group] < latest and not gaps[group]
            worth[group] = own if is_best else worth[group]
            for earlier in range(step):
                is_within[earlier] |= is_best and made[earlier] == group
                made[earlier] = p if made[earlier] == group else made[earlier]
        if step < n:
            share[p], worth[p], births[p] = share[p] + share[q], worth[p] + worth[q], height
            n_joins[p], gaps[p] = n_joins[p] + n_joins[q] + 1, gaps[p] + gaps[q] + (touches[step] <= 0)
            risen[step], made[step] = height, p
    return risen, is_within


@allocating_kernel
def _drop_strays(
    joins: np.ndarray, is_within: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which components are noise, and which joins are left without them. Those are renamed in place."""
    k = len(weights)
    leaders, totals, is_noise = np.arange(k), np.zeros(k), np.empty(k, np.bool_)
    for step in range(len(joins) - 1, -1, -1):
        if is_within[step]:
            leaders[joins[step, 1]] = leaders[joins[step, 0]]
    for part in range(k):
        totals[leaders[part]] += weights[part]
    least, is_left = noise.least_weight(totals), np.empty(len(joins), np.bool_)
    for part in range(k):
        is_noise[part] = totals[leaders[part]] < least
        leaders[part] = NONE if is_noise[part] else part
    for step in range(len(joins)):
        p, q = leaders[joins[step, 0]], leaders[joins[step, 1]]
        leaders[joins[step, 0]] = q if p == NONE else p
        joins[step, 0], joins[step, 1], is_left[step] = p, q, p != NONE and q != NONE
    return is_noise, is_left


@allocating_kernel
def _cut(joins: np.ndarray, noise: np.ndarray, k: int) -> np.ndarray:
    leaders, lacking = np.arange(len(joins) + 1 + len(noise)), k - len(joins) - 1
    for step in range(-lacking - 1, -1, -1):
        leaders[joins[step, 1]] = leaders[joins[step, 0]]
    for rank in range(max(lacking, 0), len(noise)):
        leaders[noise[rank]] = NONE
    numbers, count = np.empty(len(leaders), np.int64), 0
    for part in range(len(leaders)):
        numbers[part], count = count, count + (leaders[part] == part)
    for part in range(len(leaders)):
        leaders[part] = NONE if leaders[part] == NONE else numbers[leaders[part]]
    return leaders


def _levels(heights: np.ndarray, default: int) -> np.ndarray:
    """The default, then the other numbers of clusters by how long they last."""
    lifetimes, highest = {}, 0.0
    for step, height in enumerate(heights.tolist()):
        if height - highest >= SUPPORTED:
            lifetimes[len(heights) + 1 - step] = height - highest
        highest = max(highest, height)
    lifetimes[default] = math.inf
    return np.array(sorted(lifetimes, key=lambda count: -lifetimes[count]))
