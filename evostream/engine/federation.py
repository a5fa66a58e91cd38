"""Engines made from other engines' cells: merged from many sites, or coarsened for sharing."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from evostream.engine import alarms, matrices
from evostream.engine.cells import Cells
from evostream.engine.compression import compress
from evostream.engine.engine import Engine
from evostream.engine.kernels.state import NONE, State
from evostream.engine.metric import Metric

# Finding neighbours is quadratic in the cells, so many sites are merged this many cells at a time.
CELLS_AT_ONCE = 2048


def merged(sites: Sequence[Engine], slots: Sequence[np.ndarray], d: int, by_stamps: bool) -> Engine:
    """One engine for all that the sites know. It has the first one's settings, and keeps its ids.

    Feature j of site i is feature `slots[i][j]` of the d. With `by_stamps` the sites' clocks tell the
    same time, and each is first brought up to the latest.
    """
    engine = Engine(sites[0].settings)
    engine.add_features(d)
    state, first = engine.state, sites[0].state
    state.n_samples = state.passed_at = state.settled_at = sum(site.state.n_samples for site in sites)
    state.next_id, state.n_clusters = first.next_id, first.n_clusters
    state.put("cluster_id", first.used("cluster_id"))
    state.put("cluster_heard", state.n_samples)
    engine.events.extend(sites[0].events)
    learned = [(site, slot) for site, slot in zip(sites, slots, strict=True) if site.state.n_cells]
    if state.half_life < math.inf and learned:
        state.now = state.epoch = max(s.state.now for s, _ in learned) if by_stamps else state.n_samples
    for site in sites:
        state.watched |= site.state.watched
        state.scores_recent += site.state.scores_settled + site.state.scores_recent
    for site, slot in learned:
        _add_survey(state, site.state, slot, engine.settings.absent_is_zero)

    # As in a binary counter, so that every cell goes through about as many merges as any other.
    levels: list[list[Cells]] = [[]]
    for site, slot in learned:
        cells = _aligned(site, slot, state, by_stamps)
        for level in levels:
            level.append(cells)
            if sum(part.size for part in level) < CELLS_AT_ONCE or len(level) == 1:
                break
            cells = _reduced(engine, Cells.join(level))
            level.clear()
        else:
            levels.append([cells])
    if parts := [part for level in levels[::-1] for part in level if part.size]:
        count = max(2, CELLS_AT_ONCE // state.capacity)
        while len(parts) > count:
            parts[-count:] = [_reduced(engine, Cells.join(parts[-count:]))]
        cells = _reduced(engine, Cells.join(parts))
        engine.run_pass(cells._replace(cluster=_first_sites_clusters(cells, state, first, slots[0])))
        alarms.settle(state)
    return engine


def _first_sites_clusters(cells: Cells, state: State, first: State, slots: np.ndarray) -> np.ndarray:
    """For each cell, the cluster of the first site's cells that went into it, so that those ids live on."""
    clusters = np.full(cells.size, NONE)
    if first.n_cells:
        metric = Metric.read(state)
        own, pooled = (
            (means - metric.origin[slots]) * metric.sharpness[slots]
            for means in (first.used("cell_mean"), cells.completed(metric.sharpness).mean[:, slots])
        )
        order = first.used("cell_weight").argsort(kind="stable")
        clusters[cdist(own[order], pooled).argmin(axis=1)] = first.used("cell_cluster")[order]
    return clusters


def _aligned(site: Engine, slots: np.ndarray, state: State, by_stamps: bool) -> Cells:
    """The site's cells in the features, the form and the time of `state`."""
    cells = site.cells()
    if by_stamps:
        cells = cells.decayed(2 ** ((site.state.now - state.now) / state.half_life))
    cells = cells.select(cells.weight > 0)
    mean, observed, trend = np.zeros((3, cells.size, state.d))
    observed += cells.weight[:, None] * site.settings.absent_is_zero
    mean[:, slots], observed[:, slots], trend[:, slots] = cells.mean, cells.observed, cells.trend
    scatter = np.zeros((cells.size, state.n_rows, state.d))
    if state.n_rows == 1:
        scatter[:, 0, slots] = matrices.diagonal(cells.scatter)
    else:
        scatter[:, slots[:, None], slots] = cells.scatter
    # The sites ran side by side, so each one's samples are spread over the whole merged stream.
    stretch = state.n_samples / site.state.n_samples
    return cells._replace(
        arrival=cells.arrival * stretch,
        arrival_scatter=cells.arrival_scatter * stretch**2,
        mean=mean,
        observed=observed,
        trend=trend * stretch,
        scatter=scatter,
        component=np.full(cells.size, NONE),
    )


