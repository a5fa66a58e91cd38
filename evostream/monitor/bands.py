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
    TINY,
    VALUE,
    Record,
    halved,
    restored,
)

# A short mean shows a shift soon, and a long one shows a slight shift.
SHORT_ROWS, LONG_ROWS = 4.0, 16.0
# A block has at least LONG_ROWS rows, and grows to this time, so that the blocks span several days.
BLOCK_TIME = 2 * HOUR
# Fewer blocks than this make no band. It is nearly twice as wide then, and narrows with each further block.
FIRST_BLOCKS = 4
# A limit starts from this share of the blocks, those with the highest peaks. The same share of those is
# left out in turn, so that a fault which has come a few times raises no limit.
HIGH = 0.25
# A limit is this many times those peaks. A long mean has few independent values in a block, so it needs more.
MARGIN, LONG_MARGIN = 2.0, 1.33
# A metric that swings widely is forecast less surely. These shares of its swing are added to its limits.
JUMP_SWING, VALUE_SWING, MEAN_SWING = 0.25, 1.5, 0.66
# On its first day a metric may yet move by this share of its size, and a wanderer by this many swings.
UNSEEN_WAVE, UNSEEN_SWINGS = 0.7, 3.0
# A metric that never wanders far, or that strays with many others, has as little as this share of its limits.
NARROWEST = 0.4
# A fall by this share of a metric's size is a fault, however widely it swings.
CLEAR_FALL = 0.33
# Bursts and past episodes fade over this many blocks, so that they outlast the peaks and span a week.
MEMORY_BLOCKS = 3 * BLOCKS
# Zero is usual for a metric that has been about zero in this share of its rows, or has come within the
# second share of its mean.
OFTEN_ZERO, NEAR_ZERO = 0.005, 0.03


@subroutine
def size_of(m: Record) -> float:
    """How far zero lies below the forecast, or 0 if zero means nothing to this metric."""
    return 0.0 if m.is_signed or m.zeros > OFTEN_ZERO else max(m.forecast + m.origin / m.unit, 0.0)


@subroutine
def unsure(m: Record) -> float:
    return 1 + (FIRST_BLOCKS - 1) / m.n_blocks


@subroutine
def _rows_of(departure: int) -> float:
    return SHORT_ROWS if departure == SHORT else LONG_ROWS


@subroutine
def set_reach(m: Record) -> None:
    """The limits for this row, which depend on the noise at this hour and on the forecast."""
    size = size_of(m) * (m.age >= DAY)
    for side in range(2):
        clear = size * CLEAR_FALL if side == BELOW and size else math.inf
        for k in range(N_DEPARTURES):
            noise = m.scale * m.limit[k, side] + TINY
            reach = max(noise, min(noise + m.allowance[k], clear))
            if m.age >= DAY and m.n_blocks and k != ROUGHNESS:
                # A long mean can stay on one side for days by chance, so both sides tell how far it goes.
                record = max(m.record[k, side], m.record[k, 1 - side] * (k == LONG))
                reach = min(reach, max(MARGIN * unsure(m) * record, NARROWEST * reach))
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
    """The departure that would page: the reach with this row's margin, or else a share of past bursts."""
    return max(m.margin * m.reach[k, side], m.bursts[int(k > VALUE)] * m.burst[k, side])


@subroutine
def _room(m: Record, k: int, side: int) -> float:
    """A mean that nears its limit leaves less room for the next value, but never less than that limit."""
    limit = allowed(m, k, side)
    return limit + (_rows_of(k) - 1) * max(limit - (1 - 2 * side) * m.means[k], 0.0)


