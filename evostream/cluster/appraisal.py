"""Which merges of two Gaussians are worth making: those that save more nats than they lose."""

from __future__ import annotations

import math

import numpy as np

from evostream.cluster.mixture import Mixture, prior_samples
from evostream.compiling import kernel, subroutine
from evostream.core.metric import Cloud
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
# Until EM lets them share cells, two tiles of a flat density fit up to this much better than their union.
# Parameters cost more than that while cells hold under that many samples. Later, nothing would merge again.
TILING_GRAIN, LIGHT_CELL = 0.1, 100.0


def cost_of_another(cloud: Cloud, weights: np.ndarray) -> np.ndarray:
    """The nats that it costs to have two Gaussians of each weight in place of one."""
    return _cost.py_func(weights, weights, *_sizes(cloud))  # type: ignore[attr-defined]


def worth_merging(cloud: Cloud, mixture: Mixture, edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    """The edges to take, best first, and their losses. Each is among the best two of both its ends.

    Cliques of such edges are small, so a merge never outgrows its members by much, and they never compete.
    """
    k, losses = mixture.size, np.empty(len(edges.first))
    doubts, best = np.zeros((k, k)), np.empty((k, 2), np.int64)
    _add_doubts(cloud.weights, mixture.owners, mixture.shares, doubts, np.empty(mixture.owners.shape[1]))
    pairs = *edges[:2], edges.loss, edges.distance
    _appraise(mixture.weights, doubts, *pairs, *_sizes(cloud), _grain(cloud, mixture), losses, best)
    taken = (np.bincount(best.ravel() + 1)[1:] == 2).nonzero()[0]
    taken = taken[losses[taken].argsort(kind="stable")]
    return taken, losses[taken]


def _grain(cloud: Cloud, mixture: Mixture) -> float:
    is_tiled = mixture.owners.shape[1] == 1
    return GRAIN + is_tiled * TILING_GRAIN * max(0.0, 1 - LIGHT_CELL / float(cloud.weights.mean()))


def _sizes(cloud: Cloud) -> tuple[float, float, float]:
    """The dimensions, the free entries of a covariance, and the samples that its prior is worth."""
    d = float(cloud.n_varying)
    return d, d if matrices.is_diagonal(cloud.floor) else d * (d + 1) / 2, prior_samples(cloud)


@subroutine
def _cost(p: float, q: float, d: float, entries: float, prior: float) -> float:
    freedom = p * q / ((p + prior) * (q + prior))
    return LOCATION_COST * (d + 1) * np.log(d * (p + q) + 2) + COVARIANCE_COST * entries * freedom


@kernel
def _add_doubts(
    weights: np.ndarray, owners: np.ndarray, shares: np.ndarray, doubts: np.ndarray, roots: np.ndarray
) -> None:
    """Add to `doubts[p, q]` the entropy of the cells' shares in p and q, for p < q. `roots` is scratch.

    That of two shares r and s is close to ln 2 (4 r s)^(1 / ln 4), which takes one power for each share.
    """
    m = owners.shape[1]
    for cell in range(len(weights) if m > 1 else 0):
        for rank in range(m):
            # Merging may have listed a component twice. Its whole share counts where it comes first.
            p, held, is_first = owners[cell, rank], 0.0, True
            for other in range(m):
                if owners[cell, other] == p:
                    held, is_first = held + shares[cell, other], is_first and other >= rank
            roots[rank] = (2 * held) ** (1 / math.log(4)) if is_first and held > 0 else 0.0
            for other in range(rank if roots[rank] else 0):
                q = owners[cell, other]
                doubts[min(p, q), max(p, q)] += math.log(2) * weights[cell] * roots[rank] * roots[other]


@kernel
def _appraise(
    weights: np.ndarray,
    doubts: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    free_losses: np.ndarray,
    distances: np.ndarray,
    d: float,
    entries: float,
    prior: float,
    grain: float,
    losses: np.ndarray,
    best: np.ndarray,
) -> None:
    """Fill each edge's loss of fit less the parameters' cost, and each Gaussian's two `best` edges, or -1."""
    for node in range(len(best)):
        best[node, 0] = best[node, 1] = -1
    for edge in range(len(first)):
        ends = min(first[edge], second[edge]), max(first[edge], second[edge])
        p, q = weights[ends[0]], weights[ends[1]]
        total = p + q
        # The paper's loss lets the merged Gaussian stretch freely between the means. Here the prior holds it.
        free = total * math.log1p((p + 1) * (q + 1) / (total + 2) * distances[edge] / total)
        held = (total + prior) * math.log1p(p * q / total * distances[edge] / (total + prior))
        loss = losses[edge] = (free_losses[edge] - free + held) / 2 - _cost(p, q, d, entries, prior)
        # A merge saves the entropy of the samples' labels, but for the part that was in doubt anyway.
        labels = p * math.log(total / p) + q * math.log(total / q)
        if loss < labels * (1 + grain / math.log(2)) - min(doubts[ends], labels):
            for node in ends:
                if best[node, 0] < 0 or loss < losses[best[node, 0]]:
                    best[node, 0], best[node, 1] = edge, best[node, 0]
                elif best[node, 1] < 0 or loss < losses[best[node, 1]]:
                    best[node, 1] = edge
