"""The engine: a state, the steps that answer and learn, and the upkeep between them."""

from __future__ import annotations

import copy
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from evostream.anomaly import alarms
from evostream.anomaly.record import MIXTURE
from evostream.cluster.identity import Event
from evostream.cluster.movement import within_range
from evostream.core.cells import Cells
from evostream.core.clock import BORNE_OUT, REFUTED, UNDECIDED
from evostream.engine import calls, growth, upkeep
from evostream.engine.explaining import Explanation, explained
from evostream.engine.settings import Settings
from evostream.engine.state import State, blank_state
from evostream.engine.step import DENSITY_UNIT, DONE, LEARN, LOG_DENSITY, OVERDUE, PREDICT, SCORE
from evostream.limits import REMEMBERED_EVENTS

_NOTHING = np.empty(0)


class Processed(NamedTuple):
    """For each row, the answers from before it was learned."""

    cluster: Any
    score: Any
    anomaly: Any


class Judge(NamedTuple):
    """How a detector judges. Alarms go by density if there is a bound on it, and else by the rate."""

    density: int
    rate: float
    contamination: float | None
    log_epsilon: float | None

    @property
    def jobs(self) -> int:
        """What a step must do for it to judge a sample."""
        return SCORE | self.density * DENSITY_UNIT | LOG_DENSITY * (self.log_epsilon is not None)


class Engine:
    """Learns from rows of doubles, in which NaN is missing. Callers check them, and take turns.

    A step is a kernel, which nothing interrupts, and upkeep ends by swapping a new state in. So the
    state is sound whenever an exception comes, and upkeep that was cut short is done again.
    """

    def __init__(
        self, settings: Settings, state: State | None = None, events: tuple[Event, ...] = ()
    ) -> None:
        self.settings = settings
        self._swap(blank_state(settings) if state is None else state, events)

    def _swap(self, state: State, events: tuple[Event, ...]) -> None:
        thresholds: dict[Judge, float] = {}
        self.state, self.address, self.events, self._thresholds = (
            state,
            state.address(),
            events[-REMEMBERED_EVENTS:],
            thresholds,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.settings, self.state, self.events)

    def with_features(self, d: int) -> Engine:
        """The successor of this engine, for more features."""
        return Engine(self.settings, growth.with_features(self.state, d, self.settings), self.events)

    def regrouped(self, settings: Settings) -> Engine:
        """A copy with those settings, after a pass."""
        state = copy.deepcopy(self.state)
        if not state.summary.n_cells:
            return Engine(settings, state, self.events)
        state, cells = upkeep.with_true_weights(state)
        state, events = upkeep.after_pass(state, cells, state.tracks, settings, [])
        return Engine(settings, state, (*self.events, *events))

    def upkeep(self) -> None:
        clock = self.state.clock
        state, events = upkeep.upkept(self.state, self.settings)
        if clock.verdict != UNDECIDED:
            state = state.replace(clock=state.clock.replace(verdict=UNDECIDED, doubted_weight=0.0))
        if clock.verdict == BORNE_OUT:
            # The sample that was doubted has decayed with all the rest, so it is learned again at its own
            # time.
            state = copy.deepcopy(state.replace(clock=state.clock.replace(n_samples=clock.n_samples - 1)))
            calls.one(
                state.address(), state.doubted_row.tobytes(), LEARN, clock.doubted_weight, clock.doubted_time
            )
            state, later = upkeep.upkept(
                state.replace(clock=state.clock.replace(n_samples=clock.n_samples)), self.settings
            )
            events += later
        self._swap(state, (*self.events, *events))
        if clock.verdict == REFUTED:
            warnings.warn(
                f"The time stamp {clock.doubted_time:.15g} lies far ahead of those around it, which are near "
                f"{clock.now:.15g}. Its sample counts as of then. Check the clock and the stamps' unit.",
                stacklevel=2,
            )

    def learn(self, row: np.ndarray, jobs: int, weight: float, time: float) -> None:
        packed = row.tobytes()
        while (outcome := calls.one(self.address, packed, jobs, weight, time)) != DONE:
            self.upkeep()
            if outcome != OVERDUE:
                break

    def run(
        self,
        rows: np.ndarray,
        jobs: int,
        judge: Judge | None = None,
        weights: np.ndarray = _NOTHING,
        times: np.ndarray = _NOTHING,
        *,
        reasons: dict[int, Explanation] | None = None,
    ) -> Processed:
        """Do the jobs for each row in turn. A time of NaN is no stamp.

        With a judge there are alarms too, and `reasons` gets their explanations, by row.
        """
        n = len(rows)
        if rows.shape != (n, len(self.state.row)) or rows.dtype != np.float64 or not rows.flags.c_contiguous:
            raise TypeError(f"The engine takes contiguous doubles in {len(self.state.row)} columns.")
        labels, scores = np.empty(n * bool(jobs & PREDICT), np.int64), np.empty(n * bool(jobs & SCORE))
        anomalies, start = np.zeros(n * (judge is not None), bool), 0
        while start < n:
            count, outcome = calls.many(
                self.address,
                rows[start:],
                weights[start:],
                times[start:],
                jobs,
                *self._bounds(judge),
                n if reasons is None else int(start in reasons),
                labels[start:],
                scores[start:],
                anomalies[start:],
            )
            start += count
            if outcome == calls.PAUSED and reasons is not None and judge is not None:
                reasons[start] = self.explain(rows[start], judge.density)
            elif outcome != DONE:
                self.upkeep()
        return Processed(labels, scores, anomalies)

    def is_alarm(self, judge: Judge) -> bool:
        """For the sample that a step has just done the judge's jobs for."""
        most_remote, least_dense = self._bounds(judge)
        return self.state.remoteness > most_remote or self.state.log_density < least_dense

    def _bounds(self, judge: Judge | None) -> tuple[float, float]:
        """The remoteness above which a sample earns an alarm, and the log density below which it does."""
        if judge is None:
            return math.inf, -math.inf
        if judge.log_epsilon is not None:
            return math.inf, judge.log_epsilon
        if judge not in self._thresholds:
            state = self.state
            d = state.length("d") + state.length("wide") - state.length("rank")
            self._thresholds[judge] = alarms.threshold(
                state.record, judge.density, judge.rate, judge.contamination, d
            )
        return self._thresholds[judge], -math.inf

    def cells(self) -> Cells:
        """The cells, with their weights as they are now."""
        cells, kept = self.state.summary.in_use(), self.state.clock.decay()
        cells = within_range(cells, self.state.tracks, self.state.survey)
        return cells if kept == 1 else cells.decayed(kept)

    def log_density(self, row: np.ndarray, density: int) -> float:
        """0 if there is nothing to measure: the density over no features is 1."""
        value = self._measure(row, density).log_density
        return 0.0 if math.isnan(value) else value

    def probabilities(self, row: np.ndarray) -> dict[int, float]:
        state = self._measure(row, MIXTURE)
        is_clustered = state.density.cluster >= 0
        if not is_clustered.any():
            return {}
        fits = state.density.fits[is_clustered]
        shares = np.bincount(
            state.density.cluster[is_clustered], np.exp(fits - fits.max()), state.tracks.size
        )
        return dict(zip(state.tracks.id.tolist(), (shares / shares.sum()).tolist(), strict=True))

    def explain(self, row: np.ndarray, density: int) -> Explanation:
        return explained(self._measure(row, density), row, density)

    def _measure(self, row: np.ndarray, density: int) -> State:
        calls.one(self.address, row.tobytes(), LOG_DENSITY | density * DENSITY_UNIT, 0.0, 0.0)
        return self.state
