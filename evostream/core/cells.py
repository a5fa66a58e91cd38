"""Cells: the small Gaussians with exact moments that hold all that the model knows of the stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import allocating_kernel
from evostream.gaussian import matrices
from evostream.gaussian.pooling import pool
from evostream.packing import NONE, Axes

# A cell's value for a feature that it seldom saw leans on its neighbours', by this many samples at most.
BORROWED_SAMPLES = 4.0
# Neighbours count by this power of the inverse squared distance: the nearest few, but smoothly.
NEIGHBOUR_FALLOFF = 3
# A row that is half of a cell's weight is then all but sure to be among those whose copies it counts.
EXEMPLARS = 4

PerCell = Annotated[np.ndarray, Axes("cells")]
CellVectors = Annotated[np.ndarray, Axes("cells", "d")]


class Cells(NamedTuple):
    """The moments of some cells, or of groups of them, on the features' working scales."""

    weight: PerCell
    squares: PerCell  # the sum of the squared weights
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
    # Where some feature is skewed, these are of all the features in the user's units. Else they have no
    # width.
    raw_mean: Annotated[np.ndarray, Axes("cells", "raw")]
    raw_scatter: Annotated[np.ndarray, Axes("cells", "raw_rows", "raw")]
    # The fingerprints of a few of its rows, and an estimate from each of the weight of a row's copies.
    exemplars: Annotated[np.ndarray, Axes("cells", "exemplars", dtype=np.int32)]
    copies: Annotated[np.ndarray, Axes("cells", "exemplars", dtype=np.float32)]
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
        return bool(np.count_nonzero(self.observed < (1 - 1e-9) * self.weight[:, None]))

    @property
    def samples(self) -> np.ndarray:
        """How many equally weighted samples each is worth (Kish's effective count)."""
        return np.maximum(self.weight**2 / np.maximum(self.squares, np.finfo(float).tiny), 1.0)

    def in_features(self, count: int) -> Cells:
        """With the moments of the stream's `count` numeric features in place of those of the coordinates."""
        if self.is_wide:
            trend = np.zeros(self.wide_mean.shape)
            return self._replace(
                mean=self.wide_mean, observed=self.wide_observed, scatter=self.wide_scatter, trend=trend
            )
        if count == self.mean.shape[1]:
            return self
        own = slice(self.mean.shape[1] - count, None)
        scatter = self.scatter[:, :, own] if self.rows == 1 else self.scatter[:, own, own]
        return self._replace(
            mean=self.mean[:, own], observed=self.observed[:, own], scatter=scatter, trend=self.trend[:, own]
        )

    def in_user_units(self, count: int) -> Cells:
        own = self.in_features(count)
        return own._replace(mean=self.raw_mean, scatter=self.raw_scatter) if self.raw_mean.shape[1] else own

    def with_features(self, mean: np.ndarray, slopes: np.ndarray, scatter: np.ndarray | None = None) -> Cells:
        """With other means of the features, their deviations times `slopes` or their `scatter` as given.

        They have no raw moments then.
        """
        c, count = mean.shape
        cells = self._replace(raw_mean=np.empty((c, 0)), raw_scatter=np.empty((c, 0, 0)))
        if self.is_wide:
            scatter = self.wide_scatter * slopes[:, None] ** 2 if scatter is None else scatter
            return cells._replace(wide_mean=mean, wide_scatter=scatter)
        first = self.mean.shape[1] - count
        slopes = np.hstack([np.ones((c, first)), slopes])
        whole = self.scatter * matrices.outer(slopes, slopes, self.rows)
        if scatter is not None:
            whole[:, 0 if self.rows == 1 else first :, first:] = scatter
        return cells._replace(
            mean=np.hstack([self.mean[:, :first], mean]), trend=self.trend * slopes, scatter=whole
        )

    def diagonal(self) -> Cells:
        """With only the means and variances of the coordinates, which are quick to pool."""
        nothing = self.mean[:, :0]
        return self._replace(
            scatter=matrices.diagonal(self.scatter)[:, None].copy(),
            wide_mean=nothing,
            raw_mean=nothing,
            counts=self.counts[:, :0],
        )

    def with_spares(self, capacity: int, old: Cells | None = None) -> Cells:
        """Copies, followed by empty cells. Where these are views of `old`, its own arrays serve."""
        spared, size = [], self.size
        for name, values, own in zip(self._fields, self, old or self, strict=True):
            if values.base is not own or own.shape != (capacity, *values.shape[1:]):
                own = np.zeros((capacity, *values.shape[1:]), values.dtype)
                own[:size] = values
                if name in ("cluster", "component"):
                    own[size:] = NONE
            spared.append(own)
        return Cells(*spared)

    def select(self, which: np.ndarray) -> Cells:
        if which.dtype == bool and np.count_nonzero(which) == len(which):
            return self
        return Cells(*(values[which] for values in self))

    def pooled(self, groups: np.ndarray, n_groups: int) -> Cells:
        """Merge each group exactly, leaving out group -1. It takes the labels of its heaviest member."""
        observed, mean, scatter = pool(self.observed, self.mean, self.scatter, groups, n_groups)
        wide = np.empty((n_groups, 0)), np.empty((n_groups, 0)), np.empty((n_groups, 1, 0))
        if self.is_wide:
            wide = pool(self.wide_observed, self.wide_mean, self.wide_scatter, groups, n_groups)
        raw = wide[0][:, :0], np.empty((n_groups, 0, 0))
        if count := self.raw_mean.shape[1]:
            seen = self.wide_observed if self.is_wide else self.observed[:, -count:]
            raw = pool(seen, self.raw_mean, self.raw_scatter, groups, n_groups)[1:]
        counts = np.zeros((n_groups + 1, *self.counts.shape[1:]))
        if counts.size:
            np.add.at(counts, groups, self.counts)
        scalars = np.array([self.weight, self.squares, self.arrival, self.arrival_scatter, self.mass])
        shifts = self.observed * (self.mean - mean[groups])
        sums, trend, heaviest = _pool_arrivals(scalars, self.trend.copy(), shifts, groups, n_groups)
        return Cells(
            weight=sums[0],
            squares=sums[1],
            arrival=sums[2],
            arrival_scatter=sums[3],
            mean=mean,
            observed=observed,
            trend=trend,
            scatter=scatter,
            wide_observed=wide[0],
            wide_mean=wide[1],
            wide_scatter=wide[2],
            raw_mean=raw[0],
            raw_scatter=raw[1],
            exemplars=self.exemplars[heaviest],
            copies=self.copies[heaviest],
            counts=counts[:-1],
            cluster=self.cluster[heaviest],
            component=self.component[heaviest],
            mass=sums[4].astype(np.float32),
        )

    def total(self) -> Cells:
        return self.pooled(np.zeros(self.size, np.int64), 1)

    def inverse_scale(self) -> np.ndarray:
        """The reciprocal deviation of each feature over all the cells, or 0 if it has none."""
        total = self.total()
        scatter = matrices.diagonal(total.scatter)[0]
        return np.sqrt(total.observed[0] / np.where(scatter > 1e-280, scatter, np.inf))

    def weighted(self, factors: np.ndarray) -> Cells:
        """With the weight of each one's samples multiplied by its factor."""
        column, matrix = factors[:, None], factors[:, None, None]
        return self._replace(
            weight=self.weight * factors,
            squares=self.squares * factors**2,
            arrival_scatter=self.arrival_scatter * factors,
            observed=self.observed * column,
            trend=self.trend * column,
            scatter=self.scatter * matrix,
            wide_observed=self.wide_observed * column,
            wide_scatter=self.wide_scatter * matrix,
            raw_scatter=self.raw_scatter * matrix,
            counts=self.counts * matrix,
        )

    def decayed(self, kept: float) -> Cells:
        return self.weighted(np.full(self.size, kept))

    def shortened(self, kept: np.ndarray, now: float) -> Cells:
        """As if each had gathered its samples at the same rate, for only that share of the time."""
        return self.weighted(kept)._replace(
            squares=self.squares * kept,
            arrival=now - (now - self.arrival) * kept,
            arrival_scatter=self.arrival_scatter * kept**3,
            trend=self.trend * kept[:, None] ** 2,
        )

    def completed(self, inverse_scale: np.ndarray) -> Cells:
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
        scaled = values * inverse_scale
        squares = scaled**2 @ known.T
        distances = (squares + squares.T - 2 * scaled @ scaled.T + 1) / (known @ known.T + 1e-3)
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


