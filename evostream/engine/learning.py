"""Learning the sample that `step` has measured."""

from __future__ import annotations

import math

import numpy as np

from evostream.anomaly.single import add_to_moments
from evostream.cluster import dormancy, following
from evostream.cluster.schedule import hasten, note_sample
from evostream.cluster.tracks import DISTURBED, MOVING
from evostream.cluster.wandering import WANDERING_EXCESS, add_to_path
from evostream.compiling import inlined, subroutine
from evostream.core import placing
from evostream.core.categories import count_values
from evostream.core.clock import UNDECIDED, believed
from evostream.core.marginals import add_to_marginals
from evostream.core.repeats import count_copies, fingerprint, uniform
from evostream.engine.state import State
from evostream.packing import NONE

# After this many half-lives without a pass, little of what the last one saw is left, so all weights are
# rescaled and a pass is due.
STALE_HALF_LIVES = 8.0
# A sample this many times farther from the subspace than is usual gets a cell, so that it can turn toward it.
OFF_SUBSPACE = 2.0
# How often the clusters are checked for silence.
SILENCE_CHECK = 256


@subroutine
def is_upkeep_due(state: State) -> bool:
    n_cells, is_time = state.summary.n_cells, state.clock.n_samples >= state.schedule.due
    return n_cells > 0 and (
        is_time or state.clock.verdict != UNDECIDED or n_cells == len(state.summary.distances)
    )


@subroutine
def opens_cell(state: State) -> bool:
    summary = state.summary
    # A spike would seem near to any sample that lacks the spiked feature, and so grow into a cluster.
    is_in_doubt = summary.cells.cluster[summary.nearest] == NONE and summary.n_observed < len(summary.point)
    return is_off_subspace(state) or placing.needs_cell(summary, is_in_doubt)


@subroutine
def is_off_subspace(state: State) -> bool:
    return state.off_subspace > OFF_SUBSPACE * len(state.scaled)


@subroutine
def any_moving(state: State) -> bool:
    found = False
    for motion in state.tracks.motion:
        found |= motion == MOVING
    return found


@inlined
def learn(state: State, given: float, time: float, opens: bool, is_sorted: bool) -> None:
    """With `is_sorted` the components have measured the sample, and say whose it is. Else its cell does."""
    clock, summary, density, cells = state.clock, state.summary, state.density, state.summary.cells
    clock.n_samples += 1
    weight = given
    if clock.half_life < math.inf:
        weight *= _growth(state, time if time == time else float(clock.n_samples), given)
    if weight == 0:
        return
    codes, x = state.row[: len(state.rarities)], state.row[len(state.rarities) :]
    mark, draw, single = fingerprint(state.row), uniform(clock.n_samples), state.single
    is_repeat, clock.last_fingerprint = mark == clock.last_fingerprint and clock.n_samples > 1, mark
    add_to_moments(single.observed, single.mean, single.scatter, single, x, weight)
    if not is_repeat:
        add_to_marginals(state.marginals, x, draw)
        add_to_path(state.path, summary.point, summary.metric.inverse_scale)

    cell = summary.nearest
    if summary.n_observed < len(summary.point) and not opens:
        cell = placing.drawn_cell(summary, uniform(clock.n_samples << 24))
    cluster, component = cells.cluster[cell], cells.component[cell]
    if is_sorted and density.best != NONE:
        distance = density.distances[density.best] + len(summary.point) - summary.n_observed
        cluster = density.cluster[density.best] if distance < summary.gates.stray else NONE
        component = density.best if distance < summary.gates.novel else NONE
    if opens:
        cell = placing.open_cell(summary)
        cells.cluster[cell], cells.component[cell] = cluster, component
    if cells.raw_mean.size:
        # The counts of the features are those of the working moments, which are yet to take the sample.
        observed = cells.wide_observed[cell] if len(state.scaled) else cells.observed[cell]
        observed, before = observed[len(observed) - len(x) :], single.inverse_scale
        for j in range(len(x)):
            before[j] = observed[j]
        add_to_moments(before, cells.raw_mean[cell], cells.raw_scatter[cell], single, x, weight)
        x = state.working
    placing.add_to_cell(summary, cell, weight, clock.n_samples)
    if len(state.scaled):
        add_to_moments(
            cells.wide_observed[cell], cells.wide_mean[cell], cells.wide_scatter[cell], single, x, weight
        )
    if len(codes):
        count_values(state.vocabulary, cells.counts, cell, codes, weight)
    count_copies(cells, cell, mark, given, weight / cells.weight[cell], draw)

    is_novel = component == NONE or cluster == NONE
    note_sample(state.schedule, is_novel)
    if state.adapts:
        _adapt(state, cluster, is_novel, is_repeat)


@inlined
def _adapt(state: State, cluster: int, is_novel: bool, is_repeat: bool) -> None:
    tracks, now, is_news = state.tracks, state.clock.n_samples, False
    if cluster != NONE and tracks.motion[cluster] == MOVING:
        if not is_repeat:
            following.follow(tracks, cluster, state.summary, state.density, state.marginals, state.skew, now)
            tracks.last_seen[cluster] = now
    elif not is_novel:
        if tracks.is_dormant[cluster]:
            is_news = dormancy.visit(tracks, cluster, now)
        elif not is_repeat and state.path.excess < WANDERING_EXCESS:
            is_news = following.watch(tracks, cluster, state.summary.point)
            tracks.motion[cluster] = DISTURBED if is_news else tracks.motion[cluster]
        tracks.last_seen[cluster] = now
    for each in range(len(tracks.id) if now % SILENCE_CHECK == 0 else 0):
        is_news |= not tracks.is_dormant[each] and dormancy.has_stopped(tracks, each, now)
    if is_news:
        hasten(state.schedule)


@inlined
def _growth(state: State, stamp: float, given: float) -> float:
    """The factor on the weight of a sample with that stamp. A late one counts as if it had decayed."""
    clock = state.clock
    time = believed(clock, stamp, given)
    if time != stamp and clock.verdict == UNDECIDED:
        for j in range(len(state.row)):
            state.suspect_row[j] = state.row[j]
    if clock.now - clock.epoch > STALE_HALF_LIVES * clock.half_life:
        _rescale(state, 2.0 ** ((clock.epoch - clock.now) / clock.half_life))
        clock.epoch = clock.now
        hasten(state.schedule)
    return 2.0 ** ((time - clock.epoch) / clock.half_life)


@subroutine
def _rescale(state: State, kept: float) -> None:
    """`Cells.decayed`, in place, for all that has a weight."""
    cells, single, vocabulary = state.summary.cells, state.single, state.vocabulary
    _scale(cells.squares, kept * kept)
    for values in (
        cells.weight,
        cells.arrival_scatter,
        single.observed,
    ):
        _scale(values, kept)
    for values in (
        cells.observed,
        cells.trend,
        cells.wide_observed,
        single.scatter,
        vocabulary.weight,
        vocabulary.claim,
    ):
        _scale(values.reshape(-1), kept)
    for values in (cells.scatter, cells.wide_scatter, cells.raw_scatter, cells.counts):
        _scale(values.reshape(-1), kept)


@subroutine
def _scale(values: np.ndarray, factor: float) -> None:
    for index in range(len(values)):
        values[index] *= factor
