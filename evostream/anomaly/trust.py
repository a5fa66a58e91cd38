"""What counts as normal: how much mass each cell and component has, and how far it may vouch for a sample."""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

import numpy as np

from evostream.cluster.density import Components
from evostream.compiling import allocating_kernel, kernel
from evostream.core.cells import Cells
from evostream.core.marginals import Marginals, PerFeature
from evostream.core.metric import Metric
from evostream.core.skew import Skew, to_user
from evostream.gaussian import matrices
from evostream.packing import NONE, Axes

# A component is fully trusted once its samples span this many of the stream's, or half of all that
# the model remembers. Trust grows with the square of the span, so a burst a fifth as long has 4%.
TRUSTED_SPAN = 2500.0
# A cluster below this share of the stream cannot vouch for itself, however long it has been there.
VOUCHING_SHARE = 0.005
# Stands for no vouching at all, and keeps products with distances finite.
NO_VOUCHING = 1e100

PerComponent = Annotated[np.ndarray, Axes("components")]


class Trust(NamedTuple):
    mass: PerComponent  # each one's share of what counts as normal
    penalty: PerComponent  # the factor on distances from it alone
    inverse_deviation: Annotated[np.ndarray, Axes("components", "d")]  # at most that of a typical one
    cell_unit: float  # the typical component's variance in the metric, which scales distances to cells
    sample_weight: float  # that of a usual sample
    # Of all the normal mass, in the user's units. The latter is 0 for a constant feature.
    raw_mean: PerFeature
    raw_inverse_deviation: PerFeature
    # The middle of the mass on a skewed feature's scale, and the reciprocal of the deviation that it would
    # have if that scale were as straight everywhere as it is there. Both are in the user's units.
    middle: PerFeature
    inverse_spread: PerFeature
    # The outermost value on its short side, and the reciprocal of the way from there to its curve's origin.
    edge: PerFeature
    inverse_margin: PerFeature


def weigh(
    components: Components,
    cells: Cells,
    metric: Metric,
    marginals: Marginals,
    skew: Skew,
    least_shares: np.ndarray,
    now: int,
) -> tuple[Trust, np.ndarray]:
    """The trust in the components of the cells, and each cell's share of the normal mass.

    `least_shares` are those of the stream that the clusters count as having, even while away.
    """
    n_features, widths = len(skew.width), matrices.diagonal(components.covariance).mean(axis=1)
    members = cells.weight, cells.arrival, cells.arrival_scatter, cells.component
    mass, penalty, cell_mass, cell_unit = _masses(*members, components.cluster, widths, least_shares, now)
    inverse = np.minimum(1 / components.deviations(metric), metric.inverse_scale / math.sqrt(cell_unit))
    usual, tails = _spread(cells.in_user_units(n_features), cell_mass), np.zeros((4, n_features))
    if skew.width.any():
        _tails(
            *_spread(cells.in_features(n_features), cell_mass), *skew, marginals.low, marginals.high, tails
        )
    sample_weight = float(cells.weight.sum() / components.weight.sum())
    found = Trust(mass, penalty, inverse, cell_unit, sample_weight, *usual, *tails)
    return found, cell_mass.astype(np.float32)


