"""Readings over time, a panel for each feature: around one incident, or along a whole run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from evostream.plot import common
from evostream.plot.common import ALARM, MUTED, PALETTE, colour_of
from evostream.plot.timeline import draw_scores, in_order, placed, tick_along
from evostream.runlog.envelope import Envelope
from evostream.runlog.findings import Finding
from evostream.runlog.log import CHARTED_INCIDENTS, RunLog, require_log
from evostream.runlog.series import FIRST_FEATURE, TIME, Series
from evostream.runlog.times import DATES, TimeAxis

# In inches. A new figure grows with its panels. The strip of modes is this share of a panel high.
WIDTH, FRAME_HEIGHT, PANEL_HEIGHT, STRIP_SHARE = 8.0, 0.5, 1.15, 0.3
# An incident's chart is small, so this many stretches are one a pixel.
EXCERPT_STRETCHES = 400
OVERVIEW_FEATURES = 4
# A line with more gaps than this is drawn as pixels, since each piece would be a shape of its own in a file.
MOST_GAPS = 10
# Two numbers can be read side by side when they are this many inches apart.
LABEL_WIDTH = 0.2
READING, THINNED, BAND = "#1f2937", "#6b7a90", "#cfe3f5"


def incident(log: RunLog, rank: int = 1, *, figure: FigureBase | None = None) -> list[Axes]:
    """Draw the features to blame for an incident, in their expected band. A dot is the value in its sentence.

    Parameters
    ----------
    log
        The `RunLog` of a detector, a monitor or a fleet.
    rank
        1 is the worst incident, as on the report's page. A log keeps the rows of the worst 20.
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
    findings = require_log(log).incidents[:CHARTED_INCIDENTS]
    if rank not in range(1, len(findings) + 1):
        choice = f"Choose a rank from 1 to {len(findings)}." if findings else "The log has none."
        raise ValueError(f"There is no incident of rank {rank!r} to draw. {choice}")
    return draw_incident(findings[rank - 1], log.axis, figure)


def charted_reasons(finding: Finding) -> list[int]:
    """A category has no line, nor has a feature that is missing throughout."""
    if finding.excerpt is None:
        return []
    return np.flatnonzero(~np.isnan(finding.excerpt.values).all(axis=0)).tolist()


def draw_incident(finding: Finding, axis: TimeAxis, figure: FigureBase | None) -> list[Axes]:
    shown = charted_reasons(finding)
    panels = _panels(figure, [1.0] * max(len(shown), 1))
    if finding.excerpt is None or not shown:
        return [common.say_empty(panels[0], "No readings to draw")]
    order = in_order(finding.excerpt.time)
    time, values, bands = (part[order] for part in finding.excerpt)
    for ax, at in zip(panels, shown, strict=True):
        thinned = Envelope(EXCERPT_STRETCHES)
        thinned.add(np.column_stack([time, values[:, at], bands[:, at]]))
        (start, low, floor, usual, _), (_, high, _, _, ceiling) = thinned.low.T, thinned.high.T
        x = placed(axis, start)
        ax.fill_between(x, floor, ceiling, color=BAND, lw=0, label="expected", rasterized=_is_ragged(floor))
        ax.plot(x, usual, color=PALETTE[0], lw=0.6)
        _draw_reading(ax, finding.reasons[at].feature, x, low, high)
        if isinstance(told := finding.reasons[at].value, float):
            row = np.flatnonzero((values[:, at] == told) & (time >= finding.start))[:1]
            ax.scatter(placed(axis, time[row]), values[row, at], s=22, c=ALARM, lw=0, zorder=3)
        _shade(ax, axis, finding)
    _finish(panels, axis, time)
    return panels


