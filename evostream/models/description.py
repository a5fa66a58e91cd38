"""A row for each cluster: its share, its usual values, and what sets it apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from evostream.gaussian import matrices
from evostream.models.clusters import Cluster, summarise
from evostream.models.learner import Learner

OWN_COLUMNS = ("cluster", "share", "dormant", "distinct")
# So many features are named at most, and only if the cluster lies this many deviations from the other rows.
MOST_NAMED, LEAST_CONTRAST = 3, 0.5


def described(learner: Learner) -> list[dict[str, Any]]:
    with learner.lock:
        (clusters, dormant, noise), names = summarise(learner), learner.features.names
        contrasts = _contrasts(learner) if clusters else {}
    total = sum(cluster.weight for cluster in clusters.values()) + (noise.weight if noise else 0.0)
    rows = []
    for id, cluster in sorted(clusters.items(), key=lambda item: -item[1].weight):
        usual: dict[Any, Any] = dict(zip(names, cluster.usual.tolist(), strict=True))
        usual |= {name: next(iter(shares), None) for name, shares in cluster.shares.items()}
        marks = [
            (abs(z), f"{name} {'high' if z > 0 else 'low'}")
            for name, z in zip(names, contrasts[id], strict=True)
        ]
        marks += _category_marks(cluster, [other for key, other in clusters.items() if key != id])
        strongest = sorted(marks, key=lambda mark: -mark[0])[:MOST_NAMED]
        row: dict[str, Any] = {
            "cluster": id,
            "share": cluster.weight / (total or 1.0),
            "dormant": id in dormant,
        }
        for name, value in usual.items():
            column = str(name)  # Polars takes no other names
            while column in row or column in OWN_COLUMNS:
                column += "_"
            row[column] = value
        rows.append(row | {"distinct": ", ".join(text for size, text in strongest if size >= LEAST_CONTRAST)})
    return rows


def _contrasts(learner: Learner) -> dict[int, list[float]]:
    """By how many deviations each cluster's mean exceeds that of the others, on the working scales."""
    state, order = learner.engine.state, learner.features.order
    cells = learner.engine.cells().in_features(len(order)).diagonal()
    clusters, contrasts = cells.pooled(cells.cluster, state.tracks.size), {}
    for index, id in enumerate(state.tracks.id.tolist()):
        both = clusters.pooled((np.arange(clusters.size) != index).astype(np.int64), 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            variance = (matrices.diagonal(both.scatter) / both.observed).mean(axis=0)
            contrast = (both.mean[0] - both.mean[1]) / np.sqrt(variance)
        contrasts[id] = np.nan_to_num(contrast)[order].tolist()
    return contrasts


def _category_marks(cluster: Cluster, others: list[Cluster]) -> list[tuple[float, str]]:
    """The same for the commonest value of each category, as a feature that is 1 or 0."""
    marks, total = [], sum(other.weight for other in others)
    for name, shares in cluster.shares.items():
        value, own = next(iter(shares.items()), (None, 0.0))
        if value is not None and total > 0:
            theirs = sum(other.weight * other.shares[name].get(value, 0.0) for other in others) / total
            variance = (own * (1 - own) + theirs * (1 - theirs)) / 2
            marks.append(((own - theirs) / max(variance, 1e-6) ** 0.5, f"{name} is {value}"))
    return marks
