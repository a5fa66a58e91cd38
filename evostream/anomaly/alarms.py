"""From the histograms of how remote samples have been, to the remoteness that earns an alarm."""

from __future__ import annotations

import math

from evostream.anomaly.histograms import (
    BINS,
    FAMILIAR,
    MIXTURE,
    MOST_FAULTS,
    ScoreHistograms,
    bin_of,
    lower_edge,
)
from evostream.compiling import kernel, subroutine
from evostream.core.summary import STRAY_DEVIATIONS, chi_square

# No alarm is raised before this many samples.
WARM_UP = 192
# Quantiles with fewer scores than this above them are too uncertain, and come from the slope of a tail of
# that many. Only the third share of the scores can be tail, as the rest fall off far more slowly.
FEWEST_EXCEEDANCES, TAIL_SCORES, TAIL_SHARE = 10, 40, 0.05
# Scores are gross outliers, not tail, if they are as remote as strays, and lie beyond a gap of this factor in
# remoteness that holds under that share as many.
GAP_FACTOR, GAP_SHARE = 2.5, 0.1
# Fewer than this leave gaps by chance.
FEWEST_OUTLIERS = 3


@kernel
def threshold(histograms: ScoreHistograms, density: int, rate: float, contamination: float, d: int) -> float:
    """The remoteness that the faulty samples exceed, and this share of the others.

    `contamination` is the share that is known to be faulty. Gross outliers are so in any case.
    """
    counts, above, total = histograms.settled[density], histograms.above, 0.0
    for slot in range(BINS - 1, -1, -1):
        above[slot] = total = total + counts[slot]
    if histograms.settled_at < WARM_UP:
        return math.inf
    if total < TAIL_SCORES:
        return GAP_FACTOR * chi_square(math.sqrt(-2 * math.log(rate)), d)
    faulty = max(_gross_outliers(histograms, density, d), contamination * total)
    wanted, most = rate * (total - faulty), (total - faulty) * TAIL_SHARE
    anchor, tail = max(wanted, min(FEWEST_EXCEEDANCES, most)), min(TAIL_SCORES, most)
    # A level is the top of a bin, so that ties stay below it.
    at = start = BINS
    while at > 0 and above[at - 1] <= faulty + anchor:
        at -= 1
    while start > 0 and above[start - 1] <= faulty + tail:
        start -= 1
    # Past the scores at hand the tail is taken to be a power law, whose slope is Hill's estimate.
    excess = n_tail = 0.0
    for slot in range(start, BINS if wanted < anchor else 0):
        count = min(counts[slot], above[slot] - faulty)
        if count > 0:
            excess, n_tail = excess + count * (lower_edge(slot + 1, d) - lower_edge(start, d)), n_tail + count
    return math.exp(min(lower_edge(at, d) + excess / max(n_tail, 1.0) * math.log(anchor / wanted), 700.0))


@subroutine
def _gross_outliers(histograms: ScoreHistograms, density: int, d: int) -> float:
    """How many scores lie apart from all the rest. They do not count if most are familiar."""
    above, familiar, found = histograms.above, 0.0, 0.0
    for slot in range(BINS - 1, bin_of(math.log(chi_square(STRAY_DEVIATIONS, d)), d), -1):
        familiar += histograms.settled[FAMILIAR, slot] if density == MIXTURE else 0.0
        if histograms.settled[density, slot] > 0 and 2 * familiar <= above[slot] < MOST_FAULTS * above[0]:
            in_gap = above[bin_of(lower_edge(slot, d) - math.log(GAP_FACTOR), d)] - above[slot]
            found = above[slot] if in_gap < GAP_SHARE * (above[slot] - FEWEST_OUTLIERS) else found
    # Where hardly any of the rest is as remote as a usual sample, they are all one value, as in sparse
    # counts. That has no width to measure a gap by.
    return found if above[bin_of(math.log(d / GAP_FACTOR), d)] - found > GAP_SHARE / 2 * above[0] else 0.0
