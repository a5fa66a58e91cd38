"""Adding features to a state."""

from __future__ import annotations

import numpy as np

from evostream.anomaly.verdicts import Verdicts
from evostream.core.subspace import principal, turned, within_vectors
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
        verdicts = _widened_verdicts(state, blank, settings)
        return blank.replace(
            clock=state.clock, histograms=state.histograms, next_id=state.next_id, verdicts=verdicts
        )
    weights = state.summary.cells.weight[:n_cells] * settings.absent_is_zero
    marginals = state.marginals.with_features(count, state.n_samples * settings.absent_is_zero)
    if form == SUBSPACE and state.form != SUBSPACE:
        return _in_subspace(
            state, blank_state(settings, count, form).replace(marginals=marginals), weights, settings
        )
    narrow, state = (
        state,
        widened(state, **axes_of(count, settings.n_columns, form, bool(state.skew.width.any()))),
    )
    state.verdicts.rows[:, narrow.length("row") :] = settings.absent
    cells = state.summary.cells
    (cells.wide_observed if cells.is_wide else cells.observed)[:n_cells, old - count :] = weights[:, None]
    state.single.observed[old:] = weights.sum()
    return state.replace(
        marginals=marginals,
        summary=state.summary.replace(gates=gates_for(state.length("d"))),
        schedule=state.schedule
        if settings.merge_every
        else state.schedule.after_new_features(state.n_samples),
    )


def _widened_verdicts(state: State, wide: State, settings: Settings) -> Verdicts:
    spare = (0, 0), (0, wide.n_features - state.n_features)
    rows = np.pad(state.verdicts.rows, spare, constant_values=settings.absent)
    return Verdicts.of(rows, state.verdicts.votes, wide.length("d"))


def _in_subspace(state: State, wide: State, zeros: np.ndarray, settings: Settings) -> State:
    """The state's clusters in the blank state `wide`. `zeros` is each cell's weight in new features."""
    old, count, now = state.n_features, wide.n_features, state.n_samples
    cells = upkeep.caught_up(state)
    own, spare = cells.in_features(old), ((0, 0), (0, count - old))
    cells = cells._replace(
        wide_mean=np.pad(own.mean, spare),
        wide_observed=np.hstack([own.observed, np.repeat(zeros[:, None], count - old, axis=1)]),
        wide_scatter=np.pad(own.scatter.diagonal(0, 1, 2), spare)[:, None],
    ).select(cells.weight > 0)
    skew = widened(state.skew, features=count)
    if skew.width.any():
        variances = np.pad(cells.raw_scatter.diagonal(0, 1, 2), spare)[:, None]
        cells = cells._replace(raw_mean=np.pad(cells.raw_mean, spare), raw_scatter=variances)
    lift, features = np.eye(count, old), turning.without_gaps(cells)
    subspace = principal(features, turning.feature_scales(wide.marginals, skew), within_vectors(cells, lift))
    cells = turned(cells, features, lift, subspace)[0]
    tracks = widened(wide.tracks, clusters=state.tracks.size)
    wide = wide.replace(
        clock=state.clock.replace(suspect_weight=0.0),
        vocabulary=state.vocabulary,
        tracks=tracks._replace(
            id=state.tracks.id, is_dormant=state.tracks.is_dormant, last_seen=state.tracks.last_seen
        ),
        next_id=state.next_id,
        verdicts=_widened_verdicts(state, wide, settings),
        schedule=state.schedule.replace(due=now + 1),
        histograms=state.histograms,
    )
    ready = upkeep.fitted(wide, cells, upkeep.Coordinates(skew, subspace, wide.summary.metric))
    return upkeep.installed(wide, upkeep.within_clusters(wide, cells, ready, settings), settings)
