"""All that can be done with `state.sample`, as one function, so that it is compiled only once."""

from __future__ import annotations

from evostream.engine.kernels import learning, scoring
from evostream.engine.kernels.mixture import log_density, measure_components
from evostream.engine.kernels.state import N_DENSITIES, NONE, State

# What a step may be asked for, as bits.
PREDICT, SCORE, DENSITY, LEARN, RESCALE = 1, 2, 4, 8, 16


def step(state: State, jobs: int, density: int, weight: float, time: float) -> int:
    """Leave the answers in the state, then learn. Return whether upkeep is due."""
    if jobs & PREDICT:
        cluster = 0
        if state.n_clusters > 1:
            cluster = state.component_cluster[measure_components(state, state.n_clustered)]
        state.label = state.cluster_id[cluster] if state.n_clusters else NONE
    if jobs & (SCORE | LEARN):
        for each in range(N_DENSITIES):
            is_asked = each == density and jobs & SCORE != 0
            is_recorded = jobs & LEARN != 0 and scoring.is_recorded(state, each)
            if is_asked or is_recorded:
                remoteness = scoring.remoteness(state, each)
                if is_asked:
                    state.remoteness, state.score = remoteness, scoring.as_score(state, remoteness)
                if is_recorded:
                    scoring.record(state, each, remoteness)
    if jobs & DENSITY:
        state.log_density = log_density(state, density)
    if jobs & RESCALE:
        learning.rescale(state)
    if jobs & LEARN:
        return learning.learn(state, weight, time)
    return False
