"""The kernels that Python calls with a state's address. NaN in a sample is a missing value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from evostream.compiling import exclusive_kernel, subroutine
from evostream.engine.kernels import learning, scoring
from evostream.engine.kernels.binding import PACKED, STATE, doubles
from evostream.engine.kernels.mixture import log_density, measure_components
from evostream.engine.kernels.state import MIXTURE, NO_DENSITY, NONE, State

# Equal to limits.MAX_MAGNITUDE, which a kernel may not import.
LARGEST_VALUE = 1e100
# What a one-sample kernel returns, having changed nothing, for a value that is too large.
REFUSED = -2

_ROWS, _COLUMN = types.Array(types.float64, 2, "C", readonly=True), types.Array(types.float64, 1, "C", True)


def _entry(*arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on the first call, then stand aside for the compiled function itself.

    Numba's dispatcher would take longer to look at the arguments than these kernels take to run. So
    nothing checks them: callers pass exactly these types, and look the kernel up as `calls.name`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher: Any = exclusive_kernel(function)

        def compile_and_call(*values: Any) -> Any:
            compiled = globals()[function.__name__] = dispatcher.compile((STATE, *arguments))
            _dispatchers.append(dispatcher)  # it owns the machine code
            return compiled(*values)

        return compile_and_call

    return decorate


_dispatchers: list[Any] = []


@subroutine
def _take(state: State, values: Any) -> bool:
    """Copy a sample in, and return whether its values are within bounds."""
    sample, observed, excessive = state.sample, 0, False
    for j in range(state.d):
        sample[j] = values[j]
        observed += values[j] == values[j]
        excessive |= abs(values[j]) > LARGEST_VALUE
    state.n_observed = observed
    return not excessive


@subroutine
def _predict(state: State) -> int:
    if state.n_clusters <= 1:
        return state.cluster_id[0] if state.n_clusters else NONE
    return state.cluster_id[state.component_cluster[measure_components(state, state.n_clustered)]]


@_entry(PACKED, types.float64, types.float64)
def learn_one(state: State, packed: bytes, weight: float, time: float) -> int:
    """Return whether upkeep is due, or REFUSED."""
    if not _take(state, doubles(packed)):
        return REFUSED
    return state.n_observed > 0 and learning.learn(state, weight, time, np.int64(NO_DENSITY), 0.0)


@_entry(PACKED)
def predict_one(state: State, packed: bytes) -> int:
    return _predict(state) if _take(state, doubles(packed)) else REFUSED


@_entry(PACKED, types.int64)
def score_one(state: State, packed: bytes, density: int) -> float:
    if not _take(state, doubles(packed)):
        return REFUSED
    return scoring.as_score(state, scoring.remoteness(state, density))


@_entry(_ROWS, _COLUMN, _COLUMN, types.int64, types.int64, types.int64[::1], types.float64[:, ::1])
def run_rows(
    state: State,
    rows: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    start: int,
    density: int,
    labels: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Answer and then learn each row from `start`, until upkeep is due. Return the next row.

    An empty `weights` learns nothing, and an empty `labels` predicts nothing. With a density, `scores`
    gets the score, the remoteness and, if it has a third row, the log density.
    """
    for row in range(start, len(rows)):
        _take(state, rows[row])
        remoteness = 0.0
        if len(labels):
            labels[row] = _predict(state)
        if density != NO_DENSITY:
            remoteness = scores[1, row] = scoring.remoteness(state, density)
            scores[0, row] = scoring.as_score(state, remoteness)
            if len(scores) > 2:
                scores[2, row] = log_density(state, density)
        is_learned = len(weights) > 0 and weights[row] > 0 and state.n_observed > 0
        if is_learned and learning.learn(state, weights[row], times[row], density, remoteness):
            return row + 1
    return len(rows)


@_entry(PACKED, types.int64, types.float64[:, ::1])
def measure_one(state: State, packed: bytes, density: int, found: np.ndarray) -> float:
    """Return the log density, and copy out what it was made of.

    For the mixture, `found` (2, components) gets the distances and fits. Otherwise `found` (1 + rows, d)
    gets the standardised gap, and the factor of the correlations.
    """
    _take(state, doubles(packed))
    value = log_density(state, density)
    if density == MIXTURE:
        for k in range(state.n_components):
            found[0, k], found[1, k] = state.component_distance[k], state.component_fit[k]
    else:
        for j in range(state.d):
            found[0, j] = state.gap[j]
            for row in range(j, len(found) - 1):
                found[1 + row, j] = state.square[row, j]
    return value


@_entry()
def rescale(state: State) -> None:
    learning.rescale(state)
