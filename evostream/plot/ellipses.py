"""Clusters as ellipses, or as bell curves along one feature."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Polygon

from evostream import Columns, EvolvingGaussianClusterer
from evostream.plot import common
from evostream.plot.common import ALARM, Model, clusterer_of, colour_of
from evostream.plot.views import View, choose_view
from evostream.runlog.batches import one_for_each

SIZE = 6.0, 4.5
DEVIATIONS = 2.0
# More than these hide one another, and only make the picture slow and large.
MOST_CLUSTERS, MOST_LABELS, MOST_POINTS = 200, 40, 5000
# The frame takes in samples up to this many times the clusters' extent away, so that one wild sample
# cannot shrink the clusters to a dot.
REACH = 1.0
MARGIN = 0.05
OUTLINE_POINTS = 97
# An id takes about this share of the frame. It goes above an ellipse that it would hide.
LABEL_SIZE = 0.07
# Two ids can still be read when their centres are this share of the frame apart.
LABEL_GAP = 0.075
# Past this many, alarms are small dots beneath the ellipses.
MOST_CROSSES = 30


class Shape(NamedTuple):
    """A cluster in the coordinates of the picture."""

    id: int
    weight: float
    centre: np.ndarray
    covariance: np.ndarray

    @property
    def deviations(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal().clip(0.0))


def clusters(
    model: Model,
    X: Any = None,
    *,
    features: Sequence[Hashable] | None = None,
    anomaly: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each cluster's id and 2σ ellipse.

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
    >>> model = EvolvingGaussianClusterer()
    >>> model.learn_many(Columns(["flow", "heat"], np.random.default_rng(0).normal(size=(100, 2))))
    >>> clusters(model, ax=Figure().subplots()).get_xlabel()
    'flow'

    """
    clusterer = clusterer_of(model)
    if anomaly is not None and X is None:
        raise ValueError("anomaly marks rows of X, but there is no X. Give the samples too.")
    found = sorted(clusterer.clusters.items(), key=lambda item: -item[1].weight)
    if not found:
        return common.say_empty(common.axes_or_new(ax, SIZE), "No clusters yet")
    if not clusterer.features:
        return common.say_empty(common.axes_or_new(ax, SIZE), "The model has no numeric features")
    view = choose_view([cluster for _, cluster in found], clusterer.features, features)
    points, labels, is_alarm = _samples(clusterer, view, X, anomaly)
    shapes = [
        Shape(id, cluster.weight, centre, view.covariance(cluster))
        for id, cluster in found
        if not np.isnan(centre := view.points(cluster.mean[None])[0]).any()
    ][:MOST_CLUSTERS]
    ax = common.axes_or_new(ax, SIZE)
    common.label_axes(ax, *[*view.labels, "weight × density"][:2])
    if not shapes:
        return common.say_empty(ax, "No cluster has had these features")

    low, high = _frame(shapes, points)
    is_inside = ((low <= points) & (points <= high)).all(axis=1)
    ax.set_xlim(low[0], high[0])
    if len(view.labels) == 1:
        tops = _draw_bells(ax, shapes, high[0] - low[0])
        points = np.column_stack([points, np.zeros(len(points))])
    else:
        tops = _draw_ellipses(ax, shapes, high - low)
        ax.set_ylim(low[1], high[1])
    _draw_samples(ax, points[is_inside], labels[is_inside], is_alarm[is_inside])
    _draw_ids(ax, shapes, tops)
    remarks = [f"{len(shapes):,} of {len(found):,} clusters"] * (len(shapes) < len(found))
    if outside := int(np.count_nonzero(~is_inside)):
        remarks.append(f"{outside:,} far sample{'s' * (outside > 1)} outside the frame")
    if remarks:
        common.remark(ax, "; ".join(remarks))
    return ax


