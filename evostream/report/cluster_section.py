"""What the page shows of a model's clusters."""

from __future__ import annotations

import colorsys
from typing import Any

import numpy as np

from evostream.models.tables import Columns
from evostream.report.clusters import PALETTE, Layout, View, feature_name
from evostream.rounding import rounded, shares_text

# A larger table cannot be taken in. `model.clusters` has the rest.
SHOWN_CLUSTERS, SHOWN_FEATURES = 50, 100
# The chart can be drawn along this many features, and holds the covariance of each pair for each cluster.
CHARTED_FEATURES, CHARTED_ROWS = 24, 1500
# A cluster is told by this many features, in which it lies at least that many deviations from the others.
TRAITS, LEAST_CONTRAST = 3, 0.5
NAMED_VALUES, LISTED_EVENTS = 2, 50


def cluster_section(clusterer: Any, recent: Columns, is_alarm: np.ndarray) -> dict[str, Any] | None:
    known = dict(zip(recent.names, recent.values[-CHARTED_ROWS:].T, strict=True))
    rows = np.full((len(is_alarm[-CHARTED_ROWS:]), len(clusterer.features)), np.nan)
    for at, feature in enumerate(clusterer.features):
        rows[:, at] = known.get(feature, np.nan)
    layout = Layout(clusterer)
    if not layout.clusters:
        return None
    clusters, contrasts = list(layout.clusters.items())[:SHOWN_CLUSTERS], np.nan_to_num(layout.contrasts())
    total = layout.weights.sum() + (clusterer.noise.weight if clusterer.noise else 0.0)
    cards = [
        {
            "id": id,
            "colour": _colour(at),
            "share": cluster.weight / (total or 1),
            "is_dormant": id in layout.dormant,
            "traits": _traits(layout, at, contrasts[at]),
        }
        for at, (id, cluster) in enumerate(clusters)
    ]
    table = [
        (
            feature_name(layout.features[column]),
            [(*_usual(layout, at, column), contrasts[at, column]) for at in range(len(cards))],
        )
        for column in layout.ranked[:SHOWN_FEATURES]
    ]
    table += [
        (
            name,
            [(shares_text(cluster.shares[name].items(), NAMED_VALUES), "", 0.0) for _, cluster in clusters],
        )
        for name in clusters[0][1].shares
    ]
    chart = _chart(layout, cards, rows) if layout.features else None
    if chart:
        chart["isAlarm"] = is_alarm[-CHARTED_ROWS:].tolist()
    return {
        "cards": cards,
        "count": len(layout.clusters),
        "table": table,
        "n_left_out": max(len(layout.features) - SHOWN_FEATURES, 0),
        "events": clusterer.events[: -LISTED_EVENTS - 1 : -1],
        "levels": clusterer.levels,
        "chart": chart,
    }


def _colour(place: int) -> str:
    """Past the palette, steps of the golden ratio never repeat a hue. The reds are left out, for alarms."""
    if place < len(PALETTE):
        return PALETTE[place]
    hue = 0.07 + 0.83 * ((0.62 + 0.618034 * place) % 1)
    channels = colorsys.hls_to_rgb(hue, (0.38, 0.3, 0.46)[place % 3], 0.7)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def _usual(layout: Layout, at: int, column: int) -> tuple[str, str]:
    """A cluster's usual value of a feature, and the range of most of its rows."""
    cluster = list(layout.clusters.values())[at]
    low, usual, high = cluster.low[column], cluster.usual[column], cluster.high[column]
    if np.isnan(usual):
        return "–", ""
    # A lopsided range needs the digits of its short side, unless that has next to no length.
    step = max(min(usual - low, high - usual), (high - low) / 10)
    return rounded(usual, step), f"{rounded(low, step)} to {rounded(high, step)}" * bool(high > low)


def _traits(layout: Layout, at: int, contrast: np.ndarray) -> list[tuple[str, str]]:
    traits = [
        (
            feature_name(layout.features[column]),
            f"{'high' if contrast[column] > 0 else 'low'}, about {_usual(layout, at, column)[0]}",
        )
        for column in np.argsort(-np.abs(contrast), kind="stable")[:TRAITS]
        if abs(contrast[column]) >= LEAST_CONTRAST
    ]
    shares = list(layout.clusters.values())[at].shares
    purest = sorted(shares, key=lambda name: -max(shares[name].values(), default=0))[:TRAITS]
    return traits + [(str(name), shares_text(shares[name].items(), NAMED_VALUES)) for name in purest]


def _chart(layout: Layout, cards: list[dict[str, Any]], rows: np.ndarray) -> dict[str, Any]:
    """The features that differ most and then the principal axes, as the coordinates of one space."""
    chosen, principal = layout.along(layout.ranked[:CHARTED_FEATURES]), layout.view()
    view = _side_by_side(chosen, principal) if principal.is_principal else chosen

    def place(points: np.ndarray) -> np.ndarray:
        return np.hstack([part.place(points) for part in [chosen, principal][: 1 + principal.is_principal]])

    centres, dots = place(layout.means[: len(cards)]), place(layout.scaled(rows))
    covariances = np.array(
        [
            view.directions.T @ layout.covariance(at, view.columns) @ view.directions
            for at in range(len(cards))
        ]
    )
    deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2).clip(0))
    with np.errstate(all="ignore"):
        correlations = np.nan_to_num(covariances / deviations[:, None] / deviations[..., None]).clip(-1, 1)
    axes: list[dict[str, Any]] = [{"label": label} for label in view.labels]
    for at, column in enumerate(chosen.columns):
        if layout.is_skewed[column] and not np.isnan(centres[:, at]).all():
            ends = np.r_[
                centres[:, at] - 2 * deviations[:, at], centres[:, at] + 2 * deviations[:, at], dots[:, at]
            ]
            ticks = layout.ticks(column, np.nanmin(ends), np.nanmax(ends))
            axes[at] |= {
                "origin": layout.skew.origin[column],
                "width": layout.skew.width[column],
                "ticks": ticks,
            }
    return {
        "axes": axes,
        "ids": [card["id"] for card in cards],
        "colours": [card["colour"] for card in cards],
        "shares": [card["share"] for card in cards],
        "isDormant": [card["is_dormant"] for card in cards],
        "centres": _listed(centres),
        "deviations": _listed(deviations),
        "correlations": correlations.round(2).tolist(),
        "dots": _listed(dots.T),
    }


def _side_by_side(one: View, other: View) -> View:
    (rows, columns), (more_rows, more_columns) = one.directions.shape, other.directions.shape
    directions = np.zeros((rows + more_rows, columns + more_columns))
    directions[:rows, :columns], directions[rows:, columns:] = one.directions, other.directions
    return View(
        np.r_[one.columns, other.columns],
        np.r_[one.origin, other.origin],
        directions,
        one.labels + other.labels,
    )


def _listed(values: np.ndarray) -> list[Any]:
    """JSON has null for a missing value."""
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]
