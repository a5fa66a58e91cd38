"""Which points are near which."""

from __future__ import annotations

import math

import numpy as np

from evostream.binding import bits
from evostream.compiling import allocating_kernel, subroutine

# As many as touch a cell of a plane tiling. Measuring only these pairs keeps a pass linear in the cells.
NEIGHBOURS = 6

Pairs = tuple[np.ndarray, np.ndarray]


@allocating_kernel
def squared_distances(points: np.ndarray) -> np.ndarray:
    """Between all pairs of points (n, d), as float32."""
    n, d = points.shape
    columns, distances = np.zeros((d + d % 2, n), np.float32), np.zeros((n, n), np.float32)
    for point in range(n):
        for j in range(d):
            columns[j, point] = points[point, j]
    for point in range(n):
        for j in range(0, d, 2):
            first, second = columns[j, point], columns[j + 1, point]
            for other in range(n):
                a, b = columns[j, other] - first, columns[j + 1, other] - second
                distances[point, other] += a * a + b * b
    return distances


@allocating_kernel
def nearest(distances: np.ndarray, count: int) -> np.ndarray:
    """For each point, itself and then the `count` nearest others, or as many as there are.

    A key is a distance with an index in its low bits, so that each neighbour takes one vectorised minimum.
    """
    n, mask, last = len(distances), 1, np.int32(0x7FFFFFFF)
    found, keys = np.empty((n, min(n, count + 1)), np.int64), np.empty(n, np.int32)
    while mask < n:
        mask = 2 * mask + 1
    for point in range(n):
        for other in range(n):
            keys[other] = (bits(distances[point, other]) & ~mask) | other
        found[point, 0], keys[point] = point, last
        for rank in range(1, found.shape[1]):
            least = last
            for other in range(n):
                least = min(least, keys[other])
            found[point, rank], keys[least & mask] = least & mask, last
    return found


def of_points(points: np.ndarray, count: int = NEIGHBOURS) -> np.ndarray:
    return nearest(squared_distances(points), count)


@allocating_kernel
def pairs_of(near: np.ndarray, families: np.ndarray) -> Pairs:
    """Each pair of neighbours that are of one family, once."""
    first, second, count = np.empty(near.size, np.int64), np.empty(near.size, np.int64), 0
    for point in range(len(near)):
        for rank in range(1, near.shape[1]):
            other, is_listed = near[point, rank], False
            for back in range(1, near.shape[1] if other < point else 0):
                is_listed |= near[other, back] == point
            if not is_listed and families[point] == families[other]:
                first[count], second[count] = point, other
                count += 1
    return first[:count], second[:count]


def compact(labels: np.ndarray) -> np.ndarray:
    """With new numbers from 0 for the labels in use, in their order."""
    return ((np.bincount(labels) > 0).cumsum() - 1)[labels]


@subroutine
def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """The least value with half of the weight at or below it. Unless they are sorted, few are tried."""
    low, high, half = -math.inf, math.inf, 0.0
    for weight in weights:
        half += weight / 2
    for pivot in values:
        if low < pivot < high:
            below = 0.0
            for at in range(len(values)):
                below += weights[at] if values[at] <= pivot else 0.0
            # The margin keeps rounding from choosing between two equal halves.
            low, high = (low, pivot) if below >= half * (1 - 1e-12) else (pivot, high)
    return high
