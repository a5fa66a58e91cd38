"""The paper's merge pass: measure pairs, threshold them into a graph, and merge its cliques at once."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evostream.gaussian.backend import Array, Gaussians, beside, to_host
from evostream.gaussian.checks import as_arrays, require_measurable
from evostream.gaussian.cliques import group_by_cliques
from evostream.gaussian.device import compute_on
from evostream.gaussian.measures import PairMeasure, pair_measure, resolve_threshold
from evostream.gaussian.moments import merge_groups

# D_O calls far-apart Gaussians overlapping when their counts or volumes differ much. The guard also
# wants δᵀ(ΣP + ΣQ)⁻¹δ below this: six standard deviations of the gap between a sample from each.
GUARD_BOUND = 36.0


class Edges(NamedTuple):
    """The pairs that overlap, as NumPy arrays.

    `value` is the measure. `loss` is twice the log likelihood that merging would lose, whatever the
    measure: (nP + nQ − 2) ln det((nM − 1) ΣM / (nM − 2)) − (nP − 1) ln det ΣP − (nQ − 1) ln det ΣQ.
    `distance` is δᵀV⁻¹δ, where V is the two covariances' mean, weighted by n − 1.
    """

    first: np.ndarray
    second: np.ndarray
    value: np.ndarray
    loss: np.ndarray
    distance: np.ndarray


class Merged(NamedTuple):
    """The outcome of a pass. Gaussian i went into row `groups[i]` of the other three."""

    groups: Array
    counts: Array
    means: Array
    covariances: Array


def merge_overlapping(
    counts: ArrayLike,
    means: ArrayLike,
    covariances: ArrayLike,
    threshold: float | None = None,
    measure: str = "overlap",
    guard: bool = True,
    device: str = "auto",
) -> Merged:
    """Merge each group of Gaussians that all overlap one another, in one pass.

    Pairs whose measure is below the threshold are the edges of a graph. Its cliques are taken largest
    first, and among equals lowest measure first, so that each Gaussian is in exactly one group. The
    merged Gaussians may overlap in turn: call again to merge those.

    Parameters
    ----------
    counts, means, covariances, measure, device
        As for `overlap_matrix`.
    threshold
        None is the measure's own default, 1.5 for "overlap". "wasserstein" has units, so it has none.
    guard
        Also require the means to be within six standard deviations of each other. False is the paper
        to the letter, which can merge Gaussians that are any distance apart.

    Returns
    -------
    `groups`, shape (c,), numbered in the order of their first members, and the groups' `counts`,
    `means` and `covariances`. They are CuPy arrays if the input is.

    Examples
    --------
    >>> merged = merge_overlapping([100, 100, 100], [[0.0], [1.0], [9.0]], [[1.0], [1.0], [1.0]])
    >>> merged.groups.tolist(), merged.counts.tolist(), merged.means.tolist()
    ([0, 0, 1], [200.0, 100.0], [[0.5], [9.0]])

    """
    threshold = resolve_threshold(measure, threshold)
    if not isinstance(guard, bool | np.bool_):
        raise ValueError(f"guard must be True or False, not {guard!r}.")
    arrays = as_arrays(counts, means, covariances)
    c = len(arrays[0])

    def work(gaussians: Gaussians) -> Edges:
        require_measurable(gaussians)
        return _find_edges(gaussians, measure, threshold, bool(guard), None)

    edges = compute_on(device, arrays, measure, c * (c - 1) // 2, work)
    groups = group_by_cliques(c, edges.first, edges.second, edges.value)
    return Merged(beside(arrays[0], groups), *merge_groups(*arrays, groups, int(groups.max(initial=-1)) + 1))


def find_edges(
    counts: Array,
    means: Array,
    covariances: Array,
    *,
    measure: str,
    threshold: float,
    guard: bool | float,
    device: str,
    candidates: tuple[np.ndarray, np.ndarray] | None = None,
) -> Edges:
    """The pairs below the threshold that pass the guard, in the order given. Nothing is checked.

    `candidates` is two int64 arrays that list the pairs to measure, each once. None measures all.
    `guard` may be a bound to use in place of `GUARD_BOUND`. A full covariance that is not positive
    definite gets no edges; diagonal ones must be positive.
    """
    pairs = len(counts) * (len(counts) - 1) // 2 if candidates is None else len(candidates[0])

    def work(gaussians: Gaussians) -> Edges:
        return _find_edges(gaussians, measure, threshold, guard, candidates)

    return compute_on(device, (counts, means, covariances), measure, pairs, work)


def _find_edges(
    gaussians: Gaussians,
    measure: str,
    threshold: float,
    guard: bool | float,
    candidates: tuple[np.ndarray, np.ndarray] | None,
) -> Edges:
    bound = GUARD_BOUND if guard is True else None if guard is False else guard
    between = None if measure == "overlap" else pair_measure(gaussians, measure)
    if candidates is not None:
        first = gaussians.xp.asarray(candidates[0], dtype=np.int64, order="C")
        second = gaussians.xp.asarray(candidates[1], dtype=np.int64, order="C")
        return _screen(gaussians, between, threshold, bound, first, second)
    found = [
        _screen(gaussians, between, threshold, bound, *pairs)
        for pairs in gaussians.all_pairs(with_self=False)
    ]
    if not found:
        return Edges(*np.empty((2, 0), np.int64), *np.empty((3, 0)))
    return Edges(*(np.concatenate(column) for column in zip(*found, strict=True)))


def _screen(
    gaussians: Gaussians,
    between: PairMeasure | None,
    threshold: float,
    bound: float | None,
    first: Array,
    second: Array,
) -> Edges:
    """Keep the edges among some pairs. Only they leave the device. `between` is None for D_O."""
    if between is None:
        compared = gaussians.compare(first, second)
        value = compared.overlap
        keep = value < threshold
    else:
        value = between(first, second)
        below = (value < threshold).nonzero()[0]
        first, second, value = first[below], second[below], value[below]
        compared = gaussians.compare(first, second)
        keep = ~np.isnan(compared.loss)
    if bound is not None:
        keep &= compared.distance_at_least < bound
        undecided = (keep & (compared.distance_at_most >= bound)).nonzero()[0]
        if len(undecided):
            keep[undecided] = gaussians.average(first[undecided], second[undecided])[1] < 2 * bound
    kept = keep.nonzero()[0]
    distance = compared.distance_at_least + compared.distance_at_most
    edges = Edges(first[kept], second[kept], value[kept], compared.loss[kept], distance[kept])
    return edges if gaussians.xp is np else Edges(*map(to_host, edges))
