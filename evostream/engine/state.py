"""All that a model has learned, but for the names of its features and its events."""

from __future__ import annotations

from typing import Annotated

import numpy as np

from evostream.anomaly.histograms import BINS, N_HISTOGRAMS, ScoreHistograms
from evostream.anomaly.single import SingleGaussian
from evostream.anomaly.trust import Trust
from evostream.anomaly.verdicts import Verdicts
from evostream.cluster.density import Density
from evostream.cluster.schedule import Schedule
from evostream.cluster.tracks import Tracks
from evostream.cluster.tree import Tree
from evostream.cluster.wandering import Path
from evostream.core.categories import SLOTS, Vocabulary, sketch_width
from evostream.core.cells import EXEMPLARS
from evostream.core.clock import Clock
from evostream.core.marginals import SAMPLE_SIZE, Marginals
from evostream.core.skew import Skew
from evostream.core.subspace import RANK, Subspace
from evostream.core.summary import Summary, gates_for
from evostream.engine.settings import DIAGONAL, FULL, SUBSPACE, Settings
from evostream.gaussian.lanes import WIDTH
from evostream.packing import NONE, SCRATCH, Axes, Packed, ScratchFloat, ScratchInt, assemble


class State(Packed):
    """`step` adds each sample to it in place. All else that changes a model makes a new one."""

    clock: Clock
    marginals: Marginals
    skew: Skew
    vocabulary: Vocabulary
    subspace: Subspace
    summary: Summary
    density: Density
    tree: Tree
    tracks: Tracks
    next_id: int
    adapts: int  # whether half_life is "auto"
    path: Path
    schedule: Schedule
    trust: Trust
    single: SingleGaussian
    histograms: ScoreHistograms
    verdicts: Verdicts
    suspect_row: Annotated[np.ndarray, Axes("row")]  # the sample whose stamp the clock doubts

    # The sample at hand, as the codes of its categories and then its features.
    row: Annotated[np.ndarray, Axes("row", scratch=True)] = SCRATCH
    working: Annotated[np.ndarray, Axes("features", scratch=True)] = SCRATCH  # its features on their scales
    scaled: Annotated[np.ndarray, Axes("wide", scratch=True)] = SCRATCH
    off_subspace: ScratchFloat = 0.0  # its squared distance
    rarities: Annotated[np.ndarray, Axes("columns", scratch=True)] = SCRATCH
    # What is known of it, as bits. River scores a sample several times, and then learns it.
    known: ScratchInt = 0
    ranked_remoteness: ScratchFloat = 0.0
    mixture_remoteness: ScratchFloat = 0.0
    strict_ranked_remoteness: ScratchFloat = 0.0
    rank_factor: ScratchFloat = 0.0  # what verdicts have done to those
    alarm_factor: ScratchFloat = 0.0
    strict_remoteness: ScratchFloat = 0.0
    is_familiar: ScratchInt = 0
    # The answers for it.
    label: ScratchInt = 0
    remoteness: ScratchFloat = 0.0
    score: ScratchFloat = 0.0
    log_density: ScratchFloat = 0.0
    # The remoteness that earns an alarm, and the density, rate and contamination that it was worked out for.
    threshold: ScratchFloat = 0.0
    threshold_density: ScratchInt = 0
    threshold_rate: ScratchFloat = 0.0
    threshold_contamination: ScratchFloat = 0.0

    @property
    def n_features(self) -> int:
        """The numeric ones."""
        return self.length("features")

    @property
    def n_samples(self) -> int:
        return self.clock.n_samples

    @property
    def form(self) -> str:
        return (
            SUBSPACE if self.length("wide") else DIAGONAL if self.length("rows") < self.length("d") else FULL
        )

    def check(self) -> None:
        wanted = axes_of(self.n_features, self.length("columns"), self.form, bool(self.skew.width.any()))
        if any(self.length(axis) != length for axis, length in wanted.items()):
            raise ValueError("the parts have the wrong widths")


def axes_of(n_features: int, n_columns: int, form: str, is_skewed: bool = False) -> dict[str, int]:
    """The lengths of the axes that go by the numeric features and the categorical columns."""
    wide, rank = (n_features, RANK) if form == SUBSPACE else (0, 0)
    d = sketch_width(n_columns) + (rank or n_features)
    rows = min(d, 1) if form == DIAGONAL else d
    feature_rows = n_features if form == FULL and d > 1 else min(d, 1)
    return {
        "features": n_features,
        "feature_rows": feature_rows,
        "raw": n_features * is_skewed,
        "raw_rows": feature_rows * is_skewed,
        "exemplars": EXEMPLARS,
        "sample": SAMPLE_SIZE,
        "columns": n_columns,
        "values": SLOTS,
        "row": n_columns + n_features,
        "wide": wide,
        "rank": rank,
        "one": 1,
        "d": d,
        "rows": rows,
    }


def blank_state(settings: Settings, n_features: int = 0, form: str = FULL, capacity: int = 1) -> State:
    """A state that has learned nothing."""
    lengths = axes_of(n_features, settings.n_columns, form) | {"cells": capacity, "lanes": WIDTH}
    lengths |= {
        "components": 0,
        "blocks": 0,
        "joins": 0,
        "pair": 2,
        "verdicts": 0,
        "levels": 0,
        "clusters": 0,
        "histograms": N_HISTOGRAMS,
        "bins": BINS,
    }
    values = {
        "clock.half_life": settings.half_life,
        "adapts": int(settings.adapts),
        "subspace.rest_variance": 1.0,
        **{"marginals." + name: values for name, values in Marginals.blank(n_features)._asdict().items()},
        "summary.cells.cluster": np.full(capacity, NONE),
        "summary.cells.component": np.full(capacity, NONE),
    }
    gates = gates_for(lengths["d"])._asdict()
    return assemble(State, values | {"summary.gates." + name: gate for name, gate in gates.items()}, lengths)
