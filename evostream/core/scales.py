"""Each feature's own centre and spread on its working scale, which no spike or rare departure may set."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.compiling import allocating_kernel
from evostream.core.marginals import Marginals
from evostream.core.segments import CUTS, segment, untie
from evostream.core.skew import Skew

# This share of the values at each end count as no farther out than the rest.
SPIKE_SHARE = 0.01
# A constant feature has no scale. This share of its value stands in, so that any change stands out.
CONSTANT_SCALE = 1e-4
# Squares of the reciprocal of a scale must be finite.
SMALLEST_SCALE = 1e-140
# Groups that lie closer than about this many of their own deviations are no more than lumps in a feature.
GROUP_DEVIATIONS = 3.0
# Among hundreds of features some fall into groups by chance, so that narrows a scale to this share at most.
WIDE_NARROWING = 0.5


class Scales(NamedTuple):
    """Each feature on its own."""

    centre: np.ndarray
    scale: np.ndarray
    floor: np.ndarray  # the variance that its resolution leaves, which no Gaussian may go below
    varies: np.ndarray


def measure_features(marginals: Marginals, skew: Skew, narrowest: float, narrowest_tied: float) -> Scales:
    """A feature whose values fall into groups tells clusters apart, and its spread is mostly the distance
    between them. So its scale is that of a group, down to the share `narrowest` of the whole spread.
    A tied value is no narrow group, so a feature that is mostly ties has a share of its own.
    """
    ordered, step = marginals.ordered(), np.where(marginals.step < np.inf, marginals.step, 0.0)
    ends = np.array([marginals.low, marginals.high])
    if skew.width.any():
        is_filled = ~np.isnan(ordered.T)
        slopes = skew.slope(ordered.T).sum(axis=0, where=is_filled) / np.maximum(is_filled.sum(axis=0), 1)
        ordered, ends, step = skew.to_working(ordered.T).T.copy(), skew.to_working(ends), step * slopes
    return Scales(*_measure(ordered, ends, step, narrowest, narrowest_tied))


@allocating_kernel
def _measure(ordered: np.ndarray, ends: np.ndarray, step: np.ndarray, narrowest: float, tied: float) -> tuple:
    d = len(ordered)
    centre, scale, floor, varies = np.zeros(d), np.zeros(d), np.zeros(d), np.zeros(d, np.bool_)
    values, table = np.empty(ordered.shape[1]), np.empty((5, CUTS + 2))
    for j in range(d):
        n, distinct = untie(ordered[j], values)
        centre[j] = values[n // 2] if n else 0.0
        # Departures that are too rare for the sample still show in the range.
        scale[j] = max(ends[1, j] - ends[0, j], 0.0) / 2
        if distinct > 1:
            low, high = values[int(SPIKE_SHARE * n + 0.5)], values[n - 1 - int(SPIKE_SHARE * n + 0.5)]
            total = squares = 0.0
            for at in range(n):
                gap = min(max(values[at], low), high) - centre[j]
                total, squares = total + gap, squares + gap * gap
            spread = math.sqrt(max(squares / n - (total / n) ** 2, 0.0))
            least = spread * (tied if 2 * distinct <= n else narrowest)
            scale[j] = min(spread, max(GROUP_DEVIATIONS * segment(values, n, table)[1], least))
        varies[j] = scale[j] > SMALLEST_SCALE
        floor[j] = step[j] * step[j] / 12
        if not varies[j]:
            scale[j] = CONSTANT_SCALE * (abs(centre[j]) if abs(centre[j]) > SMALLEST_SCALE else 1.0)
    return centre, scale, floor, varies
