"""The kernel: judge each row, follow each metric's episode, and learn the row."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from evostream.compiling import inlined, kernel
from evostream.monitor.bands import FIRST_BLOCKS, SHORT_ROWS, allowed, learn_peaks
from evostream.monitor.episodes import ABOUT_ZERO, end_episode, follow_episode, give_way, is_outage
from evostream.monitor.forecast import LEVEL_ROWS, learn_forecast, slow_rate
from evostream.monitor.judging import judge
from evostream.monitor.readings import elapsed_since, has_new_pace, note_number, note_runs, note_time
from evostream.monitor.state import (
    ABOVE,
    BELOW,
    CALM,
    CLOCK,
    CYCLE,
    DUE,
    FARTHEST,
    FIRST_VALUES,
    HISTORY,
    LONG,
    METRIC,
    MISMATCH,
    PAGED,
    PAST,
    SHORT,
    STUCK,
    VALUE,
    Record,
    halved,
)

# What to do with a row: only judge it, also follow the episodes, or also learn it.
JUDGE, FOLLOW, LEARN = range(3)
# The joint Gaussian is refitted once in this many rows.
REVIEW_ROWS = 256


@inlined
def _advance(m: Record, past: Record, cycles: np.ndarray, elapsed: float, learn: bool) -> None:
    """Make a judged value a part of the metric's past."""
    low, high = -math.inf, math.inf
    if m.n_blocks >= FIRST_BLOCKS:
        low, high = (m.band[0] - m.origin) / m.unit, (m.band[2] - m.origin) / m.unit
    clipped = min(max(m.y, low), high)
    if learn:
        # A metric's swings and cycles take in its faults, but not a wild value.
        wide = min(max(m.y, low - FARTHEST * (high - low + 1)), high + FARTHEST * (high - low + 1))
        if m.status == CALM or (m.rows <= LEVEL_ROWS and not m.is_real):
            span = high - low
            swing = min(max(wide, low - span - m.burst[VALUE, BELOW]), high + span + m.burst[VALUE, ABOVE])
            m.variance += slow_rate(m, elapsed) * ((swing - m.mean - m.shift) ** 2 - m.variance)
        learn_forecast(m, past, cycles, elapsed, clipped, wide)
        is_calm = m.status == CALM or m.quiet_rows > SHORT_ROWS or m.n_blocks < FIRST_BLOCKS
        learn_peaks(m, past, elapsed, is_calm, not (m.is_real or is_outage(m)))
        if m.symptom < 0:
            change = abs(m.value - m.last_value) / m.unit
            if change > 0:
                m.quantum = min(m.quantum, change) if m.quantum else change
            m.is_signed |= m.value < 0
            is_zero = m.value <= ABOUT_ZERO * (m.origin + m.unit * m.forecast)
            m.zeros += slow_rate(m, elapsed) * (is_zero - m.zeros)
        past.bin_total += wide
        past.bin_count += 1
        if m.probation > 0:
            m.probation = max(m.probation - elapsed, 1e-9)  # the next review ends it
            if abs(m.shift) < m.reach[LONG, int(m.shift < 0)] / 4:  # the change is over
                m.probation, m.level, m.shift = 0.0, m.level + m.shift, 0.0
    if not is_outage(m):
        m.recent += (clipped - m.forecast - m.shift - m.recent) / SHORT_ROWS
    if m.status != CALM and m.rows > 1:
        m.churn += (abs(m.value - m.last_value) / m.unit - m.churn) / min(m.rows - 1, LEVEL_ROWS)
    m.jumps, m.drift = m.next_jumps, m.next_drift
    for k in range(SHORT, MISMATCH):
        m.means[k] = m.departure[k]
        if m.symptom >= 0:  # so that the band opens again as soon as a shift is over
            held = min(max(m.means[k], -allowed(m, k, BELOW)), allowed(m, k, ABOVE))
            m.means[k] = 0.0 if m.is_far else held


