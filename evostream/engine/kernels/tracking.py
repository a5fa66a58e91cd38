"""With half_life="auto": noticing that a cluster has changed, and following one that moves."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import inlined, subroutine
from evostream.engine.kernels.cells import whiten_gap
from evostream.engine.kernels.state import State

AT_REST, DISTURBED, MOVING = 0, 1, 2

# Residuals count up to this many standard deviations, so that skew and outliers cannot pass for change.
RESIDUAL_CLIP = 2.0
# A resting cluster averages its residuals, and their squares, over about this many samples.
WATCH_SAMPLES = 64
# It is disturbed when either average is this many standard errors off, which chance does not do in
# a hundred million samples.
WATCH_ERRORS = 6.5
LEAN_BOUND = WATCH_ERRORS / math.sqrt(2 * WATCH_SAMPLES)
# A clipped square has a deviation of at most √3, and a mean of at most 1.
SWELL_BOUND = math.sqrt(3) * LEAN_BOUND

# A moving cluster must react within a few samples, and a false alarm costs it only some precision.
FOLLOW_SAMPLES = 6
FOLLOW_BOUND = 2.5 / math.sqrt(2 * FOLLOW_SAMPLES - 1)
FOLLOW_CLIP = 3.0
# Each sample that finds the track lagging leaves it this share of its memory, down to the least that
# still averages out noise.
MEMORY_KEPT = 0.7
LEAST_MEMORY = 10.0

# A cluster has stopped once it has missed this many of its samples, which has a chance of e⁻²⁰.
MISSED_SAMPLES = 20
# Real streams come in runs, so it must also have been silent for this long.
LEAST_SILENCE = 2000


@subroutine
def watch(state: State, cluster: int) -> bool:
    """Add the sample to a resting cluster's averages. Return whether they show a change."""
    x, centre, sharpness = state.sample, state.cluster_centre, state.cluster_sharpness
    lean, swell, changed = state.cluster_lean, state.cluster_swell, False
    for j in range(state.d):
        residual = (x[j] - centre[cluster, j]) * sharpness[cluster, j]
        residual = min(max(residual, -RESIDUAL_CLIP), RESIDUAL_CLIP) if residual == residual else 0.0
        lean[cluster, j] += (residual - lean[cluster, j]) * (1 / WATCH_SAMPLES)
        swell[cluster, j] += (residual * residual - 1 - swell[cluster, j]) * (1 / WATCH_SAMPLES)
        changed |= (abs(lean[cluster, j]) > LEAN_BOUND) | (swell[cluster, j] > SWELL_BOUND)
    return changed


@subroutine
def follow(state: State, cluster: int) -> None:
    """Move a cluster to where the sample shows it to be, by an alpha-beta filter on each feature.

    The gains are those of a least-squares line through the last `memory` samples. The memory grows
    while the line holds and shrinks when the residuals lean to one side.
    """
    x, shift, elapsed = state.sample, state.gap, state.n_samples - state.cluster_heard[cluster]
    centre, sharpness = state.cluster_centre[cluster], state.cluster_sharpness[cluster]
    lean, velocity = state.cluster_lean[cluster], state.cluster_velocity[cluster]
    memory, interval = state.cluster_memory[cluster], state.cluster_interval[cluster]
    # After a long silence the sample is evidence that the cluster is still about here.
    elapsed = min(elapsed, FOLLOW_SAMPLES * interval)
    for j in range(state.d):
        shift[j] = velocity[j] * elapsed
        if x[j] == x[j] and sharpness[j] > 0:
            residual = min(max((x[j] - centre[j] - shift[j]) * sharpness[j], -FOLLOW_CLIP), FOLLOW_CLIP)
            lean[j] += (residual - lean[j]) / FOLLOW_SAMPLES
            m = max(LEAST_MEMORY, memory[j] * MEMORY_KEPT if abs(lean[j]) > FOLLOW_BOUND else memory[j] + 1)
            gain = residual / (sharpness[j] * (m + 1) * (m + 2))
            shift[j] += (4 * m + 2) * gain
            velocity[j] += 6 * gain / interval
            memory[j] = m
        centre[j] += shift[j]
    _translate(state, cluster)


@inlined
def _translate(state: State, cluster: int) -> None:
    d, shift, owner = state.d, state.gap, state.cell_cluster
    for k in range(state.n_clustered):
        if state.component_cluster[k] == cluster:
            for j in range(d):
                state.component_mean[k, j] += shift[j]
    whiten_gap(state)
    mean, places, step = state.cell_mean, state.cell_place, state.place
    for cell in range(state.n_cells):
        if owner[cell] == cluster:
            for j in range(d):
                mean[cell, j] += shift[j]
    for j in range(d):
        along = step[j]
        for cell in range(state.n_cells):
            places[j, cell] += along if owner[cell] == cluster else np.float32(0)


@subroutine
def any_silent(state: State) -> bool:
    for cluster in range(state.n_clusters):
        patience = max(LEAST_SILENCE, MISSED_SAMPLES * state.cluster_interval[cluster])
        if state.n_samples - state.cluster_heard[cluster] > patience:
            return True
    return False
