"""From components to groups: those that overlap, with no valley between them, are parts of one shape."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.gaussian import matrices
from evostream.structure.components import MergeRule, Mixture
from evostream.structure.fitting import count_along
from evostream.summary import neighbours
from evostream.summary.metric import Cloud

# Gaps are between two means, in units of the sum of the two deviations along the line between them.
# Two halves of a uniform band are √3 apart.
NESTED_GAP, CROSSING_GAP, WIDEST_GAP = 0.5, 1.2, 3.5
# A peaked cluster is fitted as a core inside a skirt. The skirt alone is flat, and would show no valley
# toward a neighbour, so components this near count their weight together.
CORE_GAP = 0.8
# With about as few samples as features, some direction parts any two halves of one Gaussian. The square of
# the gap that chance gives is this many times d (1/n₁ + 1/n₂), until shrinkage stops it at the widest.
CHANCE_GAP, WIDEST_CHANCE_GAP = 2.5, 2.4
# Spikes pool into a component so wide that every cluster seems to lie inside it, and joining one would ruin
# its moments. It has this many times the cluster's variance, and less than that share of its weight.
SPIKES_WIDTH, SPIKES_WEIGHT = 50.0, 0.1
# Components that lie across each other are distinct if their D_O is above the paper's threshold.
CROSSING_OVERLAP = 1.5
# The Bhattacharyya distance up to which two components are parts of one shape. Pieces of a thin curve
# differ much in direction, so the bound grows with the share of their variance that lies along the line.
ALIKE, ALIKE_ALONG = 1.0, 12.0
# That share is measured against the typical component's shape, plus this much of a sphere, so that
# round blobs which the metric happens to stretch do not pass for pieces of a curve.
ROUNDNESS = 0.2
# Weight is counted at stations on the line, within these shares of its length: a broad window, and a
# narrow one for a sharp valley.
STATIONS = np.linspace(0.0, 1.0, 17)
WINDOWS = np.array([0.2, 0.08])
# A valley holds less than this share of what its lower bank does, and is that many standard errors deep.
# A sparse curve has chance gaps just where the components end, so there it takes more.
VALLEY_DEPTH = 0.75
VALLEY_ERRORS, VALLEY_ERRORS_ALONG = 1.4, 3.6
# The last pass's verdict on a pair stands unless the evidence is this many times stronger, or weaker.
INERTIA = 1.15
# A shape of many parts has many chances of a gap, so a valley in it needs more standard errors: this many
# times the log of the number of its joints, up to that many.
EXCESS_GROWTH, MOST_EXCESS = 0.7, 1.5
# Two groups stay apart if both are this many times denser than the pass between them, and that many
# standard errors more.
PROMINENCE, PEAK_ERRORS = 2.0, 4.0


class Links(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    log_saddle: np.ndarray  # the density at the lowest point between them
    excess: np.ndarray  # the standard errors by which a valley is surer than a lone pair may have


def link(
    cloud: Cloud, mixture: Mixture, log_peaks: np.ndarray, rule: MergeRule, earlier: np.ndarray
) -> np.ndarray:
    """A group for each component. `earlier` is the cluster that each was mostly in, or -1."""
    weights, peaks = mixture.weights.tolist(), log_peaks.tolist()
    leaders, sizes, totals = list(range(mixture.size)), [1] * mixture.size, weights.copy()

    def leader(part: int) -> int:
        while leaders[part] != part:
            leaders[part] = part = leaders[leaders[part]]
        return part

    links = _find_links(cloud, mixture, log_peaks, rule, earlier)
    order = np.argsort(-links.log_saddle, kind="stable")
    waiting = list(zip(*(column[order].tolist() for column in links), strict=True))
    # From the densest pass down, as in ToMATo, so that a thin bridge cannot join two peaks.
    while waiting:
        doubtful, has_grown = [], False
        for first, second, saddle, excess in waiting:
            low, high = sorted((leader(first), leader(second)), key=peaks.__getitem__)
            chance = PEAK_ERRORS / math.sqrt(min(weights[first], weights[second]))
            if low == high or peaks[low] - saddle >= math.log(PROMINENCE) + chance:
                continue
            if excess > EXCESS_GROWTH * math.log(sizes[low] + sizes[high] - 1):
                doubtful.append((first, second, saddle, excess))
                continue
            totals[high] += totals[low]
            peaks[high] += (peaks[low] - peaks[high]) * totals[low] / totals[high]
            leaders[low], sizes[high], has_grown = high, sizes[high] + sizes[low], True
        waiting = doubtful if has_grown else []
    return neighbours.compact(np.array([leader(part) for part in range(mixture.size)]))


def _find_links(
    cloud: Cloud, mixture: Mixture, log_peaks: np.ndarray, rule: MergeRule, earlier: np.ndarray
) -> Links:
    edges = rule.edges(mixture, _touching(cloud, mixture)) if mixture.size > 1 else None
    if edges is None or not len(edges.first):
        return Links(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))
    p, q, rows = edges.first, edges.second, cloud.floor.shape[0]
    pairs = np.stack([p, q])
    own, shift = mixture.covariances[pairs], mixture.means[q] - mixture.means[p]
    both = own[0] + own[1]
    direction = matrices.solve(both, shift)  # Fisher's: the one that separates them best
    distance = np.maximum((direction * shift).sum(axis=1), 1e-12)
    direction /= distance[:, None]  # now the means are one apart
    squares = matrices.outer(direction, direction, rows)
    gap = 1 / (np.sqrt((own * squares).sum(axis=(2, 3))).sum(axis=0) + 1e-12)
    along = _share_along(mixture, own, shift)
    d = shift.shape[1]
    slenderness = np.maximum(d * along.mean(axis=0) - 1, 0.0) / max(d - 1, 1)

    log_dets = 2 * (np.log(mixture.weights) - log_peaks)
    bhattacharyya = distance / 4 + matrices.log_det(both / 2) / 2 - (log_dets[p] + log_dets[q]) / 4
    shares = (mixture.weights[p] / (mixture.weights[p] + mixture.weights[q]))[:, None, None]
    merged = shares * own[0] + (1 - shares) * (own[1] + shares * matrices.outer(shift, shift, rows))
    overlap = np.log(2) + matrices.log_det(merged) - np.logaddexp(log_dets[p], log_dets[q])
    is_known = (earlier[p] >= 0) & (earlier[q] >= 0)
    inertia = np.where(is_known, np.where(earlier[p] == earlier[q], INERTIA, 1 / INERTIA), 1.0)

    depth, errors = _valleys(cloud, mixture, pairs, _hosts(pairs, gap, log_dets), direction, squares)
    excess = errors - inertia * (VALLEY_ERRORS + VALLEY_ERRORS_ALONG * slenderness)
    joins = (gap < WIDEST_GAP) & (excess < MOST_EXCESS)
    joins &= (gap > CROSSING_GAP) | (overlap < CROSSING_OVERLAP)
    joins &= (gap < NESTED_GAP) | (bhattacharyya < ALIKE + ALIKE_ALONG * along.min(axis=0))
    sparsity = rows * (1 / mixture.weights[p] + 1 / mixture.weights[q])
    is_chance = gap < np.minimum(np.sqrt(CHANCE_GAP * sparsity), WIDEST_CHANCE_GAP)
    joins, excess, depth = joins | is_chance, np.where(is_chance, 0.0, excess), np.maximum(depth, is_chance)
    joins &= ~_is_spikes(mixture, pairs).any(axis=0)
    log_saddle = np.minimum(log_peaks[p], log_peaks[q]) + np.log(depth)
    return Links(p[joins], q[joins], log_saddle[joins], excess[joins])


def _is_spikes(mixture: Mixture, pairs: np.ndarray) -> np.ndarray:
    """Whether each member of each pair is far wider and far lighter than the other."""
    widths, weights = matrices.diagonal(mixture.covariances).sum(axis=1)[pairs], mixture.weights[pairs]
    return (widths > SPIKES_WIDTH * widths[::-1]) & (weights < SPIKES_WEIGHT * weights[::-1])


def _share_along(mixture: Mixture, own: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The share of each one's variance that lies along the line, where the typical component is round."""
    rows, d = mixture.covariances.shape[1:]
    traces = matrices.diagonal(mixture.covariances).sum(axis=1)
    shape = (mixture.weights / traces) @ matrices.flat(mixture.covariances) / mixture.weights.sum()
    shape = shape.reshape(rows, d) + matrices.from_diagonal(np.full(d, ROUNDNESS / d), rows)
    precision = matrices.gram(matrices.whiteners(shape))
    pull = matrices.apply(precision, shift)
    along = (own * matrices.outer(pull, pull, rows)).sum(axis=(2, 3)) / (own * precision).sum(axis=(2, 3))
    return along / ((pull * shift).sum(axis=1) + 1e-12)


