"""Which points are near which."""

from __future__ import annotations

import numpy as np

from evostream.core.merge_kernels import list_neighbours, list_pairs

# As many as touch a cell of a plane tiling. Measuring only these pairs keeps a pass linear in the cells.
NEIGHBOURS = 6


def nearest(points: np.ndarray, count: int = NEIGHBOURS) -> np.ndarray:
    """For each point, itself and then the `count` nearest others, or as many as there are."""
    n = len(points)
    found = np.empty((n, min(n, count + 1)), np.int64)
    products = points @ points.T.copy()  # with a view, NumPy takes a slower symmetric path
    list_neighbours(products, products.diagonal().copy(), found, np.empty(n, np.int32))
    return found


def pairs_of(neighbours: np.ndarray, names: np.ndarray | None = None) -> np.ndarray:
    """Each pair of neighbours once, shape (2, pairs). Points whose name is negative are left out."""
    pairs = np.empty((2, neighbours.size), np.int64)
    count = list_pairs(neighbours, np.arange(len(neighbours)) if names is None else names, pairs)
    return pairs[:, :count].copy()


def filled(profiles: np.ndarray) -> np.ndarray:
    """With each valley along the last axis filled to the level of its lower bank."""
    from_right = np.maximum.accumulate(profiles[..., ::-1], axis=-1)[..., ::-1]
    return np.minimum(np.maximum.accumulate(profiles, axis=-1), from_right)


def renumbering(is_used: np.ndarray) -> np.ndarray:
    """New numbers from 0 for the labels in use, in their order, and -1 for the rest."""
    return is_used.cumsum() * is_used - 1


def compact(labels: np.ndarray) -> np.ndarray:
    return renumbering(np.bincount(labels) > 0)[labels]
