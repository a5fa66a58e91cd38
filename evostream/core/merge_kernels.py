"""Which cells are near, and which to merge."""

from __future__ import annotations

import math

import numpy as np

from evostream.binding import bits
from evostream.compiling import kernel, subroutine


@kernel
def list_neighbours(products: np.ndarray, lengths: np.ndarray, nearest: np.ndarray, keys: np.ndarray) -> None:
    """From all points' inner products (n, n), fill `nearest` (n, m): each point, then those nearest to it.

    `lengths` is the diagonal of `products`, and `keys` (n,) is int32 scratch. As in `nearest_cell`, a key
    is a distance with an index in its low bits, so that each neighbour takes one vectorised minimum.
    """
    n, m = nearest.shape
    mask, last = 1, np.int32(0x7FFFFFFF)
    while mask < n:
        mask = 2 * mask + 1
    for point in range(n):
        for other in range(n):
            distance = np.float32(abs(lengths[point] + lengths[other] - 2 * products[point, other]))
            keys[other] = (bits(distance) & ~mask) | other
        found = point
        for rank in range(m):
            nearest[point, rank], keys[found], least = found, last, last
            for other in range(n if rank < m - 1 else 0):
                least = min(least, keys[other])
            found = least & mask  # type: ignore[assignment]


@kernel
def list_pairs(nearest: np.ndarray, names: np.ndarray, pairs: np.ndarray) -> int:
    """Fill `pairs` (2, n m) with each pair of neighbours once, by their `names`, and return how many.

    Points with a negative name are left out.
    """
    count = 0
    for point in range(len(nearest)):
        for rank in range(1, nearest.shape[1]):
            other, is_listed = nearest[point, rank], False
            if other < point:
                for back in range(1, nearest.shape[1]):
                    is_listed |= nearest[other, back] == point
            if not is_listed and other != point and names[point] >= 0 and names[other] >= 0:
                pairs[0, count], pairs[1, count] = names[point], names[other]
                count += 1
    return count


@kernel
def choose_merges(
    weights: np.ndarray,
    places: np.ndarray,
    spreads: np.ndarray,
    pairs: np.ndarray,
    usual: float,
    merges: int,
    leaders: np.ndarray,
    costs: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Merge the cheapest of `pairs` (2, m), `merges` times, and point each cell's leader at its group.

    `spreads` are the traces of the whitened scatters. A cell costs weight × ln(usual + spread / weight):
    Ward's criterion for cells of the usual spread, but gentler on wide ones, so that scattered outliers
    share a few wide cells and leave the rest to the data. All arguments are overwritten, and `costs`
    (m,) and `scratch` (2, cells) are scratch.
    """
    own, listed = scratch[0], scratch[1]  # the latter: the last merge that a pair with each was priced after
    merged = other = -1
    for cell in range(len(weights)):
        own[cell], listed[cell] = weights[cell] * math.log(usual + spreads[cell] / weights[cell]), -1
    n_pairs = len(costs)
    for _ in range(merges):
        cheapest, least, pair = -1, math.inf, 0
        while pair < n_pairs:
            p, q = pairs[0, pair], pairs[1, pair]
            if (merged < 0) | (p == merged) | (q == merged) | (p == other) | (q == other):
                p, q = leaders[p], leaders[q]
                partner = q if p == merged else p
                if p == q or listed[partner] == other >= 0:
                    # It lies inside one group, or is there twice. The last takes its place.
                    n_pairs -= 1
                    pairs[0, pair], pairs[1, pair] = pairs[0, n_pairs], pairs[1, n_pairs]
                    costs[pair] = costs[n_pairs]
                    continue
                pairs[0, pair], pairs[1, pair], listed[partner] = p, q, other
                total = weights[p] + weights[q]
                joint = usual + (spreads[p] + spreads[q] + _between(weights, places, p, q)) / total
                costs[pair] = total * math.log(joint) - own[p] - own[q]
            if costs[pair] < least:
                cheapest, least = pair, costs[pair]
            pair += 1
        if cheapest < 0:
            break
        merged, other = pairs[0, cheapest], pairs[1, cheapest]
        spreads[merged] += spreads[other] + _between(weights, places, merged, other)
        weights[merged] += weights[other]
        own[merged] = weights[merged] * math.log(usual + spreads[merged] / weights[merged])
        for j in range(places.shape[1]):
            places[merged, j] += weights[other] / weights[merged] * (places[other, j] - places[merged, j])
        for cell in range(len(leaders)):
            leaders[cell] = merged if leaders[cell] == other else leaders[cell]


@subroutine
def _between(weights: np.ndarray, places: np.ndarray, p: int, q: int) -> float:
    distance = 0.0
    for j in range(places.shape[1]):
        distance += (places[p, j] - places[q, j]) ** 2
    return weights[p] * weights[q] / (weights[p] + weights[q]) * distance
