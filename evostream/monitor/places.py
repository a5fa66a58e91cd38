"""Where the stream has been: Gaussian cells of contexts, and how odd a row is among them."""

from __future__ import annotations

import math

import numpy as np

from evostream.compiling import subroutine
from evostream.core import neighbours
from evostream.core.compression import KEPT_SHARE, cheapest_groups
from evostream.core.metric import FARTHEST_PLACE
from evostream.core.placing import add_to_cell, measure_cells, needs_cell, open_cell
from evostream.core.summary import Summary
from evostream.monitor.normal import MEMORY_ROWS, set_sharpness
from evostream.monitor.state import CHANNELS, VALUE, Watch

# More cells found no more faults.
CELLS = 48
# A column's gap counts by its square up to this many deviations, and in proportion beyond. So many features
# that are off together outweigh one that is far off, as bursts of one are common in health.
KNEE = np.float32(2.3)
# Remoteness is the distance to this share of the weight. It stays high through a fault, and ranks rows well.
NEAREST_SHARE = 0.1
# Oddness is a geometric mean of remoteness and of newness, which is the distance to the nearest cell, so
# what has happened before pages less readily. These are the powers of the newness of the context and of
# the values alone, and what is added to each, so that a place that was seen exactly can still be odd.
CONTEXT_POWER, CONTEXT_FLOOR = 0.2, 0.02
VALUE_POWER, VALUE_FLOOR = 0.2, 0.12
# Tells a row that was measured from one that could not be.
LEAST_REMOTENESS = 1e-6
# The cells are tidied when all are in use, or else after this many rows.
TIDIED_EVERY = 2000
# A cell is forgotten once its weight has faded to this.
LIGHTEST_CELL = 0.05


@subroutine
def _place_of(places: Summary, column: int, value: float) -> np.float32:
    place = (value - places.metric.origin[column]) * places.metric.sharpness[column]
    return np.float32(min(max(place, -FARTHEST_PLACE), FARTHEST_PLACE))


@subroutine
def _is_measured(watch: Watch, f: int) -> bool:
    miss = watch.context.miss[f]
    return miss == miss and watch.places.metric.sharpness[f * CHANNELS + VALUE] > 0


@subroutine
def measure_oddness(watch: Watch) -> tuple[float, int]:
    """Set `oddness` and `taken`. Return the remoteness, and the number of features that it is over."""
    places, now, taken = watch.places, watch.context.now, watch.taken
    c, centres, weight = places.n_cells, places.places, places.cells.weight
    distances, value_distances = places.distances, watch.value_distances
    for cell in range(c):
        distances[cell] = value_distances[cell] = taken[cell] = 0.0
    n_features = 0
    for f in range(len(watch.blame)):
        if not _is_measured(watch, f):
            continue
        n_features += 1
        for column in range(f * CHANNELS, (f + 1) * CHANNELS):
            place = _place_of(places, column, now[column])
            sums = value_distances if column == f * CHANNELS + VALUE else distances
            for cell in range(c):
                gap = abs(centres[column, cell] - place)
                sums[cell] += gap * min(gap, KNEE)
    watch.oddness = 0.0
    if n_features == 0 or c == 0:
        return 0.0, 0
    nearest, nearest_value, share = math.inf, math.inf, 0.0
    for cell in range(c):
        distances[cell] += value_distances[cell]
        nearest, nearest_value = min(nearest, distances[cell]), min(nearest_value, value_distances[cell])
        share += NEAREST_SHARE * weight[cell]
    wanted, total = share, 0.0
    for _ in range(c):
        best = 0
        for cell in range(c):
            if distances[cell] < distances[best]:
                best = cell
        taken[best] = min(weight[best], wanted)
        total += taken[best] * distances[best]
        wanted -= taken[best]
        distances[best] = math.inf
        if wanted <= 0:
            break
    n_columns = (CHANNELS - 1) * n_features  # most features have no partner, and so no mismatch
    remoteness = math.sqrt(total / share / n_columns) + LEAST_REMOTENESS
    newness = math.sqrt(nearest / n_columns) + CONTEXT_FLOOR
    value_newness = math.sqrt(nearest_value / n_features) + VALUE_FLOOR
    ratios = (newness / remoteness) ** CONTEXT_POWER * (value_newness / remoteness) ** VALUE_POWER
    watch.oddness = remoteness * ratios
    return remoteness, n_features


