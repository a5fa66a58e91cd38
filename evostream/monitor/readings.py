"""From stamps and numbers to values: the time between rows, counters, and runs of unchanged or no values."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.monitor.state import BELOW, DAY, FIRST_VALUES, NORMAL, ROW_SECONDS, STUCK, Record

# The usual step moves by at most this factor a row, so that no gap or wild stamp can carry it off.
STEP_CHANGE = 1.05
# This many usual steps make a gap: in the rows, in a metric's values, or in its changes.
GAP_STEPS = 12.0
# Limits are learned afresh once rows come this many times more or less often.
NEW_PACE = 3.0
# What is known of healthy gaps and runs fades over this time.
MEMORY = 14 * DAY
# A counter has risen this often, and more than this many times for each fall.
COUNTER_RISES = 24.0
# A metric can be stuck only if it changes in this share of its rows.
LIVELY = 0.3


@subroutine
def elapsed_since(clock: Record, time: float) -> float:
    """The seconds that a row stands for. A gap does not count, as nothing is known of it."""
    elapsed = max(time - clock.time, 0.0) if clock.n_rows else 0.0
    if not clock.step:  # the stamps have never moved
        return ROW_SECONDS * (clock.n_rows > FIRST_VALUES)
    return elapsed if elapsed < GAP_STEPS * clock.step else clock.step


@subroutine
def note_time(clock: Record, time: float, stamp: float) -> None:
    elapsed, step = time - clock.time, clock.step
    if elapsed > 0 and clock.n_rows:
        if step == 0 or (clock.n_rows < FIRST_VALUES and GAP_STEPS * elapsed < step):
            clock.step = elapsed
        else:
            clock.step = min(max(elapsed, step / STEP_CHANGE), step * STEP_CHANGE)
            if elapsed < longest_allowed(clock.longest_gap, step):
                clock.longest_gap = max(clock.longest_gap * (1 - min(elapsed / MEMORY, 0.1)), elapsed)
    clock.time, clock.stamp = time, stamp
    clock.n_rows += 1


@subroutine
def has_new_pace(clock: Record) -> bool:
    return not clock.learned_step / NEW_PACE <= clock.step <= NEW_PACE * clock.learned_step


@subroutine
def longest_allowed(longest: float, step: float) -> float:
    return 2 * longest + GAP_STEPS * step


@subroutine
def _is_reset(m: Record, number: float, elapsed: float) -> bool:
    """A counter that starts again lands within a few steps of zero. Any other fall is a fall."""
    rate = m.origin + m.unit * (m.mean + math.sqrt(m.variance)) if m.unit else m.last_value
    return 0 <= number < m.last and number <= min(GAP_STEPS * elapsed * rate, m.last / 2)


@subroutine
def read_value(m: Record, clock: Record, number: float, time: float) -> float:
    """The number itself or a counter's rate, which is NaN where it cannot be told."""
    if clock.n_rows and abs(time - clock.time) > max(MEMORY, GAP_STEPS * clock.step) and clock.step:
        return math.nan  # the stamp may well be wrong, and the forecast with it
    if not m.is_counter:
        return number
    elapsed = time - m.last_time
    # A rise over a very short time is mostly noise, so it is left to count with the next.
    if not clock.step / 2 < elapsed < GAP_STEPS * clock.step or _is_reset(
        m, number, elapsed / clock.rate_seconds
    ):
        return math.nan
    # The last digits of a difference are rounding, and would give a steady rate a false noise.
    digits, exponent = math.frexp((number - m.last) / elapsed * clock.rate_seconds)
    return math.ldexp(np.float64(np.float32(digits)), min(exponent, 330))


@subroutine
def note_number(m: Record, clock: Record, number: float, time: float, learn: bool) -> None:
    elapsed = time - m.last_time
    if number != number or (m.is_counter and 0 <= elapsed <= clock.step / 2):
        return
    if learn and m.n_first and number != m.last:
        m.rises += number > m.last
        m.falls += number < m.last and not (
            m.is_counter and _is_reset(m, number, elapsed / clock.rate_seconds)
        )
        if m.rises + m.falls > 10_000:
            m.rises, m.falls = m.rises / 2, m.falls / 2
        # It takes twice the falls to stop being a counter, so that it does not flicker.
        if m.is_counter != (m.rises >= COUNTER_RISES * max(m.falls / (1 + m.is_counter), 1.0)):
            m.is_counter, m.n_first, m.unit, m.value = 1 - m.is_counter, 0, 0.0, math.nan
            m.last_value, m.falls = (
                (number - m.last) / max(elapsed, clock.step) * clock.rate_seconds,
                m.falls * COUNTER_RISES,
            )
            m.falls *= 1 - m.is_counter
    m.last, m.last_time = number, time


@subroutine
def idle_symptom(m: Record, clock: Record, number: float, elapsed: float, margin: float) -> int:
    """MISSING or STUCK if it has been so for much longer than is usual for this metric."""
    is_missing = number != number
    # What rests at zero is idle, and its band says whether it may be. A counter that may not be is stuck.
    is_idle = m.value == 0 and not (m.is_counter and m.symptom == BELOW)
    if not is_missing and (m.value != m.last_value or m.changes < LIVELY or is_idle):
        return NORMAL
    which = 1 if is_missing else 0
    if m.run[which] + elapsed > margin * longest_allowed(m.longest_run[which], clock.step):
        return STUCK + which
    return NORMAL


@subroutine
def note_runs(m: Record, number: float, stamp: float, elapsed: float, learn: bool) -> None:
    for which in range(2):
        if which == 0 and m.value != m.value:
            continue
        if number != number if which else m.value == m.last_value:
            if which and m.run[which] == 0:
                m.run_start[which] = stamp
            m.run[which] += elapsed
            continue
        if learn:
            was_fault = m.status and m.symptoms[STUCK + which] and (m.is_real or not m.is_frequent)
            faded = m.longest_run[which] * (1 - min(elapsed / MEMORY, 0.1))
            m.longest_run[which] = faded if was_fault else max(faded, m.run[which])
        m.run[which], m.run_start[which] = 0.0, stamp
    if m.value == m.value:
        if learn and m.symptom < STUCK:
            m.changes += ((m.value != m.last_value) - m.changes) / min(m.count + 1, 1000)
        m.last_value = m.value
