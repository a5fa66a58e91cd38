"""Exact merging of Gaussians: eq. 12 of the paper."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evostream.gaussian.backend import Array, beside, on_gpu, to_host
from evostream.gaussian.checks import as_arrays, explain_malformed, find_malformed
from evostream.gaussian.device import gpu_or_cpu, self_check, trial_gaussians
from evostream.gaussian.gpu import pool_on_gpu
from evostream.gaussian.pooling import pool


class Moments(NamedTuple):
    """One Gaussian. The covariance has the divisor count − 1."""

    count: float  # type: ignore[assignment]  # hides tuple.count
    mean: Array
    covariance: Array


def merge_moments(counts: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> Moments:
    """Merge Gaussians into the one that all their samples together would give.

    Parameters
    ----------
    counts
        The number of samples in each Gaussian, shape (c,). Each must be at least 1.
    means
        Shape (c, d).
    covariances
        Sample covariances, shape (c, d, d), or their diagonals, shape (c, d). They may be singular.
        That of a single sample is ignored, so it may be NaN.

    Returns
    -------
    The count, mean and sample covariance. The covariance is zero if the count is 1.

    Examples
    --------
    The samples 0, 2 and 7:

    >>> merge_moments([2, 1], [[1.0], [7.0]], [[2.0], [0.0]])
    Moments(count=3.0, mean=array([3.]), covariance=array([13.]))

    """
    sizes, centres, spreads = as_arrays(counts, means, covariances)
    if len(sizes) == 0:
        raise ValueError("There are no Gaussians to merge.")
    spreads = np.where(_per_gaussian(sizes, spreads) == 1, 0.0, spreads)
    unfit = to_host(find_malformed(sizes, centres, spreads) | (sizes < 1))
    if unfit.any():
        index = int(unfit.argmax())
        count = float(sizes[index])
        reason = explain_malformed(count, to_host(centres[index]), to_host(spreads[index]))
        raise ValueError(f"Gaussian {index}: {reason or f'its count is {count:g}, but must be at least 1.'}")
    merged = merge_groups(sizes, centres, spreads, np.zeros(len(sizes), np.int64), 1)
    return Moments(float(merged[0][0]), merged[1][0], merged[2][0])


def merge_groups(
    counts: Array, means: Array, covariances: Array, groups: np.ndarray, n_groups: int
) -> tuple[Array, Array, Array]:
    """`pool` for counts and sample covariances, on the device where they are."""
    scatters = covariances * _per_gaussian(counts - 1, covariances)
    given = counts, means, scatters

    def by_cpu() -> tuple[Array, ...]:
        pooled = _pool_on_cpu(to_host(given[0]), to_host(given[1]), to_host(given[2]), groups, n_groups)
        return tuple(beside(given[0], part) for part in pooled)

    def by_gpu() -> tuple[Array, ...]:
        self_check("pool", lambda: _trial_pools(given[0]))
        return pool_on_gpu(*given, groups, n_groups)

    counts, means, scatters = gpu_or_cpu(by_gpu, by_cpu) if on_gpu(counts) and n_groups else by_cpu()
    return counts, means, scatters / _per_gaussian(np.where(counts > 1, counts - 1, 1.0), scatters)


def _trial_pools(resident: Array) -> Iterable[tuple[Array, np.ndarray]]:
    arrays, groups = trial_gaussians(3, diagonal=False), np.array([0, 1, 0])
    weights, means, scatters = (beside(resident, part) for part in arrays)
    return zip(pool_on_gpu(weights, means, scatters, groups, 2), pool(*arrays, groups, 2), strict=True)


def _per_gaussian(values: Array, covariances: Array) -> Array:
    return values.reshape((len(values),) + (1,) * (covariances.ndim - 1))


def _pool_on_cpu(
    weights: np.ndarray, means: np.ndarray, scatters: np.ndarray, groups: np.ndarray, n_groups: int
) -> tuple[np.ndarray, ...]:
    """`pool`, for diagonals of shape (c, d)."""
    rows = scatters[:, None] if scatters.ndim == 2 else scatters
    total, centre, scatter = pool(weights, means, rows, groups, n_groups)
    return total, centre, scatter.reshape(n_groups, *scatters.shape[1:])