@subroutine
def blame_features(watch: Watch) -> None:
    """Set `blame` to each feature's part in the squared distance from the cells that were `taken`."""
    places = watch.places
    for f in range(len(watch.blame)):
        total = 0.0
        for column in range(f * CHANNELS, (f + _is_measured(watch, f)) * CHANNELS):
            place = _place_of(places, column, watch.context.now[column])
            for cell in range(places.n_cells):
                gap = places.places[column, cell] - place
                total += watch.taken[cell] * gap * gap
        watch.blame[f] = total


@subroutine
def refresh_metric(watch: Watch) -> None:
    """Measure each column by its own scale. Whitening them together did no better."""
    places, metric = watch.places, watch.places.metric
    set_sharpness(watch.normal, metric.sharpness)
    for column in range(len(metric.sharpness)):
        metric.origin[column], metric.whitener[0, column] = (
            watch.normal.mean[column],
            metric.sharpness[column],
        )
        for cell in range(places.n_cells):
            places.places[column, cell] = _place_of(places, column, places.cells.mean[cell, column])


@subroutine
def learn_place(places: Summary, row: np.ndarray, weight: float, arrival: int) -> None:
    for column in range(len(places.point)):
        places.point[column] = row[column]
    places.n_observed = len(places.point)
    measure_cells(places)
    cell = open_cell(places) if needs_cell(places, False) else places.nearest
    add_to_cell(places, cell, weight, arrival)


@subroutine
def start_places(places: Summary, column: int, value: float) -> None:
    """Forget a column, as if every row so far had had this value there."""
    cells = places.cells
    places.metric.sharpness[column] = places.metric.whitener[0, column] = 0.0
    for cell in range(places.n_cells):
        cells.mean[cell, column], cells.observed[cell, column] = value, cells.weight[cell]
        cells.scatter[cell, 0, column] = cells.trend[cell, column] = places.places[column, cell] = 0.0


@subroutine
def is_untidy(watch: Watch) -> bool:
    is_full = watch.places.n_cells == len(watch.taken)
    return is_full or watch.normal.rows - watch.tidied_at >= TIDIED_EVERY


def tidied(watch: Watch) -> Watch:
    """With the cells' weights faded, the lightest forgotten, and the closest pooled if too few are free."""
    metric, capacity, rows = watch.places.metric, watch.places.capacity, watch.normal.rows
    cells = watch.places.in_use().decayed(math.exp((watch.tidied_at - rows) / MEMORY_ROWS))
    cells = cells.select(cells.weight >= min(LIGHTEST_CELL, cells.weight.max()))
    if cells.size > (wanted := int(KEPT_SHARE * capacity)):
        # A rare place matters as much as a common one here, so they are pooled as if all were points.
        points = cells._replace(weight=np.ones(cells.size), scatter=np.zeros_like(cells.scatter))
        groups = cheapest_groups(points, metric, wanted)
        cells = cells.pooled(groups, groups.max() + 1)
    places = Summary.of(cells, metric, capacity)
    # A row opens a cell if it is farther from all than the closest two are from each other.
    centres = metric.places(cells.mean)
    gaps = centres - centres[neighbours.nearest(centres, 1)[:, -1]]
    places.cell_gate[:], places.width_penalty[:] = (gaps**2).sum(axis=1).min(), 0.0
    return watch.replace(places=places, tidied_at=rows)
