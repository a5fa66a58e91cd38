"""Fitting Gaussians to whitened cells. Matrices are flat: d² entries, or d if they are diagonal.

A cell is compared only with the shortlist of its own component: `shortlists[groups[cell]]`.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import kernel

# This share of its trace keeps a covariance invertible however thin it is.
RIDGE = 1e-12
# A cell's share in a component counts as none below e to this power.
NEGLIGIBLE_LOG_SHARE = -12.0


@kernel
def shrink(
    weights: np.ndarray,
    scatters: np.ndarray,
    floor: np.ndarray,
    d: int,
    strength: float,
    enough: float,
    roundness: float,
    prior: np.ndarray,
    covariances: np.ndarray,
) -> None:
    """Covariances that are drawn toward the typical one by `strength` samples, plus the floor.

    The pull fades once a component has `enough` weight.
    The typical one is a weighted mean in which no component counts as wider than the mean log width
    allows, mixed with a sphere by `roundness`. `prior` is zeroed scratch.
    """
    k, entries = scatters.shape
    stride = 1 if entries == d else d + 1
    log_width, total = 0.0, 0.0
    for part in range(k):
        trace = 0.0
        for j in range(d):
            trace += scatters[part, j * stride]
        covariances[part, 0] = (trace + d) / (weights[part] + 1)
        log_width += weights[part] * math.log(covariances[part, 0])
        total += weights[part]
    widest = 4 * math.exp(log_width / total)
    for part in range(k):
        share = min(1.0, widest / covariances[part, 0]) / (total + 1)
        for entry in range(entries):
            prior[entry] += share * scatters[part, entry]
    trace = 0.0
    for j in range(d):
        prior[j * stride] += (1 + min(k, total)) / (total + 1)
        trace += prior[j * stride]
    for entry in range(entries):
        prior[entry] *= 1 - roundness
    for j in range(d):
        prior[j * stride] += roundness * trace / d
    for part in range(k):
        lean, trace = strength / (1 + (weights[part] / enough) ** 2), 0.0
        scale = 1 / (weights[part] + lean)
        for entry in range(entries):
            covariances[part, entry] = (scatters[part, entry] + lean * prior[entry]) * scale + floor[entry]
        for j in range(d):
            trace += covariances[part, j * stride]
        for j in range(d):
            covariances[part, j * stride] += RIDGE * trace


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
) -> float:
    """Fill each cell's `shares` in its shortlist, and its `best` component. Return the log likelihood.

    A cell's fit is the mean log density of its samples, which its moments give exactly.
    """
    d, entries = places.shape[1], scatters.shape[1]
    likelihood = 0.0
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
        likelihood += weights[cell] * (top + math.log(total))
    return likelihood


@kernel
def count_along(
    weights: np.ndarray,
    owners: np.ndarray,
    shares: np.ndarray,
    pairs: np.ndarray,
    positions: np.ndarray,
    widths: np.ndarray,
    stations: np.ndarray,
    windows: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add up the weight of each pair of components near each station on the line between them.

    `positions` and `widths` (pairs, cells) are where the cells lie on those lines, and half their
    extent; a cell is taken to be uniform over it. `counts` (pairs, windows, stations) gets the weight
    within each window's distance of each station.
    """
    for pair in range(pairs.shape[1]):
        for cell in range(len(weights)):
            share = 0.0
            for rank in range(owners.shape[1]):
                if owners[cell, rank] == pairs[0, pair] or owners[cell, rank] == pairs[1, pair]:
                    share += shares[cell, rank]
            if share == 0:
                continue
            width = widths[pair, cell]
            density = share * weights[cell] / (2 * width)
            for window in range(len(windows)):
                for station in range(len(stations)):
                    away = stations[station] - positions[pair, cell]
                    covered = min(width, away + windows[window]) - max(-width, away - windows[window])
                    counts[pair, window, station] += density * max(covered, 0.0)
