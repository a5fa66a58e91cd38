"""The clusters' history: a line for the life of each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from evostream import Event, EvolvingGaussianClusterer
from evostream.limits import REMEMBERED_EVENTS
from evostream.plot import common
from evostream.plot.common import MUTED, Model, clusterer_of, colour_of
from evostream.plot.timeline import placed, tick_along
from evostream.runlog.log import RunLog, require_log
from evostream.runlog.series import TIME
from evostream.runlog.times import DATES, ROWS, TimeAxis

# In inches. A new figure grows with its lines.
WIDTH, FRAME_HEIGHT, LINE_HEIGHT = 8.0, 1.6, 0.2
# As many ids as can be read along the side.
MOST_LINES = 24
# A cluster that lived for less than this share of the history would be a dot. A model's first few
# samples make many of them.
SHORTEST_LIFE = 0.005
MARKERS = {"birth": "o", "split": ">", "merge": "s", "removal": "X", "return": "D"}
# A removed cluster may only be dormant.
MEANINGS = {"removal": "stop"}


@dataclass
class Stay:
    """The events that began and ended a stretch of a cluster's life: None if forgotten, or yet to come."""

    beginning: Event | None = None
    ending: Event | None = None


def history(model: Model, *, log: RunLog | None = None, ax: Axes | None = None) -> Axes:
    """Draw each cluster's life as `model.events` has it: its birth or split, stops, returns and merge.

    Parameters
    ----------
    model
        A clusterer, a detector or a monitor.
    log
        If this `RunLog` has had every row that the model has, its stamps take the place of counts.
    ax
        Where to draw. By default in a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> model = EvolvingGaussianClusterer()
    >>> model.learn_many(np.random.default_rng(0).normal(size=(100, 2)))
    >>> history(model, ax=Figure().subplots()).get_xlabel()
    'samples learned'

    """
    clusterer = clusterer_of(model)
    events, now = clusterer.events, clusterer.n_samples
    weights = {id: cluster.weight for id, cluster in clusterer.clusters.items()}
    lives = lives_in(events, weights)
    if not lives:
        return common.say_empty(common.axes_or_new(ax, (WIDTH, FRAME_HEIGHT)), "No clusters yet")
    first = events[0].sample if len(events) == REMEMBERED_EVENTS else 0
    spans = {
        id: [
            (s.beginning.sample if s.beginning else first, s.ending.sample if s.ending else now)
            for s in stays
        ]
        for id, stays in lives.items()
    }
    lengths = {id: sum(end - start for start, end in own) for id, own in spans.items()}
    notable = [id for id in lives if id in weights or lengths[id] >= SHORTEST_LIFE * (now - first)]
    notable.sort(key=lambda id: (-weights.get(id, 0.0), -lengths[id]))
    lanes = {id: lane for lane, id in enumerate(sorted(notable[:MOST_LINES]))}

    ax, kinds = common.axes_or_new(ax, (WIDTH, FRAME_HEIGHT + LINE_HEIGHT * len(lanes))), set()
    axis, place, dormant = *_clock(clusterer, log), clusterer.dormant
    for id, lane in lanes.items():
        starts, ends = np.transpose(spans[id])
        ax.hlines([lane] * len(starts), place(starts), place(ends), color=colour_of(id), lw=3)
        # A thin line is a cluster that is dormant.
        last = now if id in dormant else ends[-1]
        ax.plot(place([starts[0], last]), [lane, lane], color=colour_of(id), lw=0.6)
        own = [event for stay in lives[id] for event in (stay.beginning, stay.ending) if event]
        for kind in sorted({event.kind for event in own}):
            x = place([event.sample for event in own if event.kind == kind])
            ax.plot(x, [lane] * len(x), MARKERS[kind], color=colour_of(id), ms=7, mec="white")
            kinds.add(kind)
        for event in own:
            for relative in set(event.before) & set(event.after) & lanes.keys():
                ax.vlines(place(event.sample), lane, lanes[relative], color=MUTED, lw=0.8, ls=":", zorder=1)
    ax.set_yticks(list(lanes.values()), list(map(str, lanes)), fontsize="small")
    ax.set_ylim(len(lanes) - 0.4, -0.6)
    ax.margins(x=0.02)
    tick_along(ax, axis)
    shown = f" ({len(lanes):,} of {len(lives):,})" * (len(lanes) < len(lives))
    common.label_axes(ax, {ROWS: "samples learned", DATES: ""}.get(axis.kind, "time"), "cluster" + shown)
    if kinds:
        keys = [
            Line2D([], [], marker=marker, color=MUTED, ls="", label=MEANINGS.get(kind, kind))
            for kind, marker in MARKERS.items()
            if kind in kinds
        ]
        spacing: dict[str, Any] = {"handletextpad": 0.1, "columnspacing": 0.8, "frameon": False}
        ax.legend(
            handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=5, fontsize="small", **spacing
        )
    return ax


def _clock(clusterer: EvolvingGaussianClusterer, log: RunLog | None) -> tuple[TimeAxis, Any]:
    """The axis, and the function that puts counts of samples on it."""
    series = None if log is None else require_log(log).series.get(None)
    if log is None or series is None or log.axis.kind == ROWS or log.rows != clusterer.n_samples:
        return TimeAxis(), np.asarray
    times = series.trace.low[:, TIME]
    counts = 1 + series.trace.width * np.arange(len(times))
    return log.axis, lambda samples: placed(log.axis, np.interp(samples, counts, times))


def lives_in(events: Sequence[Event], living: Collection[int]) -> dict[int, list[Stay]]:
    lives: dict[int, list[Stay]] = {}
    for event in events:
        for id in event.before:
            stays = lives.setdefault(id, [Stay()])
            if id not in event.after and stays[-1].ending is None:
                stays[-1].ending = event
        for id in set(event.after) - set(event.before):
            lives.setdefault(id, []).append(Stay(event))
    return {id: [Stay()] for id in living} | lives