@allocating_kernel
def _masses(
    weights: np.ndarray,
    arrivals: np.ndarray,
    arrival_scatters: np.ndarray,
    owners: np.ndarray,
    clusters: np.ndarray,
    widths: np.ndarray,
    least_shares: np.ndarray,
    now: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The components' masses and penalties, the cells' masses, and the typical component's width."""
    c, k = len(weights), len(widths)
    totals, ages, scatters = np.zeros(k + 1), np.zeros(k + 1), np.zeros(k + 1)  # the last is of them all
    for cell in range(c):
        # A cell that a migration left without a component counts with the first, as it is light.
        for part in (max(owners[cell], 0), k):
            delay, before = now + 1 - arrivals[cell] - ages[part], totals[part]
            totals[part] += weights[cell]
            ages[part] += delay * weights[cell] / totals[part]
            scatters[part] += arrival_scatters[cell] + before * (weights[cell] / totals[part]) * delay**2
    horizon = min(TRUSTED_SPAN, (math.sqrt(12 * scatters[k] / totals[k]) + 1) / 2)
    rates, trusts, masses, shares = np.empty(k), np.empty(k), np.empty(k), np.zeros(len(least_shares) + 1)
    all_rates = trusted = log_width = clustered = 0.0
    for part in range(k):
        totals[part] += 1e-300
        trusts[part] = min(1.0, (math.sqrt(12 * scatters[part] / totals[part]) + 1) / horizon) ** 2
        # Mass goes by the rate at which samples come, not by their total, so a lasting change is normal as
        # soon after a billion samples as after ten thousand.
        rates[part] = totals[part] / max(2 * ages[part], horizon)
        shares[clusters[part]] += rates[part]
    for part in range(k):
        all_rates += rates[part]
    for part in range(k):
        least = 0.0 if clusters[part] == NONE else least_shares[clusters[part]]
        rates[part] *= max(1 / all_rates, least / max(shares[clusters[part]], 1e-30 * all_rates))
    # Sums have loops of their own. Beside a store, their order would depend on where the arrays lie.
    for part in range(k):
        trusted += rates[part] * trusts[part]
        counted = (
            rates[part] * trusts[part] * (1.0 if clusters[part] != NONE else 1e-9)
        )  # a background sets no standard
        log_width, clustered = log_width + counted * math.log(widths[part]), clustered + counted
    penalties, cell_masses, unit = np.empty(k), np.empty(c), math.exp(log_width / clustered)
    for part in range(k):
        masses[part] = rates[part] * trusts[part] / trusted
        rarity = max(1.0, VOUCHING_SHARE / max(rates[part], 1e-30)) ** 2
        # Outliers that are scattered all along make a component too, but a wide one.
        penalty = max(1.0, widths[part] / unit) * rarity / trusts[part]
        penalties[part] = NO_VOUCHING if clusters[part] == NONE else min(penalty, NO_VOUCHING)
    for cell in range(c):
        cell_masses[cell] = weights[cell] / totals[max(owners[cell], 0)] * masses[max(owners[cell], 0)]
    return masses, penalties, cell_masses, unit


def _spread(cells: Cells, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and reciprocal deviation, where the cells count by those masses."""
    moments = cells.observed, cells.mean, matrices.diagonal(cells.scatter)
    return _pooled(mass / cells.weight, *(np.array(values, order="C") for values in moments))


@allocating_kernel
def _pooled(
    factors: np.ndarray, observed: np.ndarray, means: np.ndarray, scatters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    d = means.shape[1]
    total, mean, spread = np.zeros(d), np.zeros(d), np.zeros(d)
    for cell in range(len(factors)):
        for j in range(d):
            added, gap = factors[cell] * observed[cell, j], means[cell, j] - mean[j]
            share = added / (total[j] + added) if added > 0 else 0.0
            spread[j] += factors[cell] * scatters[cell, j] + total[j] * share * gap * gap
            total[j], mean[j] = total[j] + added, mean[j] + share * gap
    for j in range(d):
        spread[j] = math.sqrt(total[j] / spread[j]) if spread[j] > 1e-280 * total[j] > 0 else 0.0
    return mean, spread


@kernel
def _tails(
    mean: np.ndarray,
    inverse_deviation: np.ndarray,
    origin: np.ndarray,
    width: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    tails: np.ndarray,
) -> None:
    """Fill the last four fields of `Trust` for the skewed features, from their working moments."""
    for j in range(len(mean)):
        tails[0, j], inside = to_user(mean[j], origin[j], width[j]), min(max(origin[j], low[j]), high[j])
        if width[j]:
            tails[1, j] = inverse_deviation[j] / math.hypot(tails[0, j] - origin[j], width[j])
        if width[j] and inside != origin[j]:
            tails[2, j], tails[3, j] = inside, 1 / (origin[j] - inside)
