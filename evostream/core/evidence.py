"""How much evidence the cells' weights are.

A pass reads weight as a number of independent samples. But where every reading comes ten times, or with
a weight of ten, each would pass for a tight cluster of its own.
"""

from __future__ import annotations

import numpy as np

from evostream.core.cells import Cells

# This share of the cells may be values that truly recur, such as a sensor's zero, and stay clusters.
RECURRING_SHARE = 0.05
# A stream of only a few values has them as its clusters. So each of c values may count as up to (this / c)²
# samples: many for a handful, and one once there are this many.
FEW_VALUES = 24


def as_evidence(cells: Cells) -> Cells:
    """The cells, with the weight that usually comes with a distinct value counted as one sample."""
    copies = cells.copies
    if np.abs(copies - 1).max() < 1e-6:
        return cells
    most = np.sort(copies)[int((1 - RECURRING_SHARE) * (cells.size - 1))]
    capped, distinct = np.minimum(copies, most), cells.weight / copies
    unit = distinct @ capped**2 / (distinct @ capped)
    unit = min(unit, max(1.0, unit * (cells.size / FEW_VALUES) ** 2))
    scaled = cells.decayed(1 / unit)
    return scaled._replace(repeats=scaled.repeats / unit)
