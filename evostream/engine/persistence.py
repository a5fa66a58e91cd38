"""How far each component may vouch that samples near it are normal."""

from __future__ import annotations

import numpy as np

from evostream.engine.cells import Cells

# A component is fully trusted once its samples span this many of the stream's, or half of all that
# the model remembers. Trust grows with the square of the span, so a burst a fifth as long has 4%.
TRUSTED_SPAN = 2500.0
# A cluster below this share of the stream cannot vouch for itself, however long it has been there.
VOUCHING_SHARE = 0.005
# Stands for no vouching at all, and keeps products with distances finite.
UTTER_DOUBT = 1e100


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
