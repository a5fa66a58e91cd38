"""Faults of one feature that show by lasting: it is missing, stuck, shifted, noisy or at odds with another.

A distance over all the features would drown them. Each is judged by its run of rows, against the longest
run that the feature has had in health, so no shape of distribution is assumed.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.monitor.context import RECENT_ROWS, ROUNDING, deviations, has_scale, leftover
from evostream.monitor.state import (
    CHANNELS,
    DEPARTURE,
    MISMATCH,
    MISSING,
    NOISY,
    ROUGHNESS,
    SHIFTED,
    SIGNS,
    STUCK,
    SURPRISE,
    UNCOUPLED,
    VALUE,
    Normal,
    Watch,
)

# A feature is shifted or noisy where that running mean is this many deviations out.
SIGN_DEVIATIONS = 6.0
# Only a steady feature can shift: one whose departure has at most this share of its surprise's variance.
# White noise has 0.06.
STEADY = 0.15
# Two features are apart where each is within this many deviations of its mean, yet that many from the other.
ORDINARY, FAR_APART = 2.5, 1.0
# They are uncoupled where the recent mean of their mismatches, each at most this, is above that.
LARGEST_MISMATCH, STRAINED = 6.0, 2.0
# A run is a fault once it is this many times the longest, plus that many rows.
RUN_FACTOR, RUN_MARGIN = 2.0, 14.0
# Noise and mismatch come and go, so past that margin this share of the size that began a run prolongs it.
LINGERING = 0.5
# A jump is a fault if it is this many times the largest surprise in health, and that many deviations.
JUMP_FACTOR, LEAST_JUMP = 1.6, 8.0
# A feature whose largest surprise is this many deviations is given to bursts, so neither its jumps nor
# its running means are judged alone.
BURSTY = 6.0
# A jump that opens an incident raises the largest by at most this factor, so only recurring ones are a habit.
JUMP_STEP = 1.4
# Where other features are given to bursts, a first one is less news. If all are, it must be this much larger.
BURSTY_COMPANY = 8.0
# A feature that has had a run this long in health is given to them, and only its absence is judged so.
HABITUAL_RUN = 16.0
# A run that was a fault lengthens the longest by at most this, so only one that keeps recurring is a habit.
HABIT_STEP = 5.0
# Runs are judged once a feature has this many rows learned.
KNOWN_ROWS = 200.0
# The longest run fades over about this many rows.
RUN_MEMORY = 20_000.0
# Any change is a fault in a feature that was constant for this many rows.
CONSTANT_ROWS = 500.0
# The strength of such a change, which has no scale to be measured by.
FIRST_CHANGE = 2.0


@subroutine
def mismatch_of(watch: Watch, f: int) -> float:
    """The size of the feature's mismatch if it is apart from its partner, and else 0."""
    normal, now = watch.normal, watch.context.now
    own, other = f * CHANNELS + VALUE, normal.partner[f] * CHANNELS + VALUE
    mismatch = abs(now[f * CHANNELS + MISMATCH])
    if mismatch * leftover(normal.correlation[f]) < FAR_APART:
        return 0.0
    if max(abs(deviations(normal, own, now[own])), abs(deviations(normal, other, now[other]))) > ORDINARY:
        return 0.0
    return mismatch / math.sqrt(max(normal.calm_variance[f * CHANNELS + MISMATCH], 1.0))


@subroutine
def set_runs(watch: Watch, x: np.ndarray) -> None:
    """Set `next_run` and `next_strain`."""
    context, normal, now = watch.context, watch.normal, watch.context.now
    run, after = context.run, context.next_run
    for f in range(len(x)):
        after[f, MISSING] = run[f, MISSING] + 1 if x[f] != x[f] and watch.readings.count[f] else 0.0
        strain, at = context.strain[f], f * CHANNELS
        if context.miss[f] != context.miss[f]:
            for sign in range(STUCK, SIGNS):
                after[f, sign] = run[f, sign]
        else:
            strain += (min(mismatch_of(watch, f), LARGEST_MISMATCH) - strain) / RECENT_ROWS
            calm = normal.calm_variance
            is_sure = normal.count[f] >= KNOWN_ROWS / 2
            is_steady = is_sure and 0 < calm[at + DEPARTURE] <= STEADY * calm[at + SURPRISE]
            shift = abs(now[at + DEPARTURE]) / math.sqrt(calm[at + DEPARTURE]) if is_steady else 0.0
            noise = (now[at + ROUGHNESS] - normal.mean[at + ROUGHNESS]) / math.sqrt(calm[at + ROUGHNESS])
            # A counter is stuck when it stands still, not when its rate is steady.
            after[f, STUCK] = (run[f, STUCK] + 1) * (x[f] == watch.readings.last[f])
            after[f, SHIFTED] = (run[f, SHIFTED] + 1) * (shift > SIGN_DEVIATIONS)
            after[f, NOISY] = _continued(run[f, NOISY], is_sure * noise / SIGN_DEVIATIONS)
            after[f, UNCOUPLED] = _continued(run[f, UNCOUPLED], strain / STRAINED)
        context.next_strain[f] = strain


