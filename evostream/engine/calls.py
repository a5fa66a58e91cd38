"""The two kernels that Python calls with a state's address: `step` for one sample, and for each of many."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types

from evostream.binding import BYTES, TableType
from evostream.compiling import c_function, exclusive_kernel
from evostream.engine.state import State
from evostream.engine.step import DONE, LEARN, OVERDUE, PREDICT, UPKEEP_DUE, step

PAUSED = 2  # beside the outcomes of a step

_STATE, _DOUBLES = TableType(State), types.Array(types.float64, 1, "C", readonly=True)
_STEP = types.int64(_STATE, types.voidptr, types.intp, types.int64, types.float64, types.float64)
_step = types.ExternalFunction("evostream_step", _STEP)


@functools.cache
def link_step() -> Any:
    """Compile `step` once, for both kernels to call by its address."""
    compiled = c_function(step, _STEP)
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
            link_step()
            compiled = globals()[function.__name__] = dispatcher.compile((_STATE, *arguments))
            _dispatchers.append(dispatcher)  # it owns the machine code
            return compiled(*values)

        return compile_and_call

    return decorate


_dispatchers: list[Any] = []


@_entry(BYTES, types.int64, types.float64, types.float64)
def one(state: State, row: np.ndarray, jobs: int, weight: float, time: float) -> float:
    """Return the label or else the score, if the step was for that and is done, and else its outcome."""
    outcome = _step(state, row.ctypes.data, len(row), jobs, weight, time)
    if outcome != DONE or jobs & LEARN:
        return outcome
    return state.label if jobs & PREDICT else state.score


@_entry(
    types.Array(types.float64, 2, "C", readonly=True),
    *(_DOUBLES, _DOUBLES, types.int64, types.float64, types.float64, types.int64),
    *(types.int64[::1], types.float64[::1], types.boolean[::1]),
)
def many(
    state: State,
    rows: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    jobs: int,
    most_remote: float,
    least_dense: float,
    pauses_from: int,
    labels: np.ndarray,
    scores: np.ndarray,
    alarms: np.ndarray,
) -> tuple[int, int]:
    """Step through the rows. Return how many are done, and DONE or why there are not more.

    From row `pauses_from` on, it pauses before a row that earns an alarm.
    Arrays that no job needs may be empty.
    """
    for row in range(len(rows)):
        start, d = rows[row].ctypes.data, rows.shape[1]
        if row >= pauses_from:
            _step(state, start, d, jobs, 0.0, 0.0)
            if state.remoteness > most_remote or state.log_density < least_dense:
                return row, PAUSED
        is_learned = row < len(weights) and row < len(times)
        outcome = _step(
            state, start, d, jobs, weights[row] if is_learned else 0.0, times[row] if is_learned else 0.0
        )
        if outcome == OVERDUE:
            return row, outcome
        if row < len(labels):
            labels[row] = state.label
        if row < len(scores):
            scores[row] = state.score
        if row < len(alarms):
            alarms[row] = state.remoteness > most_remote or state.log_density < least_dense
        if outcome == UPKEEP_DUE:
            return row + 1, outcome
    return len(rows), DONE
