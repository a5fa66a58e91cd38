"""What the user chose, as the engine needs it."""

from __future__ import annotations

import math
from typing import NamedTuple

from evostream.limits import MAX_FEATURES, MAX_FULL_FEATURES, MAX_SCATTER_ENTRIES
from evostream.structure.components import MergeRule

# Past this many features a pass with full covariances takes seconds, and needs more samples than most
# clusters have.
AUTO_FULL_FEATURES = 64
# The default threshold on D_O. It is looser than the paper's, as it only says which pairs may merge,
# and likelihood chooses among those. Estimating two covariances adds to D_O with each feature.
OVERLAP_BOUND, OVERLAP_BOUND_PER_FEATURE = 4.0, 0.25


class Settings(NamedTuple):
    half_life: float = math.inf
    adapts: bool = True
    n_clusters: int | None = None
    max_cells: int = 256
    merge_every: int | None = None
    measure: str = "overlap"
    threshold: float | None = None
    covariance: str = "auto"
    absent_is_zero: bool = False
    device: str = "auto"

    def is_diagonal(self, d: int) -> bool:
        if self.covariance == "auto":
            return d > AUTO_FULL_FEATURES
        return self.covariance == "diagonal"

    def most_features(self) -> int:
        if self.covariance == "full":
            return min(MAX_FULL_FEATURES, math.isqrt(MAX_SCATTER_ENTRIES // self.max_cells))
        return min(MAX_FEATURES, MAX_FEATURES * Settings().max_cells // self.max_cells)

    def merge_rule(self, d: int) -> MergeRule:
        threshold = self.threshold
        if threshold is None:
            threshold = OVERLAP_BOUND + OVERLAP_BOUND_PER_FEATURE * d
            if self.measure == "egauss":
                threshold = math.exp(min(threshold, 700.0)) / 2
            elif not self.measure.startswith("overlap"):
                # Where the means alone differ, this gives the verdict that the bound on D_O does.
                threshold = math.expm1(OVERLAP_BOUND) / 2 + OVERLAP_BOUND_PER_FEATURE * d
        return MergeRule(self.measure, threshold, self.device)
