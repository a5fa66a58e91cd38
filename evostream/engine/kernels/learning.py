"""Learning `state.sample`."""

from __future__ import annotations

import math

from evostream.compiling import inlined, subroutine
from evostream.engine.kernels import cells, tracking
from evostream.engine.kernels.mixture import measure_components
from evostream.engine.kernels.state import NONE, State

# Until this share of the cells is in use, each new value gets a cell: detail costs nothing yet.
FREELY_FILLED = 0.75
# A sample this near a cell repeats it, but for rounding.
REPEAT_DISTANCE = 1e-9
# New weights grow so that old ones need not decay. After this many half-lives without a pass, little of
# what the last one saw is left, so all weights are rescaled and a pass is due.
STALE_HALF_LIVES = 8.0
# A pass is brought forward once this many more samples than usual have fitted no cluster. "Usual" is
# twice the recent rate and a little more, so that steady outliers never add up.
SURPRISING_SAMPLES = 10.0
NOVEL_ALLOWANCE = 0.002
# How often the clusters are checked for silence.
SILENCE_CHECK = 256


@inlined
def learn(state: State, weight: float, time: float) -> bool:
    """Return whether upkeep is due. A `time` of NaN means that samples are the clock."""
    state.n_samples += 1
    stored = weight
    if state.half_life < math.inf:
        stored *= _growth(state, time if time == time else float(state.n_samples))
    if stored > 0:
        is_repeat = cells.survey_features(state, stored)
        state.run_weight = state.run_weight + weight if is_repeat else weight
        if state.watched >> 1:
            cells.add_to_moments(state, state.whole_mean, state.whole_observed, state.whole_scatter, stored)
        _place_sample(state, stored, weight, is_repeat)
    if state.adapts and state.n_samples % SILENCE_CHECK == 0 and tracking.any_silent(state):
        _hasten(state)
    return state.n_samples >= min(state.due, state.settling_due) or state.n_cells == state.capacity


@inlined
def _place_sample(state: State, weight: float, given: float, is_repeat: bool) -> None:
    """`weight` is what is stored for a sample that was `given` that weight."""
    copies = (state.run_weight - given) * (weight / given)
    cell, cluster, component, opens = 0, NONE, NONE, True
    cells.measure_cells(state)
    if state.n_cells:
        cell = cells.nearest_cell(state)
        cluster, component = state.cell_cluster[cell], state.cell_component[cell]
        # A spike would seem near to any sample that lacks the spiked feature, and so grow into a cluster.
        is_in_doubt = cluster == NONE and state.n_observed < state.d
        is_spare = state.n_cells < FREELY_FILLED * state.capacity
        gate = REPEAT_DISTANCE if is_spare or is_in_doubt else state.cell_gate[cell]
        opens = state.cell_distance[cell] > gate
        if state.cell_distance[cell] <= REPEAT_DISTANCE:
            copies = state.cell_weight[cell]
    if state.n_clustered and (opens or state.n_moving):
        component = measure_components(state, state.n_clustered)
        distance = state.component_distance[component] + state.d - state.n_observed
        cluster = state.component_cluster[component] if distance < state.stray_gate else NONE
        component = component if distance < state.novel_gate else NONE
    if opens:
        cell = cells.open_cell(state, cell)
        state.cell_cluster[cell], state.cell_component[cell] = cluster, component
    cells.add_to_cell(state, cell, weight)
    state.cell_repeats[cell] += given * (2 * copies + weight)

    is_novel = component == NONE or cluster == NONE
    state.n_novel += is_novel
    state.surprise = max(0.0, state.surprise + is_novel - 2 * state.novel_rate - NOVEL_ALLOWANCE)
    if state.surprise > SURPRISING_SAMPLES:
        _hasten(state)
    if state.adapts and cluster != NONE:
        if state.cluster_motion[cluster] == tracking.MOVING:
            tracking.follow(state, cluster)
        elif is_novel:
            return
        elif not is_repeat and tracking.watch(state, cluster):
            state.cluster_motion[cluster] = tracking.DISTURBED
            _hasten(state)
        state.cluster_heard[cluster] = state.n_samples


@subroutine
def _hasten(state: State) -> None:
    state.due = min(state.due, state.earliest)


@inlined
def _growth(state: State, time: float) -> float:
    """The factor on the weight of a sample from that time. A late one counts as if it had decayed."""
    if state.n_samples == 1:
        state.now = state.epoch = time
    state.now = max(state.now, time)
    if state.now - state.epoch > STALE_HALF_LIVES * state.half_life:
        rescale(state)
        _hasten(state)
    return 2.0 ** ((time - state.epoch) / state.half_life)


@subroutine
def rescale(state: State) -> None:
    """Apply the decay since `epoch`, after which the stored weights are the true ones."""
    kept = 2.0 ** ((state.epoch - state.now) / state.half_life)
    state.epoch = state.now
    d, rows = state.d, state.n_rows
    for cell in range(state.n_cells):
        state.cell_weight[cell] *= kept
        state.cell_squares[cell] *= kept * kept
        state.cell_repeats[cell] *= kept
        state.cell_arrival_scatter[cell] *= kept
        for j in range(d):
            state.cell_observed[cell, j] *= kept
            state.cell_trend[cell, j] *= kept
        for row in range(rows):
            for j in range(d):
                state.cell_scatter[cell, row, j] *= kept
    for j in range(d):
        state.feature_lead[j] *= kept
        state.feature_votes[j] *= kept
        state.whole_observed[j] *= kept
        for row in range(rows):
            state.whole_scatter[row, j] *= kept