@allocating_kernel
def _pool_arrivals(
    scalars: np.ndarray, trends: np.ndarray, shifts: np.ndarray, groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The groups' scalars and trends, and the heaviest member of each.

    The rows of `scalars` are the weight, its squares, the arrival, its scatter and the mass. `shifts` are the
    members' distances from their groups' means, times their weights.
    """
    sums, trend = np.zeros((5, n_groups)), np.zeros((n_groups, trends.shape[1]))
    heaviest, most = np.zeros(n_groups, np.int64), np.zeros(n_groups)
    for cell in range(len(groups)):
        group, weight = groups[cell], scalars[0, cell]
        if group >= 0 and weight > 0:
            delay, share = scalars[2, cell] - sums[2, group], weight / (sums[0, group] + weight)
            sums[3, group] += scalars[3, cell] + sums[0, group] * share * delay * delay
            sums[2, group] += share * delay
            sums[0, group] += weight
            sums[1, group] += scalars[1, cell]
            sums[4, group] += scalars[4, cell]
            if weight >= most[group]:
                heaviest[group], most[group] = cell, weight
    for cell in range(len(groups)):
        group = groups[cell]
        for j in range(trends.shape[1] if group >= 0 else 0):
            trend[group, j] += trends[cell, j] + shifts[cell, j] * (scalars[2, cell] - sums[2, group])
    return sums, trend, heaviest
