"""Judging a row: each metric's band and symptom, and the row's score. It changes nothing that lasts."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import inlined, subroutine
from evostream.monitor.bands import (
    FIRST_BLOCKS,
    SHORT_ROWS,
    UNSURE_BLOCKS,
    allowed,
    set_band,
    set_departures,
    set_reach,
)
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
    UNJUDGED,
    Record,
)

# Many metrics give many chances of a false page, so a metric that strays alone has a band that is wider
# by this share for each tenfold of them.
CROWD = 0.6
# That is taken back as others stray too: in full once their squared strengths add up to this many times
# the root of their number.
COMPANY = 1.6
# A single row may reach this share of the metric's bursts, and more among many metrics, up to the second.
BURST_SHARE, X_BURSTY, X_MEANB = 0.3, 1.5, 0.7
# During an incident the band is this much narrower, so that a fault near its edge does not come and go.
STAYING = 0.7
# In the score, a departure counts by its square up to this many deviations, and in proportion beyond. So
# many metrics that are off together outweigh one that is far off, as bursts of one are common in health.
KNEE = 2.3
# A score of a half is about where incidents open.
HALF_SCORE = 3.0
X_CROWD_BURST, X_LEAST, X_G0, X_G1, X_HOST, X_MOSTHOST, X_OWN, X_GK = 0.5, 0.4, 1.2, 2.2, 0.15, 2.0, 0.2, 2.0
X_JROWS, X_DROWS, X_SROWS, X_WD, X_WS, X_WSTRAIN, X_STRAIN, X_JDEV, X_JMOST, X_SMOST = (
    4.0,
    4.0,
    4.0,
    1.0,
    2.3,
    10.0,
    0.8,
    0.05,
    25.0,
    4.6,
)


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
    d, n_judged, straying, recurrences = len(x), 0, 0.0, 0.0
    # More can happen in a longer time.
    stretch = (
        math.sqrt(max((abs(time - clock.time) + clock.unwatched) / clock.step, 1.0)) if clock.step else 1.0
    )
    for f in range(d):
        m = metrics[f]
        m.value, m.z, m.strength, m.symptom = read_value(m, clock, x[f], time), 0.0, 0.0, UNJUDGED
        m.loss = 0.0
        if not m.unit:
            continue
        m.deviation = math.sqrt(m.variance) + 1e-6
        recurrences += m.recurrences[0] + m.recurrences[1]
        set_forecast(m, pasts[f], cycles[f], time)
        if m.is_counter and time > m.last_time:  # a rate over a shorter time is noisier
            m.scale *= math.sqrt(max(clock.learned_step / (time - m.last_time), 1.0))
        set_reach(m)
        if m.value == m.value:
            m.y = _within((m.value - m.origin) / m.unit, LARGEST)
            if m.n_blocks < FIRST_BLOCKS:
                m.y = m.usual + _within(m.y - m.usual, FARTHEST * math.sqrt(m.error + 1 / (m.count + 1)))
            set_departures(m, stretch)
            m.z = _within((m.y - m.forecast - m.shift) / (math.sqrt(m.error) + 1e-6), 2 * KNEE)
            far = min(abs(m.y - m.forecast - m.shift) / m.deviation, FARTHEST)
            m.loss = far * min(far, X_GK) * (m.n_blocks >= FIRST_BLOCKS)
            straying += m.loss
            n_judged += 1
    tenfolds, is_clear, total = math.log10(max(n_judged, 1)), n_judged > 1, 0.0
    for f in range(d):
        m = metrics[f]
        if m.unit and m.n_blocks >= FIRST_BLOCKS:
            others = math.sqrt(max(straying - (1 - X_OWN) * m.loss, 0.0) / max(n_judged - 1, 1))
            m.company = min(max((others - X_G0) / X_G1, 0.0), 1.0) * min(tenfolds, 1.0) * (m.age >= DAY)
            margin = clock.margin * (STAYING if m.status == PAGED else 1.0)
            lone = (
                1
                + CROWD * tenfolds
                + min(X_HOST * (recurrences - m.recurrences[0] - m.recurrences[1]), X_MOSTHOST)
            )
            m.margin = margin / ((1 - m.company) / lone + m.company / X_LEAST)
            m.bursts = (
                margin
                * (BURST_SHARE + min(tenfolds, 1.0) * (X_CROWD_BURST + X_BURSTY * max(m.skew, 1 - m.changes)))
                * (1 - m.company)
            )
            m.mean_bursts = margin * X_MEANB * min(tenfolds, 1.0) * (1 - m.company)
            set_band(m, stretch)
            is_clear &= m.value != m.value or m.band[0] <= m.y <= m.band[2]
        else:
            m.band[0] = m.band[1] = m.band[2] = math.nan
    for f in range(d):
        m = metrics[f]
        m.is_apart = 0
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
def _compare_with_others(metrics: np.ndarray, precision: np.ndarray, f: int, is_clear: bool) -> None:
    """Narrow the band to what the joint Gaussian expects of the metric, given the others.

    That is done only if they explain over half of its variance, and not while one that it moves with is
    missing, or while any is outside its own band.
    """
    m, total = metrics[f], 0.0
    for g in range(len(metrics)):
        total += precision[g] * metrics[g].z
        if metrics[g].value != metrics[g].value and abs(precision[g]) > precision[f] / 5:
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
    jump = _within((m.y - m.usual) / (1.25 * m.noise + m.deviation * X_JDEV), X_JMOST)
    m.next_jumps = m.jumps + (_loss(jump) - m.jumps) / X_JROWS
    m.next_drift = (
        m.drift + (_within((m.y - m.forecast - m.shift) / m.deviation, FARTHEST) - m.drift) / X_DROWS
    )
    m.next_strain = m.strain + (min(m.strength, X_STRAIN) ** 2 - m.strain) / X_SROWS
    # The logarithm keeps far and farther apart.
    return (
        m.next_jumps
        + X_WD * _loss(m.next_drift)
        + X_WSTRAIN * m.next_strain
        + X_WS * _loss(min(m.strength, X_SMOST + math.log1p(m.strength)))
    )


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
    idle = idle_symptom(m, clock, number, elapsed, clock.margin * (1 + UNSURE_BLOCKS / m.n_blocks))
    if idle != NORMAL:
        m.symptom = idle
