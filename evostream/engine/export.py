"""An engine that is coarse enough to share."""

from __future__ import annotations

import numpy as np

from evostream.anomaly.verdicts import Verdicts
from evostream.core.cells import Cells
from evostream.core.metric import Metric
from evostream.core.rescaling import rescaled
from evostream.core.skew import Skew
from evostream.engine import turning
from evostream.engine.engine import Engine
from evostream.engine.federation import passed, successor, with_skew
from evostream.engine.state import State
from evostream.engine.teaching import placed
from evostream.gaussian import matrices
from evostream.packing import NONE

# A covariance over fewer rows than coordinates gives away the space that they span, and over not many more it
# nearly does. So a cell keeps its correlations only with this many distinct rows for each coordinate.
ROWS_FOR_EACH = 2


def coarsened(site: Engine, fewest: float) -> Engine | None:
    """A copy in which every cell, and every feature of it, is worth at least `fewest` samples, if any is."""
    fewest *= 1 - 1e-9  # effective counts are ratios, which round
    source, cells = site.state, site.cells()
    cells = cells.select((cells.weight > 0) & ((cells.cluster != NONE) | (cells.samples >= fewest)))
    spanning = ROWS_FOR_EACH * cells.rows * (1 - 1e-9) if cells.rows > 1 else 0.0
    cells, distinct = _pooled(cells, source.summary.metric, fewest, spanning)
    if cells.is_wide and distinct.sum() < spanning:  # the subspace itself would be the span of the rows
        return None
    cells = _without_rare_features(
        _without_correlations(cells, distinct < spanning), fewest, source.n_features
    )
    if not cells.size:
        return None
    skew = _rounded(source.skew)
    before, cells = cells, rescaled(cells, source.marginals, source.skew, skew) if skew.width.any() else cells
    # A category is named only if enough samples had it.
    codes = source.vocabulary.code * (
        cells.counts.sum(axis=0) * cells.samples.sum() >= fewest * cells.weight.sum()
    )
    cells = source.vocabulary.keeping(codes, cells._replace(exemplars=np.zeros_like(cells.exemplars)))
    state = with_skew(
        successor([site], source.n_features, source.form, source.n_samples, source.clock.now), skew
    )
    state = state.replace(
        marginals=source.marginals.imitating(cells, skew),
        vocabulary=state.vocabulary._replace(code=codes),
        subspace=turning.stretched(source.subspace, before, cells),
        tracks=state.tracks._replace(last_seen=source.tracks.last_seen, is_dormant=source.tracks.is_dormant),
        verdicts=_coarse_verdicts(source, codes, fewest),
    )
    return passed(site, state, cells, [])


def _pooled(cells: Cells, metric: Metric, fewest: float, spanning: float) -> tuple[Cells, np.ndarray]:
    """With each small cell merged into the nearest of its cluster, and the count of distinct rows in each."""
    from scipy.sparse import coo_array  # slow to import, and only this needs it
    from scipy.sparse.csgraph import connected_components

    distinct = np.minimum(cells.samples, np.maximum(cells.weight / cells.copies.mean(axis=1), 1.0))
    while len(small := np.flatnonzero((cells.samples < fewest) | (distinct < spanning))):
        means = metric.whitened(cells.mean)
        distances = (means**2).sum(axis=1) - 2 * means[small] @ means.T
        distances[(cells.cluster[small, None] != cells.cluster) | (cells.cluster == NONE)] = np.inf
        distances[np.arange(len(small)), small] = np.inf
        has_partner = np.isfinite(distances.min(axis=1))
        if not has_partner.any():
            break
        ends = small[has_partner], distances.argmin(axis=1)[has_partner]
        graph = coo_array((np.ones(len(ends[0])), ends), (cells.size, cells.size))
        count, groups = connected_components(graph, directed=False)
        cells, distinct = cells.pooled(groups.astype(np.int64), count), np.bincount(groups, distinct)
    return cells, distinct


def _without_correlations(cells: Cells, which: np.ndarray) -> Cells:
    def plain(scatter: np.ndarray) -> np.ndarray:
        kept = np.eye(*scatter.shape[1:]) if scatter.shape[1] > 1 else 1.0
        return np.where(which[:, None, None], scatter * kept, scatter)

    trend = cells.trend * ~which[:, None]
    return cells._replace(scatter=plain(cells.scatter), raw_scatter=plain(cells.raw_scatter), trend=trend)


def _without_rare_features(cells: Cells, fewest: float, n_features: int) -> Cells:
    shown, wide = (
        cells.samples[:, None] * each >= fewest * cells.weight[:, None]
        for each in (cells.observed, cells.wide_observed)
    )
    if cells.raw_mean.shape[1]:
        raw = wide if cells.is_wide else shown[:, -n_features:]
        kept = matrices.outer(raw, raw, cells.raw_scatter.shape[1])
        cells = cells._replace(raw_mean=cells.raw_mean * raw, raw_scatter=cells.raw_scatter * kept)
    return cells._replace(
        mean=cells.mean * shown,
        observed=cells.observed * shown,
        trend=cells.trend * shown,
        scatter=cells.scatter * matrices.outer(shown, shown, cells.rows),
        wide_mean=cells.wide_mean * wide,
        wide_observed=cells.wide_observed * wide,
        wide_scatter=cells.wide_scatter * wide[:, None],
    ).select(shown.any(axis=1))


def _rounded(skew: Skew) -> Skew:
    """A curve's origin and width come from a feature's extreme value, which they must not give away."""
    width = np.where(skew.width > 0, 2 ** np.ceil(np.log2(np.maximum(skew.width, 1e-300))), 0.0)
    return Skew(np.rint(skew.origin / np.where(width > 0, width, np.inf)) * width, width)


def _coarse_verdicts(source: State, codes: np.ndarray, fewest: float) -> Verdicts:
    """As with cells, small ones are merged with others that agree, or dropped."""
    verdicts, n_columns = source.verdicts, len(codes)
    # A feature that one row alone had would survive any pooling.
    is_whole = ~np.isnan(verdicts.rows[:, n_columns:]).any(axis=1)
    verdicts = Verdicts.of(verdicts.rows[is_whole], verdicts.votes[is_whole], len(verdicts.whitened))
    wanted = max(2, np.abs(verdicts.votes).sum() // (2 * fewest))
    while len(verdicts.votes) > wanted and fewest > 1:
        count, verdicts = len(verdicts.votes), placed(source, verdicts)[0].pooled(n_columns, wanted)
        if len(verdicts.votes) == count:
            break
    kept = np.abs(verdicts.votes) >= fewest
    rows = verdicts.rows[kept]
    rows[:, :n_columns][~(rows[:, :n_columns, None] == codes).any(axis=2)] = np.nan
    return Verdicts.of(rows, verdicts.votes[kept], len(verdicts.whitened))
