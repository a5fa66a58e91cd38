"""Gaussians on the GPU, compared by the fused CUDA kernels. CuPy is imported on first use."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from evostream.gaussian.backend import Array, Comparison, Gaussians
from evostream.gaussian.cuda_source import SMALLEST_BLOCK, Layout, layout_for, pairs_source, pool_source

# A chunk of this many pairs keeps any card busy.
MOST_PAIRS_AT_ONCE = 2**22
# A pair's indices, its four results and the temporaries of thresholding, with as much again to spare.
BYTES_A_PAIR = 256


@functools.cache
def _pair_kernels(cupy: Any, layout: Layout) -> dict[str, Any]:
    module = cupy.RawModule(code=pairs_source(layout))
    return {name: module.get_function(name) for name in ("prepare", "compare", "overlap_matrix")}


@functools.cache
def _pool_kernel(cupy: Any) -> Any:
    return cupy.RawModule(code=pool_source()).get_function("pool")


class GpuGaussians(Gaussians):
    def __init__(self, counts: Array, means: Array, covariances: Array) -> None:
        import cupy

        self.xp = cupy
        self.counts = cupy.asarray(counts, dtype=np.float64, order="C")
        self.means = cupy.asarray(means, dtype=np.float64, order="C")
        self.covariances = cupy.asarray(covariances, dtype=np.float64, order="C")
        c, d = means.shape
        self._layout = layout_for(d, self.is_diagonal)
        self._kernels = _pair_kernels(cupy, self._layout)
        self.log_dets = cupy.empty(c)
        packed = self.covariances if self.is_diagonal else cupy.empty(c * self._layout.packed_length)
        given = self.counts, self.means, np.int64(c), np.int64(d)
        self._prepared = *given, packed, self.log_dets
        self._launch_teams("prepare", c, *given, self.covariances, packed, self.log_dets)

    def compare(self, first: Array, second: Array) -> Comparison:
        table = self._tabulate(first, second, average=False)
        return Comparison(table[0], table[1], table[2], table[3])

    def average(self, first: Array, second: Array) -> tuple[Array, Array]:
        table = self._tabulate(first, second, average=True)
        return table[0], table[1]

    def overlap_matrix(self) -> Array:
        c = len(self.counts)
        matrix, tiles = self.xp.empty((c, c)), -(-c // self._layout.tile)
        self._kernels["overlap_matrix"]((tiles, tiles), (self._layout.block,), (*self._prepared, matrix))
        return matrix

    def first_unfit(self) -> int | None:
        unfit = np.isnan(self.log_dets.get())
        return int(unfit.argmax()) if unfit.any() else None

    def pairs_at_once(self) -> int:
        memory = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + memory.free_bytes()
        if limit := memory.get_limit():
            free = min(free, limit - memory.used_bytes())
        return min(MOST_PAIRS_AT_ONCE, free // BYTES_A_PAIR)

    def _tabulate(self, first: Array, second: Array, *, average: bool) -> Array:
        pairs = len(first)
        table = self.xp.empty((4, pairs))
        if pairs:
            self._launch_teams(
                "compare", pairs, *self._prepared, first, second, np.int64(pairs), np.int64(average), table
            )
        return table

    def _launch_teams(self, name: str, teams: int, *arguments: Any) -> None:
        blocks = -(-teams * self._layout.team // self._layout.block)
        self._kernels[name]((blocks,), (self._layout.block,), arguments)


def pool_on_gpu(
    weights: Array, means: Array, scatters: Array, groups: np.ndarray, n_groups: int
) -> tuple[Array, Array, Array]:
    """`pool` for C-contiguous CuPy arrays, where weights are positive and no group is empty or left out."""
    import cupy

    members = np.argsort(groups, kind="stable")
    starts = np.searchsorted(groups[members], np.arange(n_groups + 1))
    d, entries = means.shape[1], math.prod(scatters.shape[1:])
    pooled = cupy.empty(n_groups), cupy.empty((n_groups, d)), cupy.empty((n_groups, *scatters.shape[1:]))
    sizes = np.int64(n_groups), np.int64(d), np.int64(entries)
    arguments = weights, means, scatters, cupy.asarray(members), cupy.asarray(starts), *sizes, *pooled
    _pool_kernel(cupy)((-(-n_groups * entries // SMALLEST_BLOCK),), (SMALLEST_BLOCK,), arguments)
    return pooled
