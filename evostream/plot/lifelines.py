"""The clusters' history: a line for the life of each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from evostream.adaptation.identity import Event
from evostream.estimators.detector import clusterer_of
from evostream.limits import REMEMBERED_EVENTS
from evostream.plot import common
from evostream.plot.common import MUTED, Model, colour_of
from evostream.plot.timeline import count_along

# In inches. A new figure grows with its lines.
WIDTH, FRAME_HEIGHT, LINE_HEIGHT = 8.0, 1.6, 0.2
# As many ids as can be read along the side.
MOST_LINES = 24
# A cluster that lived for less than this share of the history would be a dot. A model's first few
# samples make many of them.
SHORTEST_LIFE = 0.005
MARKERS = {"birth": "o", "split": ">", "merge": "s", "removal": "X"}


@dataclass
class Life:
    """The events that began and ended a cluster: None if that is forgotten, or is yet to come."""

    beginning: Event | None = None
    ending: Event | None = None


def history(model: Model, *, ax: Axes | None = None) -> Axes:
    """Draw each cluster's life, from its birth or split to its merge or removal, as `model.events` has it.

    Parameters
    ----------
    model
        A clusterer or a detector.
    ax
        Where to draw. By default in a new pyplot figure.

    """
    clusterer = clusterer_of(model)
    events, now = clusterer.events, clusterer.n_samples
    weights = {id: cluster.weight for id, cluster in clusterer.clusters.items()}
    lives = _lives(events, weights)
    if not lives:
        return common.say_empty(common.axes_or_new(ax, (WIDTH, FRAME_HEIGHT)), "No clusters yet")
    first = events[0].sample if len(events) == REMEMBERED_EVENTS else 0
    spans = {
        id: (life.beginning.sample if life.beginning else first, life.ending.sample if life.ending else now)
        for id, life in lives.items()
    }
    lengths = {id: end - start for id, (start, end) in spans.items()}
    notable = [id for id in lives if id in weights or lengths[id] >= SHORTEST_LIFE * (now - first)]
    notable.sort(key=lambda id: (-weights.get(id, 0.0), -lengths[id]))
    lanes = {id: lane for lane, id in enumerate(sorted(notable[:MOST_LINES]))}

    ax, kinds = common.axes_or_new(ax, (WIDTH, FRAME_HEIGHT + LINE_HEIGHT * len(lanes))), set()
    for id, lane in lanes.items():
        ax.hlines(lane, *spans[id], color=colour_of(id), lw=3)
        for event in filter(None, (lives[id].beginning, lives[id].ending)):
            kinds.add(event.kind)
            ax.plot(event.sample, lane, marker=MARKERS[event.kind], color=colour_of(id), ms=7, mec="white")
            for relative in set(event.before) & set(event.after) & lanes.keys():
                ax.vlines(event.sample, lane, lanes[relative], color=MUTED, lw=0.8, ls=":", zorder=1)
    ax.set_yticks(list(lanes.values()), list(map(str, lanes)), fontsize="small")
    ax.set_ylim(len(lanes) - 0.4, -0.6)
    ax.margins(x=0.02)
    count_along(ax)
    shown = f" ({len(lanes):,} of {len(lives):,})" * (len(lanes) < len(lives))
    common.label_axes(ax, "samples learned", "cluster" + shown)
    if kinds:
        keys = [Line2D([], [], marker=MARKERS[k], color=MUTED, ls="", label=k) for k in MARKERS if k in kinds]
        ax.legend(
            handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, fontsize="small"
        )
    return ax


def _lives(events: Sequence[Event], living: Collection[int]) -> dict[int, Life]:
    lives = {id: Life() for id in (*living, *(id for e in events for id in (*e.before, *e.after)))}
    for event in events:
        for id in set(event.after) - set(event.before):
            lives[id].beginning = event
        for id in set(event.before) - set(event.after):
            lives[id].ending = event
    return lives