@subroutine
def _continued(run: float, size: float) -> float:
    return run + 1 if size > (LINGERING if run > RUN_MARGIN else 1.0) else 0.0


@subroutine
def jump_strength(watch: Watch, f: int) -> float:
    """Above 1, this one row is a fault, since the feature has never jumped nearly so far."""
    normal, miss, column = watch.normal, watch.context.miss[f], f * CHANNELS + SURPRISE
    largest, deviation = normal.largest_surprise[f], math.sqrt(normal.calm_variance[column])
    if normal.count[f] < KNOWN_ROWS or miss != miss or not has_scale(normal, f) or _is_bursty(normal, f):
        return 0.0
    return abs(watch.context.now[column]) / max(JUMP_FACTOR * largest, LEAST_JUMP * deviation)


@subroutine
def _is_bursty(normal: Normal, f: int) -> bool:
    return normal.largest_surprise[f] >= BURSTY * math.sqrt(normal.calm_variance[f * CHANNELS + SURPRISE])


@subroutine
def jump_allowance(normal: Normal) -> float:
    """What the strengths of jumps are divided by."""
    n_scaled = n_bursty = 0
    for f in range(len(normal.count)):
        if has_scale(normal, f):
            n_scaled, n_bursty = n_scaled + 1, n_bursty + _is_bursty(normal, f)
    return 1 + BURSTY_COMPANY * n_bursty / max(n_scaled, 1)


@subroutine
def learn_jumps(watch: Watch) -> None:
    """From the row that opens an incident."""
    largest = watch.normal.largest_surprise
    for f in range(len(largest)):
        surprise = abs(watch.context.now[f * CHANNELS + SURPRISE])
        largest[f] = min(max(surprise, largest[f]), JUMP_STEP * largest[f])


@subroutine
def sign_strength(watch: Watch, f: int, sign: int) -> float:
    """Above 1, it is a fault."""
    context, normal = watch.context, watch.normal
    longest, run = normal.longest_run[f, sign], context.next_run[f, sign]
    if normal.count[f] < KNOWN_ROWS or (sign != MISSING and context.miss[f] != context.miss[f]):
        return 0.0
    if sign == SHIFTED and normal.count[f] >= CONSTANT_ROWS and not has_scale(normal, f):
        value, mean = context.now[f * CHANNELS + VALUE], normal.mean[f * CHANNELS + VALUE]
        return FIRST_CHANGE * (abs(value - mean) > SIGN_DEVIATIONS * ROUNDING * abs(mean))
    if sign > STUCK and _is_bursty(normal, f):
        return 0.0
    if run <= longest + 1 or (longest > HABITUAL_RUN and sign != MISSING):
        return 0.0
    return run / (RUN_FACTOR * longest + RUN_MARGIN)


@subroutine
def learn_runs(watch: Watch, is_in_incident: bool, is_accepting: bool) -> None:
    """A run counts once it has ended. One that began too early to judge, or is accepted, counts as it goes.

    Such a run is known by its being just as long as the longest, since one that ended counts a half less.
    """
    context, longest = watch.context, watch.normal.longest_run
    for f in range(len(context.rows)):
        is_excused = is_accepting or watch.normal.count[f] < KNOWN_ROWS
        for sign in range(SIGNS):
            run, after, known = context.run[f, sign], context.next_run[f, sign], longest[f, sign]
            if is_excused or (after > run > 0 and known == run):
                longest[f, sign] = max(known, after)
            elif after == 0:
                ended = min(run - 0.5, known + HABIT_STEP) if is_in_incident else run - 0.5
                longest[f, sign] = max(known * (1 - 1 / RUN_MEMORY), ended)
