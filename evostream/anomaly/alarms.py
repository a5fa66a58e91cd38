"""From the record of how remote samples have been, to the remoteness that earns an alarm."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import chdtri

from evostream.anomaly.record import FAMILIAR, MIXTURE, Record, bin_edges
from evostream.core.summary import gates_for

# No alarm is raised before this many samples.
WARM_UP = 200
# Quantiles with fewer scores than this above them are too uncertain, and come from the tail's slope.
FEWEST_EXCEEDANCES = 10
TAIL_SCORES = 40
# With no record to go by, the threshold is this many times what Gaussian samples would need.
UNCALIBRATED_MARGIN = 3.0
# Scores are gross outliers, not tail, if they lie beyond a gap of this factor in remoteness that holds under
# that share as many, and are at most that share of the stream.
GAP_FACTOR, GAP_SHARE, MOST_OUTLIERS = 2.5, 0.1, 0.25
# Fewer than this leave gaps by chance.
FEWEST_OUTLIERS = 3
# The gap ends at least this far past the remoteness of a novel sample. Nearer in, skew alone can look like
# one.
GROSS_MARGIN = 30.0
# Where not even this share of the rest is as remote as a usual sample, they are all one value, as in sparse
# counts. That has no width to measure a gap by.
SPREAD_SHARE = 0.05


def threshold(record: Record, density: int, rate: float, contamination: float | None, d: int) -> float:
    """The remoteness that the faulty samples exceed, and this share of the others.

    `contamination` is the share that is known to be faulty. Gross outliers are so in any case.
    """
    if record.settled_at < WARM_UP:
        return math.inf
    counts, edges = record.settled[density].astype(float), bin_edges(d)
    if counts.sum() < TAIL_SCORES:
        return UNCALIBRATED_MARGIN * float(chdtri(d, rate))
    above, familiar = _above(counts), _above(record.settled[FAMILIAR] * (density == MIXTURE))
    faulty = max(_outliers(above, familiar, edges, d), (contamination or 0.0) * above[0])
    above = np.maximum(above - faulty, 0.0)
    wanted = rate * above[0]
    if wanted >= FEWEST_EXCEEDANCES:
        return math.exp(_level(above, edges, wanted))
    # Past the scores at hand the tail is taken to be a power law, whose slope is Hill's estimate.
    start = _level(above, edges, min(TAIL_SCORES, above[0] / 4))
    beyond = np.maximum(np.minimum(edges[1:], 700.0) - start, 0.0)
    counts = -np.diff(above) * (beyond > 0)
    slope = counts @ beyond / max(counts.sum(), 1.0)
    anchor = min(FEWEST_EXCEEDANCES, above[0] / 4)
    return math.exp(min(_level(above, edges, anchor) + slope * math.log(anchor / wanted), 700.0))


def _above(counts: np.ndarray) -> np.ndarray:
    """How many scores are above each edge of the bins."""
    return np.append(counts[::-1].cumsum()[::-1], 0.0)


def _level(above: np.ndarray, edges: np.ndarray, count: float) -> float:
    """The log remoteness with that many scores above it: the top of a bin, so that ties stay below."""
    return float(min(edges[np.searchsorted(-above, -count)], 700.0))


def _outliers(above: np.ndarray, familiar: np.ndarray, edges: np.ndarray, d: int) -> float:
    """How many scores lie apart from all the rest. They do not count if most are familiar."""
    in_gap = np.interp(edges - math.log(GAP_FACTOR), edges, above) - above
    is_apart = (edges >= math.log(gates_for(d).novel + GROSS_MARGIN)) & (
        in_gap < GAP_SHARE * (above - FEWEST_OUTLIERS)
    )
    is_apart &= (above < MOST_OUTLIERS * above[0]) & (familiar <= above / 2)
    found = float(above[is_apart].max(initial=0.0))
    return found if np.interp(math.log(d), edges, above) - found > SPREAD_SHARE * above[0] else 0.0
