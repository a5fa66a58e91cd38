"""How remote a sample is, as a squared distance: about d for a usual one."""

from __future__ import annotations

import math

import numpy as np

from evostream.anomaly.reach import reach_over_cells, reach_over_components
from evostream.anomaly.trust import Trust
from evostream.cluster.density import Density
from evostream.compiling import subroutine
from evostream.core.metric import WIDE
from evostream.core.summary import Summary, chi_square
from evostream.gaussian.lanes import WIDTH
from evostream.packing import NONE

# The distance to one cell says nothing below this much for each coordinate, as rows scatter so.
CELL_WIDTH = 0.6
# With few features, that several are odd says little beyond the distances, and would only dull the alarms for
# a broken correlation. So this much is added to their sum and to what is usual for it, and far more below
# that many.
CHANCE_SURPRISE, FEW_FEATURES = 8.0, 8
# The mean of ln(1 + z²) for a standard normal z.
USUAL_SURPRISE = 0.533
# A skewed feature counts up to this squared distance in the user's units. Healthy tails reach any size.
LARGEST_TAIL = 100.0
# On its short side, the way from the outermost value seen to the origin of its curve counts as this many
# deviations. That origin is an estimate, and if it lies too far out, a tiny value would hardly show.
SHORT_TAIL = 20.0
# Members of a small cluster that has persisted are at most this much more remote than their distance from
# it: unusual, but less so than a lone sample ten deviations from everything. It grows past a few features.
RARITY = 49.0
# Past this logarithm a remoteness grows only as its own logarithm does, so that it never overflows.
LARGEST_EXPONENT = 30.0
# All is remote from a model of a few samples. Scores rise to their full size over this many, or a filter that
# keeps high scores from being learned would lock a new model.
MODEST_SAMPLES = 32


@subroutine
def reaches(summary: Summary, density: Density, trust: Trust) -> tuple[float, float]:
    """The squared distances to the nearest tenth of the cells' mass, and of the components'.

    A missing feature adds the 1 that is usual.
    """
    unseen = len(summary.point) - summary.n_observed
    by_cells = reach_over_cells(summary.distances, summary.cells.mass, summary.n_cells) / trust.cell_unit
    return by_cells + unseen, reach_over_components(density.distances, trust.mass) + unseen


@subroutine
def joint_ratio(
    summary: Summary, trust: Trust, by_cells: float, by_components: float, is_wide: bool
) -> float:
    """The product of the two reaches and the squared distance to the nearest cell, each over the usual d."""
    d, seen, cell = len(summary.point), summary.n_observed, summary.nearest
    alone = (
        summary.distances[cell] / trust.cell_unit + CELL_WIDTH / (WIDE if is_wide else 1) * seen + d - seen
    )
    # The nearest cell may speak for the sample only as far as it is trusted.
    owner, reach = summary.cells.component[cell], math.sqrt(by_cells * by_components)
    alone = max(alone, reach if owner == NONE else min(reach, alone * trust.penalty[owner] / WIDE))
    if is_wide:  # a tenth of such a stream is many topics, and about as far from every sample
        return (alone / d) ** 3
    return by_cells / d * (by_components / d) * (alone / d)


@subroutine
def surprise(x: np.ndarray, trust: Trust) -> tuple[float, float]:
    """Two views of the features alone, in the user's units. Each is about 1 for a usual sample.

    The first is the sum of ln(1 + z²), which grows with how many features are odd, so that none with a heavy
    tail decides alone. The second is for the farthest skewed feature, as its logarithm hides a huge value.
    """
    total, product, known, largest = 0.0, 1.0, 0, 0.0
    for j in range(len(x)):
        z = (x[j] - trust.raw_mean[j]) * trust.raw_inverse_deviation[j]
        tail = ((x[j] - trust.middle[j]) * trust.inverse_spread[j]) ** 2
        beyond = max((x[j] - trust.edge[j]) * trust.inverse_margin[j], 0.0) * SHORT_TAIL
        if z == z:
            product, known = product * (1 + min(z * z, 1e100)), known + (trust.raw_inverse_deviation[j] > 0)
            largest = max(largest, tail, beyond * beyond)
        if product > 1e200:
            total, product = total + math.log(product), 1.0
    chance = CHANCE_SURPRISE * (FEW_FEATURES / max(known, 1)) ** 2
    breadth = (total + math.log(product) + chance) / (USUAL_SURPRISE * known + chance)
    return breadth, 1 + 1 / (1 / largest + 1 / LARGEST_TAIL) / min(max(len(x), 1), WIDE)


@subroutine
def largest_square(point: np.ndarray, density: Density, trust: Trust) -> float:
    """Of any one coordinate's deviations from the best component."""
    k, largest = density.best, 0.0
    for j in range(len(point) if k != NONE else 0):
        z = (point[j] - density.mean[k // WIDTH, j, k % WIDTH]) * trust.inverse_deviation[k, j]
        largest = z * z if z * z > largest else largest
    return largest


@subroutine
def combined(ratio: float, breadth: float, largest: float, n_features: int, d: int) -> float:
    """The remoteness. With a `breadth` of 1 it is d times the cube root of the `ratio`.

    One odd feature among many hardly shows in those, so it is at least what a sample gets that is as unlikely
    as the `largest` square among so many. As `breadth` rises with the distances, that is a power of 1.5 of
    χ².
    """
    exponent = math.log1p(min(ratio, 1e300)) * breadth
    exponent = math.log(math.expm1(exponent) + 1e-300) / 3 if exponent < LARGEST_EXPONENT else exponent / 3
    if exponent > LARGEST_EXPONENT:
        exponent = LARGEST_EXPONENT * (1 + math.log(exponent / LARGEST_EXPONENT))
    excess = min(largest - 2 * math.log(2 * n_features), 1e30)
    alone = min(d * (chi_square(math.sqrt(excess), d) / d) ** 1.5, excess + 3 * d) if excess > 0 else 0.0
    return max(d * math.exp(exponent), alone)


@subroutine
def vouched(remoteness: float, summary: Summary, density: Density, trust: Trust) -> tuple[float, float, bool]:
    """The remoteness for ranking and for alarms, and whether the sample is familiar.

    A trusted component that explains the sample holds both down. With many features it holds the latter down
    further: a rare cluster then ranks high, but does not set the threshold for all else.
    """
    d, ranked, judged, is_familiar = len(summary.point), remoteness, remoteness, False
    # It nears its bound slowly, so that of two small clusters the farther still ranks higher.
    growth = max(1.0, d / FEW_FEATURES)
    for_rank = 1 / (1 / (RARITY * growth**3) + 1 / remoteness)
    for_alarm = 1 / (1 / (RARITY * growth) + 1 / remoteness)
    for k in range(len(density.distances)):
        distance, penalty = density.distances[k] + d - summary.n_observed, trust.penalty[k]
        is_familiar |= (distance < summary.gates.novel) & (penalty < WIDE)
        if distance < summary.gates.stray:
            ranked = min(ranked, (distance + for_rank) * penalty)
            judged = min(judged, (distance + for_alarm) * penalty)
    return ranked, judged, is_familiar


@subroutine
def as_score(remoteness: float, unit: float, n_samples: int) -> float:
    """Into [0, 1), so slowly that any two distances still differ."""
    score = 1 - 1 / (1 + math.log1p(remoteness / unit)) ** 2 if remoteness > 0 else 0.0
    return score * min(1.0, n_samples / MODEST_SAMPLES)
