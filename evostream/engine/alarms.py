"""From the record of how remote samples have been, to the remoteness that earns an alarm."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from evostream.engine.kernels.scoring import bin_edges
from evostream.engine.kernels.state import FAMILIAR, MIXTURE, State

# No alarm is raised before this many samples.
WARM_UP = 200
# The record fades as the stream grows, since early scores came from a cruder model, and by e over this
# many samples at the least, so that it keeps up with a stream that changes.
RECORD_SAMPLES = 100_000
# Recent scores join the record when the stream has grown by this share, within those bounds. So a threshold
# that a pass has made too low corrects itself before it has cost many alarms.
SETTLING_SHARE, SETTLING_SAMPLES = 0.04, (64, 4096)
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


class Rule(NamedTuple):
    """Alarms go by density if there is a bound on it, and else by the false alarm rate."""

    rate: float
    log_epsilon: float | None


def settle(state: State) -> None:
    """Add the recent scores to the record. Thresholds change only then, wherever batches are cut."""
    now = max(state.n_samples, 1)
    kept = state.settled_at / now * math.exp((state.settled_at - now) / RECORD_SAMPLES)
    state.scores_settled[:] = kept * state.scores_settled + state.scores_recent
    state.scores_recent[:] = 0.0
    state.settled_at = state.n_samples
    state.settling_due = now + int(np.clip(SETTLING_SHARE * now, *SETTLING_SAMPLES))


def threshold(state: State, density: int, rate: float) -> float:
    """The remoteness that this share of the samples exceed, gross outliers aside."""
    if state.settled_at < WARM_UP:
        return math.inf
    counts, edges = state.scores_settled[density], bin_edges(state.d)
    if counts.sum() < TAIL_SCORES:
        return UNCALIBRATED_MARGIN * float(chdtri(state.d, rate))
    above, familiar = _above(counts), _above(state.scores_settled[FAMILIAR] * (density == MIXTURE))
    above = np.maximum(above - _outliers(above, familiar, edges, state.novel_gate + GROSS_MARGIN), 0.0)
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
