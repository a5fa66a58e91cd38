"""How far each component may vouch that samples near it are normal."""

from __future__ import annotations

import numpy as np

from evostream.engine.cells import Cells
from evostream.engine.kernels.scoring import NEAR_MASS, reach_of_cells
from evostream.engine.kernels.state import NONE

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


def weigh_components(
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


def without_fringe(mass: np.ndarray, places: np.ndarray, clusters: np.ndarray) -> np.ndarray:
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
