"""What counts as normal: how much mass each cell and component has, and how far it may vouch for a sample."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from evostream.cluster.density import Components
from evostream.core.cells import Cells
from evostream.core.marginals import Marginals, PerFeature
from evostream.core.metric import Metric
from evostream.core.skew import Skew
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
    n_features = len(skew.width)
    # A cell that a migration left without a component counts with the first, as it is light.
    owner, k, ages = np.maximum(cells.component, 0), components.size, now + 1 - cells.arrival
    weights = np.bincount(owner, cells.weight, k) + 1e-300
    age = np.bincount(owner, cells.weight * ages, k) / weights
    scatter = np.bincount(owner, cells.arrival_scatter + cells.weight * (ages - age[owner]) ** 2, k)
    total = weights.sum()
    whole = (scatter + weights * (age - weights @ age / total) ** 2).sum() / total
    horizon = min(TRUSTED_SPAN, (np.sqrt(12 * whole) + 1) / 2)
    trust = np.minimum(1.0, (np.sqrt(12 * scatter / weights) + 1) / horizon) ** 2
    # Mass goes by the rate at which samples come, not by their total, so a lasting change is normal as soon
    # after a billion samples as after ten thousand.
    rate = weights / np.maximum(2 * age, horizon)
    rate /= rate.sum()
    if least_shares.any():
        shares = np.bincount(components.cluster + 1, rate, len(least_shares) + 1)[components.cluster + 1]
        rate *= np.maximum(1.0, np.append(least_shares, 0.0)[components.cluster] / np.maximum(shares, 1e-30))
    mass = rate * trust / (rate @ trust)
    # Outliers that are scattered all along make a component too, but a wide one.
    widths = matrices.diagonal(components.covariance).sum(axis=1) / len(metric.origin)
    cell_unit = float(np.exp(mass @ np.log(widths)))
    rarity = np.maximum(1.0, VOUCHING_SHARE / np.maximum(rate, 1e-30)) ** 2
    penalty = np.minimum(np.maximum(1.0, widths / cell_unit) * rarity / trust, NO_VOUCHING)
    penalty[components.cluster == NONE] = NO_VOUCHING

    cell_mass = cells.weight * (mass / weights)[owner]
    inverse = np.minimum(1 / components.deviations(metric), metric.inverse_scale / np.sqrt(cell_unit))
    usual = _moments(cells.in_user_units(n_features), cell_mass)
    tails = np.zeros((4, n_features))
    if skew.width.any():
        mean, inverse_deviation = _moments(cells.in_features(n_features), cell_mass)
        tails[0] = skew.to_user(mean)
        tails[1] = inverse_deviation * skew.slope(tails[0]) * (skew.width > 0)
        inside = np.minimum(np.maximum(skew.origin, marginals.low), marginals.high)
        is_outside = (skew.width > 0) & (inside != skew.origin)
        tails[2] = np.where(is_outside, inside, 0.0)
        tails[3] = is_outside / np.where(is_outside, skew.origin - inside, 1.0)
    sample_weight = float(total / components.weight.sum())
    found = Trust(mass, penalty, inverse, cell_unit, sample_weight, *usual, *tails)
    return found, cell_mass.astype(np.float32)


def _moments(cells: Cells, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    factor = mass / cells.weight
    held = cells.observed * factor[:, None]
    total, anchor = (
        held.sum(axis=0) + 1e-300,
        cells.mean[cells.observed.argmax(axis=0), np.arange(held.shape[1])],
    )
    # Centre first, so that a constant feature has exactly no variance.
    mean = anchor + (held * (cells.mean - anchor)).sum(axis=0) / total
    variance = (
        factor @ matrices.diagonal(cells.scatter) + (held * (cells.mean - mean) ** 2).sum(axis=0)
    ) / total
    return mean, 1 / np.sqrt(np.where(variance > 1e-280, variance, np.inf))
