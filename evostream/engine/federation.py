"""One engine from the cells of many sites."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from evostream.cluster.identity import Event
from evostream.core.categories import commonest, sketch_width, vocabulary_of
from evostream.core.cells import Cells
from evostream.core.compression import compress
from evostream.core.evidence import as_evidence
from evostream.core.metric import Metric, refit
from evostream.core.scales import measure_features
from evostream.core.subspace import Subspace, principal, turned, within_vectors
from evostream.engine.engine import Engine
from evostream.engine.settings import DIAGONAL, SUBSPACE
from evostream.engine.state import State, blank_state
from evostream.engine.turning import without_gaps
from evostream.engine.upkeep import after_pass
from evostream.gaussian import matrices
from evostream.packing import NONE, widened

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
    is_diagonal = any(site.state.form == DIAGONAL for site in sites)
    state = successor(sites, d, DIAGONAL if is_diagonal else settings.form(d), n_samples, now)
    if not learned:
        return Engine(settings, state, sites[0].events)
    survey, metric = state.survey, state.summary.metric
    for site, slot in learned:
        survey = survey.joined(site.state.survey, slot, settings.absent_is_zero)
    codes = commonest([site.state.vocabulary for site, _ in learned])
    state = state.replace(survey=survey, vocabulary=state.vocabulary._replace(code=codes))
    if state.form == SUBSPACE:
        state = state.replace(subspace=_shared_subspace(learned, state))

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
    clusters = _first_sites_clusters(cells, metric, _aligned(sites[0], slots[0], state, False))
    state = state.replace(summary=state.summary.replace(metric=metric))
    # Every cluster is awake again, as the other sites may be where it has gone.
    tracks = sites[0].state.tracks
    returns = [Event("return", n_samples, (), (id,)) for id in tracks.id[tracks.is_dormant].tolist()]
    return passed(sites[0], state, cells._replace(cluster=clusters), returns)


def successor(sites: Sequence[Engine], d: int, form: str, n_samples: int, now: float) -> State:
    """A state with no cells yet, which has the first site's ids and all the sites' scores."""
    settings, first = sites[0].settings, sites[0].state
    state = blank_state(settings, d, form)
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


def passed(first: Engine, state: State, cells: Cells, events: list[Event]) -> Engine:
    state = state.replace(vocabulary=vocabulary_of(state.vocabulary.code, cells))
    state, events = after_pass(state, cells, state.tracks, first.settings, events)
    return Engine(first.settings, copy.deepcopy(state), (*first.events, *events))


def _first_sites_clusters(cells: Cells, metric: Metric, first: Cells) -> np.ndarray:
    """For each cell, the cluster of the first site's cells that went into it, so that those ids live on."""
    clusters, known = np.full(cells.size, NONE), first.observed.any(axis=0)
    own, pooled = (
        ((each.completed(metric.sharpness).mean - metric.origin) * metric.sharpness)[:, known]
        for each in (first, cells)
    )
    order = first.weight.argsort(kind="stable")
    clusters[cdist(own[order], pooled).argmin(axis=1)] = first.cluster[order]
    return clusters


def _shared_subspace(learned: list[tuple[Engine, np.ndarray]], state: State) -> Subspace:
    """One for some sites' cells, to pool them all in. The pass then fits it to the result."""
    some = learned[:: -(-len(learned) * learned[0][0].settings.max_cells // CELLS_AT_ONCE)]
    parts = [_in_features(site, slots, state) for site, slots in some]
    within = np.vstack([within_vectors(site.cells(), _lift(site, slots, state)) for site, slots in some])
    features = Cells.join(parts)
    features = features.completed(features.sharpness())
    return principal(features, measure_features(as_evidence(features), state.survey, state.n_samples), within)


def _lift(site: Engine, slots: np.ndarray, state: State) -> np.ndarray:
    """From the site's last coordinates to the features of `state`."""
    own = site.state.subspace.lift() if site.state.form == SUBSPACE else np.eye(len(slots))
    lift = np.zeros((state.n_features, own.shape[1]))
    lift[slots] = own
    return lift


def _spread(cells: Cells, slots: np.ndarray, d: int, rows: int, absent_is_zero: bool) -> Cells:
    """With the coordinates at those slots among d."""
    mean, observed, trend = np.zeros((3, cells.size, d))
    observed += cells.weight[:, None] * absent_is_zero
    mean[:, slots], observed[:, slots], trend[:, slots] = cells.mean, cells.observed, cells.trend
    scatter = np.zeros((cells.size, rows, d))
    if rows < d:
        scatter[:, 0, slots] = matrices.diagonal(cells.scatter)
    else:
        scatter[:, slots[:, None], slots] = cells.scatter
    nothing = np.empty((cells.size, 0))
    return cells._replace(
        mean=mean, observed=observed, trend=trend, scatter=scatter,
        wide_mean=nothing, wide_observed=nothing, wide_scatter=nothing[:, None],
    )  # fmt: skip


def _in_features(site: Engine, slots: np.ndarray, state: State) -> Cells:
    """The site's cells by their means and variances in the features of `state`."""
    cells = site.cells()
    cells = cells.select(cells.weight > 0).in_features(len(slots))
    return _spread(cells, slots, state.n_features, 1, site.settings.absent_is_zero)


def _aligned(site: Engine, slots: np.ndarray, state: State, by_stamps: bool) -> Cells:
    """The site's cells in the features, the form, the vocabulary and the time of `state`."""
    cells, sketched = site.cells(), sketch_width(site.settings.n_columns)
    cells = cells.select(cells.weight > 0)
    if state.form == SUBSPACE and cells.size:
        own = _in_features(site, slots, state)
        cells = cells._replace(wide_mean=own.mean, wide_observed=own.observed, wide_scatter=own.scatter)
        cells = turned(cells, without_gaps(cells), _lift(site, slots, state), state.subspace)[0]
    elif not cells.size:
        return state.summary.in_use()
    else:
        places = np.concatenate([np.arange(sketched), sketched + slots])
        cells = cells.in_features(len(slots)) if cells.is_wide else cells
        cells = _spread(cells, places, state.length("d"), state.length("rows"), site.settings.absent_is_zero)
    if by_stamps:
        cells = cells.decayed(2 ** ((site.state.clock.now - state.clock.now) / state.clock.half_life))
    # The sites ran side by side, so each one's samples are spread over the whole merged stream.
    stretch = state.n_samples / site.state.n_samples
    cells = site.state.vocabulary.keeping(state.vocabulary.code, cells.select(cells.weight > 0))
    return cells._replace(
        arrival=cells.arrival * stretch,
        arrival_scatter=cells.arrival_scatter * stretch**2,
        trend=cells.trend * stretch,
        component=np.full(cells.size, NONE),
    )
