"""Adding features to a state."""

from __future__ import annotations

import numpy as np

from evostream.engine.settings import Settings
from evostream.engine.state import State
from evostream.packing import assemble, leaf_fields, leaves, widened
from evostream.summary.summary import gates_for


def with_features(state: State, d: int, settings: Settings) -> State:
    """One of d features, in which the earlier samples lack the new ones or have them as 0."""
    old, n_cells, is_diagonal = state.d, state.summary.n_cells, settings.is_diagonal(d)
    schedule = state.schedule if settings.merge_every else state.schedule.after_new_features(state.n_samples)
    if is_diagonal and state.length("rows") > 1:
        state = _diagonal(state)
        schedule = schedule.replace(due=state.n_samples + 1)  # those whiteners serve for only one sample
    weights = state.summary.cells.weight[:n_cells] * settings.absent_is_zero
    survey = state.survey.with_features(d, weights.sum())
    state = widened(state, d=d, rows=1 if is_diagonal else d)
    state.summary.cells.observed[:n_cells, old:] = weights[:, None]
    state.whole.observed[old:] = weights.sum()
    return state.replace(survey=survey, summary=state.summary.replace(gates=gates_for(d)), schedule=schedule)


def _diagonal(state: State) -> State:
    values = dict(leaves(state))
    for path, field in leaf_fields(State):
        if "rows" in field.axes.names:
            axis = field.axes.names.index("rows")
            values[path] = np.expand_dims(
                np.moveaxis(values[path].diagonal(0, axis, axis + 1), -1, axis), axis
            )
    return assemble(State, values)