def overview(
    log: RunLog,
    *,
    key: Hashable = None,
    features: Sequence[Hashable] | None = None,
    figure: FigureBase | None = None,
) -> list[Axes]:
    """Draw a whole run: its readings, scores and operating modes, with the incidents shaded and numbered.

    Parameters
    ----------
    log
        The `RunLog` of a detector, a monitor or a fleet.
    key
        Which key of a fleet.
    features
        Those to draw, of the first 100. By default the four most to blame.
    figure
        An empty figure or subfigure to draw in. By default a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from evostream import Columns, Monitor
    >>> X = Columns(["flow"], np.random.default_rng(0).normal(size=(500, 1)))
    >>> monitor, log = Monitor(), RunLog()
    >>> log.add(monitor, X, None, monitor.process_many(X))
    >>> [ax.get_title("left") for ax in overview(log, figure=Figure())]
    ['flow', 'anomaly score', 'operating mode']

    """
    every = require_log(log).series
    if not every:
        return [common.say_empty(_panels(figure, [1.0])[0], "No rows")]
    if key not in every:
        choice = "Leave key out." if None in every else f"Choose from {list(every)!r:.200}."
        raise ValueError(f"The log has no key {key!r}. {choice}")
    traced = traced_features(log, every[key])
    for name in () if features is None else features:
        if name not in traced:
            raise ValueError(f"The log has no trace of {name!r}. Choose from {traced!r:.200}.")
    shown = traced[:OVERVIEW_FEATURES] if features is None else list(features)
    return draw_run(log, every[key], shown, log.incidents, figure)


def traced_features(log: RunLog, series: Series) -> list[Hashable]:
    """The most blamed first."""
    blame: Counter[Hashable] = Counter()
    for finding in series.findings:
        blame.update({reason.feature: reason.share * finding.severity for reason in finding.reasons})
    has_values = np.isfinite(series.trace.low[:, FIRST_FEATURE:]).sum(axis=0)
    names = [name for name, is_kept in zip(log.columns, has_values, strict=False) if is_kept]
    return sorted(names, key=lambda name: -blame[name])


def draw_run(
    log: RunLog,
    series: Series,
    features: Sequence[Hashable],
    ranked: Sequence[Finding],
    figure: FigureBase | None,
    with_scores: bool = True,
    with_modes: bool = True,
) -> list[Axes]:
    """`ranked` are the incidents of all keys, which give this one's their numbers."""
    panels = _panels(figure, [1.0] * (len(features) + with_scores) + [STRIP_SHARE] * with_modes)
    order = in_order(series.trace.low[:, TIME])
    low, high = series.trace.low[order], series.trace.high[order]
    x = placed(log.axis, low[:, TIME])
    for ax, name in zip(panels, features, strict=False):
        column = FIRST_FEATURE + log.columns[name]
        _draw_reading(ax, name, x, low[:, column], high[:, column])
    if with_scores:
        _name(ax := panels[len(features)], "anomaly score")
        draw_scores(ax, series.trace, log.axis)
        ax.set_yticks([0, 0.5, 1])
        common.remark(ax, "".join(str(line.get_label()) for line in ax.lines[1:]))
    for ax in panels[: len(features) + with_scores]:
        for finding in series.findings[:CHARTED_INCIDENTS]:
            _shade(ax, log.axis, finding)
    # A wild stamp at the end of the last stretch would stretch the picture.
    end = min(high[-1, TIME], 2 * low[-1, TIME] - low[0, TIME]) if len(x) > 1 else low[0, TIME]
    times = np.r_[low[:, TIME], end]
    _finish(panels, log.axis, times)
    if with_modes:
        _draw_modes(panels[-1], placed(log.axis, times), series.drawn_clusters[order])
    own = [(rank, f) for rank, f in enumerate(ranked[:CHARTED_INCIDENTS], 1) if f.key == series.key]
    middles = [(str(rank), placed(log.axis, (f.start + f.end) / 2)) for rank, f in own]
    _write_along(panels[0], middles, 0.99, color=ALARM, va="top", bbox={"fc": "white", "lw": 0, "pad": 0.5})
    return panels


def _panels(figure: FigureBase | None, heights: Sequence[float]) -> list[Axes]:
    if figure is None:
        from matplotlib import pyplot

        size = WIDTH, FRAME_HEIGHT + PANEL_HEIGHT * (sum(heights) + STRIP_SHARE)
        figure = pyplot.figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0].tolist()
    for ax in panels:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize="small")
    return panels


