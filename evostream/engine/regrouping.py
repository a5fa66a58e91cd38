"""A pass: from the cells to the components and clusters that the kernels answer with."""

from __future__ import annotations

import numpy as np

from evostream.engine import adaptation, identity, matrices, neighbours
from evostream.engine.cells import Cells
from evostream.engine.components import Mixture, find_components
from evostream.engine.evidence import as_evidence
from evostream.engine.kernels.state import NONE, State
from evostream.engine.linking import link
from evostream.engine.metric import Cloud, Metric, Scales, whiten
from evostream.engine.persistence import weigh_components, without_fringe
from evostream.engine.selection import select_clusters, with_count
from evostream.engine.settings import Settings


def regroup(
    cells: Cells, metric: Metric, scales: Scales, state: State, settings: Settings
) -> tuple[Cells, Cells, list[identity.Event]]:
    """Write the components and clusters to the state. Return the labelled cells, the clusters and events."""
    evidence = as_evidence(cells)
    completed = evidence.completed(metric.sharpness)
    cloud, rule = whiten(completed, metric, scales), settings.merge_rule(state.d)
    mixture = find_components(cloud, rule, _incumbent(cells, cloud), settings.n_clusters or 1)
    whiteners = matrices.whiteners(mixture.covariances)
    log_peaks = np.log(mixture.weights) + np.log(matrices.diagonal(whiteners)).sum(axis=1)
    sizes = state.n_clusters, mixture.size
    earlier = identity.shared_weight(cells.cluster, mixture.groups, cells.weight, sizes)[:, :-1].argmax(
        axis=0
    )
    groups = link(cloud, mixture, log_peaks, rule, np.where(earlier < state.n_clusters, earlier, NONE))
    cluster_of = select_clusters(cloud, mixture, log_peaks, groups)
    if settings.n_clusters:
        cluster_of = with_count(cloud, mixture, cluster_of, settings.n_clusters, settings.device)

    labels = cluster_of[mixture.groups]
    shared = identity.shared_weight(
        cells.cluster, labels, cells.weight, (state.n_clusters, cluster_of.max() + 1)
    )
    succession = identity.succeed(shared, state.used("cluster_id").tolist(), state.next_id, state.n_samples)
    state.next_id = max(state.next_id, int(succession.ids.max()) + 1)
    adaptation.inherit_tracks(state, succession)
    labels = _with_outskirts(cloud, mixture, whiteners, log_peaks, cluster_of, state.stray_gate)
    clusters = evidence.pooled(labels, state.n_clusters)
    seen = np.where(clusters.observed > 0, clusters.observed, 1.0)
    with np.errstate(over="ignore"):  # a cluster of infinite width is merely never seen to move
        variances = (matrices.diagonal(clusters.scatter) + metric.sharpness**-2) / seen + scales.floor
    adaptation.aim_tracks(state, clusters, variances)

    parts = completed.pooled(mixture.groups, mixture.size)
    widths = matrices.diagonal(mixture.covariances).mean(axis=1)
    memory_span = float(parts.total().span[0])
    mass, doubt = weigh_components(parts, widths, cluster_of != NONE, memory_span, state.n_samples)
    state.cell_unit = float(np.exp(mass @ np.log(widths)))
    cell_mass = without_fringe(cloud.weights * (mass / parts.weight)[mixture.groups], cloud.places, labels)
    order = np.argsort(cluster_of == NONE, kind="stable")
    log_volume = np.log(matrices.diagonal(metric.whitener)).sum() - np.log(cloud.weights.sum())
    state.n_components, state.n_clustered = mixture.size, int(np.count_nonzero(cluster_of != NONE))
    for name, values in {
        "cluster": cluster_of,
        "log_peak": log_peaks + log_volume,
        "mass": np.bincount(mixture.groups, cell_mass, mixture.size),
        "doubt": doubt,
        "mean": _raw_means(mixture, completed.mean, cloud.weights, parts.mean),
        "whitener": matrices.product(whiteners, metric.whitener),
    }.items():
        state.put("component_" + name, values[order])
    cells = cells._replace(cluster=labels, component=order.argsort()[mixture.groups], mass=cell_mass)
    return cells, clusters, succession.events


def _incumbent(cells: Cells, cloud: Cloud) -> np.ndarray | None:
    """The last pass's components. A novel cell joins its nearest if it is near a cluster, or stays alone."""
    groups, is_placed = cells.component.copy(), cells.component != NONE
    if not is_placed.any():
        return None
    joining = np.flatnonzero(~is_placed & (cells.cluster != NONE))
    placed = cloud.places[is_placed]
    closeness = 2 * cloud.places[joining] @ placed.T - (placed**2).sum(axis=1)
    groups[joining] = groups[is_placed][closeness.argmax(axis=1)]
    is_alone = groups == NONE
    groups[is_alone] = groups.max() + 1 + np.arange(np.count_nonzero(is_alone))
    return neighbours.compact(groups)


def _with_outskirts(
    cloud: Cloud,
    mixture: Mixture,
    whiteners: np.ndarray,
    log_peaks: np.ndarray,
    cluster_of: np.ndarray,
    gate: float,
) -> np.ndarray:
    """Each cell's cluster. A cell of noise counts with a cluster whose tail could have produced it."""
    labels = cluster_of[mixture.groups]
    strays, clustered = np.flatnonzero(labels == NONE), np.flatnonzero(cluster_of != NONE)
    if len(strays):
        places, spreads = (
            cloud.places[strays],
            matrices.flat(cloud.scatters[strays]) / cloud.weights[strays, None],
        )
        distances = np.array([
            (matrices.apply(whiteners[k], places - mixture.means[k]) ** 2).sum(axis=1)
            + spreads @ matrices.gram(whiteners[k]).ravel()
            for k in clustered
        ])  # fmt: skip
        best = (log_peaks[clustered, None] - distances / 2).argmax(axis=0)
        is_near = distances[best, np.arange(len(strays))] < gate
        labels[strays] = np.where(is_near, cluster_of[clustered[best]], NONE)
    return labels


def _raw_means(mixture: Mixture, means: np.ndarray, weights: np.ndarray, near: np.ndarray) -> np.ndarray:
    """The components' means in the user's units, as shifts from `near` so that no digit is lost."""
    shifts = np.zeros(near.shape)
    for owner, share in zip(mixture.owners.T, mixture.shares.T, strict=True):
        cells = np.flatnonzero(share)
        np.add.at(shifts, owner[cells], (share * weights)[cells, None] * (means[cells] - near[owner[cells]]))
    return near + shifts / mixture.weights[:, None]
