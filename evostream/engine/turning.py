"""Keeping a wide stream's subspace on its main directions."""

from __future__ import annotations

import numpy as np

from evostream.cluster.tracks import Tracks
from evostream.core.cells import Cells
from evostream.core.marginals import Marginals
from evostream.core.scales import WIDE_NARROWING, Scales, measure_features
from evostream.core.skew import Skew
from evostream.core.subspace import RANK, Subspace, principal, turned, within_vectors


def without_gaps(cells: Cells) -> Cells:
    """A wide stream's cells by their features, with estimates for what was missing."""
    features = cells.in_features(cells.wide_mean.shape[1])
    return features.completed(features.inverse_scale()) if features.has_gaps else features


def feature_scales(marginals: Marginals, skew: Skew) -> Scales:
    return measure_features(marginals, skew, WIDE_NARROWING, 1.0)


def shifts(cells: Cells, subspace: Subspace) -> np.ndarray:
    """How far in the features the cells have been moved within the subspace."""
    return (cells.mean[:, -RANK:] - subspace.coordinates(without_gaps(cells).mean)) @ subspace.lift().T


def stretched(subspace: Subspace, before: Cells, after: Cells) -> Subspace:
    """For cells whose features have been rescaled, so that their coordinates stand for about the same."""
    if not before.is_wide:
        return subspace
    old, new = (without_gaps(cells).inverse_scale() for cells in (before, after))
    ratio = np.divide(new, old, out=np.ones(len(old)), where=(old > 0) & (new > 0))
    return subspace._replace(inverse_scale=subspace.inverse_scale * ratio)


def refocused(
    cells: Cells, tracks: Tracks, old: Subspace, marginals: Marginals, skew: Skew
) -> tuple[Cells, Tracks, Subspace]:
    """The cells and tracks in the subspace that suits the cells now."""
    lift, features = old.lift(), without_gaps(cells)
    new = principal(features, feature_scales(marginals, skew), within_vectors(cells, lift))
    cells, turn = turned(cells, features, lift, new)
    return cells, tracks._replace(velocity=tracks.velocity @ turn.T, bias=tracks.bias @ turn.T), new
