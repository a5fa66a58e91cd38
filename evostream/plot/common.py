"""What the pictures share: their arguments, colours and text."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from evostream.estimators.clusterer import EvolvingGaussianClusterer
from evostream.estimators.detector import MultivariateGaussianAnomaly

Model = EvolvingGaussianClusterer | MultivariateGaussianAnomaly

ALARM, MUTED = "#d62728", "#6b7280"
# None is red, which is kept for alarms. All are dark enough for text on white.
PALETTE = ("#1f6fb2", "#d97706", "#2b8a3e", "#8456c4", "#0e9aa7", "#8c564b", "#c2529b", "#7d8a12", "#364a63")
# A longer name would push the picture out of its frame.
LONGEST_NAME = 40


def colour_of(id: int) -> str:
    """A cluster has one colour in every picture."""
    return PALETTE[id % len(PALETTE)] if id >= 0 else MUTED


def one_for_each(name: str, values: Any, n: int, dtype: type | None = None) -> np.ndarray:
    array: np.ndarray = np.asarray(values, dtype)
    if array.shape != (n,):
        raise ValueError(f"{name} must have one value for each of the {n} rows, not shape {array.shape}.")
    return array


def axes_or_new(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(name: object, longest: int = LONGEST_NAME) -> str:
    """A name on one line, without the control characters that would make an SVG file invalid."""
    text = "".join(c if c.isprintable() or c == "\u200c" else " " for c in str(name))
    return text if len(text) <= longest else text[: longest - 1] + "…"


def label_axes(ax: Axes, x: str, y: str) -> None:
    # Names are the user's text: two dollar signs in one are not a formula.
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def remark(ax: Axes, text: str) -> None:
    """Say above the picture what it leaves out."""
    ax.set_title(text, loc="right", fontsize="small", color=MUTED)


def say_empty(ax: Axes, text: str) -> Axes:
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=MUTED)
    ax.set(xticks=[], yticks=[])
    return ax


def absent_value(clusterer: EvolvingGaussianClusterer) -> float:
    """What the model takes a feature to be that a sample lacks."""
    return 0.0 if clusterer.absent == "zero" else np.nan
