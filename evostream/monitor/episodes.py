"""One metric's stretch of abnormal rows: when it starts, when it is due to page, and when it ends."""

from __future__ import annotations

import math

from evostream.compiling import subroutine
from evostream.monitor.bands import SHORT_ROWS, size_of
from evostream.monitor.readings import LIVELY
from evostream.monitor.state import (
    BELOW,
    CALM,
    DAY,
    DUE,
    ENDED,
    FIRST_VALUES,
    HOUR,
    MINUTE,
    MISSING,
    N_SYMPTOMS,
    NORMAL,
    PAGED,
    STUCK,
    WAITING,
    Record,
)

# An episode ends after this many usual steps of quiet, but after no less and no more time than these.
QUIET_STEPS, LEAST_QUIET, MOST_QUIET = 20.0, 5 * MINUTE, 6 * HOUR
# For this long after a change is accepted, the old level is normal too. So a weekend pages only once.
PROBATION = 2 * DAY
# A value below this share of the forecast has fallen to about zero.
ABOUT_ZERO = 0.1
# A departure that is this many times the largest of its episode is a new fault.
WORSE = 4.0


@subroutine
def quiet_time(step: float) -> float:
    return min(max(QUIET_STEPS * step, LEAST_QUIET), MOST_QUIET)


@subroutine
def is_outage(m: Record) -> bool:
    size = size_of(m)
    return m.symptom == BELOW and size > 0 and m.forecast - m.y > (1 - ABOUT_ZERO) * size


@subroutine
def end_episode(m: Record, stamp: float, is_accepted: bool) -> None:
    m.status, m.end, m.is_accepted = ENDED, stamp if is_accepted or not m.quiet_rows else m.end, is_accepted


@subroutine
def give_way(m: Record, clock: Record, stamp: float) -> bool:
    """End a settled episode if this row is a far worse fault, which it must not hide."""
    if m.status == WAITING and m.symptom >= 0 and m.tolerated[m.symptom] == 0:  # what excused it does not
        end_episode(m, stamp, False)
        return True
    if m.status != PAGED or m.symptom < 0 or m.lasted < quiet_time(clock.step) or m.is_category:
        return False
    is_far = abs(m.value - m.band[1]) > WORSE * max(m.size[0], m.size[1]) and m.symptom < STUCK
    if m.is_severe or not (is_far or m.symptom == MISSING or is_outage(m)):
        return False
    end_episode(m, stamp, False)
    m.is_severe = 2  # which the next episode inherits
    return True


@subroutine
def follow_episode(m: Record, clock: Record, stamp: float, elapsed: float, score: float, learn: bool) -> None:
    m.since_start += elapsed
    if m.status != CALM:
        m.lasted += elapsed
        m.rows += 1
    if m.symptom >= 0:
        if m.status == CALM:
            _begin(m, stamp)
        m.is_severe |= m.symptom >= STUCK or is_outage(m)
        _note_abnormal_row(m, score)
        is_lasting = m.lasted >= clock.accept_seconds and m.rows >= max(clock.accept_rows, SHORT_ROWS)
        # A metric may have begun in a passing state, so in its first minutes a change need only outlast that.
        is_lasting |= 0 < m.age < HOUR / 2 and 2 * m.rows > m.count + FIRST_VALUES
        can_be_normal = m.symptom < STUCK and not (m.is_real or m.is_category or is_outage(m))
        if learn and is_lasting and can_be_normal:
            end_episode(m, stamp, True)
        elif m.status == WAITING:
            size = m.size[m.symptom] if m.symptom < STUCK else 1.0
            if size > m.tolerated[m.symptom] or (m.lasted >= m.due_seconds and m.rows >= m.due_rows):
                m.status = DUE
    elif m.symptom == NORMAL and m.status != CALM:
        if m.quiet_rows == 0:
            m.end = stamp
        m.quiet_rows += 1
        m.quiet += elapsed
        n_abnormal = m.symptoms[0] + m.symptoms[1] + m.symptoms[2] + m.symptoms[3]
        # What has yet to page must be abnormal in most rows, or two spikes would make a long fault.
        is_over = m.status == WAITING and not m.is_excused and 2 * n_abnormal < m.rows
        if is_over or (m.quiet >= quiet_time(clock.step) and m.quiet_rows > 1):
            m.status = ENDED


@subroutine
def _begin(m: Record, stamp: float) -> None:
    m.is_frequent = m.since_start < DAY / 2 and m.rows > 0  # more often than any daily schedule
    # A value that has left its band by standing still went wrong when it stopped.
    is_frozen = m.value == m.last_value and m.run[0] > 0 and m.changes >= LIVELY
    m.start = stamp if not is_frozen else max(m.run_start[0], m.end) if m.rows else m.run_start[0]
    m.status, m.rows, m.seen = DUE, 1, m.value
    m.lasted = m.since_start = m.blame = m.peak_score = m.offset = m.size[0] = m.size[1] = 0.0
    m.is_severe = m.is_severe == 2
    m.is_accepted = m.is_excused = m.n_untimely = m.n_apart = 0
    for symptom in range(N_SYMPTOMS):
        m.symptoms[symptom] = 0
    for bound in range(3):
        m.first_band[bound] = m.band[bound]
    if m.symptom >= STUCK:
        m.start, m.lasted = m.run_start[m.symptom - STUCK], m.run[m.symptom - STUCK]


@subroutine
def _note_abnormal_row(m: Record, score: float) -> None:
    m.symptoms[m.symptom] += 1
    m.quiet, m.quiet_rows, m.peak_score = 0.0, 0, max(m.peak_score, score)
    m.blame += math.log1p(max(m.strength, 1.0)) ** 2
    if m.symptom < STUCK and not m.is_category:
        m.size[m.symptom] = max(m.size[m.symptom], abs(m.value - m.band[1]))
        m.offset += (m.y - m.forecast - m.offset) / min(m.symptoms[0] + m.symptoms[1], 8)
        m.n_apart += m.is_apart
        gap = m.y - m.mean - m.level
        m.n_untimely += (
            gap**2 < 4 * m.variance and abs(gap) < abs(m.y - m.forecast) and m.seasonal**2 > 4 * m.error
        )
