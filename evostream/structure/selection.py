"""Which groups of components are clusters, and making their number what the user asked for."""

from __future__ import annotations

import math

import numpy as np

from evostream.gaussian import matrices
from evostream.packing import NONE
from evostream.structure.components import MergeRule, Mixture, merge_cheapest, pool_groups
from evostream.summary import neighbours
from evostream.summary.metric import Cloud

# Fewer samples than this are strays, unless most of the stream is in groups about that small.
FEWEST_SAMPLES = 8.0
# Background is at least this many times less dense than the clusters that lie in it.
BACKGROUND_CONTRAST = 4.0
# It is also this many times wider in variance, or a rare cluster of usual width would pass for it.
BACKGROUND_WIDTH = 3.5
# And they outweigh it by this much, which a ring around a blob of its own size does not satisfy.
BACKGROUND_OUTWEIGHED = 1.5
# A group with less than this share of the stream, and this many times wider in variance than is
# typical, is scattered outliers.
SCATTERED_SHARE, SCATTERED_WIDTH = 0.005, 9.0


def select_clusters(cloud: Cloud, mixture: Mixture, log_peaks: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The cluster of each component, or NONE for those of strays and background."""
    n_groups, d = groups.max() + 1, cloud.places.shape[1]
    if n_groups == 1:
        return groups
    weights = np.bincount(groups, mixture.weights)
    log_widths = np.log(matrices.diagonal(mixture.covariances).sum(axis=1))
    log_widths = np.bincount(groups, mixture.weights * log_widths) / weights
    typical = np.sort(weights)[np.searchsorted(np.sort(weights).cumsum(), weights.sum() / 2)]
    is_noise = weights < min(FEWEST_SAMPLES, typical / 2)
    is_wide = log_widths > weights @ log_widths / weights.sum() + math.log(SCATTERED_WIDTH)
    is_noise |= is_wide & (weights < SCATTERED_SHARE * weights.sum())

    peaks = np.full(n_groups, -np.inf)
    np.maximum.at(peaks, groups, log_peaks)
    is_denser = peaks[groups] > peaks[:, None] + math.log(BACKGROUND_CONTRAST)
    log_volumes = 2 * (np.log(mixture.weights) - log_peaks) / d
    own_volumes = np.bincount(groups, mixture.weights * log_volumes) / weights
    is_denser &= log_volumes < own_volumes[:, None] - math.log(BACKGROUND_WIDTH)
    suspects = np.flatnonzero(~is_noise & (is_denser @ mixture.weights > BACKGROUND_OUTWEIGHED * weights))
    if len(suspects):
        pooled = pool_groups(cloud, groups[mixture.groups])
        for group in suspects:
            gaps = matrices.apply(
                matrices.whiteners(pooled.covariances[group]), mixture.means - pooled.means[group]
            )
            # A uniform box reaches √3 deviations along each axis.
            encloses = is_denser[group] & ((gaps**2).sum(axis=1) < d + 2 * math.sqrt(2 * d))
            is_noise[group] = encloses @ mixture.weights > BACKGROUND_OUTWEIGHED * weights[group]
    is_noise[weights.argmax()] &= not is_noise.all()
    return neighbours.renumbering(~is_noise)[groups]


def with_count(cloud: Cloud, mixture: Mixture, clusters: np.ndarray, wanted: int, device: str) -> np.ndarray:
    """Make `wanted` clusters, by the merges that lose least.

    Too many clusters are merged. With too few, their components are merged again, within each cluster
    only, until the count is reached. The heaviest strays make up any that are still lacking.
    """
    clusters = clusters.copy()
    strays = np.flatnonzero(clusters == NONE)
    lacking = max(0, wanted - (mixture.size - len(strays)))
    promoted = strays[np.argsort(-mixture.weights[strays], kind="stable")[:lacking]]
    clusters[promoted] = clusters.max() + 1 + np.arange(len(promoted))
    found, kept = clusters.max() + 1, np.flatnonzero(clusters != NONE)
    if found == wanted:
        return clusters
    scatters = (mixture.covariances - cloud.floor) * mixture.weights[:, None, None]
    parts = Cloud(mixture.weights[kept], mixture.means[kept], scatters[kept], cloud.floor)
    merged = pool_groups(parts, clusters[kept] if found > wanted else np.arange(len(kept)))
    rule = MergeRule("overlap", math.inf, device)
    while merged.size > wanted:
        owner = np.zeros(merged.size, np.int64)
        owner[merged.groups] = clusters[kept] * (found < wanted)
        pairs = neighbours.pairs_of(neighbours.nearest(merged.means))
        if not (owner[pairs[0]] == owner[pairs[1]]).any():
            pairs = np.stack(np.triu_indices(merged.size, 1))
        edges = rule.edges(merged, pairs[:, owner[pairs[0]] == owner[pairs[1]]])
        merged = merge_cheapest(parts, merged, edges, max(1, (merged.size - wanted) // 4))
    clusters[kept] = merged.groups
    return clusters
