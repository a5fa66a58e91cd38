"""A fleet's keys by time."""

from __future__ import annotations

from typing import Any

from matplotlib.axes import Axes

from evostream import PerKey
from evostream.plot import common
from evostream.plot.common import ALARM
from evostream.plot.timeline import placed, tick_along
from evostream.runlog.keys import extent, key_text, logged_lanes, marks, saved_lanes
from evostream.runlog.log import RunLog
from evostream.runlog.times import DATES

# In inches. A new figure grows with its lanes.
WIDTH, FRAME_HEIGHT, LANE_HEIGHT = 8.0, 0.9, 0.2
# As many names as can be read along the side.
MOST_LANES = 40
QUIET, LONE_ALARM = "#e5e7eb", "#f0a9a9"


def fleet(source: RunLog | Any, *, ax: Axes | None = None) -> Axes:
    """Draw a lane for each key with its incidents in red: those with an open one first, then the worst.

    Parameters
    ----------
    source
        The `RunLog` of a `PerKey`, or a `PerKey` of monitors, which remember their incidents.
    ax
        Where to draw. By default in a new pyplot figure.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from evostream import Monitor
    >>> X = np.random.default_rng(0).normal(size=(2000, 1))
    >>> X[1901::2] += 50
    >>> hosts = PerKey(Monitor(), by="host")
    >>> hosts.learn_many(X, keys=["a", "b"] * 1000)
    >>> [label.get_text() for label in fleet(hosts, ax=Figure().subplots()).get_yticklabels()]
    ['b', 'a']

    """
    if isinstance(source, PerKey):
        every, axis = saved_lanes(source.items())
    elif isinstance(source, RunLog) and None not in source.series:
        every, axis = logged_lanes(source.series.values()), source.axis
    else:
        raise TypeError("The first argument must be a PerKey or its RunLog. For one series, use overview.")
    lanes = every[:MOST_LANES]
    ax = common.axes_or_new(ax, (WIDTH, FRAME_HEIGHT + LANE_HEIGHT * len(lanes)))
    if (whole := extent(lanes)) is None:
        return common.say_empty(ax, "No incidents")
    for row, lane in enumerate(lanes):
        for start, end, colour in [
            (*(lane.span or whole), QUIET),
            *((a, b, LONE_ALARM if is_lone else ALARM) for a, b, is_lone in marks(lane, whole[1])[::-1]),
        ]:
            ax.fill_between(placed(axis, [start, end]), row - 0.35, row + 0.35, color=colour, lw=1)
    names = [common.short(key_text(lane.key)) for lane in lanes]
    ax.set_yticks(range(len(lanes)), names, fontsize="small", parse_math=False, usetex=False)
    ax.set_ylim(len(lanes) - 0.4, -0.6)
    ax.margins(x=0.01)
    tick_along(ax, axis)
    common.label_axes(ax, "" if axis.kind == DATES else axis.kind, "")
    if len(lanes) < len(every):
        common.remark(ax, f"{len(lanes)} of {len(every):,} keys")
    return ax
