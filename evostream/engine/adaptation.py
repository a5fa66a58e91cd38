"""What half_life="auto" does at a pass: find the clusters that move, and forget what is out of date."""

from __future__ import annotations

import numpy as np

from evostream.engine import matrices
from evostream.engine.cells import Cells
from evostream.engine.identity import Succession
from evostream.engine.kernels import tracking
from evostream.engine.kernels.state import NONE, State
from evostream.engine.kernels.tracking import AT_REST, DISTURBED, MOVING

# A cluster moves if a feature's regression on arrival has this χ², which chance gives once in 10⁷
# tests, and explains this share of its variance: half a deviation from the first sample to the last.
TREND_EVIDENCE, TREND_SHARE = 28.0, 0.02
# Once it moves, a feature with this χ² is taken to have a velocity too.
VELOCITY_EVIDENCE = 9.0
# A moving cluster remembers at least this many samples, and more for each row of its covariance.
MOVING_SAMPLES, MOVING_SAMPLES_PER_ROW = 200.0, 10.0
# It is at rest again when its track has held for this many samples, and gone less than that many
# deviations in them.
SETTLED_SAMPLES, SETTLED_DRIFT = 2000.0, 0.5
# Noise is kept for at most this many times as long as the oldest cluster, or it would come to outweigh
# clusters that forget. In a stationary stream it is never more than twice as old.
NOISE_AGE = 3.0

# Stands for a cluster whose cells have all been pooled into others. Its square is still above zero.
EMPTY_WEIGHT = 1e-100

_TRACK = ("motion", "heard", "lean", "swell", "velocity", "memory")


def forget(cells: Cells, state: State) -> Cells:
    """Drop the clusters that have stopped, and shorten the memory of those that move."""
    if not state.n_clusters:
        return cells
    now, owner = state.n_samples, cells.cluster % (state.n_clusters + 1)
    patience = np.maximum(tracking.LEAST_SILENCE, tracking.MISSED_SAMPLES * state.used("cluster_interval"))
    has_stopped = np.append(now - state.used("cluster_heard") > patience, False)
    weights, squares, ages = (
        np.bincount(owner, values, state.n_clusters + 1) + EMPTY_WEIGHT
        for values in (cells.weight, cells.squares, cells.weight * (now + 1 - cells.arrival))
    )
    least = MOVING_SAMPLES + MOVING_SAMPLES_PER_ROW * cells.rows
    remembered = np.maximum(least, state.used("cluster_memory").min(axis=1))
    kept = np.ones(state.n_clusters + 1)
    moving = np.flatnonzero(state.used("cluster_motion") == MOVING)
    kept[moving] = np.minimum(1.0, remembered[moving] * squares[moving] / weights[moving] / weights[moving])
    ages *= kept / weights
    if not has_stopped[:-1].all():
        kept[-1] = min(1.0, NOISE_AGE * ages[:-1][~has_stopped[:-1]].max() / ages[-1])
    if kept[owner].min() < 1:
        cells = cells.shortened(kept[owner], now)
    return cells if has_stopped[owner].all() else cells.select(~has_stopped[owner])


def inherit_tracks(state: State, succession: Succession) -> None:
    """Renumber the clusters. Each carries on its parent's track, and a newborn starts at rest."""
    parents, is_born = succession.parents, succession.parents == NONE
    tracks = {name: getattr(state, "cluster_" + name)[np.maximum(parents, 0)] for name in _TRACK}
    for values in tracks.values():
        values[is_born] = 0
    tracks["heard"][is_born] = state.n_samples
    # A merge or split moves a cluster's centre, and accounts for whatever disturbed it.
    is_changed = np.isin(succession.ids, [id for event in succession.events for id in event.after])
    tracks["lean"][is_changed] = tracks["swell"][is_changed] = 0.0
    tracks["motion"][is_changed & (tracks["motion"] == DISTURBED)] = AT_REST
    state.n_clusters = len(parents)
    state.put("cluster_id", succession.ids)
    for name, values in tracks.items():
        getattr(state, "cluster_" + name)[: len(parents)] = values


