"""Each feature's part in the distances that make a measured sample's score."""

from __future__ import annotations

import math

import numpy as np

from evostream.anomaly.reach import NEAR_MASS
from evostream.anomaly.scoring import FEW_FEATURES, RARITY
from evostream.anomaly.single import SingleGaussian
from evostream.anomaly.trust import Trust
from evostream.cluster.density import Density
from evostream.core.categories import Vocabulary
from evostream.core.cells import Cells
from evostream.core.subspace import Subspace
from evostream.gaussian import matrices


def as_shares(parts: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """They add up to 1 over the features that the sample has."""
    parts = parts * is_seen
    return parts / parts.sum() if parts.sum() > 0 else is_seen / max(is_seen.sum(), 1)


def mixture_parts(density: Density, held_against: dict[int, float], sample: np.ndarray) -> np.ndarray:
    parts = np.zeros(len(sample))
    for k, weight in held_against.items():
        parts += weight * _component_parts(density.mean_of(k), density.whitener_of(k), sample)
    return parts


def whole_parts(whole: SingleGaussian, is_correlated: bool) -> np.ndarray:
    if is_correlated and not matrices.is_diagonal(whole.factor):
        return _split(whole.factor @ whole.factor.T, whole.gap)
    return _squares(whole.gap)


def wide_parts(peers: Cells, subspace: Subspace, x: np.ndarray) -> np.ndarray:
    """Each feature alone, against the one cell of samples like this one."""
    variance = (peers.wide_scatter[0, 0] * subspace.inverse_scale**2 + subspace.rest_variance) / (
        peers.wide_observed[0] + 1
    )
    return _squares(np.nan_to_num(x - peers.wide_mean[0]) * subspace.inverse_scale / np.sqrt(variance))


def category_shares(peers: Cells, vocabulary: Vocabulary, codes: np.ndarray) -> np.ndarray:
    """How the columns share the distance in the sketch: by how odd their values are among the peers."""
    own = (peers.counts[0] * (vocabulary.code == codes[:, None])).sum(axis=1)
    surprise = np.log((peers.counts[0, :, :-1].max(axis=1) + 1) / (own + 1))
    return as_shares(surprise, ~np.isnan(codes))


def with_rarities(shares: np.ndarray, rarities: np.ndarray) -> np.ndarray:
    """The columns come first. Rare values multiply the remoteness, and get the share that they add to it."""
    logs = np.log(rarities)
    if not logs.sum() > 0:
        return shares
    shares = shares * np.exp(-logs.sum())
    shares[: len(logs)] -= np.expm1(-logs.sum()) * logs / logs.sum()
    return shares


def references(distances: np.ndarray, trust: Trust, d: int, is_strict: bool) -> dict[int, float]:
    """The components that the sample is held against, with their weights."""
    order = distances.argsort(kind="stable")
    mass = trust.mass[order]
    taken = np.clip(NEAR_MASS - (mass.cumsum() - mass), 0.0, mass) / NEAR_MASS
    vouched = (distances + RARITY * max(1.0, d / FEW_FEATURES)) * trust.penalty
    if not is_strict and vouched.min() < taken @ distances[order]:
        return {int(vouched.argmin()): 1.0}
    return {k: weight for k, weight in zip(order.tolist(), taken.tolist(), strict=True) if weight > 0}


def _component_parts(mean: np.ndarray, whitener: np.ndarray, sample: np.ndarray) -> np.ndarray:
    is_seen = ~np.isnan(sample)
    gap = np.where(is_seen, sample - mean, 0.0)
    if matrices.is_diagonal(whitener):
        return _squares(gap * whitener[0])
    parts, scale = np.zeros(len(sample)), matrices.diagonal(whitener)
    known = np.flatnonzero(scale > 0)
    root = np.linalg.inv(whitener[np.ix_(known, known)] / scale[known])[is_seen[known]]
    deviations, seen = np.linalg.norm(root, axis=1), known[is_seen[known]]
    root /= deviations[:, None]
    parts[seen] = _split(root @ root.T, gap[seen] * scale[seen] / deviations)
    return parts


def _split(correlations: np.ndarray, gap: np.ndarray) -> np.ndarray:
    """The squares of R^(-1/2) z, which add up to the squared Mahalanobis distance.

    Of all ways to decorrelate the features, the symmetric root leaves each most like itself.
    """
    values, vectors = np.linalg.eigh(correlations)
    return _squares(vectors @ (gap @ vectors / np.sqrt(np.maximum(values, np.finfo(float).eps))))


def _squares(values: np.ndarray) -> np.ndarray:
    largest = math.sqrt(np.finfo(float).max) / 1e10
    return values.clip(-largest, largest) ** 2
