"""An engine that is coarse enough to share."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evostream.engine.engine import Engine
from evostream.engine.federation import passed, successor
from evostream.engine.state import blank_state
from evostream.gaussian import matrices
from evostream.packing import NONE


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
    shown, wide = (
        cells.samples[:, None] * each >= fewest * cells.weight[:, None]
        for each in (cells.observed, cells.wide_observed)
    )
    cells = cells._replace(
        mean=cells.mean * shown,
        observed=cells.observed * shown,
        trend=cells.trend * shown,
        scatter=cells.scatter * matrices.outer(shown, shown, cells.rows),
        wide_mean=cells.wide_mean * wide,
        wide_observed=cells.wide_observed * wide,
        wide_scatter=cells.wide_scatter * wide[:, None],
    ).select(shown.any(axis=1))

    source = site.state
    if not cells.size:
        return Engine(
            site.settings,
            blank_state(site.settings, source.n_features, source.form).replace(next_id=source.next_id),
        )
    state = successor([site], source.n_features, source.form, source.n_samples, source.clock.now)
    # A category is named only if enough samples had it.
    codes = source.vocabulary.code * (
        cells.counts.sum(axis=0) * cells.samples.sum() >= fewest * cells.weight.sum()
    )
    cells = source.vocabulary.keeping(codes, cells)
    # A feature's usual value is some sample's value, so it goes only if enough samples had it.
    survey = source.survey.decayed(source.clock.decay())
    is_common = survey.lead * cells.samples.sum() >= fewest * cells.weight.sum()
    survey = survey._replace(
        last=state.survey.last, mode=survey.mode * is_common, lead=survey.lead * is_common
    )
    state = state.replace(
        survey=survey.spanning(cells),
        vocabulary=state.vocabulary._replace(code=codes),
        subspace=source.subspace,
        tracks=state.tracks._replace(last_seen=source.tracks.last_seen, is_dormant=source.tracks.is_dormant),
    )
    return passed(site, state, cells, [])
