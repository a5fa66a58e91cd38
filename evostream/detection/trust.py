"""How far each component may vouch that samples near it are normal."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from evostream.detection.reach import NEAR_MASS, reach_of_cells
from evostream.gaussian import matrices
from evostream.packing import NONE, Axes
from evostream.structure.regrouping import Structure
from evostream.summary.cells import Cells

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


def weigh(found: Structure, n_samples: int) -> tuple[Trust, np.ndarray]:
    """The trust in the components, and each cell's share of the normal mass."""
    parts, mixture = found.parts, found.mixture
    widths = matrices.diagonal(mixture.covariances).mean(axis=1)
    memory_span = float(parts.total().span[0])
    mass, doubt = _weigh_components(parts, widths, found.cluster_of != NONE, memory_span, n_samples)
    cell_mass = found.cloud.weights * (mass / parts.weight)[mixture.groups]
    cell_mass = _without_fringe(cell_mass, found.cloud.places, found.cell_clusters)
    cell_unit = float(np.exp(mass @ np.log(widths)))
    return Trust(np.bincount(mixture.groups, cell_mass, mixture.size), doubt, cell_unit), cell_mass.astype(
        np.float32
    )


def _weigh_components(
    parts: Cells, widths: np.ndarray, is_clustered: np.ndarray, memory_span: float, now: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each component's share of the normal mass, and the doubt that multiplies distances from it alone.

    Mass goes by the rate at which samples come, not by their total, so a lasting change is normal as
    soon after a billion samples as after ten thousand.
    """
    horizon = min(TRUSTED_SPAN, memory_span / 2)
    trust = np.minimum(1.0, parts.span / horizon) ** 2
    rate = parts.weight / np.maximum(2 * (now + 1 - parts.arrival), horizon)
    mass = rate * trust / (rate @ trust)
    # Outliers that are scattered all along make a component too, but a wide one.
    width = np.maximum(1.0, widths / np.exp(mass @ np.log(widths)))
    rarity = np.maximum(1.0, VOUCHING_SHARE * rate.sum() / np.maximum(rate, 1e-30 * rate.sum())) ** 2
    return mass, np.where(is_clustered, np.minimum(width * rarity / trust, UTTER_DOUBT), UTTER_DOUBT)


def _without_fringe(mass: np.ndarray, places: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The cells' mass, less that of the remote ones. A large cluster keeps its total, however wide it is."""
    # The 1 stands for the cells' own width, and keeps every distance above 0.
    lengths, ones = (places**2).sum(axis=1), np.ones(len(mass))
    distances = np.column_stack([places, lengths + 1, ones]) @ np.vstack([-2 * places.T, ones, lengths])
    distances = distances.astype(np.float32).clip(1, None)
    remoteness = np.empty(len(mass))
    reach_of_cells(distances, mass.astype(np.float32), remoteness)
    order = remoteness.argsort(kind="stable")
    edge = remoteness[order[np.searchsorted(mass[order].cumsum(), 1 - FRINGE_SHARE)]]
    kept = mass * np.maximum(np.minimum(1.0, edge / remoteness) ** FRINGE_FALLOFF, 1e-30)
    before, after = (np.bincount(clusters - NONE, values)[clusters - NONE] for values in (mass, kept))
    is_large = (before >= NEAR_MASS) & (clusters != NONE)
    kept[is_large] *= before[is_large] / after[is_large]
    return kept / kept.sum()
