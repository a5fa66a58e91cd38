"""All that can be done with one sample, as one function, so that it is compiled only once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from evostream.anomaly import record, scoring
from evostream.anomaly.record import INDEPENDENT, MIXTURE, N_RECORDS, SINGLE, STRICT
from evostream.anomaly.whole import measure_whole
from evostream.binding import doubles_at
from evostream.cluster.density import FARTHEST, measure_components
from evostream.compiling import inlined, subroutine
from evostream.core.categories import rarity, sketch
from evostream.core.placing import measure_cells
from evostream.core.subspace import project
from evostream.engine import learning
from evostream.engine.state import State
from evostream.limits import MAX_MAGNITUDE
from evostream.packing import NONE

# What a step may be asked for, as bits. RECORD says that a detector is learning. The density is above them.
PREDICT, SCORE, LOG_DENSITY, LEARN, RECORD, DENSITY_UNIT = 1, 2, 4, 8, 16, 32
# What a step returns. The last two have done nothing: a value is too large, or upkeep must come first.
DONE, UPKEEP_DUE, REFUSED, OVERDUE = 0, 1, -2, -3
# The bits of `state.known`.
TAKEN, TO_CELLS, TO_COMPONENTS, REMOTENESS = 1, 2, 4, 8


def step(state: State, start: Any, length: int, jobs: int, weight: float, time: float) -> int:
    """Leave the answers in the state, then learn. NaN is a missing value, and as a time, no stamp.

    The row is `length` doubles from the address `start`.
    """
    values = doubles_at(start, length)
    summary, density, asked = state.summary, state.density, jobs // DENSITY_UNIT
    if not (_is_at_hand(state, values) or _take(state, values)):
        return REFUSED
    learns = jobs & LEARN != 0 and weight > 0 and summary.n_observed > 0
    if learns and learning.is_upkeep_due(state):
        return OVERDUE
    recorded = 0
    for each in range(INDEPENDENT + 1 if learns else 0):
        is_own = (each == asked or (each == MIXTURE and asked == STRICT)) and jobs & RECORD != 0
        recorded |= record.is_recorded(state.clock.n_samples, each, is_own) << each
    recorded |= (recorded & 1 << MIXTURE != 0) << STRICT  # which comes at no cost
    scored = recorded | (jobs & (SCORE | LOG_DENSITY) != 0) << asked
    by_mixture = scored & (1 << MIXTURE | 1 << STRICT) != 0

    if (learns or by_mixture) and not state.known & TO_CELLS:
        measure_cells(summary)
        state.known |= TO_CELLS
    opens = learns and learning.opens_cell(state)
    chooses = jobs & PREDICT != 0 and len(state.tracks.id) > 1
    is_sorted = learns and (opens or learning.any_moving(state))
    if (chooses or is_sorted or by_mixture) and not state.known & TO_COMPONENTS:
        measure_components(density, summary.point, summary.n_observed)
        state.known |= TO_COMPONENTS

    if jobs & PREDICT:
        cluster = density.cluster[density.best] if chooses and density.best != NONE else 0
        state.label = state.tracks.id[cluster] if len(state.tracks.id) else NONE
    is_left_out = False
    for each in range(N_RECORDS if scored else 0):
        if scored & 1 << each:
            remoteness, log_density = _judge(state, each, jobs & LOG_DENSITY != 0)
            if each == asked:
                state.remoteness, state.log_density = remoteness, log_density
                state.score = scoring.as_score(
                    remoteness, summary.gates.opening + _off_subspace(state), state.clock.n_samples
                )
            if each == MIXTURE and recorded & 1 << each:
                is_left_out = record.continues_event(state.record, state.is_familiar != 0)
            if recorded & 1 << each and not (is_left_out and each in (MIXTURE, STRICT)):
                is_familiar = each == MIXTURE and (state.is_familiar != 0 or _is_amid(state, remoteness))
                record.add_to_record(
                    state.record, each, remoteness, len(summary.point) + _off_subspace(state), is_familiar
                )
    if not learns:
        return DONE
    state.known = 0
    learning.learn(state, weight, time, opens, is_sorted)
    return UPKEEP_DUE if learning.is_upkeep_due(state) else DONE


@subroutine
def _is_at_hand(state: State, values: np.ndarray) -> bool:
    row = state.row
    is_same = state.known != 0 and len(values) == len(row)
    for j in range(len(row) if is_same else 0):
        is_same &= values[j] == row[j]
    return is_same


@inlined
def _take(state: State, values: np.ndarray) -> bool:
    """Make it the sample at hand and find its coordinates, if it is acceptable."""
    row, point, n_columns, is_excessive = state.row, state.summary.point, len(state.rarities), False
    state.known = 0
    if len(values) != len(row):
        return False
    for j in range(len(row)):
        row[j] = values[j]
        is_excessive |= abs(values[j]) > MAX_MAGNITUDE
    x, first = row[n_columns:], len(point) - (len(state.subspace.basis) or len(row) - n_columns)
    if n_columns:
        sketch(row[:n_columns], point[:first])
    if len(state.scaled):
        state.off_subspace = project(state.subspace, x, state.scaled, point[first:])
    else:
        own = point[first:]
        for j in range(len(x)):
            own[j] = x[j]
    observed = 0
    for j in range(len(point)):
        observed += point[j] == point[j]
    state.summary.n_observed, state.known = observed, 0 if is_excessive else TAKEN
    return not is_excessive


@subroutine
def _off_subspace(state: State) -> int:
    """The number of directions that the coordinates leave out."""
    return len(state.scaled) - len(state.subspace.basis)


@inlined
def _judge(state: State, density: int, needs_density: bool) -> tuple[float, float]:
    """The remoteness and the log density, over the features that the sample and the model both have.

    With no such feature they are 0 and NaN, which is below nothing.
    """
    summary, rarities = state.summary, state.rarities
    if summary.n_observed == 0 or len(state.density.fits) == 0:
        return 0.0, math.nan
    if density in (MIXTURE, STRICT):
        if not state.known & REMOTENESS:
            found = scoring.mixture_remoteness(summary, state.density, state.trust)
            state.strict_remoteness, state.mixture_remoteness, state.is_familiar = found
            state.known |= REMOTENESS
        remoteness = state.off_subspace + (
            state.strict_remoteness if density == STRICT else state.mixture_remoteness
        )
        log_density = _mixture_log_density(state) if needs_density else math.nan
    else:
        remoteness, log_density = _by_whole(state, density == SINGLE)
    for column in range(len(rarities)):
        rarities[column] = rarity(state.vocabulary, column, state.row[column], state.trust.sample_weight)
        remoteness = min(remoteness + (remoteness + len(summary.point)) * (rarities[column] - 1), FARTHEST)
        log_density -= math.log(rarities[column])
    return remoteness, log_density


@inlined
def _is_amid(state: State, remoteness: float) -> bool:
    """Whether one Gaussian for the whole stream explains the sample. That matters only for a remote one."""
    gate = state.summary.gates.opening + _off_subspace(state)
    return remoteness > 2 * gate and _by_whole(state, True)[0] < gate


@inlined
def _by_whole(state: State, is_correlated: bool) -> tuple[float, float]:
    clock, x, sharpness = state.clock, state.row[len(state.rarities) :], state.summary.metric.sharpness
    stand_in = state.subspace.sharpness if len(state.scaled) else sharpness[len(sharpness) - len(x) :]
    return measure_whole(
        state.whole, x, is_correlated, stand_in, 2.0 ** ((clock.epoch - clock.now) / clock.half_life)
    )


@subroutine
def _mixture_log_density(state: State) -> float:
    fits, point, sharpness = state.density.fits, state.summary.point, state.summary.metric.sharpness
    best, total, modelled = -math.inf, 0.0, 0
    for k in range(len(fits)):
        best = max(best, fits[k])
    for k in range(len(fits)):
        total += math.exp(fits[k] - best)
    for j in range(len(point)):
        modelled += sharpness[j] > 0 and point[j] == point[j]
    if len(state.scaled):
        # The Gaussian outside the subspace, and the way from scaled features back to the user's units.
        best -= (
            state.off_subspace + _off_subspace(state) * math.log(2 * math.pi * state.subspace.rest_variance)
        ) / 2
        for each in state.subspace.sharpness:
            best += math.log(each) if each > 0 else 0.0
    return best + math.log(total) - modelled * math.log(2 * math.pi) / 2 if modelled else math.nan
