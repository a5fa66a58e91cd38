"""Fitting Gaussians to whitened cells. Matrices are flat: d² entries, or d if they are diagonal.

A cell is compared only with the shortlist of its own component: `shortlists[groups[cell]]`.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import kernel

# A cell's share in a component counts as none below e to this power.
NEGLIGIBLE_LOG_SHARE = -12.0


@kernel
def invert(
    covariances: np.ndarray, precisions: np.ndarray, log_dets: np.ndarray, pivot_row: np.ndarray
) -> None:
    """Gauss-Jordan elimination, which positive definite matrices need no pivoting for."""
    d = len(pivot_row)
    for part in range(len(covariances)):
        matrix, log_det, product = precisions[part], 0.0, 1.0
        for entry in range(len(matrix)):
            matrix[entry] = covariances[part, entry]
        for j in range(d):
            pivot = matrix[j if len(matrix) == d else j * d + j]
            product *= pivot
            if not 1e-50 < product < 1e50:
                log_det, product = log_det + math.log(product), 1.0
            if len(matrix) == d:
                matrix[j] = 1 / pivot
                continue
            matrix[j * d + j] = 1.0
            for column in range(d):
                pivot_row[column] = matrix[np.uintp(j * d + column)] * (1 / pivot)
            for row in range(d):
                along = matrix[row * d + j]
                matrix[row * d + j] = 0.0
                for column in range(d):
                    matrix[np.uintp(row * d + column)] -= along * pivot_row[column]
            for column in range(d):
                matrix[np.uintp(j * d + column)] = pivot_row[column]
        log_dets[part] = log_det + math.log(product)


@kernel
def assign(
    weights: np.ndarray,
    places: np.ndarray,
    scatters: np.ndarray,
    groups: np.ndarray,
    shortlists: np.ndarray,
    log_peaks: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    shares: np.ndarray,
    best: np.ndarray,
    gap: np.ndarray,
) -> None:
    """Fill each cell's `shares` in its shortlist, and its `best` component.

    A cell's fit is the mean log density of its samples, which its moments give exactly.
    """
    d, entries = places.shape[1], scatters.shape[1]
    for cell in range(len(weights)):
        top, best[cell] = -math.inf, groups[cell]
        for rank in range(shortlists.shape[1]):
            part, distance, spread = shortlists[groups[cell], rank], 0.0, 0.0
            for j in range(d):
                gap[j] = places[cell, j] - means[part, j]
            if entries == d:
                for j in range(d):
                    distance += precisions[part, j] * gap[j] * gap[j]
            else:
                for row in range(d):
                    along = 0.0
                    for j in range(d):
                        along += precisions[part, np.uintp(row * d + j)] * gap[j]
                    distance += along * gap[row]
            fit = log_peaks[part] - distance / 2
            if fit > top + NEGLIGIBLE_LOG_SHARE:
                for entry in range(entries):
                    spread += precisions[part, entry] * scatters[cell, entry]
                fit -= spread / (2 * weights[cell])
            shares[cell, rank] = fit
            if fit > top:
                top, best[cell] = fit, part
        total = 0.0
        for rank in range(shortlists.shape[1]):
            lag = shares[cell, rank] - top
            shares[cell, rank] = math.exp(lag) if lag > NEGLIGIBLE_LOG_SHARE else 0.0
            total += shares[cell, rank]
        for rank in range(shortlists.shape[1]):
            shares[cell, rank] /= total
