"""Rows wait to be learned: for a short delay, or until the open incident is over."""

from __future__ import annotations

from evostream.compiling import subroutine
from evostream.monitor.state import Waiting, Watch

WAITING_ROWS = 24
# Once it is over, a fault is remembered with the weight of at most this many rows, however long it was.
# So it is less new the next time, but hardly less remote.
FAULT_WEIGHT = 20.0


@subroutine
def hold_row(watch: Watch) -> None:
    """Once there is no room, the row shares the lightest place, and the odder of the two stands for both."""
    waiting, context, room = watch.waiting, watch.context, len(watch.waiting.weight)
    place = (waiting.first + waiting.size) % room
    if waiting.size < room:
        waiting.size += 1
        waiting.weight[place] = 1.0
    else:
        for other in range(room):
            if waiting.weight[other] < waiting.weight[place]:
                place = other
        waiting.weight[place] += 1
        if watch.oddness < waiting.oddness[place]:
            return
    waiting.oddness[place] = watch.oddness
    for column in range(len(context.now)):
        waiting.context[place, column] = context.now[column]
    for f in range(len(context.miss)):
        waiting.miss[place, f] = context.miss[f]


@subroutine
def release_rows(waiting: Waiting, is_accepted: bool) -> None:
    waiting.n_released = waiting.size
    if not is_accepted:
        for place in range(len(waiting.weight)):
            waiting.weight[place] = FAULT_WEIGHT / WAITING_ROWS
