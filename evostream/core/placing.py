"""Finding the cell for `summary.point`, and adding the sample to it."""

from __future__ import annotations

import math

import numpy as np

from evostream.binding import bits
from evostream.compiling import subroutine
from evostream.core.metric import FARTHEST_COORDINATE
from evostream.core.summary import Summary
from evostream.gaussian.pooling import absorb

# The low bits of a distance give way to the cell's index, so that one minimum finds both. They hold
# any index below MAX_CELLS, and leave three digits of the distance.
INDEX_MASK = 0xFFF
# Until this share of the cells is in use, each new value gets a cell: detail costs nothing yet.
FREELY_FILLED = 0.75
# A sample this near a cell repeats it, but for rounding.
REPEAT_DISTANCE = 1e-9
# The squared distance from the middle of a uniform cell to its edge, as its variance is 1.
HALF_CELL = 3.0


@subroutine
def whiten_gap(summary: Summary) -> None:
    """Set `whitened` to `gap` in the cells' metric."""
    gap, whitener, whitened = summary.gap, summary.metric.whitener, summary.whitened
    d = len(gap)
    if len(whitener) < d:
        for j in range(d):
            whitened[j] = min(max(whitener[0, j] * gap[j], -FARTHEST_COORDINATE), FARTHEST_COORDINATE)
        return
    for row in range(d):
        total = 0.0
        for j in range(d):
            total += whitener[row, j] * gap[j]
        whitened[row] = min(max(total, -FARTHEST_COORDINATE), FARTHEST_COORDINATE)


@subroutine
def measure_cells(summary: Summary) -> None:
    """Set `distances`, which are squared, `nearest` and, if the sample is whole, `whitened`."""
    x, c, distance, penalty = summary.point, summary.n_cells, summary.distances, summary.width_penalty
    d = len(x)
    if summary.n_observed < d:
        # The metric's diagonal alone, over the features that the sample has.
        mean, inverse_scale = summary.cells.mean, summary.metric.inverse_scale
        for cell in range(c):
            total = 0.0
            for j in range(d):
                e = (x[j] - mean[cell, j]) * inverse_scale[j]
                total += e * e if e == e else 0.0
            distance[cell] = min(total, FARTHEST_COORDINATE**2) + penalty[cell]
    else:
        gap, origin, z, means = summary.gap, summary.metric.origin, summary.whitened, summary.whitened_means
        for j in range(d):
            gap[j] = x[j] - origin[j]
        whiten_gap(summary)
        for cell in range(c):
            distance[cell] = penalty[cell]
        # Several features a sweep, as writing the distances back is what costs most.
        for j in range(0, d - 3, 4):
            z0, z1, z2, z3 = z[j], z[j + 1], z[j + 2], z[j + 3]
            for cell in range(c):
                e0, e1 = means[j, cell] - z0, means[j + 1, cell] - z1
                e2, e3 = means[j + 2, cell] - z2, means[j + 3, cell] - z3
                distance[cell] += e0 * e0 + e1 * e1 + e2 * e2 + e3 * e3
        for j in range(d - d % 4, d):
            z0 = z[j]
            for cell in range(c):
                e0 = means[j, cell] - z0
                distance[cell] += e0 * e0
    least = np.int32(0x7FFFFFFF & ~INDEX_MASK)
    for cell in range(c):
        least = min(least, np.int32((bits(distance[cell]) & ~INDEX_MASK) | cell))
    summary.nearest = np.int64(least & INDEX_MASK)  # type: ignore[assignment]


@subroutine
def whiten_point(summary: Summary, cell: int) -> None:
    """Set `whitened` for a measured sample with gaps too, taking what it lacks from that cell."""
    x = summary.point
    if summary.n_observed < len(x):
        for j in range(len(x)):
            value = x[j] if x[j] == x[j] else summary.cells.mean[cell, j]
            summary.gap[j] = value - summary.metric.origin[j]
        whiten_gap(summary)


@subroutine
def drawn_cell(summary: Summary, draw: float) -> int:
    """For a sample with gaps: one of the cells that cover it, by how many samples they have of what it lacks.

    The nearest in the other features may be any of them, and the tails would grow as heavy as the middle.
    """
    x, chosen, total, lacking = summary.point, summary.nearest, 0.0, 0
    for j in range(len(x)):
        lacking = lacking if x[j] == x[j] else j
    reach = summary.distances[summary.nearest] + HALF_CELL
    for cell in range(summary.n_cells):
        held = summary.cells.observed[cell, lacking]
        if summary.distances[cell] <= reach and held > 0:
            total += held
            share = held / total
            chosen, draw = (cell, draw / share) if draw < share else (chosen, (draw - share) / (1 - share))
    return chosen


@subroutine
def needs_cell(summary: Summary, is_in_doubt: bool) -> bool:
    """Whether the measured sample should open a cell. In doubt it joins only a cell that it repeats."""
    is_spare = summary.n_cells < FREELY_FILLED * len(summary.distances)
    gate = REPEAT_DISTANCE if is_spare or is_in_doubt else summary.cell_gate[summary.nearest]
    return summary.n_cells == 0 or summary.distances[summary.nearest] > gate


@subroutine
def open_cell(summary: Summary) -> int:
    """An empty cell, which lies as the nearest where the sample has no value. With none left, the nearest."""
    cell, x, mean = summary.n_cells, summary.point, summary.cells.mean
    if cell == len(mean):
        return summary.nearest
    summary.n_cells += 1
    for j in range(len(x)):
        mean[cell, j] = x[j] if x[j] == x[j] else mean[summary.nearest, j]
    return cell


@subroutine
def add_to_cell(summary: Summary, cell: int, weight: float, arrival: int) -> None:
    """`arrival` is the sample's position in the stream."""
    cells, x, gap, weights = summary.cells, summary.point, summary.gap, summary.weights
    d, mean = len(x), cells.mean[cell]
    whiten_point(summary, cell)
    for j in range(d):
        gap[j], weights[j] = x[j], weight if x[j] == x[j] else 0.0
    absorb(cells.observed[cell], mean, cells.scatter[cell], weights, gap)
    before = cells.weight[cell]
    share, delay = weight / (before + weight), arrival - cells.arrival[cell]
    cells.weight[cell] = before + weight
    cells.squares[cell] += weight * weight
    cells.arrival[cell] += share * delay
    factor = math.sqrt(before * share) * delay
    cells.arrival_scatter[cell] += factor * factor
    trend, means, whitened = cells.trend, summary.whitened_means, summary.whitened
    for j in range(d):
        trend[cell, j] += factor * gap[j]
    for j in range(d):
        means[j, cell] += np.float32(share) * (whitened[j] - means[j, cell])
