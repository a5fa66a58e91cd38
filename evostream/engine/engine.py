"""The engine: a state, the steps that answer and learn, and the upkeep between them."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from evostream.anomaly.histograms import MIXTURE
from evostream.cluster.density import FARTHEST
from evostream.cluster.identity import Event
from evostream.core.cells import Cells
from evostream.core.clock import BORNE_OUT, REFUTED, UNDECIDED
from evostream.engine import calls, growth, upkeep
from evostream.engine.explaining import Explanation, explained
from evostream.engine.settings import Settings
from evostream.engine.state import State, blank_state
from evostream.engine.step import DENSITY_UNIT, DONE, LEARN, LOG_DENSITY, OVERDUE, PREDICT, SCORE, THRESHOLD
from evostream.engine.teaching import taught
from evostream.limits import MAX_VERDICTS, REMEMBERED_EVENTS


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
        return SCORE | self.density * DENSITY_UNIT | (THRESHOLD if self.log_epsilon is None else LOG_DENSITY)

    @property
    def bounds(self) -> calls.Bounds:
        return calls.Bounds(self.rate, self.contamination or 0.0, self.log_epsilon or 0.0)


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
        self.state, self.address, self.events = state, state.address(), events[-REMEMBERED_EVENTS:]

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
        state, cells = upkeep.current_cells(state)
        state, events = upkeep.after_pass(state, cells, state.tracks, settings, [])
        return Engine(settings, state, (*self.events, *events))

    def upkeep(self) -> None:
        clock = self.state.clock
        state, events = upkeep.maintained(self.state, self.settings)
        if clock.verdict != UNDECIDED:
            state = state.replace(clock=state.clock.replace(verdict=UNDECIDED, suspect_weight=0.0))
        if clock.verdict == BORNE_OUT:
            # The sample that was doubted has decayed with all the rest, so it is learned again at its own
            # time.
            state = copy.deepcopy(state.replace(clock=state.clock.replace(n_samples=clock.n_samples - 1)))
            calls.one(
                state.address(), state.suspect_row.tobytes(), LEARN, clock.suspect_weight, clock.suspect_time
            )
            state, later = upkeep.maintained(
                state.replace(clock=state.clock.replace(n_samples=clock.n_samples)), self.settings
            )
            events += later
        self._swap(state, (*self.events, *events))
        if clock.verdict == REFUTED:
            warnings.warn(
                f"The time stamp {clock.suspect_time:.15g} lies far ahead of those around it, which are near "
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
        weights: np.ndarray = calls.NOTHING,
        times: np.ndarray = calls.NOTHING,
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
                *(judge.bounds if judge else calls.Bounds()),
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

    def is_alarm(self, row: np.ndarray, judge: Judge) -> bool:
        return bool(self.run(row[None], judge.jobs, judge).anomaly[0])

    def teach(self, rows: np.ndarray, are_anomalies: np.ndarray) -> None:
        """Take verdicts on the rows, which are not learned."""
        state = self.state
        for start in range(0, len(rows), MAX_VERDICTS):
            part = slice(start, start + MAX_VERDICTS)
            state = taught(
                state, state.verdicts.followed_by(rows[part], np.where(are_anomalies[part], 1.0, -1.0))
            )
        self._swap(state, self.events)

    def cells(self) -> Cells:
        """The cells, with their weights and places as they are now."""
        cells, kept = upkeep.caught_up(self.state), self.state.clock.decay()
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

    def distances(self) -> dict[Hashable, float]:
        """Of the sample last predicted, from each cluster's nearest component.

        A missing feature adds the 1 that is usual to the square.
        """
        state = self.state
        ids, unseen = state.tracks.id.tolist(), len(state.summary.point) - state.summary.n_observed
        least = [FARTHEST] * (len(ids) + 1)
        for cluster, distance in zip(
            state.density.cluster.tolist(), state.density.distances.tolist(), strict=True
        ):
            if distance < least[cluster]:
                least[cluster] = distance
        return {id: math.sqrt(square + unseen) for id, square in sorted(zip(ids, least, strict=False))}

    def explain(self, row: np.ndarray, density: int) -> Explanation:
        return explained(self._measure(row, density), row, density)

    def _measure(self, row: np.ndarray, density: int) -> State:
        calls.one(self.address, row.tobytes(), LOG_DENSITY | density * DENSITY_UNIT, 0.0, 0.0)
        return self.state
