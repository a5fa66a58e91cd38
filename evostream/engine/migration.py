"""A state from a file of format version 1 or 2.

Such a file lacks the features' scales, which start as linear, and their samples, which are made up from the
cells. Beside its core it has the components that answered. They go on answering until the next pass, so that
the model's labels stay as they were.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from evostream.anomaly.histograms import FAMILIAR, MIXTURE, STRICT
from evostream.cluster.density import Components, Density
from evostream.core.cells import EXEMPLARS
from evostream.core.marginals import SAMPLE_SIZE
from evostream.core.metric import Metric
from evostream.engine import saving, upkeep
from evostream.engine.settings import Settings
from evostream.engine.state import State
from evostream.gaussian import matrices
from evostream.packing import NONE

# The mixture's score has changed. Its old histogram stands in as this many scores, which new ones soon
# outweigh.
STAND_IN_SCORES = 1000
# The fields of a track that a file of version 1 has.
TRACKS = ("motion", "velocity", "memory")


def migrated(old: Mapping[str, Any], version: int, settings: Settings) -> State:
    """`old` has the file's numbers and arrays, those of its cache included."""
    # In version 1 the strict density had no histogram, and starts from the mixture's.
    scores = (old["scores_settled"] + old["scores_recent"])[[0, 1, 2, 3, 0 if version == 1 else 4]]
    scores[[MIXTURE, FAMILIAR, STRICT]] *= min(1.0, STAND_IN_SCORES / max(scores[MIXTURE].sum(), 1.0))
    copies = old["cell_repeats"] / np.where(old["cell_weight"] > 0, old["cell_weight"], 1.0)
    core = {
        **old,
        "scores_settled": scores.astype(np.float32),
        "scores_recent": np.zeros(scores.shape, np.float32),
        "cluster_last_seen": old["cluster_heard" if version == 1 else "cluster_last_seen"],
        "cell_copies": np.repeat(copies[:, None], EXEMPLARS, axis=1).astype(np.float32),
    }
    state = saving.bare(core, settings)
    if not state.summary.n_cells:
        return state
    marginals = state.marginals.imitating(state.summary.in_use(), state.skew)
    state = state.replace(marginals=marginals._replace(count=np.minimum(marginals.count, SAMPLE_SIZE)))
    with suppress(KeyError, ValueError):  # a cache was never promised
        return _with_old_components(state, old, version, settings)
    return saving.answering(state, settings)


def _with_old_components(state: State, old: Mapping[str, Any], version: int, settings: Settings) -> State:
    names, now = ("cluster", "log_peak", "mean", "whitener"), state.n_samples
    if version == 1:
        density, owners = Density.of(*(old["component_" + name] for name in names)), old["cell_component"]
        motion = {name: old["cluster_" + name] for name in TRACKS}
    else:
        density = Density(**{name: old["cache/density." + name] for name in names})
        owners = old["cache/summary.cells.component"]
        motion = {name: old["cache/tracks." + name] for name in (*TRACKS, "least_share", "proven")}
    state = state.replace(tracks=state.tracks._replace(**motion))
    state, cells = upkeep.current_cells(state, 0.0)
    ready = saving.fitted_afresh(state, cells)
    found = upkeep.within_clusters(state, cells, ready, settings)
    components = _components(density, ready.coordinates.metric, float(ready.evidence.weight.sum()))
    if len(owners) != cells.size or not now or (owners == NONE).all():
        raise ValueError("its cells have changed since its components were found")
    found = found._replace(cells=cells._replace(component=owners), components=components)
    return upkeep.installed(state, found, settings)


def _components(density: Density, metric: Metric, total: float) -> Components:
    everyone = range(len(density.cluster))
    means, whiteners = (
        np.array([part(k) for k in everyone]) for part in (density.mean_of, density.whitener_of)
    )
    if not (matrices.diagonal(whiteners) > 0).all():
        raise ValueError("a feature is newer than its components")
    weights = total * np.exp(density.log_peak - np.log(matrices.diagonal(whiteners)).sum(axis=1))
    if matrices.is_diagonal(whiteners):
        return Components(weights, means, (metric.whitener / whiteners) ** 2, density.cluster)
    scale = matrices.diagonal(metric.whitener)
    roots = metric.whitener / scale @ np.linalg.inv(whiteners / scale)
    return Components(weights, means, roots @ roots.swapaxes(1, 2), density.cluster)
