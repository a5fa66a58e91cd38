"""A model's clusters on its own scales, on which they are ellipses, and the axes to draw them along."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evostream.core.skew import Skew
from evostream.models.protocol import template

# Principal axes take d³ steps, so they are found among this many features: those in which the clusters
# differ most. An axis is named after that many of them.
PRINCIPAL_FEATURES, NAMED_FEATURES = 256, 2
# A skewed feature's axis is cut into this many stretches, with a tick in this middle share of each.
TICKS, TICK_LEEWAY = 6, 0.6
# None is red, which is kept for alarms. All are dark enough for text on white.
PALETTE = (
    *("#1f6fb2", "#d97706", "#2b8a3e", "#8456c4", "#0e9aa7", "#8c564b", "#c2529b", "#7d8a12", "#364a63"),
    *("#4f9be0", "#a8861a", "#145c44", "#5b2a86", "#3fae86", "#b9795a", "#86275f", "#55601a", "#7d86d9"),
    *("#0b5f73", "#b47cc7"),
)


class View(NamedTuple):
    """Axes to draw along. A point x of a `Layout` lies at (x[columns] − origin) @ directions."""

    columns: np.ndarray
    origin: np.ndarray
    directions: np.ndarray
    labels: list[str]
    is_principal: bool = False

    def place(self, points: np.ndarray) -> np.ndarray:
        """On principal axes the mean stands in for a missing value. On features the point is left out."""
        gaps = points[:, self.columns] - self.origin
        return np.nan_to_num(gaps) @ self.directions if self.is_principal else gaps


def clusterer_of(model: Any) -> Any:
    if template(model) is not model:
        raise TypeError("A fleet has clusters for each key. Give one key's model: fleet[key].")
    if not hasattr(type(model), "answers"):
        raise TypeError(
            f"The first argument must be a clusterer, a detector or a monitor, not {type(model).__name__}. "
            "For a pipeline give that step, and for a file evostream.load(path)."
        )
    return model.clusterer


def feature_name(feature: Hashable) -> str:
    """A bare number beside an axis would be read as a tick."""
    return f"feature {feature}" if isinstance(feature, int | np.integer) else str(feature)


class Layout:
    """The clusters, heaviest first and dormant ones last, with their moments on the model's scales."""

    def __init__(self, clusterer: Any) -> None:
        self.features, self.dormant = clusterer.features, clusterer.dormant
        self.skew, every = clusterer.working_clusters()
        self.is_skewed = self.skew.width > 0
        self.clusters = dict(
            sorted(every.items(), key=lambda item: (item[0] in self.dormant, -item[1].weight))
        )
        shape = len(self.clusters), len(self.features)
        self.weights = np.array([cluster.weight for cluster in self.clusters.values()])
        self._covariances = [cluster.covariance for cluster in self.clusters.values()]
        self.means = np.reshape([cluster.mean for cluster in self.clusters.values()], shape)
        variances = [c if c.ndim == 1 else c.diagonal() for c in self._covariances]
        self.variances = np.reshape(variances, shape).clip(0)

        weights = self.weights[:, None] * ~np.isnan(self.means)
        self._shares = weights / np.maximum(weights.sum(axis=0), np.finfo(float).tiny)
        # Measured from one of the means, so that a constant feature has no variance at all, even by rounding.
        start = np.fmax.reduce(self.means, initial=np.nan)
        self.centre = start + np.nansum(self._shares * (self.means - start), axis=0)
        between = np.nansum(self._shares * (self.means - self.centre) ** 2, axis=0)
        self.spread = np.sqrt(between + np.nansum(self._shares * self.variances, axis=0))
        # The features in which the clusters differ most come first.
        self.ranked = np.argsort(-between / np.where(self.spread > 0, self.spread, 1.0) ** 2, kind="stable")

    def scaled(self, values: Any, columns: Any = slice(None)) -> np.ndarray:
        return Skew(*(part[columns] for part in self.skew)).to_working(np.asarray(values, float))

    def unscaled(self, values: Any, columns: Any = slice(None)) -> np.ndarray:
        """In the user's units."""
        return Skew(*(part[columns] for part in self.skew)).to_user(np.asarray(values, float))

    def ticks(self, column: int, low: float, high: float) -> list[float]:
        """Round values of a skewed feature, in the user's units, evenly spread between two scaled ones."""
        places = np.arange(TICKS)[:, None] + 0.5 + np.array([-0.5, 0.5]) * TICK_LEEWAY
        ends = self.unscaled(low + (high - low) * places / TICKS, column).tolist()
        # Many rows may be exactly zero, so it is the tick of its stretch wherever in that it lies.
        if 0 <= (zero := (self.scaled(0.0, column) - low) / (high - low or 1.0)) < 1:
            ends[int(zero * TICKS)] = [0.0, 1.0]
        return [_roundest(first, last) for first, last in ends if 0 < last - first < math.inf]

    def contrasts(self) -> np.ndarray:
        """How far each cluster lies from all the others together, in standard deviations of the whole."""
        gaps, rest = self.means - self.centre, 1 - self._shares
        return gaps / np.where(rest > 1e-9, rest, np.inf) / np.where(self.spread > 0, self.spread, np.inf)

    def covariance(self, at: int, columns: np.ndarray) -> np.ndarray:
        """That of the cluster in this place of `clusters`."""
        whole = self._covariances[at]
        if whole.ndim == 1:
            return np.nan_to_num(self.variances[at, columns]) * (columns[:, None] == columns)
        return np.nan_to_num(whole[np.ix_(columns, columns)])

    def view(self, features: Sequence[Hashable] | None = None) -> View:
        """These features. By default the model's own if it has one or two, and else its principal axes."""
        if features is not None:
            if isinstance(features, str) or len(features) not in (1, 2):
                raise ValueError(f"features must be a list of one or two features, not {features!r:.80}.")
            if unknown := [name for name in features if name not in self.features]:
                choice = f"{list(self.features)!r:.200}"
                raise ValueError(f"The model has no feature {unknown[0]!r}. Choose from {choice}.")
            return self.along(np.array([self.features.index(name) for name in features]))
        varying = self.ranked[self.spread[self.ranked] > 0]
        if len(varying) > 2:
            return self._principal(varying[:PRINCIPAL_FEATURES])
        if len(self.features) > 2 and len(varying):
            return self.along(np.sort(varying))
        return self.along(np.arange(len(self.features))[:2])

    def along(self, columns: np.ndarray) -> View:
        labels = [feature_name(self.features[column]) for column in columns]
        return View(columns, np.zeros(len(columns)), np.eye(len(columns)), labels)

    def _principal(self, columns: np.ndarray) -> View:
        """Those of the standardised features, so that the picture does not depend on their units."""
        spread, correlation = self.spread[columns], np.zeros((len(columns), len(columns)))
        for at, weight in enumerate(self.weights / self.weights.sum()):
            gap = np.nan_to_num(self.means[at] - self.centre)[columns] / spread
            correlation += weight * (
                self.covariance(at, columns) / spread / spread[:, None] + np.outer(gap, gap)
            )
        values, vectors = np.linalg.eigh(correlation)
        vectors, labels = vectors[:, :-3:-1], []
        for axis, share in enumerate(values[:-3:-1].clip(0.0) / values.sum()):
            leading = np.argsort(-np.abs(vectors[:, axis]), kind="stable")[:NAMED_FEATURES]
            vectors[:, axis] *= np.sign(vectors[leading[0], axis])
            names = ", ".join(feature_name(self.features[column]) for column in columns[leading])
            labels.append(f"principal axis {axis + 1} ({share:.0%}), led by {names}")
        return View(columns, self.centre[columns], vectors / spread[:, None], labels, is_principal=True)


def _roundest(first: float, last: float) -> float:
    """
    >>> _roundest(-3, 40), _roundest(70, 480), _roundest(0.31, 0.58), _roundest(-1290, -1210)
    (0.0, 100.0, 0.5, -1250.0)
    """
    if first <= 0 <= last:
        return 0.0
    if last < 0:
        return -_roundest(-last, -first)
    power = math.ceil(math.log10(last))
    while True:
        for step in 10, 5:
            count = math.ceil(first / (step * 10.0 ** (power - 1)))
            if (value := float(f"{count * step}e{power - 1}")) <= last:
                return value
        power -= 1
