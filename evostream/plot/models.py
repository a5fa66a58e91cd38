"""Pictures of a model's clusters: their shapes, what sets them apart, their tree and their history."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy.cluster import hierarchy

from evostream.limits import REMEMBERED_EVENTS
from evostream.models.tables import Columns
from evostream.plot.common import (
    ALARM,
    LITERAL,
    MUTED,
    axes_or_new,
    colour_of,
    placed,
    remark,
    say_empty,
    short,
    tick_along,
)
from evostream.report.batches import one_for_each, read_table
from evostream.report.clusters import Layout, View, clusterer_of, feature_name
from evostream.report.history import COUNT, LAST
from evostream.report.log import RunLog, require_log
from evostream.report.times import DATES, ROWS, TimeAxis

SIZE = 6.0, 4.5
# More ellipses, ids and dots than these hide one another, and more clusters and features cannot be read.
MOST_ELLIPSES, MOST_IDS, MOST_DOTS, MOST_CLUSTERS, MOST_FEATURES = 200, 40, 5000, 24, 48
# Up to this many dots seldom hide one another, so they are drawn larger and darker.
FEW_DOTS = 1000
# Two ids can still be read when they are this share of the frame apart.
ID_GAP = 0.075
# A cluster that lived for less than this share of the history would be a dot.
SHORTEST_LIFE = 0.005
MARKERS = {"birth": "o", "split": ">", "merge": "s", "removal": "X", "dormancy": "v", "return": "D"}


def clusters(
    model: Any,
    X: Any = None,
    *,
    features: Sequence[Hashable] | None = None,
    anomaly: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each cluster's id and 2σ ellipse, which is dashed if the cluster is dormant.

    A skewed feature's axis follows the model's scale for it, and is labelled in your units.

    Parameters
    ----------
    model
        A clusterer, a detector or a monitor.
    X
        Samples to draw in their clusters' colours: an array or a data frame, as for `predict_many`.
    features
        The one or two features to draw. By default a model with more is drawn on its principal axes.
    anomaly
        Which rows of `X` to mark as alarms.
    ax
        Where to draw. By default in a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from evostream import EvolvingGaussianClusterer
    >>> model = EvolvingGaussianClusterer()
    >>> model.learn_many(Columns(["flow", "heat"], np.random.default_rng(0).normal(size=(100, 2))))
    >>> clusters(model, ax=Figure().subplots()).get_xlabel()
    'flow'

    """
    clusterer = clusterer_of(model)
    rows, labels, is_alarm = _samples(clusterer, X, anomaly)
    layout = Layout(clusterer)
    if not layout.clusters or not layout.features:
        return _say_no_clusters(axes_or_new(ax, SIZE), layout)
    view, ax = layout.view(features), axes_or_new(ax, SIZE)
    outlines = _outlines(layout, view)
    if not outlines:
        return say_empty(ax, "No cluster has had these features")

    points, is_flat = view.place(layout.scaled(rows)), len(view.labels) == 1
    points = np.column_stack([points, np.zeros(len(points))]) if is_flat else points
    low, high = _frame(np.vstack(list(outlines.values())), points)
    is_inside = ((low <= points) & (points <= high)).all(axis=1)

    def in_units(places: np.ndarray) -> np.ndarray:
        places = np.array(places)
        if not view.is_principal:
            places[..., : len(view.columns)] = layout.unscaled(places[..., : len(view.columns)], view.columns)
        return places

    for side, (axis, label) in enumerate(zip((ax.xaxis, ax.yaxis), view.labels, strict=False)):
        axis.set_label_text("\n".join(map(short, label.split(", ", view.is_principal))), **LITERAL)
        if not view.is_principal and layout.is_skewed[column := view.columns[side]]:
            scale = partial(layout.scaled, columns=column), partial(layout.unscaled, columns=column)
            (ax.set_xscale, ax.set_yscale)[side]("function", functions=scale)
            ticks = layout.ticks(column, low[side], high[side])
            axis.set_ticks(ticks, [f"{tick:,.12g}" for tick in ticks])
    if is_flat:
        ax.set(ylabel="weight × density", yticks=[])
    for id, outline in outlines.items():
        ls = "dashed" if id in layout.dormant else "solid"
        ax.fill(*in_units(outline).T, fc=(colour_of(id), 0.12), ec=colour_of(id), lw=1.5, ls=ls, zorder=3)
    style: dict[str, Any] = {"linewidths": 0, "rasterized": True}
    colours = [colour_of(label) for label in labels[is_inside & ~is_alarm].tolist()]
    x, y = in_units(points[is_inside & ~is_alarm]).T
    is_crowded = len(x) > FEW_DOTS
    ax.scatter(x, y, s=6 if is_crowded else 12, c=colours, alpha=0.35 if is_crowded else 0.6, **style)
    if is_alarm.any():
        x, y = in_units(points[is_inside & is_alarm]).T
        ax.scatter(x, y, s=12, c=ALARM, label="alarm", **style)
    ax.set(**dict(zip(("xlim", "ylim"), in_units(np.array([low, high])).T.tolist(), strict=True)))

    # An id sits above its outline. If it would cover another, it goes to the nearest free spot, with a line.
    steps, taken = np.arange(ID_GAP / 2, 1, ID_GAP / 2), np.empty((0, 2))
    grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    for id, outline in list(outlines.items())[:MOST_IDS]:
        top = outline[outline[:, 1].argmax()]
        spots = np.vstack([(top - low) / (high - low) + [0, ID_GAP / 2], grid])
        is_covered = np.abs(spots[:, None] - taken).max(axis=2).min(axis=1, initial=1.0) < ID_GAP
        spot = spots[np.argmin(np.linalg.norm(spots - spots[0], axis=1) + 2 * is_covered)]
        taken, line = np.vstack([taken, spot]), {"arrowstyle": "-", "color": colour_of(id), "lw": 0.8}
        look: dict[str, Any] = {"ha": "center", "va": "center", "weight": "bold", "color": colour_of(id)}
        ax.annotate(str(id), tuple(in_units(top)), spot, textcoords="axes fraction", arrowprops=line, **look)
    outside = np.count_nonzero(~is_inside & ~np.isnan(points).any(axis=1))
    notes = [f"{len(outlines):,} of {len(layout.clusters):,} clusters"] * (
        len(outlines) < len(layout.clusters)
    )
    notes += [f"{outside:,} far sample{'s' * int(outside > 1)} outside the frame"] * bool(outside)
    remark(ax, "; ".join(notes))
    return ax


