"""From stamps and numbers to values: gaps in time, and counters."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.monitor.state import Readings

# The usual step moves by at most this factor a row, so that no gap or wild stamp can carry it off.
STEP_CHANGE = 1.1
# It starts again from a step that is this many times shorter, in case the first step was the wild one.
WILD_STEP = 1000.0
# A row more than this many usual steps from the last does not continue it.
GAP_STEPS = 12.0
# A counter's rise over less than this share of the usual step says little, and counts with the next.
SHORTEST_STEP = 0.5
# A counter has risen this often, and falls (by a reset) in at most this share of its changes.
COUNTER_RISES, COUNTER_FALLS = 24, 0.05
# Resets do not come in a row. This many falls do in a slow wave, and they count as that many.
WAVE_FALLS, WAVE_WEIGHT = 3, 100.0
# Rises and falls are counted over about this many changes.
COUNTED_CHANGES = 10_000.0


@subroutine
def read_row(readings: Readings, x: np.ndarray, time: float) -> None:
    """Set `value` and `is_gap`."""
    readings.is_gap = 0 < GAP_STEPS * readings.step < abs(time - readings.time)
    for f in range(len(x)):
        value = x[f]
        if readings.is_counter[f]:
            rise, elapsed = value - readings.last[f], time - readings.last_time[f]
            value = math.nan
            if rise >= 0 and elapsed > SHORTEST_STEP * readings.step and not readings.is_gap:
                # The last digits of a difference are rounding, and would give a steady rate a false noise.
                digits, exponent = math.frexp(rise / elapsed)
                value = math.ldexp(np.float64(np.float32(digits)), min(exponent, 330))
        readings.value[f] = value


@subroutine
def note_time(readings: Readings, time: float, is_first: bool) -> None:
    elapsed, step = time - readings.time, readings.step
    if elapsed > 0 and not is_first:
        is_known = 0 < step < WILD_STEP * elapsed
        readings.step = min(max(elapsed, step / STEP_CHANGE), step * STEP_CHANGE) if is_known else elapsed
    readings.time = time


@subroutine
def note_number(readings: Readings, f: int, number: float, time: float, learn: bool) -> bool:
    """Return whether the feature has just turned out to be a counter, or not to be one."""
    was_counter = readings.is_counter[f] == 1
    if was_counter and 0 <= time - readings.last_time[f] <= SHORTEST_STEP * readings.step:
        return False
    change = number - readings.last[f] if readings.count[f] else 0.0
    readings.last[f], readings.last_time[f] = number, time
    readings.count[f] += 1
    readings.is_signed[f] |= number < 0
    if change == 0 or not learn:
        return False
    in_a_row = readings.falls_in_a_row[f] = readings.falls_in_a_row[f] + 1 if change < 0 else 0.0
    kept, weight = 1 - 1 / COUNTED_CHANGES, WAVE_WEIGHT if in_a_row == WAVE_FALLS else 1.0
    rises = readings.rises[f] = kept * readings.rises[f] + (change > 0)
    falls = readings.falls[f] = kept * readings.falls[f] + (change < 0) * weight
    allowed = COUNTER_FALLS * rises * (1 + was_counter)  # so that it does not flicker
    is_counter = readings.is_counter[f] = rises >= COUNTER_RISES and falls <= allowed
    return is_counter != was_counter
