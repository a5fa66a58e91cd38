"""What happens between samples: freeing cells, and passes. Each makes a new state, and changes no other."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from evostream.anomaly.trust import weigh
from evostream.anomaly.whole import Whole
from evostream.cluster import dormancy, identity, movement
from evostream.cluster.fitted import Components
from evostream.cluster.identity import Event
from evostream.cluster.regrouping import find_structure, structure_within
from evostream.cluster.tracks import AT_REST, Tracks
from evostream.cluster.tree import Tree
from evostream.cluster.wandering import WANDERING_EXCESS
from evostream.core.cells import Cells
from evostream.core.compression import compressed
from evostream.core.evidence import as_evidence
from evostream.core.metric import Cloud, Metric, refit, whiten
from evostream.core.scales import Scales
from evostream.core.summary import Summary
from evostream.engine.settings import Settings
from evostream.engine.state import State
from evostream.engine.turning import refocused
from evostream.gaussian import matrices
from evostream.packing import NONE

# A cell is dropped when it has decayed to this weight, and to this share of the heaviest.
NEGLIGIBLE_WEIGHT = 1e-4
# Between passes the metric is fitted again only if the stream has grown by this factor.
METRIC_LIFETIME = 2.5


class Found(NamedTuple):
    """The outcome of a pass, under the clusters' lasting ids."""

    cells: Cells  # with their new labels
    metric: Metric
    cloud: Cloud
    components: Components
    tree: Tree
    clusters: Cells
    tracks: Tracks
    next_id: int
    events: list[Event]


def upkept(state: State, settings: Settings) -> tuple[State, list[Event]]:
    """With cells freed if all are in use, a pass run if one is due, and the alarms renewed."""
    now, summary = state.n_samples, state.summary
    if now >= state.schedule.due:
        state, cells = with_true_weights(state)
        if not state.adapts:
            return after_pass(state, cells, state.tracks, settings, [])
        cells, tracks, events = dormancy.reviewed(cells, state.tracks, now, settings.max_cells)
        cells = movement.forget(movement.within_range(cells, tracks, state.survey), tracks, now)
        return after_pass(state, cells, tracks, settings, events)
    if summary.n_cells == summary.capacity:
        state, cells = with_true_weights(state)
        metric, capacity = summary.metric, capacity_for(cells, now, settings)
        if now > METRIC_LIFETIME * state.schedule.passed_at:
            metric = refit(cells, state.survey, now, metric)[0]
        fewer = compressed(cells, metric, capacity)
        is_left = np.bincount(fewer.cluster + 1, minlength=state.tracks.size + 1)[1:] > 0
        if not is_left.all() and settings.merge_every is None:
            # Only a pass can tell of a cluster whose last cell has gone.
            return after_pass(state, cells, state.tracks, settings, [])
        summary = Summary.of(fewer, metric, capacity)
    return state.replace(summary=summary, record=state.record.settle(now)), []


def capacity_for(cells: Cells, n_samples: int, settings: Settings) -> int:
    return settings.capacity(n_samples, cells.rows, cells.mean.shape[1])


def with_true_weights(state: State, negligible: float = NEGLIGIBLE_WEIGHT) -> tuple[State, Cells]:
    """The cells that still count once the decay is applied, and the state to which they belong."""
    cells, kept = state.summary.in_use(), state.clock.decay()
    if kept != 1:
        cells, whole = cells.decayed(kept), state.whole
        state = state.replace(
            clock=state.clock.replace(epoch=state.clock.now),
            survey=state.survey.decayed(kept),
            vocabulary=state.vocabulary.decayed(kept),
            whole=whole.replace(observed=whole.observed * kept, scatter=whole.scatter * kept),
        )
    return state, cells.select(cells.weight > negligible * min(1.0, cells.weight.max()))


def after_pass(
    state: State, cells: Cells, tracks: Tracks, settings: Settings, events: list[Event]
) -> tuple[State, list[Event]]:
    """The state that has these cells, with their clusters found anew. `events` have come just before."""
    now, metric, subspace = state.n_samples, state.summary.metric, state.subspace
    if cells.is_wide:
        cells, tracks, subspace = refocused(cells, tracks, subspace, state.survey, now)
        metric = metric._replace(n_varying=0)  # which was fitted in other coordinates
    found = _passed(state, cells, metric, tracks, state.next_id, settings)
    if wanders := state.path.excess >= WANDERING_EXCESS:
        found = found._replace(tracks=found.tracks._replace(motion=np.full(found.tracks.size, AT_REST)))
    elif state.adapts:
        moved, carried = movement.set_in_motion(found.cells, found.clusters, found.tracks)
        found = found._replace(tracks=moved)
        if carried is not None:
            events = events + found.events
            found = _passed(
                state,
                movement.forget(movement.within_range(carried, moved, state.survey), moved, now),
                found.metric,
                moved,
                found.next_id,
                settings,
            )
    events = events + found.events
    newest = found.clusters.arrival[~found.tracks.is_dormant].max()
    schedule = state.schedule.after_pass(now, newest, wanders, settings.merge_every)
    return installed(
        state, found, settings, schedule=schedule, subspace=subspace, record=state.record.settle(now)
    ), events


