"""One engine from the cells of many sites."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np

from evostream.cluster.identity import Event, shared_weight, succeed
from evostream.core.categories import commonest, sketch_width, vocabulary_of
from evostream.core.cells import Cells
from evostream.core.compression import compress
from evostream.core.metric import Metric
from evostream.core.rescaling import rescaled
from evostream.core.skew import Skew
from evostream.core.subspace import Subspace, principal, turned, within_vectors
from evostream.engine.engine import Engine
from evostream.engine.settings import DIAGONAL, SUBSPACE
from evostream.engine.state import State, axes_of, blank_state
from evostream.engine.turning import feature_scales, stretched, without_gaps
from evostream.engine.upkeep import Coordinates, after_pass, fitted
from evostream.gaussian import matrices
from evostream.packing import NONE, widened

# Finding neighbours is quadratic in the cells, so many sites are merged this many cells at a time.
CELLS_AT_ONCE = 2048
# A cell that has decayed below this share of the heaviest would underflow in a pass.
LEAST_SHARE = 1e-100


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
    for site, slot in zip(sites, slots, strict=True):
        own, columns = site.state.verdicts, settings.n_columns
        if len(own.votes):
            rows = np.full((len(own.votes), columns + d), settings.absent)
            rows[:, np.concatenate([np.arange(columns), columns + slot])] = own.rows
            state = state.replace(verdicts=state.verdicts.followed_by(rows, own.votes))
    if not learned:
        return Engine(settings, state, sites[0].events)
    marginals, metric = state.marginals, state.summary.metric
    for site, slot in learned:
        marginals = marginals.joined(site.state.marginals, slot, settings.absent_is_zero)
    codes = commonest([site.state.vocabulary for site, _ in learned])
    skew = Skew.linear(d)
    if settings.learns_skew:
        skew.origin[slots[0]], skew.width[slots[0]] = sites[0].state.skew
        skew = marginals.chosen_skew(skew, state.form == SUBSPACE)
    state = with_skew(state, skew).replace(
        marginals=marginals, vocabulary=state.vocabulary._replace(code=codes)
    )
    if state.form == SUBSPACE:
        state = state.replace(subspace=_shared_subspace(learned, state))

    def reduced(parts: list[Cells]) -> Cells:
        nonlocal metric
        cells = Cells.join(parts)
        cells = cells.select(cells.weight > LEAST_SHARE * cells.weight.max())
        while True:
            metric = fitted(state, cells, Coordinates(skew, state.subspace, metric)).coordinates.metric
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


def renamed(merged: Engine, previous: Engine, labels: np.ndarray) -> Engine:
    """With the ids and events of the `previous` round's merge, which gives the cells those `labels`."""
    state, old, cells = merged.state, previous.state.tracks.id.tolist(), merged.cells()
    index = {id: place for place, id in enumerate(old)}
    before = np.array([index.get(label, NONE) for label in labels.tolist()], np.int64)
    shared = shared_weight(before, cells.cluster, cells.weight, (len(old), state.tracks.size))
    heirs = succeed(shared, old, previous.state.next_id, state.n_samples)
    next_id = max(previous.state.next_id, int(heirs.ids.max(initial=-1)) + 1)
    state = state.replace(tracks=state.tracks._replace(id=heirs.ids), next_id=next_id)
    return Engine(merged.settings, state, (*previous.events, *heirs.events))


def successor(sites: Sequence[Engine], d: int, form: str, n_samples: int, now: float) -> State:
    """A state with no cells yet, which has the first site's ids and all the sites' scores."""
    settings, first = sites[0].settings, sites[0].state
    state = blank_state(settings, d, form)
    tracks = widened(state.tracks, clusters=first.tracks.size)
    scores = sum(
        (site.state.histograms.settled + site.state.histograms.recent for site in sites),
        state.histograms.recent,
    )
    return state.replace(
        clock=state.clock.replace(n_samples=n_samples, now=now, epoch=now),
        tracks=tracks._replace(id=first.tracks.id, last_seen=tracks.last_seen + n_samples),
        next_id=first.next_id,
        schedule=state.schedule.replace(passed_at=n_samples, rescaled_at=n_samples),
        histograms=state.histograms.replace(settled=scores, settled_at=n_samples),
    )


