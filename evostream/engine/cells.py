"""Cells: the small Gaussians with exact moments that hold all that the model knows of the stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evostream.engine import matrices
from evostream.engine.kernels.pooling import pool_with_gaps
from evostream.engine.kernels.state import NONE, State

# A cell's value for a feature that it seldom saw leans on its neighbours', by this many samples at most.
BORROWED_SAMPLES = 4.0
# Neighbours count by this power of the inverse squared distance: the nearest few, but smoothly.
NEIGHBOUR_FALLOFF = 3
# Stands in where the product of tiny weights has underflowed.
LEAST_COPIES = 1e-30


class Cells(NamedTuple):
    """The moments of some cells, or of groups of them. Each is `cell_<name>` in the state."""

    weight: np.ndarray
    squares: np.ndarray  # the sum of the squared weights
    repeats: np.ndarray  # the sum over the samples of their weight times that of all copies of them
    arrival: np.ndarray  # the mean position of the samples in the stream
    arrival_scatter: np.ndarray
    mean: np.ndarray  # (c, d)
    observed: np.ndarray  # (c, d): the weight that had each feature
    trend: np.ndarray  # (c, d): the scatter of each feature with arrival
    scatter: np.ndarray  # (c, rows, d)
    cluster: np.ndarray
    component: np.ndarray
    mass: np.ndarray  # the share of the stream that counts as normal here

    @classmethod
    def read(cls, state: State) -> Cells:
        """Views of the state's own arrays where those are contiguous, so change none in place."""
        return cls(*(np.ascontiguousarray(state.used("cell_" + name)) for name in cls._fields))

    @classmethod
    def join(cls, parts: Sequence[Cells]) -> Cells:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def write(self, state: State) -> None:
        state.n_cells = self.size
        for name, values in zip(self._fields, self, strict=True):
            state.put("cell_" + name, values)

    @property
    def size(self) -> int:
        return len(self.weight)

    @property
    def rows(self) -> int:
        return self.scatter.shape[1]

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
        """The length of the stretch of the stream over which the samples came, were they evenly spread."""
        return np.sqrt(12 * self.arrival_scatter / self.weight) + 1

    def select(self, which: np.ndarray) -> Cells:
        if which.dtype == bool and which.all():
            return self
        return Cells(*(values[which] for values in self))

    def pooled(self, groups: np.ndarray, n_groups: int) -> Cells:
        """Merge each group exactly, leaving out group -1. It takes the labels of its heaviest member."""
        observed, mean, scatter, factors = _pool(groups, n_groups, self.observed, self.mean, self.scatter)
        times = self.weight[:, None], self.arrival[:, None], self.arrival_scatter[:, None, None]
        weight, arrival, arrival_scatter, delays = _pool(groups, n_groups, *times)
        d, shifted = mean.shape[1], groups + 1
        entries = (shifted[:, None] * d + np.arange(d)).ravel()
        trend = np.bincount(entries, (self.trend + delays * factors).ravel(), (n_groups + 1) * d)[d:]
        heaviest, order = np.zeros(n_groups + 1, np.int64), self.weight.argsort(kind="stable")
        heaviest[shifted[order]] = order
        return Cells(
            weight.ravel(),
            np.bincount(shifted, self.squares, n_groups + 1)[1:],
            np.bincount(shifted, self.repeats, n_groups + 1)[1:],
            arrival.ravel(),
            arrival_scatter.ravel(),
            mean,
            observed,
            trend.reshape(n_groups, d),
            scatter,
            self.cluster[heaviest[1:]],
            self.component[heaviest[1:]],
            np.bincount(shifted, self.mass, n_groups + 1)[1:],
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
        scaled = ("weight", "repeats", "arrival_scatter", "observed", "trend", "scatter")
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
        )

    def completed(self, sharpness: np.ndarray) -> Cells:
        """With estimates for what was missing, from the cells that are near in the features they share."""
        unseen = np.maximum(self.weight[:, None] - self.observed, 0.0)
        unseen[unseen < 1e-9 * self.weight[:, None]] = 0.0
        if not unseen.any():
            return self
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


def _pool(
    groups: np.ndarray, n_groups: int, observed: np.ndarray, means: np.ndarray, scatters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    total, centre = np.zeros((2, n_groups, means.shape[1]))
    scatter, factors = np.zeros((n_groups, *scatters.shape[1:])), np.zeros(means.shape)
    groups, observed, means, scatters = map(np.ascontiguousarray, (groups, observed, means, scatters))
    pool_with_gaps(groups, observed, means, scatters, total, centre, scatter, factors)
    return total, centre, scatter, factors
