"""Engines made from other engines' cells: merged from many sites, or coarsened for sharing."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from evostream.engine.engine import Engine
from evostream.engine.state import State, blank_state
from evostream.engine.upkeep import after_pass
from evostream.gaussian import matrices
from evostream.packing import NONE, widened
from evostream.summary.cells import Cells
from evostream.summary.compression import compress
from evostream.summary.metric import Metric, refit

# Finding neighbours is quadratic in the cells, so many sites are merged this many cells at a time.
CELLS_AT_ONCE = 2048


def merged(sites: Sequence[Engine], slots: Sequence[np.ndarray], d: int, by_stamps: bool) -> Engine:
    """One engine for all that the sites know. It has the first one's settings, and keeps its ids.

    Feature j of site i is feature `slots[i][j]` of the d. With `by_stamps` the sites' clocks tell the
    same time, and each is first brought up to the latest.
    """
    settings, n_samples = sites[0].settings, sum(site.state.n_samples for site in sites)
    learned = [(site, slot) for site, slot in zip(sites, slots, strict=True) if site.state.summary.n_cells]
    now = 0.0
    if settings.half_life < math.inf and learned:
        now = max(site.state.clock.now for site, _ in learned) if by_stamps else n_samples
    state = _successor(sites, d, n_samples, now)
    if not learned:
        return Engine(settings, state, sites[0].events)
    survey = state.survey
    for site, slot in learned:
        survey = survey.joined(site.state.survey, slot, settings.absent_is_zero)
    state, metric = state.replace(survey=survey), state.summary.metric

    def reduced(parts: list[Cells]) -> Cells:
        nonlocal metric
        cells = Cells.join(parts)
        while True:
            metric = refit(cells, survey, n_samples, metric)[0]
            if cells.size < settings.max_cells:
                return cells
            cells = compress(cells, metric)

    # As in a binary counter, so that every cell goes through about as many merges as any other.
    levels: list[list[Cells]] = [[]]
    for site, slot in learned:
        cells = _aligned(site, slot, state, by_stamps)
        for level in levels:
            level.append(cells)
            if sum(part.size for part in level) < CELLS_AT_ONCE or len(level) == 1:
                break
            cells = reduced(level)
            level.clear()
        else:
            levels.append([cells])
    parts = [part for level in levels[::-1] for part in level if part.size]
    count = max(2, CELLS_AT_ONCE // settings.max_cells)
    while len(parts) > count:
        parts[-count:] = [reduced(parts[-count:])]
    cells = reduced(parts)
    cells = cells._replace(cluster=_first_sites_clusters(cells, metric, sites[0].cells(), slots[0]))
    return _passed(sites[0], state.replace(summary=state.summary.replace(metric=metric)), cells)


def _successor(sites: Sequence[Engine], d: int, n_samples: int, now: float) -> State:
    """A state with no cells yet, which has the first site's ids and all the sites' scores."""
    settings, first = sites[0].settings, sites[0].state
    state = blank_state(settings, d, settings.is_diagonal(d))
    tracks = widened(state.tracks, clusters=first.tracks.size)
    scores = sum(
        (site.state.record.settled + site.state.record.recent for site in sites), state.record.recent
    )
    return state.replace(
        clock=state.clock.replace(n_samples=n_samples, now=now, epoch=now),
        tracks=tracks._replace(id=first.tracks.id, last_seen=tracks.last_seen + n_samples),
        next_id=first.next_id,
        schedule=state.schedule.replace(passed_at=n_samples),
        record=state.record.replace(recent=scores, settled_at=n_samples).settle(n_samples),
    )


def _passed(first: Engine, state: State, cells: Cells) -> Engine:
    state, events = after_pass(state, cells, first.settings)
    return Engine(first.settings, copy.deepcopy(state), (*first.events, *events))


def _first_sites_clusters(cells: Cells, metric: Metric, first: Cells, slots: np.ndarray) -> np.ndarray:
    """For each cell, the cluster of the first site's cells that went into it, so that those ids live on."""
    clusters = np.full(cells.size, NONE)
    if first.size:
        own, pooled = (
            (means - metric.origin[slots]) * metric.sharpness[slots]
            for means in (first.mean, cells.completed(metric.sharpness).mean[:, slots])
        )
        order = first.weight.argsort(kind="stable")
        clusters[cdist(own[order], pooled).argmin(axis=1)] = first.cluster[order]
    return clusters


def _aligned(site: Engine, slots: np.ndarray, state: State, by_stamps: bool) -> Cells:
    """The site's cells in the features, the form and the time of `state`."""
    cells = site.cells()
    if by_stamps:
        cells = cells.decayed(2 ** ((site.state.clock.now - state.clock.now) / state.clock.half_life))
    cells = cells.select(cells.weight > 0)
    mean, observed, trend = np.zeros((3, cells.size, state.d))
    observed += cells.weight[:, None] * site.settings.absent_is_zero
    mean[:, slots], observed[:, slots], trend[:, slots] = cells.mean, cells.observed, cells.trend
    scatter = np.zeros((cells.size, state.length("rows"), state.d))
    if state.length("rows") == 1:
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


def coarsened(site: Engine, fewest: float) -> Engine:
    """A copy in which every cell, and every feature of it, is worth at least `fewest` samples."""
    fewest *= 1 - 1e-9  # effective counts are ratios, which round
    cells, metric = site.cells(), site.state.summary.metric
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

    source = site.state
    if not cells.size:
        state = blank_state(site.settings, source.d, site.settings.is_diagonal(source.d))
        return Engine(site.settings, state.replace(next_id=source.next_id))
    state = _successor([site], source.d, source.n_samples, source.clock.now)
    # A feature's usual value is some sample's value, so it goes only if enough samples had it.
    survey = source.survey.decayed(source.clock.decay())
    is_common = survey.lead * cells.samples.sum() >= fewest * cells.weight.sum()
    survey = survey._replace(
        last=state.survey.last, mode=survey.mode * is_common, lead=survey.lead * is_common
    )
    tracks = state.tracks._replace(last_seen=source.tracks.last_seen)
    cells = cells._replace(component=np.full(cells.size, NONE))
    return _passed(site, state.replace(survey=survey, tracks=tracks), cells)
