"""All that a monitor knows, as NumPy records that Python and the kernel both reach by name.

A zero is the right start for every field. Most numbers about a metric are in its working units, which are
`(value - origin) / unit`, so that a float32 holds them whatever the metric's own size.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from evostream.binding import bits, from_bits
from evostream.compiling import subroutine

# What Numba makes of one entry of a record array: its fields are attributes.
Record = Any

MINUTE, HOUR, DAY, WEEK = 60.0, 3600.0, 86_400.0, 604_800.0
ROW_SECONDS = 5 * MINUTE  # what a row counts as where there are no stamps
LARGEST = 1e15  # in working units, so that a float32 holds its square
TINY = 1e-6  # in working units: rounding must not take a constant out of its band
FARTHEST = 25.0  # a wild value counts as this many deviations where no band holds it

# The departures that have limits: from the last few rows, from the forecast, the latter's short and long
# means, the mean size of the former beyond its usual size, and from what the other metrics imply.
N_DEPARTURES = 6
JUMP, VALUE, SHORT, LONG, ROUGHNESS, MISMATCH = range(N_DEPARTURES)
# What can be wrong with a metric in one row. The first two are also the sides of a band.
N_SYMPTOMS = 4
ABOVE, BELOW, STUCK, MISSING = range(N_SYMPTOMS)
NORMAL, UNJUDGED = -1, -2
# An episode is one metric's part in an incident. The kernel stops for one that is DUE or has ENDED.
CALM, WAITING, PAGED, DUE, ENDED = range(5)

FIRST_VALUES = 16  # these choose a metric's working units
BLOCKS = 48  # limits come from the peaks of this many blocks of rows
DAY_SLOTS, SLOTS = 144, 168  # the parts of a day, and the most of any cycle: ten minutes, and a week's hours
NOISE_SLOTS = 24
HISTORY = 256  # the bins in which other periods are looked for
EPISODES = 12  # the latest of a metric, in which schedules are looked for


@subroutine
def halved(value: float) -> int:
    return (bits(np.float32(value)) + 0x8000) >> 16


@subroutine
def restored(half: int) -> float:
    return from_bits(np.int32(half) << 16)


def all_halved(values: Any) -> np.ndarray:
    return ((np.asarray(values, np.float32).view(np.int32) + 0x8000) >> 16).astype(np.int16)


def all_restored(halves: np.ndarray) -> np.ndarray:
    return (halves.astype(np.int32) << 16).view(np.float32)


def _record(doubles: str, integers: str = "", **arrays: Any) -> np.dtype:
    fields: list[Any] = [(name, "f8") for name in doubles.split()]
    fields += [(name, *kind) for name, kind in arrays.items()]
    return np.dtype(fields + [(name, "i4") for name in integers.split()], align=True)


CLOCK = _record(
    "time stamp"  # of the last row: in seconds, and as it was given
    " step learned_step"  # the usual seconds between rows: now, and when the limits began
    " longest_gap"  # between healthy rows, of late
    " excused_until"  # the end of the maintenance in which no rows came
    " unwatched"  # seconds of maintenance since the last row that was watched
    " silence_row"  # the one that ended the last silence
    " n_rows n_samples"  # all rows, and those that came with learn=True
    " bin_seconds bin_time"  # the length of a bin of the history, and how much of the open one has passed
    " search_at"  # the count of samples at which the history begins again, while n_bins is -1
    " rate_seconds"  # counters' rates are per this many seconds
    " margin accept_seconds accept_rows",  # from the settings
    "n_bins needs_review has_given_way",
)

_LEARNED_NUMBERS = (
    # The forecast. A change that was accepted is a `shift` until its seconds of `probation` have run out.
    "count age mean variance skew zeros quantum lowest level shift probation"
    # The recent departure, and the regression that says how much of it carries over to the next row.
    " recent recent_product recent_power"
    " noise error"  # the mean distance from the usual value, and the mean squared one from the forecast
    " jumps drift"  # recent means, for the score
    " recurrences"  # how many episodes it has had of late
)
# What a metric forgets when it begins afresh.
LEARNED = f"{_LEARNED_NUMBERS} n_blocks means peak burst record block_record"

METRIC = _record(
    "min_change"
    # Readings: the last one, how they have moved, and the share of the values that changed.
    " last last_time rises falls last_value changes origin unit"
    f" {_LEARNED_NUMBERS} block_rows block_time blocks_time"
    # The episode at hand, or else the last one. `offset` and `churn` are its mean departure and change.
    " start end lasted quiet since_start due_seconds due_rows blame peak_score seen offset churn"
    # About the row at hand. Judging a row writes only these, so that a score changes nothing.
    " value y z stray forecast seasonal usual floor ceiling scale strength margin company"
    " next_jumps next_drift",
    "ignored_side is_category is_counter is_signed n_first n_blocks"
    " status rows quiet_rows is_accepted is_frequent is_real is_excused is_severe n_untimely n_apart"
    " symptom is_far is_apart hour",
    first=("f8", FIRST_VALUES),
    run=("f8", 2),  # for how many seconds it has been unchanged, and missing
    run_start=("f8", 2),
    longest_run=("f8", 2),
    bursts=("f8", 2),  # the shares of its past bursts that a value and a mean may reach
    means=("f8", N_DEPARTURES),
    first_band=("f8", 3),
    size=("f8", 2),  # the farthest that the episode has been from the usual value, on each side
    tolerated=("f8", N_SYMPTOMS),  # the size past which a waiting episode pages
    departure=("f8", N_DEPARTURES),
    band=("f8", 3),
    reach=("f4", (N_DEPARTURES, 2)),
    limit=("f4", (N_DEPARTURES, 2)),  # in units of the noise at the hour
    allowance=("f4", N_DEPARTURES),  # what the metric's swings add to it
    peak=("f4", (N_DEPARTURES, 2)),  # of the block at hand
    burst=("f4", (N_DEPARTURES, 2)),
    record=("f4", (N_DEPARTURES, 2)),
    block_record=("f4", (N_DEPARTURES, 2)),
    symptoms=("i4", N_SYMPTOMS),
)

# The bulk of a metric, which is made only when it has had its first values. Its peaks and its history need
# few digits, so they are the upper halves of float32s, which keep the order of positive numbers.
PAST = _record(
    "bin_total bin_count",
    episode_start=("f8", EPISODES),
    episode_length=("f4", EPISODES),
    episode_size=("f4", EPISODES),
    peaks=("i2", (N_DEPARTURES, 2, BLOCKS)),
    noise=("f4", NOISE_SLOTS),
    history=("i2", HISTORY),
    episode_symptom=("i1", EPISODES),
)

CYCLE = _record(
    "period"  # in seconds, or 0 if the metric has no such cycle
    " product power"  # the regression that says how far the profile is to be trusted
    " visit_total visit_count"
    " part whole tilt",  # of the row at hand: what it adds to the forecast, and would add if fully trusted
    "n_slots is_added slot next_slot visit_abnormal",
    profile=("f4", SLOTS),
    visits=("i1", SLOTS),  # negative if the last one was abnormal
)
