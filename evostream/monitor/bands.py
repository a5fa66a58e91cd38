"""How far from its forecast a metric may be: limits from the peaks of past blocks, and the band they make."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.monitor.forecast import carried
from evostream.monitor.state import (
    ABOVE,
    BELOW,
    BLOCKS,
    CALM,
    DAY,
    ENDED,
    HOUR,
    JUMP,
    LARGEST,
    LONG,
    MISMATCH,
    N_DEPARTURES,
    ROUGHNESS,
    SHORT,
    VALUE,
    Record,
    halved,
    restored,
)

# The short and the long mean are over about this many rows.
SHORT_ROWS, LONG_ROWS = 4.0, 16.0
# A block has at least this many rows and lasts this long. A young metric's are shorter, to give a band soon.
BLOCK_ROWS, BLOCK_TIME = 24.0, 2 * HOUR
# A metric has no band until it has this many blocks.
FIRST_BLOCKS = 4
# Limits are twice as wide at this many blocks, and narrow from there.
UNSURE_BLOCKS = 8.0
# A high peak is the mean of those between these ranks, so the faults in a few blocks leave it alone.
HIGH_FROM, HIGH_TO = 0.05, 0.22
# A limit is this many times a high peak, and more by this power of the ratio of high to middling peaks.
MARGIN, TAIL_POWER = 1.55, 0.35
# What is small beside a metric's own swings is no fault. A value's limit grows by the first share of
# them, and a mean's by the second.
SWING_SHARE, MEAN_SWING_SHARE = 0.7, 0.5
# Swings are the variance less this many times the square of the mean noise, which takes out most of that.
NOISE_VARIANCE = 1.25
# On the first day the swings are not known yet, so they may turn out this many times as large.
UNSEEN_SWINGS = 20.0
# Swings do not excuse a fall or a rise by these shares of the forecast.
CLEAR_FALL, CLEAR_RISE = 0.33, 2.5
# A metric may not fall below this share of the least that it has been.
LOWEST_SHARE, X_CLEAR, X_ROUGH = 0.3, 0.03, 1.0
# Zero is nothing special to a metric that is about zero in this share of its healthy rows.
OFTEN_ZERO = 0.005
# The size of a metric's bursts fades over this many blocks.
BURST_BLOCKS = 300.0
WARY, MOST_WARY, WARY_BLOCKS = 0.2, 1.5, 150.0
X_AGE, X_WAVE, X_PHI = 2.0, 0.7, 2.0
X_TWICE, X_BURST_MEAN, X_JUMP, X_LONG, X_BACK, X_CLIP = 1.0, 0.08, 1.0, 1.0, 0.6, 50.0


@subroutine
def size_of(m: Record) -> float:
    """How far zero lies below the forecast, or 0 if zero means nothing to this metric."""
    return 0.0 if m.is_signed or m.zeros > OFTEN_ZERO else max(m.forecast + m.origin / m.unit, 0.0)


@subroutine
def _rows_of(departure: int) -> float:
    return SHORT_ROWS if departure == SHORT else LONG_ROWS


@subroutine
def set_reach(m: Record) -> None:
    """The limits for this row, which depend on the noise at this hour and on the forecast."""
    size = size_of(m) * (m.age >= DAY)
    for side in range(2):
        clear = size * (CLEAR_FALL if side == BELOW else CLEAR_RISE) if size else math.inf
        wary = 1 + min(WARY * m.recurrences[side], MOST_WARY)
        for k in range(N_DEPARTURES):
            noise = m.scale * m.limit[k, side] + 1e-6  # rounding must not leave the band of a constant
            m.reach[k, side] = wary * max(noise, min(noise + m.allowance[k, side], clear))


@subroutine
def set_departures(m: Record, stretch: float) -> None:
    """Set each `departure`, and `strength`, which is the greatest of them as a share of its reach."""
    jump, own = (m.y - m.usual) / stretch, m.y - min(max(m.y, m.floor), m.ceiling)
    m.departure[JUMP], m.departure[VALUE], m.departure[MISMATCH] = jump, own, 0.0
    if m.n_blocks >= FIRST_BLOCKS:  # one spike is no shift, and no noise
        own = min(max(own, -m.reach[VALUE, BELOW]), m.reach[VALUE, ABOVE])
        jump = min(max(jump, -m.reach[JUMP, BELOW]), m.reach[JUMP, ABOVE])
    for k in range(MISMATCH):
        if k > VALUE:
            latest = abs(jump) - m.scale * m.noise if k == ROUGHNESS else own
            m.departure[k] = m.means[k] + (latest - m.means[k]) / _rows_of(k)
        if m.n_blocks >= FIRST_BLOCKS and (k != ROUGHNESS or m.departure[k] > 0):
            m.strength = max(m.strength, abs(m.departure[k]) / m.reach[k, int(m.departure[k] < 0)])


@subroutine
def _room(m: Record, k: int, side: int) -> float:
    """A mean that nears its limit leaves less room for the next value, but never less than that limit."""
    limit = m.margin * m.reach[k, side]
    return limit + (_rows_of(k) - 1) * max(limit - (1 - 2 * side) * m.means[k], 0.0)


@subroutine
def set_band(m: Record, bursts: float, stretch: float) -> None:
    """The values with which no departure would pass its reach times `margin`, in working units.

    A single row may also be as far off as the share `bursts` of the metric's bursts.
    """
    rough = _room(m, ROUGHNESS, ABOVE) + m.scale * m.noise
    for side in range(2):
        reach = max(m.margin * m.reach[VALUE, side], bursts * m.burst[VALUE, side])
        if side == (m.departure[VALUE] < 0):
            m.is_far = abs(m.departure[VALUE]) > 1.5 * reach
        for k in range(SHORT, ROUGHNESS):
            room = _room(m, k, side)
            reach = min(reach, room if room < m.reach[VALUE, side] else math.inf)
        jump = max(m.margin * m.reach[JUMP, side], bursts * m.burst[JUMP, side])
        back = min(reach, X_BACK * jump)  # a jump back to the forecast is a recovery
        if rough < m.reach[JUMP, side]:
            jump, back = min(jump, rough), min(back, rough)
        if side == ABOVE:
            m.band[2] = min(m.ceiling + reach, max(m.usual + stretch * jump, m.ceiling + back))
        else:
            m.band[0] = max(m.floor - reach, min(m.usual - stretch * jump, m.floor - back))
    # However noisy a metric is, it may not fall far below the least that it has been, unless that is zero.
    zero = -m.origin / m.unit
    if (
        size_of(m)
        and m.count > BLOCKS * BLOCK_ROWS
        and m.lowest - zero > X_CLEAR * (m.mean - zero) + 3 * m.quantum
    ):
        m.band[0] = max(m.band[0], zero + LOWEST_SHARE * (min(m.lowest, m.floor) - zero) / max(m.margin, 0.5))
    m.band[1] = min(max(m.usual, m.band[0]), m.band[2])


@subroutine
def learn_peaks(m: Record, past: Record, elapsed: float, counts: bool, may_be_burst: bool) -> None:
    """Only a row that `counts` is a part of the block at hand."""
    for k in range(N_DEPARTURES):
        side, size = int(m.departure[k] < 0), min(abs(m.departure[k]), LARGEST)
        if counts:
            m.peak[k, side] = max(m.peak[k, side], size / m.scale)
        if may_be_burst and size > m.burst[k, side]:
            if m.n_blocks >= FIRST_BLOCKS and m.limit[k, side] > 0:
                size = min(size, X_CLIP * m.reach[k, side])
            m.block_record[k, side] = max(m.block_record[k, side], size)
    if m.status == ENDED:
        _note_bursts(m, 1.0)
        m.recurrences[int(m.symptoms[BELOW] > m.symptoms[ABOVE])] += not (m.is_real or m.is_severe)
    if not counts:
        return
    m.block_rows += 1
    m.block_time += elapsed
    m.blocks_time *= m.n_blocks > 0
    if m.block_rows < min(2 * FIRST_BLOCKS + m.n_blocks, BLOCK_ROWS):
        return
    if m.block_time < min(BLOCK_TIME, 2 * m.blocks_time / BLOCKS):
        return
    for k in range(N_DEPARTURES):
        for side in range(2):
            past.peaks[k, side, m.n_blocks % BLOCKS], m.peak[k, side] = halved(m.peak[k, side]), 0.0
    if m.status == CALM:
        _note_bursts(m, 1 - 1 / min(X_AGE * m.n_blocks + 2, BURST_BLOCKS))
    for side in range(2):
        m.recurrences[side] *= 1 - 1 / WARY_BLOCKS
    m.n_blocks += 1
    m.blocks_time += m.block_time
    m.block_rows = m.block_time = 0.0
    if FIRST_BLOCKS <= m.n_blocks < BLOCKS or m.n_blocks % FIRST_BLOCKS == 0:  # a long record changes slowly
        _set_limits(m, past)


@subroutine
def _note_bursts(m: Record, kept: float) -> None:
    """A burst is as large as the second largest departure, so that one wild value widens nothing."""
    for k in range(N_DEPARTURES):
        for side in range(2):
            latest, record = m.block_record[k, side] * (not m.is_real), m.record[k, side]
            m.burst[k, side] = kept * max(m.burst[k, side], min(latest, record) if X_TWICE > 0.5 else latest)
            m.record[k, side], m.block_record[k, side] = kept * max(latest, record), 0.0


@subroutine
def _set_limits(m: Record, past: Record) -> None:
    n, unsure = min(m.n_blocks, BLOCKS), 1 + UNSURE_BLOCKS / m.n_blocks
    first, last = int(HIGH_FROM * n + 0.5), int(HIGH_TO * n + 0.5) + 1
    swing = math.sqrt(max(m.variance - NOISE_VARIANCE * m.noise**2, 0.0))
    unseen = 0.0
    if m.age < DAY:
        # A metric that wanders has not shown its range yet, and a steady one may be atop a daily wave.
        unseen = UNSEEN_SWINGS * FIRST_BLOCKS / m.n_blocks * unsure * swing * carried(m) ** X_PHI
        unseen += abs(m.mean + m.origin / m.unit) * min(4 * m.age / DAY, 1.0) ** 2 * X_WAVE
    for k in range(N_DEPARTURES):
        for side in range(2):
            # Counting gives each peak's rank without a sort, which would take long to compile.
            peaks, high, middle = past.peaks[k, side], 0.0, 0.0
            for block in range(n):
                peak, rank = peaks[block], np.int16(0)
                for other in range(n):
                    rank = np.int16(rank + (peaks[other] > np.int16(peak - (other < block))))
                high += restored(peak) * (first <= rank < last)
                middle += restored(peak) * (n // 4 <= rank < n - n // 4)
            high, middle = high / (last - first), middle / (n - 2 * (n // 4))
            tail = (high / max(middle, high / 4)) ** TAIL_POWER if high > 0 else 0.0
            own = X_JUMP if k == JUMP else X_LONG if k == LONG else X_ROUGH if k == ROUGHNESS else 1.0
            m.limit[k, side] = min(own * MARGIN * unsure * tail * high, LARGEST)
            allowance = (MEAN_SWING_SHARE if k >= SHORT else SWING_SHARE) * unsure * swing
            allowance += (JUMP < k < ROUGHNESS) * unseen + X_BURST_MEAN * m.burst[k, side]
            m.allowance[k, side] = min(allowance, LARGEST)
