"""All that can be done with one sample, as one function, so that it is compiled only once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from evostream.anomaly import alarms, histograms, scoring
from evostream.anomaly.histograms import INDEPENDENT, MIXTURE, N_HISTOGRAMS, SINGLE, STRICT
from evostream.anomaly.single import measure_single
from evostream.anomaly.verdicts import is_cleared, weigh_verdicts
from evostream.binding import doubles_at
from evostream.cluster.density import FARTHEST, measure_components
from evostream.compiling import inlined, subroutine
from evostream.core.categories import RARE_SHARE, rarity, sketch
from evostream.core.metric import WIDE
from evostream.core.placing import measure_cells, whiten_point
from evostream.core.repeats import uniform
from evostream.core.skew import to_working
from evostream.core.subspace import project
from evostream.engine import learning
from evostream.engine.state import State
from evostream.limits import MAX_MAGNITUDE
from evostream.packing import NONE

# What a step may be asked for, as bits, with the density above them. RECORD says that a detector is learning,
# ABSTAIN that a label may be NONE, and LOCATE that the label is to be the sample's cell.
PREDICT, SCORE, LOG_DENSITY, LEARN, RECORD, THRESHOLD, ABSTAIN, LOCATE, DENSITY_UNIT = (
    2**bit for bit in range(9)
)
# What a step returns. The last two have done nothing: a value is too large, or upkeep must come first.
DONE, UPKEEP_DUE, REFUSED, OVERDUE = 0, 1, -2, -3
# The bits of `state.known`.
TAKEN, TO_CELLS, TO_COMPONENTS, REMOTENESS = 1, 2, 4, 8


def step(
    state: State,
    start: Any,
    length: int,
    jobs: int,
    weight: float,
    time: float,
    rate: float,
    contamination: float,
) -> int:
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
    recorded, draw = 0, uniform(~state.clock.n_samples)
    for each in range(INDEPENDENT + 1 if learns else 0):
        is_own = (each == asked or (each == MIXTURE and asked == STRICT)) and jobs & RECORD != 0
        recorded |= histograms.is_recorded(state.clock.n_samples, each, is_own, draw) << each
    recorded |= (recorded & 1 << MIXTURE != 0) << STRICT  # which comes at no cost
    scored = recorded | (jobs & (SCORE | LOG_DENSITY) != 0) << asked
    by_mixture = scored & (1 << MIXTURE | 1 << STRICT) != 0

    if (learns or by_mixture or jobs & LOCATE) and not state.known & TO_CELLS:
        measure_cells(summary)
        state.known |= TO_CELLS
    opens = learns and learning.opens_cell(state)
    chooses = jobs & PREDICT != 0 and len(state.tracks.id) > (0 if jobs & ABSTAIN else 1)
    is_sorted = learns and (opens or learning.any_moving(state))
    if (chooses or is_sorted or by_mixture) and not state.known & TO_COMPONENTS:
        measure_components(density, summary.point, summary.n_observed)
        state.known |= TO_COMPONENTS

    if jobs & PREDICT:
        cluster = density.cluster[density.best] if chooses and density.best != NONE else 0
        state.label = state.tracks.id[cluster] if len(state.tracks.id) else NONE
        if chooses and jobs & ABSTAIN and not _is_explained(state):
            state.label = NONE
    if jobs & LOCATE:
        whiten_point(summary, summary.nearest)
        state.label = summary.nearest if summary.distances[summary.nearest] < summary.gates.opening else NONE
    is_left_out = False
    d = len(summary.point) + _off_subspace(state)
    for each in range(N_HISTOGRAMS if scored else 0):
        if scored & 1 << each:
            ranked, remoteness, log_density = _judge(state, each, jobs & LOG_DENSITY != 0)
            if each == asked:
                state.remoteness, state.log_density = remoteness, log_density
                state.score = scoring.as_score(
                    ranked, summary.gates.opening + _off_subspace(state), state.clock.n_samples
                )
            if each == MIXTURE and recorded & 1 << each:
                # A row like a confirmed anomaly says nothing of how remote normal ones are.
                is_left_out = histograms.continues_event(state.histograms, state.is_familiar != 0)
                is_left_out |= state.alarm_factor > WIDE
            if recorded & 1 << each and not (is_left_out and each in (MIXTURE, STRICT)):
                slot = histograms.bin_of(math.log(remoteness + 1e-300), d)
                state.histograms.recent[each, slot] += 1
                if each == MIXTURE and (state.is_familiar or _is_amid(state, remoteness)):
                    state.histograms.recent[histograms.FAMILIAR, slot] += 1
    wanted, at_hand = (
        (asked, rate, contamination),
        (state.threshold_density, state.threshold_rate, state.threshold_contamination),
    )
    if jobs & THRESHOLD and wanted != at_hand:
        state.threshold = alarms.threshold(state.histograms, asked, rate, contamination, d)
        state.threshold_density, state.threshold_rate, state.threshold_contamination = wanted
    if not learns:
        return DONE
    state.known = 0
    learning.learn(state, weight, time, opens, is_sorted)
    if histograms.settle(state.histograms, state.clock.n_samples):
        state.threshold_rate = 0.0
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
    if state.summary.cells.raw_mean.size:
        for j in range(len(x)):
            state.working[j] = to_working(x[j], state.skew.origin[j], state.skew.width[j])
        x = state.working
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


@subroutine
def _is_explained(state: State) -> bool:
    """Whether a component of some cluster could have given the sample."""
    density, summary, found = state.density, state.summary, False
    for k in range(len(density.cluster)):
        distance = density.distances[k] + len(summary.point) - summary.n_observed
        found |= (density.cluster[k] != NONE) & (distance < summary.gates.novel)
    return found and summary.n_observed > 0 and not learning.is_off_subspace(state)


@inlined
def _judge(state: State, density: int, needs_density: bool) -> tuple[float, float, float]:
    """The remoteness for ranking and for alarms, and the log density, over the features that the sample and
    the model both have. With no such feature they are 0 and NaN, which is below nothing.
    """
    summary, rarities = state.summary, state.rarities
    if summary.n_observed == 0 or len(state.density.fits) == 0:
        state.rank_factor = state.alarm_factor = 1.0
        return 0.0, 0.0, math.nan
    if density in (MIXTURE, STRICT):
        if not state.known & REMOTENESS:
            _judge_by_mixture(state)
            state.known |= REMOTENESS
        ranked = state.strict_ranked_remoteness if density == STRICT else state.ranked_remoteness
        remoteness = state.strict_remoteness if density == STRICT else state.mixture_remoteness
        log_density = _mixture_log_density(state) if needs_density else math.nan
    else:
        remoteness, log_density = _by_single(state, density == SINGLE)
        ranked = remoteness
    for column in range(len(rarities)):
        rarities[column] = rare = rarity(
            state.vocabulary, column, state.row[column], state.trust.sample_weight
        )
        if rare > 1 and is_cleared(state.verdicts, column, state.row[column]):
            rarities[column] = 1.0
        elif rare > 1:
            # A rare value is at least as remote as the numbers are that seldom, however wild those get.
            d, log_density = len(summary.point), log_density - math.log(rare)
            level = alarms.threshold(
                state.histograms, density, RARE_SHARE / rare, 0.0, d + _off_subspace(state)
            )
            level = level + 1 if level < math.inf else 0.0
            raised = min(max((remoteness + d) * rare - d, level), FARTHEST)
            rarities[column], ranked, remoteness = (
                (raised + d) / (remoteness + d),
                max(ranked, raised),
                raised,
            )
    return ranked, remoteness, log_density


@inlined
def _judge_by_mixture(state: State) -> None:
    summary, density, trust, x = state.summary, state.density, state.trust, state.row[len(state.rarities) :]
    d, n_off, largest = len(summary.point), _off_subspace(state), 0.0
    for z in state.scaled:
        largest = max(largest, z * z)
    if not n_off:
        largest = scoring.largest_square(summary.point, density, trust)
    (by_cells, by_components), (breadth, tail) = (
        scoring.reaches(summary, density, trust),
        scoring.surprise(x, trust),
    )
    ratio = scoring.joint_ratio(summary, trust, by_cells, by_components, n_off > 0) * tail
    strict = scoring.combined(ratio, breadth, largest, max(len(x), 1), d)
    if not n_off:  # a tight clump is near its own cell, which must not hide how far it is from all else
        strict = max(strict, by_components - d)
    ranked, remoteness, state.is_familiar = scoring.vouched(strict, summary, density, trust)
    for_rank = for_alarm = 1.0
    if len(state.verdicts.votes):
        whiten_point(summary, summary.nearest)
        for_rank, for_alarm, to_cleared = weigh_verdicts(state.verdicts, summary, trust.cell_unit, by_cells)
        # Cleared rows vouch for no sample that lies far beyond them.
        least = min(1.0, to_cleared / remoteness)
        for_rank, for_alarm = max(for_rank, least), max(for_alarm, least)
    state.rank_factor, state.alarm_factor = for_rank, for_alarm
    widening = (d + n_off) / d * (1 + state.off_subspace / n_off) / 2 if n_off else 1.0
    for_rank, for_alarm = min(for_rank * widening, FARTHEST), min(for_alarm * widening, FARTHEST)
    state.ranked_remoteness, state.mixture_remoteness = ranked * for_rank, remoteness * for_alarm
    state.strict_ranked_remoteness, state.strict_remoteness = strict * for_rank, strict * for_alarm


@inlined
def _is_amid(state: State, remoteness: float) -> bool:
    """Whether one Gaussian for the whole stream explains the sample. That matters only for a remote one."""
    gate = state.summary.gates.opening + _off_subspace(state)
    return remoteness > 2 * gate and _by_single(state, True)[0] < gate


@inlined
def _by_single(state: State, is_correlated: bool) -> tuple[float, float]:
    clock, x, inverse_scale = (
        state.clock,
        state.row[len(state.rarities) :],
        state.summary.metric.inverse_scale,
    )
    stand_in = (
        state.subspace.inverse_scale if len(state.scaled) else inverse_scale[len(inverse_scale) - len(x) :]
    )
    return measure_single(
        state.single, x, is_correlated, stand_in, 2.0 ** ((clock.epoch - clock.now) / clock.half_life)
    )


@subroutine
def _mixture_log_density(state: State) -> float:
    fits, point, inverse_scale = state.density.fits, state.summary.point, state.summary.metric.inverse_scale
    best, total, modelled = -math.inf, 0.0, 0
    for k in range(len(fits)):
        best = max(best, fits[k])
    for k in range(len(fits)):
        total += math.exp(fits[k] - best)
    for j in range(len(point)):
        modelled += inverse_scale[j] > 0 and point[j] == point[j]
    if len(state.scaled):
        # The Gaussian outside the subspace, and the way from scaled features back to the user's units.
        best -= (
            state.off_subspace + _off_subspace(state) * math.log(2 * math.pi * state.subspace.rest_variance)
        ) / 2
        for each in state.subspace.inverse_scale:
            best += math.log(each) if each > 0 else 0.0
    x, origin, width = state.row[len(state.rarities) :], state.skew.origin, state.skew.width
    for j in range(len(x)):  # the way from a curved scale back to the user's units
        best -= math.log(math.hypot(x[j] - origin[j], width[j])) if width[j] and x[j] == x[j] else 0.0
    return best + math.log(total) - modelled * math.log(2 * math.pi) / 2 if modelled else math.nan
