"""What happens between samples: freeing cells, and passes. Each makes a new state, and changes no other."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from evostream.anomaly.single import SingleGaussian
from evostream.anomaly.trust import weigh
from evostream.cluster import dormancy, identity, movement
from evostream.cluster.density import Components
from evostream.cluster.identity import Event
from evostream.cluster.regrouping import find_structure, structure_within
from evostream.cluster.schedule import Outcome
from evostream.cluster.tracks import AT_REST, MOVING, Tracks
from evostream.cluster.tree import Tree
from evostream.cluster.trends import Trends
from evostream.cluster.wandering import WANDERING_EXCESS
from evostream.core.cells import Cells
from evostream.core.compression import compressed
from evostream.core.metric import Metric, coordinate_scales, fit_metric, whiten
from evostream.core.repeats import as_evidence
from evostream.core.rescaling import rescaled, with_estimated_raw
from evostream.core.scales import Scales
from evostream.core.skew import Skew
from evostream.core.subspace import Subspace
from evostream.core.summary import Summary
from evostream.engine import turning
from evostream.engine.settings import Settings
from evostream.engine.state import State
from evostream.engine.teaching import taught
from evostream.packing import NONE

# A cell is dropped when it has decayed to this weight, and to this share of the heaviest.
NEGLIGIBLE_WEIGHT = 1e-4


class Coordinates(NamedTuple):
    """The way from a sample's features to the space in which cells are near or far."""

    skew: Skew
    subspace: Subspace
    metric: Metric

    @classmethod
    def of(cls, state: State) -> Coordinates:
        return cls(state.skew, state.subspace, state.summary.metric)


class Fitted(NamedTuple):
    """Cells made ready for a pass."""

    coordinates: Coordinates
    scales: Scales
    evidence: Cells  # with their weights as independent samples
    completed: Cells  # those, with estimates for what was missing


class Found(NamedTuple):
    """The outcome of a pass, under the clusters' lasting ids."""

    cells: Cells  # with their new labels
    coordinates: Coordinates
    components: Components
    tree: Tree
    trends: Trends
    tracks: Tracks
    next_id: int
    events: list[Event]


def maintained(state: State, settings: Settings) -> tuple[State, list[Event]]:
    """With a pass run if one is due, and else with cells freed if all are in use."""
    now, summary = state.n_samples, state.summary
    if now < state.schedule.due and summary.n_cells < summary.capacity:
        return state, []
    state, cells = current_cells(state)
    tracks, events = state.tracks, list[Event]()
    if now < state.schedule.due:
        coordinates, capacity = Coordinates.of(state), capacity_for(cells, now, settings)
        if now > 2 * state.schedule.passed_at:  # passes are too far apart to keep the metric up to date
            coordinates = fitted(state, cells, coordinates).coordinates
        fewer = compressed(cells, coordinates.metric, capacity)
        # Only a pass can tell of a cluster whose last cell has gone.
        if settings.merge_every or np.bincount(fewer.cluster + 1, minlength=tracks.size + 1)[1:].all():
            return with_verdicts(state.replace(summary=Summary.of(fewer, coordinates.metric, capacity))), []
    elif state.adapts:
        cells, tracks, events = dormancy.reviewed(cells, tracks, now, settings.max_cells)
        cells = movement.forget(cells, tracks, now)
    skew = state.skew
    if settings.learns_skew and state.schedule.is_rescaling_due(now):
        skew = state.marginals.chosen_skew(skew, cells.is_wide)
    return after_pass(state, cells, tracks, settings, events, skew)


def capacity_for(cells: Cells, n_samples: int, settings: Settings) -> int:
    return settings.capacity(n_samples, cells.rows, cells.mean.shape[1])


def caught_up(state: State) -> Cells:
    return _caught_up(state, state.summary.in_use(), state.tracks, Coordinates.of(state))


def _caught_up(state: State, cells: Cells, tracks: Tracks, coordinates: Coordinates) -> Cells:
    """The step moves the cells of a moving cluster in their coordinates alone. Here their other moments
    follow, and they are held within the bounds that the stream has shown.
    """
    if not np.count_nonzero(tracks.motion == MOVING):
        return cells
    is_moved, skew = np.append(tracks.motion == MOVING, False)[cells.cluster], coordinates.skew
    own = cells.in_features(state.n_features)
    mean = (
        own.mean + turning.shifts(cells, coordinates.subspace) * is_moved[:, None]
        if cells.is_wide
        else own.mean
    )
    marginals = state.marginals
    inside = mean.clip(skew.to_working(marginals.low), skew.to_working(marginals.high))
    # Where a feature merely thins out, its tail is left alone, or it would pile up as a cluster at the edge.
    is_bounded = ((marginals.sample == marginals.low) | (marginals.sample == marginals.high)).sum(axis=0) > 1
    mean = np.where((own.observed > 0) & (is_bounded | (skew.width > 0) | cells.is_wide), inside, mean)
    if cells.is_wide:
        cells = cells._replace(wide_mean=mean)
    else:
        cells = cells._replace(
            mean=np.hstack([cells.mean[:, : cells.mean.shape[1] - state.n_features], mean])
        )
    return with_estimated_raw(cells, is_moved, state.marginals, skew) if skew.width.any() else cells


