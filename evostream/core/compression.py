"""Merging neighbouring cells at the least cost, which is how cells are freed when all are in use."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import allocating_kernel, kernel
from evostream.core import neighbours
from evostream.core.cells import Cells
from evostream.core.metric import WIDE, Metric

# Freeing a fifth at once spreads the cost over many samples, and loses little detail.
KEPT_SHARE = 0.8
_GONE = 0x7FFFFFFFFFFFFFFF


def compress(cells: Cells, metric: Metric) -> Cells:
    means = metric.whitened(cells.completed(metric.inverse_scale).mean)
    pairs = neighbours.pairs_of(neighbours.of_points(means), np.zeros(cells.size, np.int64))
    groups = cheapest_groups(
        cells.weight, means, metric.traces(cells.scatter), pairs, KEPT_SHARE * cells.size
    )
    return cells.pooled(groups, groups.max() + 1)


def compressed(cells: Cells, metric: Metric, capacity: int) -> Cells:
    """Few enough to leave some of that capacity free."""
    while cells.size > (1 + KEPT_SHARE) / 2 * capacity:
        cells = compress(cells, metric)
    return cells


def cheapest_groups(
    weights: np.ndarray, means: np.ndarray, traces: np.ndarray, pairs: neighbours.Pairs, wanted: float
) -> np.ndarray:
    """Group whitened cells into `wanted` groups, or as few as the `pairs` that may merge allow.

    A group costs weight × ln(WIDE d + trace / weight). That is Ward's criterion for cells of the usual
    spread, but gentler on wide ones, so that scattered outliers share a few and leave the rest to the data.
    """
    merges = len(weights) - int(wanted)
    return neighbours.compact(_merge(weights.copy(), means.copy(), traces.copy(), *pairs, merges))


@allocating_kernel
def _merge(
    weights: np.ndarray, means: np.ndarray, traces: np.ndarray, first: np.ndarray, second: np.ndarray, n: int
) -> np.ndarray:
    """Merge the cheapest pair n times, and return the cell that stands for each one's group.

    Pair e has the ends 2e and 2e + 1, and the ends at each group form a linked list.
    """
    (c, d), m, mask = means.shape, len(first), 1
    while mask < m:
        mask = 2 * mask + 1
    costs, own = np.empty(m), np.empty(c)
    keys = costs.view(np.int64)  # a cost with the pair's index in its low bits
    ends, following = np.empty(2 * m, np.int64), np.empty(2 * m, np.int64)
    leaders, heads, met = np.empty(c, np.int64), np.empty(c, np.int64), np.empty(c, np.int64)
    for cell in range(c):
        leaders[cell], heads[cell], met[cell] = cell, -1, -1
        own[cell] = weights[cell] * math.log(WIDE * d + traces[cell] / weights[cell])
    for end in range(2 * m):
        ends[end] = cell = second[end // 2] if end % 2 else first[end // 2]
        following[end], heads[cell] = heads[cell], end
    for pair in range(m):
        p, q = first[pair], second[pair]
        costs[pair] = max(_joint(weights, means, traces, p, q)[0] - own[p] - own[q], 0.0)
        keys[pair] = keys[pair] & ~mask | pair
    for step in range(n):
        least = _GONE
        for pair in range(m):
            least = min(least, keys[pair])
        if least == _GONE:
            break
        p, q = ends[2 * (least & mask)], ends[2 * (least & mask) + 1]
        own[p], traces[p] = _joint(weights, means, traces, p, q)
        weights[p] += weights[q]
        for j in range(d):
            means[p, j] += weights[q] / weights[p] * (means[q, j] - means[p, j])
        leaders[q], met[p], met[q], kept = p, step, step, -1
        for end in (heads[p], heads[q]):
            while end >= 0:
                pair, other, after = end // 2, ends[end ^ 1], following[end]
                if keys[pair] == _GONE or met[other] == step:  # it lies inside the group, or is there twice
                    keys[pair] = _GONE
                else:
                    costs[pair] = max(_joint(weights, means, traces, p, other)[0] - own[p] - own[other], 0.0)
                    keys[pair] = keys[pair] & ~mask | pair
                    ends[end], met[other], following[end], kept = p, step, kept, end
                end = after
        heads[p] = kept
    for cell in range(c):
        while leaders[cell] != leaders[leaders[cell]]:
            leaders[cell] = leaders[leaders[cell]]
    return leaders


@kernel
def _joint(weights: np.ndarray, means: np.ndarray, traces: np.ndarray, p: int, q: int) -> tuple[float, float]:
    """The cost and the trace of two groups together."""
    total, distance = weights[p] + weights[q], 0.0
    for j in range(means.shape[1]):
        distance += (means[p, j] - means[q, j]) ** 2
    trace = traces[p] + traces[q] + weights[p] * weights[q] / total * distance
    return total * math.log(WIDE * means.shape[1] + trace / total), trace
