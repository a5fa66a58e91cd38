"""Pictures along time: scores, readings around an incident or over a whole run, and a fleet's keys."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import FigureBase
from matplotlib.patches import Patch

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
from evostream.report.batches import one_for_each
from evostream.report.clusters import PALETTE, feature_name
from evostream.report.history import (
    ALARMS,
    CLUSTER,
    FIRST,
    GAP,
    LAST,
    LOW,
    MAX,
    MIN,
    SCORE,
    Metric,
    usual_step,
)
from evostream.report.incidents import KeyedIncident
from evostream.report.log import RunLog, most_blamed, require_log
from evostream.report.times import DATES, NUMBERS, TimeAxis
from evostream.rounding import key_text

# In inches. A new figure grows with its panels.
WIDTH, PANEL_HEIGHT = 8.0, 1.15
# As many as can be read: panels in a picture, shaded incidents, named modes, and keys along its side.
MOST_PANELS, MOST_SHADES, MOST_MODES, MOST_KEYS = 4, 20, 8, 40
# An incident is drawn with at least this many rows on each side.
ROWS_AROUND = 60
# A few for each pixel across a picture.
STRETCHES = 4000
READING, BAND, QUIET = "#1f2937", "#cfe3f5", "#e5e7eb"


def scores(score: Any, anomaly: Any = None, *, t: Any = None, ax: Axes | None = None) -> Axes:
    """Draw the `score` and `anomaly` that `process_many` gave, in their order or at the times `t`.

    A long run is drawn as the highest score of each stretch of rows, with its worst alarm.
    """
    values = np.asarray(score, float)
    if values.ndim != 1:
        raise ValueError(
            f"score must have one number for each sample, not shape {values.shape}. "
            "For a result of process_many, call scores(result.score, result.anomaly)."
        )
    n, axis = len(values), TimeAxis()
    is_alarm = np.zeros(n, bool) if anomaly is None else one_for_each("anomaly", anomaly, n).astype(bool)
    if t is not None and n:
        t = one_for_each("t", t, n)
        axis = TimeAxis(NUMBERS) if t.dtype.kind in "fiu" else TimeAxis.of(t[0])
    times = np.arange(n) if t is None else axis.times(t, n)
    order = np.argsort(times, kind="stable")
    order = order[np.isfinite(values[order])]
    ax = axes_or_new(ax, (WIDTH, 3.0))
    ax.set(xlabel="sample" if t is None else "time", ylabel="anomaly score")
    if not len(order):
        return say_empty(ax, "No scores")
    stretches = np.array_split(order, min(len(order), STRETCHES))
    peaks = [rows[values[rows].argmax()] for rows in stretches]
    ax.plot(
        placed(axis, times[peaks]), values[peaks], "." if n == 1 else "-", c=PALETTE[0], lw=0.8, label="score"
    )
    if worst := [own[values[own].argmax()] for rows in stretches if len(own := rows[is_alarm[rows]])]:
        ax.scatter(placed(axis, times[worst]), values[worst], s=12, c=ALARM, lw=0, zorder=3, label="alarm")
    tick_along(ax, axis)
    ax.margins(x=0.01)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, fontsize="small")
    return ax


def incident(log: RunLog, rank: int = 1, *, figure: FigureBase | None = None) -> list[Axes]:
    """Draw the features to blame for an incident, with a monitor's expected band or a detector's usual range.

    Parameters
    ----------
    log
        The `RunLog` of a detector, a monitor or a fleet.
    rank
        Which of `log.incidents`, counted from 1. The open ones come first, and then the worst.
    figure
        An empty figure or subfigure to draw in. By default a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from evostream import Columns, Monitor
    >>> X = Columns(["flow", "heat"], np.random.default_rng(0).normal(size=(2000, 2)))
    >>> X.values[1500:1540, 1] += 20
    >>> monitor, log = Monitor(), RunLog()
    >>> log.add(monitor, X, None, monitor.process_many(X))
    >>> [ax.get_title("left") for ax in incident(log, figure=Figure())]
    ['heat']

    """
    found = require_log(log).incidents
    if rank not in range(1, len(found) + 1):
        choice = f"Choose a rank from 1 to {len(found)}." if found else "The log has none."
        raise ValueError(f"There is no incident of rank {rank!r} to draw. {choice}")
    one = found[rank - 1]
    table, known = log.history.of(one.key), log.history.metrics_of(one.key)
    shown = [metric for name in one.incident.reasons for metric in known if metric.feature == name] or known
    panels = _panels(figure, [1.0] * min(len(shown) or 1, MOST_PANELS), log.axis)
    if not shown:
        return [say_empty(panels[0], "No readings to draw")]
    end = table[-1, LAST] if one.end is None else one.end
    around = max(end - one.start, ROWS_AROUND * usual_step(table))
    table = table[(table[:, LAST] >= one.start - around) & (table[:, FIRST] <= end + around)]
    for ax, metric in zip(panels, shown, strict=False):
        _draw_readings(ax, log, table, metric)
        if log.history.parts == 2 and (band := one.incident.expected.get(metric.feature)):
            ax.axhspan(band.low, band.high, color=BAND, lw=0, label="usual")
        _shade(ax, log.axis, one, end)
    return panels


def overview(
    log: RunLog,
    *,
    key: Hashable = None,
    features: Sequence[Hashable] | None = None,
    figure: FigureBase | None = None,
) -> list[Axes]:
    """Draw the whole run in a `RunLog`: its readings, scores and operating modes, with the incidents shaded.

    For a fleet, name a `key`. By default the `features` are the four that were blamed most.
    """
    if not require_log(log).rows:
        return [say_empty(_panels(figure, [1.0], log.axis)[0], "No rows")]
    if key not in log.history.keys:
        choice = (
            "Leave key out." if None in log.history.keys else f"Choose from {list(log.history.keys)!r:.200}."
        )
        raise ValueError(f"The log has no key {key!r}. {choice}")
    own = [one for one in log.incidents if one.key == key]
    known = {metric.feature: metric for metric in most_blamed(log.history.metrics_of(key), own)}
    if unknown := [name for name in features or () if name not in known]:
        raise ValueError(f"The log has no trace of {unknown[0]!r}. Choose from {list(known)!r:.200}.")
    shown = [known[name] for name in (list(known)[:MOST_PANELS] if features is None else features)]
    table = log.history.of(key)
    *panels, strip = _panels(figure, [1.0] * (len(shown) + 1) + [0.3], log.axis)
    for ax, metric in zip(panels, shown, strict=False):
        _draw_readings(ax, log, table, metric)
    x, is_alarm = placed(log.axis, table[:, FIRST]), table[:, ALARMS] > 0
    _name(panels[-1], "anomaly score")
    panels[-1].plot(*_broken(table, x, table[:, SCORE]), color=PALETTE[0], lw=0.8)
    panels[-1].scatter(x[is_alarm], table[is_alarm, SCORE], s=12, c=ALARM, lw=0, zorder=3, label="alarm")
    for ax in panels:
        for one in own[:MOST_SHADES]:
            _shade(ax, log.axis, one, table[-1, LAST])
    _name(strip, "operating mode")
    colours = to_rgba_array([colour_of(id) for id in table[:, CLUSTER].astype(int).tolist()])
    strip.pcolormesh(np.r_[x, placed(log.axis, table[-1, LAST])], [0, 1], colours[None], rasterized=True)
    strip.set_yticks([])
    ids, counts = np.unique(table[table[:, CLUSTER] >= 0, CLUSTER].astype(int), return_counts=True)
    commonest = sorted(ids[np.argsort(-counts)[:MOST_MODES]].tolist())
    keys = [Patch(color=colour_of(id), label=str(id)) for id in commonest]
    look: dict[str, Any] = {"frameon": False, "fontsize": "small", "borderpad": 0, "handlelength": 1}
    strip.legend(handles=keys, loc="lower right", bbox_to_anchor=(1, 0.9), ncols=MOST_MODES, **look)
    return [*panels, strip]


def fleet(source: RunLog | Any, *, ax: Axes | None = None) -> Axes:
    """Draw a lane for each key with its incidents in red: those with an open one first, then the worst.

    `source` is the `RunLog` of a `PerKey`, or a `PerKey` of monitors, which remember their incidents.
    """
    log = source
    if hasattr(source, "by"):
        log = RunLog()
        log.open(source, None)
    if not isinstance(log, RunLog) or not hasattr(log.model, "by"):
        raise TypeError("The first argument must be a PerKey or its RunLog. For one series, use overview.")
    found = log.incidents
    keys = list(dict.fromkeys([*(one.key for one in found), *log.model]))
    lanes = {key: lane for lane, key in enumerate(keys[:MOST_KEYS])}
    ax = axes_or_new(ax, (WIDTH, 0.9 + 0.2 * len(lanes)))
    if (whole := log.span(found)) is None:
        return say_empty(ax, "No incidents")
    bars = [(key, *whole, QUIET) for key in lanes]
    bars += [
        (one.key, one.start, min(one.start + one.length, whole[1]), ALARM)
        for one in found
        if one.key in lanes
    ]
    for key, start, end, colour in bars:
        ax.fill_between(
            placed(log.axis, [start, end]), lanes[key] - 0.35, lanes[key] + 0.35, color=colour, lw=1
        )
    ax.set_yticks(range(len(lanes)), [short(key_text(key)) for key in lanes], fontsize="small", **LITERAL)
    ax.set(ylim=(len(lanes) - 0.4, -0.6), xlabel="" if log.axis.kind == DATES else log.axis.kind)
    ax.margins(x=0.01)
    tick_along(ax, log.axis)
    remark(ax, f"{len(lanes)} of {len(keys):,} keys" * (len(lanes) < len(keys)))
    return ax


def _panels(figure: FigureBase | None, heights: Sequence[float], axis: TimeAxis) -> list[Axes]:
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=(WIDTH, 0.8 + PANEL_HEIGHT * sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0].tolist()
    for ax in panels:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize="small")
        ax.margins(x=0.01, y=0.1)
    tick_along(panels[-1], axis)
    panels[-1].set_xlabel("" if axis.kind == DATES else axis.kind, fontsize="small", color=MUTED)
    return panels


def _name(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium", y=1, pad=3, **LITERAL)


def _broken(table: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """With NaN in each gap, where Matplotlib lifts the pen."""
    return [np.insert(column, np.flatnonzero(table[:, GAP]), np.nan) for column in columns]


def _draw_readings(ax: Axes, log: RunLog, table: np.ndarray, metric: Metric) -> None:
    """A line through the lowest and the highest value of each bucket, in a monitor's band."""
    _name(ax, short(feature_name(metric.feature)) + f", {log.axis.rate_unit}" * metric.is_rate)
    x, *parts = _broken(table, placed(log.axis, table[:, FIRST]), *log.history.readings(table, metric).T)
    line = np.column_stack([parts[MIN], parts[MAX]]).ravel()
    ax.plot(x.repeat(2), line, color=READING, lw=0.8, label="reading")
    if band := parts[LOW:]:
        # A young band is very wide and would flatten the readings. So the frame goes past the band's
        # quartile by at most half the readings' own range.
        reach = np.nan_to_num(np.fmax.reduce(line) - np.fmin.reduce(line)) / 2
        for sign, edge in zip((-1, 1), band, strict=True):
            if len(outward := sign * edge[np.isfinite(edge)]):
                ax.update_datalim([(x[-1], sign * min(outward.max(), np.quantile(outward, 0.75) + reach))])
        ax.autoscale_view()
        low, high = ax.set_ylim(ax.get_ylim())
        ax.fill_between(x, *np.clip(band, low, high), color=BAND, lw=0, label="expected", rasterized=True)
    ax.locator_params(axis="y", nbins=3)
    ax.yaxis.set_major_formatter("{x:z,.12g}")


def _shade(ax: Axes, axis: TimeAxis, one: KeyedIncident, now: float) -> None:
    """The edge keeps an incident of one row in sight."""
    start, end = placed(axis, [one.start, now if one.end is None else one.end])
    ax.axvspan(start, end, fc=(ALARM, 0.14), ec=(ALARM, 0.3), lw=0.8, zorder=1.5, label="incident")