def current_cells(state: State, negligible: float = NEGLIGIBLE_WEIGHT) -> tuple[State, Cells]:
    """The cells that still count once the decay is applied, and the state to which they belong."""
    cells, kept = caught_up(state), state.clock.decay()
    if kept != 1:
        cells, single = cells.decayed(kept), state.single
        state = state.replace(
            clock=state.clock.replace(epoch=state.clock.now),
            marginals=state.marginals.decayed(kept),
            vocabulary=state.vocabulary.decayed(kept),
            single=single.replace(observed=single.observed * kept, scatter=single.scatter * kept),
        )
    return state, cells.select(cells.weight > negligible * min(1.0, cells.weight.max()))


def fitted(state: State, cells: Cells, coordinates: Coordinates) -> Fitted:
    """With the metric fitted to the cells. The earlier one is the start."""
    evidence, earlier = as_evidence(cells), coordinates.metric
    scales = coordinate_scales(cells, state.marginals, coordinates.skew)
    completed = evidence.completed(
        earlier.inverse_scale if earlier.n_varying else scales.varies / scales.scale
    )
    return Fitted(
        coordinates._replace(metric=fit_metric(completed, scales, earlier)), scales, evidence, completed
    )


def after_pass(
    state: State,
    cells: Cells,
    tracks: Tracks,
    settings: Settings,
    events: list[Event],
    skew: Skew | None = None,
) -> tuple[State, list[Event]]:
    """The state that has these cells, on the scales `skew` and with their clusters found anew.

    `events` have come just before.
    """
    now, (old, subspace, metric), histograms = state.n_samples, Coordinates.of(state), state.histograms
    skew = skew or old
    if skew is not old and ((skew.width != old.width) | (skew.origin != old.origin)).any():
        before, cells = cells, rescaled(cells, state.marginals, old, skew)
        subspace = turning.stretched(subspace, before, cells)
        tracks = tracks._replace(velocity=np.zeros_like(tracks.velocity), bias=np.zeros_like(tracks.bias))
        metric = metric._replace(n_varying=0)
        if ((skew.width > 0) != (old.width > 0)).any():
            histograms = histograms.without_mixture()
    if cells.is_wide:
        cells, tracks, subspace = turning.refocused(cells, tracks, subspace, state.marginals, skew)
        metric = metric._replace(n_varying=0)  # which was fitted in other coordinates
    found = _passed(state, cells, Coordinates(skew, subspace, metric), tracks, state.next_id, settings)
    if wanders := state.path.excess >= WANDERING_EXCESS:
        found = found._replace(tracks=found.tracks._replace(motion=np.full(found.tracks.size, AT_REST)))
    elif state.adapts:
        moved, carried = movement.set_in_motion(found.cells, found.trends, found.tracks)
        found = found._replace(tracks=moved)
        if carried is not None:
            events, carried = events + found.events, _caught_up(state, carried, moved, found.coordinates)
            carried = movement.forget(carried, moved, now)
            found = _passed(state, carried, found.coordinates, moved, found.next_id, settings)
    newest = found.trends.arrival[~found.tracks.is_dormant].max()
    outcome = Outcome(newest, wanders, found.components.size, len(state.density.cluster))
    schedule = state.schedule.after_pass(now, settings.merge_every, cells.mean.shape[1], outcome)
    return installed(state, found, settings, schedule=schedule, histograms=histograms), events + found.events


def installed(state: State, found: Found, settings: Settings, **changes: Any) -> State:
    """The state that answers from what was found."""
    cells, now, (skew, subspace, metric) = found.cells, state.n_samples, found.coordinates
    trust, mass = weigh(found.components, cells, metric, state.marginals, skew, found.tracks.least_share, now)
    capacity = max(capacity_for(cells, now, settings), cells.size)
    observed = cells.in_features(state.n_features).observed.sum(axis=0)
    if found.tracks.memory.any() or (np.abs(observed - state.single.observed) > 1e-9 * observed).any():
        changes["single"] = SingleGaussian.of(cells, state.n_features)
    state = state.replace(
        skew=skew,
        subspace=subspace,
        summary=Summary.of(cells._replace(mass=mass), metric, capacity, state.summary),
        density=found.components.density(metric),
        tree=found.tree,
        trust=trust,
        tracks=found.tracks,
        next_id=found.next_id,
        **changes,
    )
    return with_verdicts(state)


