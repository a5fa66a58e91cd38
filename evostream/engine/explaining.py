"""Why a sample that a step has just measured got its score."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evostream.anomaly import reasons
from evostream.anomaly.histograms import MIXTURE, SINGLE, STRICT
from evostream.core.categories import sketch_width
from evostream.core.cells import Cells
from evostream.engine.state import State
from evostream.gaussian import matrices

# About 95% of a Gaussian lies within this many deviations.
RANGE_DEVIATIONS = 2.0


class Explanation(NamedTuple):
    """For each entry of a row, with NaN where there is nothing to say."""

    share: np.ndarray  # of the squared distances that make the score
    usual: np.ndarray  # the mean of what the sample was held against
    deviation: np.ndarray
    ranges: np.ndarray  # (3, entries): the low, usual and high values of its cluster
    verdict_factor: float = 1.0  # by which verdicts have raised or lowered the remoteness


def usual_ranges(state: State, groups: Cells, deviations: float) -> np.ndarray:
    """(groups, 3, features): the low, usual and high values, worked out on the working scales."""
    own = groups.in_features(state.n_features)
    deviation = np.sqrt(
        np.abs(matrices.diagonal(own.scatter)) / np.where(own.observed > 0, own.observed, np.nan)
    )
    values = own.mean[:, None] + deviations * np.array([[-1], [0], [1]]) * deviation[:, None]
    return state.skew.to_user(values).clip(state.marginals.low, state.marginals.high)


def explained(state: State, row: np.ndarray, density: int) -> Explanation:
    n_columns, is_seen = state.length("columns"), ~np.isnan(row)
    parts, (usual, deviation) = np.zeros(len(row)), np.full((2, len(row)), np.nan)
    ranges = np.full((3, len(row)), np.nan)
    if not len(state.density.fits) or not is_seen.any():
        shares = reasons.as_shares(parts, is_seen)
        return Explanation(np.where(is_seen, shares, np.nan), usual, deviation, ranges)
    if density in (MIXTURE, STRICT):
        references = reasons.references(
            state.density.distances, state.trust, state.length("d"), density == STRICT
        )
        own, sketched = (
            reasons.mixture_parts(state.density, references, state.summary.point),
            sketch_width(n_columns),
        )
        cells = state.summary.in_use()
        is_peer = cells.component == max(references, key=references.__getitem__)
        peers = (cells.select(is_peer) if is_peer.any() else cells).total()
        parts[:n_columns] = own[:sketched].sum() * reasons.category_shares(
            peers, state.vocabulary, row[:n_columns]
        )
        parts[n_columns:] = (
            reasons.wide_parts(peers, state.subspace, state.skew.to_working(row[n_columns:]))
            if peers.is_wide
            else own[sketched:]
        )
        # A component may be any slice of its cluster, and its own range would mislead.
        cluster = cells.select(cells.cluster == peers.cluster[0]).total()
        ranges[:, n_columns:] = usual_ranges(state, cluster, RANGE_DEVIATIONS)[0]
        peers = peers.in_user_units(state.n_features)
        observed, mean, scatter = peers.observed[0], peers.mean[0], peers.scatter[0]
    else:
        parts[n_columns:] = reasons.whole_parts(state.single, density == SINGLE)
        observed, mean, scatter = state.single.observed, state.single.mean, state.single.scatter
    usual[n_columns:] = np.where(observed > 0, mean, np.nan)
    deviation[n_columns:] = np.sqrt(
        np.abs(matrices.diagonal(scatter)) / np.where(observed > 0, observed, np.nan)
    )
    if density not in (MIXTURE, STRICT):
        ranges = usual + RANGE_DEVIATIONS * np.array([[-1], [0], [1]]) * deviation
    shares = reasons.with_rarities(reasons.as_shares(parts, is_seen), state.rarities)
    factor = state.rank_factor if density in (MIXTURE, STRICT) else 1.0
    return Explanation(np.where(is_seen, shares, np.nan), usual, deviation, ranges, factor)
