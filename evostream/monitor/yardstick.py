"""How odd a row must be to open an incident."""

from __future__ import annotations

import math

from evostream.compiling import subroutine
from evostream.monitor.normal import MEMORY_ROWS
from evostream.monitor.state import Yardstick

# Neighbouring rows are alike, so the record is of the oddest row in each block of this many.
BLOCK_ROWS, BLOCKS = 32, 64
# The usual peak is that which this share of the blocks stay under, so faults in the rest leave it alone.
CALM_SHARE = 0.7
# What this many of the blocks have reached is no news, however odd it is.
RECURRENCES = 7
# The oddest recent row fades over about this many rows.
FADING_ROWS = 1000.0
# The threshold goes by these powers of the usual and the recent peak. They sum to less than 1, as oddness
# means something by itself: a wild series does not go deaf, nor does a tame one page for a trifle.
USUAL_POWER, RECENT_POWER = 0.6, 0.15
# A series that repeats itself exactly has peaks of 0.
LEAST_PEAK = 0.1
# The margin over the peaks. Over few features oddness varies more, and over the root of their number.
MARGIN, NARROW_MARGIN = 1.16, 0.55
# The longer the record, the rarer a page should be: the margin grows by this power of the record's length.
# The length has a head start, and at the other length the margin is as stated.
AGE_POWER, HEAD_START, STATED_ROWS = 0.18, 500.0, 3000.0
# A short record is unsure. At this many rows that would double the margin.
UNSURE_ROWS = 90.0


@subroutine
def threshold(yardstick: Yardstick, n_features: int) -> float:
    rows = min(yardstick.rows, MEMORY_ROWS)
    if rows < 2 * BLOCK_ROWS:
        return math.inf
    usual, recent = max(yardstick.usual_peak, LEAST_PEAK), max(yardstick.recent_peak, LEAST_PEAK)
    age = (rows + HEAD_START) / (STATED_ROWS + HEAD_START)
    margin = (MARGIN + NARROW_MARGIN / math.sqrt(max(n_features, 1))) * age**AGE_POWER
    limit = margin * (1 + UNSURE_ROWS / rows) * usual**USUAL_POWER * recent**RECENT_POWER
    return max(limit, yardstick.recurring_peak)


@subroutine
def learn_oddness(yardstick: Yardstick, oddness: float) -> None:
    yardstick.open_peak = max(yardstick.open_peak, oddness)
    yardstick.recent_peak = max(yardstick.recent_peak * (1 - 1 / FADING_ROWS), oddness)
    yardstick.rows += 1
    if yardstick.rows % BLOCK_ROWS:
        return
    peaks, n_blocks = yardstick.peaks, yardstick.rows // BLOCK_ROWS
    peaks[(n_blocks - 1) % len(peaks)], yardstick.open_peak = yardstick.open_peak, 0.0
    # Counting finds the quantile without a sort, which would take longer to compile than all of this.
    n = min(n_blocks, len(peaks))
    rank, usual, recurring = int(CALM_SHARE * (n - 1) + 0.5), math.inf, 0.0
    for block in range(n):
        no_higher = 0
        for other in range(n):
            no_higher += peaks[other] <= peaks[block]
        if no_higher > rank:
            usual = min(usual, peaks[block])
        if no_higher <= n - RECURRENCES + 1:
            recurring = max(recurring, peaks[block])
    yardstick.usual_peak, yardstick.recurring_peak = usual, recurring
