"""Carrying cells from one scale of their features to another.

Their moments in the user's units are kept exactly. Those on the new scale are estimates: each feature of a
cell is taken as two points that have its mean and variance, and the correlations stay as they were.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from evostream.core.cells import Cells
from evostream.core.marginals import Marginals
from evostream.core.skew import Skew
from evostream.gaussian import matrices


def rescaled(cells: Cells, marginals: Marginals, old: Skew, new: Skew) -> Cells:
    """The cells, whose features are on the scales `old`, on the scales `new`."""
    raw = cells.in_user_units(len(old.width))
    if not new.width.any():
        return cells.with_features(raw.mean, _carried(cells, marginals, old, new.to_working)[1], raw.scatter)
    mean, slopes = _carried(cells, marginals, old, new.to_working)
    is_same = (old.width == new.width) & (old.origin == new.origin)
    mean = np.where(is_same, cells.in_features(len(is_same)).mean, mean)
    carried = cells.with_features(mean, np.where(is_same, 1.0, slopes))
    return carried._replace(raw_mean=raw.mean, raw_scatter=raw.scatter)


def with_estimated_raw(cells: Cells, which: np.ndarray, marginals: Marginals, skew: Skew) -> Cells:
    """For some cells that have moved on the working scale, the moments in the user's units follow."""
    mean, slopes = _carried(cells, marginals, skew, lambda values: values)
    own = cells.in_features(len(skew.width))
    scatter = own.scatter * matrices.outer(slopes, slopes, own.rows)
    return cells._replace(
        raw_mean=np.where(which[:, None], mean, cells.raw_mean),
        raw_scatter=np.where(which[:, None, None], scatter, cells.raw_scatter),
    )


def _carried(
    cells: Cells, marginals: Marginals, skew: Skew, function: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The cells' means of a function of the user's values, and the factors on their deviations."""
    own = cells.in_features(len(skew.width))
    is_seen = own.observed > 0
    deviation = np.sqrt(np.abs(matrices.diagonal(own.scatter)) / np.where(is_seen, own.observed, np.inf))
    # A point that would lie outside the stream's range is drawn in, and the other makes up for it.
    below, above = own.mean - skew.to_working(marginals.low), skew.to_working(marginals.high) - own.mean
    with np.errstate(divide="ignore", invalid="ignore"):
        down = np.minimum(np.maximum(deviation, deviation * (deviation / above)), below)
        up = np.minimum(deviation * (deviation / down), above)
        is_spread = (deviation > 0) & (down > 0) & (up > 0)
        down, up = np.where(is_spread, down, 0.0), np.where(is_spread, up, 0.0)
        lower, upper = function(skew.to_user(own.mean - down)), function(skew.to_user(own.mean + up))
        share = np.where(is_spread, down / (down + up), 0.0)
        slopes = np.where(is_spread, np.sqrt(share * (1 - share)) * (upper - lower) / deviation, 0.0)
    return lower + share * (upper - lower), slopes
