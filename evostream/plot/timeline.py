"""Scores over time, and what all pictures along time share."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from evostream.plot import common
from evostream.plot.common import ALARM, MUTED, PALETTE
from evostream.runlog.batches import one_for_each
from evostream.runlog.envelope import Envelope
from evostream.runlog.series import ALARM_SCORE, ALARM_TIME, SCORE, TIME, score_columns
from evostream.runlog.times import DATES, NUMBERS, ROWS, TimeAxis

SIZE = 8.0, 3.0
# About one for each pixel across a picture.
STRETCHES = 1024
# A date, or a number in the millions, needs about this many inches.
TICK_WIDTH = 0.9
SECONDS_A_DAY = 86_400
# For ticks that are years, months, days, hours, minutes and seconds apart: how each is written, how one
# that starts the next larger unit is, and what stands once in the corner.
TICKS = "%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%S.%f"
ROUND_TICKS = "", "%Y", "%b %d", "%b %d", "%b %d", "%H:%M"
CORNER = "", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d %H:%M"


def placed(axis: TimeAxis, times: Any) -> Any:
    """In Matplotlib's units, which for dates are days."""
    if axis.kind != DATES:
        return times
    return np.asarray(times) / SECONDS_A_DAY + dates.date2num(np.datetime64(0, "s"))


def tick_along(ax: Axes, axis: TimeAxis) -> None:
    assert ax.figure is not None
    ticks = int(np.clip(ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi / TICK_WIDTH, 3, 8))
    if axis.kind == DATES:
        ax.xaxis_date()
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=ticks + 2))
        ax.xaxis.set_major_formatter(
            dates.ConciseDateFormatter(
                locator, formats=TICKS, zero_formats=ROUND_TICKS, offset_formats=CORNER
            )
        )
        return
    ax.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10], integer=axis.kind == ROWS))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}" if axis.kind == ROWS else "{x:,.12g}"))


def axis_and_times(t: Any, n: int) -> tuple[TimeAxis, np.ndarray]:
    """For the argument `t` of a picture, where numbers stay as they are."""
    if t is None:
        return TimeAxis(), np.arange(n, dtype=float)
    stamps = one_for_each("t", t, n)
    if stamps.dtype.kind not in "fiuM" and not all(hasattr(stamp, "year") for stamp in stamps):
        raise TypeError(
            f"t must be all numbers or all datetimes, but it begins with {stamps[0]!r}. Parse it first."
        )
    axis = TimeAxis(NUMBERS if stamps.dtype.kind in "fiu" else DATES)
    return axis, axis.times(stamps)


def in_order(times: np.ndarray) -> np.ndarray:
    """Which rows to draw, by time. A lone stamp far from both its neighbours would squeeze all the rest."""
    is_drawn = np.isfinite(times)
    if len(times) > 2:
        calm = np.median([times[:-2], times[1:-1], times[2:]], axis=0)
        calm = np.r_[calm[0], calm, calm[-1]]
        is_drawn &= ~(np.abs(times - calm) > max(np.ptp(calm), 2 * np.median(np.abs(np.diff(times)))))
    return np.flatnonzero(is_drawn)[np.argsort(times[is_drawn], kind="stable")]


def draw_scores(ax: Axes, trace: Envelope, axis: TimeAxis) -> None:
    """The highest score and the worst alarm of each stretch."""
    order = in_order(trace.low[:, TIME])
    low, high = trace.low[order], trace.high[order]
    x, peaks = placed(axis, low[:, TIME]), high[:, SCORE]
    name = f"highest of {trace.width:,} rows" if trace.width > 1 else "score"
    ax.plot(x, peaks, color=PALETTE[0], lw=0.8, marker="." if len(x) == 1 else "", label=name)
    if (has_alarm := ~np.isnan(high[:, ALARM_SCORE])).any():
        places = placed(axis, low[has_alarm, ALARM_TIME])
        ax.scatter(places, high[has_alarm, ALARM_SCORE], s=12, c=ALARM, lw=0, zorder=3, label="alarm")
        lowest = low[has_alarm, ALARM_SCORE].min()
        ax.axhline(lowest, color=MUTED, lw=0.8, ls="--", label=f"alarms begin at {lowest:.2f}")
    ax.set_ylim(min(0.0, peaks.min()), max(1.0, peaks.max()) + 0.05)


def scores(score: Any, anomaly: Any = None, *, t: Any = None, ax: Axes | None = None) -> Axes:
    """Draw scores in their order, their alarms, and a line at the lowest score that raised one.

    A long run is drawn as the highest score of each stretch of rows, with its worst alarm.

    Parameters
    ----------
    score, anomaly
        One of each for every sample, as from `process_many`. Scores that are NaN are left out.
    t
        The samples' times, as numbers or datetimes. By default they are counted.
    ax
        Where to draw. By default in a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> scores([0.2, 0.9, 0.3], [False, True, False], ax=Figure().subplots()).get_ylabel()
    'anomaly score'

    """
    values = np.asarray(score, float)
    if values.ndim != 1:
        raise ValueError(
            f"score must have one number for each sample, not shape {values.shape}. "
            "For a result of process_many, call scores(result.score, result.anomaly)."
        )
    n = len(values)
    is_alarm = np.zeros(n, bool) if anomaly is None else one_for_each("anomaly", anomaly, n, bool)
    axis, times = axis_and_times(t, n)
    order = np.argsort(times, kind="stable")
    order = order[np.isfinite(values[order]) & np.isfinite(times[order])]
    ax = common.axes_or_new(ax, SIZE)
    common.label_axes(ax, "sample" if t is None else "time", "anomaly score")
    if not len(order):
        return common.say_empty(ax, "No scores")
    trace = Envelope(STRETCHES)
    trace.add(np.column_stack(score_columns(times[order], values[order], is_alarm[order])))
    tick_along(ax, axis)
    draw_scores(ax, trace, axis)
    ax.margins(x=0.01)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize="small")
    return ax
