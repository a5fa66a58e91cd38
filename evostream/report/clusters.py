"""A model's clusters on the scales that a picture needs: logarithmic for a skewed feature, else linear."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evostream.models.protocol import template
from evostream.report.batches import skewed_in

# Principal axes take d³ steps, so they are found among this many features: those in which the clusters
# differ most. An axis is named after that many of them.
PRINCIPAL_FEATURES, NAMED_FEATURES = 256, 2
# A feature with zeros is shifted by this quantile of its positive values before its logarithm is taken.
SHIFT_QUANTILE = 0.1
MOST_TICKS = 8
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
    """The clusters, heaviest first and dormant ones last, with their moments on the picture's scales.

    A model gives means and covariances in the user's units. For a skewed feature, these are the moments of
    the logarithm of a log-normal variable with that mean and covariance. `rows` are samples to be drawn too.
    """

    def __init__(self, clusterer: Any, rows: np.ndarray | None = None) -> None:
        self.features, self.dormant = clusterer.features, clusterer.dormant
        every = (clusterer.clusters | self.dormant).items()
        self.clusters = dict(sorted(every, key=lambda item: (item[0] in self.dormant, -item[1].weight)))
        shape = len(self.clusters), len(self.features)
        self.weights = np.array([cluster.weight for cluster in self.clusters.values()])
        self._covariances = [cluster.covariance for cluster in self.clusters.values()]
        means = np.reshape([cluster.mean for cluster in self.clusters.values()], shape)
        variances = np.reshape([c if c.ndim == 1 else c.diagonal() for c in self._covariances], shape).clip(0)
        skewed, values = set(skewed_in(clusterer)), means if rows is None else np.vstack([means, rows])
        self.shifts = np.array(
            [_shift(values[:, at]) if name in skewed else np.nan for at, name in enumerate(self.features)]
        )
        self.is_log = ~np.isnan(self.shifts)
        self._units = np.where(self.is_log, means + self.shifts, 1.0)
        self.variances = np.where(self.is_log, np.log1p(variances / self._units**2), variances)
        self.means = self.scaled(means) - np.where(self.is_log, self.variances / 2, 0.0)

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
        with np.errstate(all="ignore"):
            return np.where(self.is_log[columns], np.log(values + self.shifts[columns]), values)

    def unscaled(self, values: Any, columns: Any = slice(None)) -> np.ndarray:
        """In the user's units."""
        with np.errstate(all="ignore"):
            return np.where(self.is_log[columns], np.exp(values) - self.shifts[columns], values)

    def ticks(self, column: int, low: float, high: float) -> list[float]:
        """Round values of a logarithmic feature, in the user's units, between two scaled ones."""
        first, last = self.unscaled(np.array([low, high]), column)
        floor = max(first, self.shifts[column])
        powers = range(int(np.floor(np.log10(floor))), int(np.log10(max(last, floor))) + 1)
        for steps in np.arange(1, 10, 0.5), range(1, 10), (1, 2, 5), (1, 3), (1,):
            ticks = [t for p in powers for step in steps if floor <= (t := float(f"{step}e{p}")) <= last]
            if len(ticks) <= MOST_TICKS:
                break
        return [0.0] * bool(first <= 0) + ticks[:: len(ticks) // (MOST_TICKS + 1) + 1]

    def contrasts(self) -> np.ndarray:
        """How far each cluster lies from all the others together, in standard deviations of the whole."""
        gaps, rest = self.means - self.centre, 1 - self._shares
        return gaps / np.where(rest > 1e-9, rest, np.inf) / np.where(self.spread > 0, self.spread, np.inf)

    def covariance(self, at: int, columns: np.ndarray) -> np.ndarray:
        """That of the cluster in this place of `clusters`."""
        whole, units, is_log = self._covariances[at], self._units[at, columns], self.is_log[columns]
        if whole.ndim == 1:
            return np.nan_to_num(self.variances[at, columns]) * (columns[:, None] == columns)
        block = np.nan_to_num(whole[np.ix_(columns, columns)] / np.outer(units, units))
        return np.where(np.outer(is_log, is_log), np.log1p(block.clip(-0.99)), block)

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


def _shift(values: np.ndarray) -> float:
    """What to add before taking logarithms, or NaN where negative values leave only a linear axis."""
    if (values < 0).any() or not (values > 0).any():
        return np.nan
    return float(np.quantile(values[values > 0], SHIFT_QUANTILE)) if (values == 0).any() else 0.0
