"""Joining groups of components, least separated first.

The separation of two groups is the evidence that they are two, in standard errors. It is taken over their
whole boundary, so that one false link cannot chain them.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.cluster.separation import BANK, CONTACT, TOUCH, VALLEY
from evostream.compiling import kernel

# An empty valley shows at least this many errors, however light the groups.
EMPTY_VALLEY = 10.5
# A boundary that is sparser than both groups adds this many errors for each nat, up to that many nats.
BRIDGE_ERRORS, DEEPEST_BRIDGE = 2.4, 3.0
# Each nat by which the lighter group's contact with the other is less than its weight adds this many errors.
ISOLATION_ERRORS = 0.75
# In many dimensions some direction shows a valley between any two. So there valleys count for less, by this
# power of a plane's share of the dimensions, and contact is also held against what mixing would give.
VALLEY_FADING, MIXING_ERRORS = 0.2, 1.0


def join_groups(
    boundaries: np.ndarray, weights: np.ndarray, levels: np.ndarray, plane: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The k − 1 joins in order, their separations, and their touches. In a join (p, q), p stands for both."""
    k = len(weights)
    joins, (heights, touches) = np.empty((k - 1, 2), np.int64), np.empty((2, k - 1))
    groups = np.array([np.ones(k), weights, weights * levels]).T.copy()
    factors = plane**VALLEY_FADING, BRIDGE_ERRORS, ISOLATION_ERRORS, MIXING_ERRORS * (1 - plane), EMPTY_VALLEY
    sums = boundaries.copy()
    _agglomerate(sums, groups, weights.sum(), np.array(factors), np.empty((k, k)), joins, heights, touches)
    return joins, heights, touches


@kernel
def _agglomerate(
    sums: np.ndarray,
    groups: np.ndarray,
    total: float,
    factors: np.ndarray,
    separations: np.ndarray,
    joins: np.ndarray,
    heights: np.ndarray,
    touched: np.ndarray,
) -> None:
    """`sums` (k, k, 4) are the boundaries. `groups` (k, 3) hold parts, weight and weight × level."""
    k, last, least_empty = len(groups), -1, factors[4]
    for step in range(k - 1):
        kept, gone, least = 0, 0, math.inf
        for p in range(k):
            for q in range(p + 1, k if groups[p, 0] else 0):
                if groups[q, 0] == 0:
                    continue
                if last < 0 or p == last or q == last:
                    touches, contact = sums[p, q, TOUCH], sums[p, q, CONTACT]
                    lighter = min(groups[p, 1], groups[q, 1])
                    mixed = groups[p, 1] * groups[q, 1] / total
                    apart = factors[2] * math.log(lighter / contact) + factors[3] * math.log(mixed / contact)
                    empty = max(least_empty, math.sqrt(lighter))  # what a valley with nothing in it shows
                    if touches > 0:
                        level = min(groups[p, 2] / groups[p, 1], groups[q, 2] / groups[q, 1])
                        bridge = min(max(level - sums[p, q, BANK] / touches, 0.0), DEEPEST_BRIDGE)
                        apart += min(factors[0] * sums[p, q, VALLEY] / touches + factors[1] * bridge, empty)
                        # A shape of many parts has had many chances of a gap.
                        separations[p, q] = apart - factors[0] * math.log(groups[p, 0] + groups[q, 0] - 1)
                    else:
                        separations[p, q] = max(apart + empty, least_empty)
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
