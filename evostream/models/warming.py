"""Compiling every kernel ahead of its first use."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from evostream.gaussian.matrix import overlap_matrix
from evostream.gaussian.merge_pass import merge_overlapping
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.detector import MultivariateGaussianAnomaly
from evostream.models.monitor import Monitor


def compile_kernels(progress: Callable[[int, int, str], None] | None = None) -> None:
    """Compile all the kernels into Numba's cache, after which no width or option compiles again.

    Parameters
    ----------
    progress
        Called before each step with the number of steps done, the number of them all, and its name.

    Examples
    --------
    >>> compile_kernels(lambda done, total, name: print(f"{done}/{total} {name}"))
    0/4 samples
    1/4 passes
    2/4 measures
    3/4 the monitor

    """
    steps = {"samples": _samples, "passes": _passes, "measures": _measures, "the monitor": _monitor}
    for done, (name, step) in enumerate(steps.items()):
        if progress:
            progress(done, len(steps), name)
        step()


def _rows(n: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.normal(8 * rng.integers(3, size=(n, 1)), size=(n, 3))


def _samples() -> None:
    detector = MultivariateGaussianAnomaly()
    detector.score_one({})
    detector.score_many(_rows(1))


def _passes() -> None:
    for covariance, measure in (("full", "overlap"), ("diagonal", "bhattacharyya")):
        model = EvolvingGaussianClusterer(covariance=covariance, measure=measure, max_cells=32, device="cpu")
        model.learn_many(np.column_stack([_rows(400), np.exp(_rows(400)[:, 0] / 4)]))
        model.merge(model.export())


def _measures() -> None:
    counts, means = np.full(80, 10.0), _rows(80)
    for covariances in (np.ones((80, 3)), np.tile(np.eye(3), (80, 1, 1))):
        for measure in ("overlap", "bhattacharyya"):
            overlap_matrix(counts, means, covariances, measure, device="cpu")
        merge_overlapping(counts, means, covariances, device="cpu")


def _monitor() -> None:
    Monitor().process_many(_rows(400))
