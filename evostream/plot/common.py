"""What the pictures share: their colours, text and time axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from evostream.report.clusters import PALETTE
from evostream.report.times import DATES, TimeAxis

ALARM, MUTED = "#d62728", "#6b7280"
# A longer name would push the picture out of its frame.
LONGEST_NAME = 40
# For ticks that are years, months, days, hours, minutes and seconds apart. A day gets its month.
DATE_FORMATS: dict[str, Any] = {
    "formats": ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%S.%f"],
    "zero_formats": ["", "%Y", "%b %d", "%b %d", "%b %d", "%H:%M"],
    "offset_formats": ["", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d %H:%M"],
}
# Names are the user's text: two dollar signs in one are not a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def colour_of(id: int) -> str:
    """A cluster has one colour in every picture."""
    return PALETTE[id % len(PALETTE)] if id >= 0 else MUTED


def axes_or_new(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(name: object, longest: int = LONGEST_NAME) -> str:
    """A name on one line, without the control characters that would make an SVG file invalid."""
    text = "".join(c if c.isprintable() or c == "\u200c" else " " for c in str(name))
    # Metrics' names often begin alike, so more of the end is kept.
    head = longest // 3
    return text if len(text) <= longest else f"{text[:head]}…{text[head + 1 - longest :]}"


def remark(ax: Axes, text: str) -> None:
    """Say above the picture what it leaves out."""
    ax.set_title(text, loc="right", fontsize="small", color=MUTED)


def say_empty(ax: Axes, text: str) -> Axes:
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=MUTED)
    ax.set(xticks=[], yticks=[])
    return ax


def placed(axis: TimeAxis, times: Any) -> Any:
    """In Matplotlib's units, which for dates are days."""
    return np.asarray(times) / 86_400 + dates.date2num(np.datetime64(0, "s")) if axis.kind == DATES else times


def tick_along(ax: Axes, axis: TimeAxis) -> None:
    if axis.kind == DATES:
        ax.xaxis_date()
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, **DATE_FORMATS))
    else:
        ax.xaxis.set_major_formatter("{x:,.12g}")
        ax.locator_params(axis="x", nbins=6)
