"""Finding the cell for `state.sample`, and adding the sample to it."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import inlined, subroutine
from evostream.engine.kernels.binding import bits
from evostream.engine.kernels.state import State

# The search is in float32. Sums of squares of coordinates up to this size stay finite.
FARTHEST_PLACE = 1e15
# The low bits of a distance give way to the cell's index, so that one minimum finds both. They hold
# any index below MAX_CELLS, and leave three digits of the distance.
INDEX_MASK = 0xFFF


@subroutine
def whiten_gap(state: State) -> None:
    """Set `place` to `gap` in the cells' metric, whose whitener is lower triangular."""
    d, gap, whitener, place = state.d, state.gap, state.metric_whitener, state.place
    if state.rows == 1:
        for j in range(d):
            place[j] = min(max(whitener[0, j] * gap[j], -FARTHEST_PLACE), FARTHEST_PLACE)
        return
    for row in range(d):
        total = 0.0
        for j in range(d):
            total += whitener[row, j] * gap[j]
        place[row] = min(max(total, -FARTHEST_PLACE), FARTHEST_PLACE)


@subroutine
def measure_cells(state: State) -> None:
    """Set `cell_distance` to the sample's squared distance from each cell and, if it is whole, `place`."""
    d, c, x, distance = state.d, state.n_cells, state.sample, state.cell_distance
    if state.n_observed < d:
        _measure_with_gaps(state)
        return
    gap, origin, handicap = state.gap, state.metric_origin, state.cell_handicap
    for j in range(d):
        gap[j] = x[j] - origin[j]
    whiten_gap(state)
    z, places = state.place, state.cell_place
    for cell in range(c):
        distance[cell] = handicap[cell]
    # Several features a sweep, as writing the distances back is what costs most.
    for j in range(0, d - 3, 4):
        z0, z1, z2, z3 = z[j], z[j + 1], z[j + 2], z[j + 3]
        for cell in range(c):
            e0, e1 = places[j, cell] - z0, places[j + 1, cell] - z1
            e2, e3 = places[j + 2, cell] - z2, places[j + 3, cell] - z3
            distance[cell] += e0 * e0 + e1 * e1 + e2 * e2 + e3 * e3
    for j in range(d - d % 4, d):
        z0 = z[j]
        for cell in range(c):
            e0 = places[j, cell] - z0
            distance[cell] += e0 * e0


@inlined
def _measure_with_gaps(state: State) -> None:
    """The metric's diagonal alone, over the features that the sample has."""
    x, mean, sharpness = state.sample, state.cell_mean, state.metric_sharpness
    for cell in range(state.n_cells):
        total = 0.0
        for j in range(state.d):
            e = (x[j] - mean[cell, j]) * sharpness[j]
            total += e * e if e == e else 0.0
        state.cell_distance[cell] = min(total, FARTHEST_PLACE**2) + state.cell_handicap[cell]


@subroutine
def nearest_cell(state: State) -> int:
    distance, least = state.cell_distance, np.int32(0x7FFFFFFF)
    for cell in range(state.n_cells):
        least = min(least, np.int32((bits(distance[cell]) & ~INDEX_MASK) | cell))
    return least & INDEX_MASK  # type: ignore[return-value]


@subroutine
def open_cell(state: State, like: int) -> int:
    """Make an empty cell. Where the sample has no value, it lies where cell `like` does."""
    cell, x, mean, scatter = state.n_cells, state.sample, state.cell_mean, state.cell_scatter
    state.n_cells += 1
    state.cell_weight[cell] = state.cell_squares[cell] = state.cell_arrival_scatter[cell] = 0.0
    state.cell_repeats[cell] = state.cell_mass[cell] = state.cell_handicap[cell] = 0.0
    state.cell_arrival[cell], state.cell_gate[cell] = state.n_samples, state.gate
    for j in range(state.d):
        mean[cell, j] = x[j] if x[j] == x[j] else mean[like, j]
        state.cell_observed[cell, j] = state.cell_trend[cell, j] = state.cell_place[j, cell] = 0.0
    for row in range(state.n_rows):
        for j in range(state.d):
            scatter[cell, row, j] = 0.0
    return cell


@subroutine
def add_to_moments(
    state: State, mean: np.ndarray, observed: np.ndarray, scatter: np.ndarray, weight: float
) -> None:
    """Eq. 10 for one sample, with a weight for each feature. Leaves the scatter's new factor in `gap`."""
    d, x, factor = state.d, state.sample, state.gap
    for j in range(d):
        before = observed[j]
        if x[j] == x[j]:
            observed[j] = before + weight
            gap, share = x[j] - mean[j], weight / (before + weight)
            mean[j] = mean[j] + share * gap if before > 0 else x[j]
            factor[j] = math.sqrt(before * share) * gap
        else:
            factor[j] = 0.0
    if state.rows == 1:
        for j in range(d):
            scatter[0, j] += factor[j] * factor[j]
        return
    for row in range(d):
        along = factor[row]
        for j in range(d):
            scatter[row, j] += along * factor[j]


@inlined
def add_to_cell(state: State, cell: int, weight: float) -> None:
    d, x, gap, mean = state.d, state.sample, state.gap, state.cell_mean[cell]
    if state.n_observed < d:
        for j in range(d):
            gap[j] = (x[j] if x[j] == x[j] else mean[j]) - state.metric_origin[j]
        whiten_gap(state)
    add_to_moments(state, mean, state.cell_observed[cell], state.cell_scatter[cell], weight)
    before = state.cell_weight[cell]
    share, delay = weight / (before + weight), state.n_samples - state.cell_arrival[cell]
    state.cell_weight[cell] = before + weight
    state.cell_squares[cell] += weight * weight
    state.cell_arrival[cell] += share * delay
    factor = math.sqrt(before * share) * delay
    state.cell_arrival_scatter[cell] += factor * factor
    trend, places, place = state.cell_trend, state.cell_place, state.place
    for j in range(d):
        trend[cell, j] += factor * gap[j]
    for j in range(d):
        places[j, cell] += np.float32(share) * (place[j] - places[j, cell])


@subroutine
def survey_features(state: State, weight: float) -> bool:
    """Note each feature's finest step, and run a majority vote (Boyer and Moore) for its usual value.

    Return whether the sample repeats the one before.
    """
    x, last, step = state.sample, state.feature_last, state.feature_step
    mode, lead, votes = state.feature_mode, state.feature_lead, state.feature_votes
    is_repeat = True
    for j in range(state.d):
        value = x[j]
        if value == value:
            change = abs(value - last[j])
            step[j] = change if 0 < change < step[j] else step[j]
            is_repeat &= change == 0
            last[j] = value
            votes[j] += weight
            margin = lead[j] + (weight if value == mode[j] else -weight)
            mode[j] = value if margin < 0 else mode[j]
            lead[j] = abs(margin)
    return is_repeat
