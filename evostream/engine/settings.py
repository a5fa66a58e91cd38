"""What the user chose, as the engine needs it."""

from __future__ import annotations

import math
from typing import NamedTuple

from evostream.cluster.components import MergeRule
from evostream.limits import MAX_FEATURES, MAX_FULL_FEATURES, MAX_SCATTER_ENTRIES

FULL, DIAGONAL, SUBSPACE = "full", "diagonal", "subspace"
# Past this many features a pass with full covariances takes seconds, and needs more samples than most
# clusters have.
AUTO_FULL_FEATURES = 64
# The default threshold on D_O. It is looser than the paper's, as it only says which pairs may merge,
# and likelihood chooses among those. Estimating two covariances adds to D_O with each feature.
OVERLAP_BOUND, OVERLAP_BOUND_PER_FEATURE = 4.0, 0.25
# A fleet has a model for each host, so a young one must be small. It starts with this share of its cells, and
# would have as many again as it may after that many samples.
YOUNG_SHARE, GROWN_SAMPLES = 0.25, 2048
# But it has at least this many, and as many as hold that many numbers: with few features detail costs little.
FEWEST_CELLS, YOUNG_NUMBERS = 64, 4096
# And this many for each row of a covariance, or they fill before the metric shows which features matter.
CELLS_FOR_EACH_ROW = 8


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
    learns_skew: bool = True
    n_columns: int = 0  # the categorical ones

    @property
    def absent(self) -> float:
        """The value of a feature that a sample lacks."""
        return 0.0 if self.absent_is_zero else math.nan

    def form(self, n_features: int) -> str:
        if self.covariance == "auto":
            return SUBSPACE if n_features > AUTO_FULL_FEATURES else FULL
        return self.covariance

    def capacity(self, n_samples: int, rows: int, d: int) -> int:
        """The cells for a stream of that length, whose scatters have that shape."""
        share = YOUNG_SHARE + n_samples / GROWN_SAMPLES
        fewest = max(FEWEST_CELLS, CELLS_FOR_EACH_ROW * rows, 4 * (self.n_clusters or 1))
        wanted = max(share * self.max_cells, YOUNG_NUMBERS / max((rows + 3) * d, 1), fewest)
        return int(min(wanted, self.max_cells))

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
