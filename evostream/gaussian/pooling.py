"""Pooling moments, by eq. 10 of the paper. Whatever merges Gaussians or adds a sample to one comes here.

A scatter is a weighted sum of products about the mean, of shape (rows, d) as in `matrices`.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import kernel, subroutine


def pool(
    weights: np.ndarray,
    means: np.ndarray,
    scatters: np.ndarray,
    groups: np.ndarray,
    n_groups: int,
    shares: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weight, mean and scatter of each group of c members. A group with no weight gets zeros.

    `weights` is (c,), or (c, d) where some samples lacked a feature. `groups` is (c,), or (c, m) for
    members that are divided among m groups by their `shares`. Group -1 is left out.
    """
    (c, d), groups = means.shape, groups[:, None] if groups.ndim == 1 else groups
    shares = np.ones(groups.shape) if shares is None else shares
    if not len(weights) == len(groups) == c or scatters.shape not in ((c, 1, d), (c, d, d)):
        raise ValueError("The members' arrays differ in shape.")
    if shares.shape != groups.shape or weights.shape[1:] not in ((), (d,)):
        raise ValueError("The members' weights or shares have the wrong shape.")
    total, anchor, shift = np.zeros((3, n_groups, d))
    scatter = np.zeros((n_groups, *scatters.shape[1:]))
    each = _plain(weights if weights.ndim == 2 else weights[:, None])
    members = each, _plain(means), _plain(scatters), _plain(groups), _plain(shares)
    _pool(*members, total, anchor, shift, scatter, np.empty((2, d)))
    return total if weights.ndim == 2 else total[:, 0].copy(), anchor + shift, scatter


def _plain(array: np.ndarray) -> np.ndarray:
    """Numba would compile again for an array that is strided or read-only."""
    return array if array.flags.carray else array.copy()


@kernel
def _pool(
    weights: np.ndarray,
    means: np.ndarray,
    scatters: np.ndarray,
    groups: np.ndarray,
    shares: np.ndarray,
    total: np.ndarray,
    anchor: np.ndarray,
    shift: np.ndarray,
    scatter: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Add the members one at a time.

    A group's mean is held as a shift from its first member's: far from the origin the mean itself
    rounds by enough to spoil the deviations from it.
    """
    d, added, gap = means.shape[1], scratch[0], scratch[1]
    own, joint = scatters.reshape(-1), scatter.reshape(-1)
    entries, stride = scatters.shape[1] * d, int(weights.shape[1] == d)
    for member in range(len(groups)):
        for rank in range(groups.shape[1]):
            group, share = groups[member, rank], shares[member, rank]
            if not 0 <= group < len(total) or share == 0:
                continue
            for j in range(d):
                added[j] = share * weights[member, j * stride]
                if total[group, j] == 0 and added[j] > 0:
                    anchor[group, j] = means[member, j]
                gap[j] = means[member, j] - anchor[group, j]
            absorb(total[group], shift[group], scatter[group], added, gap)
            source, target = own[member * entries :], joint[group * entries :]
            for entry in range(entries):
                target[entry] += share * source[entry]


@subroutine
def absorb(
    weight: np.ndarray, mean: np.ndarray, scatter: np.ndarray, added: np.ndarray, point: np.ndarray
) -> None:
    """Add a point, with a weight for each feature. `point` becomes the vector whose square was added."""
    d = len(point)
    for j in range(d):
        before = weight[j]
        weight[j] = before + added[j]
        share = added[j] / weight[j] if added[j] > 0 else 0.0
        gap = point[j] - mean[j] if added[j] > 0 else 0.0
        mean[j] = point[j] if share == 1 else mean[j] + share * gap
        # Scaling both factors alike keeps the scatter exactly symmetric.
        point[j] = math.sqrt(before * share) * gap
    if len(scatter) < d:
        for j in range(d):
            scatter[0, j] += point[j] * point[j]
        return
    for row in range(d):
        along = point[row]
        for j in range(d):
            scatter[row, j] += along * point[j]
