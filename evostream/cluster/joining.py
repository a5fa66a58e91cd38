"""Joining groups of components, least separated first.

The separation of two groups is the evidence that they are two, in standard errors. It is taken over their
whole boundary, so that one false link cannot chain them.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.cluster.separation import BANK, CONTACT, TOUCH, VALLEY
from evostream.compiling import allocating_kernel

# An empty valley shows at least this many errors, however light the groups.
EMPTY_VALLEY = 10.5
# A boundary that is sparser than both groups adds this many errors for each nat, up to that many nats.
BRIDGE_ERRORS, DEEPEST_BRIDGE = 2.4, 3.0
# Each nat by which the lighter group's contact with the other is less than its weight adds this many errors.
ISOLATION_ERRORS = 0.75
# In many dimensions some direction shows a valley between any two. So there valleys count for less, by this
# power of a plane's share of the dimensions, and contact is also held against what mixing would give.
VALLEY_FADING, MIXING_ERRORS = 0.2, 1.0


@allocating_kernel
def join_groups(
    sums: np.ndarray, weights: np.ndarray, levels: np.ndarray, plane: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The joins in order, their separations, and their touches. In a join (p, q), p stands for both.

    `sums` (k, k, 4) are the boundaries, and are overwritten. Components with no weight are left out.
    """
    k, n_joins, last, total = len(weights), -1, -1, 0.0
    groups, separations = np.empty((k, 3)), np.empty((k, k))  # a group has parts, weight and weight × level
    for p in range(k):
        groups[p, 0], groups[p, 1], groups[p, 2] = weights[p] > 0, weights[p], weights[p] * levels[p]
        n_joins, total = n_joins + (weights[p] > 0), total + weights[p]
    joins, heights, touched = np.empty((n_joins, 2), np.int64), np.empty(n_joins), np.empty(n_joins)
    fading = plane**VALLEY_FADING
    for step in range(n_joins):
        kept, gone, least = 0, 0, math.inf
        for p in range(k):
            for q in range(p + 1, k if groups[p, 0] else 0):
                if groups[q, 0] == 0:
                    continue
                if last < 0 or p == last or q == last:
                    touches, contact = sums[p, q, TOUCH], sums[p, q, CONTACT]
                    lighter = min(groups[p, 1], groups[q, 1])
                    mixed = groups[p, 1] * groups[q, 1] / total
                    apart = ISOLATION_ERRORS * math.log(lighter / contact)
                    apart += MIXING_ERRORS * (1 - plane) * math.log(mixed / contact)
                    empty = max(EMPTY_VALLEY, math.sqrt(lighter))  # what a valley with nothing in it shows
                    if touches > 0:
                        level = min(groups[p, 2] / groups[p, 1], groups[q, 2] / groups[q, 1])
                        bridge = min(max(level - sums[p, q, BANK] / touches, 0.0), DEEPEST_BRIDGE)
                        apart += min(fading * sums[p, q, VALLEY] / touches + BRIDGE_ERRORS * bridge, empty)
                        # A shape of many parts has had many chances of a gap.
                        separations[p, q] = apart - fading * math.log(groups[p, 0] + groups[q, 0] - 1)
                    else:
                        separations[p, q] = max(apart + empty, EMPTY_VALLEY)
                if gone == 0 or separations[p, q] < least:
                    kept, gone, least = p, q, separations[p, q]
        joins[step, 0], joins[step, 1], heights[step], last = kept, gone, least, kept
        touched[step] = sums[kept, gone, TOUCH]
        for entry in range(3):
            groups[kept, entry] += groups[gone, entry]
        groups[gone, 0] = 0
        for other in range(k):
            for entry in range(4):
                sums[kept, other, entry] += sums[gone, other, entry]
                sums[other, kept, entry] = sums[kept, other, entry]
    return joins, heights, touched
