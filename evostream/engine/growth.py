"""Adding features to a state."""

from __future__ import annotations

import numpy as np

from evostream.core.metric import refit
from evostream.core.subspace import turned
from evostream.core.summary import gates_for
from evostream.engine import turning, upkeep
from evostream.engine.settings import DIAGONAL, SUBSPACE, Settings
from evostream.engine.state import State, axes_of, blank_state
from evostream.packing import widened


def with_features(state: State, count: int, settings: Settings) -> State:
    """One of that many features, in which the earlier samples lack the new ones or have them as 0."""
    old, n_cells = state.n_features, state.summary.n_cells
    # A model that was saved as diagonal stays so, whatever "auto" now means.
    form = DIAGONAL if state.form == DIAGONAL else settings.form(count)
    if not n_cells:
        blank = blank_state(settings, count, form)
        return blank.replace(clock=state.clock, record=state.record, next_id=state.next_id)
    weights = state.summary.cells.weight[:n_cells] * settings.absent_is_zero
    survey = state.survey.with_features(count, weights.sum())
    if form == SUBSPACE and state.form != SUBSPACE:
        return _in_subspace(
            state, blank_state(settings, count, form).replace(survey=survey), weights, settings
        )
    state = widened(state, **axes_of(count, settings.n_columns, form))
    cells = state.summary.cells
    (cells.wide_observed if cells.is_wide else cells.observed)[:n_cells, old - count :] = weights[:, None]
    state.whole.observed[old:] = weights.sum()
    return state.replace(
        survey=survey,
        summary=state.summary.replace(gates=gates_for(state.length("d"))),
        schedule=state.schedule
        if settings.merge_every
        else state.schedule.after_new_features(state.n_samples),
    )


def _in_subspace(state: State, wide: State, zeros: np.ndarray, settings: Settings) -> State:
    """The state's clusters in the blank state `wide`. `zeros` is each cell's weight in new features."""
    old, count, now = state.n_features, wide.n_features, state.n_samples
    cells = state.summary.in_use()
    own, spare = cells.in_features(old), ((0, 0), (0, count - old))
    cells = cells._replace(
        wide_mean=np.pad(own.mean, spare),
        wide_observed=np.hstack([own.observed, np.repeat(zeros[:, None], count - old, axis=1)]),
        wide_scatter=np.pad(own.scatter.diagonal(0, 1, 2), spare)[:, None],
    ).select(cells.weight > 0)
    lift = np.eye(count, old)
    subspace = turning.subspace_for(cells, lift, wide.survey, now)
    cells = turned(cells, turning.without_gaps(cells), lift, subspace)[0]
    tracks = widened(wide.tracks, clusters=state.tracks.size)
    wide = wide.replace(
        clock=state.clock.replace(doubted_weight=0.0),
        vocabulary=state.vocabulary,
        subspace=subspace,
        tracks=tracks._replace(
            id=state.tracks.id, is_dormant=state.tracks.is_dormant, last_seen=state.tracks.last_seen
        ),
        next_id=state.next_id,
        schedule=state.schedule.replace(due=now + 1),
        record=state.record,
    )
    metric, scales = refit(cells, wide.survey, now, wide.summary.metric)
    return upkeep.installed(wide, upkeep.within_clusters(wide, cells, metric, scales, settings), settings)
