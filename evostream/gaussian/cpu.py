"""Gaussians in main memory, compared by the compiled kernels."""

from __future__ import annotations

import numpy as np

from evostream.gaussian import cpu_kernels
from evostream.gaussian.backend import Comparison, Gaussians
from evostream.gaussian.checks import find_malformed
from evostream.gaussian.factoring import workspace
from evostream.gaussian.lanes import WIDTH

# Enough to hide the cost of a call, and few enough for the results to stay in the cache.
PAIRS_AT_ONCE = 2**15


class CpuGaussians(Gaussians):
    xp = np

    def __init__(self, counts: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
        self.counts = np.ascontiguousarray(counts)
        self.means = np.ascontiguousarray(means)
        self.covariances = np.ascontiguousarray(covariances)
        self._work = None if self.is_diagonal else workspace(means.shape[1])
        everyone = np.arange(len(counts), dtype=np.int64)
        self.log_dets = self._factor(self.counts, everyone, everyone)[0, : len(counts)]

    def compare(self, first: np.ndarray, second: np.ndarray) -> Comparison:
        table = self._factor(self.counts, first, second)
        cpu_kernels.compare_factored(self.counts, self.log_dets, self.means.shape[1], first, second, table)
        table = table[:, : len(first)]
        return Comparison(table[0], table[1], table[2], table[3])

    def average(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = self._factor(np.full(len(self.counts), 2.0), first, second)
        return table[0, : len(first)], table[1, : len(first)]

    def overlap_matrix(self) -> np.ndarray:
        c, d = self.means.shape
        matrix = np.empty((c, c))
        if self.is_diagonal:
            for first, second in self.all_pairs(with_self=True):
                matrix[first, second] = matrix[second, first] = self.compare(first, second).overlap
        else:
            work = cpu_kernels.matrix_workspace(c, d)
            cpu_kernels.fill_overlap_matrix(
                self.counts, self.means, self.covariances, self.log_dets, np.arange(c), work, matrix
            )
        return matrix

    def first_unfit(self) -> int | None:
        if not self.is_diagonal:
            slack = np.empty(self.means.shape[1])
            index = cpu_kernels.find_unfit(self.counts, self.means, self.covariances, self.log_dets, slack)
            return None if index < 0 else index
        unfit = find_malformed(self.counts, self.means, self.covariances)
        unfit |= (self.counts <= 1) | (self.covariances.min(axis=1) < np.finfo(float).tiny)
        return int(unfit.argmax()) if unfit.any() else None

    def pairs_at_once(self) -> int:
        return PAIRS_AT_ONCE

    def _factor(self, counts: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        table = np.empty((4, -(-len(first) // WIDTH) * WIDTH))
        if self._work is None:
            cpu_kernels.factor_diagonal_pairs(counts, self.means, self.covariances, first, second, table)
        else:
            cpu_kernels.factor_full_pairs(
                counts, self.means, self.covariances, first, second, self._work, table
            )
        return table