def installed(state: State, found: Found, settings: Settings, **changes: Any) -> State:
    """The state that answers from what was found."""
    cells, now = found.cells, state.n_samples
    trust, mass = weigh(found.components, cells, found.cloud, found.tracks.least_share, now)
    capacity = max(capacity_for(cells, now, settings), cells.size)
    return state.replace(
        summary=Summary.of(cells._replace(mass=mass), found.metric, capacity),
        density=found.components.density(found.metric),
        tree=found.tree,
        trust=trust,
        whole=Whole.of(cells, state.n_features),
        tracks=found.tracks,
        next_id=found.next_id,
        **changes,
    )


def within_clusters(state: State, cells: Cells, metric: Metric, scales: Scales, settings: Settings) -> Found:
    """As a pass would find it if it had to keep the cells in their clusters."""
    evidence = as_evidence(cells)
    completed = evidence.completed(metric.sharpness)
    cloud = whiten(completed, metric, scales)
    kept = structure_within(cloud, cells, settings.merge_rule(len(metric.origin)))
    cells = cells._replace(component=kept.mixture.groups)
    tracks, clusters = _aimed(state.tracks, evidence, cells.cluster, metric, scales)
    return Found(
        cells,
        metric,
        cloud,
        Components.of(kept, cloud, completed.mean),
        Tree.unknown(),
        clusters,
        tracks,
        state.next_id,
        [],
    )


def _passed(
    state: State, cells: Cells, metric: Metric, tracks: Tracks, next_id: int, settings: Settings
) -> Found:
    """Dormant clusters come last among the tracks, and stay as they are."""
    now, n_awake = state.n_samples, int(np.count_nonzero(~tracks.is_dormant))
    metric, scales = refit(cells, state.survey, now, metric)
    if cells.size >= (capacity := capacity_for(cells, now, settings)):
        cells = compressed(cells, metric, capacity)
    evidence = as_evidence(cells)
    completed = evidence.completed(metric.sharpness)
    cloud, rule = whiten(completed, metric, scales), settings.merge_rule(len(metric.origin))

    is_awake = cells.cluster < n_awake
    if (
        not is_awake.any()
    ):  # its few cells were pooled into dormant ones, and a pass needs something to work on
        is_awake[cells.arrival.argmax()] = True
    awake, awake_cloud = completed.select(is_awake), cloud.select(is_awake)
    has_doubled = now.bit_length() > state.schedule.passed_at.bit_length()
    structure = find_structure(
        awake_cloud, awake, rule, settings.n_clusters, tracks.n_followed(), has_doubled
    )
    components, n_found = Components.of(structure, awake_cloud, awake.mean), structure.cluster_of.max() + 1
    labels = structure.cluster_of[structure.mixture.groups]
    shared = identity.shared_weight(
        np.where(awake.cluster < n_awake, awake.cluster, NONE), labels, awake.weight, (n_awake, n_found)
    )
    succession = identity.succeed(shared, tracks.id[:n_awake].tolist(), next_id, now)
    assert structure.hierarchy is not None
    joins, heights, levels = (
        structure.hierarchy.joins,
        structure.hierarchy.heights,
        structure.hierarchy.levels,
    )
    is_supported = levels[0] == n_found
    tree = Tree(
        joins, heights, levels if settings.n_clusters else np.append(n_found, levels[levels != n_found])
    )
    gained = is_supported * (now - state.schedule.passed_at) * shared[:, :-1].sum(axis=0) / shared.sum()
    heirs = tracks.inherited(succession, now, gained)
    cluster, component = np.full((2, cells.size), NONE)
    cluster[is_awake], component[is_awake] = structure.cell_clusters, structure.mixture.groups

    if not is_awake.all():
        asleep, asleep_cloud = completed.select(~is_awake), cloud.select(~is_awake)
        sleepers, numbers = np.unique(asleep.cluster, return_inverse=True)
        kept = structure_within(asleep_cloud, asleep._replace(cluster=n_found + numbers), rule)
        cluster[~is_awake], component[~is_awake] = kept.cell_clusters, components.size + kept.mixture.groups
        components = components.followed_by(Components.of(kept, asleep_cloud, asleep.mean))
        heirs = heirs.followed_by(tracks.select(sleepers))
    heirs, clusters = _aimed(heirs, evidence, cluster, metric, scales)
    cells, next_id = (
        cells._replace(cluster=cluster, component=component),
        max(next_id, int(heirs.id.max()) + 1),
    )
    return Found(cells, metric, cloud, components, tree, clusters, heirs, next_id, succession.events)


def _aimed(
    tracks: Tracks, cells: Cells, labels: np.ndarray, metric: Metric, scales: Scales
) -> tuple[Tracks, Cells]:
    """The tracks, aimed at the clusters with these cells, and those clusters' moments."""
    clusters = cells.pooled(labels, tracks.size)
    clusters = clusters._replace(weight=np.maximum(clusters.weight, movement.EMPTY_WEIGHT))
    seen = np.where(clusters.observed > 0, clusters.observed, 1.0)
    with np.errstate(over="ignore"):  # a cluster of infinite width is merely never seen to move
        variances = (matrices.diagonal(clusters.scatter) + metric.sharpness**-2) / seen + scales.floor
    return movement.aimed(tracks, clusters, variances), clusters
