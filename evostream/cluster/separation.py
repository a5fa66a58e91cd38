"""What parts each pair of components. `joining` adds it up over the boundary between two groups."""

from __future__ import annotations

import math

import numpy as np

from evostream.cluster.components import MergeRule
from evostream.cluster.mixture import Mixture
from evostream.compiling import allocating_kernel, kernel, subroutine
from evostream.core.metric import WhitenedCells
from evostream.gaussian import matrices
from evostream.gaussian.inverting import inverted

# The entries of a boundary, each of which can be summed over the pairs between two groups: how much a pair
# counts, which is 0 unless it has neighbouring cells and the rule allows it; that times the evidence of a
# valley, in standard errors; that times the lesser of their levels; and the weight of the samples in one
# whose neighbours are in the other.
TOUCH, VALLEY, BANK, CONTACT = range(4)
# Weight is counted at this many stations on the line between two means, within these shares of its length: a
# broad window, and a narrow one for a sharp valley.
STATIONS, WINDOWS = 13, (0.2, 0.08)
# A gap is the distance between two means over the sum of the two deviations along that line. This is the
# gap between the halves of one Gaussian.
HALVES_GAP = (2 / (math.pi - 2)) ** 0.5
# Counts cannot see a valley inside a cell, so a wider gap adds this many errors times the root of the weight.
GAP_ERRORS = 0.17
# It stays in this range, so that no pair that is nested or far apart speaks for a whole boundary.
GAP_RANGE = -0.35, 7.0
# With enough samples any ripple is certain, so a component counts as this many at most.
MOST_SAMPLES = 300.0
# Pieces of a thin curve end where it has gaps by chance, so those in line are forgiven this many errors.
IN_LINE_ERRORS = 3.3
# Any two components have this share of the contact that mixing would give them, falling with distance, so
# that groups with no neighbours in common are still joined nearest first.
REMOTE_CONTACT = 1e-3


def measure_boundaries(cells: WhitenedCells, mixture: Mixture, rule: MergeRule) -> np.ndarray:
    """Shape (k, k, 4), and symmetric."""
    traces = matrices.diagonal(mixture.covariances).sum(axis=1)
    shared = mixture.groups, mixture.owners, mixture.shares
    boundaries, first, second = _contacts(
        cells.weights, cells.distances, cells.near, *shared, mixture.weights, mixture.means, traces
    )
    first, second = rule.edges(mixture, (first, second))[:2]
    if len(first):
        precisions = inverted(mixture.covariances[first] + mixture.covariances[second])[0]
        members = (
            cells.weights,
            cells.means,
            cells.scatters,
            cells.floor[None],
            mixture.owners,
            mixture.shares,
        )
        parts = mixture.weights, mixture.means, mixture.covariances
        lines = _measure_lines(*members, *parts, first, second, precisions)
        _add_valleys(
            boundaries, first, second, *lines, mixture.weights, mixture.levels, traces, cells.n_varying
        )
    return boundaries