@subroutine
def set_band(m: Record, stretch: float) -> None:
    """The values with which no departure would be more than is allowed, in working units."""
    rough = _room(m, ROUGHNESS, ABOVE) + m.scale * m.noise
    m.is_far = abs(m.departure[VALUE]) > 1.5 * allowed(m, VALUE, int(m.departure[VALUE] < 0))
    for side in range(2):
        reach, jump = allowed(m, VALUE, side), allowed(m, JUMP, side)
        for k in range(SHORT, ROUGHNESS):
            room = _room(m, k, side)
            reach = min(reach, room if room < m.reach[VALUE, side] else math.inf)
        back = min(reach, jump / 2)  # a jump back to the forecast is a recovery
        if rough < m.reach[JUMP, side]:
            jump, back = min(jump, rough), min(back, rough)
        if side == ABOVE:
            m.band[2] = min(m.ceiling + reach, max(m.usual + stretch * jump, m.ceiling + back))
        else:
            m.band[0] = max(m.floor - reach, min(m.usual - stretch * jump, m.floor - back))
    # However noisy a metric is, it may not fall far below the least that it has been, unless that is zero.
    zero = -m.origin / m.unit
    is_clear = m.lowest - zero > NEAR_ZERO * (m.mean - zero) + 3 * m.quantum
    if size_of(m) and m.count > BLOCKS * LONG_ROWS and is_clear:
        m.band[0] = max(m.band[0], zero + CLEAR_FALL * (min(m.lowest, m.floor) - zero) / max(m.margin, 0.5))
    m.band[1] = min(max(m.usual, m.band[0]), m.band[2])


@subroutine
def learn_peaks(m: Record, past: Record, elapsed: float, is_calm: bool, may_be_burst: bool) -> None:
    """Only a calm row is a part of the block at hand."""
    for k in range(N_DEPARTURES):
        side, size = int(m.departure[k] < 0), min(abs(m.departure[k]), LARGEST)
        m.peak[k, side] = max(m.peak[k, side], is_calm * size / m.scale)
        m.block_record[k, side] = max(m.block_record[k, side], may_be_burst * size)
    if m.status == ENDED:
        _note_bursts(m, 1.0)
        m.recurrences += not (m.is_real or m.is_severe)
    if not is_calm:
        return
    m.block_rows += 1
    m.block_time += elapsed
    m.blocks_time *= m.n_blocks > 0
    # The first blocks are short, so that there is a band soon.
    if m.block_rows < min(2 * FIRST_BLOCKS + m.n_blocks, LONG_ROWS):
        return
    if m.block_time < min(BLOCK_TIME, 2 * m.blocks_time / BLOCKS):
        return
    for k in range(N_DEPARTURES):
        for side in range(2):
            past.peaks[k, side, m.n_blocks % BLOCKS], m.peak[k, side] = halved(m.peak[k, side]), 0.0
    if m.status == CALM:
        _note_bursts(m, 1 - 1 / min(max(m.n_blocks, m.age / BLOCK_TIME) + 2, MEMORY_BLOCKS))
    m.recurrences *= 1 - 1 / MEMORY_BLOCKS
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
def _high_peak(peaks: np.ndarray, n: int) -> float:
    """Counting gives each peak's rank without a sort, which would take long to compile."""
    first, last, total = int(HIGH * HIGH * n + 0.5), int(HIGH * n + 0.5) + 1, 0.0
    for block in range(n):
        peak, rank = peaks[block], np.int16(0)
        for other in range(n):
            rank = np.int16(rank + (peaks[other] > np.int16(peak - (other < block))))
        total += restored(peak) * (first <= rank < last)
    return total / (last - first)


@subroutine
def _set_limits(m: Record, past: Record) -> None:
    swing = math.sqrt(max(m.variance - m.noise**2, 0.0))
    size = abs(m.mean + m.origin / m.unit) + TINY
    # A wave takes a quarter of a day to show in full, and is flat at its top.
    unseen = UNSEEN_WAVE * size * min(4 * m.age / DAY, 1.0) ** 2 + UNSEEN_SWINGS * swing * carried(m) ** 2
    for k in range(N_DEPARTURES):
        for side in range(2):
            high = _high_peak(past.peaks[k, side], min(m.n_blocks, BLOCKS))
            if side == ABOVE and not m.is_signed:
                # Peaks that are large beside a positive metric's size show a long upper tail, so its
                # limit is stretched by the root of their ratio.
                m.skew = high / (high + size) if k == VALUE else m.skew
                high *= math.sqrt(1 + high / size)
            margin = MARGIN * (LONG_MARGIN if LONG <= k <= ROUGHNESS else 1.0)
            m.limit[k, side] = min(margin * unsure(m) * high, LARGEST)
        share = MEAN_SWING if k >= SHORT else VALUE_SWING if k == VALUE else JUMP_SWING
        is_unseen = JUMP < k < ROUGHNESS and m.age < DAY
        m.allowance[k] = min(share * unsure(m) * swing + is_unseen * unseen, LARGEST)
