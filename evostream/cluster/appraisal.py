"""Which merges of two Gaussians are worth making: those that save more nats than they lose."""

from __future__ import annotations

import math

import numpy as np

from evostream.cluster.mixture import Mixture, prior_samples
from evostream.compiling import allocating_kernel
from evostream.core.metric import WhitenedCells
from evostream.gaussian import matrices
from evostream.gaussian.merge_pass import Edges

# A mean and a weight cost this many nats times ln(n d) for each number, much as in BIC.
LOCATION_COST = 0.47
# A free entry of a covariance costs this many nats. Fitting noise gains it a half, and choosing which
# samples to fit gains more.
COVARIANCE_COST = 0.8
# A component must also gain this many nats for each sample. Less is the grain of the cells, which no
# length of stream wears away.
GRAIN = 0.005
# With one feature the cells are slices, and a row of thin Gaussians fits any shape by this much better.
LINE_GRAIN = 0.06


def worth_merging(cells: WhitenedCells, mixture: Mixture, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """The edges to take, best first, and their losses. Each is among the best two of both its ends.

    Cliques of such edges are small, so a merge never outgrows its members by much, and they never compete.
    """
    d = cells.n_varying
    entries = d if matrices.is_diagonal(cells.floor) else d * (d + 1) / 2
    grain = GRAIN if d > 1 else LINE_GRAIN
    costs = LOCATION_COST * (d + 1), COVARIANCE_COST * entries, grain, prior_samples(cells), float(d)
    entropies = _shared_entropies(cells.weights, mixture.owners, mixture.shares, mixture.size)
    losses, count = _appraise(mixture.weights, entropies, *edges[:2], edges.loss, edges.distance, costs)
    taken = losses.argsort(kind="stable")[:count]
    return taken, losses[taken]


@allocating_kernel
def _shared_entropies(weights: np.ndarray, owners: np.ndarray, shares: np.ndarray, k: int) -> np.ndarray:
    """For p < q, the entropy of the cells' shares in components p and q.

    That of two shares r and s is close to ln 2 (4 r s)^¾, which takes only square roots.
    """
    entropies, held = np.zeros((k, k)), np.zeros(k)
    m = owners.shape[1]
    parts, powers = np.empty(m, np.int64), np.empty(m)
    for cell in range(len(weights) if m > 1 else 0):
        count = 0
        for rank in range(m):  # merging may have listed a component twice
            held[owners[cell, rank]] += shares[cell, rank]
        for rank in range(m):
            p = owners[cell, rank]
            if held[p] > 0:
                root = math.sqrt(2 * held[p])
                parts[count], powers[count], held[p] = p, root * math.sqrt(root), 0.0
                for other in range(count):
                    q = parts[other]
                    entropies[min(p, q), max(p, q)] += (
                        math.log(2) * weights[cell] * powers[count] * powers[other]
                    )
                count += 1
    return entropies


@allocating_kernel
def _appraise(
    weights: np.ndarray,
    entropies: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    free_losses: np.ndarray,
    distances: np.ndarray,
    costs: tuple[float, float, float, float, float],
) -> tuple[np.ndarray, int]:
    """Each edge's loss of fit less the parameters' cost, or infinity if it is not taken, and how many are."""
    location_cost, covariance_cost, grain, prior, d = costs
    # The two best edges of each Gaussian, which count from 1 so that 0 is none.
    losses, best = np.empty(len(first)), np.zeros((len(weights), 2), np.int64)
    for edge in range(len(first)):
        ends = min(first[edge], second[edge]), max(first[edge], second[edge])
        p, q = weights[ends[0]], weights[ends[1]]
        total = p + q
        # The paper's loss lets the merged Gaussian stretch freely between the means. Here the prior holds it.
        free = total * math.log1p((p + 1) * (q + 1) / (total + 2) * distances[edge] / total)
        held = (total + prior) * math.log1p(p * q / total * distances[edge] / (total + prior))
        cost = location_cost * math.log(d * total + 2) + covariance_cost * p * q / ((p + prior) * (q + prior))
        loss = losses[edge] = (free_losses[edge] - free + held) / 2 - cost
        # A merge saves the entropy of the samples' labels, but for the part that was uncertain anyway.
        labels = p * math.log(total / p) + q * math.log(total / q)
        if loss < labels * (1 + grain / math.log(2)) - min(entropies[ends[0], ends[1]], labels):
            for node in ends:
                if best[node, 0] == 0 or loss < losses[best[node, 0] - 1]:
                    best[node, 0], best[node, 1] = edge + 1, best[node, 0]
                elif best[node, 1] == 0 or loss < losses[best[node, 1] - 1]:
                    best[node, 1] = edge + 1
    count = 0
    for edge in range(len(first)):
        is_taken = True
        for node in (first[edge], second[edge]):
            is_taken &= best[node, 0] == edge + 1 or best[node, 1] == edge + 1
        losses[edge], count = losses[edge] if is_taken else math.inf, count + is_taken
    return losses, count
