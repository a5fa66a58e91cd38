"""Keeping a wide stream's subspace on its main directions."""

from __future__ import annotations

import numpy as np

from evostream.cluster.tracks import MOVING, Tracks
from evostream.core.cells import Cells
from evostream.core.evidence import as_evidence
from evostream.core.scales import measure_features, without_glitches
from evostream.core.subspace import RANK, Subspace, principal, turned, within_vectors
from evostream.core.survey import Survey


def without_gaps(cells: Cells) -> Cells:
    """A wide stream's cells by their features, with estimates for what was missing."""
    features = cells.in_features(cells.wide_mean.shape[1])
    return features.completed(features.sharpness()) if features.has_gaps else features


def subspace_for(cells: Cells, lift: np.ndarray, survey: Survey, n_samples: int) -> Subspace:
    """`lift` takes the cells' last coordinates to the features."""
    features = without_glitches(without_gaps(cells))
    scales = measure_features(as_evidence(features), survey, n_samples)
    return principal(features, scales, within_vectors(cells, lift))


def refocused(
    cells: Cells, tracks: Tracks, old: Subspace, survey: Survey, n_samples: int
) -> tuple[Cells, Tracks, Subspace]:
    """The cells and tracks in the subspace that suits the cells now."""
    lift, is_moved = old.lift(), np.append(tracks.motion == MOVING, False)[cells.cluster]
    if is_moved.any():  # they have been followed in the subspace alone
        shift = (cells.mean[:, -RANK:] - old.coordinates(without_gaps(cells).mean)) @ lift.T
        cells = cells._replace(wide_mean=cells.wide_mean + shift * is_moved[:, None])
    new = subspace_for(cells, lift, survey, n_samples)
    cells, turn = turned(cells, without_gaps(cells), lift, new)
    return cells, tracks._replace(velocity=tracks.velocity @ turn.T, bias=tracks.bias @ turn.T), new