def _add_survey(state: State, site: State, slots: np.ndarray, absent_is_zero: bool) -> None:
    votes, lead, mode = np.zeros((3, state.d))
    if absent_is_zero:
        votes[:] = lead[:] = site.used("feature_votes").max()
    for values, name in ((votes, "votes"), (lead, "lead"), (mode, "mode")):
        values[slots] = site.used("feature_" + name)
    state.feature_step[slots] = np.minimum(state.feature_step[slots], site.used("feature_step"))
    margin = state.used("feature_lead") + np.where(mode == state.used("feature_mode"), lead, -lead)
    state.put("feature_mode", np.where(margin < 0, mode, state.used("feature_mode")))
    state.put("feature_lead", np.abs(margin))
    state.used("feature_votes")[:] += votes


def _reduced(engine: Engine, cells: Cells) -> Cells:
    """No more cells than the engine has room for."""
    while True:
        metric = engine.fit_metric(cells)[0]
        metric.write(engine.state)
        if cells.size < engine.state.capacity:
            return cells
        cells = compress(cells, metric)


def coarsened(site: Engine, fewest: float) -> Engine:
    """A copy in which every cell, and every feature of it, is worth at least `fewest` samples."""
    fewest *= 1 - 1e-9  # effective counts are ratios, which round
    cells, metric = site.cells(), Metric.read(site.state)
    cells = cells.select((cells.weight > 0) & ((cells.cluster != NONE) | (cells.samples >= fewest)))
    while (is_small := cells.samples < fewest).any():
        places = metric.places(cells.mean)
        distances = (places**2).sum(axis=1) - 2 * places[is_small] @ places.T
        distances[cells.cluster[is_small, None] != cells.cluster] = np.inf
        small = np.flatnonzero(is_small)
        distances[np.arange(len(small)), small] = np.inf
        has_partner = np.isfinite(distances.min(axis=1))
        if not has_partner.any():
            break
        ends = small[has_partner], distances.argmin(axis=1)[has_partner]
        graph = coo_array((np.ones(len(ends[0])), ends), (cells.size, cells.size))
        count, groups = connected_components(graph, directed=False)
        cells = cells.pooled(groups.astype(np.int64), count)
    shown = cells.samples[:, None] * cells.observed >= fewest * cells.weight[:, None]
    cells = cells._replace(
        mean=cells.mean * shown,
        observed=cells.observed * shown,
        trend=cells.trend * shown,
        scatter=cells.scatter * matrices.outer(shown, shown, cells.rows),
    ).select(shown.any(axis=1))

    engine = Engine(site.settings)
    engine.add_features(site.state.d)
    state, source = engine.state, site.state
    state.watched, state.next_id = source.watched, source.next_id
    if not cells.size:
        return engine
    state.n_samples, state.n_clusters = source.n_samples, source.n_clusters
    state.passed_at = state.settled_at = source.n_samples
    state.now = state.epoch = source.now
    for name in ("feature_step", "feature_votes", "cluster_id", "cluster_heard"):
        state.put(name, source.used(name))
    # A feature's usual value is some sample's value, so it goes only if enough samples had it.
    lead = source.used("feature_lead") * 2 ** ((source.epoch - source.now) / source.half_life)
    is_common = lead * cells.samples.sum() >= fewest * cells.weight.sum()
    for name in ("feature_mode", "feature_lead"):
        state.put(name, source.used(name) * is_common)
    state.scores_recent += source.scores_settled + source.scores_recent
    engine.events = copy.copy(site.events)
    engine.run_pass(cells)
    alarms.settle(state)
    return engine
