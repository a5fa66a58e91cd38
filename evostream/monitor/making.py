"""A watch that has seen nothing, and one with room for more features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evostream.engine.settings import DIAGONAL, Settings
from evostream.engine.state import blank_state
from evostream.monitor.places import CELLS
from evostream.monitor.seasons import slots_for
from evostream.monitor.state import BOUNDS, CHANNELS, SIGNS, SYMPTOMS, Watch
from evostream.monitor.waiting import WAITING_ROWS
from evostream.monitor.yardstick import BLOCKS
from evostream.packing import assemble, leaves, widened

# Pages come far more often for a small fall in the threshold, so it goes by this power of the sensitivity.
SENSITIVITY_POWER = 0.25


def blank_watch(d: int, periods: Sequence[float], sensitivity: float) -> Watch:
    """For `d` features, at least one, and cycles of these lengths in seconds, the shortest first."""
    n_slots = [slots_for(period) for period in periods]
    places = blank_state(Settings(), CHANNELS * d, DIAGONAL, CELLS).summary
    values = {f"places.{path}": value for path, value in leaves(places)} | {
        "gain": sensitivity**SENSITIVITY_POWER,
        "seasons.period": np.array(periods, float),
        "seasons.n_slots": np.array(n_slots, np.int64),
    }
    lengths = {"features": d, "d": CHANNELS * d, "signs": SIGNS, "symptoms": SYMPTOMS, "bounds": BOUNDS}
    lengths |= {"cycles": len(periods), "forecasts": len(periods) + 1, "waiting": WAITING_ROWS}
    lengths |= {"slots": sum(n_slots), "first_slots": sum(n_slots[:1]), "peaks": BLOCKS}
    return assemble(Watch, values, lengths)


def with_features(watch: Watch, d: int) -> Watch:
    """The successor of a watch. Each new feature starts with its first value."""
    return widened(watch, features=d, d=CHANNELS * d)


def with_sensitivity(watch: Watch, sensitivity: float) -> Watch:
    return watch.replace(gain=sensitivity**SENSITIVITY_POWER)
