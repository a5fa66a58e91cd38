"""The kernels that Python calls with a state's address. NaN in a sample is a missing value."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types

from evostream.compiling import c_function, exclusive_kernel, subroutine
from evostream.engine.kernels.binding import PACKED, STATE, doubles
from evostream.engine.kernels.state import MIXTURE, State
from evostream.engine.kernels.step import DENSITY, LEARN, PREDICT, RESCALE, SCORE, step

# Equal to limits.MAX_MAGNITUDE, which a kernel may not import.
LARGEST_VALUE = 1e100
# What a one-sample kernel returns, having changed nothing, for a value that is too large.
REFUSED = -2

_ROWS, _COLUMN = types.Array(types.float64, 2, "C", readonly=True), types.Array(types.float64, 1, "C", True)


_step = types.ExternalFunction("evostream_step", types.int64(STATE, *[types.int64] * 2, *[types.float64] * 2))


@functools.cache
def _compiled_step() -> Any:
    compiled = c_function(step, _step.sig)
    llvmlite.binding.add_symbol(_step.symbol, compiled.address)
    return compiled


def _entry(*arguments: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on the first call, then stand aside for the compiled function itself.

    Numba's dispatcher would take longer to look at the arguments than these kernels take to run. So
    nothing checks them: callers pass exactly these types, and look the kernel up as `calls.name`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher: Any = exclusive_kernel(function)

        def compile_and_call(*values: Any) -> Any:
            _compiled_step()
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


@_entry(PACKED, types.float64, types.float64)
def learn_one(state: State, packed: bytes, weight: float, time: float) -> int:
    """Return whether upkeep is due, or REFUSED."""
    if not _take(state, doubles(packed)):
        return REFUSED
    return _step(state, LEARN, MIXTURE, weight, time) if state.n_observed else 0


@_entry(PACKED)
def predict_one(state: State, packed: bytes) -> int:
    if not _take(state, doubles(packed)):
        return REFUSED
    _step(state, PREDICT, MIXTURE, 0.0, 0.0)
    return state.label


@_entry(PACKED, types.int64)
def score_one(state: State, packed: bytes, density: int) -> float:
    if not _take(state, doubles(packed)):
        return REFUSED
    _step(state, SCORE, density, 0.0, 0.0)
    return state.score


@_entry(_ROWS, _COLUMN, _COLUMN, *[types.int64] * 3, types.int64[::1], types.float64[:, ::1])
def run_rows(
    state: State,
    rows: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    start: int,
    jobs: int,
    density: int,
    labels: np.ndarray,
    scores: np.ndarray,
) -> int:
    """Do the jobs for each row from `start`, until upkeep is due. Return the next row.

    `scores` (3, n) gets the score, the remoteness and the log density. Arrays that no job needs may be empty.
    """
    for row in range(start, len(rows)):
        _take(state, rows[row])
        if jobs & LEARN and weights[row] > 0 and state.n_observed:
            is_due = _step(state, jobs, density, weights[row], times[row])
        else:
            is_due = _step(state, jobs & ~LEARN, density, 0.0, 0.0)
        if jobs & PREDICT:
            labels[row] = state.label
        if jobs & (SCORE | DENSITY):
            scores[0, row], scores[1, row], scores[2, row] = state.score, state.remoteness, state.log_density
        if is_due:
            return row + 1
    return len(rows)


@_entry(PACKED, types.int64, types.float64[:, ::1])
def measure_one(state: State, packed: bytes, density: int, found: np.ndarray) -> float:
    """Return the log density, and copy out what it was made of.

    For the mixture, `found` (2, components) gets the distances and fits. Otherwise `found` (1 + rows, d)
    gets the standardised gap, and the factor of the correlations.
    """
    _take(state, doubles(packed))
    _step(state, DENSITY, density, 0.0, 0.0)
    if density == MIXTURE:
        for k in range(state.n_components):
            found[0, k], found[1, k] = state.component_distance[k], state.component_fit[k]
    else:
        for j in range(state.d):
            found[0, j] = state.gap[j]
            for row in range(j, len(found) - 1):
                found[1 + row, j] = state.square[row, j]
    return state.log_density


@_entry()
def rescale(state: State) -> None:
    _step(state, RESCALE, MIXTURE, 0.0, 0.0)
