"""With half_life="auto": noticing that a cluster has changed, and following one that moves."""

from __future__ import annotations

import math

import numpy as np

from evostream.cluster.density import Density
from evostream.cluster.tracks import Tracks
from evostream.compiling import subroutine
from evostream.core.marginals import Marginals
from evostream.core.placing import whiten_gap
from evostream.core.skew import Skew, to_working
from evostream.core.summary import Summary
from evostream.gaussian.lanes import WIDTH

# Residuals count up to this many standard deviations, so that skew and outliers cannot pass for change.
RESIDUAL_CLIP = 2.0
# A resting cluster averages its residuals, and their squares, over about this many samples.
WATCH_SAMPLES = 64
# It is disturbed when either average is this many standard errors off, which chance does not do in
# a hundred million samples.
WATCH_ERRORS = 6.5
BIAS_BOUND = WATCH_ERRORS / math.sqrt(2 * WATCH_SAMPLES)
# A clipped square has a deviation of at most √3, and a mean of at most 1.
EXCESS_BOUND = math.sqrt(3) * BIAS_BOUND

# A moving cluster must react within a few samples, and a false alarm costs it only some precision.
FOLLOW_SAMPLES = 6
FOLLOW_BOUND = 2.5 / math.sqrt(2 * FOLLOW_SAMPLES - 1)
FOLLOW_CLIP = 3.0
# Each sample that finds the track lagging leaves it this share of its memory, down to the least that
# still averages out noise.
MEMORY_KEPT = 0.7
LEAST_MEMORY = 10.0


@subroutine
def watch(tracks: Tracks, cluster: int, x: np.ndarray) -> bool:
    """Add the sample to a resting cluster's averages. Return whether they show a change."""
    centre, inverse_scale = tracks.centre, tracks.inverse_scale
    bias, excess, changed = tracks.bias, tracks.excess, False
    for j in range(len(x)):
        residual = (x[j] - centre[cluster, j]) * inverse_scale[cluster, j]
        residual = min(max(residual, -RESIDUAL_CLIP), RESIDUAL_CLIP) if residual == residual else 0.0
        bias[cluster, j] += (residual - bias[cluster, j]) * (1 / WATCH_SAMPLES)
        excess[cluster, j] += (residual * residual - 1 - excess[cluster, j]) * (1 / WATCH_SAMPLES)
        changed |= (abs(bias[cluster, j]) > BIAS_BOUND) | (excess[cluster, j] > EXCESS_BOUND)
    return changed


@subroutine
def follow(
    tracks: Tracks,
    cluster: int,
    summary: Summary,
    density: Density,
    marginals: Marginals,
    skew: Skew,
    now: int,
) -> None:
    """Move a cluster to where the sample shows it to be, by an alpha-beta filter on each feature.

    The gains are those of a least-squares line through the last `memory` samples. The memory grows
    while the line holds and shrinks when the residuals are biased to one side.
    """
    x, shift, elapsed = summary.point, summary.gap, now - tracks.last_seen[cluster]
    centre, inverse_scale = tracks.centre[cluster], tracks.inverse_scale[cluster]
    bias, velocity = tracks.bias[cluster], tracks.velocity[cluster]
    memory, interval = tracks.memory[cluster], tracks.interval[cluster]
    first = (
        len(x) if summary.cells.wide_mean.size else len(x) - len(marginals.low)
    )  # coordinate that is a feature
    # After a long silence the sample is evidence that the cluster is still about here.
    elapsed = min(elapsed, FOLLOW_SAMPLES * interval)
    for j in range(len(x)):
        shift[j] = velocity[j] * elapsed
        if x[j] == x[j] and inverse_scale[j] > 0:
            residual = min(max((x[j] - centre[j] - shift[j]) * inverse_scale[j], -FOLLOW_CLIP), FOLLOW_CLIP)
            bias[j] += (residual - bias[j]) / FOLLOW_SAMPLES
            m = max(LEAST_MEMORY, memory[j] * MEMORY_KEPT if abs(bias[j]) > FOLLOW_BOUND else memory[j] + 1)
            gain = residual / (inverse_scale[j] * (m + 1) * (m + 2))
            shift[j] += (4 * m + 2) * gain
            velocity[j] += 6 * gain / interval
            memory[j] = m
        # A track may overshoot, but no cluster lies beyond all that the stream has shown.
        if j >= first:
            origin, width = skew.origin[j - first], skew.width[j - first]
            low = to_working(marginals.low[j - first], origin, width)
            high = to_working(marginals.high[j - first], origin, width)
            shift[j] = min(max(centre[j] + shift[j], low), high) - centre[j]
        shift[j] = shift[j] if inverse_scale[j] > 0 and abs(shift[j]) < math.inf else 0.0
        centre[j] += shift[j]
    _translate(summary, density, cluster)


@subroutine
def _translate(summary: Summary, density: Density, cluster: int) -> None:
    """Move the cluster's components and cells by `summary.gap`."""
    shift, owner = summary.gap, summary.cells.cluster
    d = len(shift)
    for k in range(len(density.cluster)):
        if density.cluster[k] == cluster:
            for j in range(d):
                density.mean[k // WIDTH, j, k % WIDTH] += shift[j]
    whiten_gap(summary)
    mean, whitened, step = summary.cells.mean, summary.whitened_means, summary.whitened
    for cell in range(summary.n_cells):
        if owner[cell] == cluster:
            for j in range(d):
                mean[cell, j] += shift[j]
    for j in range(d):
        along = step[j]
        for cell in range(summary.n_cells):
            whitened[j, cell] += along if owner[cell] == cluster else np.float32(0)
