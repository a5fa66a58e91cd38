"""Scores over time, in bounded memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from evostream.plot import common
from evostream.plot.common import ALARM, PALETTE

SIZE = 8.0, 3.0
# About one for each pixel across a picture. It must be even, as they are joined in pairs.
STRETCHES = 1024
# Numbers in the millions need this few ticks, or they run together.
TICKS = 6

_STRETCH = np.dtype(
    [("start", float), ("total", float), ("peak", float), ("alarm", float), ("alarm_place", float)]
)
_NO_ALARM = -np.inf


class Timeline:
    """The mean and highest score, and the worst alarm, of each stretch of `width` consecutive rows."""

    def __init__(self) -> None:
        self.rows, self.width = 0, 1
        self._stretches = _blank(STRETCHES)

    def add(self, places: np.ndarray, score: np.ndarray, anomaly: np.ndarray) -> None:
        """Add rows, which are at these places along the time axis."""
        while self.rows + len(score) > STRETCHES * self.width:
            self._widen()
        stretches = self._stretches
        index, offset = np.divmod(self.rows + np.arange(len(score)), self.width)
        stretches["start"][index[offset == 0]] = places[offset == 0]
        np.add.at(stretches["total"], index, score)
        np.maximum.at(stretches["peak"], index, score)
        np.maximum.at(stretches["alarm"], index[anomaly], score[anomaly])
        is_worst = anomaly & (score == stretches["alarm"][index])
        stretches["alarm_place"][index[is_worst]] = places[is_worst]
        self.rows += len(score)

    def _widen(self) -> None:
        first, second = self._stretches[::2], self._stretches[1::2]
        joined = np.where(second["alarm"] >= first["alarm"], second, first)
        joined["start"], joined["total"] = first["start"], first["total"] + second["total"]
        joined["peak"] = np.maximum(first["peak"], second["peak"])
        self._stretches, self.width = np.concatenate([joined, _blank(STRETCHES // 2)]), 2 * self.width

    def draw(self, ax: Axes, label: str) -> Axes:
        common.label_axes(ax, label, "anomaly score")
        if not self.rows:
            return common.say_empty(ax, "No scores")
        counts = np.diff([*range(0, self.rows, self.width), self.rows])
        stretches = self._stretches[: len(counts)]
        start, mean, colour = stretches["start"], stretches["total"] / counts, PALETTE[0]
        if self.width > 1:
            name = f"highest of {self.width:,} rows"
            ax.fill_between(start, mean, stretches["peak"], color=colour, alpha=0.3, lw=0, label=name)
        name, marker = "mean" if self.width > 1 else "score", "." if self.rows == 1 else ""
        ax.plot(start, mean, color=colour, lw=0.8, marker=marker, label=name)
        if len(alarms := stretches[stretches["alarm"] > _NO_ALARM]):
            ax.scatter(alarms["alarm_place"], alarms["alarm"], s=22, c=ALARM, marker="x", label="alarm")
        ax.set_ylim(min(0.0, mean.min()), max(1.0, stretches["peak"].max()) + 0.03)
        ax.margins(x=0.01)
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize="small")
        return ax


def _blank(count: int) -> np.ndarray:
    return np.array([(0.0, 0.0, -np.inf, _NO_ALARM, 0.0)] * count, _STRETCH)


def count_along(ax: Axes) -> None:
    """Tick the horizontal axis with whole numbers, written out."""
    ax.xaxis.set_major_locator(MaxNLocator(TICKS, integer=True))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def scores(score: Any, anomaly: Any = None, *, t: Any = None, ax: Axes | None = None) -> Axes:
    """Draw scores in their order, and mark the alarms.

    A long run is drawn as the mean and the highest score of each stretch of rows, with its worst alarm.

    Parameters
    ----------
    score, anomaly
        One of each for every sample, as from `process_many`. Scores that are NaN are left out.
    t
        The samples' times, as numbers or datetimes. By default they are counted.
    ax
        Where to draw. By default in a new pyplot figure.

    """
    values = np.asarray(score, float)
    if values.ndim != 1:
        raise ValueError(
            f"score must have one number for each sample, not shape {values.shape}. "
            "For a result of process_many, call scores(result.score, result.anomaly)."
        )
    n = len(values)
    is_alarm = np.zeros(n, bool) if anomaly is None else common.one_for_each("anomaly", anomaly, n, bool)
    places = np.arange(n) if t is None else common.one_for_each("t", t, n)
    if is_dated := places.dtype.kind not in "fiu":
        places = _days(places)
    order = np.argsort(places, kind="stable")
    order = order[np.isfinite(values[order]) & np.isfinite(places[order])]
    timeline = Timeline()
    timeline.add(places[order], values[order], is_alarm[order])
    ax = common.axes_or_new(ax, SIZE)
    if is_dated:
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator())
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif t is None:
        count_along(ax)
    return timeline.draw(ax, "sample" if t is None else "time")


def _days(moments: np.ndarray) -> np.ndarray:
    if moments.dtype.kind == "M" or all(hasattr(moment, "year") for moment in moments):
        return np.asarray(dates.date2num(moments))
    raise TypeError(
        f"t must be all numbers or all datetimes, but it begins with {moments[0]!r}. Parse it first."
    )
