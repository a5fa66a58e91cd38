"""What parts each pair of components. `hierarchy` adds it up over the boundary between two groups."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from evostream.cluster.components import MergeRule
from evostream.cluster.mixture import Mixture
from evostream.compiling import kernel
from evostream.core import neighbours
from evostream.core.metric import Cloud
from evostream.gaussian import matrices
from evostream.gaussian.inverting import inverted

# Weight is counted at stations on the line between two means, within these shares of its length: a broad
# window, and a narrow one for a sharp valley.
STATIONS = np.linspace(0.0, 1.0, 13)
WINDOWS = np.array([0.2, 0.08])
# A gap is the distance between two means over the sum of the two deviations along that line. This is the
# gap between the halves of one Gaussian.
HALVES_GAP = (2 / (np.pi - 2)) ** 0.5
# Counts cannot see a valley inside a cell, so a wider gap adds this many errors times the root of the weight.
GAP_ERRORS = 0.17
# It stays in this range, so that no pair that is nested or far apart speaks for a whole boundary.
GAP_RANGE = -0.35, 7.0
# With enough samples any ripple is certain, so a component counts as this many at most.
MOST_SAMPLES = 300.0
# Two that lie across each other have no valley. Each nat by which their shapes differ adds this many errors.
CROSSING_ERRORS = 5.0
# Pieces of a thin curve end where it has gaps by chance, so those in line are forgiven this many.
IN_LINE_ERRORS = 3.3
# Any two components have this share of the contact that mixing would give them, falling with distance, so
# that groups with no neighbours in common are still joined nearest first.
REMOTE_CONTACT = 1e-3


class Boundaries(NamedTuple):
    """Symmetric matrices over the components. Each can be summed over the pairs between two groups."""

    touches: np.ndarray  # how much a pair counts: 0 unless it has neighbouring cells and the rule allows it
    valleys: np.ndarray  # that times the evidence of a valley, in standard errors
    banks: np.ndarray  # and times the lesser of their levels
    contacts: np.ndarray  # the weight of samples in one whose neighbours are in the other


def measure_boundaries(cloud: Cloud, mixture: Mixture, rule: MergeRule) -> Boundaries:
    near, membership = cloud.near, mixture.membership()
    are_neighbours = np.zeros((mixture.size, mixture.size), bool)
    are_neighbours[mixture.groups[:, None], mixture.groups[near[:, :-1]]] = True
    edges = rule.edges(mixture, np.array(np.triu(are_neighbours | are_neighbours.T, 1).nonzero()))
    pairs, levels = np.stack([edges.first, edges.second]), mixture.levels()
    sums = np.zeros((3, mixture.size, mixture.size))
    contacts = _contacts(cloud, mixture, membership, near)
    if len(edges.first):
        valleys = _valleys(cloud, mixture, membership, pairs)
        sums[:, edges.first, edges.second] = np.ones(len(valleys)), valleys, levels[pairs].min(axis=0)
    # A pair counts by its contact, as that is its share of the boundary, but not so much that one decides.
    touches, valleys, banks = (sums + sums.swapaxes(1, 2)) * np.sqrt(contacts)
    return Boundaries(touches, valleys, banks, contacts)


def _contacts(cloud: Cloud, mixture: Mixture, membership: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Each cell's samples have their neighbours in it and the cells near it, by a Gaussian kernel."""
    distances = ((cloud.places[near] - cloud.places[:, None]) ** 2).sum(axis=2)
    pulls = np.exp(-2 * distances / (distances.max(axis=1, keepdims=True) + 1e-12)) * cloud.weights[near]
    pulls *= (cloud.weights / pulls.sum(axis=1))[:, None]
    contacts = membership.T @ (pulls[:, None] @ membership[near])[:, 0]

    shares = mixture.weights / mixture.weights.sum()
    products = mixture.means @ mixture.means.T
    apart = np.abs(products.diagonal()[:, None] + products.diagonal() - 2 * products)
    width = np.exp(shares @ np.log(matrices.diagonal(mixture.covariances).sum(axis=1)))
    remote = REMOTE_CONTACT * np.outer(shares, mixture.weights) / (1 + apart / width) ** 2
    return (contacts + contacts.T) / 2 + remote