def _name(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize="medium", y=1, pad=3, parse_math=False, usetex=False)


def _draw_reading(ax: Axes, name: Hashable, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """A line through the lowest and the highest value of each stretch, with a dot for one between gaps."""
    _name(ax, common.feature_name(name))
    style: dict[str, Any] = {"rasterized": _is_ragged(low), "zorder": 2}
    if np.array_equal(low, high, equal_nan=True):
        ax.plot(x, low, color=READING, lw=0.9, label="reading", **style)
    else:
        ax.fill_between(x, low, high, fc=THINNED, ec=READING, lw=0.5, label="reading", **style)
    is_gap = np.r_[True, np.isnan(low), True]
    if (is_alone := is_gap[:-2] & ~is_gap[1:-1] & is_gap[2:]).any():
        heights = np.r_[low[is_alone], high[is_alone]]
        ax.plot(np.tile(x[is_alone], 2), heights, ".", color=READING, ms=2, **style)
    ax.yaxis.set_major_locator(MaxNLocator(3))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:z,.12g}"))
    ax.margins(y=0.1)


def _is_ragged(values: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.diff(np.isnan(values))) > 2 * MOST_GAPS)


def _shade(ax: Axes, axis: TimeAxis, finding: Finding) -> None:
    """The edge keeps an incident of one row in sight."""
    start, end = placed(axis, [finding.start, finding.end])
    ax.axvspan(start, end, fc=(ALARM, 0.14), ec=(ALARM, 0.3), lw=0.8, zorder=1.5, label="incident")


def _finish(panels: Sequence[Axes], axis: TimeAxis, times: np.ndarray) -> None:
    # Matplotlib cannot draw a span of nothing.
    margin = 0.01 * (times[-1] - times[0]) or max(1.0, 1e-9 * abs(times[0]))
    tick_along(panels[-1], axis)
    panels[-1].set_xlim(*placed(axis, [times[0] - margin, times[-1] + margin]))
    panels[-1].xaxis.get_offset_text().set_fontsize("small")
    if axis.kind != DATES:
        panels[-1].set_xlabel(axis.kind, fontsize="small", color=MUTED)


def _draw_modes(ax: Axes, edges: np.ndarray, clusters: np.ndarray) -> None:
    """Each stretch is split by the clusters of a few of its rows. A long stay in one has its id."""
    _name(ax, "operating mode")
    clusters = np.sort(clusters, axis=1)
    colours = to_rgba_array([colour_of(id) for id in clusters.T.ravel().tolist()])
    heights = np.linspace(0, 1, clusters.shape[1] + 1)
    ax.pcolormesh(edges, heights, colours.reshape(*clusters.T.shape, 4), rasterized=True)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    middle = clusters[:, clusters.shape[1] // 2]
    starts = np.flatnonzero(np.diff(middle, prepend=middle[0] - 1))
    stays = zip(middle[starts].tolist(), edges[starts], edges[np.r_[starts[1:], len(middle)]], strict=True)
    labels = [(str(id), (a + b) / 2) for id, a, b in stays if id >= 0 and b - a >= _label_room(ax)]
    _write_along(ax, labels, 0.45, color="white", va="center")


def _label_room(ax: Axes) -> float:
    assert ax.figure is not None
    return float(np.ptp(ax.get_xlim()) * LABEL_WIDTH * ax.figure.dpi / ax.bbox.width)


def _write_along(ax: Axes, labels: Sequence[tuple[str, float]], height: float, **style: Any) -> None:
    """A label is left out where it would cover an earlier one."""
    taken: list[float] = []
    (left, right), room, across = ax.get_xlim(), _label_room(ax), ax.get_xaxis_transform()
    for text, x in labels:
        if left <= x <= right and all(abs(x - other) >= room for other in taken):
            taken.append(x)
            ax.text(x, height, text, transform=across, ha="center", size="small", weight="bold", **style)