def _samples(
    clusterer: EvolvingGaussianClusterer, view: View, X: Any, anomaly: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places, clusters and alarms of the rows to draw."""
    if X is None:
        return np.empty((0, len(view.labels))), np.empty(0, int), np.empty(0, bool)
    names, values = clusterer.as_columns(X)
    n = len(values)
    is_alarm = np.zeros(n, bool) if anomaly is None else one_for_each("anomaly", anomaly, n, bool)
    chosen = np.concatenate([_thinned(np.flatnonzero(is_alarm == flag)) for flag in (False, True)])
    columns, absent = dict(zip(names, values[chosen].T, strict=True)), common.absent_value(clusterer)
    rows = np.full((len(chosen), len(clusterer.features)), absent)
    for at, feature in enumerate(clusterer.features):
        rows[:, at] = columns.get(feature, absent)
    points = view.points(rows)
    is_placed = ~np.isnan(points).any(axis=1)
    labels = clusterer.predict_many(Columns(names, values[chosen]))
    return points[is_placed], labels[is_placed], is_alarm[chosen][is_placed]


def _thinned(rows: np.ndarray) -> np.ndarray:
    # At random, since every k-th row of sources that take turns would be from only some of them.
    if len(rows) <= MOST_POINTS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, MOST_POINTS, replace=False))


def _frame(shapes: Sequence[Shape], points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Bell curves are drawn a deviation farther out than ellipses.
    radius = DEVIATIONS + (points.shape[1] == 1)
    corners = np.array([s.centre + sign * radius * s.deviations for s in shapes for sign in (-1, 1)])
    low, high = corners.min(axis=0), corners.max(axis=0)
    # A constant feature has no extent, and Matplotlib cannot draw one that is lost in rounding.
    size = np.maximum(np.abs(low), np.abs(high))
    extent = np.where(high - low > 1e-12 * size, high - low, np.where(size > 0, size, 1.0))
    is_near = ((low - REACH * extent <= points) & (points <= high + REACH * extent)).all(axis=1)
    corners = np.vstack([corners, points[is_near]])
    low, high = corners.min(axis=0), corners.max(axis=0)
    margin = MARGIN * np.maximum(high - low, extent)
    return low - margin, high + margin


def _draw_ellipses(ax: Axes, shapes: Sequence[Shape], frame: np.ndarray) -> list[tuple[float, float]]:
    """Returns the places for their ids."""
    angles, places = np.linspace(0, 2 * np.pi, OUTLINE_POINTS), []
    for shape in shapes:
        # From the correlation, because axes and a tilt lose their digits when the two units differ much.
        area = shape.deviations.prod()
        phase = np.arccos(np.clip(shape.covariance[0, 1] / area, -1, 1)) if area > 0 else np.pi / 2
        outline = shape.centre + DEVIATIONS * shape.deviations * np.cos(angles[:, None] - [0, phase])
        colour = colour_of(shape.id)
        ax.add_patch(Polygon(outline, facecolor=to_rgba(colour, 0.12), edgecolor=colour, lw=1.5, zorder=3))
        is_small = (np.ptp(outline, axis=0) < LABEL_SIZE * frame).all()
        height = outline[:, 1].max() + LABEL_SIZE * frame[1] / 2 if is_small else shape.centre[1]
        places.append((shape.centre[0], height))
    return places


def _draw_bells(ax: Axes, shapes: Sequence[Shape], width: float) -> list[tuple[float, float]]:
    """Returns the places for their ids."""
    steps, tops = np.linspace(-4, 4, OUTLINE_POINTS), []
    bell, is_within = np.exp(-(steps**2) / 2), np.abs(steps) <= DEVIATIONS
    for shape in shapes:
        # A cluster of one value would be infinitely tall.
        deviation = max(shape.deviations[0], width / 1000)
        x, peak = shape.centre[0] + deviation * steps, shape.weight / (deviation * np.sqrt(2 * np.pi))
        ax.plot(x, peak * bell, color=colour_of(shape.id), lw=1.5)
        ax.fill_between(x[is_within], peak * bell[is_within], color=colour_of(shape.id), alpha=0.12, lw=0)
        tops.append((shape.centre[0], peak))
    highest = max(peak for _, peak in tops)
    ax.set(ylim=(-MARGIN * highest, (1 + 2 * MARGIN) * highest), yticks=[])
    return tops


def _draw_ids(ax: Axes, shapes: Sequence[Shape], places: Sequence[tuple[float, float]]) -> None:
    """An id that would cover a heavier cluster's goes to the nearest free spot, with a line to its place."""
    low, size = ax.viewLim.min, ax.viewLim.size
    steps = np.arange(LABEL_GAP / 2, 1, LABEL_GAP / 2)
    grid, taken = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2), np.empty((0, 2))
    for shape, place in zip(shapes[:MOST_LABELS], places, strict=False):
        spots = np.vstack([np.subtract(place, low) / size, grid])
        is_covered = np.abs(spots[:, None] - taken).max(axis=2).min(axis=1, initial=1.0) < LABEL_GAP
        best = np.argmin(np.linalg.norm(spots - spots[0], axis=1) + 2 * is_covered)
        taken, colour = np.vstack([taken, spots[best]]), colour_of(shape.id)
        ax.annotate(
            str(shape.id),
            place,
            tuple(low + size * spots[best]),
            ha="center",
            va="center",
            fontsize="small",
            bbox={"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colour},
            arrowprops={"arrowstyle": "-", "color": colour, "lw": 0.8, "shrinkB": 0} if best else None,
            zorder=5 - (best > 0) / 2,
        )


def _draw_samples(ax: Axes, points: np.ndarray, labels: np.ndarray, is_alarm: np.ndarray) -> None:
    if (~is_alarm).any():
        colours = [colour_of(label) for label in labels[~is_alarm].tolist()]
        x, y = points[~is_alarm].T
        ax.scatter(x, y, s=6, c=colours, alpha=0.35, linewidths=0, rasterized=True)
    if is_alarm.any():
        x, y = points[is_alarm].T
        if len(x) <= MOST_CROSSES:
            ax.scatter(x, y, s=28, c=ALARM, marker="x", linewidths=1.3, zorder=2, label="alarm")
        else:
            ax.scatter(x, y, s=6, c=ALARM, alpha=0.5, linewidths=0, rasterized=True, label="alarm")
