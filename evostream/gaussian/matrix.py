"""One measure for all pairs of Gaussians."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from evostream.gaussian.backend import Array, Gaussians, beside, on_gpu
from evostream.gaussian.checks import as_arrays, require_measurable
from evostream.gaussian.device import compute_on
from evostream.gaussian.measures import check_measure, egauss_from_overlap, pair_measure


def overlap_matrix(
    counts: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    measure: str = "overlap",
    device: str = "auto",
) -> Array:
    """Measure how much each pair of Gaussians overlaps. Lower values mean more overlap.

    The default is the paper's D_O: the logarithm of the determinant that a pair's covariance would
    have if merged, over the mean of their own determinants.

    Parameters
    ----------
    counts
        The number of samples in each Gaussian, shape (c,). Each must exceed 1.
    means
        Shape (c, d).
    covariances
        Positive definite sample covariances, shape (c, d, d), or their diagonals, shape (c, d).
    measure
        "overlap", "overlap_hadamard", "egauss", "bhattacharyya", "arithmetic_bhattacharyya",
        "jensen_shannon" or "wasserstein".
    device
        "cpu", "gpu", or "auto" for a GPU where there is one and the work is large enough.

    Returns
    -------
    A symmetric (c, c) array, a CuPy array if the input is. Its diagonal measures each Gaussian
    against a copy of itself.

    Examples
    --------
    >>> overlap_matrix([100, 100, 100], [[0.0], [1.0], [9.0]], [[1.0], [1.0], [1.0]]).round(2)
    array([[-0.01,  0.22,  3.06],
           [ 0.22, -0.01,  2.84],
           [ 3.06,  2.84, -0.01]])

    """
    check_measure(measure)
    arrays = as_arrays(counts, means, covariances)
    c = len(arrays[0])

    def work(gaussians: Gaussians) -> Array:
        require_measurable(gaussians)
        try:
            return beside(arrays[0], _measure_all(gaussians, measure))
        except MemoryError:
            if gaussians.xp is np or on_gpu(arrays[0]):
                raise
        # The card cannot hold the whole matrix, so it hands over one chunk at a time.
        return _fill_in_chunks(np.empty((c, c)), gaussians, measure)

    return compute_on(device, arrays, measure, c * (c + 1) // 2, work)


def _measure_all(gaussians: Gaussians, measure: str) -> Array:
    if measure == "overlap":
        return gaussians.overlap_matrix()
    if measure == "overlap_hadamard":
        return gaussians.diagonal_part().overlap_matrix()
    if measure == "egauss":
        return egauss_from_overlap(gaussians.overlap_matrix())
    c = len(gaussians.counts)
    return _fill_in_chunks(gaussians.xp.empty((c, c)), gaussians, measure)


def _fill_in_chunks(matrix: Array, gaussians: Gaussians, measure: str) -> Array:
    between = pair_measure(gaussians, measure)
    for pairs in gaussians.all_pairs(with_self=True):
        first, second, values = (beside(matrix, part) for part in (*pairs, between(*pairs)))
        matrix[first, second] = matrix[second, first] = values
    return matrix
