"""Cells: the small Gaussians with exact moments that hold all that the model knows of the stream."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from evostream.gaussian import matrices
from evostream.gaussian.pooling import pool
from evostream.packing import NONE, Axes

# A cell's value for a feature that it seldom saw leans on its neighbours', by this many samples at most.
BORROWED_SAMPLES = 4.0
# Neighbours count by this power of the inverse squared distance: the nearest few, but smoothly.
NEIGHBOUR_FALLOFF = 3
# Stands in where the product of tiny weights has underflowed.
LEAST_COPIES = 1e-30


PerCell = Annotated[np.ndarray, Axes("cells")]
CellVectors = Annotated[np.ndarray, Axes("cells", "d")]


class Cells(NamedTuple):
    """The moments of some cells, or of groups of them."""

    weight: PerCell
    squares: PerCell  # the sum of the squared weights
    repeats: PerCell  # the sum over the samples of their weight times that of all copies of them
    arrival: PerCell  # the mean position of the samples in the stream
    arrival_scatter: PerCell
    mean: CellVectors
    observed: CellVectors  # the weight that had each feature
    trend: CellVectors  # the scatter of each feature with arrival
    scatter: Annotated[np.ndarray, Axes("cells", "rows", "d")]
    # Where the coordinates above are those of a subspace, these are of the features. Else they have no width.
    wide_mean: Annotated[np.ndarray, Axes("cells", "wide")]
    wide_observed: Annotated[np.ndarray, Axes("cells", "wide")]
    wide_scatter: Annotated[np.ndarray, Axes("cells", "one", "wide")]
    counts: Annotated[np.ndarray, Axes("cells", "columns", "values")]  # the weight that had each category
    cluster: Annotated[np.ndarray, Axes("cells", within="clusters")]
    component: Annotated[np.ndarray, Axes("cells", within="components")]
    # The share of the stream that counts as normal here.
    mass: Annotated[np.ndarray, Axes("cells", dtype=np.float32)]

    @classmethod
    def join(cls, parts: Sequence[Cells]) -> Cells:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.weight)

    @property
    def rows(self) -> int:
        return self.scatter.shape[1]

    @property
    def is_wide(self) -> bool:
        return self.wide_mean.shape[1] > 0

    @property
    def has_gaps(self) -> bool:
        return bool((self.observed < (1 - 1e-9) * self.weight[:, None]).any())

    @property
    def samples(self) -> np.ndarray:
        """How many equally weighted samples each is worth (Kish's effective count)."""
        return np.maximum(self.weight**2 / np.maximum(self.squares, np.finfo(float).tiny), 1.0)

    @property
    def copies(self) -> np.ndarray:
        """The weight that came with each distinct value, before any decay: 1 in an ordinary stream."""
        return np.maximum(self.repeats / self.weight, LEAST_COPIES)

    @property
    def span(self) -> np.ndarray:
        return span_of(self.arrival_scatter, self.weight)

    def in_features(self, count: int) -> Cells:
        """With the moments of the stream's `count` numeric features in place of those of the coordinates."""
        if self.is_wide:
            trend = np.zeros(self.wide_mean.shape)
            return self._replace(
                mean=self.wide_mean, observed=self.wide_observed, scatter=self.wide_scatter, trend=trend
            )
        own = slice(self.mean.shape[1] - count, None)
        scatter = self.scatter[:, :, own] if self.rows == 1 else self.scatter[:, own, own]
        return self._replace(
            mean=self.mean[:, own], observed=self.observed[:, own], scatter=scatter, trend=self.trend[:, own]
        )

    def with_spares(self, capacity: int) -> Cells:
        """Copies, followed by empty cells."""
        spared = Cells(*(np.zeros((capacity, *values.shape[1:]), values.dtype) for values in self))
        spared.cluster[:] = spared.component[:] = NONE
        for target, values in zip(spared, self, strict=True):
            target[: self.size] = values
        return spared

    def select(self, which: np.ndarray) -> Cells:
        if which.dtype == bool and which.all():
            return self
        return Cells(*(values[which] for values in self))

    def pooled(self, groups: np.ndarray, n_groups: int) -> Cells:
        """Merge each group exactly, leaving out group -1. It takes the labels of its heaviest member."""
        observed, mean, scatter = pool(self.observed, self.mean, self.scatter, groups, n_groups)
        times = self.weight, self.arrival[:, None], self.arrival_scatter[:, None, None]
        weight, arrival, arrival_scatter = pool(*times, groups, n_groups)
        delays = self.arrival[:, None] - arrival[groups]
        trend = self.trend + self.observed * delays * (self.mean - mean[groups])
        wide = np.empty((n_groups, 0)), np.empty((n_groups, 0)), np.empty((n_groups, 1, 0))
        if self.is_wide:
            wide = pool(self.wide_observed, self.wide_mean, self.wide_scatter, groups, n_groups)
        heaviest, order = np.zeros(n_groups + 1, np.int64), self.weight.argsort(kind="stable")
        heaviest[groups[order]] = order
        return Cells(
            weight=weight,
            squares=_sums(self.squares, groups, n_groups),
            repeats=_sums(self.repeats, groups, n_groups),
            arrival=arrival.ravel(),
            arrival_scatter=arrival_scatter.ravel(),
            mean=mean,
            observed=observed,
            trend=_sums(trend, groups, n_groups),
            scatter=scatter,
            wide_observed=wide[0],
            wide_mean=wide[1],
            wide_scatter=wide[2],
            counts=_sums(self.counts, groups, n_groups),
            cluster=self.cluster[heaviest[:-1]],
            component=self.component[heaviest[:-1]],
            mass=_sums(self.mass, groups, n_groups).astype(np.float32),
        )

    def total(self) -> Cells:
        return self.pooled(np.zeros(self.size, np.int64), 1)

    def sharpness(self) -> np.ndarray:
        """The reciprocal deviation of each feature over all the cells, or 0 if it has none."""
        total = self.total()
        scatter = matrices.diagonal(total.scatter)[0]
        return np.sqrt(total.observed[0] / np.where(scatter > 1e-280, scatter, np.inf))

    def decayed(self, kept: float) -> Cells:
        """With every sample's weight multiplied by `kept`."""
        scaled: tuple[str, ...] = ("weight", "repeats", "arrival_scatter", "observed", "trend", "scatter")
        scaled += ("wide_observed", "wide_scatter", "counts")
        return self._replace(squares=self.squares * kept**2, **{n: getattr(self, n) * kept for n in scaled})

    def shortened(self, kept: np.ndarray, now: float) -> Cells:
        """As if each had gathered its samples at the same rate, for only that share of the time."""
        column = kept[:, None]
        return self._replace(
            weight=self.weight * kept,
            squares=self.squares * kept,
            repeats=self.repeats * kept,
            arrival=now - (now - self.arrival) * kept,
            arrival_scatter=self.arrival_scatter * kept**3,
            observed=self.observed * column,
            trend=self.trend * column**2,
            scatter=self.scatter * column[:, None],
            wide_observed=self.wide_observed * column,
            wide_scatter=self.wide_scatter * column[:, None],
            counts=self.counts * column[:, None],
        )

    def completed(self, sharpness: np.ndarray) -> Cells:
        """With estimates for what was missing, from the cells that are near in the features they share."""
        if not self.has_gaps:
            return self
        unseen = np.maximum(self.weight[:, None] - self.observed, 0.0)
        unseen[unseen < 1e-9 * self.weight[:, None]] = 0.0
        known = (self.observed > 0).astype(float)
        # A spike is near in every feature but its own, so noise lends only what no cluster has.
        lent = self.observed * (self.cluster != NONE)[:, None]
        lent = np.where(lent.any(axis=0), lent, self.observed)
        middle = (lent / np.maximum(lent.sum(axis=0), np.finfo(float).tiny) * self.mean).sum(axis=0)
        values = (self.mean - middle) * known
        places = values * sharpness
        squares = places**2 @ known.T
        distances = (squares + squares.T - 2 * places @ places.T + 1) / (known @ known.T + 1e-3)
        closeness = np.maximum(distances, 1e-3) ** -NEIGHBOUR_FALLOFF
        np.fill_diagonal(closeness, 0.0)
        own = matrices.diagonal(self.scatter)
        trust = np.minimum(lent, BORROWED_SAMPLES)
        evidence = closeness @ trust
        evidence[evidence == 0] = np.inf
        near_mean = closeness @ (trust * values) / evidence
        seconds = values**2 + own / np.where(known, self.observed, 1.0)
        near_variance = np.maximum(closeness @ (trust * seconds) / evidence - near_mean**2, 0.0)
        borrowed = np.where(np.isfinite(evidence), np.minimum(unseen, BORROWED_SAMPLES), 0.0)
        total = np.maximum(self.observed + borrowed, np.finfo(float).tiny)
        mean = np.where(known, self.mean, middle) + borrowed / total * (near_mean - values)
        added = unseen * (own + borrowed * near_variance) / total
        return self._replace(mean=mean, scatter=self.scatter + matrices.from_diagonal(added, self.rows))


def span_of(arrival_scatter: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The length of the stretch of the stream over which some samples came, were they evenly spread."""
    return np.sqrt(12 * arrival_scatter / weight) + 1


def _sums(values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Of the rows in each group, leaving out group -1."""
    width = math.prod(values.shape[1:])
    if values.ndim == 1:
        return np.bincount(groups + 1, values, n_groups + 1)[1:]
    if not width:
        return np.empty((n_groups, *values.shape[1:]))
    entries = ((groups[:, None] + 1) * width + np.arange(width)).ravel()
    sums = np.bincount(entries, values.ravel(), (n_groups + 1) * width)
    return sums[width:].reshape(n_groups, *values.shape[1:])
