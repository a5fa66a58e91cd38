"""What half_life="auto" does at a pass: find the clusters that move, and forget what is out of date."""

from __future__ import annotations

import numpy as np

from evostream.cluster import following
from evostream.cluster.tracks import AT_REST, DISTURBED, MOVING, Tracks
from evostream.cluster.trends import EMPTY_WEIGHT, Trends
from evostream.core.cells import Cells
from evostream.gaussian import matrices
from evostream.packing import NONE

# A cluster moves if a feature's regression on arrival has this χ², which chance gives once in 10⁷
# tests, and explains this share of its variance: half a deviation from the first sample to the last.
TREND_EVIDENCE, TREND_SHARE = 28.0, 0.02
# Once it moves, a feature with this χ² is taken to have a velocity too.
VELOCITY_EVIDENCE = 9.0
# A moving cluster remembers at least this many samples. More would show a shallower valley, but
# keep the halves of one that divides bridged for longer.
MOVING_SAMPLES = 700.0
# A feature in which it has not changed starts with a track that rests on up to this many.
STEADY_MEMORY = 200.0
# It is at rest again when its track has held for this many samples, and gone less than that many
# deviations in them.
SETTLED_SAMPLES, SETTLED_DRIFT = 2000.0, 0.5
# A resting cluster within this many deviations of a moving one remembers no further back than that does. Else
# it would come to outweigh it, and take its samples.
TOUCHING = 5.0
# Noise is kept for at most this many times as long as the oldest cluster, or it would come to outweigh
# clusters that forget. In a stationary stream it is never more than twice as old.
NOISE_AGE = 3.0

# A cluster that has been dormant keeps the share of the stream that it had, up to this: enough to be normal.
DORMANT_SHARE = 0.2


def forget(cells: Cells, tracks: Tracks, now: int) -> Cells:
    """Shorten the memory of the clusters that move, and of those that they touch."""
    moving = (tracks.motion == MOVING).nonzero()[0]
    if not len(moving):
        return cells
    owner = cells.cluster % (tracks.size + 1)
    weights, squares, ages = (
        np.bincount(owner, values, tracks.size + 1) + EMPTY_WEIGHT
        for values in (cells.weight, cells.squares, cells.weight * (now + 1 - cells.arrival))
    )
    remembered = np.maximum(MOVING_SAMPLES, tracks.memory.min(axis=1))
    kept = np.ones(tracks.size + 1)
    kept[moving] = np.minimum(1.0, remembered[moving] * squares[moving] / weights[moving] / weights[moving])
    ages /= weights
    resting = np.flatnonzero((tracks.motion != MOVING) & ~tracks.is_dormant)
    for mover in moving.tolist() if len(resting) else ():
        touched = resting[_are_touching(tracks, resting, mover)]
        kept[touched] = np.minimum(kept[touched], kept[mover] * ages[mover] / ages[touched])
    kept[-1] = min(1.0, NOISE_AGE * (ages * kept)[:-1][~tracks.is_dormant].max() / ages[-1])
    return cells.shortened(kept[owner], now) if kept[owner].min() < 1 else cells


def _are_touching(tracks: Tracks, others: np.ndarray, cluster: int) -> np.ndarray:
    inverse_scale = np.minimum(tracks.inverse_scale[others], tracks.inverse_scale[cluster])
    gaps = (tracks.centre[others] - tracks.centre[cluster]) * inverse_scale
    return np.hypot.reduce(gaps, axis=1, initial=0.0) < TOUCHING


def aimed(tracks: Tracks, trends: Trends) -> Tracks:
    """With where the clusters are, how wide, and how often each gets a sample."""
    # A centre from few samples is itself off, by as much as an average of residuals may be.
    doubt = 2 * following.WATCH_SAMPLES * (tracks.motion != MOVING)[:, None] / (trends.seen + 1e-9)
    dormant_share = tracks.is_dormant * np.minimum(1 / trends.interval, DORMANT_SHARE)
    return tracks._replace(
        centre=trends.mean,
        interval=trends.interval,
        least_share=np.maximum(tracks.least_share, dormant_share),
        inverse_scale=1 / np.sqrt(trends.variance) / np.sqrt(1 + doubt),
    )


def set_in_motion(cells: Cells, trends: Trends, tracks: Tracks) -> tuple[Tracks, Cells | None]:
    """Start following the clusters that have changed, and stop for those that have settled.

    A cluster that moved unnoticed has left a streak. Its velocity is the slope of its samples on their
    arrival, and the cells' moments are enough to carry every sample along it to the latest. Returns
    the cells too, if that has changed any.
    """
    evidence = (3 - trends.seen) * np.log1p(-trends.explained)
    is_trend = (evidence > TREND_EVIDENCE) & (trends.explained > TREND_SHARE)
    if not (np.count_nonzero(is_trend) or np.count_nonzero(tracks.motion != AT_REST)):
        return tracks, None
    motion, velocity, memory = tracks.motion.copy(), tracks.velocity.copy(), tracks.memory.copy()
    drift = np.abs(velocity) * tracks.inverse_scale * tracks.interval[:, None] * SETTLED_SAMPLES
    has_settled = (motion == MOVING) & ((memory > SETTLED_SAMPLES) & (drift < SETTLED_DRIFT)).all(axis=1)
    starts = (motion == DISTURBED) | ((motion == AT_REST) & is_trend.any(axis=1) & ~tracks.is_dormant)
    if not np.count_nonzero(starts | has_settled):
        return tracks, None
    is_sloped = starts[:, None] & (evidence > VELOCITY_EVIDENCE)
    slope = np.where(is_sloped, trends.slope, 0.0)
    motion[has_settled], motion[starts] = AT_REST, MOVING
    velocity[starts], velocity[has_settled] = slope[starts], 0.0
    has_changed = is_sloped | (np.abs(tracks.bias) > following.BIAS_BOUND / 2)
    held = np.where(has_changed, 2 * following.LEAST_MEMORY, trends.seen.clip(1, STEADY_MEMORY))
    memory[starts] = held[starts]
    tracks = tracks._replace(motion=motion, velocity=velocity, memory=memory).calmed(starts | has_settled)
    if not starts.any():
        return tracks, None
    velocity = np.where(cells.cluster[:, None] == NONE, 0.0, slope[cells.cluster])
    return tracks, _carried_forward(cells, velocity, tracks.last_seen[cells.cluster])


def _carried_forward(cells: Cells, velocity: np.ndarray, now: np.ndarray) -> Cells:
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
