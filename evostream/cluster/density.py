"""The components on the working scales, laid out for the kernel that measures a sample against them."""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

import numpy as np

from evostream.compiling import subroutine
from evostream.core.metric import Metric
from evostream.gaussian import inverting, lanes, matrices
from evostream.gaussian.lanes import WIDTH
from evostream.packing import SCRATCH, Axes, Packed, ScratchInt

# Squared distances stop here, so that sums and products of them stay finite.
FARTHEST = 1e150

PerComponent = Annotated[np.ndarray, Axes("components", scratch=True)]


class Density(Packed):
    """Component k is in lane k % WIDTH of block k // WIDTH, so that the lanes are measured at once.

    A whitener W is lower triangular or a diagonal, and |W (x − mean)|² is the squared distance.
    """

    cluster: Annotated[np.ndarray, Axes("components", within="clusters")]
    log_peak: Annotated[np.ndarray, Axes("components")]  # of its share of the weight times det W
    mean: Annotated[np.ndarray, Axes("blocks", "d", "lanes")]
    whitener: Annotated[np.ndarray, Axes("blocks", "rows", "d", "lanes", aligned=True)]

    # For the sample at hand: the squared distances, the log densities but for their term in 2π, and the
    # component of a cluster that fits best.
    distances: PerComponent = SCRATCH
    fits: PerComponent = SCRATCH
    best: ScratchInt = 0
    gaps: Annotated[np.ndarray, Axes("d", "lanes", scratch=True, aligned=True)] = SCRATCH
    image: Annotated[np.ndarray, Axes("d", scratch=True)] = SCRATCH
    basis: Annotated[np.ndarray, Axes("rows", "d", scratch=True)] = SCRATCH

    @classmethod
    def of(
        cls, cluster: np.ndarray, log_peak: np.ndarray, means: np.ndarray, whiteners: np.ndarray
    ) -> Density:
        return cls(cluster=cluster, log_peak=log_peak, mean=_in_lanes(means), whitener=_in_lanes(whiteners))

    def mean_of(self, k: int) -> np.ndarray:
        return self.mean[k // WIDTH, ..., k % WIDTH]

    def whitener_of(self, k: int) -> np.ndarray:
        return self.whitener[k // WIDTH, ..., k % WIDTH]

    def check(self) -> None:
        if self.length("lanes") != WIDTH or self.length("blocks") != -(-len(self.cluster) // WIDTH):
            raise ValueError("the components have the wrong shape")


class Components(NamedTuple):
    """What a pass has found."""

    weight: np.ndarray
    mean: np.ndarray  # in the cells' own coordinates
    covariance: np.ndarray  # in the metric
    cluster: np.ndarray

    @property
    def size(self) -> int:
        return len(self.weight)

    def followed_by(self, others: Components) -> Components:
        return Components(*map(np.concatenate, zip(self, others, strict=True)))

    def deviations(self, metric: Metric) -> np.ndarray:
        """Of each coordinate alone."""
        if matrices.is_diagonal(self.covariance):
            return np.sqrt(self.covariance[:, 0]) / metric.whitener
        scale = matrices.diagonal(metric.whitener)
        root = np.linalg.inv(metric.whitener / scale)
        return np.sqrt(((root @ self.covariance) * root).sum(axis=2)) / scale

    def density(self, metric: Metric) -> Density:
        whiteners = matrices.product(inverting.whiteners(self.covariance), metric.whitener)
        log_peaks = np.log(self.weight / self.weight.sum()) + np.log(matrices.diagonal(whiteners)).sum(axis=1)
        return Density.of(self.cluster, log_peaks, self.mean, whiteners)


def _in_lanes(values: np.ndarray) -> np.ndarray:
    blocks = np.zeros((-(-len(values) // WIDTH) * WIDTH, *values.shape[1:]))
    blocks[: len(values)] = values
    return blocks.reshape(-1, WIDTH, *values.shape[1:]).transpose(0, *range(2, values.ndim + 1), 1).copy()


@subroutine
def measure_components(density: Density, x: np.ndarray, n_observed: int) -> None:
    """Set `distances`, `fits` and `best`, which may be NONE. Missing features are marginalised."""
    d, gaps, distances, fits = len(x), density.gaps, density.distances, density.fits
    for block in range(len(density.mean)):
        mean, whitener, total = density.mean[block], density.whitener[block], lanes.spread(0.0)
        for j in range(d):
            gap = x[j] - lanes.load(mean, j) if x[j] == x[j] else lanes.spread(0.0)
            lanes.store(gaps, j, gap)
        for j in range(d if len(whitener) < d else 0):
            image = lanes.load(whitener, j) * lanes.load(gaps, j)
            total = total + image * image
        # Four rows at a time, which share the loads of the gaps and do not wait for each other's sums.
        for row in range(0, d if len(whitener) >= d else 0, 4):
            step, left = whitener.shape[1], min(d - row, 4) - 1
            first = row * step
            second, third, fourth = (
                first + min(left, 1) * step,
                first + min(left, 2) * step,
                first + left * step,
            )
            a = b = c = e = lanes.spread(0.0)
            for j in range(row + left + 1):
                gap = lanes.load(gaps, j)
                a, b = a + lanes.load(whitener, first + j) * gap, b + lanes.load(whitener, second + j) * gap
                c, e = c + lanes.load(whitener, third + j) * gap, e + lanes.load(whitener, fourth + j) * gap
            total = total + a * a
            total = total + b * b if left > 0 else total
            total = total + c * c if left > 1 else total
            total = total + e * e if left > 2 else total
        for k in range(block * WIDTH, min((block + 1) * WIDTH, len(fits))):
            distance, log_peak = lanes.lane_of(total, k % WIDTH), density.log_peak[k]
            if n_observed < d:
                distance, log_peak = _marginal(density, x, k, distance)
            distances[k] = distance if distance < FARTHEST else FARTHEST
            fits[k] = log_peak - distances[k] / 2
    best = -1
    for k in range(len(fits)):
        if density.cluster[k] >= 0 and (best < 0 or fits[k] > fits[best]):
            best = k
    density.best = best


@subroutine
def _marginal(density: Density, x: np.ndarray, k: int, distance: float) -> tuple[float, float]:
    """The distance and log peak over the observed features, from the `distance` with the others at the mean.

    The marginal distance is the least over all values of the missing ones: the length of the whitened
    gap once their columns of the whitener are projected out, here by Gram and Schmidt.
    """
    d, lane, gaps, image, basis = len(x), k % WIDTH, density.gaps, density.image, density.basis
    whitener, log_peak = density.whitener[k // WIDTH], density.log_peak[k]
    if len(whitener) < d:
        for j in range(d):
            if x[j] != x[j] and whitener[0, j, lane] > 0:
                log_peak -= math.log(whitener[0, j, lane])
        return distance, log_peak
    for row in range(d):
        along = 0.0
        for j in range(row + 1):
            along += whitener[row, j, lane] * gaps[j, lane]
        image[row] = along
    size = 0
    for missing in range(d):
        pivot = whitener[missing, missing, lane]
        if x[missing] == x[missing] or pivot == 0:
            continue
        for j in range(d):
            basis[size, j] = whitener[j, missing, lane] / pivot
        for earlier in range(size):
            along = 0.0
            for j in range(d):
                along += basis[earlier, j] * basis[size, j]
            for j in range(d):
                basis[size, j] -= along * basis[earlier, j]
        length = along = 0.0
        for j in range(d):
            length += basis[size, j] ** 2
            along += basis[size, j] * image[j]
        for j in range(d):
            image[j] -= along / length * basis[size, j]
            basis[size, j] /= math.sqrt(length)
        log_peak -= math.log(math.sqrt(length) * pivot)
        size += 1
    distance = 0.0
    for j in range(d):
        distance += image[j] ** 2
    return distance, log_peak
