"""What a metric is expected to be: its mean, a profile over each cycle, and a level that follows the rest."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.monitor.state import CALM, DAY, DAY_SLOTS, NOISE_SLOTS, WEEK, Record

# A slot of a profile is the mean of about its last so many visits.
VISITS = 6
# The level follows over a day, or over this share of a young metric's age, but over at least so many rows.
LEVEL_AGE, LEVEL_ROWS = 0.18, 32.0
# What changes slowly is a mean over a week, but over at least this many rows.
SLOW_ROWS = 300.0


@subroutine
def slow_rate(m: Record, elapsed: float) -> float:
    return max(min(elapsed / WEEK, 1 / SLOW_ROWS), 1 / (m.count + 1))


@subroutine
def _weight(product: float, power: float) -> float:
    """A regression's slope, held between 0 and 1."""
    return min(max(product / power, 0.0), 1.0) if power > 0 else 0.0


@subroutine
def carried(m: Record) -> float:
    """The share of the recent departure that lasts to the next row: 0 for noise, and 1 for a wanderer."""
    return _weight(m.recent_product, m.recent_power)


@subroutine
def set_forecast(m: Record, past: Record, cycles: np.ndarray, time: float) -> None:
    """Set `forecast`, the `floor` and `ceiling` between which it may lie, `usual` and the noise's `scale`."""
    seasonal, below, above, m.scale = 0.0, min(m.shift, 0.0), max(m.shift, 0.0), 1.0
    for c in range(len(cycles)):
        cycle = cycles[c]
        cycle.part = cycle.whole = cycle.tilt = 0.0
        if cycle.period == 0:
            continue
        turns, n = time / cycle.period, cycle.n_slots
        # The nudge keeps a stamp on a slot's edge from falling to either side by rounding.
        place = (turns - np.floor(turns)) * n + 1e-4
        place = place if 0 <= place < n else 0.0
        slot = cycle.next_slot = int(place)
        visits = abs(cycle.visits[slot])
        if c == 0:
            m.hour = min(int(place / n * NOISE_SLOTS), NOISE_SLOTS - 1)
            if visits and past.noise[m.hour] > 0 and m.noise > 0:
                m.scale += (visits - 1) / (VISITS + 1) * (past.noise[m.hour] / m.noise - 1)
        if visits == 0:
            continue
        weight, value = _weight(cycle.product, cycle.power), cycle.profile[slot]
        before, after = slot - 1 if slot else n - 1, slot + 1 if slot + 1 < n else 0
        rise, next_rise = value - cycle.profile[before], cycle.profile[after] - value
        if cycle.visits[before] and cycle.visits[after]:
            least, share = rise if abs(rise) < abs(next_rise) else next_rise, weight if visits > 1 else 1.0
            if rise * next_rise > 0:  # on a slope, the value may be anywhere between the slots on either side
                cycle.tilt = least * (place - slot - 0.5)
                below, above = below + share * min(-rise, next_rise), above + share * max(-rise, next_rise)
            elif n >= DAY_SLOTS:  # a peak of one slot may fill only a part of it
                drop = -share * math.copysign(least, rise)
                below, above = below + min(drop, 0.0), above + max(drop, 0.0)
        cycle.whole = value + cycle.tilt - (not cycle.is_added) * (m.mean + seasonal)
        cycle.part = weight * cycle.whole
        seasonal += cycle.part
        if visits == 1 and abs(cycle.whole) > 2 * m.noise:  # what was seen once may or may not come again
            below += min(cycle.whole, 0.0) - cycle.part
            above += max(cycle.whole, 0.0) - cycle.part
    m.seasonal, m.forecast = seasonal, m.mean + seasonal + m.level
    m.floor, m.ceiling = m.forecast + below, m.forecast + above
    m.usual = m.forecast + m.shift + carried(m) * m.recent


@subroutine
def learn_forecast(
    m: Record, past: Record, cycles: np.ndarray, elapsed: float, clipped: float, wide: float
) -> None:
    """`clipped` is the value held within the band, so that a fault leaves hardly a mark, and `wide` is the
    value held within many times the band.
    """
    m.count += 1
    m.age += elapsed
    slow, error, explained = slow_rate(m, elapsed), clipped - m.forecast - m.shift, m.mean + m.level
    unexplained = 1.0  # the share of the mean that is in the forecast
    for c in range(len(cycles)):
        cycle = cycles[c]
        if cycle.period == 0:
            continue
        if m.is_real:  # that may have been known only after its first row
            cycle.visit_total = cycle.visit_count = 0.0
        if cycle.next_slot != cycle.slot:
            _end_visit(cycle)
        # An accepted change may yet turn out to be a weekend, which only a longer cycle should learn.
        is_left_out = m.probation > 0 and cycle.period <= DAY
        if not (is_left_out or (m.status != CALM and (m.is_real or m.lasted >= cycle.period))):
            known = cycle.tilt + cycle.is_added * explained
            cycle.visit_total += wide - known
            cycle.visit_count += 1
            cycle.visit_abnormal |= m.symptom >= 0
            rate = slow * math.sqrt(min(DAY / cycle.period, 1.0))
            cycle.product += rate * ((clipped - explained) * cycle.whole - cycle.product)
            cycle.power += rate * (cycle.whole**2 - cycle.power)
        if c == 0 and m.symptom < 0:
            visits = min(max(m.age / cycle.period, 1.0), VISITS)
            rate = min(elapsed * NOISE_SLOTS / cycle.period, 1.0) / visits
            past.noise[m.hour] += rate * (abs(clipped - m.usual) - past.noise[m.hour])
        explained += cycle.part
        if cycle.whole and not cycle.is_added:
            unexplained *= 1 - cycle.part / cycle.whole
    if m.symptom >= 0:
        return
    m.lowest = min(m.lowest, clipped)
    m.noise += slow * (abs(clipped - m.usual) - m.noise)
    m.error += slow * (error**2 - m.error)
    m.recent_product += slow * (error * m.recent - m.recent_product)
    m.recent_power += slow * (m.recent**2 - m.recent_power)
    if m.probation > 0:
        m.shift += error / LEVEL_ROWS
        return
    moved = slow * (clipped - m.mean)
    m.mean += moved
    rate = (
        min(elapsed / min(DAY, LEVEL_AGE * m.age + elapsed), 1 / min(LEVEL_ROWS, m.count)) if elapsed else 0.0
    )
    m.level += rate * error - unexplained * moved  # the forecast must not follow twice


@subroutine
def _end_visit(cycle: Record) -> None:
    """An abnormal visit counts only in a new slot or after another abnormal one, and only until the next."""
    slot = cycle.slot
    if cycle.visit_count:
        visits, mean = cycle.visits[slot], cycle.visit_total / cycle.visit_count
        if visits == 0 or visits == -1 or (cycle.visit_abnormal and visits < 0):
            cycle.profile[slot], cycle.visits[slot] = (
                mean,
                2 if visits == -1 else -1 if cycle.visit_abnormal else 1,
            )
        elif cycle.visit_abnormal:
            cycle.visits[slot] = -visits
        else:
            cycle.visits[slot] = min(abs(visits) + 1, VISITS)
            cycle.profile[slot] += (mean - cycle.profile[slot]) / cycle.visits[slot]
    cycle.visit_total = cycle.visit_count = 0.0
    cycle.slot, cycle.visit_abnormal = cycle.next_slot, 0
