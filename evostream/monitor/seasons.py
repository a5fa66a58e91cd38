"""What each feature is at this time of the day or week."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.monitor.state import CHANNELS, HIGH, LOW, SURPRISE, USUAL, VALUE, Seasons, Watch

DAY = 86_400.0
# A day has half-hours, and a week has hours.
DAY_SLOTS, WEEK_SLOTS = 48, 168
# A slot is the mean of about its last so many visits.
VISITS = 8
# A slot's own noise is known only roughly, so it counts for at most this share against the mean noise.
OWN_NOISE = 0.68
# A forecast's level is the mean of what its profiles have missed over about this many rows.
LEVEL_ROWS = 256.0
# Forecasts are compared over the longest cycle, or this many rows if that is more.
COMPARED_ROWS = 2000.0
# A cycle is used where it leaves at most this share of the error.
WORTHWHILE = 0.95
# A pattern may come early or late by this share of the first cycle: an hour a day, as when clocks change.
LEEWAY = 1 / 24
# A peak of this strength in that many more visits than not is a habit, such as a nightly job.
# It is a fault only if it is so many times as strong as the last time.
HIGH_PEAK, HABIT_VISITS, HABIT_MARGIN = 0.8, 7, 1.2
# Keeps a stamp on a slot's edge from falling to either side by rounding.
NUDGE = 1e-6


def slots_for(period: float) -> int:
    return DAY_SLOTS if period <= DAY else WEEK_SLOTS


@subroutine
def _slot(seasons: Seasons, cycle: int, time: float) -> int:
    n_slots, period = seasons.n_slots[cycle], seasons.period[cycle]
    place = time % period / period * n_slots + NUDGE
    slot = int(place) if 0 <= place < n_slots else 0
    for earlier in range(cycle):
        slot += seasons.n_slots[earlier]
    return slot


@subroutine
def make_forecasts(watch: Watch, time: float) -> None:
    """Set `forecast` to the usual value and the least and most within the leeway, and set `loudness`."""
    seasons, forecast, mean = watch.seasons, watch.forecast, watch.normal.mean
    shape, d, cycles = seasons.shape, len(seasons.chosen), len(seasons.period)
    leeway = LEEWAY * seasons.period[0] if cycles else 0.0
    for turn in range(3):  # earlier, later and last of all now, which stays in `shape`
        moment = time + (-leeway if turn == 0 else leeway if turn == 1 else 0.0)
        for cycle in range(cycles):
            slot = _slot(seasons, cycle, moment)
            for f in range(d):
                part = seasons.profile[slot, f]
                if part != part:
                    part = 0.0 if cycle else mean[f * CHANNELS + VALUE]
                shape[cycle + 1, f] = shape[cycle, f] + part
        for f in range(d):
            chosen = seasons.chosen[f]
            value = forecast[USUAL, f] = shape[chosen, f] + seasons.level[chosen, f]
            forecast[LOW, f] = min(forecast[LOW, f], value) if turn else value
            forecast[HIGH, f] = max(forecast[HIGH, f], value) if turn else value
    slot = _slot(seasons, np.int64(0), time) if cycles else 0  # type: ignore[arg-type]
    trust = OWN_NOISE * (seasons.visits[slot] - 1) / (VISITS - 1) if cycles else 0.0
    for f in range(d):
        seasons.loudness[f] = 1.0
        if trust > 0 and seasons.noise[slot, f] > 0 and seasons.mean_noise[f] > 0:
            seasons.loudness[f] += trust * (seasons.noise[slot, f] / seasons.mean_noise[f] - 1)


@subroutine
def allowance(seasons: Seasons, time: float) -> float:
    """What strengths are divided by, so that what always comes at this time is no news."""
    most = 1.0
    for cycle in range(len(seasons.period)):
        slot = _slot(seasons, cycle, time)
        if seasons.streak[slot] >= HABIT_VISITS:
            most = max(most, HABIT_MARGIN * seasons.last_peak[slot])
    return most


@subroutine
def learn_seasons(watch: Watch, time: float, is_abnormal: bool) -> None:
    seasons, context = watch.seasons, watch.context
    cycles, step = len(seasons.period), watch.readings.step
    for cycle in range(cycles):
        slot = _slot(seasons, cycle, time)
        if slot != seasons.slot[cycle]:
            _end_visit(seasons, cycle)
            seasons.slot[cycle] = slot
        seasons.visit_peak[cycle] = max(seasons.visit_peak[cycle], watch.plain_strength, 1.0 * is_abnormal)
    compared = max(COMPARED_ROWS, seasons.period[cycles - 1] / step if cycles and step else 0.0)
    for f in range(len(seasons.chosen)):
        if context.miss[f] != context.miss[f]:
            continue
        value, rows, best = context.now[f * CHANNELS + VALUE], context.rows[f], 0
        for cycle in range(cycles):
            seasons.visit_total[cycle, f] += value - seasons.shape[cycle, f]
            seasons.visit_count[cycle, f] += 1
        if cycles:
            seasons.visit_noise[f] += abs(context.now[f * CHANNELS + SURPRISE]) * seasons.loudness[f]
        if is_abnormal:
            continue
        for k in range(cycles + 1):
            error = value - seasons.shape[k, f] - seasons.level[k, f]
            seasons.level[k, f] += error / min(rows, LEVEL_ROWS)
            seasons.error[k, f] += (abs(error) - seasons.error[k, f]) / min(rows, compared)
            if seasons.error[k, f] < WORTHWHILE * seasons.error[best, f]:
                best = k
        seasons.chosen[f] = best


@subroutine
def _end_visit(seasons: Seasons, cycle: int) -> None:
    """An abnormal visit counts only where the slot was unknown, or was abnormal the last time too."""
    slot, peak = seasons.slot[cycle], seasons.visit_peak[cycle]
    visits = seasons.visits[slot] = min(seasons.visits[slot] + 1, VISITS)
    rate = 0.0 if seasons.last_peak[slot] < 1 <= peak else 1 / visits
    seasons.streak[slot] = min(
        max(seasons.streak[slot] + (1 if peak > HIGH_PEAK else -1), 0), 2 * HABIT_VISITS
    )
    seasons.last_peak[slot], seasons.visit_peak[cycle] = peak, 0.0
    for f in range(len(seasons.chosen)):
        count, known = seasons.visit_count[cycle, f], seasons.profile[slot, f]
        if count == 0:
            continue
        mean = seasons.visit_total[cycle, f] / count
        seasons.profile[slot, f] = known + rate * (mean - known) if known == known else mean
        seasons.visit_total[cycle, f] = seasons.visit_count[cycle, f] = 0.0
        if cycle == 0:
            noise, seasons.visit_noise[f] = seasons.visit_noise[f] / count, 0.0
            seasons.noise[slot, f] += (rate if known == known else 1.0) * (noise - seasons.noise[slot, f])
            seasons.mean_noise[f] += rate * (noise - seasons.mean_noise[f]) / len(seasons.noise)


@subroutine
def start_seasons(seasons: Seasons, f: int, value: float) -> None:
    for slot in range(len(seasons.visits)):
        seasons.profile[slot, f] = math.nan
    for slot in range(len(seasons.noise)):
        seasons.noise[slot, f] = 0.0
    for cycle in range(len(seasons.period)):
        seasons.visit_total[cycle, f] = seasons.visit_count[cycle, f] = 0.0
    for k in range(len(seasons.level)):
        seasons.level[k, f] = seasons.error[k, f] = 0.0
    seasons.mean_noise[f] = seasons.visit_noise[f] = 0.0
    seasons.level[0, f], seasons.chosen[f] = value, 0
