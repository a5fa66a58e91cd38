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

SHORT_ROWS, LONG_ROWS = 4.0, 16.0
BLOCK_ROWS, BLOCK_TIME = 17.0, 7200.0
FIRST_BLOCKS = 4
UNSURE_BLOCKS = 3.0
HIGH_FROM, HIGH_TO = 0.07, 0.26
MARGIN, SKEW_POWER, X_LOGMOST = 2.1, 0.45, 8.0
JUMP_SWING, SWING_SHARE, MEAN_SWING_SHARE = 0.22, 1.5, 0.5
NOISE_VARIANCE = 1.25
CLEAR_FALL = 0.33
LOWEST_SHARE, X_CLEAR = 0.3, 0.03
OFTEN_ZERO = 0.005
BURST_BLOCKS = 240.0
WARY, MOST_WARY, WARY_BLOCKS, X_MARGINAL = 0.13, 1.8, 170.0, 4.0
X_AGE, X_WAVE, X_CAP, X_CAPLEAST = 1.2, 0.7, 2.3, 0.4
X_JUMP, X_LONG, X_SHORT, X_ROUGH, X_BACK, X_DOWN, X_MIS = 0.8, 1.6, 1.1, 1.0, 0.6, 1.1, 1.0
X_LONEDEV, X_UNSEEN = 100.0, 3.0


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
        clear = size * CLEAR_FALL if side == BELOW and size else math.inf
        wary = 1 + min(WARY * m.recurrences[side], MOST_WARY)
        for k in range(N_DEPARTURES):
            noise = m.scale * m.limit[k, side] + 1e-6  # rounding must not leave the band of a constant
            reach = wary * max(noise, min(noise + m.allowance[k], clear))
            if m.age >= DAY:
                reach = min(reach, max(X_CAP * m.record[k, side], X_CAPLEAST * reach))
            m.reach[k, side] = reach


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
def allowed(m: Record, k: int, side: int) -> float:
    return max(
        m.margin * m.reach[k, side],
        min((m.bursts if k <= VALUE else m.mean_bursts) * m.burst[k, side], X_LONEDEV * m.deviation),
    )


@subroutine
def _room(m: Record, k: int, side: int) -> float:
    """A mean that nears its limit leaves less room for the next value, but never less than that limit."""
    limit = allowed(m, k, side)
    return limit + (_rows_of(k) - 1) * max(limit - (1 - 2 * side) * m.means[k], 0.0)


@subroutine
def set_band(m: Record, stretch: float) -> None:
    """The values with which no departure would be more than is allowed, in working units."""
    rough = _room(m, ROUGHNESS, ABOVE) + m.scale * m.noise
    for side in range(2):
        reach = allowed(m, VALUE, side)
        if side == (m.departure[VALUE] < 0):
            m.is_far = abs(m.departure[VALUE]) > 1.5 * reach
        for k in range(SHORT, ROUGHNESS):
            room = _room(m, k, side)
            reach = min(reach, room if room < m.reach[VALUE, side] else math.inf)
        jump = allowed(m, JUMP, side)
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
        if may_be_burst:
            m.block_record[k, side] = max(m.block_record[k, side], size)
    if m.status == ENDED:
        _note_bursts(m, 1.0)
        m.recurrences[int(m.symptoms[BELOW] > m.symptoms[ABOVE])] += not (
            m.is_real or m.is_severe or m.peak_strength > X_MARGINAL
        )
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
            m.burst[k, side] = kept * max(m.burst[k, side], min(latest, record))
            m.record[k, side], m.block_record[k, side] = kept * max(latest, record), 0.0


@subroutine
def _set_limits(m: Record, past: Record) -> None:
    n, unsure = min(m.n_blocks, BLOCKS), 1 + UNSURE_BLOCKS / m.n_blocks
    first, last = int(HIGH_FROM * n + 0.5), int(HIGH_TO * n + 0.5) + 1
    swing, size = (
        math.sqrt(max(m.variance - NOISE_VARIANCE * m.noise**2, 0.0)),
        abs(m.mean + m.origin / m.unit),
    )
    # On its first day, a steady metric may be atop a daily wave.
    unseen = (X_WAVE * size * min(4 * m.age / DAY, 1.0) ** 2 + X_UNSEEN * swing * carried(m) ** 2) * (
        m.age < DAY
    )
    for k in range(N_DEPARTURES):
        for side in range(2):
            # Counting gives each peak's rank without a sort, which would take long to compile.
            peaks, high = past.peaks[k, side], 0.0
            for block in range(n):
                peak, rank = peaks[block], np.int16(0)
                for other in range(n):
                    rank = np.int16(rank + (peaks[other] > np.int16(peak - (other < block))))
                high += restored(peak) * (first <= rank < last)
            high /= last - first
            if side == ABOVE and not m.is_signed:
                if k == VALUE:
                    m.skew = high / (high + size + 1e-9)
                high *= min(1 + high / (size + 1e-9), X_LOGMOST) ** SKEW_POWER
            own = (
                X_JUMP
                if k == JUMP
                else X_LONG
                if k == LONG
                else X_ROUGH
                if k == ROUGHNESS
                else X_SHORT
                if k == SHORT
                else X_MIS
                if k == MISMATCH
                else 1.0
            )
            m.limit[k, side] = min(own * MARGIN * unsure * high * (X_DOWN if side else 1.0), LARGEST)
        share = MEAN_SWING_SHARE if k >= SHORT else SWING_SHARE if k else JUMP_SWING
        m.allowance[k] = min(share * unsure * swing + (JUMP < k < ROUGHNESS) * unseen, LARGEST)
