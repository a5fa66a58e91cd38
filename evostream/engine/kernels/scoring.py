"""How remote `state.sample` is, as a squared distance, and the record of how remote samples have been."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import inlined, kernel, subroutine
from evostream.engine.kernels.binding import bits, from_bits
from evostream.engine.kernels.cells import measure_cells, nearest_cell
from evostream.engine.kernels.mixture import measure_components, measure_whole
from evostream.engine.kernels.state import FAMILIAR, MIXTURE, NONE, SCORE_BINS, State

# A sample is as remote as the nearest tenth of the stream is from it. A smaller clump cannot vouch for
# its own members.
NEAR_MASS = 0.1
# And it is at least about as remote as this share of the components is from it.
CLOSE_MASS = 0.01
# Members of a small cluster that has persisted are at most this much more remote than their distance
# from it: seven standard deviations, which is unusual, but less so than a lone sample far from everything.
RARITY = 49.0
# The distance to the nearest cell says nothing below this much for each feature, as a cell is that wide.
CELL_WIDTH = 0.3
# A sample that fits a component with less doubt than this is familiar: however remote, it is no outlier.
FAMILIAR_DOUBT = 4.0
# Halvings of the search for the radius that holds NEAR_MASS. The mean distance is at its maximum at
# that radius, so an error in it hardly shows.
RADIUS_STEPS = 10
# The histogram spans these values of asinh(standardised log remoteness): fine bins where thresholds
# fall, and room for any outlier.
LOWEST_LEVEL, HIGHEST_LEVEL = -4.0, 8.0
# Scores are too unsteady to record before this many samples.
FIRST_RECORDED = 64
# Without a detector ever fewer scores are recorded, down to one in 32: one that is attached later finds
# a calibration, and clustering alone pays little for it.
THINNING_SAMPLES, THINNEST = 2048, 32


@inlined
def remoteness(state: State, density: int) -> float:
    """A squared distance, about d for a usual sample. A missing feature adds the 1 that is usual."""
    if state.n_observed == 0 or state.n_components == 0:
        return 0.0
    unseen = state.d - state.n_observed
    if density != MIXTURE:
        return measure_whole(state, density)[0] + unseen
    x, scored = state.sample, state.scored_sample
    is_known = (state.scored_at == state.n_samples) & (state.scored_d == state.d)
    for j in range(state.d):
        is_known &= scored[j] == x[j]
        scored[j] = x[j]
    if not is_known:
        state.scored_at, state.scored_d = state.n_samples, state.d
        state.scored_remoteness = _under_mixture(state, unseen)
    return state.scored_remoteness


@inlined
def _under_mixture(state: State, unseen: int) -> float:
    """The geometric mean of three views, held down where a component vouches. Sets `is_familiar` too."""
    state.is_familiar = False
    measure_components(state, state.n_components)
    measure_cells(state)
    by_cells = _reach_over_cells(state.cell_distance, state.cell_mass, state.n_cells) / state.cell_unit
    reach = math.sqrt((_reach_over_components(state, NEAR_MASS) + unseen) * (by_cells + unseen))
    # A third view is the nearest cell alone. It may speak for the sample only as far as it is trusted.
    cell = nearest_cell(state)
    alone = state.cell_distance[cell] / state.cell_unit + CELL_WIDTH * state.n_observed + unseen
    owner = state.cell_component[cell]
    doubted = reach if owner == NONE else min(reach, alone * state.component_doubt[owner] / FAMILIAR_DOUBT)
    reach = np.cbrt(reach * reach * max(alone, doubted))
    # The cells' metric may be blunt in some direction, and must not hide what the components see there.
    reach = max(reach, _reach_over_components(state, CLOSE_MASS) - state.n_observed)
    # It nears its bound slowly, so that of two small clusters the farther still ranks higher.
    rarity = RARITY * reach / (RARITY + reach)
    for k in range(state.n_components):
        distance, doubt = state.component_distance[k] + unseen, state.component_doubt[k]
        reach = min(reach, (distance + rarity) * doubt)
        state.is_familiar |= (distance < state.novel_gate) & (doubt < FAMILIAR_DOUBT)
    return reach


@subroutine
def _reach_over_components(state: State, share: float) -> float:
    """The mean distance to the nearest `share` of the mass of the components."""
    distance, mass = state.component_distance, state.component_mass
    wanted, total, radius = share, 0.0, -1.0
    while wanted > 0:
        nearest, found = math.inf, 0.0
        for k in range(state.n_components):
            if radius < distance[k] <= nearest and mass[k] > 0:
                found = mass[k] + (found if distance[k] == nearest else 0.0)
                nearest = distance[k]
        if found == 0:
            break
        total += min(found, wanted) * nearest
        wanted, radius = wanted - found, nearest
    return total / share


@subroutine
def _reach_over_cells(distance: np.ndarray, mass: np.ndarray, c: int) -> float:
    """The same for NEAR_MASS of the first c cells, which are too many to take in order.

    For any radius r it is at least r − Σ mass (r − distance)₊ / NEAR_MASS, and equal at the right one.
    """
    low, high = np.int32(0x7FFFFFFF), np.int32(0)
    for cell in range(c):
        low, high = min(low, bits(distance[cell])), max(high, bits(distance[cell]))
    for _ in range(RADIUS_STEPS):
        middle = np.int32(low + (high - low) // 2)
        radius, within = from_bits(middle), np.float32(0)
        for cell in range(c):
            held = mass[cell]
            within += held if distance[cell] <= radius else np.float32(0)
        low, high = (middle, high) if within < NEAR_MASS else (low, middle)
    radius, short = from_bits(low), np.float32(0)
    for cell in range(c):
        short += mass[cell] * max(radius - distance[cell], np.float32(0))
    return max(0.0, radius - short / NEAR_MASS)


@kernel
def reach_of_cells(distances: np.ndarray, mass: np.ndarray, reach: np.ndarray) -> None:
    """Fill `reach` with each cell's own, from the float32 `distances` (c, c) between them."""
    for cell in range(len(mass)):
        reach[cell] = _reach_over_cells(distances[cell], mass, len(mass))


@subroutine
def as_score(state: State, remoteness: float) -> float:
    """Into [0, 1), so slowly that any two distances still differ."""
    return 1 - 1 / (1 + math.log1p(remoteness / state.score_unit)) ** 2 if remoteness > 0 else 0.0


@subroutine
def is_recorded(state: State, density: int) -> bool:
    if state.watched >> density & 1:
        return state.n_samples >= FIRST_RECORDED
    if density != MIXTURE or state.n_samples < FIRST_RECORDED:
        return False
    return state.n_samples % min(1 + state.n_samples // THINNING_SAMPLES, THINNEST) == 0


@subroutine
def record(state: State, density: int, remoteness: float) -> None:
    level = math.asinh(math.log(remoteness / state.d + 1e-300) * math.sqrt(state.d / 2))
    position = (level - LOWEST_LEVEL) / (HIGHEST_LEVEL - LOWEST_LEVEL) * SCORE_BINS
    slot = int(min(max(position, 0.0), SCORE_BINS - 1.0))
    state.scores_recent[density, slot] += 1
    state.scores_recent[FAMILIAR, slot] += state.is_familiar and density == MIXTURE


def bin_edges(d: int) -> np.ndarray:
    """The log remoteness at the edges of the bins that `record` fills."""
    return np.sinh(np.linspace(LOWEST_LEVEL, HIGHEST_LEVEL, SCORE_BINS + 1)) / math.sqrt(d / 2) + math.log(d)
