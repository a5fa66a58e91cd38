"""Adding features to a state."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import chdtri

from evostream.engine import matrices
from evostream.engine.kernels.state import FIELDS, State, assemble
from evostream.engine.settings import AUTO_FULL_FEATURES, Settings

# The block moves only when the features have grown by this factor, so a growing vocabulary costs little.
ROOM_GROWTH = 1.25
# The share of a Gaussian's own samples that open a new cell, that count as novel, and that are taken
# for strays.
OPENING_TAIL, NOVEL_TAIL, STRAY_TAIL = 1e-3, 1e-4, 1e-9
# New features count from the next pass, which they bring forward to within this share of the stream's
# length, and that many samples.
NEW_FEATURE_DELAY, LONGEST_FEATURE_DELAY = 0.125, 256


def with_more_features(state: State, count: int, settings: Settings) -> State:
    """The same state or a larger one, in which earlier samples lack the new features or have them as 0."""
    old, d = state.d, state.d + count
    is_diagonal = settings.is_diagonal(d)
    if d > state.room:
        most = (
            AUTO_FULL_FEATURES
            if settings.covariance == "auto" and not is_diagonal
            else settings.most_features()
        )
        state = _moved(state, max(d, min(math.ceil(ROOM_GROWTH * state.room), most)), is_diagonal)
    state.d, state.n_rows = d, min(state.rows, d)
    state.gate, state.novel_gate, state.stray_gate = chdtri(
        d, [OPENING_TAIL, NOVEL_TAIL, STRAY_TAIL]
    ).tolist()
    state.score_unit = state.gate
    state.feature_step[old:d], state.feature_last[old:d] = np.inf, np.nan
    if settings.absent_is_zero and state.n_cells:
        total = state.used("cell_weight").sum()
        state.cell_observed[: state.n_cells, old:d] = state.used("cell_weight")[:, None]
        state.feature_lead[old:d] = state.feature_votes[old:d] = state.whole_observed[old:d] = total
        state.feature_last[old:d] = 0.0
    if settings.merge_every is None:
        delay = min(int(NEW_FEATURE_DELAY * state.n_samples), LONGEST_FEATURE_DELAY)
        state.due = min(state.due, state.passed_at + delay)
    return state


def _moved(state: State, room: int, is_diagonal: bool) -> State:
    numbers, arrays = state.numbers() | {"room": room, "rows": 1 if is_diagonal else room}, state.arrays()
    if is_diagonal and state.n_rows > 1:
        for name, array in arrays.items():
            if "n_rows" in FIELDS[name].axes:
                arrays[name] = matrices.diagonal(array)[..., None, :]
        numbers["n_rows"] = 1
        numbers["due"] = 0  # the diagonals of the whiteners serve for only one sample
    return assemble(numbers, arrays)
