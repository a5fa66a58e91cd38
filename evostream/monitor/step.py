"""The kernel: judge each row, follow the incident, and learn the rows that have waited long enough."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from evostream.binding import TableType
from evostream.compiling import inlined, kernel, subroutine
from evostream.monitor.context import note_move, set_bands, set_context
from evostream.monitor.incidents import STAYING, follow_incident, give_way, is_abnormal, is_open
from evostream.monitor.normal import CORRELATED_EVERY, DELAY, learn_moments, learn_partners
from evostream.monitor.places import (
    blame_features,
    is_untidy,
    learn_place,
    measure_oddness,
    refresh_metric,
    start_places,
)
from evostream.monitor.readings import note_number, note_time, read_row
from evostream.monitor.seasons import allowance, learn_seasons, make_forecasts, start_seasons
from evostream.monitor.signs import jump_allowance, jump_strength, learn_runs, set_runs, sign_strength
from evostream.monitor.state import BOUNDS, CHANNELS, DEPARTURE, FAST_MEAN, SIGNS, VALUE, Episode, Watch
from evostream.monitor.waiting import hold_row
from evostream.monitor.yardstick import learn_oddness, threshold
from evostream.packing import NONE

# What to do with a row: only judge it, also follow its context and incident, or also learn it.
JUDGE, FOLLOW, LEARN = range(3)
# Why the kernel stopped: no row is left, an incident opened or closed at the last row or closed for the next,
# or the cells need tidying.
DONE, CHANGED, SUPERSEDED, UNTIDY = range(4)

# The metric follows the scales once in this many rows.
REFRESHED_EVERY = 8
# The remoteness that scores a half, which is about where incidents open.
HALF_SCORE = 2.5
# A fault of one feature scores at least as if its remoteness were this share of the threshold.
FAULT_SHARE = 0.8
# Far and farther must differ, though both are tamed. The logarithm of what was cut off counts by this much.
EXCESS_SHARE = 0.1


@inlined
def _judge(watch: Watch, x: np.ndarray, time: float, rarity: float) -> None:
    """Set the verdict, in the scratch of the watch."""
    read_row(watch.readings, x, time)
    make_forecasts(watch, time)
    excess = set_context(watch)
    set_bands(watch, time)
    set_runs(watch, x)
    remoteness, n_features = measure_oddness(watch)
    if n_features:
        remoteness += EXCESS_SHARE * math.log1p(min(excess, 1e300)) / n_features
    limit = threshold(watch.yardstick, n_features)
    distance, excuse = watch.oddness / limit, allowance(watch.seasons, time)
    plain, alone, blame, company = distance, 0.0, watch.blame, jump_allowance(watch.normal)
    for f in range(len(x)):
        jump = jump_strength(watch, f) / company
        plain, blame[f] = max(plain, jump), jump / excuse
        for sign in range(SIGNS):
            blame[f] = max(blame[f], sign_strength(watch, f, sign))
        alone = max(alone, blame[f])
    distance /= excuse
    watch.plain_strength, watch.strength = watch.gain * plain, watch.gain * max(distance, alone, rarity)
    if max(alone, rarity) > 1:  # a fault, though its numbers may be near to normal
        remoteness = max(remoteness, HALF_SCORE if rarity > 1 else min(FAULT_SHARE * limit, HALF_SCORE))
    watch.score = remoteness / (remoteness + HALF_SCORE)
    if (distance >= max(alone, rarity) or watch.episode.is_superseded) and is_abnormal(watch):
        blame_features(watch)
    else:
        for f in range(len(x)):
            blame[f] *= alone >= rarity and blame[f] >= STAYING * alone


@subroutine
def _start_feature(watch: Watch, f: int, value: float) -> None:
    """Forget all of a feature, and begin it with this value or, if that is NaN, with the next."""
    normal, context, waiting = watch.normal, watch.context, watch.waiting
    context.rows[f], context.miss[f] = value == value, math.nan
    context.moves[f] = context.largest_move[f] = context.next_strain[f] = 0.0
    normal.count[f] = normal.stride[f] = normal.drift[f] = normal.above[f] = normal.below[f] = 0.0
    normal.largest_surprise[f] = 0.0
    value = value if value == value else 0.0
    start_seasons(watch.seasons, f, value)
    for other in range(len(normal.count)):
        normal.products[f, other] = normal.products[other, f] = 0.0
        normal.correlation[other] *= other != f and normal.partner[other] != f
    for place in range(len(waiting.weight)):
        waiting.miss[place, f] = math.nan
    for channel in range(CHANNELS):
        column, start = f * CHANNELS + channel, value if channel <= FAST_MEAN else 0.0
        context.now[column] = normal.mean[column] = start
        normal.variance[column] = normal.calm_variance[column] = 0.0
        start_places(watch.places, column, start)
        for place in range(len(waiting.weight)):
            waiting.context[place, column] = start


@inlined
def _advance(watch: Watch, x: np.ndarray, time: float, learn: bool) -> None:
    """Make the judged row a part of the past."""
    context, readings, abnormal = watch.context, watch.readings, is_abnormal(watch)
    is_accepting = follow_incident(watch, x, time, learn)
    watch.strength *= not is_accepting
    note_time(readings, time, watch.n_rows == 0)
    for f in range(len(x)):
        value, is_judged = readings.value[f], context.miss[f] == context.miss[f]
        # A new normal that is beyond the reach of the old one has nothing to keep from it.
        is_beyond = is_accepting and value != context.now[f * CHANNELS + VALUE]
        starts = (note_move(context, f) or is_beyond) if is_judged else value == value
        if x[f] == x[f] and note_number(readings, f, x[f], time, learn):
            starts, value = True, math.nan
        if is_accepting:
            watch.normal.drift[f] = context.now[f * CHANNELS + DEPARTURE]
        if starts and learn:
            _start_feature(watch, f, value)
    if learn:
        if not readings.is_gap:
            learn_seasons(watch, time, abnormal)
        learn_runs(watch, is_open(watch.episode), is_accepting)
        hold_row(watch)
    for column in range(len(context.now)):
        context.recent[column] = context.now[column]
    for f in range(len(x)):
        context.strain[f] = context.next_strain[f]
        for sign in range(SIGNS):
            context.run[f, sign] = context.next_run[f, sign]
    watch.n_rows += 1
    watch.n_samples += learn


@inlined
def _learn_first_waiting(watch: Watch) -> None:
    waiting, normal = watch.waiting, watch.normal
    place, was_held = waiting.first, waiting.n_released > 0
    row, miss, weight = waiting.context[place], waiting.miss[place], waiting.weight[place]
    waiting.first = (place + 1) % len(waiting.weight)
    waiting.size -= 1
    waiting.n_released -= was_held
    learn_moments(watch, row, miss, weight, was_held)
    normal.rows += 1
    if normal.rows % CORRELATED_EVERY == 0 and not was_held:
        learn_partners(normal, row, miss)
    if normal.rows % REFRESHED_EVERY == 0 or (was_held and waiting.n_released == 0):
        refresh_metric(watch)
    learn_place(watch.places, row, weight, normal.rows)
    if waiting.oddness[place]:
        learn_oddness(watch.yardstick, waiting.oddness[place])


@inlined
def _is_holding(episode: Episode) -> bool:
    return is_open(episode) or episode.is_superseded == 1


@kernel
def _run(
    watch: Watch,
    rows: np.ndarray,
    times: np.ndarray,
    rarities: np.ndarray,
    job: int,
    start: int,
    scores: np.ndarray,
    anomalies: np.ndarray,
    incidents: np.ndarray,
    bands: np.ndarray,
) -> tuple[int, int]:
    """Do the job for the rows from `start` on. Return the first that is not done, and why it stopped.

    `rarities` has the strength that each row has from its categories. `bands` is (bounds, rows, features).
    """
    waiting, episode, row = watch.waiting, watch.episode, start
    while True:
        while job == LEARN and (waiting.n_released or (waiting.size >= DELAY and not _is_holding(episode))):
            if is_untidy(watch):
                return row, UNTIDY
            _learn_first_waiting(watch)
        if row >= len(rows):
            return row, DONE
        x, n_changes = rows[row], episode.n_changes
        _judge(watch, x, times[row], rarities[row])
        if job != JUDGE:
            if give_way(watch):
                return row, SUPERSEDED
            _advance(watch, x, times[row], job == LEARN)
        scores[row], anomalies[row] = watch.score, watch.strength > 1
        incidents[row] = episode.n_changes // 2 if is_open(episode) else NONE
        for bound in range(BOUNDS):
            for f in range(len(x)):
                bands[bound, row, f] = watch.band[bound, f]
        row += 1
        if episode.n_changes != n_changes:
            return row, CHANGED


@functools.cache
def compiled_run() -> Callable[..., tuple[int, int]]:
    """`_run` without Numba's dispatcher, so callers pass exactly these types, and the watch's address."""
    rows, doubles = (types.Array(types.float64, n, "C", readonly=True) for n in (2, 1))
    answers = types.float64[::1], types.boolean[::1], types.int64[::1], types.float64[:, :, ::1]
    dispatcher: Any = _run
    return dispatcher.compile((TableType(Watch), rows, doubles, doubles, types.int64, types.int64, *answers))