def with_verdicts(state: State) -> State:
    return taught(state, state.verdicts) if len(state.verdicts.votes) else state


def within_clusters(state: State, cells: Cells, ready: Fitted, settings: Settings) -> Found:
    """As a pass would find it if it had to keep the cells in their clusters."""
    whitened = whiten(ready.completed, ready.coordinates.metric, ready.scales)
    kept = structure_within(whitened, cells, settings.merge_rule(cells.mean.shape[1]))
    cells = cells._replace(component=kept.mixture.groups)
    tracks, trends = _aimed(state.tracks, ready, cells.cluster)
    components = kept.components(ready.completed)
    return Found(cells, ready.coordinates, components, Tree.unknown(), trends, tracks, state.next_id, [])


def _passed(
    state: State, cells: Cells, coordinates: Coordinates, tracks: Tracks, next_id: int, settings: Settings
) -> Found:
    """Dormant clusters come last among the tracks, and stay as they are."""
    now, n_awake = state.n_samples, tracks.size - int(np.count_nonzero(tracks.is_dormant))
    ready = fitted(state, cells, coordinates)
    if cells.size >= (capacity := capacity_for(cells, now, settings)):
        cells = compressed(cells, ready.coordinates.metric, capacity)
        ready = fitted(state, cells, ready.coordinates)
    whitened = whiten(ready.completed, ready.coordinates.metric, ready.scales)
    rule, is_awake = settings.merge_rule(cells.mean.shape[1]), cells.cluster < n_awake
    if (
        not is_awake.any()
    ):  # its few cells were pooled into dormant ones, and a pass needs something to work on
        is_awake[cells.arrival.argmax()] = True

    awake = ready.completed.select(is_awake)
    structure = find_structure(
        whitened.select(is_awake), awake, rule, settings.n_clusters, tracks.n_followed()
    )
    components, n_found = structure.components(awake), structure.cluster_of.max() + 1
    before, after = (
        np.where(awake.cluster < n_awake, awake.cluster, NONE),
        structure.cluster_of[structure.mixture.groups],
    )
    shared = identity.shared_weight(before, after, awake.weight, (n_awake, n_found))
    succession = identity.succeed(shared, tracks.id[:n_awake].tolist(), next_id, now)
    assert structure.hierarchy is not None
    joins, heights, _, levels = structure.hierarchy
    gained = (
        (levels[0] == n_found) * (now - state.schedule.passed_at) * shared[:, :-1].sum(axis=0) / shared.sum()
    )
    if levels[0] != n_found and not settings.n_clusters:
        levels = np.append(n_found, levels[levels != n_found])
    heirs = tracks.inherited(succession, now, gained)
    cluster, component = np.empty((2, cells.size), np.int64)
    cluster[is_awake], component[is_awake] = structure.cell_clusters, structure.mixture.groups

    if awake.size < cells.size:
        asleep = ready.completed.select(~is_awake)
        sleepers, numbers = np.unique(asleep.cluster, return_inverse=True)
        kept = structure_within(whitened.select(~is_awake), asleep._replace(cluster=n_found + numbers), rule)
        cluster[~is_awake], component[~is_awake] = kept.cell_clusters, components.size + kept.mixture.groups
        components = components.followed_by(kept.components(asleep))
        heirs = heirs.followed_by(tracks.select(sleepers))
    heirs, trends = _aimed(heirs, ready, cluster)
    cells, next_id = (
        cells._replace(cluster=cluster, component=component),
        max(next_id, int(heirs.id.max()) + 1),
    )
    tree = Tree(joins, heights, levels)
    return Found(cells, ready.coordinates, components, tree, trends, heirs, next_id, succession.events)


def _aimed(tracks: Tracks, ready: Fitted, labels: np.ndarray) -> tuple[Tracks, Trends]:
    """The tracks, aimed at the clusters that have these cells, and those clusters' trends."""
    with np.errstate(over="ignore"):  # a cluster of infinite width is merely never seen to move
        prior = ready.coordinates.metric.inverse_scale**-2
    trends = Trends.of(ready.evidence, labels, tracks.size, prior, ready.scales.floor)
    return movement.aimed(tracks, trends), trends
