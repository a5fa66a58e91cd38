"""The engine: a state, and the upkeep that runs between samples."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from evostream.engine import adaptation, alarms, growth, schedule
from evostream.engine.cells import Cells
from evostream.engine.compression import compress
from evostream.engine.evidence import as_evidence
from evostream.engine.identity import Event
from evostream.engine.kernels import calls
from evostream.engine.kernels.state import MIXTURE, State
from evostream.engine.kernels.step import DENSITY, LEARN, PREDICT, SCORE
from evostream.engine.metric import Metric, Scales, fit_metric, measure_features
from evostream.engine.regrouping import regroup
from evostream.engine.settings import Settings

REMEMBERED_EVENTS = 1000
# A cell is dropped when it has decayed to this weight, and to this share of the heaviest.
NEGLIGIBLE_WEIGHT = 1e-4
# Between passes the metric is fitted again only if the stream has grown by this factor.
METRIC_LIFETIME = 2.5
# A cell that is wider than most takes samples from farther off, by up to this factor in variance.
WIDEST_GATE = 3.0


class Answers(NamedTuple):
    """For each row, from the model as it was before that row."""

    cluster: np.ndarray
    score: np.ndarray
    anomaly: np.ndarray


class Engine:
    """Learns from rows of doubles, in which NaN is missing. Callers have checked them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.events: deque[Event] = deque(maxlen=REMEMBERED_EVENTS)
        # A block for no features is small, however many cells it has.
        self.state = State(settings.max_cells, 0, True)
        self.state.half_life, self.state.adapts = settings.half_life, int(settings.adapts)
        self._thresholds: dict[tuple[int, float], float] = {}

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_thresholds": {}}

    def add_features(self, count: int) -> None:
        self.state = growth.with_more_features(self.state, count, self.settings)
        self._thresholds.clear()

    def watch(self, density: int) -> None:
        """From now on, keep up what a detector with that density needs."""
        if not self.state.watched >> density & 1:
            if density != MIXTURE and not self.state.watched >> 1 and self.state.n_cells:
                self._write_whole(Cells.read(self.state))
            self.state.watched |= 1 << density

    def run(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        times: np.ndarray | None = None,
        *,
        predicts: bool = False,
        density: int | None = None,
        alarm: alarms.Rule | None = None,
    ) -> Answers:
        """Answer each row, and then learn it if there are weights. Times are NaN if there are no stamps."""
        n, nothing = len(rows), np.empty(0)
        if rows.shape != (n, self.state.d) or rows.dtype != np.float64 or not rows.flags.c_contiguous:
            raise TypeError(f"The engine takes contiguous doubles in {self.state.d} columns.")
        labels, anomalies = np.empty(n * predicts, np.int64), np.empty(n * (alarm is not None), bool)
        needs_density = alarm is not None and alarm.log_epsilon is not None
        scores = np.empty((3, n * (density is not None)))
        jobs = PREDICT * predicts | SCORE * (density is not None) | DENSITY * needs_density
        jobs, density = jobs | LEARN * (weights is not None), density or MIXTURE
        learned = (nothing, nothing) if weights is None else (weights, times)
        start = 0
        while start < n:
            end = calls.run_rows(self.state.address, rows, *learned, start, jobs, density, labels, scores)
            if alarm is not None and alarm.log_epsilon is not None:
                anomalies[start:end] = scores[2, start:end] < alarm.log_epsilon
            elif alarm is not None:
                anomalies[start:end] = scores[1, start:end] > self._threshold(density, alarm.rate)
            if weights is not None and self._is_upkeep_due():
                self.upkeep()
            start = end
        return Answers(labels, scores[0], anomalies)

    def _threshold(self, density: int, rate: float) -> float:
        if (density, rate) not in self._thresholds:
            self._thresholds[density, rate] = alarms.threshold(self.state, density, rate)
        return self._thresholds[density, rate]

    def _is_upkeep_due(self) -> bool:
        state = self.state
        is_time = state.n_samples >= min(state.due, state.settling_due)
        return state.n_cells > 0 and (is_time or state.n_cells == state.capacity)

    def cells(self) -> Cells:
        """The cells, with their weights as they are now."""
        cells, state = Cells.read(self.state), self.state
        return (
            cells
            if state.now == state.epoch
            else cells.decayed(2 ** ((state.epoch - state.now) / state.half_life))
        )

    def upkeep(self) -> None:
        """Make room if the cells are all in use, run a pass if one is due, and renew the alarms."""
        state = self.state
        if state.n_samples >= state.due or state.n_cells == state.capacity:
            self._rework_cells()
        alarms.settle(state)
        self._thresholds.clear()

    def _rework_cells(self) -> None:
        state = self.state
        if state.half_life < math.inf:
            calls.rescale(state.address)
        cells = Cells.read(state)
        cells = cells.select(cells.weight >= NEGLIGIBLE_WEIGHT * min(1.0, cells.weight.max()))
        if state.n_samples >= state.due:
            self.run_pass(adaptation.forget(cells, state) if state.adapts else cells)
        else:
            is_stale = state.n_samples > METRIC_LIFETIME * state.passed_at
            metric = self.fit_metric(cells)[0] if is_stale else Metric.read(state)
            self._write(compress(cells, metric) if cells.size == state.capacity else cells, metric)

    def run_pass(self, cells: Cells) -> None:
        """Make these the model's cells, and find their clusters."""
        state, n_moving = self.state, self.state.n_moving
        metric, scales = self.fit_metric(cells)
        while cells.size >= state.capacity:
            cells = compress(cells, metric)
        cells, clusters, events = regroup(cells, metric, scales, state, self.settings)
        if state.adapts and (carried := adaptation.set_in_motion(cells, clusters, state)) is not None:
            cells = adaptation.forget(carried, state)
            metric, scales = self.fit_metric(cells)
            cells, clusters, later = regroup(cells, metric, scales, state, self.settings)
            events += later
            state.n_moving = int(np.count_nonzero(state.used("cluster_motion") == adaptation.MOVING))
        self.events.extend(events)
        self._write(cells, metric)
        schedule.plan_next_pass(
            state, clusters, bool(events) or state.n_moving > n_moving, self.settings.merge_every
        )

    def fit_metric(self, cells: Cells) -> tuple[Metric, Scales]:
        state = self.state
        earlier = Metric.read(state)
        sharpness = earlier.sharpness if earlier.sharpness.any() else cells.sharpness()
        completed = as_evidence(cells).completed(sharpness)
        scales = measure_features(completed, state)
        n_varying = int(np.count_nonzero(scales.varies))
        # The scale that stood in for a constant feature depends on its units, so it must leave no trace.
        metric = fit_metric(completed, scales, earlier if n_varying == state.n_varying else None)
        state.n_varying = n_varying
        return metric, scales

    def _write(self, cells: Cells, metric: Metric) -> None:
        state, means = self.state, cells.completed(metric.sharpness).mean
        if state.watched >> 1:
            self._write_whole(cells)
        # A wide cell would catch samples that have nothing to do with it, so it counts as farther off.
        spreads = metric.spreads(cells.scatter) / cells.weight
        handicap = (spreads - state.gate).clip(0.0, 1e30)
        cells._replace(mean=np.where(cells.observed > 0, cells.mean, means)).write(state)
        metric.write(state)
        state.put("cell_place", metric.places(means).T)
        state.put("cell_handicap", handicap)
        state.put("cell_gate", state.gate * (spreads / state.d).clip(1.0, WIDEST_GATE))

    def _write_whole(self, cells: Cells) -> None:
        whole = cells.total()
        for name in ("mean", "observed", "scatter"):
            self.state.put("whole_" + name, getattr(whole, name))
