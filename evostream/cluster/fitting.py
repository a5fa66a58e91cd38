"""Fitting Gaussians to whitened cells. Matrices are flat: d² entries, or d if they are diagonal.

A cell is compared only with the shortlist of its own component: `shortlists[groups[cell]]`.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import kernel

# A cell's share in a component counts as none below e to this power.
NEGLIGIBLE_LOG_SHARE = -12.0
# The typical covariance leans on a sphere by this many samples for each feature.
SPHERE_PER_FEATURE = 2.0
# A component with this many times the usual variance is wide. In the typical one it counts as no wider.
WIDEST_TYPICAL = 4.0
# This share of its trace keeps a covariance invertible however thin it is.
RIDGE = 1e-12


@kernel
def shrink(
    weights: np.ndarray,
    scatters: np.ndarray,
    floor: np.ndarray,
    d: int,
    n_varying: int,
    prior: float,
    covariances: np.ndarray,
    traces: np.ndarray,
    typical: np.ndarray,
) -> None:
    """Fill `covariances`: drawn toward the typical one by `prior` samples, and above the floor.

    `traces` (k,) and `typical` (entries,) are zeroed scratch.
    """
    k, entries = scatters.shape
    stride, total, log_width = 1 if entries == d else d + 1, 0.0, 0.0
    for part in range(k):
        for j in range(d):
            traces[part] += scatters[part, j * stride]
        # Each mean has used up a sample, for which one of a typical cell stands in.
        log_width += weights[part] * math.log((traces[part] + d) / (weights[part] + 1))
        total += weights[part]
    widest, sphere = WIDEST_TYPICAL * math.exp(log_width / total), SPHERE_PER_FEATURE * n_varying
    roundness = sphere / (sphere + max(total - k, 0.0))
    on_diagonal, size = 1 + min(k, total), 0.0
    for part in range(k):
        counted = min(1.0, widest * (weights[part] + 1) / (traces[part] + d))
        on_diagonal += counted * roundness * traces[part] / d
        for entry in range(entries):
            typical[entry] += counted * (1 - roundness) * scatters[part, entry]
    for j in range(d):
        typical[j * stride] += on_diagonal
        size += typical[j * stride] / (total + 1)
    for part in range(k):
        # A wide one borrows only the shape, or a background would fall into many pieces.
        own, share = traces[part] / size / weights[part], 1 / (weights[part] + prior)
        borrowed = (own if own > WIDEST_TYPICAL else 1.0) * prior / (total + 1)
        for entry in range(entries):
            covariances[part, entry] = floor[entry] + share * (
                scatters[part, entry] + borrowed * typical[entry]
            )
        for j in range(d):
            covariances[part, j * stride] += share * RIDGE * traces[part]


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
