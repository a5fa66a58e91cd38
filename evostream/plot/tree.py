"""The hierarchy of a model's components."""

from __future__ import annotations

from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.cluster.hierarchy import leaves_list

from evostream.plot import common
from evostream.plot.common import MUTED, Model, clusterer_of, colour_of

SIZE = 6.0, 4.5
# As many ids as can be read along the side.
MOST_LABELS = 30
NAMED_LEVELS = 6
# Separations above this are drawn by their logarithm, since clusters can be very far apart.
LINEAR_UP_TO = 1.0


def dendrogram(model: Model, *, ax: Axes | None = None) -> Axes:
    """Draw how the model's components join into clusters, and those into one. `model.cut(k)` cuts this tree.

    Parameters
    ----------
    model
        A clusterer, a detector or a monitor.
    ax
        Where to draw. By default in a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from evostream import EvolvingGaussianClusterer
    >>> rng, model = np.random.default_rng(0), EvolvingGaussianClusterer()
    >>> model.learn_many(rng.normal(size=(2000, 2)) + rng.choice([0, 20, 100], (2000, 1)))
    >>> len(dendrogram(model, ax=Figure().subplots()).get_yticklabels())
    3

    """
    hierarchy = clusterer_of(model).hierarchy
    linkage, owners = hierarchy.linkage, hierarchy.clusters
    ax = common.axes_or_new(ax, SIZE)
    if not len(owners):
        return common.say_empty(ax, "No clusters yet")
    order = leaves_list(linkage) if len(linkage) else np.zeros(1, int)
    # Each cluster gets the same room, however many components it has, so that every id can be read.
    places, ids, middles = np.empty(len(owners)), [], []
    for lane, (id, group) in enumerate(groupby(order.tolist(), key=lambda leaf: int(owners[leaf]))):
        leaves = list(group)
        places[leaves] = lane + np.linspace(-0.5, 0.5, len(leaves) + 2)[1:-1]
        ids.append(id)
        middles.append(lane)
    nodes = [(0.0, place, int(owner)) for place, owner in zip(places.tolist(), owners, strict=True)]
    lines, colours = [], list[str]()
    for first, second, height, _ in linkage.tolist():
        (x1, y1, one), (x2, y2, other) = nodes[int(first)], nodes[int(second)]
        owner = one if one == other else -1
        nodes.append((height, (y1 + y2) / 2, owner))
        lines += [[(x1, y1), (height, y1)], [(x2, y2), (height, y2)], [(height, y1), (height, y2)]]
        colours += map(colour_of, (one, other, owner))
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=1.3, capstyle="round"))
    ax.scatter(np.zeros(len(places)), places, s=9, c=list(map(colour_of, owners.tolist())), clip_on=False)
    step = -(-len(ids) // MOST_LABELS)
    ax.set_yticks(middles[::step], list(map(str, ids[::step])), fontsize="small", color=MUTED, weight="bold")
    for id, label in zip(ids[::step], ax.get_yticklabels(), strict=True):
        label.set_color(colour_of(id))
    ax.set_xscale("symlog", linthresh=LINEAR_UP_TO)
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.set(xlim=(0, 1.2 * max(nodes[-1][0], LINEAR_UP_TO)), ylim=(len(ids) - 0.4, -0.6))
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)
    common.label_axes(ax, "separation, in standard errors", "cluster")
    common.remark(ax, f"levels, best first: {', '.join(map(str, hierarchy.levels[:NAMED_LEVELS]))}")
    return ax