def _touching(cloud: Cloud, mixture: Mixture) -> np.ndarray:
    """The pairs of components that have neighbouring cells."""
    near = mixture.groups[neighbours.nearest(cloud.places)]
    low, high = np.minimum(near[:, :1], near), np.maximum(near[:, :1], near)
    return np.stack(np.divmod(np.unique((low * mixture.size + high)[low != high]), mixture.size))


def _hosts(pairs: np.ndarray, gap: np.ndarray, log_dets: np.ndarray) -> np.ndarray:
    """For each component, the wider one that it is the core of, or itself."""
    nested = pairs[:, gap.argsort(kind="stable")[: np.count_nonzero(gap < CORE_GAP)]]
    cores, skirts = np.where(log_dets[nested[0]] < log_dets[nested[1]], nested, nested[::-1])
    hosts, (cores, nearest) = np.arange(len(log_dets)), np.unique(cores, return_index=True)
    hosts[cores] = skirts[nearest]
    return hosts[hosts]


def _valleys(
    cloud: Cloud,
    mixture: Mixture,
    pairs: np.ndarray,
    hosts: np.ndarray,
    direction: np.ndarray,
    squares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the least ratio of density to that of the lower bank, and how sure a valley is."""
    squares = matrices.flat(squares)
    positions = direction @ cloud.places.T - (direction * mixture.means[pairs[0]]).sum(axis=1)[:, None]
    variances = squares @ matrices.flat(cloud.scatters).T / np.maximum(cloud.weights - 1, cloud.weights / 2)
    widths = np.sqrt(3 * np.maximum(variances + (squares @ cloud.floor.ravel())[:, None], 1e-12))
    counts = np.zeros((pairs.shape[1], len(WINDOWS), len(STATIONS)))
    owners, counted = hosts[mixture.owners], hosts[pairs]
    count_along(cloud.weights, owners, mixture.shares, counted, positions, widths, STATIONS, WINDOWS, counts)
    broad = counts[:, :1]
    bank = neighbours.filled(broad)
    scale = (WINDOWS / WINDOWS[0])[:, None]
    expected = bank * scale
    # Anscombe's transform gives a Poisson count a variance of one.
    errors = 2 * (np.sqrt(expected + 0.375) - np.sqrt(counts + 0.375)) / np.sqrt(1 + scale)
    errors[counts >= VALLEY_DEPTH * expected] = 0.0
    return ((broad + 1) / (bank + 1)).min(axis=(1, 2)), errors.max(axis=(1, 2))
