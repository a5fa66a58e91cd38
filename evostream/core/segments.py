"""Describing one feature's sorted values by a few Gaussians, each for a run of them.

A bell takes one segment, and a far cluster or a spike gets its own. So how many segments a feature needs,
and how wide they are, tells skew and clusters from each other where one Gaussian cannot.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine

# Segments may end at this many places: the widest gap in each of so many equal runs of values.
CUTS = 16
# Another segment must gain this many nats for each value. Cutting a bell in two loses 0.18.
SEGMENT_COST = 0.06
# Fewer values than this say nothing of their own width, and are as wide as the gap beside them.
FEWEST_VALUES = 4


@subroutine
def untie(values: np.ndarray, untied: np.ndarray) -> tuple[int, int]:
    """Spread out each run of equal sorted values, as if they had been rounded. NaNs come last.

    A run keeps no more values than lie between two cuts, so that a usual value such as 0 does not decide
    alone. Returns how many values `untied` now has, and how many were distinct.
    """
    n = 0
    while n < len(values) and values[n] == values[n]:
        n += 1
    start = count = distinct = 0
    while start < n:
        end = start + 1
        while end < n and values[end] == values[start]:
            end += 1
        gap, kept = _gap_beside(values, start, end, n), min(end - start, FEWEST_VALUES + n // CUTS)
        for rank in range(kept):
            untied[count + rank] = values[start] + gap * ((rank + 0.5) / kept - 0.5)
        start, count, distinct = end, count + kept, distinct + 1
    return count, distinct


@subroutine
def _gap_beside(values: np.ndarray, start: int, end: int, n: int) -> float:
    below = values[start] - values[start - 1] if start else math.inf
    gap = min(below, values[end] - values[end - 1] if end < n else math.inf)
    return gap if gap < math.inf else 0.0


@subroutine
def segment(values: np.ndarray, n: int, table: np.ndarray) -> tuple[float, float]:
    """Find the best segments of the first n values, by dynamic programming. `table` (5, CUTS + 2) is scratch.

    Returns their cost, which is the negative log likelihood of a value but for a constant, and the
    geometric mean of their deviations.
    """
    cuts, means, scatters, costs, log_widths = table[0], table[1], table[2], table[3], table[4]
    n_cuts = min(CUTS, n // 2)
    cuts[0] = costs[0] = log_widths[0] = 0.0
    for end in range(1, n_cuts + 2):
        first, cut = int(cuts[end - 1]), n
        if end <= n_cuts:
            cut = 1 + (end - 1) * (n - 1) // n_cuts
            for at in range(cut, 1 + end * (n - 1) // n_cuts):
                # The margin keeps rounding from choosing among the equal gaps of untied values.
                cut = at if values[at] - values[at - 1] > 1.001 * (values[cut] - values[cut - 1]) else cut
        total = squares = 0.0
        for at in range(first, cut):
            total += values[at] - values[first]
            squares += (values[at] - values[first]) ** 2
        cuts[end], means[end] = cut, values[first] + total / (cut - first)
        scatters[end], costs[end] = squares - total * total / (cut - first), math.inf
        count = mean = scatter = 0.0
        for start in range(end, 0, -1):
            added, gap = cuts[start] - cuts[start - 1], means[start] - mean
            scatter += scatters[start] + gap * gap * count * added / (count + added)
            count += added
            mean += gap * added / count
            variance = scatter / max(count - 2, 1.0)
            if count < FEWEST_VALUES:
                variance += _gap_beside(values, int(cuts[start - 1]), cut, n) ** 2
            share = count / n
            log_width = share * math.log(variance + 1e-300) / 2
            cost = costs[start - 1] + log_width - share * math.log(share) + SEGMENT_COST
            if cost < costs[end]:
                costs[end], log_widths[end] = cost, log_widths[start - 1] + log_width
    return costs[n_cuts + 1], math.exp(log_widths[n_cuts + 1])
