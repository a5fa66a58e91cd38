"""Inverses, determinants and whiteners of many covariances, which are shaped as in `matrices`."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import kernel
from evostream.gaussian import matrices
from evostream.gaussian.factoring import workspace
from evostream.gaussian.lanes import WIDTH, lane_of, load, log, spread, store


def inverted(covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of each, and the log of its determinant."""
    if matrices.is_diagonal(covariances):
        return 1 / covariances, np.log(covariances[:, 0]).sum(axis=1)
    return _swept(covariances, whitens=False)


def whiteners(covariances: np.ndarray) -> np.ndarray:
    """For each C, the lower triangular W with W C Wᵀ = I."""
    if matrices.is_diagonal(covariances):
        return 1 / np.sqrt(covariances)
    return _swept(covariances, whitens=True)[0]


def _swept(covariances: np.ndarray, whitens: bool) -> tuple[np.ndarray, np.ndarray]:
    found, log_dets = np.zeros(covariances.shape), np.empty(len(covariances))
    _sweep(np.ascontiguousarray(covariances), whitens, workspace(covariances.shape[2]), found, log_dets)
    return found, log_dets


@kernel
def _sweep(
    covariances: np.ndarray, whitens: bool, work: np.ndarray, found: np.ndarray, log_dets: np.ndarray
) -> None:
    """Goodnight's sweep operator on the lower triangles, one in each lane. It leaves minus the inverses.

    Just before it is swept, a row holds its feature's regression on the earlier ones, and the variance that
    this leaves. That is the row of the whitener.
    """
    k, d = found.shape[:2]
    column = d * (d + 1) // 2
    for start in range(0, k, WIDTH):
        used, log_det = min(WIDTH, k - start), spread(0.0)
        for lane in range(WIDTH):
            at, part = lane, start + min(lane, used - 1)
            for row in range(d):
                for j in range(row + 1):
                    work[np.uintp(at)] = covariances[part, row, j]
                    at += WIDTH
        for swept in range(d):
            own = swept * (swept + 1) // 2
            pivot = load(work, own + swept)
            inverse, log_det = 1.0 / pivot, log_det + log(pivot)
            for lane in range(used if whitens else 0):
                scale = math.sqrt(lane_of(inverse, lane))
                for j in range(swept):
                    found[start + lane, swept, j] = -scale * work[np.uintp((own + j) * WIDTH + lane)]
                found[start + lane, swept, swept] = scale
            # With the pivot's row and column cleared, one update of the whole triangle fills them too.
            for j in range(d):
                at = own + j if j < swept else j * (j + 1) // 2 + swept
                store(work, column + j, load(work, at))
                store(work, at, spread(0.0))
            store(work, column + swept, spread(-1.0))
            at = 0
            for row in range(d):
                along = load(work, column + row) * inverse
                for j in range(row + 1):
                    store(work, at + j, load(work, at + j) - along * load(work, column + j))
                at += row + 1
        for lane in range(used):
            at, log_dets[start + lane] = lane, lane_of(log_det, lane)
            for row in range(0 if whitens else d):
                for j in range(row + 1):
                    found[start + lane, row, j] = found[start + lane, j, row] = -work[np.uintp(at)]
                    at += WIDTH
