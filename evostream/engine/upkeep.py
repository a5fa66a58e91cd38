"""What happens between samples: freeing cells, and passes. Each makes a new state, and changes no other."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evostream.adaptation import identity, movement
from evostream.adaptation.identity import Event
from evostream.adaptation.tracks import MOVING, Tracks
from evostream.detection.trust import weigh
from evostream.detection.whole import Whole
from evostream.engine.settings import Settings
from evostream.engine.state import State
from evostream.gaussian import matrices
from evostream.structure.regrouping import Structure, find_structure
from evostream.summary.cells import Cells
from evostream.summary.compression import compress
from evostream.summary.evidence import as_evidence
from evostream.summary.metric import Metric, Scales, refit
from evostream.summary.summary import Summary

# A cell is dropped when it has decayed to this weight, and to this share of the heaviest.
NEGLIGIBLE_WEIGHT = 1e-4
# Between passes the metric is fitted again only if the stream has grown by this factor.
METRIC_LIFETIME = 2.5


class Regrouped(NamedTuple):
    """The outcome of a pass, under the clusters' lasting ids."""

    found: Structure
    cells: Cells
    clusters: Cells
    tracks: Tracks
    next_id: int
    events: list[Event]


def upkept(state: State, settings: Settings) -> tuple[State, list[Event]]:
    """With cells freed if all are in use, a pass run if one is due, and the alarms renewed."""
    events: list[Event] = []
    if state.n_samples >= state.schedule.due:
        state, cells = with_true_weights(state)
        cells = movement.forget(cells, state.tracks, state.n_samples) if state.adapts else cells
        state, events = after_pass(state, cells, settings)
    elif state.summary.n_cells == state.summary.capacity:
        state, cells = with_true_weights(state)
        metric = state.summary.metric
        if state.n_samples > METRIC_LIFETIME * state.schedule.passed_at:
            metric = refit(cells, state.survey, state.n_samples, metric)[0]
        cells = compress(cells, metric) if cells.size == settings.max_cells else cells
        state = state.replace(summary=Summary.of(cells, metric, settings.max_cells), whole=Whole.of(cells))
    return state.replace(record=state.record.settle(state.n_samples)), events


def with_true_weights(state: State, negligible: float = NEGLIGIBLE_WEIGHT) -> tuple[State, Cells]:
    """The cells that still count once the decay is applied, and the state to which they belong."""
    cells, kept = state.summary.in_use(), state.clock.decay()
    if kept != 1:
        cells = cells.decayed(kept)
        state = state.replace(
            clock=state.clock.replace(epoch=state.clock.now), survey=state.survey.decayed(kept)
        )
    return state, cells.select(cells.weight > negligible * min(1.0, cells.weight.max()))


def after_pass(state: State, cells: Cells, settings: Settings) -> tuple[State, list[Event]]:
    """The state that has these cells, with their clusters found anew."""
    now = state.n_samples
    metric, scales = refit(cells, state.survey, now, state.summary.metric)
    while cells.size >= settings.max_cells:
        cells = compress(cells, metric)
    new = _regrouped(cells, metric, scales, state.tracks, state.next_id, now, settings)
    tracks, events = new.tracks, new.events
    if state.adapts:
        tracks, carried = movement.set_in_motion(new.cells, new.clusters, tracks, now)
        if carried is not None:
            cells = movement.forget(carried, tracks, now)
            metric, scales = refit(cells, state.survey, now, metric)
            new = _regrouped(cells, metric, scales, tracks, new.next_id, now, settings)
            tracks, events = new.tracks, events + new.events
    has_changed = bool(events) or (tracks.motion == MOVING).sum() > (state.tracks.motion == MOVING).sum()
    schedule = state.schedule.after_pass(now, new.clusters.arrival.max(), has_changed, settings.merge_every)
    return installed(
        state, new.cells, metric, new.found, settings, tracks=tracks, next_id=new.next_id, schedule=schedule
    ), events


def installed(
    state: State, cells: Cells, metric: Metric, found: Structure, settings: Settings, **changes: object
) -> State:
    """The state that answers from this structure."""
    trust, mass = weigh(found, state.n_samples)
    cells = cells._replace(cluster=found.cell_clusters, component=found.mixture.groups, mass=mass)
    summary = Summary.of(cells, metric, settings.max_cells)
    return state.replace(
        summary=summary, density=found.density, trust=trust, whole=Whole.of(cells), **changes
    )


def aimed(tracks: Tracks, cells: Cells, metric: Metric, scales: Scales) -> tuple[Tracks, Cells]:
    """The tracks, aimed at the clusters that the cells are labelled with, and those clusters' moments."""
    clusters = as_evidence(cells).pooled(cells.cluster, tracks.size)
    seen = np.where(clusters.observed > 0, clusters.observed, 1.0)
    with np.errstate(over="ignore"):  # a cluster of infinite width is merely never seen to move
        variances = (matrices.diagonal(clusters.scatter) + metric.sharpness**-2) / seen + scales.floor
    return movement.aimed(tracks, clusters, variances), clusters


def _regrouped(
    cells: Cells, metric: Metric, scales: Scales, tracks: Tracks, next_id: int, now: int, settings: Settings
) -> Regrouped:
    found = find_structure(
        cells, metric, scales, settings.merge_rule(len(metric.origin)), settings.n_clusters
    )
    labels, sizes = found.cluster_of[found.mixture.groups], (tracks.size, found.cluster_of.max() + 1)
    shared = identity.shared_weight(cells.cluster, labels, cells.weight, sizes)
    succession = identity.succeed(shared, tracks.id.tolist(), next_id, now)
    cells = cells._replace(cluster=found.cell_clusters, component=found.mixture.groups)
    tracks, clusters = aimed(tracks.inherited(succession, now), cells, metric, scales)
    return Regrouped(
        found, cells, clusters, tracks, max(next_id, int(tracks.id.max()) + 1), succession.events
    )
