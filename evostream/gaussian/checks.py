"""Checks on the Gaussians that users pass in, with errors that name the one at fault."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from evostream.gaussian.backend import Array, Gaussians, on_gpu, to_host

# Mirrored entries may differ by this share of the two standard deviations' product. It lets through
# covariances that were computed in float32.
ASYMMETRY_ALLOWED = 1e-5


def as_arrays(counts: Any, means: Any, covariances: Any) -> tuple[Array, Array, Array]:
    """Float64 arrays of matching shapes: CuPy's if any of the three is, and NumPy's otherwise."""
    xp = sys.modules["cupy"] if on_gpu(counts) or on_gpu(means) or on_gpu(covariances) else np
    counts = _as_floats(xp, "counts", counts)
    means = _as_floats(xp, "means", means)
    covariances = _as_floats(xp, "covariances", covariances)
    if counts.ndim != 1:
        raise ValueError(f"counts must have shape (c,), one for each Gaussian, not {counts.shape}.")
    c = len(counts)
    if means.ndim != 2 or len(means) != c or means.shape[1] == 0:
        raise ValueError(
            f"means must have shape ({c}, d), a row for each of the {c} counts, not {means.shape}."
        )
    d = means.shape[1]
    if covariances.shape not in ((c, d, d), (c, d)):
        raise ValueError(
            f"covariances must have shape {(c, d, d)}, or {(c, d)} for diagonal ones, to match "
            f"{c} Gaussians in {d} dimensions, not {covariances.shape}."
        )
    return counts, means, covariances


def _as_floats(xp: Any, name: str, values: Any) -> Array:
    if getattr(getattr(values, "dtype", None), "kind", "") == "c":
        raise ValueError(f"{name} must be real numbers, not complex.")
    try:
        array = xp.asarray(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(_explain_unreadable(name, values)) from error
    # Numba would compile every kernel again for a read-only array.
    return array.copy() if xp is np and not array.flags.writeable else array


def _explain_unreadable(name: str, values: Any) -> str:
    for index, entry in enumerate(values if isinstance(values, list | tuple | np.ndarray) else ()):
        try:
            shape = np.asarray(entry, dtype=np.float64).shape
        except (TypeError, ValueError):
            return f"Gaussian {index}: its entry in {name} is not an array of numbers."
        if shape != (expected := np.shape(values[0])):
            return f"Gaussian {index}: its entry in {name} has shape {shape}, but the first has {expected}."
    return f"{name} must be an array of numbers."


def find_malformed(counts: Array, means: Array, covariances: Array) -> Array:
    """Which Gaussians have a value that is not finite, a negative variance or an asymmetric covariance."""
    variances = covariances if covariances.ndim == 2 else covariances.diagonal(0, 1, 2)
    sound = np.isfinite(counts) & (np.isfinite(means) & np.isfinite(variances) & (variances >= 0)).all(axis=1)
    if covariances.ndim == 3:
        with np.errstate(invalid="ignore"):
            slack = np.sqrt(ASYMMETRY_ALLOWED * variances)
            asymmetry = abs(covariances - covariances.swapaxes(1, 2))
            sound &= (asymmetry <= slack[:, :, None] * slack[:, None, :]).all(axis=(1, 2))
    return ~sound


def explain_malformed(count: float, mean: np.ndarray, covariance: np.ndarray) -> str | None:
    """What `find_malformed` has against one Gaussian, if anything."""
    for name, values in (("count", count), ("mean", mean), ("covariance", covariance)):
        if not np.isfinite(values).all():
            return f"its {name} holds NaN or infinity."
    if (covariance if covariance.ndim == 1 else covariance.diagonal()).min() < 0:
        return "its covariance is not positive definite: it has a negative variance."
    if find_malformed(np.array([count]), mean[None], covariance[None])[0]:
        return "its covariance is not symmetric. Pass the whole matrix, not a triangle or a Cholesky factor."
    return None


def require_measurable(gaussians: Gaussians) -> None:
    """Raise unless every count exceeds 1 and every covariance is positive definite."""
    index = gaussians.first_unfit()
    if index is None:
        return
    count = float(gaussians.counts[index])
    if count <= 1:
        reason = (
            f"its count is {count:g}, but a sample covariance needs more than 1. "
            "If the counts are mixture weights, multiply them by the number of samples."
        )
    else:
        reason = explain_malformed(
            count, to_host(gaussians.means[index]), to_host(gaussians.covariances[index])
        ) or (
            "its covariance is not positive definite. Constant or collinear features, or fewer samples "
            "than features, cause this: add a small value to its diagonal."
        )
    raise ValueError(f"Gaussian {index}: {reason}")
