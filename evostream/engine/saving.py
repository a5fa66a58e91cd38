"""A state as the lasting core that every release reads, and a cache of all that can be derived from it.

The core's names are promised in docs/model-files.md. The cache goes by the paths of the state's fields.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from evostream.cluster.schedule import Outcome
from evostream.core.categories import vocabulary_of
from evostream.core.cells import Cells
from evostream.engine import upkeep
from evostream.engine.settings import DIAGONAL, FULL, SUBSPACE, Settings
from evostream.engine.state import State, axes_of, blank_state
from evostream.packing import assemble, leaf_fields, leaves, widened

CORE = {
    "n_samples": "clock.n_samples",
    "now": "clock.now",
    "epoch": "clock.epoch",
    "next_id": "next_id",
    "settled_at": "histograms.settled_at",
    "cell_weight": "summary.cells.weight",
    "cell_squares": "summary.cells.squares",
    "cell_copies": "summary.cells.copies",
    "cell_arrival": "summary.cells.arrival",
    "cell_arrival_scatter": "summary.cells.arrival_scatter",
    "cell_mean": "summary.cells.mean",
    "cell_observed": "summary.cells.observed",
    "cell_trend": "summary.cells.trend",
    "cell_scatter": "summary.cells.scatter",
    "cell_wide_mean": "summary.cells.wide_mean",
    "cell_wide_observed": "summary.cells.wide_observed",
    "cell_wide_scatter": "summary.cells.wide_scatter",
    "cell_raw_mean": "summary.cells.raw_mean",
    "cell_raw_scatter": "summary.cells.raw_scatter",
    "cell_counts": "summary.cells.counts",
    "cell_cluster": "summary.cells.cluster",
    "cluster_id": "tracks.id",
    "cluster_last_seen": "tracks.last_seen",
    "cluster_is_dormant": "tracks.is_dormant",
    "category_code": "vocabulary.code",
    "subspace_origin": "subspace.origin",
    "subspace_sharpness": "subspace.inverse_scale",
    "subspace_basis": "subspace.basis",
    "subspace_rest": "subspace.rest_variance",
    "feature_step": "marginals.step",
    "feature_low": "marginals.low",
    "feature_high": "marginals.high",
    "feature_count": "marginals.count",
    "feature_sample": "marginals.sample",
    "skew_origin": "skew.origin",
    "skew_width": "skew.width",
    "verdict_rows": "verdicts.rows",
    "verdict_votes": "verdicts.votes",
    "scores_settled": "histograms.settled",
    "scores_recent": "histograms.recent",
}
# Files from before there were such things lack these.
_LATER = ("cell_wide", "cell_raw", "cell_counts", "cluster_is", "category", "subspace", "skew", "verdict")
OPTIONAL = {name for name in CORE if name.startswith((*_LATER, "feature")) and name != "feature_step"}
# Raise this when a cached field keeps its name and changes its meaning. Other changes alter the key anyway.
CACHE_EDITION = 2
# Each fit of the metric starts from the one before, and a stream has gone through many.
METRIC_FITS = 3

Values = dict[str, Any]  # numbers and arrays


@functools.cache
def cache_key() -> str:
    """A cache serves only a release with the same key."""
    layout = [
        (path, field.kind.__name__, field.axes.names, field.axes.dtype.name)
        for path, field in leaf_fields(State)
    ]
    return hashlib.sha256(repr((CACHE_EDITION, layout)).encode()).hexdigest()[:16]


def split(state: State) -> tuple[Values, Values]:
    """The core and the cache, without the spare cells."""
    values, n_cells = dict(leaves(state)), state.summary.n_cells
    values |= {path: array[:n_cells] for path, array in values.items() if path.startswith("summary.cells.")}
    core = {name: values.pop(path) for name, path in CORE.items()}
    return core, values


def restored(core: Mapping[str, Any], cache: Mapping[str, Any], settings: Settings) -> State:
    """The state that gave `split`. Raises a ValueError if the parts do not fit together."""
    values = dict(cache) | _by_path(core)
    capacity = len(values["summary.cell_gate"])
    _require(
        len(core["cell_weight"]) == values["summary.n_cells"] and capacity <= settings.max_cells, "cells"
    )
    cells = Cells(*(values["summary.cells." + name] for name in Cells._fields)).with_spares(capacity)
    return assemble(
        State, values | {"summary.cells." + name: array for name, array in cells._asdict().items()}
    )


def bare(core: Mapping[str, Any], settings: Settings) -> State:
    """A state with the core alone, which cannot answer yet. Its next pass is due soon."""
    values, (c, rows, d), n_features = _by_path(core), core["cell_scatter"].shape, len(core["feature_step"])
    _require(c <= settings.max_cells and n_features <= settings.most_features(), "sizes")
    form = SUBSPACE if len(values.get("subspace.origin", ())) else DIAGONAL if rows < d else FULL
    lengths = axes_of(n_features, settings.n_columns, form, bool(np.any(core.get("skew_width", 0))))
    lengths |= {"clusters": len(core["cluster_id"]), "verdicts": len(core.get("verdict_votes", ()))}
    blank = widened(blank_state(settings, n_features, form, max(c, 1)), **lengths)
    if not c:
        values = {path: value for path, value in values.items() if not path.startswith("summary.")}
    state = assemble(State, dict(leaves(blank)) | values | {"summary.n_cells": c})
    if not state.tracks.size:
        return state
    now, cells = state.n_samples, state.summary.in_use()
    schedule = state.schedule.replace(passed_at=now).after_pass(
        now, settings.merge_every, cells.mean.shape[1], Outcome(now / 2)
    )
    return state.replace(schedule=schedule, vocabulary=vocabulary_of(state.vocabulary.code, cells))


def answering(state: State, settings: Settings) -> State:
    """A `bare` state with its clusters as they are, and all else derived anew."""
    if not state.summary.n_cells or not state.tracks.size:
        return state
    state, cells = upkeep.current_cells(state, 0.0)
    return upkeep.installed(
        state, upkeep.within_clusters(state, cells, fitted_afresh(state, cells), settings), settings
    )


def fitted_afresh(state: State, cells: Cells) -> upkeep.Fitted:
    ready = upkeep.fitted(state, cells, upkeep.Coordinates.of(state))
    for _ in range(METRIC_FITS - 1):
        ready = upkeep.fitted(state, cells, ready.coordinates)
    return ready


def _by_path(core: Mapping[str, Any]) -> Values:
    """Also checks what no state may hold, whatever its shape."""
    for name, value in ((name, core[name]) for name in CORE if name in core):
        if name in ("feature_sample", "verdict_rows"):
            _require(not np.isinf(value).any(), name)
        elif name in ("feature_step", "feature_low", "feature_high"):
            _require(not np.isnan(value).any(), name)
        else:
            _require(bool(np.isfinite(value).all()), name)
    count = core.get("feature_count", np.zeros(0))
    _require(bool((count >= 0).all() and (count == np.floor(count)).all()), "feature_count")
    _require(
        bool((np.diff(core.get("cluster_is_dormant", np.zeros(0)).astype(int)) >= 0).all()),
        "order of clusters",
    )
    _require(len(set(core["cluster_id"].tolist())) == len(core["cluster_id"]), "ids")
    return {path: core[name] for name, path in CORE.items() if name in core or name not in OPTIONAL}


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what} cannot be right")
