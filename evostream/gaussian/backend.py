"""What a device must compute about a set of Gaussians. Everything else is written once, on top of this."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

# A NumPy array, or a CuPy array on the GPU.
Array: TypeAlias = Any


class Comparison(NamedTuple):
    """What one factorisation tells about each of some pairs."""

    overlap: Array
    loss: Array
    # Bounds on the guard's distance δᵀ(ΣP + ΣQ)⁻¹δ. They meet when the counts are equal, and add up to
    # the distance under the two covariances' weighted mean.
    distance_at_least: Array
    distance_at_most: Array


class Gaussians(ABC):
    """Gaussians on one device: counts (c,), means (c, d), and covariances (c, d, d) or (c, d), in float64.

    Pairs are given as two C-contiguous int64 arrays of the same length, on that device.
    """

    xp: Any  # numpy or cupy
    counts: Array
    means: Array
    covariances: Array
    log_dets: Array

    @abstractmethod
    def __init__(self, counts: Array, means: Array, covariances: Array) -> None: ...

    @abstractmethod
    def compare(self, first: Array, second: Array) -> Comparison:
        """Merge each pair on trial."""

    @abstractmethod
    def average(self, first: Array, second: Array) -> tuple[Array, Array]:
        """ln det S and δᵀS⁻¹δ of each pair, with S = (ΣP + ΣQ) / 2."""

    @abstractmethod
    def overlap_matrix(self) -> Array:
        """D_O of all pairs, (c, c)."""

    @abstractmethod
    def first_unfit(self) -> int | None:
        """The first Gaussian that cannot be measured, if there is one."""

    @abstractmethod
    def pairs_at_once(self) -> int:
        """How many pairs to compare in one call."""

    @property
    def is_diagonal(self) -> bool:
        return self.covariances.ndim == 2

    def diagonal_part(self) -> Self:
        """The same Gaussians without their correlations."""
        if self.is_diagonal:
            return self
        return type(self)(self.counts, self.means, self.covariances.diagonal(0, 1, 2).copy())

    def all_pairs(self, *, with_self: bool) -> Iterator[tuple[Array, Array]]:
        """Every pair with first < second, or first ≤ second, in order and in chunks that fit in memory."""
        everyone = self.xp.arange(len(self.counts), dtype=np.int64)
        rows = max(1, self.pairs_at_once() // max(1, len(everyone)))
        for start in range(0, len(everyone), rows):
            these = everyone[start : start + rows, None]
            first, second = self.xp.nonzero(these <= everyone if with_self else these < everyone)
            # NumPy returns two strided views of one array.
            yield first + start, second.copy()


def on_gpu(array: Any) -> bool:
    """Whether this is a CuPy array, found without importing CuPy."""
    return type(array).__module__.partition(".")[0] == "cupy"


def to_host(array: Array) -> np.ndarray:
    return array if type(array) is np.ndarray or not on_gpu(array) else array.get()


def beside(given: Array, result: Array) -> Array:
    """The result on the device where the caller's array is."""
    return sys.modules["cupy"].asarray(result) if on_gpu(given) else to_host(result)
