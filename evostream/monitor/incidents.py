"""From abnormal rows to incidents, and what kind each is."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.monitor.context import deviations
from evostream.monitor.seasons import DAY
from evostream.monitor.signs import STRAINED, learn_jumps, mismatch_of, sign_strength
from evostream.monitor.state import (
    ABOVE,
    APART,
    BELOW,
    BOUNDS,
    CHANNELS,
    MISSING,
    NOISY,
    SHIFTED,
    SIGNS,
    STUCK,
    SYMPTOMS,
    UNTIMELY,
    VALUE,
    Episode,
    Watch,
)
from evostream.monitor.waiting import release_rows

# A row of this strength keeps an open incident going, though it would open none.
STAYING = 0.75
# So does one whose chief feature is off by this many of its usual misses.
FAR_OFF = 7.0
# An incident closes after this many weaker rows.
QUIET_ROWS = 12
# Once an incident is this many rows old, a row that many times as strong as any before is another fault.
SETTLED_ROWS, WORSE = 16, 1.5
# A change is the new normal after a day, but after no fewer and no more rows than these.
FEWEST_ROWS, MOST_ROWS = 48.0, 300.0
# A young monitor's normal is a guess, so it holds out for at most this share of its age.
AGE_SHARE = 0.1
# A value is high or low beyond this many of the usual misses, and ordinary within as many deviations.
CLEARLY = 2.0
# It must also be off by this share of the most so far, or the rows after a fault would tell its kind.
NEAR_WIDEST = 0.15
# A spike is out for at most this many rows.
SPIKE_ROWS = 3
# Noise is out on its rarer side in at least this share of the rows.
BOTH_SIDES = 0.2
# A symptom names the kind if it shows in this share of as many rows as are high or low.
MOSTLY = 0.7


@subroutine
def is_open(episode: Episode) -> bool:
    return episode.n_changes % 2 == 1


@subroutine
def is_abnormal(watch: Watch) -> bool:
    if not is_open(watch.episode):
        return watch.strength > 1
    return watch.strength > STAYING or _misses(watch, watch.episode.chief) > FAR_OFF


@subroutine
def _misses(watch: Watch, f: int) -> float:
    """How many of its usual misses the feature is off by, or NaN."""
    miss = watch.context.miss[f]
    return abs(miss) / math.sqrt(watch.normal.above[f] if miss > 0 else watch.normal.below[f])


@subroutine
def give_way(watch: Watch) -> bool:
    """Close the incident if the judged row is a far worse fault, which it must not hide."""
    episode = watch.episode
    is_settled = is_open(episode) and watch.n_rows - episode.start_row > SETTLED_ROWS
    if not (is_settled and watch.plain_strength > max(WORSE * episode.strongest, 1.0) and watch.strength > 1):
        return False
    episode.n_changes += 1
    episode.is_superseded = 1
    return True


@subroutine
def follow_incident(watch: Watch, x: np.ndarray, time: float, learn: bool) -> bool:
    """Open, prolong or close it. Return whether this row makes its change the new normal."""
    episode, step, abnormal = watch.episode, watch.readings.step, is_abnormal(watch)
    if not is_open(episode):
        if not abnormal:
            episode.is_superseded = 0
            return False
        _open(watch, x, time)
        if learn:
            learn_jumps(watch)
    patience = min(DAY / step if step else MOST_ROWS, MOST_ROWS, AGE_SHARE * episode.start_row)
    is_accepted = learn and abnormal and episode.held_rows >= max(patience, FEWEST_ROWS)
    episode.held_rows += learn
    episode.quiet_rows = 0 if abnormal else episode.quiet_rows + 1
    if abnormal and not is_accepted:
        episode.end_time, episode.peak = time, max(episode.peak, watch.score)
        episode.strongest = max(episode.strongest, watch.plain_strength)
        _note_symptoms(watch)
    elif is_accepted or episode.quiet_rows >= QUIET_ROWS:
        episode.n_changes += 1
        episode.is_accepted = is_accepted
        if episode.held_rows:
            release_rows(watch.waiting, is_accepted)
    return is_accepted


@subroutine
def _open(watch: Watch, x: np.ndarray, time: float) -> None:
    episode = watch.episode
    episode.n_changes += 1
    episode.start_row, episode.start_time, episode.peak = watch.n_rows, time, 0.0
    episode.held_rows = episode.is_accepted = episode.is_superseded = episode.chief = 0
    episode.strongest = episode.widest = 0.0
    for f in range(len(x)):
        episode.blame[f], episode.seen[f] = watch.blame[f], x[f]
        for bound in range(BOUNDS):
            episode.band[bound, f] = watch.band[bound, f]
        if watch.blame[f] > watch.blame[episode.chief]:
            episode.chief = f
    for symptom in range(SYMPTOMS):
        episode.symptoms[symptom] = 0.0
    for sign in range(SIGNS):
        episode.signs[sign] = 0.0


@subroutine
def _note_symptoms(watch: Watch) -> None:
    episode, normal, f = watch.episode, watch.normal, watch.episode.chief
    for sign in range(SIGNS):
        episode.signs[sign] = max(episode.signs[sign], watch.gain * sign_strength(watch, f, sign))
    miss, column = watch.context.miss[f], f * CHANNELS + VALUE
    misses = _misses(watch, f)
    if misses >= max(CLEARLY, NEAR_WIDEST * episode.widest):
        episode.widest = max(episode.widest, misses)
        episode.symptoms[ABOVE if miss > 0 else BELOW] += 1
        is_ordinary = abs(deviations(normal, column, watch.context.now[column])) < CLEARLY
        episode.symptoms[UNTIMELY] += is_ordinary and watch.seasons.chosen[f] > 0
    episode.symptoms[APART] += miss == miss and mismatch_of(watch, f) > STRAINED


def kind_of(episode: Episode) -> str:
    """What the chief feature has done so far."""
    above, below, untimely, apart = episode.symptoms.tolist()
    outside = above + below
    is_two_sided = min(above, below) > max(BOTH_SIDES * outside, 1)
    if not episode.blame.any():  # it is a category
        return "spike" if episode.end_time == episode.start_time else "shift"
    if episode.signs[MISSING] > 1:
        return "missing"
    if episode.signs[STUCK] > 1:
        return "stuck"
    if untimely > MOSTLY * outside and max(above, below) > MOSTLY * outside and outside >= MOSTLY * apart:
        return "season"
    if apart > MOSTLY * outside:
        return "correlation"
    if is_two_sided or (episode.signs[NOISY] > max(episode.signs[SHIFTED], 1) and min(above, below) > 0):
        return "noise"
    return "shift" if outside > SPIKE_ROWS or (episode.signs[SHIFTED] > 1 and outside > 1) else "spike"
