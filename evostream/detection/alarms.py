"""From the record of how remote samples have been, to the remoteness that earns an alarm."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import chdtri

from evostream.detection.record import FAMILIAR, MIXTURE, Record, bin_edges

# No alarm is raised before this many samples.
WARM_UP = 200
# Quantiles with fewer scores than this above them are too uncertain, and come from the tail's slope.
FEWEST_EXCEEDANCES = 10
TAIL_SCORES = 40
# With no record to go by, the threshold is this many times what Gaussian samples would need.
UNCALIBRATED_MARGIN = 3.0
# Scores beyond a level are outliers, not tail, if there are this many times more of them than the
# tail up to that level leads one to expect, and they are at most that share of the stream.
EXCESS, MOST_OUTLIERS = 6.0, 0.25
# The level is at least this far past that of a novel sample. Nearer in, skew alone can look like a gap.
GROSS_MARGIN = 30.0


def threshold(record: Record, density: int, rate: float, d: int, novel_gate: float) -> float:
    """The remoteness that this share of the samples exceed, gross outliers aside."""
    if record.settled_at < WARM_UP:
        return math.inf
    counts, edges = record.settled[density].astype(float), bin_edges(d)
    if counts.sum() < TAIL_SCORES:
        return UNCALIBRATED_MARGIN * float(chdtri(d, rate))
    above, familiar = _above(counts), _above(record.settled[FAMILIAR] * (density == MIXTURE))
    above = np.maximum(above - _outliers(above, familiar, edges, novel_gate + GROSS_MARGIN), 0.0)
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


def _outliers(above: np.ndarray, familiar: np.ndarray, edges: np.ndarray, gross: float) -> float:
    """How many scores lie apart from the tail of the rest, at `gross` remoteness or more.

    The log of a clean score has a tail that falls at least exponentially, even for heavy-tailed data.
    So two neighbouring stretches of it bound what may lie beyond them.
    """
    median = _level(above, edges, above[0] / 2)
    levels = edges[(edges > median) & (edges >= math.log(gross)) & (above > 0)]
    if not len(levels):
        return 0.0
    # Long stretches hold more scores, and short ones see a tail that steepens.
    stretch = (levels - median) / np.array([[2], [3]])
    first, second, beyond = (np.interp(levels - back * stretch, edges, above) for back in (2, 1, 0))
    lower, upper = first - second, second - beyond
    ratio = np.minimum((upper + 1) / (lower + 1), 0.99)
    expected = ((upper + 1) * ratio / (1 - ratio)).min(axis=0)
    beyond = beyond[0] - np.interp(levels, edges, familiar)
    is_apart = (beyond > EXCESS * expected + 3) & (beyond < MOST_OUTLIERS * above[0])
    if not is_apart.any():
        return 0.0
    at = is_apart.argmax()
    return float(beyond[at])
