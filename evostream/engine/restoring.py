"""A state from saved numbers and arrays. The kernels check no index, so all of them are checked here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evostream.engine.kernels.state import FIELDS, NONE, State, assemble
from evostream.engine.settings import Settings


def restore_state(
    numbers: dict[str, Any], read_array: Callable[[str], np.ndarray], settings: Settings
) -> State:
    d, room, capacity = numbers["d"], numbers["room"], numbers["capacity"]
    _require(capacity == settings.max_cells and 0 <= d <= room <= settings.most_features(), "sizes")
    _require(numbers["rows"] == (1 if settings.is_diagonal(d) or not room else room), "covariances")
    _require(numbers["n_rows"] == min(numbers["rows"], d), "covariances")
    counts = [numbers[name] for name in ("n_clusters", "n_clustered", "n_components")]
    _require(
        0 <= counts[0] <= counts[1] <= counts[2] <= capacity and 0 <= numbers["n_cells"] < capacity, "counts"
    )
    _require(numbers.keys() == State(1, 0, True).numbers().keys(), "numbers")
    state = assemble(numbers, {})
    for name, target in state.arrays().items():
        array = read_array(name)
        _require(array.shape == target.shape and array.dtype.name == np.dtype(FIELDS[name].dtype).name, name)
        target[...] = array
    for labels, least, count in (
        (state.used("cell_cluster"), NONE, state.n_clusters),
        (state.used("cell_component"), NONE, state.n_components),
        (state.component_cluster[: state.n_clustered], 0, state.n_clusters),
    ):
        _require(bool(((labels >= least) & (labels < count)).all()), "labels")
    return state


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} do not fit the rest")