def with_skew(state: State, skew: Skew) -> State:
    """A state that has no cells yet, on those scales."""
    axes = axes_of(state.n_features, state.length("columns"), state.form, bool(skew.width.any()))
    return state.replace(skew=skew, summary=widened(state.summary, **axes))


def passed(first: Engine, state: State, cells: Cells, events: list[Event]) -> Engine:
    state = state.replace(vocabulary=vocabulary_of(state.vocabulary.code, cells))
    state, events = after_pass(state, cells, state.tracks, first.settings, events)
    return Engine(first.settings, copy.deepcopy(state), (*first.events, *events))


def _first_sites_clusters(cells: Cells, metric: Metric, first: Cells) -> np.ndarray:
    """For each cell, the cluster of the first site's cells that went into it, so that those ids live on."""
    clusters, known = np.full(cells.size, NONE), first.observed.any(axis=0)
    own, pooled = (
        ((each.completed(metric.inverse_scale).mean - metric.origin) * metric.inverse_scale)[:, known]
        for each in (first, cells)
    )
    for cell in first.weight.argsort(kind="stable"):
        clusters[((pooled - own[cell]) ** 2).sum(axis=1).argmin()] = first.cluster[cell]
    return clusters


def _shared_subspace(learned: list[tuple[Engine, np.ndarray]], state: State) -> Subspace:
    """One for some sites' cells, to pool them all in. The pass then fits it to the result."""
    some = learned[:: -(-len(learned) * learned[0][0].settings.max_cells // CELLS_AT_ONCE)]
    parts, within = [], []
    for site, slots in some:
        cells, lift = _rescaled(site, slots, state)
        parts.append(_spread(cells.in_features(len(slots)), slots, state.n_features, 1, site))
        within.append(within_vectors(cells, lift))
    features = Cells.join(
        [part._replace(raw_mean=part.wide_mean, raw_scatter=part.wide_scatter) for part in parts]
    )
    features = features.completed(features.inverse_scale())
    return principal(features, feature_scales(state.marginals, state.skew), np.vstack(within))


def _rescaled(site: Engine, slots: np.ndarray, state: State) -> tuple[Cells, np.ndarray]:
    """The site's cells on the scales of `state`, and the way from their last coordinates to its features."""
    cells, own, subspace = site.cells(), site.state.skew, site.state.subspace
    cells, wanted = cells.select(cells.weight > 0), Skew(state.skew.origin[slots], state.skew.width[slots])
    if cells.size and (own.width.any() or wanted.width.any()):
        before, cells = cells, rescaled(cells, site.state.marginals, own, wanted)
        subspace = stretched(subspace, before, cells)
    steps = subspace.lift() if cells.is_wide else np.eye(len(slots))
    lift = np.zeros((state.n_features, steps.shape[1]))
    lift[slots] = steps
    return cells, lift


def _spread(cells: Cells, slots: np.ndarray, d: int, rows: int, site: Engine) -> Cells:
    """With the coordinates at those slots among d."""
    mean, observed, trend = np.zeros((3, cells.size, d))
    observed += cells.weight[:, None] * site.settings.absent_is_zero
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


def _aligned(site: Engine, slots: np.ndarray, state: State, by_stamps: bool) -> Cells:
    """The site's cells in the features, the scales, the form, the vocabulary and the time of `state`."""
    (own, lift), sketched, d = (
        _rescaled(site, slots, state),
        sketch_width(site.settings.n_columns),
        state.n_features,
    )
    if not own.size:
        return state.summary.in_use()
    # What a site's absent features are on the working scale, if they are zero in the user's units.
    zeros = state.skew.to_working(np.zeros(d))
    zeros[slots] = 0.0
    if state.form == SUBSPACE:
        wide = _spread(own.in_features(len(slots)), slots, d, 1, site)
        cells = own._replace(
            wide_mean=wide.mean + zeros, wide_observed=wide.observed, wide_scatter=wide.scatter
        )
        cells = turned(cells, without_gaps(cells), lift, state.subspace)[0]
    else:
        places = np.concatenate([np.arange(sketched), sketched + slots])
        cells = own.in_features(len(slots)) if own.is_wide else own
        cells = _spread(cells, places, state.length("d"), state.length("rows"), site)
        cells.mean[:, sketched:] += zeros
    if state.skew.width.any():
        raw = _spread(own.in_user_units(len(slots)), slots, d, state.length("raw_rows"), site)
        cells = cells._replace(raw_mean=raw.mean, raw_scatter=raw.scatter)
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