def _valleys(cloud: Cloud, mixture: Mixture, membership: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each pair, the evidence of a valley on the line that separates them best, which is Fisher's."""
    d, (first, second) = cloud.n_varying, pairs
    own, shift = mixture.covariances[pairs], mixture.means[second] - mixture.means[first]
    precisions, log_dets = inverted((own[0] + own[1]) / 2)
    direction = matrices.apply_each(precisions, shift)
    distance = np.maximum((direction * shift).sum(axis=1), 1e-12)
    direction /= distance[:, None]  # now the means are one apart
    counted = _counted_errors(
        cloud, (membership.T * cloud.weights)[pairs].sum(axis=0), mixture.means[first], direction
    )

    deviations = np.sqrt(np.abs((matrices.apply_each(own, direction) * direction).sum(axis=2)))
    gaps = 1 / (deviations.sum(axis=0) + 1e-12)
    samples = 2 / (1 / mixture.weights[pairs]).sum(axis=0)
    depth = counted + (GAP_ERRORS * np.sqrt(samples) * (gaps - HALVES_GAP)).clip(*GAP_RANGE)
    depth *= np.sqrt(np.minimum(1.0, MOST_SAMPLES / samples))

    # Bhattacharyya's term for the covariances, less the part that their sizes alone explain.
    own_dets = mixture.log_dets[pairs]
    sizes = np.log(np.cosh((own_dets[0] - own_dets[1]) / (2 * d)))
    crossing = ((log_dets - own_dets.mean(axis=0)) / d - sizes) * np.exp(-distance / 4)

    along = (matrices.apply_each(own, shift) * shift).sum(axis=2) / ((shift**2).sum(axis=1) + 1e-12)
    along /= matrices.diagonal(mixture.covariances).sum(axis=1)[pairs]
    in_line = (d * along.min(axis=0) - 1).clip(0) / max(d - 1, 1)
    return depth + CROSSING_ERRORS * crossing - IN_LINE_ERRORS * in_line


def _counted_errors(
    cloud: Cloud, weights: np.ndarray, starts: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """The most standard errors by which a count on each line falls short of that on its lower bank.

    The counts are of the cells: the mixture's own density dips between the pieces of a uniform band.
    """
    counts = np.zeros((len(weights), len(WINDOWS), len(STATIONS)))
    positions = directions @ cloud.places.T - (directions * starts).sum(axis=1)[:, None]
    floors = (matrices.apply(cloud.floor, directions) * directions).sum(axis=1)
    freedoms = np.maximum(cloud.weights - 1, cloud.weights / 2)
    count_along(weights, positions, directions, floors, cloud.scatters, freedoms, counts)
    scale = (WINDOWS / WINDOWS[0])[:, None]
    expected = neighbours.filled(counts[:, :1]) * scale
    # Anscombe's transform gives a Poisson count a variance of one.
    errors = 2 * (np.sqrt(expected + 0.375) - np.sqrt(counts + 0.375)) / np.sqrt(1 + scale)
    return errors.max(axis=(1, 2))


@kernel
def count_along(
    weights: np.ndarray,
    positions: np.ndarray,
    directions: np.ndarray,
    floors: np.ndarray,
    scatters: np.ndarray,
    freedoms: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add to `counts` (lines, windows, stations) the weight within each window's distance of each station.

    The first two are (lines, cells). A cell is taken to be uniform along a line, with its own variance there.
    """
    rows, d = scatters.shape[1:]
    for line in range(len(weights)):
        for cell in range(weights.shape[1]):
            if weights[line, cell] == 0:
                continue
            scatter = 0.0
            for row in range(rows):
                for j in range(d):
                    factor = directions[line, j if rows == 1 else row]
                    scatter += scatters[cell, row, j] * directions[line, j] * factor
            width = math.sqrt(3 * max(scatter / freedoms[cell] + floors[line], 1e-12))
            density = weights[line, cell] / (2 * width)
            for window in range(len(WINDOWS)):
                for station in range(len(STATIONS)):
                    away = STATIONS[station] - positions[line, cell]
                    covered = min(width, away + WINDOWS[window]) - max(-width, away - WINDOWS[window])
                    counts[line, window, station] += density * max(covered, 0.0)
