"""How remote a sample is, as a squared distance: about d for a usual one."""

from __future__ import annotations

import math

import numpy as np

from evostream.anomaly.reach import NEAR_MASS, reach_over_cells, reach_over_components
from evostream.anomaly.trust import Trust
from evostream.cluster.density import Density
from evostream.compiling import subroutine
from evostream.core.summary import Summary
from evostream.packing import NONE

# A sample is at least about as remote as this share of the components is from it.
CLOSE_MASS = 0.01
# Members of a small cluster that has persisted are at most this much more remote than their distance
# from it: seven standard deviations, which is unusual, but less so than a lone sample far from everything.
RARITY = 49.0
# With many features every distance is longer, so it is at least this much for each.
RARITY_PER_FEATURE = 6.0
# The distance to the nearest cell says nothing below this much for each feature, as a cell is that wide.
CELL_WIDTH = 0.3
# A sample that fits a component with less doubt than this is familiar: however remote, it is no outlier.
FAMILIAR_DOUBT = 4.0
# All is remote from a model of a few samples. Scores rise to their full size over this many, or a filter that
# keeps high scores from being learned would lock a new model.
MODEST_SAMPLES = 32


@subroutine
def mixture_remoteness(summary: Summary, density: Density, trust: Trust) -> tuple[float, float, bool]:
    """The geometric mean of three views; that, held down where a component vouches; and whether one does.

    The cells and components have measured the sample. A missing feature adds the 1 that is usual.
    """
    seen, unseen = summary.n_observed, len(summary.point) - summary.n_observed
    distances, cell = density.distances, summary.nearest
    by_cells = reach_over_cells(summary.distances, summary.cells.mass, summary.n_cells) / trust.cell_unit
    reach = math.sqrt(
        (reach_over_components(distances, trust.mass, NEAR_MASS) + unseen) * (by_cells + unseen)
    )
    # A third view is the nearest cell alone. It may speak for the sample only as far as it is trusted.
    alone = summary.distances[cell] / trust.cell_unit + CELL_WIDTH * seen + unseen
    owner = summary.cells.component[cell]
    doubted = reach if owner == NONE else min(reach, alone * trust.doubt[owner] / FAMILIAR_DOUBT)
    reach = np.cbrt(reach * reach * max(alone, doubted))
    # The cells' metric may be blunt in some direction, and must not hide what the components see there.
    reach = max(reach, reach_over_components(distances, trust.mass, CLOSE_MASS) - seen)
    # It nears its bound slowly, so that of two small clusters the farther still ranks higher.
    bound = max(RARITY, RARITY_PER_FEATURE * len(summary.point))
    strict, rarity, is_familiar = reach, bound * reach / (bound + reach), False
    for k in range(len(distances)):
        distance, doubt = distances[k] + unseen, trust.doubt[k]
        reach = min(reach, (distance + rarity) * doubt)
        is_familiar |= (distance < summary.gates.novel) & (doubt < FAMILIAR_DOUBT)
    return strict, reach, is_familiar


@subroutine
def as_score(remoteness: float, unit: float, n_samples: int) -> float:
    """Into [0, 1), so slowly that any two distances still differ."""
    score = 1 - 1 / (1 + math.log1p(remoteness / unit)) ** 2 if remoteness > 0 else 0.0
    return score * min(1.0, n_samples / MODEST_SAMPLES)
