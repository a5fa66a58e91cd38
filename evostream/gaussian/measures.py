"""The paper's seven measures, and the threshold below which each calls two Gaussians overlapping."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable

import numpy as np

from evostream.gaussian.backend import Array, Gaussians

# The paper names no threshold, and its Table 1 separates only between 1.46 and 1.52.
OVERLAP_THRESHOLD = 1.5
# The other defaults give the same verdict on two large Gaussians that differ only in their means. At a
# Mahalanobis distance Δ those have D_O = ln(1 + Δ²/4) and a Bhattacharyya distance of Δ²/8.
BHATTACHARYYA_THRESHOLD = math.expm1(OVERLAP_THRESHOLD) / 2

DEFAULT_THRESHOLDS: dict[str, float | None] = {
    "overlap": OVERLAP_THRESHOLD,
    "overlap_hadamard": OVERLAP_THRESHOLD,
    "egauss": math.exp(OVERLAP_THRESHOLD) / 2,
    "bhattacharyya": BHATTACHARYYA_THRESHOLD,
    "arithmetic_bhattacharyya": BHATTACHARYYA_THRESHOLD,
    "jensen_shannon": BHATTACHARYYA_THRESHOLD,
    "wasserstein": None,
}
MEASURES = tuple(DEFAULT_THRESHOLDS)

# Wasserstein holds whole matrices for each pair. This many entries at a time take 16 MB an array.
WASSERSTEIN_ENTRIES_AT_ONCE = 2**21

PairMeasure = Callable[[Array, Array], Array]


def check_measure(measure: str) -> None:
    if measure not in MEASURES:
        raise ValueError(f"measure must be one of {', '.join(map(repr, MEASURES))}, not {measure!r}.")


def resolve_threshold(measure: str, threshold: float | None) -> float:
    """The given threshold, checked, or the measure's own."""
    check_measure(measure)
    if threshold is None:
        threshold = DEFAULT_THRESHOLDS[measure]
    if threshold is None:
        raise ValueError(
            f"measure={measure!r} is in the squared units of the features, so give it a threshold."
        )
    if not isinstance(threshold, numbers.Real) or math.isnan(threshold):
        raise ValueError(f"threshold must be a number or None, not {threshold!r}.")
    return float(threshold)


def egauss_from_overlap(overlap: Array) -> Array:
    """Eq. 5, which is infinite where the ratio of determinants exceeds a double."""
    with np.errstate(over="ignore"):
        return np.exp(overlap) / 2


def pair_measure(gaussians: Gaussians, measure: str) -> PairMeasure:
    """A function from pairs (first, second) to their values. Work that all pairs share is done here."""
    if measure == "wasserstein":
        return _wasserstein(gaussians)
    if measure == "overlap_hadamard":
        return pair_measure(gaussians.diagonal_part(), "overlap")
    if measure == "overlap":
        return lambda first, second: gaussians.compare(first, second).overlap
    if measure == "egauss":
        return lambda first, second: egauss_from_overlap(gaussians.compare(first, second).overlap)
    # The paper's Jensen-Shannon has a Gaussian midpoint, which makes it Bhattacharyya (eq. 13).
    return _bhattacharyya(gaussians, arithmetic=measure == "arithmetic_bhattacharyya")


def _bhattacharyya(gaussians: Gaussians, *, arithmetic: bool) -> PairMeasure:
    def between(first: Array, second: Array) -> Array:
        log_det, distance = gaussians.average(first, second)
        own = gaussians.log_dets[first], gaussians.log_dets[second]
        with np.errstate(invalid="ignore"):  # a singular covariance has NaN here
            log_mean_det = np.logaddexp(*own) - math.log(2) if arithmetic else (own[0] + own[1]) / 2
        return distance / 8 + (log_det - log_mean_det) / 2

    return between


def _wasserstein(gaussians: Gaussians) -> PairMeasure:
    xp, means = gaussians.xp, gaussians.means
    if gaussians.is_diagonal:
        roots = xp.sqrt(gaussians.covariances)
    else:
        # One singular covariance would fail the whole batch. `find_edges` drops its pairs, whatever they get.
        singular = np.isnan(gaussians.log_dets)[:, None, None]
        identity = xp.asarray(np.eye(means.shape[1]))
        roots = xp.linalg.cholesky(np.where(singular, identity, gaussians.covariances))
    step = max(1, WASSERSTEIN_ENTRIES_AT_ONCE // math.prod(roots.shape[1:]))

    def reshaping_cost(p: Array, q: Array) -> Array:
        if gaussians.is_diagonal:
            return ((p - q) ** 2).sum(axis=1)
        # With Σ = L Lᵀ, the trace of the root in eq. 4 is the sum of the singular values of LPᵀ LQ.
        # Eigenvalues of the product would give their squares, and so lose half the digits.
        shared = xp.linalg.svd(p.swapaxes(1, 2) @ q, compute_uv=False).sum(axis=1)
        return xp.maximum((p * p + q * q).sum(axis=(1, 2)) - 2 * shared, 0.0)

    def between(first: Array, second: Array) -> Array:
        values = xp.empty(len(first))
        for start in range(0, len(first), step):
            p, q = first[start : start + step], second[start : start + step]
            moving_cost = ((means[p] - means[q]) ** 2).sum(axis=1)
            values[start : start + step] = moving_cost + reshaping_cost(roots[p], roots[q])
        return values

    return between
