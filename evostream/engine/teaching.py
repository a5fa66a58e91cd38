"""Giving a state its verdicts, in the coordinates that it now has."""

from __future__ import annotations

import numpy as np

from evostream.anomaly.verdicts import Verdicts
from evostream.engine import calls
from evostream.engine.state import State


def taught(state: State, verdicts: Verdicts) -> State:
    """With these verdicts, whitened and within their capacity.

    A cell in which more rows were confirmed than cleared loses its normal mass.
    """
    if not len(verdicts.votes) or not len(state.density.cluster):
        return state.replace(verdicts=verdicts)
    verdicts, cells = placed(state, verdicts)
    while len(verdicts.votes) > verdicts.capacity:
        verdicts, cells = placed(state, verdicts.pooled(state.length("columns")))
    summary, trust = state.summary, state.trust
    verdicts = verdicts.against(summary.whitened_means, summary.cells.mass, trust.cell_unit)
    mass = summary.cells.mass * (np.bincount(cells + 1, verdicts.votes, summary.capacity + 1)[1:] <= 0)
    if mass.sum() < 1 / 2:  # normal is what most of the stream is, whatever was said of it
        return state.replace(verdicts=verdicts)
    mass /= mass.sum()
    shares = np.bincount(np.maximum(summary.cells.component, 0), mass, len(trust.mass))
    summary = summary.replace(cells=summary.cells._replace(mass=mass))
    return state.replace(verdicts=verdicts, summary=summary, trust=trust._replace(mass=shares))


def placed(state: State, verdicts: Verdicts) -> tuple[Verdicts, np.ndarray]:
    """With their coordinates in the metric, and the cell that each lies in, or -1."""
    whitened, cells = calls.locate(state, verdicts.rows)
    return verdicts.replace(whitened=whitened.T.copy()), cells
