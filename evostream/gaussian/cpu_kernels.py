"""Compiled comparisons of Gaussians P and Q, with counts nP and nQ and δ = μP − μQ.

With N = nP + nQ, eq. 10 reads (N − 1) ΣM = (N − 2) (V + κ δδᵀ), where

    V = ((nP − 1) ΣP + (nQ − 1) ΣQ) / (N − 2)        κ = nP nQ / (N (N − 2))

Only V is factored. Adding κ δδᵀ first would drown V when the means are far apart, so it enters by the
determinant lemma: det(V + κ δδᵀ) = det V (1 + κ δᵀV⁻¹δ).

A `table` has four rows and a column for each pair, padded to a whole number of vectors.
"""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import kernel, subroutine
from evostream.gaussian.checks import ASYMMETRY_ALLOWED
from evostream.gaussian.factoring import factor, workspace
from evostream.gaussian.lanes import (
    WIDTH,
    decay,
    gather,
    lane_of,
    larger,
    load,
    load_from,
    log,
    split,
    spread,
    store,
    transpose,
)

LN2 = math.log(2)
# Mantissas are below 2, so a product of this many cannot overflow.
FACTORS_PER_PRODUCT = 1000


@subroutine
def _blend_by_entries(
    means: np.ndarray,
    covariances: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    slot: int,
    shares: tuple,
    work: np.ndarray,
) -> None:
    """Lay out V and δ for `factor`, from the pairs in one slot."""
    d = means.shape[1]
    for lane in range(min(WIDTH, len(first) - slot * WIDTH)):
        p, q = first[slot * WIDTH + lane], second[slot * WIDTH + lane]
        share_p, share_q = lane_of(shares[0], lane), lane_of(shares[1], lane)
        at = lane
        for row in range(d):
            for column in range(row + 1):
                # An unsigned index spares the test for counting from the end.
                work[np.uintp(at)] = (
                    share_p * covariances[p, row, column] + share_q * covariances[q, row, column]
                )
                at += WIDTH
            work[np.uintp((d * (d + 1) // 2 + row) * WIDTH + lane)] = means[p, row] - means[q, row]


@subroutine
def _blend_by_vectors(
    means: np.ndarray,
    covariances: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    slot: int,
    shares: tuple,
    work: np.ndarray,
) -> None:
    """The same for d ≥ WIDTH, and faster: read vectors along each pair's rows, then turn them across.

    What is written past the diagonal lands on later rows, which overwrite it.
    """
    d = means.shape[1]
    for row in range(d + 1):
        for start in range(0, min(row + 1, d), WIDTH):
            column = min(start, d - WIDTH)
            at = row * (row + 1) // 2 + column
            for lane in range(WIDTH):
                pair = np.uintp(min(slot * WIDTH + lane, len(first) - 1))
                p, q = first[pair] * d, second[pair] * d
                if row < d:
                    part = lane_of(shares[0], lane) * load_from(covariances, (p + row) * d + column)
                    part = part + lane_of(shares[1], lane) * load_from(covariances, (q + row) * d + column)
                else:
                    part = load_from(means, p + column) - load_from(means, q + column)
                store(work, at + lane, part)
            transpose(work, at)


@kernel
def factor_full_pairs(
    counts: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    work: np.ndarray,
    table: np.ndarray,
) -> None:
    """Fill the table's first rows with ln det V, δᵀV⁻¹δ and ln det(V + κ δδᵀ)."""
    d, slots = means.shape[1], table.shape[1] // WIDTH
    for slot in range(slots):
        n_p, n_q = gather(counts, first, slot), gather(counts, second, slot)
        freedom = (n_p - 1.0) + (n_q - 1.0)
        shares = (n_p - 1.0) / freedom, (n_q - 1.0) / freedom
        if d < WIDTH:
            _blend_by_entries(means, covariances, first, second, slot, shares, work)
        else:
            _blend_by_vectors(means, covariances, first, second, slot, shares, work)
        fraction, power, distance = factor(work, d, None)
        log_det = log(fraction) + power * LN2
        store(table, slot, log_det)
        store(table, slots + slot, distance)
        store(table, 2 * slots + slot, log_det + log(1.0 + n_p * n_q / ((n_p + n_q) * freedom) * distance))


@kernel
def factor_diagonal_pairs(
    counts: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    table: np.ndarray,
) -> None:
    """As `factor_full_pairs`, keeping only the diagonal of δδᵀ. This one vectorises across features."""
    d = means.shape[1]
    for pair in range(len(first)):
        p, q = first[pair], second[pair]
        freedom = counts[p] + counts[q] - 2
        share_p, share_q = (counts[p] - 1) / freedom, (counts[q] - 1) / freedom
        kappa = counts[p] * counts[q] / ((counts[p] + counts[q]) * freedom)
        log_within = log_merged = distance = 0.0
        for start in range(0, d, FACTORS_PER_PRODUCT):
            within = merged = 1.0
            within_power = merged_power = 0
            for offset in range(min(FACTORS_PER_PRODUCT, d - start)):
                k = np.uintp(start + offset)
                variance = share_p * variances[p, k] + share_q * variances[q, k]
                squared_gap = (means[p, k] - means[q, k]) * (means[p, k] - means[q, k])
                distance += squared_gap / variance
                fraction, power = split(variance)
                within *= fraction
                within_power += power
                fraction, power = split(variance + kappa * squared_gap)
                merged *= fraction
                merged_power += power
            log_within += math.log(within) + within_power * LN2
            log_merged += math.log(merged) + merged_power * LN2
        table[0, pair], table[1, pair], table[2, pair] = log_within, distance, log_merged


@kernel
def compare_factored(
    counts: np.ndarray, log_dets: np.ndarray, d: int, first: np.ndarray, second: np.ndarray, table: np.ndarray
) -> None:
    """Turn a table of factored pairs into the rows of a `Comparison`."""
    slots = table.shape[1] // WIDTH
    for slot in range(slots):
        free_p, free_q = gather(counts, first, slot) - 1.0, gather(counts, second, slot) - 1.0
        own_p, own_q = gather(log_dets, first, slot), gather(log_dets, second, slot)
        distance, merged = load(table, slots + slot), load(table, 2 * slots + slot)
        freedom = free_p + free_q
        log_mean_det = larger(own_p, own_q) + log(0.5 + 0.5 * decay(own_p - own_q))
        store(table, slot, merged + float(d) * log(freedom / (freedom + 1.0)) - log_mean_det)
        store(table, slots + slot, free_p * (merged - own_p) + free_q * (merged - own_q))
        # V lies between the smaller and the larger share times ΣP + ΣQ.
        share = larger(free_p, free_q) / freedom
        store(table, 2 * slots + slot, distance * (1.0 - share))
        store(table, 3 * slots + slot, distance * share)


@kernel
def find_unfit(
    counts: np.ndarray, means: np.ndarray, covariances: np.ndarray, log_dets: np.ndarray, slack: np.ndarray
) -> int:
    """The first full Gaussian that cannot be measured, or -1. `slack` (d,) is scratch."""
    c, d = means.shape
    for p in range(c):
        # A bad entry in the lower triangle has made ln det NaN. One in the upper is an asymmetry.
        fit = (1 < counts[p] < math.inf) & (abs(log_dets[p]) < math.inf)
        for row in range(d):
            slack[row] = math.sqrt(ASYMMETRY_ALLOWED * covariances[p, row, row])
            fit &= abs(means[p, row]) < math.inf
            for column in range(row + 1):
                asymmetry = abs(covariances[p, row, column] - covariances[p, column, row])
                fit &= asymmetry <= slack[row] * slack[column]
        if not fit:
            return p
    return -1


def matrix_workspace(c: int, d: int) -> np.ndarray:
    """Room for `factor`, a block's triangle and means, two vectors for each P, and every P's triangle."""
    length = (d + 1) * (d + 2) // 2
    return workspace(d, spare=length + d + 2 * c + -(-c * length // WIDTH))


@kernel
def fill_overlap_matrix(
    counts: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    log_dets: np.ndarray,
    everyone: np.ndarray,
    work: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """D_O of all pairs. A block of Q is laid across the lanes once, and then meets every P up to it.

    `everyone` counts from 0 to c, and `work` comes from `matrix_workspace`.
    """
    c, d = means.shape
    gap = d * (d + 1) // 2
    length = gap + d + 1
    # `block` to `offsets` count vectors, and `triangles` counts numbers.
    block = length + 3 * (d + 1)
    centres, ratios = block + length, block + length + d
    offsets, triangles = ratios + c, (ratios + 2 * c) * WIDTH
    for slot in range((c + WIDTH - 1) // WIDTH):
        start = slot * WIDTH
        for lane in range(WIDTH):
            q = min(start + lane, c - 1)
            for row in range(d):
                for column in range(row + 1):
                    at, entry = row * (row + 1) // 2 + column, covariances[q, row, column]
                    work[(block + at) * WIDTH + lane] = work[triangles + q * length + at] = entry
                work[(centres + row) * WIDTH + lane] = means[q, row]
        n_q, own_q = gather(counts, everyone, slot), gather(log_dets, everyone, slot)
        for p in range(min(c, start + WIDTH)):
            # Dividing by N − 1 here gives the within part of ΣM itself, which saves a logarithm.
            total = n_q + counts[p]
            inverse = 1.0 / (total * (total - 1.0))
            share_p, share_q = total * inverse * (counts[p] - 1), total * inverse * (n_q - 1.0)
            for row in range(d):
                store(work, block + gap + row, load(work, centres + row) - means[p, row])
            fraction, power, distance = factor(work, d, (block, share_q, triangles + p * length, share_p))
            # The blend has scaled δ by Q's share.
            lemma = 1.0 + n_q * counts[p] * inverse / (share_q * share_q) * distance
            store(work, ratios + p, fraction * lemma)
            store(work, offsets + p, (power + 1.0) * LN2)
        # In a loop of their own, the long chains of steps in these logarithms overlap one another.
        for p in range(min(c, start + WIDTH)):
            own_p = spread(log_dets[p])
            overlap = log(load(work, ratios + p) / (1.0 + decay(own_p - own_q)))
            overlap = overlap + (load(work, offsets + p) - larger(own_p, own_q))
            for lane in range(min(WIDTH, c - start)):
                matrix[p, start + lane] = matrix[start + lane, p] = lane_of(overlap, lane)
