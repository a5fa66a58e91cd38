"""The two kernels that Python calls with a state's address: `step` for one sample, and for each of many."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np
from numba import types

from evostream.binding import BYTES, TableType
from evostream.compiling import c_function, kernel, subroutine
from evostream.engine.state import State
from evostream.engine.step import DONE, LEARN, LOCATE, OVERDUE, PREDICT, THRESHOLD, UPKEEP_DUE, step

PAUSED = 2  # beside the outcomes of a step
NOTHING = np.empty(0)

_STATE, _DOUBLES = TableType(State), types.Array(types.float64, 1, "C", readonly=True)
_STEP = types.int64(_STATE, types.voidptr, types.intp, types.int64, *[types.float64] * 4)
_step = types.ExternalFunction("evostream_step", _STEP)


class Bounds(NamedTuple):
    """What earns an alarm: the rate and contamination with the job THRESHOLD, else the log density."""

    rate: float = 0.0
    contamination: float = 0.0
    least_dense: float = -math.inf


@functools.cache
def link_step() -> Any:
    """Compile `step` once, for both kernels to call by its address."""
    compiled = c_function(step, _STEP)
    llvmlite.binding.add_symbol(_step.symbol, compiled.address)
    return compiled


def _entry(*arguments: Any, nogil: bool) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on the first call, then stand aside for the compiled function itself.

    Numba's dispatcher would take longer to look at the arguments than these kernels take to run. So
    nothing checks them: callers pass exactly these types, and look the kernel up as `calls.name`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        dispatcher: Any = kernel(function, nogil)

        def compile_and_call(*values: Any) -> Any:
            link_step()
            compiled = globals()[function.__name__] = dispatcher.compile((_STATE, *arguments))
            _dispatchers.append(dispatcher)  # it owns the machine code
            return compiled(*values)

        return compile_and_call

    return decorate


_dispatchers: list[Any] = []


# Giving up the GIL would take longer than most steps do.
@_entry(BYTES, types.int64, types.float64, types.float64, nogil=False)
def one(state: State, row: np.ndarray, jobs: int, weight: float, time: float) -> float:
    """Return the label or else the score, if the step was for that and is done, and else its outcome."""
    outcome = _step(state, row.ctypes.data, len(row), jobs, weight, time, 0.0, 0.0)
    if outcome != DONE or jobs & LEARN:
        return outcome
    return state.label if jobs & PREDICT else state.score


@_entry(
    types.Array(types.float64, 2, "C", readonly=True),
    *(_DOUBLES, _DOUBLES, types.int64, types.float64, types.float64, types.float64, types.int64),
    *(types.int64[::1], types.float64[::1], types.boolean[::1]),
    nogil=True,
)
def many(
    state: State,
    rows: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    jobs: int,
    rate: float,
    contamination: float,
    least_dense: float,
    pauses_from: int,
    labels: np.ndarray,
    scores: np.ndarray,
    alarms: np.ndarray,
) -> tuple[int, int]:
    """Step through the rows. Return how many are done, and DONE or why there are not more.

    From row `pauses_from` on, it pauses before a row that earns an alarm. Arrays that no job needs may be
    empty. With the job LOCATE, `scores` takes the rows' whitened coordinates, one after another.
    """
    for row in range(len(rows)):
        start, d = rows[row].ctypes.data, rows.shape[1]
        if row >= pauses_from:
            _step(state, start, d, jobs, 0.0, 0.0, rate, contamination)
            if _is_alarm(state, jobs, least_dense):
                return row, PAUSED
        weight, time = (weights[row], times[row]) if row < len(weights) and row < len(times) else (0.0, 0.0)
        outcome = _step(state, start, d, jobs, weight, time, rate, contamination)
        if outcome == OVERDUE:
            return row, outcome
        if row < len(labels):
            labels[row] = state.label
        if jobs & LOCATE:
            whitened = state.summary.whitened
            for j in range(len(whitened)):
                scores[row * len(whitened) + j] = whitened[j]
        elif row < len(scores):
            scores[row] = state.score
        if row < len(alarms):
            alarms[row] = _is_alarm(state, jobs, least_dense)
        if outcome == UPKEEP_DUE:
            return row + 1, outcome
    return len(rows), DONE


@subroutine
def _is_alarm(state: State, jobs: int, least_dense: float) -> bool:
    return state.remoteness > state.threshold if jobs & THRESHOLD else state.log_density < least_dense


def locate(state: State, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' coordinates in the cells' metric, and the cell that each lies in, or -1."""
    n, rows = len(rows), np.ascontiguousarray(rows)
    whitened, cells = np.empty((n, state.length("d"))), np.empty(n, np.int64)
    many(
        state.address(),
        rows,
        NOTHING,
        NOTHING,
        LOCATE,
        *Bounds(),
        n,
        cells,
        whitened.ravel(),
        np.empty(0, bool),
    )
    return whitened.astype(np.float32), cells
