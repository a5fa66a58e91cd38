"""The one or two directions along which a model is drawn."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from evostream import Cluster
from evostream.plot.common import feature_name

# Principal axes take d³ steps, so they are found among this many features: those in which the clusters
# differ most.
MOST_FEATURES = 256
# An axis is named after this many features, cut to that many characters, which fit beside a picture.
NAMED_FEATURES, NAME_LENGTH = 2, 16


class View(NamedTuple):
    """A point x is drawn at (x[columns] − origin) @ directions."""

    columns: np.ndarray
    origin: np.ndarray
    directions: np.ndarray
    labels: list[str]
    fills_gaps: bool  # whether a missing value is drawn as the mean, or leaves its point out

    def points(self, rows: np.ndarray) -> np.ndarray:
        gaps = rows[:, self.columns] - self.origin
        if self.fills_gaps:
            is_missing = np.isnan(gaps)
            gaps = np.where(is_missing & ~is_missing.all(axis=1, keepdims=True), 0.0, gaps)
        return gaps @ self.directions

    def covariance(self, cluster: Cluster) -> np.ndarray:
        return self.directions.T @ _block(cluster.covariance, self.columns) @ self.directions


def choose_view(
    clusters: Sequence[Cluster], names: Sequence[Hashable], wanted: Sequence[Hashable] | None
) -> View:
    if wanted is not None:
        return _on_features(names, _columns_of(names, wanted))
    if len(names) <= 2:
        return _on_features(names, np.arange(len(names)))
    origin, variance, separation = overall_moments(clusters)
    varying = np.flatnonzero(variance > 0)
    if len(varying) <= 2:
        return _on_features(names, varying if len(varying) else np.flatnonzero(~np.isnan(origin))[:2])
    columns = varying[np.argsort(-separation[varying], kind="stable")[:MOST_FEATURES]]
    return _on_principal_axes(clusters, names, columns, origin[columns], np.sqrt(variance[columns]))


def variances_of(cluster: Cluster) -> np.ndarray:
    covariance = cluster.covariance
    return np.maximum(covariance if covariance.ndim == 1 else covariance.diagonal(), 0.0)


def overall_moments(clusters: Sequence[Cluster]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's mean and variance, and the share of that variance that lies between the clusters."""
    means = np.array([cluster.mean for cluster in clusters])
    weights = np.array([cluster.weight for cluster in clusters])[:, None] * ~np.isnan(means)
    weights /= np.maximum(weights.sum(axis=0), np.finfo(float).tiny)
    # Measured from one of the means, so that a constant feature has no variance at all, even by rounding.
    start = means[weights.argmax(axis=0), np.arange(means.shape[1])]
    origin = start + np.nansum(weights * (means - start), axis=0)
    between = np.nansum(weights * (means - origin) ** 2, axis=0)
    variance = between + np.nansum(weights * [variances_of(cluster) for cluster in clusters], axis=0)
    return origin, variance, between / np.where(variance > 0, variance, 1.0)


def _columns_of(names: Sequence[Hashable], wanted: Sequence[Hashable]) -> np.ndarray:
    if isinstance(wanted, str) or not hasattr(wanted, "__len__") or len(wanted) not in (1, 2):
        raise ValueError(f"features must be a list of one or two features, not {wanted!r:.80}.")
    for name in wanted:
        if name not in names:
            raise ValueError(f"The model has no feature {name!r}. Choose from {list(names)!r:.200}.")
    return np.array([names.index(name) for name in wanted])


def _on_features(names: Sequence[Hashable], columns: np.ndarray) -> View:
    labels = [feature_name(names[column]) for column in columns]
    return View(columns, np.zeros(len(columns)), np.eye(len(columns)), labels, fills_gaps=False)


def _on_principal_axes(
    clusters: Sequence[Cluster],
    names: Sequence[Hashable],
    columns: np.ndarray,
    origin: np.ndarray,
    deviation: np.ndarray,
) -> View:
    """Those of the standardised features, so that the picture does not depend on their units."""
    total, correlation = sum(cluster.weight for cluster in clusters), np.zeros((len(columns), len(columns)))
    for cluster in clusters:
        gap = np.nan_to_num(cluster.mean[columns] - origin) / deviation
        within = _block(cluster.covariance, columns) / deviation / deviation[:, None]
        correlation += cluster.weight / total * (within + np.outer(gap, gap))
    values, vectors = np.linalg.eigh(correlation)
    vectors, shares, labels = vectors[:, :-3:-1], values[:-3:-1].clip(0.0) / values.sum(), []
    for axis, share in enumerate(shares):
        leading = np.argsort(-np.abs(vectors[:, axis]), kind="stable")[:NAMED_FEATURES]
        vectors[:, axis] *= np.sign(vectors[leading[0], axis])
        parts = ", ".join(feature_name(names[column], NAME_LENGTH) for column in columns[leading])
        labels.append(f"principal axis {axis + 1} ({share:.0%})\nled by {parts}")
    return View(columns, origin, vectors / deviation[:, None], labels, fills_gaps=True)


def _block(covariance: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if covariance.ndim == 1:
        return np.nan_to_num(covariance[columns]) * (columns[:, None] == columns)
    return np.nan_to_num(covariance[np.ix_(columns, columns)])