def _say_no_clusters(ax: Axes, layout: Layout) -> Axes:
    return say_empty(ax, "The model has no numeric features" if layout.clusters else "No clusters yet")


def _samples(clusterer: Any, X: Any, anomaly: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, clusters and alarms of the rows to draw."""
    if X is None:
        if anomaly is not None:
            raise ValueError("anomaly marks rows of X, but there is no X. Give the samples too.")
        return np.empty((0, len(clusterer.features))), np.empty(0, int), np.empty(0, bool)
    names, values = clusterer.as_columns(X)
    n = len(values)
    is_alarm = np.zeros(n, bool) if anomaly is None else one_for_each("anomaly", anomaly, n).astype(bool)
    # At random, since every k-th row of sources that take turns would be from only some of them.
    order = np.random.default_rng(0).permutation(n)
    chosen = np.sort(np.concatenate([order[is_alarm[order] == flag][:MOST_DOTS] for flag in (False, True)]))
    table = Columns(names, values[chosen])
    rows = read_table(clusterer, table).numbers(clusterer.features)
    return rows, clusterer.predict_many(table), is_alarm[chosen]


def _outlines(layout: Layout, view: View) -> dict[int, np.ndarray]:
    """Each cluster's ellipse, or along one feature its bell curve, whose area is its weight."""
    outlines: dict[int, np.ndarray] = {}
    angles, steps = np.linspace(0, 2 * np.pi, 97), np.linspace(-4, 4, 97)
    for at, (id, centre) in enumerate(zip(layout.clusters, view.place(layout.means), strict=True)):
        if np.isnan(centre).any() or len(outlines) == MOST_ELLIPSES:
            continue
        covariance = view.directions.T @ layout.covariance(at, view.columns) @ view.directions
        deviations = np.sqrt(covariance.diagonal().clip(0.0))
        if len(centre) == 1:
            # A cluster of one value would be infinitely tall.
            deviation = max(deviations[0], layout.spread[view.columns[0]] / 200) or 1.0
            bell = layout.weights[at] * np.exp(-(steps**2) / 2) / (deviation * np.sqrt(2 * np.pi))
            outlines[id] = np.column_stack([centre + deviation * steps, bell])
        else:
            # From the correlation, because axes and a tilt lose their digits when the two units differ much.
            area = deviations.prod()
            phase = np.arccos(np.clip(covariance[0, 1] / area, -1, 1)) if area > 0 else np.pi / 2
            outlines[id] = centre + 2 * deviations * np.cos(angles[:, None] - [0, phase])
    return outlines


def _frame(corners: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """It leaves out samples far from the clusters, so that one wild sample cannot shrink them to a dot."""
    low, high = corners.min(axis=0), corners.max(axis=0)
    # A constant feature has no extent, and Matplotlib cannot draw one that is lost in rounding.
    size = np.maximum(np.abs(low), np.abs(high))
    extent = np.where(high - low > 1e-12 * size, high - low, np.where(size > 0, size, 1.0))
    corners = np.vstack([corners, points[((low - extent <= points) & (points <= high + extent)).all(axis=1)]])
    margin = ID_GAP * np.maximum(np.ptp(corners, axis=0), extent)
    return corners.min(axis=0) - margin, corners.max(axis=0) + margin


def profiles(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a grid of features by clusters: orange where a cluster is above the others, and purple below."""
    layout = Layout(clusterer_of(model))
    ids, columns = list(layout.clusters)[:MOST_CLUSTERS], np.sort(layout.ranked[:MOST_FEATURES])
    ax = axes_or_new(ax, (SIZE[0], 1.8 + 0.17 * len(columns)))
    if not ids or not layout.features:
        return _say_no_clusters(ax, layout)
    grid = ax.imshow(layout.contrasts()[: len(ids), columns].T, "PuOr_r", vmin=-3, vmax=3, aspect="auto")
    labels = [short(feature_name(layout.features[column]), 22) for column in columns]
    ax.set_yticks(range(len(columns)), labels, fontsize="small", **LITERAL)
    ax.set_xticks(range(len(ids)), list(map(str, ids)), fontsize="small")
    ax.set_xlabel("cluster")
    assert ax.figure is not None
    ax.figure.colorbar(grid, ax=ax, extend="both", label="standard deviations from the others")
    sizes = (len(ids), len(layout.clusters), "clusters"), (len(columns), len(layout.features), "features")
    remark(ax, "; ".join(f"{few} of {many:,} {what}" for few, many, what in sizes if few < many))
    return ax


def dendrogram(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw how the model's components join into clusters, and those into one. `model.cut(k)` cuts this tree.

    Dormant clusters are left out.
    """
    tree, ax = clusterer_of(model).hierarchy, axes_or_new(ax, SIZE)
    if len(tree.clusters) < 2:
        return say_empty(ax, "One component" if len(tree.clusters) else "No clusters yet")
    owners = tree.clusters.tolist()
    for first, second in tree.linkage[:, :2].astype(int).tolist():
        owners.append(owners[first] if owners[first] == owners[second] else -1)
    drawn = hierarchy.dendrogram(
        tree.linkage, orientation="right", ax=ax, link_color_func=lambda node: colour_of(owners[node])
    )
    # SciPy puts the leaves at 5, 15, 25 and so on.
    leaves = tree.clusters[drawn["leaves"]]
    ids = list(dict.fromkeys(leaves.tolist()))
    ids = ids[:: -(-len(ids) // MOST_IDS)]
    ax.set_yticks(
        [5 + 10 * np.flatnonzero(leaves == id).mean() for id in ids], list(map(str, ids)), size="small"
    )
    # Clusters can be very far apart, so separations above 1 are drawn by their logarithm.
    ax.set_xscale("symlog", linthresh=1.0)
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.set(xlim=(0, 1.2 * max(tree.linkage[-1, 2], 1.0)), xlabel="separation", ylabel="cluster")
    remark(ax, f"levels, best first: {', '.join(map(str, tree.levels[:6]))}")
    return ax


def history(model: Any, *, log: RunLog | None = None, ax: Axes | None = None) -> Axes:
    """Draw each cluster's life as `model.events` has it: its birth or split, stops, returns and merge.

    The axis counts samples. Given a `log` that has had all of the model's rows, it shows their stamps.
    """
    clusterer = clusterer_of(model)
    events, now, dormant = clusterer.events, clusterer.n_samples, clusterer.dormant
    weights = {id: cluster.weight for id, cluster in clusterer.clusters.items() if id not in dormant}
    first = events[0].sample if len(events) == REMEMBERED_EVENTS else 0
    lives: dict[int, list[list[int]]] = {}
    marks: dict[int, list[Any]] = {}
    for event in events:
        for id in set(event.before) ^ set(event.after):
            marks.setdefault(id, []).append(event)
            if id in event.after:
                lives.setdefault(id, []).append([event.sample, now])
            else:
                latest = lives.setdefault(id, [[first, now]])[-1]
                latest[1] = min(latest[1], event.sample)
    lives = {id: [[first, now]] for id in weights} | lives
    lengths = {id: sum(end - start for start, end in spans) for id, spans in lives.items()}
    notable = [id for id in lives if id in weights or lengths[id] >= SHORTEST_LIFE * (now - first)]
    notable.sort(key=lambda id: (-weights.get(id, 0.0), -lengths[id]))
    lanes = {id: lane for lane, id in enumerate(sorted(notable[:MOST_CLUSTERS]))}
    ax = axes_or_new(ax, (8.0, 1.6 + 0.2 * len(lanes)))
    if not lanes:
        return say_empty(ax, "No clusters yet")

    axis, place = _clock(now, log)
    for id, lane in lanes.items():
        starts, ends = np.transpose(lives[id])
        ax.hlines([lane] * len(starts), place(starts), place(ends), color=colour_of(id), lw=3)
        # A thin line is a cluster that is dormant.
        ax.plot(
            place([starts[0], now if id in dormant else ends[-1]]), [lane] * 2, color=colour_of(id), lw=0.6
        )
        for event in marks.get(id, ()):
            ax.plot(place(event.sample), lane, MARKERS[event.kind], color=colour_of(id), ms=7, mec="white")
            for relative in set(event.before) & set(event.after) & lanes.keys():
                ax.vlines(place(event.sample), lane, lanes[relative], color=MUTED, lw=0.8, ls=":", zorder=1)
    ax.set_yticks(list(lanes.values()), list(map(str, lanes)), fontsize="small")
    ax.set(ylim=(len(lanes) - 0.4, -0.6), xlabel={ROWS: "samples learned", DATES: ""}.get(axis.kind, "time"))
    ax.set_ylabel("cluster" + f" ({len(lanes):,} of {len(lives):,})" * (len(lanes) < len(lives)))
    tick_along(ax, axis)
    ax.tick_params(axis="x", labelsize="small")
    kinds = {event.kind for id in lanes for event in marks.get(id, ())}
    if keys := [
        Line2D([], [], marker=MARKERS[k], color=MUTED, ls="", label=k) for k in MARKERS if k in kinds
    ]:
        spacing: dict[str, Any] = {"handletextpad": 0.1, "columnspacing": 0.8, "frameon": False, "ncols": 6}
        ax.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 1), fontsize="small", **spacing)
    return ax


def _clock(n_samples: int, log: RunLog | None) -> tuple[TimeAxis, Any]:
    """The axis, and the function that puts counts of samples on it."""
    if log is None or require_log(log).axis.kind == ROWS or log.rows != n_samples:
        return TimeAxis(), np.asarray
    table = log.history.of(None)
    return log.axis, lambda samples: placed(
        log.axis, np.interp(samples, table[:, COUNT].cumsum(), table[:, LAST])
    )