@inlined
def _learn_together(
    clock: Record, metrics: np.ndarray, pasts: np.ndarray, moments: np.ndarray, elapsed: float, is_calm: bool
) -> None:
    """Add the row to the joint Gaussian, and to the history in which periods are looked for."""
    for f in range(len(metrics) * is_calm):
        z = metrics[f].z
        for g in range(f + 1):
            moments[f, g] += z * metrics[g].z
    clock.bin_time += elapsed
    if clock.bin_time + clock.step / 2 >= clock.bin_seconds and 0 <= clock.n_bins < HISTORY and elapsed > 0:
        for f in range(len(pasts)):
            past = pasts[f]
            past.history[clock.n_bins] = halved(
                past.bin_total / past.bin_count if past.bin_count else math.nan
            )
            past.bin_total = past.bin_count = 0.0
        clock.n_bins += 1
        clock.bin_time = clock.bin_time - clock.bin_seconds if clock.bin_seconds else 0.0
    clock.n_samples += 1
    if clock.n_bins == HISTORY or int(clock.n_samples) % REVIEW_ROWS == 0 or has_new_pace(clock):
        clock.needs_review = 1


@kernel
def _run(
    clocks: np.ndarray,
    metrics: np.ndarray,
    pasts: np.ndarray,
    cycles: np.ndarray,
    joint: np.ndarray,
    rows: np.ndarray,
    times: np.ndarray,
    job: int,
    start: int,
    scores: np.ndarray,
    anomalies: np.ndarray,
    bands: np.ndarray,
    rates: np.ndarray,
) -> int:
    """Do the job for the rows from `start` on, until Python is needed. Return the first row not done.

    `times` has each row's seconds, its stamp, and whether it is muted. `joint` has the moments and the
    precision of the departures. `bands` gets the low, usual and high value and the value itself.
    """
    clock, d = clocks[0], len(metrics)
    clock.has_given_way = 0
    for row in range(start, len(rows)):
        x, time, stamp, is_muted = rows[row], times[0, row], times[1, row], times[2, row] > 0
        elapsed, learn = elapsed_since(clock, time), job == LEARN and not is_muted
        score = scores[row] = judge(clock, metrics, pasts, cycles, joint[1], x, time, elapsed)
        must_stop, is_calm = False, True
        if job != JUDGE and not is_muted:
            for f in range(d):
                must_stop |= give_way(metrics[f], clock, stamp)
            clock.has_given_way = must_stop
            if must_stop:
                return row
        for f in range(d):
            m = metrics[f]
            for bound in range(3):
                bands[bound, row, f] = m.band[bound]
            bands[3, row, f], rates[row, f] = m.value, m.is_counter
            bands[4, row, f] = 0.0
            if job == JUDGE:
                continue
            if not is_muted:
                follow_episode(m, clock, stamp, elapsed, score, learn)
                if m.symptom >= 0 and m.status == PAGED:
                    anomalies[row], bands[4, row, f] = True, max(m.strength, 1.0)
                if (
                    m.status != CALM and m.status < DUE and not (m.unit or m.is_category)
                ):  # it has been begun afresh
                    end_episode(m, stamp, True)
                must_stop |= m.status >= DUE
                is_calm &= m.symptom < 0 or m.symptom >= STUCK
                if m.unit and m.value == m.value and m.symptom != STUCK:
                    _advance(m, pasts[f], cycles[f], elapsed, learn)
            if m.is_category or is_muted:
                continue
            note_runs(m, x[f], stamp, elapsed, learn and m.n_first > 0)
            note_number(m, clock, x[f], time, learn)
            if learn and 0 <= m.n_first < FIRST_VALUES and m.value == m.value:
                m.first[m.n_first] = m.value
                m.n_first += 1
                clock.needs_review |= m.n_first == FIRST_VALUES
        if job == JUDGE:
            continue
        clock.unwatched = clock.unwatched + elapsed if is_muted else 0.0
        note_time(clock, time, stamp)
        if learn:
            _learn_together(clock, metrics, pasts, joint[0], elapsed, is_calm)
        if must_stop or clock.needs_review:
            return row + 1
    return len(rows)


@functools.cache
def compiled_run() -> Callable[..., int]:
    """`_run` without Numba's dispatcher, so callers pass exactly these types."""
    state = [numba.from_dtype(record)[::1] for record in (CLOCK, METRIC, PAST)]
    state += [numba.from_dtype(CYCLE)[:, ::1], types.float32[:, :, ::1]]
    table = types.Array(types.float64, 2, "C", readonly=True)
    answers = types.float64[::1], types.boolean[::1], types.float64[:, :, ::1], types.boolean[:, ::1]
    dispatcher: Any = _run
    return dispatcher.compile((*state, table, table, types.int64, types.int64, *answers))
