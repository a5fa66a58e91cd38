"""What sets each cluster apart from the rest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from evostream import Cluster
from evostream.plot import common
from evostream.plot.common import Model, clusterer_of, colour_of
from evostream.plot.views import overall_moments

# In inches. A new figure grows with its features.
WIDTH, FRAME_HEIGHT, LINE_HEIGHT = 6.0, 1.5, 0.17
# As many as can be read along the sides.
MOST_CLUSTERS, MOST_FEATURES, NAME_LENGTH = 24, 48, 22
# The colours are at their deepest at this contrast.
DEEPEST = 3.0


def contrasts(clusters: Sequence[Cluster]) -> tuple[np.ndarray, np.ndarray]:
    """How far each cluster's means lie from those of all the others, in the whole's deviations; and those."""
    origin, variance, _ = overall_moments(clusters)
    means = np.array([cluster.mean for cluster in clusters])
    weights = np.array([cluster.weight for cluster in clusters])[:, None] * ~np.isnan(means)
    with np.errstate(all="ignore"):
        rest = 1 - weights / weights.sum(axis=0)
        gaps = np.where(rest > 1e-9, (means - origin) / rest, means - means)
    return gaps / np.sqrt(np.where(variance > 0, variance, np.inf)), means - gaps


def shown_clusters(model: Model) -> dict[int, Cluster]:
    """The heaviest first, and the dormant ones last."""
    clusterer = clusterer_of(model)
    groups = clusterer.clusters, clusterer.dormant
    return dict(item for group in groups for item in sorted(group.items(), key=lambda item: -item[1].weight))


def telling_features(contrast: np.ndarray, most: int) -> np.ndarray:
    """The columns in which some cluster stands out most, in their own order."""
    return np.sort(np.argsort(-np.abs(np.nan_to_num(contrast)).max(axis=0), kind="stable")[:most])


def profiles(model: Model, *, ax: Axes | None = None) -> Axes:
    """Draw a grid of features by clusters: orange where a cluster is above the others, and purple below.

    Parameters
    ----------
    model
        A clusterer, a detector or a monitor.
    ax
        Where to draw. By default in a new pyplot figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from evostream import Columns, EvolvingGaussianClusterer
    >>> model = EvolvingGaussianClusterer()
    >>> model.learn_many(Columns(["flow", "heat"], np.random.default_rng(0).normal(size=(100, 2))))
    >>> [label.get_text() for label in profiles(model, ax=Figure().subplots()).get_yticklabels()]
    ['flow', 'heat']

    """
    found, names = shown_clusters(model), model.clusterer.features
    ax = common.axes_or_new(ax, (WIDTH, height_for(len(names))))
    if not found or not names:
        return common.say_empty(ax, "The model has no numeric features" if found else "No clusters yet")
    ids, contrast = list(found)[:MOST_CLUSTERS], contrasts(list(found.values()))[0][:MOST_CLUSTERS]
    columns = telling_features(contrast, MOST_FEATURES)
    grid = ax.imshow(
        contrast[:, columns].T,
        cmap="PuOr_r",
        vmin=-DEEPEST,
        vmax=DEEPEST,
        aspect="auto",
        interpolation="none",
    )
    labels = [common.feature_name(names[column], NAME_LENGTH) for column in columns]
    ax.set_yticks(range(len(columns)), labels, fontsize="small", parse_math=False, usetex=False)
    is_crowded = sum(len(str(id)) for id in ids) > MOST_CLUSTERS
    ax.set_xticks(range(len(ids)), list(map(str, ids)), fontsize="small", rotation=90 * is_crowded)
    for id, label in zip(ids, ax.get_xticklabels(), strict=True):
        label.set(color=colour_of(id), weight="bold")
    ax.tick_params(length=0)
    ax.xaxis.tick_top()
    ax.xaxis.set_label_position("top")
    ax.spines[:].set_visible(False)
    common.label_axes(ax, "cluster", "")
    assert ax.figure is not None
    scale = ax.figure.colorbar(grid, ax=ax, location="bottom", aspect=40, pad=0.02, extend="both")
    scale.set_label("standard deviations from the other clusters", fontsize="small")
    scale.ax.tick_params(labelsize="small")
    sizes = (len(ids), len(found), "clusters"), (len(columns), len(names), "features")
    common.remark(ax, "; ".join(f"{few} of {many:,} {what}" for few, many, what in sizes if few < many))
    return ax


def height_for(n_features: int) -> float:
    return FRAME_HEIGHT + LINE_HEIGHT * min(n_features, MOST_FEATURES)
