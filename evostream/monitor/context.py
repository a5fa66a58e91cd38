"""A row in its context: each value beside its recent level, its roughness and what was expected of it."""

from __future__ import annotations

import math

from evostream.compiling import subroutine
from evostream.monitor.state import (
    BOUNDS,
    CHANNELS,
    DEPARTURE,
    FAST_MEAN,
    HIGH,
    LOW,
    MISMATCH,
    ROUGHNESS,
    SURPRISE,
    USUAL,
    VALUE,
    Context,
    Normal,
    Watch,
)

# The fast mean is over about this many rows, and the roughness and the departure over that many.
FAST_ROWS, RECENT_ROWS = 4.0, 8.0
# A feature has a scale once it has this many rows learned, unless it was constant in them.
FIRST_ROWS = 20.0
# Rounding leaves a constant feature a deviation of this share of its value, at most.
ROUNDING = 1e-14
SMALLEST_VARIANCE = 1e-280
# A value counts as at most this many deviations from the mean, so that a wild one leaves no lasting mark.
FARTHEST = 25.0
# Nothing can tame a feature's first move. It was wild if it is this many times the third.
WILD_MOVE = 100.0
# Features that correlate less than this have no relation to break.
COUPLED = 0.6
# No two features are taken to agree better than this share of their variance.
LEAST_MISMATCH = 0.01
# The band reaches this many of the root mean squared misses on each side.
BAND_WIDTH = 4.0


@subroutine
def has_scale(normal: Normal, f: int) -> bool:
    column = f * CHANNELS + VALUE
    least = (ROUNDING * normal.mean[column]) ** 2 + SMALLEST_VARIANCE
    return normal.count[f] >= FIRST_ROWS and normal.variance[column] > least


@subroutine
def deviations(normal: Normal, column: int, value: float) -> float:
    """How many of the column's deviations the value lies from its mean, or 0 if it has none."""
    variance = normal.variance[column]
    return (value - normal.mean[column]) / math.sqrt(variance) if variance > 0 else 0.0


@subroutine
def set_context(watch: Watch) -> float:
    """Set `now` and `miss`, and return by how many times its reach the wildest value was cut back.

    A feature without a value keeps its context.
    """
    context, normal, forecast = watch.context, watch.normal, watch.forecast
    now, recent, excess = context.now, context.recent, 0.0
    for column in range(len(now)):
        now[column] = recent[column]
    for f in range(len(context.rows)):
        value, at, rows = watch.readings.value[f], f * CHANNELS, context.rows[f] + 1
        context.miss[f] = math.nan
        if value != value or rows == 1:
            continue
        centre, reach = recent[at + VALUE], FARTHEST * context.largest_move[f]
        is_scaled = has_scale(normal, f)
        if not is_scaled and normal.count[f] >= FIRST_ROWS:
            rows = 1.0  # a constant needs no smoothing, and would show the trace of a change for ever
        if is_scaled:
            centre, reach = normal.mean[at + VALUE], FARTHEST * math.sqrt(normal.variance[at + VALUE])
        if 0 < reach < abs(value - centre):
            excess = max(excess, abs(value - centre) / reach - 1)
            value = centre + math.copysign(reach, value - centre)
        now[at + VALUE] = value
        departure = (value - min(max(value, forecast[LOW, f]), forecast[HIGH, f])) / watch.seasons.loudness[f]
        context.miss[f] = departure - normal.drift[f]
        if watch.readings.is_gap:  # the past is stale, or else the stamp is wrong
            now[at + FAST_MEAN], now[at + SURPRISE], context.miss[f] = value, 0.0, 0.0
            continue
        now[at + FAST_MEAN] += (value - recent[at + FAST_MEAN]) / min(rows, FAST_ROWS)
        move = abs(value - recent[at + VALUE])
        now[at + ROUGHNESS] += (move - recent[at + ROUGHNESS]) / min(max(rows - 1, 1.0), RECENT_ROWS)
        now[at + SURPRISE] = departure - recent[at + DEPARTURE]
        now[at + DEPARTURE] += now[at + SURPRISE] / min(rows, RECENT_ROWS)
    for f in range(len(context.rows)):
        if context.miss[f] != context.miss[f]:
            continue
        partner, correlation, mismatch = normal.partner[f], normal.correlation[f], 0.0
        if abs(correlation) > COUPLED and context.miss[partner] == context.miss[partner]:
            own, other = f * CHANNELS + VALUE, partner * CHANNELS + VALUE
            gap = deviations(normal, own, now[own]) - correlation * deviations(normal, other, now[other])
            mismatch = gap / leftover(correlation)
        now[f * CHANNELS + MISMATCH] = mismatch
    return excess


@subroutine
def leftover(correlation: float) -> float:
    """The deviation that a feature keeps once its partner is known, as a share of its own."""
    return math.sqrt(1 - correlation * correlation + LEAST_MISMATCH)


@subroutine
def note_move(context: Context, f: int) -> bool:
    """Count the row at hand. Return whether it shows that the feature's scale came from a wild value."""
    column = f * CHANNELS + VALUE
    move = abs(context.now[column] - context.recent[column])
    context.rows[f] += 1
    if move == 0:
        return False
    context.moves[f] += 1
    context.largest_move[f] = max(context.largest_move[f], move)
    if context.moves[f] == 1:
        context.first_move[f] = move
    return context.moves[f] == 3 and context.first_move[f] > WILD_MOVE * move


@subroutine
def set_bands(watch: Watch, time: float) -> None:
    """In the units of the numbers read, so for a counter it is the band of the total."""
    normal, readings, forecast, band = watch.normal, watch.readings, watch.forecast, watch.band
    for f in range(len(normal.count)):
        loudness = watch.seasons.loudness[f] if normal.count[f] >= FIRST_ROWS else math.nan
        drift = normal.drift[f]
        band[LOW, f] = forecast[LOW, f] + loudness * (drift - BAND_WIDTH * math.sqrt(normal.below[f]))
        band[USUAL, f] = forecast[USUAL, f] + loudness * drift
        band[HIGH, f] = forecast[HIGH, f] + loudness * (drift + BAND_WIDTH * math.sqrt(normal.above[f]))
        for bound in range(BOUNDS):
            if band[bound, f] < 0 and (readings.is_counter[f] or not readings.is_signed[f]):
                band[bound, f] = 0.0
            if readings.is_counter[f]:
                band[bound, f] = readings.last[f] + max(time - readings.last_time[f], 0.0) * band[bound, f]
