"""The overlap matrix on one CPU thread, beside batched NumPy. Prints the table in docs/gaussians.md.

python benchmarks/overlap.py
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import functools
import time

import numpy as np

from evostream.gaussian import overlap_matrix

GAUSSIANS = 256
# NumPy is fastest with chunks that stay in the cache.
ENTRIES_A_CHUNK = 2**17


def random_gaussians(c, d, diagonal=False):
    rng = np.random.default_rng([c, d])
    counts, means = rng.uniform(d + 2, d + 2000, c), 3 * rng.normal(size=(c, d))
    if diagonal:
        return counts, means, rng.uniform(0.5, 2, (c, d))
    factors = rng.normal(size=(c, d, 2 * d))
    return counts, means, factors @ factors.swapaxes(1, 2) / (2 * d)


def batched_overlap(xp, counts, means, covariances, *, use_cholesky=True, entries=ENTRIES_A_CHUNK):
    """Eq. 9 with whole-array operations, where `xp` is numpy or cupy."""

    def log_dets(stack):
        if stack.ndim == 2:
            return xp.log(stack).sum(axis=1)
        if use_cholesky:
            return 2 * xp.log(xp.linalg.cholesky(stack).diagonal(0, 1, 2)).sum(axis=1)
        return xp.linalg.slogdet(stack)[1]

    c, d = means.shape
    per_gaussian = (c,) + (1,) * (covariances.ndim - 1)
    own, scatters = log_dets(covariances), covariances * (counts - 1).reshape(per_gaussian)
    everyone, matrix = xp.arange(c), xp.empty((c, c))
    first, second = xp.nonzero(everyone[:, None] <= everyone)
    step = max(1, entries * c // covariances.size)
    for start in range(0, len(first), step):
        p, q = first[start : start + step], second[start : start + step]
        total, gap, merged = counts[p] + counts[q], means[p] - means[q], scatters[p]
        weighted = gap * (counts[p] * counts[q] / total)[:, None]
        merged += scatters[q]
        merged += weighted * gap if merged.ndim == 2 else weighted[:, :, None] * gap[:, None, :]
        log_sum = xp.logaddexp(own[p], own[q])
        matrix[p, q] = matrix[q, p] = log_dets(merged) - d * xp.log(total - 1) - log_sum + np.log(2)
    return matrix


def best_seconds(job, budget=1.0):
    """The shortest of as many runs as fit in the budget, and of two at least."""
    times = []
    while len(times) < 2 or sum(times) < budget:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    print("| covariance | d | evostream, ms | batched NumPy, ms | ratio |\n|---|--:|--:|--:|--:|")
    for d, diagonal in ((2, False), (8, False), (32, False), (100, False), (100, True), (2000, True)):
        gaussians = random_gaussians(GAUSSIANS, d, diagonal)
        ours = functools.partial(overlap_matrix, *gaussians, device="cpu")
        peer = functools.partial(batched_overlap, np, *gaussians)
        np.testing.assert_allclose(ours(), peer(), rtol=1e-9, atol=1e-9)
        mine, theirs = best_seconds(ours), best_seconds(peer)
        kind = "diagonal" if diagonal else "full"
        print(
            f"| {kind} | {d} | {mine * 1e3:,.2f} | {theirs * 1e3:,.1f} | {theirs / mine:.1f}× |", flush=True
        )


if __name__ == "__main__":
    main()
