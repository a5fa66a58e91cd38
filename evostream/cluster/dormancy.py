"""With half_life="auto", a cluster that stops goes dormant, and wakes under its old id if its samples return.

Its cells and components stay as they are meanwhile, so they still count as normal.
"""

from __future__ import annotations

import numpy as np

from evostream.cluster.identity import Event
from evostream.cluster.tracks import AT_REST, Tracks
from evostream.compiling import subroutine
from evostream.core.cells import Cells
from evostream.packing import NONE

# A cluster has stopped once it has missed this many of its samples, which has a chance of e⁻²⁰.
MISSED_SAMPLES = 20
# Real streams come in runs, so it must also have been silent for this long.
LEAST_SILENCE = 2000
# It has returned after this many samples with no such silence between them. Fewer could be strays.
RETURNING_SAMPLES = 8
# The longest silent are forgotten when there are fewer than this many cells for each dormant cluster.
CELLS_FOR_EACH = 4


@subroutine
def has_stopped(tracks: Tracks, cluster: int, now: int) -> bool:
    return now - tracks.last_seen[cluster] > max(LEAST_SILENCE, MISSED_SAMPLES * tracks.interval[cluster])


@subroutine
def visit(tracks: Tracks, cluster: int, now: int) -> bool:
    """Count a sample of a dormant cluster, and return whether it has returned."""
    tracks.visits[cluster] = 1 if has_stopped(tracks, cluster, now) else tracks.visits[cluster] + 1
    return tracks.visits[cluster] >= RETURNING_SAMPLES


def reviewed(cells: Cells, tracks: Tracks, now: int, max_cells: int) -> tuple[Cells, Tracks, list[Event]]:
    """With the clusters that have stopped dormant, and those that have returned awake."""
    is_silent = now - tracks.last_seen > np.maximum(LEAST_SILENCE, MISSED_SAMPLES * tracks.interval)
    is_dormant = np.where(tracks.is_dormant, tracks.visits < RETURNING_SAMPLES, is_silent)
    if not (is_dormant | tracks.is_dormant).any():
        return cells, tracks, []
    has_cells = np.bincount(cells.cluster + 1, minlength=tracks.size + 1) > 0
    if not has_cells[0] and is_dormant[has_cells[1:]].all():  # a pass needs something to work on
        is_dormant[np.where(has_cells[1:], tracks.last_seen, -np.inf).argmax()] = False
    events = [Event("dormancy", now, (id,), ()) for id in tracks.id[is_dormant & ~tracks.is_dormant].tolist()]
    events += [Event("return", now, (), (id,)) for id in tracks.id[tracks.is_dormant & ~is_dormant].tolist()]
    tracks = tracks._replace(
        is_dormant=is_dormant,
        visits=tracks.visits * is_dormant,
        motion=np.where(is_dormant, AT_REST, tracks.motion),
    ).calmed(is_dormant)
    sleepers = np.flatnonzero(is_dormant & has_cells[1:])
    latest = sleepers[np.argsort(-tracks.last_seen[sleepers], kind="stable")[: max_cells // CELLS_FOR_EACH]]
    kept = np.concatenate([np.flatnonzero(~is_dormant), latest])
    numbers = np.full(tracks.size + 1, NONE)
    numbers[kept] = np.arange(len(kept))
    is_kept = (numbers[cells.cluster] != NONE) | (cells.cluster == NONE)
    return cells._replace(cluster=numbers[cells.cluster]).select(is_kept), tracks.select(kept), events