def aim_tracks(state: State, clusters: Cells, variances: np.ndarray) -> None:
    """Tell the kernels where the clusters are, how wide, and how often each gets a sample."""
    state.put("cluster_centre", clusters.mean)
    state.put("cluster_interval", np.maximum(clusters.span / clusters.samples, 1.0))
    # A centre from few samples is itself off, by as much as an average of residuals may be.
    seen = np.maximum(_distinct(clusters)[:, None] * clusters.observed / clusters.weight[:, None], 1e-9)
    is_moving = state.used("cluster_motion")[:, None] == MOVING
    doubt = np.where(is_moving, 1.0, 1 + 2 * tracking.WATCH_SAMPLES / seen)
    state.put("cluster_sharpness", 1 / np.sqrt(variances) / np.sqrt(doubt))


def set_in_motion(cells: Cells, clusters: Cells, state: State) -> Cells | None:
    """Start following the clusters that have changed, and stop for those that have settled.

    A cluster that moved unnoticed has left a streak. Its velocity is the slope of its samples on their
    arrival, and the cells' moments are enough to carry every sample along it to the present. Returns
    the cells if that has changed any.
    """
    motion, velocity, memory = (state.used("cluster_" + name) for name in ("motion", "velocity", "memory"))
    interval, samples = state.used("cluster_interval"), _distinct(clusters)[:, None]
    drift = np.abs(velocity) * state.used("cluster_sharpness") * interval[:, None] * SETTLED_SAMPLES
    has_settled = (motion == MOVING) & ((memory > SETTLED_SAMPLES) & (drift < SETTLED_DRIFT)).all(axis=1)

    tiny = np.finfo(float).tiny
    slope = clusters.trend / (clusters.arrival_scatter[:, None] + tiny)
    explained = (slope * clusters.trend / (matrices.diagonal(clusters.scatter) + tiny)).clip(0.0, 0.999)
    seen = samples * clusters.observed / clusters.weight[:, None]
    evidence = -np.maximum(seen - 3, 0.0) * np.log1p(-explained)
    has_trend = ((evidence > TREND_EVIDENCE) & (explained > TREND_SHARE)).any(axis=1)
    starts = (motion == DISTURBED) | ((motion == AT_REST) & has_trend)

    is_sloped = starts[:, None] & (evidence > VELOCITY_EVIDENCE)
    slope = np.where(is_sloped, slope, 0.0)
    motion[has_settled], motion[starts] = AT_REST, MOVING
    velocity[starts], velocity[has_settled] = slope[starts], 0.0
    has_changed = is_sloped | (np.abs(state.used("cluster_lean")) > tracking.LEAN_BOUND / 2)
    memory[starts] = np.where(has_changed, 2 * tracking.LEAST_MEMORY, np.minimum(samples, MOVING_SAMPLES))[
        starts
    ]
    state.used("cluster_lean")[starts | has_settled] = state.used("cluster_swell")[starts | has_settled] = 0.0
    state.n_moving = np.count_nonzero(motion == MOVING)
    if not starts.any():
        return None
    return _carried_forward(
        cells, np.where(cells.cluster[:, None] == NONE, 0.0, slope[cells.cluster]), state.n_samples
    )


def _distinct(clusters: Cells) -> np.ndarray:
    """Copies of a sample are no further evidence of where its cluster is."""
    return np.clip(clusters.weight / clusters.copies, 1.0, clusters.samples)


def _carried_forward(cells: Cells, velocity: np.ndarray, now: float) -> Cells:
    """The moments of x + velocity × (now − arrival), for every sample x."""
    velocity = velocity * (cells.observed > 0)
    trend = cells.trend - velocity * cells.arrival_scatter[:, None]
    change = matrices.outer(velocity, (cells.trend + trend) / 2, cells.rows)
    change = 2 * change if cells.rows == 1 else change + change.swapaxes(1, 2)
    # With missing values the trend is approximate, and the difference might not be a scatter.
    is_whole = (cells.observed >= cells.weight[:, None] * (1 - 1e-9)).all(axis=1)
    return cells._replace(
        mean=cells.mean + velocity * (now - cells.arrival)[:, None],
        trend=np.where(is_whole[:, None], trend, 0.0),
        scatter=cells.scatter - change * is_whole[:, None, None],
    )
