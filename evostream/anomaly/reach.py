"""How far a sample must reach to take in a share of the stream."""

from __future__ import annotations

import numpy as np

from evostream.binding import bits, from_bits
from evostream.compiling import subroutine

# A sample is as remote as the nearest tenth of the stream is from it. A smaller clump cannot vouch for
# its own members.
NEAR_MASS = 0.1
# Halvings of the search for the radius that holds NEAR_MASS. The mean distance is at its maximum at
# that radius, so an error in it hardly shows.
RADIUS_STEPS = 10
_FARTHEST_KEY = int(np.finfo(float).max.view(np.int64))


@subroutine
def reach_over_components(distance: np.ndarray, mass: np.ndarray) -> float:
    """The mean distance to the nearest NEAR_MASS of the mass of the components."""
    # The bits of positive doubles keep their order, and extremes of those vectorise. Each halving of the
    # range also draws it in to the nearest distances, so that a few leave only the radius.
    keys, low, high = distance.view(np.int64), _FARTHEST_KEY, 0
    for k in range(len(mass)):
        low, high = min(low, keys[k]), max(high, keys[k])
    while low < high:
        middle, within, below, above = low + (high - low) // 2, 0.0, 0, _FARTHEST_KEY
        for k in range(len(mass)):
            is_near = keys[k] <= middle
            within += mass[k] * is_near
            below, above = max(below, keys[k] * is_near), min(above, _FARTHEST_KEY if is_near else keys[k])
        low, high = (above, high) if within < NEAR_MASS else (low, below)
    total, wanted = 0.0, NEAR_MASS
    for k in range(len(mass)):
        held = mass[k] * (keys[k] < high)
        total, wanted = total + held * distance[k], wanted - held
    return (total + wanted * np.int64(high).view(np.float64)) / NEAR_MASS


@subroutine
def reach_over_cells(distance: np.ndarray, mass: np.ndarray, c: int) -> float:
    """The same for the first c cells, which are too many to take in order.

    For any radius r it is at least r − Σ mass (r − distance)₊ / NEAR_MASS, and equal at the right one.
    """
    low, high = np.int32(0x7FFFFFFF), np.int32(0)
    for cell in range(c):
        low, high = min(low, bits(distance[cell])), max(high, bits(distance[cell]))
    for _ in range(RADIUS_STEPS):
        middle = np.int32(low + (high - low) // 2)
        radius, within = from_bits(middle), np.float32(0)
        for cell in range(c):
            held = mass[cell]
            within += held if distance[cell] <= radius else np.float32(0)
        low, high = (middle, high) if within < NEAR_MASS else (low, middle)
    radius, short = from_bits(low), np.float32(0)
    for cell in range(c):
        short += mass[cell] * max(radius - distance[cell], np.float32(0))
    return max(0.0, radius - short / NEAR_MASS)
