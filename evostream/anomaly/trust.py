"""How far each component may vouch that samples near it are normal."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from evostream.anomaly.reach import NEAR_MASS, reach_of_cells
from evostream.cluster.fitted import Components
from evostream.core.cells import Cells, span_of
from evostream.core.metric import Cloud
from evostream.gaussian import matrices
from evostream.gaussian.pooling import pool
from evostream.packing import NONE, Axes

# A component is fully trusted once its samples span this many of the stream's, or half of all that
# the model remembers. Trust grows with the square of the span, so a burst a fifth as long has 4%.
TRUSTED_SPAN = 2500.0
# A cluster below this share of the stream cannot vouch for itself, however long it has been there.
VOUCHING_SHARE = 0.005
# Stands for no vouching at all, and keeps products with distances finite.
UTTER_DOUBT = 1e100
# The anomalies that a model has learned lie in the most remote fifth of it, where they would vouch for each
# other. Mass there falls with this power of its own remoteness.
FRINGE_SHARE, FRINGE_FALLOFF = 0.2, 3


class Trust(NamedTuple):
    mass: Annotated[np.ndarray, Axes("components")]  # each one's share of what counts as normal
    doubt: Annotated[np.ndarray, Axes("components")]  # the factor on distances from it alone
    cell_unit: float  # the typical component's variance in the metric, which scales distances to cells
    sample_weight: float  # that of a usual sample


def weigh(
    components: Components, cells: Cells, cloud: Cloud, least_shares: np.ndarray, n_samples: int
) -> tuple[Trust, np.ndarray]:
    """The trust in the components of the cells, and each cell's share of the normal mass.

    `least_shares` are those of the stream that the clusters count as having, even while away.
    """
    arrivals = (
        cloud.weights,
        cells.arrival[:, None],
        (cells.arrival_scatter * cloud.weights / cells.weight)[:, None, None],
    )
    weights, arrival, scatter = pool(*arrivals, cells.component, components.size)
    total, _, total_scatter = pool(*arrivals, np.zeros(cells.size, np.int64), 1)
    horizon = min(TRUSTED_SPAN, span_of(total_scatter.ravel(), total)[0] / 2)
    trust = np.minimum(1.0, span_of(scatter.ravel(), weights) / horizon) ** 2
    # Mass goes by the rate at which samples come, not by their total, so a lasting change is normal as soon
    # after a billion samples as after ten thousand.
    rate = weights / np.maximum(2 * (n_samples + 1 - arrival.ravel()), horizon)
    shares = np.bincount(components.cluster + 1, rate / rate.sum(), len(least_shares) + 1)[
        components.cluster + 1
    ]
    raised = rate * np.maximum(
        1.0, np.append(least_shares, 0.0)[components.cluster] / np.maximum(shares, 1e-30)
    )
    mass = raised * trust / (rate @ trust)
    # Outliers that are scattered all along make a component too, but a wide one.
    widths = matrices.diagonal(components.covariance).mean(axis=1)
    cell_unit = float(np.exp(mass @ np.log(widths) / mass.sum()))
    rarity = np.maximum(1.0, VOUCHING_SHARE * rate.sum() / np.maximum(raised, 1e-30 * rate.sum())) ** 2
    doubt = np.minimum(np.maximum(1.0, widths / cell_unit) * rarity / trust, UTTER_DOUBT)
    doubt[components.cluster == NONE] = UTTER_DOUBT
    cell_mass = _without_fringe(
        cloud.weights * (mass / weights)[cells.component], cloud.places, cells.cluster
    )
    return Trust(
        np.bincount(cells.component, cell_mass, components.size),
        doubt,
        cell_unit,
        float(cells.weight.sum() / cloud.weights.sum()),
    ), cell_mass.astype(np.float32)


def _without_fringe(mass: np.ndarray, places: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The cells' mass, less that of the remote ones. A large cluster keeps its total, however wide it is."""
    # The 1 stands for the cells' own width, and keeps every distance above 0.
    lengths, ones = (places**2).sum(axis=1), np.ones(len(mass))
    distances = np.column_stack([places, lengths + 1, ones]) @ np.vstack([-2 * places.T, ones, lengths])
    distances = distances.astype(np.float32).clip(1, None)
    remoteness = np.empty(len(mass))
    reach_of_cells(distances, mass.astype(np.float32), remoteness)
    order = remoteness.argsort(kind="stable")
    edge = remoteness[order[np.searchsorted(mass[order].cumsum(), (1 - FRINGE_SHARE) * mass.sum())]]
    kept = mass * np.maximum(np.minimum(1.0, edge / remoteness) ** FRINGE_FALLOFF, 1e-30)
    before, after = (np.bincount(clusters - NONE, values)[clusters - NONE] for values in (mass, kept))
    is_large = (before >= NEAR_MASS) & (clusters != NONE)
    kept[is_large] *= before[is_large] / after[is_large]
    return kept * mass.sum() / kept.sum()
