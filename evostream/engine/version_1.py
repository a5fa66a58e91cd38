"""A state from a file of format version 1.

Such a file has the whole core, and beside it the metric and the components that answered. They go on
answering until the next pass, so that the model's labels and scores stay as they were.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from evostream.anomaly.trust import Trust
from evostream.anomaly.whole import Whole
from evostream.cluster.density import Density
from evostream.core.metric import Metric
from evostream.core.summary import Summary
from evostream.engine import core
from evostream.engine.settings import Settings
from evostream.engine.state import State


def migrated(old: Mapping[str, Any], settings: Settings) -> State:
    """`old` has the file's numbers and arrays."""
    # The strict density had no record, and starts from the mixture's.
    scores = {
        name: old[name][[0, 1, 2, 3, 0]].astype(np.float32) for name in ("scores_settled", "scores_recent")
    }
    state = core.bare({**old, **scores, "cluster_last_seen": old["cluster_heard"]}, settings)
    if not state.summary.n_cells:
        return state
    cells = state.summary.in_use()._replace(component=old["cell_component"], mass=old["cell_mass"])
    metric = Metric(old["metric_origin"], old["metric_whitener"], old["metric_sharpness"], old["n_varying"])
    components = (old["component_" + name] for name in ("cluster", "log_peak", "mean", "whitener"))
    tracks = state.tracks._replace(
        motion=old["cluster_motion"],
        interval=old["cluster_interval"],
        centre=old["cluster_centre"],
        sharpness=old["cluster_sharpness"],
        velocity=old["cluster_velocity"],
        memory=old["cluster_memory"],
    )
    return state.replace(
        summary=Summary.of(cells, metric, settings.max_cells),
        density=Density.of(*components),
        trust=Trust(old["component_mass"], old["component_doubt"], old["cell_unit"], 1.0),
        whole=Whole.of(cells, state.n_features),
        tracks=tracks,
    )