@allocating_kernel
def _contacts(
    weights: np.ndarray,
    distances: np.ndarray,
    near: np.ndarray,
    groups: np.ndarray,
    owners: np.ndarray,
    shares: np.ndarray,
    totals: np.ndarray,
    means: np.ndarray,
    traces: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boundaries with only their contacts, and the pairs of components that have neighbouring cells.

    Each cell's samples have their neighbours in it and the cells near it, by a Gaussian kernel.
    """
    k, m, count = len(totals), near.shape[1], 0
    boundaries, is_listed, pulls = np.zeros((k, k, 4)), np.zeros((k, k), np.bool_), np.empty(m)
    first, second = np.empty(near.size, np.int64), np.empty(near.size, np.int64)
    for cell in range(len(weights)):
        radius, total = distances[cell, near[cell, m - 1]] + 1e-12, 0.0
        for rank in range(m):
            pulls[rank] = (
                math.exp(-2 * distances[cell, near[cell, rank]] / radius) * weights[near[cell, rank]]
            )
            total += pulls[rank]
        for rank in range(m):
            other, pull = near[cell, rank], pulls[rank] * weights[cell] / total / 2
            p, q = min(groups[cell], groups[other]), max(groups[cell], groups[other])
            if p != q and (rank < m - 1 or m == len(weights)) and not is_listed[p, q]:
                first[count], second[count], is_listed[p, q], count = p, q, True, count + 1
            for own in range(owners.shape[1]):
                for their in range(owners.shape[1] if shares[cell, own] else 0):
                    if shares[other, their]:
                        contact = pull * shares[cell, own] * shares[other, their]
                        boundaries[owners[cell, own], owners[other, their], CONTACT] += contact
                        boundaries[owners[other, their], owners[cell, own], CONTACT] += contact
    total = log_width = 0.0
    for p in range(k):
        total, log_width = total + totals[p], log_width + totals[p] * math.log(traces[p])
    width = math.exp(log_width / total)
    for p in range(k):
        for q in range(k):
            apart = 0.0
            for j in range(means.shape[1]):
                apart += (means[p, j] - means[q, j]) ** 2
            boundaries[p, q, CONTACT] += (
                REMOTE_CONTACT * totals[p] * totals[q] / total / (1 + apart / width) ** 2
            )
    return boundaries, first[:count], second[:count]


@kernel
def _add_valleys(
    boundaries: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    counted: np.ndarray,
    gaps: np.ndarray,
    along: np.ndarray,
    weights: np.ndarray,
    levels: np.ndarray,
    traces: np.ndarray,
    d: int,
) -> None:
    """Complete the boundaries of the pairs from what `_measure_lines` has found."""
    for line in range(len(first)):
        p, q = first[line], second[line]
        samples = 2 / (1 / weights[p] + 1 / weights[q])
        by_gap = GAP_ERRORS * math.sqrt(samples) * (gaps[line] - HALVES_GAP)
        depth = counted[line] + min(max(by_gap, GAP_RANGE[0]), GAP_RANGE[1])
        # The share of their variance that lies along the line, beyond a ball's. With one feature that is all.
        least = min(along[0, line] / traces[p], along[1, line] / traces[q])
        in_line = max(d * least - 1, 0.0) / (d - 1) if d > 1 else 1.0
        valley = depth * math.sqrt(min(1.0, MOST_SAMPLES / samples)) - IN_LINE_ERRORS * in_line
        # A pair counts by its contact, as that is its share of the boundary, but not so much that one
        # decides.
        boundaries[p, q, TOUCH] = boundaries[q, p, TOUCH] = touch = math.sqrt(boundaries[p, q, CONTACT])
        boundaries[p, q, VALLEY] = boundaries[q, p, VALLEY] = touch * valley
        boundaries[p, q, BANK] = boundaries[q, p, BANK] = touch * min(levels[p], levels[q])


@allocating_kernel
def _measure_lines(
    weights: np.ndarray,
    places: np.ndarray,
    scatters: np.ndarray,
    floor: np.ndarray,
    owners: np.ndarray,
    shares: np.ndarray,
    totals: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    precisions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pair: the most standard errors by which a count on its line falls short of that on the lower
    bank, its gap, and the two variances along the shift between the means.

    The line is that which separates them best, which is Fisher's: `precisions` are those of their summed
    covariances. The counts are of the cells, as the mixture's own density dips between the pieces of a
    uniform band. A cell is taken to be uniform along the line, with its own variance there.
    """
    (c, d), n = places.shape, len(first)
    errors, gaps, along = np.zeros(n), np.empty(n), np.empty((2, n))
    direction, shift = np.empty(d), np.empty(d)
    held, counts, banks = np.zeros((len(totals), c)), np.empty((2, STATIONS)), np.empty(STATIONS)
    for cell in range(c):
        for rank in range(owners.shape[1]):
            held[owners[cell, rank], cell] += weights[cell] * shares[cell, rank]
    for line in range(n):
        p, q, is_diagonal = first[line], second[line], precisions.shape[1] < d
        distance = length = deviations = 1e-12
        for j in range(d):
            shift[j] = means[q, j] - means[p, j]
        for j in range(d):
            pull = precisions[line, 0, j] * shift[j] if is_diagonal else 0.0
            for other in range(0 if is_diagonal else d):
                pull += precisions[line, j, other] * shift[other]
            direction[j] = pull
            distance, length = distance + direction[j] * shift[j], length + shift[j] * shift[j]
        for j in range(d):
            direction[j] /= distance  # now the means are one apart
        for end in range(2):
            deviations += math.sqrt(_variance(covariances, q if end else p, direction))
            along[end, line] = _variance(covariances, q if end else p, shift) / length
        gaps[line], least = 1 / deviations, _variance(floor, 0, direction) + 1e-12
        for station in range(STATIONS):
            counts[0, station] = counts[1, station] = 0.0
        for cell in range(c):
            if held[p, cell] + held[q, cell] == 0:
                continue
            position, freedom = 0.0, max(weights[cell] - 1, weights[cell] / 2)
            for j in range(d):
                position += direction[j] * (places[cell, j] - means[p, j])
            width = math.sqrt(3 * (_variance(scatters, cell, direction) / freedom + least))
            density = (held[p, cell] + held[q, cell]) / (2 * width)
            for window in range(2):
                for station in range(STATIONS):
                    away = station / (STATIONS - 1) - position
                    covered = min(width, away + WINDOWS[window]) - max(-width, away - WINDOWS[window])
                    counts[window, station] += density * max(covered, 0.0)
        bank = 0.0
        for station in range(STATIONS):
            banks[station] = bank = max(bank, counts[0, station])
        bank = 0.0
        for station in range(STATIONS - 1, -1, -1):
            bank = max(bank, counts[0, station])
            for window in range(2):
                scale = WINDOWS[window] / WINDOWS[0]
                # Anscombe's transform gives a Poisson count a variance of one.
                dip = math.sqrt(min(bank, banks[station]) * scale + 0.375) - math.sqrt(
                    counts[window, station] + 0.375
                )
                errors[line] = max(errors[line], 2 * dip / math.sqrt(1 + scale))
    return errors, gaps, along


@subroutine
def _variance(covariances: np.ndarray, index: int, direction: np.ndarray) -> float:
    rows, total = covariances.shape[1], 0.0
    for row in range(rows):
        for j in range(len(direction)):
            total += covariances[index, row, j] * direction[j] * direction[j if rows == 1 else row]
    return max(total, 0.0)
