"""All that a model has learned, but for the names of its features and its events."""

from __future__ import annotations

import numpy as np

from evostream.adaptation.schedule import Schedule
from evostream.adaptation.tracks import Tracks
from evostream.detection.record import BINS, FAMILIAR, Record
from evostream.detection.trust import Trust
from evostream.detection.whole import Whole
from evostream.engine.settings import Settings
from evostream.gaussian.lanes import WIDTH
from evostream.packing import NONE, Packed, ScratchFloat, ScratchInt, assemble
from evostream.structure.density import Density
from evostream.summary.clock import Clock
from evostream.summary.summary import Summary, gates_for
from evostream.summary.survey import Survey


class State(Packed):
    """`step` adds each sample to it in place. All else that changes a model makes a new one."""

    clock: Clock
    survey: Survey
    summary: Summary
    density: Density
    tracks: Tracks
    next_id: int
    adapts: int  # whether half_life is "auto"
    schedule: Schedule
    trust: Trust
    whole: Whole
    record: Record

    # What is known of the sample at hand, as bits. River scores a sample several times, and then learns it.
    known: ScratchInt = 0
    mixture_remoteness: ScratchFloat = 0.0
    is_familiar: ScratchInt = 0
    # The answers for it.
    label: ScratchInt = 0
    remoteness: ScratchFloat = 0.0
    score: ScratchFloat = 0.0
    log_density: ScratchFloat = 0.0

    @property
    def d(self) -> int:
        return self.length("d")

    @property
    def n_samples(self) -> int:
        return self.clock.n_samples


def blank_state(settings: Settings, d: int = 0, is_diagonal: bool = True, capacity: int = 1) -> State:
    """A state that has learned nothing."""
    lengths = {"cells": capacity, "d": d, "rows": 1 if is_diagonal else d, "lanes": WIDTH}
    lengths |= {"components": 0, "blocks": 0, "clusters": 0, "records": FAMILIAR + 1, "bins": BINS}
    values = {
        "clock.half_life": settings.half_life,
        "adapts": int(settings.adapts),
        "survey.step": np.full(d, np.inf),
        "survey.last": np.full(d, np.nan),
        "summary.cells.cluster": np.full(capacity, NONE),
        "summary.cells.component": np.full(capacity, NONE),
    }
    state = assemble(State, values, lengths)
    return state.replace(summary=state.summary.replace(gates=gates_for(d)))
