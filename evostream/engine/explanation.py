"""One sample in detail: its clusters' probabilities, its density, and each feature's part in its distance."""

from __future__ import annotations

import math

import numpy as np

from evostream.engine import matrices
from evostream.engine.kernels import calls
from evostream.engine.kernels.scoring import NEAR_MASS, RARITY
from evostream.engine.kernels.state import MIXTURE, SINGLE, State


def _measure(state: State, sample: np.ndarray, density: int) -> tuple[float, np.ndarray]:
    rows = state.d if density == SINGLE and state.n_rows > 1 else 0
    found = np.zeros((2, state.n_components) if density == MIXTURE else (1 + rows, state.d))
    return calls.measure_one(state.address, sample.tobytes(), density, found), found


def log_density(state: State, sample: np.ndarray, density: int) -> float:
    """0 if there is nothing to measure: the density over no features is 1."""
    value = _measure(state, sample, density)[0]
    return 0.0 if math.isnan(value) else value


def probabilities(state: State, sample: np.ndarray) -> dict[int, float]:
    if not state.n_clusters:
        return {}
    fits = _measure(state, sample, MIXTURE)[1][1, : state.n_clustered]
    shares = np.bincount(state.component_cluster[: state.n_clustered], np.exp(fits - fits.max()))
    return dict(zip(state.used("cluster_id").tolist(), (shares / shares.sum()).tolist(), strict=True))


def feature_shares(state: State, sample: np.ndarray, density: int) -> np.ndarray:
    """Each feature's share of the squared distances that make the sample's score. Missing ones have 0."""
    is_seen = ~np.isnan(sample)
    parts = np.zeros(state.d)
    if state.n_components and density == MIXTURE:
        distances = _measure(state, sample, density)[1][0]
        for k, weight in _references(state, distances):
            parts += weight * _component_parts(state, k, sample, is_seen)
    elif state.n_components:
        found = _measure(state, sample, density)[1]
        parts = _split(found[1:] @ found[1:].T, found[0]) if len(found) > 1 else _squares(found[0])
    parts = parts * is_seen
    return parts / parts.sum() if parts.sum() > 0 else is_seen / max(is_seen.sum(), 1)


def _references(state: State, distances: np.ndarray) -> list[tuple[int, float]]:
    """The components that the sample is held against, with their weights."""
    order = distances.argsort(kind="stable")
    mass = state.used("component_mass")[order]
    taken = np.clip(NEAR_MASS - (mass.cumsum() - mass), 0.0, mass) / NEAR_MASS
    vouched = (distances + RARITY) * state.used("component_doubt")
    if vouched.min() < taken @ distances[order]:
        return [(int(vouched.argmin()), 1.0)]
    return [(k, weight) for k, weight in zip(order.tolist(), taken.tolist(), strict=True) if weight > 0]


def _component_parts(state: State, k: int, sample: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    whitener = state.used("component_whitener")[k]
    gap = np.where(is_seen, sample - state.used("component_mean")[k], 0.0)
    if matrices.is_diagonal(whitener):
        return _squares(gap * whitener[0])
    parts, scale = np.zeros(state.d), matrices.diagonal(whitener)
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
