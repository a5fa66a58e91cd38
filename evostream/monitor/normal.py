"""Learning a row: the scale of each column, the width of the bands, and which features move together."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.monitor.context import deviations, has_scale
from evostream.monitor.state import (
    CHANNELS,
    DEPARTURE,
    FAST_MEAN,
    MISMATCH,
    NOISY,
    ROUGHNESS,
    SHIFTED,
    SURPRISE,
    UNCOUPLED,
    VALUE,
    Normal,
    Watch,
)

# What is normal is what about the last so many rows were like. Bands follow sooner.
MEMORY_ROWS, BAND_ROWS = 10_000.0, 2000.0
# A young monitor's forecasts are poor, so what they missed is forgotten this many times faster.
HASTE = 4.0
# While a sign's run is between these lengths it may yet turn out a fault, whose first rows are being learned.
SUSPECT_FROM, SUSPECT_UNTIL = 8.0, 64.0
# The largest surprise fades over about this many rows, but with its age for that many, as forecasts improve.
SURPRISE_ROWS, YOUNG_ROWS = 100_000.0, 3000.0
# A row is learned this many rows late, or a ramp would vouch for itself.
DELAY = 16
# A feature that has only wandered has not shown its range yet. Its variance counts up to this much more.
WANDERING = 15.0
# No column is held to less than this share of its feature's variance, however smooth the feature is.
LEAST_SHARE = 0.001
# A mismatch shows in both partners, and whenever either is off, so its variance counts this many times.
MISMATCH_DISCOUNT = 3.0
# Correlations take a time that grows with the square of the width, so they see one row in this many.
CORRELATED_EVERY = 7
# A value counts for them as at most this many deviations, so that one joint spike makes no partners.
CORRELATED_REACH = 4.0


@subroutine
def learn_moments(watch: Watch, row: np.ndarray, miss: np.ndarray, weight: float, was_held: bool) -> None:
    """A row that was held through an incident leaves the bands and the signs as they were."""
    normal, run = watch.normal, watch.context.run
    for f in range(len(normal.count)):
        if miss[f] != miss[f]:
            continue
        at = f * CHANNELS
        count = normal.count[f] = normal.count[f] + weight
        rate = weight / min(count, MEMORY_ROWS)
        quick_rate = min(weight / min(count / HASTE, MEMORY_ROWS), 1.0)
        longest = max(run[f, SHIFTED], run[f, NOISY], run[f, UNCOUPLED])
        is_calm = not (was_held or SUSPECT_FROM <= longest < SUSPECT_UNTIL)
        for channel in range(CHANNELS):
            column, share = at + channel, quick_rate if DEPARTURE <= channel <= SURPRISE else min(rate, 1.0)
            gap = row[column] - normal.mean[column]
            square = (1 - share) * gap * gap
            normal.mean[column] += share * gap
            normal.variance[column] += share * (square - normal.variance[column])
            normal.calm_variance[column] += is_calm * share * (square - normal.calm_variance[column])
        stride = watch.context.recent[at + FAST_MEAN] - row[at + FAST_MEAN]
        normal.stride[f] += min(rate, 1.0) * (stride * stride - normal.stride[f])
        if is_calm:
            faded = normal.largest_surprise[f] * (
                1 - 1 / (count + 1 if count < YOUNG_ROWS else SURPRISE_ROWS)
            )
            normal.largest_surprise[f] = max(faded, abs(row[at + SURPRISE]))
            share, twice = max(quick_rate, 1 / BAND_ROWS), 2 * miss[f] * miss[f]
            normal.above[f] += share * (twice * (miss[f] > 0) - normal.above[f])
            normal.below[f] += share * (twice * (miss[f] < 0) - normal.below[f])
            normal.drift[f] = row[at + DEPARTURE]


@subroutine
def learn_partners(normal: Normal, row: np.ndarray, miss: np.ndarray) -> None:
    """Give each feature the one that it correlates with most."""
    products, factors, d = normal.products, normal.factors, len(normal.count)
    for f in range(d):
        column = f * CHANNELS + VALUE
        offset = deviations(normal, column, row[column]) if miss[f] == miss[f] else 0.0
        factors[f] = min(max(offset, -CORRELATED_REACH), CORRELATED_REACH)
    kept = 1 - CORRELATED_EVERY / MEMORY_ROWS
    for f in range(d):
        for other in range(d):
            products[f, other] = kept * products[f, other] + factors[f] * factors[other]
    for f in range(d):
        factors[f] = 1 / math.sqrt(products[f, f] + 1)  # a row of doubt keeps a young pair from agreeing
    for f in range(d):
        partner, best = f, 0.0
        for other in range(d):
            correlation = products[f, other] * factors[f] * factors[other]
            if abs(correlation) > abs(best) and other != f:
                partner, best = other, correlation
        normal.partner[f], normal.correlation[f] = partner, best


@subroutine
def set_sharpness(normal: Normal, sharpness: np.ndarray) -> None:
    """The reciprocal of each column's scale, or 0 if it has none."""
    for f in range(len(normal.count)):
        at, is_scaled = f * CHANNELS, has_scale(normal, f)
        # The rows that the level takes to cross its own range, as a share of all the rows.
        travel = normal.stride[f] * normal.count[f]
        crossing = min(2 * DELAY * normal.variance[at + FAST_MEAN] / travel, 1.0) if travel > 0 else 1.0
        for channel in range(CHANNELS):
            least = LEAST_SHARE * normal.variance[at + VALUE]
            variance = normal.variance[at + channel]
            variance = MISMATCH_DISCOUNT * max(variance, 1.0) if channel == MISMATCH else variance + least
            if channel != ROUGHNESS and channel != SURPRISE:
                variance *= 1 + WANDERING * crossing * crossing
            sharpness[at + channel] = 1 / math.sqrt(variance) if is_scaled else 0.0
