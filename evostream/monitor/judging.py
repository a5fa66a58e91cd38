"""Judging a row: each metric's band and symptom, and the row's score. It changes nothing that lasts."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import inlined, subroutine
from evostream.monitor import bands
from evostream.monitor.bands import FIRST_BLOCKS, NARROWEST, SHORT_ROWS, allowed
from evostream.monitor.forecast import set_forecast
from evostream.monitor.readings import idle_symptom, read_value
from evostream.monitor.state import (
    ABOVE,
    BELOW,
    DAY,
    FARTHEST,
    LARGEST,
    MISMATCH,
    NORMAL,
    PAGED,
    TINY,
    UNJUDGED,
    Record,
)

# Many metrics give many chances of a false page, so with ten or more the bands are wider by this share.
CROWD = 0.65
# Each of a host's recent episodes widens its bands by this share, or twice that among many metrics.
WARY = 0.06
# One row may reach this share of its metric's past bursts. Among many metrics, some are always bursting,
# so there it may reach more, and the second share more if it is skewed or mostly idle.
BURST_SHARE, BURSTY_SHARE = 0.33, 1.5
# During an incident the band is this much narrower, so that a fault near its edge does not come and go.
STAYING = 0.8
# A departure counts by its square up to this many deviations, and in proportion beyond. So many metrics
# that are off together outweigh one that is far off, as bursts of one are common in health.
KNEE = 2.3
# A row at this distance scores a half, which is about where incidents open.
HALF_SCORE = 3.0


@subroutine
def _loss(z: float) -> float:
    return abs(z) * min(abs(z), KNEE)


@subroutine
def _within(z: float, most: float) -> float:
    return min(max(z, -most), most)


@inlined
def judge(
    clock: Record,
    metrics: np.ndarray,
    pasts: np.ndarray,
    cycles: np.ndarray,
    precision: np.ndarray,
    x: np.ndarray,
    time: float,
    elapsed: float,
) -> float:
    """Set each metric's `value`, `band` and `symptom`, and return the row's score."""
    d, n_judged, straying, worst, recurrences, stretch = len(x), 0, 0.0, 0.0, 0.0, 1.0
    if clock.step:  # more can happen in a longer time
        stretch = math.sqrt(max((abs(time - clock.time) + clock.unwatched) / clock.step, 1.0))
    for f in range(d):
        m = metrics[f]
        m.value, m.symptom = read_value(m, clock, x[f], time), UNJUDGED
        m.z = m.strength = m.stray = m.is_apart = 0
        if m.unit:
            set_forecast(m, pasts[f], cycles[f], time)
            _set_departures(m, clock, time, stretch)
            n_judged += m.value == m.value
            straying, worst = straying + _loss(m.stray), max(worst, _loss(m.stray))
            recurrences += m.recurrences
    crowd, is_clear, total = min(math.log10(max(n_judged, 1)), 1.0), n_judged > 1, 0.0
    # The worst metric is left out, so that one fault narrows no band. Few metrics stray together by chance.
    n_others = max(n_judged - 1, 1)
    alone = 1 + CROWD * crowd**2 + min(WARY * (1 + crowd) * recurrences, 2.0)
    excess = math.sqrt(max(straying - worst, 0.0) / n_others) - 1 - 1 / math.sqrt(n_others)
    company = crowd * min(max(excess / 2, 0.0), 1.0)
    for f in range(d):
        m = metrics[f]
        m.band[0] = m.band[1] = m.band[2] = math.nan
        if m.unit and m.n_blocks >= FIRST_BLOCKS:
            _set_margins(m, clock, crowd, alone, company)
            bands.set_band(m, stretch)
            is_clear &= m.value != m.value or m.band[0] <= m.y <= m.band[2]
    for f in range(d):
        m = metrics[f]
        if m.is_category:
            m.strength = x[f] / clock.margin if x[f] > 0 else 0.0
            m.symptom = ABOVE if m.strength > 1 else NORMAL
        elif m.unit:
            if m.value == m.value:
                _compare_with_others(metrics, precision[f], f, is_clear)
                total += _oddness(m) * (m.n_blocks >= FIRST_BLOCKS)
            if m.n_blocks >= FIRST_BLOCKS:
                _set_symptom(m, clock, x[f], elapsed)
        if m.symptom > BELOW or (m.is_category and m.symptom == ABOVE):
            total += d * HALF_SCORE**2
    distance = math.sqrt(total / max(d, 1))
    return distance / (distance + HALF_SCORE)


@subroutine
def _set_departures(m: Record, clock: Record, time: float, stretch: float) -> None:
    if m.is_counter and time > m.last_time:  # a rate over a shorter time is noisier
        m.scale *= math.sqrt(max(clock.learned_step / (time - m.last_time), 1.0))
    bands.set_reach(m)
    if m.value != m.value:
        return
    m.y = _within((m.value - m.origin) / m.unit, LARGEST)
    if m.n_blocks < FIRST_BLOCKS:
        m.y = m.usual + _within(m.y - m.usual, FARTHEST * math.sqrt(m.error + 1 / (m.count + 1)))
    bands.set_departures(m, stretch)
    error = m.y - m.forecast - m.shift
    m.z = _within(error / (math.sqrt(m.error) + TINY), 2 * KNEE)
    m.stray = _within(error / (math.sqrt(m.variance) + TINY), FARTHEST) * (m.n_blocks >= FIRST_BLOCKS)


@subroutine
def _set_margins(m: Record, clock: Record, crowd: float, alone: float, company: float) -> None:
    """The margin goes from `alone` to the narrowest as `company`, how far others stray, goes from 0 to 1."""
    m.company = company * (m.age >= DAY)
    margin = clock.margin * (STAYING if m.status == PAGED else 1.0)
    m.margin = margin / ((1 - m.company) / alone + m.company / NARROWEST)
    margin *= 1 - m.company
    m.bursts[1] = margin * crowd * 2 * BURST_SHARE
    m.bursts[0] = m.bursts[1] + margin * (BURST_SHARE + crowd * BURSTY_SHARE * max(m.skew, 1 - m.changes))


@subroutine
def _compare_with_others(metrics: np.ndarray, precision: np.ndarray, f: int, is_clear: bool) -> None:
    """Narrow the band to what the joint Gaussian expects of the metric, given the others.

    That is done only if they explain over half of its variance, and not while one that it moves with is
    missing, or while any is outside its own band.
    """
    m, total = metrics[f], 0.0
    for g in range(len(metrics)):
        total += precision[g] * metrics[g].z
        if metrics[g].value != metrics[g].value and abs(precision[g]) > precision[f] / 4:
            return
    m.departure[MISMATCH] = mismatch = (total / precision[f] if precision[f] else m.z) * math.sqrt(m.error)
    if is_clear and precision[f] > 2 and m.n_blocks >= FIRST_BLOCKS:
        low = max(m.band[0], min(m.y - mismatch - allowed(m, MISMATCH, BELOW), m.band[2]))
        high = min(m.band[2], max(m.y - mismatch + allowed(m, MISMATCH, ABOVE), low))
        m.band[0], m.band[1], m.band[2], m.is_apart = low, min(max(m.band[1], low), high), high, 1
        m.strength = max(m.strength, abs(mismatch) / m.reach[MISMATCH, int(mismatch < 0)])


@subroutine
def _oddness(m: Record) -> float:
    """The metric's part in the score: its recent jumps and departure, and how near it is to a limit."""
    jump = _within((m.y - m.usual) / (m.noise + TINY), FARTHEST)
    m.next_jumps = m.jumps + (_loss(jump) - m.jumps) / SHORT_ROWS
    m.next_drift = m.drift + (m.stray - m.drift) / SHORT_ROWS
    # The logarithm keeps far and farther apart.
    nearness = min(m.strength, 2 * KNEE + math.log1p(m.strength))
    return m.next_jumps + _loss(m.next_drift) + 2 * _loss(nearness)


@subroutine
def _set_symptom(m: Record, clock: Record, number: float, elapsed: float) -> None:
    """Give the band in the metric's own units, and judge the value by it."""
    usual = m.origin + m.unit * m.band[1]
    low = min(m.origin + m.unit * m.band[0], usual - m.min_change)
    high = max(m.origin + m.unit * m.band[2], usual + m.min_change)
    if not m.is_signed and not m.value < 0:
        low, usual, high = max(low, 0.0), max(usual, 0.0), max(high, 0.0)
    m.band[0], m.band[1], m.band[2] = low, usual, high
    if m.value == m.value:
        side = ABOVE if m.value > high else BELOW if m.value < low else NORMAL
        m.symptom = NORMAL if side + 1 == m.ignored_side and m.status == PAGED else side
    idle = idle_symptom(m, clock, number, elapsed, clock.margin * bands.unsure(m))
    if idle != NORMAL:
        m.symptom = idle
