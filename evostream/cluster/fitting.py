"""The two steps of EM over whitened cells. Matrices are flat: d² entries, or d if they are diagonal."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import allocating_kernel, subroutine
from evostream.core.metric import WIDE
from evostream.gaussian.matrices import add_square
from evostream.packing import NONE

# A cell's share in a component counts as none below e to this power.
NEGLIGIBLE_LOG_SHARE = -8.0
# This share of its trace keeps a covariance invertible however thin it is.
RIDGE = 1e-12


@allocating_kernel
def pool_shares(
    weights: np.ndarray,
    means: np.ndarray,
    scatters: np.ndarray,
    owners: np.ndarray,
    shares: np.ndarray,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weight, mean and scatter of k groups, where each member has `shares` in its `owners`."""
    (c, d), entries = means.shape, scatters.shape[1]
    total, mean, scatter, gap = np.zeros(k), np.zeros((k, d)), np.zeros((k, entries)), np.empty(d)
    for member in range(c):
        for rank in range(owners.shape[1]):
            group, added = owners[member, rank], shares[member, rank] * weights[member]
            if added > 0:
                total[group] += added
                step = added / total[group]
                for j in range(d):
                    mean[group, j] += step * (means[member, j] - mean[group, j])
    for member in range(c):
        for rank in range(owners.shape[1]):
            group, share = owners[member, rank], shares[member, rank]
            if share == 0:
                continue
            root = math.sqrt(weights[member])
            for j in range(d):
                gap[j] = root * (means[member, j] - mean[group, j])
            add_square(scatter[group], scatters[member], gap, share)
    return total, mean, scatter


@allocating_kernel
def shrink(
    weights: np.ndarray, scatters: np.ndarray, floor: np.ndarray, d: int, n_varying: int, prior: float
) -> np.ndarray:
    """The covariances: drawn toward the typical one by `prior` samples, and above the floor."""
    k, entries = scatters.shape
    covariances, traces, typical = np.empty((k, entries)), np.zeros(k), np.zeros(entries)
    stride, total, log_width = 1 if entries == d else d + 1, 0.0, 0.0
    for part in range(k):
        for j in range(d):
            traces[part] += scatters[part, j * stride]
        # Each mean has used up a sample, for which one of a typical cell stands in.
        log_width += weights[part] * math.log((traces[part] + d) / (weights[part] + 1))
        total += weights[part]
    # The typical one leans on a sphere in turn, until there are two samples for each feature.
    widest, roundness = WIDE * math.exp(log_width / total), 1 / (1 + max(total - k, 0.0) / (2 * n_varying))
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
        borrowed = (own if own > WIDE else 1.0) * prior / (total + 1)
        for entry in range(entries):
            covariances[part, entry] = floor[entry] + share * (
                scatters[part, entry] + borrowed * typical[entry]
            )
        for j in range(d):
            covariances[part, j * stride] += share * RIDGE * traces[part]
    return covariances


@allocating_kernel
def assign(
    weights: np.ndarray,
    places: np.ndarray,
    scatters: np.ndarray,
    groups: np.ndarray,
    shortlists: np.ndarray,
    log_peaks: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Each cell's best component, the components that share it, their shares, and how many are left.

    A cell is compared only with `shortlists[groups[cell]]`. Its fit is the mean log density of its samples,
    which its moments give exactly. Components that are no cell's best go, and the rest are numbered anew.
    """
    (c, d), m = places.shape, shortlists.shape[1]
    best, owners, shares = np.empty(c, np.int64), np.empty((c, m), np.int64), np.empty((c, m))
    names, gap, tops = np.zeros(len(means), np.int64), np.empty(d), np.empty(c)
    for cell in range(c):
        tops[cell], best[cell] = -math.inf, groups[cell]
        for rank in range(m):
            part = shortlists[groups[cell], rank]
            fit = log_peaks[part] - _distance(places[cell], means[part], precisions[part], gap) / 2
            if fit > tops[cell] + NEGLIGIBLE_LOG_SHARE:
                fit -= _dot(precisions[part], scatters[cell]) / (2 * weights[cell])
            owners[cell, rank], shares[cell, rank] = part, fit
            if fit > tops[cell]:
                tops[cell], best[cell] = fit, part
        names[best[cell]] = 1
    k = 0
    for part in range(len(names)):
        names[part], k = k if names[part] else -1, k + names[part]
    for cell in range(c):
        total, best[cell] = 0.0, names[best[cell]]
        for rank in range(m):
            lag, name = shares[cell, rank] - tops[cell], names[owners[cell, rank]]
            shares[cell, rank] = math.exp(lag) if lag > NEGLIGIBLE_LOG_SHARE and name >= 0 else 0.0
            owners[cell, rank] = max(name, 0)
            total += shares[cell, rank]
        for rank in range(m):
            shares[cell, rank] /= total
    return best, owners, shares, k


@allocating_kernel
def adopt_strays(
    labels: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    scatters: np.ndarray,
    clusters: np.ndarray,
    log_peaks: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    gate: float,
) -> None:
    """Label each cell that has none with its best component's cluster, if its samples are within the gate."""
    gap = np.empty(places.shape[1])
    for cell in range(len(labels)):
        top = -math.inf
        for part in range(len(clusters) if labels[cell] == NONE else 0):
            if clusters[part] == NONE:
                continue
            distance = _distance(places[cell], means[part], precisions[part], gap)
            distance += _dot(precisions[part], scatters[cell]) / weights[cell]
            fit = log_peaks[part] - distance / 2
            if fit > top:
                top = fit
                labels[cell] = clusters[part] if distance < gate else NONE


@subroutine
def _distance(place: np.ndarray, mean: np.ndarray, precision: np.ndarray, gap: np.ndarray) -> float:
    """Mahalanobis's, squared. `gap` is scratch."""
    d, total = len(gap), 0.0
    for j in range(d):
        gap[j] = place[j] - mean[j]
    for j in range(d if len(precision) == d else 0):
        total += precision[j] * gap[j] * gap[j]
    for row in range(d if len(precision) > d else 0):
        along = 0.0
        for j in range(d):
            along += precision[np.uintp(row * d + j)] * gap[j]
        total += along * gap[row]
    return total


@subroutine
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for entry in range(len(first)):
        total += first[entry] * second[entry]
    return total
