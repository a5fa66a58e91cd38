"""What the pictures share: their arguments, colours and text."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from evostream import EvolvingGaussianClusterer, Monitor, MultivariateGaussianAnomaly, PerKey

Model = EvolvingGaussianClusterer | MultivariateGaussianAnomaly | Monitor

ALARM, MUTED = "#d62728", "#6b7280"
# None is red, which is kept for alarms. All are dark enough for text on white.
PALETTE = (
    *("#1f6fb2", "#d97706", "#2b8a3e", "#8456c4", "#0e9aa7", "#8c564b", "#c2529b", "#7d8a12", "#364a63"),
    *("#4f9be0", "#a8861a", "#145c44", "#5b2a86", "#3fae86", "#b9795a", "#86275f", "#55601a", "#7d86d9"),
    *("#0b5f73", "#b47cc7"),
)
# A longer name would push the picture out of its frame.
LONGEST_NAME = 40


def colour_of(id: int) -> str:
    """A cluster has one colour in every picture."""
    return PALETTE[id % len(PALETTE)] if id >= 0 else MUTED


def clusterer_of(model: Any) -> EvolvingGaussianClusterer:
    if isinstance(model, PerKey):
        raise TypeError("A fleet has clusters for each key. Give one key's model: fleet[key].")
    # River's isinstance takes a pipeline for its last step.
    if not issubclass(type(model), Model):
        raise TypeError(
            f"The first argument must be a clusterer, a detector or a monitor, not {type(model).__name__}. "
            "For a pipeline give that step, and for a file evostream.load(path)."
        )
    return model.clusterer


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


def feature_name(name: object, longest: int = LONGEST_NAME) -> str:
    """A bare number beside an axis would be read as a tick."""
    return short(f"feature {name}" if isinstance(name, int | np.integer) else name, longest)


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
