"""What is no cluster: one broad Gaussian behind the clusters, and groups too light to tell from it."""

from __future__ import annotations

import math

import numpy as np

from evostream.cluster.mixture import Mixture
from evostream.compiling import kernel, subroutine
from evostream.core.neighbours import weighted_median
from evostream.gaussian import matrices
from evostream.gaussian.inverting import inverted
from evostream.gaussian.pooling import pool

# The background's level is this many nats below that of most of the stream. A component stands out from it
# by half as many.
CONTRAST = 3.0
# This share of the stream is that much denser and lies inside it, unlike a blob in a shell of its weight.
INSIDE_SHARE = 0.6
# Fewer samples than this are strays, unless most of the stream is in groups about that small.
FEWEST_SAMPLES = 8.0


def is_background(mixture: Mixture) -> np.ndarray:
    """For each component.

    Spikes of many sizes make backgrounds within backgrounds, so they are taken away from the widest in.
    """
    levels, is_found = mixture.levels, np.zeros(mixture.size, bool)
    is_sparse = levels < _median(levels, mixture.weights) - CONTRAST
    while is_sparse.any():
        is_widest, is_noise = _widest_background(mixture, levels, is_sparse)
        is_found, is_sparse = is_found | is_noise, is_sparse & ~is_widest & ~is_noise
    return is_found


def _widest_background(
    mixture: Mixture, levels: np.ndarray, is_sparse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sparse components are pooled into one Gaussian. Those that stand out from it leave, and the rest
    are pooled again. Returns what remains, and the background, which there is if most of the stream lies
    inside that.
    """
    weights, d = mixture.weights, mixture.n_varying
    # The level of a light one is mostly chance, so it must stand out by more to be left out at the end.
    sure_levels = np.where(is_sparse, levels - CONTRAST * FEWEST_SAMPLES / weights, np.inf)
    while True:  # the sparsest never leaves
        scatters = mixture.covariances[is_sparse] * weights[is_sparse, None, None]
        everyone = np.zeros(len(scatters), np.int64)
        weight, mean, scatter = pool(weights[is_sparse], mixture.means[is_sparse], scatters, everyone, 1)
        precision, log_det = inverted(scatter / weight)
        highest = mixture.plane * (np.log(weight) - log_det / 2) + CONTRAST / 2
        stands_out = is_sparse & (levels > np.maximum(highest, levels[is_sparse].min()))
        if not stands_out.any():
            gaps = mixture.means - mean
            distances = (matrices.apply(precision[0], gaps) * gaps).sum(axis=1)
            is_inside = distances < d + 2 * math.sqrt(2 * d)  # two deviations of χ² above its mean
            inside = weights @ (is_inside & (levels > highest + CONTRAST / 2))
            return is_sparse, (sure_levels <= highest) & (inside > INSIDE_SHARE * weights.sum())
        is_sparse = is_sparse & ~stands_out


@kernel
def _median(values: np.ndarray, weights: np.ndarray) -> float:
    return weighted_median(values, weights)


@subroutine
def least_weight(weights: np.ndarray) -> float:
    """Of groups with these weights, the lighter ones are strays."""
    return min(FEWEST_SAMPLES, weighted_median(weights, weights) / 2)
