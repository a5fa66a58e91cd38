"""An engine with the names of its features and the kind of its clock: all that a model has learned."""

from __future__ import annotations

import copy
import math
import struct
import threading
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from evostream.engine import calls
from evostream.engine.engine import Engine, Judge, Processed
from evostream.engine.explaining import Explanation
from evostream.engine.settings import Settings
from evostream.engine.step import ABSTAIN, LEARN, PREDICT, REFUSED, UPKEEP_DUE
from evostream.models import clock
from evostream.models.categories import Category
from evostream.models.clock import UNSTAMPED
from evostream.models.features import Coder, Features, Sample, numbers_in
from evostream.models.tables import Table

# What packing a dict raises if it is not simply numbers under the known keys.
NOT_PLAIN = (KeyError, struct.error, OverflowError, TypeError, ValueError)
_NO_STAMP = math.nan


class Reasons(dict[Hashable, float]):
    """Each feature's share of an anomaly, the largest first.

    Attributes
    ----------
    usual
        For each numeric feature, the mean and deviation of the rows that the sample was held against.
    ranges
        For each numeric feature, (low, usual, high): the range of about 95% of those rows' cluster, and
        its usual value. For a skewed feature the range is lopsided, and the usual value is near the median.
    verdict_factor
        Above 1 if verdicts have raised the score, and below 1 if they have lowered it.
    """

    usual: dict[Hashable, tuple[float, float]]
    ranges: dict[Hashable, tuple[float, float, float]]
    verdict_factor: float = 1.0


class Learner:
    """Every sample comes in through here. It is checked before anything changes, and threads take turns.

    `jobs` are the bits of `engine.step`: what to answer, and whose score to record.
    """

    def __init__(
        self,
        settings: Settings,
        half_life: object,
        time_key: Hashable | None,
        categorical: tuple[Hashable, ...],
    ) -> None:
        self.engine = Engine(settings)
        self.features = Features(categorical=categorical)
        self.categories: dict[float, Category] = {}  # by code: at least those that the engine counts
        self.clock: str | None = None
        self.half_life = half_life
        self.time_key = time_key
        self._has_time_key = time_key is not None
        self.absent = settings.absent
        self.lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            # Copied here, as another thread may learn while the caller goes through it.
            return self.__dict__ | {
                "lock": None,
                "engine": copy.deepcopy(self.engine),
                "categories": dict(self.categories),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in (state | {"lock": threading.RLock()}).items():
            setattr(self, name, value)

    def row(self, x: Sample) -> np.ndarray:
        """A sample to answer for. Keys that were never learned say nothing, and are left out."""
        values = numbers_in(x, self.time_key, self._coder())
        return self.features.row(values, self.absent if values else math.nan)

    def answer(self, x: Sample, jobs: int) -> float:
        """The label or the score of one sample."""
        with self.lock:
            features = self.features
            # The usual sample needs no check but the kernel's own, and is packed in C all the way.
            if type(x) is dict and len(x) == features.width + self._has_time_key:
                try:
                    found = calls.one(self.engine.address, features.pack(*features.values(x)), jobs, 0.0, 0.0)
                except NOT_PLAIN:
                    found = REFUSED
                if found != REFUSED:
                    return found
            return calls.one(self.engine.address, self.row(x).tobytes(), jobs, 0.0, 0.0)

    def learn(self, x: Sample, jobs: int, w: Any, t: Any) -> None:
        with self.lock:
            features, outcome = self.features, REFUSED
            if (
                type(w) is float
                and w == 1.0
                and t is None
                and type(x) is dict
                and len(x) == features.width
                and self.clock == UNSTAMPED
            ):
                try:  # noqa: SIM105, as `suppress` would take a fifth of the time
                    outcome = calls.one(
                        self.engine.address, features.pack(*features.values(x)), jobs, w, _NO_STAMP
                    )
                except NOT_PLAIN:
                    pass
                if not outcome:
                    return
            if outcome == UPKEEP_DUE:
                self.engine.upkeep()
            else:
                self._learn_checked(x, jobs, w, t)

    def _learn_checked(self, x: Sample, jobs: int, w: Any, t: Any) -> None:
        coder = self._coder()
        values, weight = numbers_in(x, self.time_key, coder), clock.read_weight(w)
        kind, time = clock.read_stamp(x.get(self.time_key) if t is None and self.time_key is not None else t)
        if weight > 0 and not all(map(math.isnan, values.values())):
            self._admit(values, kind)
            self._note_categories(coder.met if coder else {})
            self.engine.learn(self.features.row(values, self.absent), jobs, weight, time)

    def is_anomaly(self, x: Sample, judge: Judge) -> bool:
        with self.lock:
            return self.engine.is_alarm(self.row(x), judge)

    def log_density(self, x: Sample, judge: Judge) -> float:
        with self.lock:
            return self.engine.log_density(self.row(x), judge.density)

    def probabilities(self, x: Sample) -> dict[int, float]:
        with self.lock:
            return self.engine.probabilities(self.row(x))

    def distances(self, x: Sample) -> dict[Hashable, float]:
        with self.lock:
            self.answer(x, PREDICT | ABSTAIN)
            return self.engine.distances()

    def teach(self, table: Table, are_anomalies: np.ndarray) -> None:
        """Take verdicts. Rows with no value that the model knows say nothing, and are left out."""
        with self.lock:
            if not self.features.names and not self.engine.state.n_samples:
                self._add_features(table.names)
            rows = self.features.rows(table.names, table.values, self.absent)
            has_values = ~np.isnan(rows).all(axis=1)
            self.engine.teach(rows[has_values], are_anomalies[has_values])

    def reasons(self, x: Sample, judge: Judge) -> Reasons:
        with self.lock:
            return self._named(self.engine.explain(self.row(x), judge.density))

    def _named(self, explanation: Explanation) -> Reasons:
        share, usual, deviation = (values.tolist() for values in explanation[:3])
        slots = self.features.slots.items()
        seen = [(name, share[slot]) for name, slot in slots if not math.isnan(share[slot])]
        reasons = Reasons(sorted(seen, key=lambda item: -item[1]))
        reasons.verdict_factor = explanation.verdict_factor
        reasons.usual = {
            name: (usual[slot], deviation[slot]) for name, slot in slots if not math.isnan(usual[slot])
        }
        ranges = list(zip(*explanation.ranges.tolist(), strict=True))
        reasons.ranges = {name: ranges[slot] for name, slot in slots if name in reasons.usual}
        return reasons

    def run(
        self,
        batch: Table,
        jobs: int,
        w: Any = None,
        t: Any = None,
        judge: Judge | None = None,
        explains: bool = False,
    ) -> tuple[Processed, dict[int, Reasons]]:
        """Do the jobs for each row in turn. With `explains`, also give the reasons for each alarm, by row."""
        weights = clock.read_weights(w, len(batch.values))
        kind, times = clock.read_stamps(batch.stamps if t is None and jobs & LEARN else t, len(weights))
        with self.lock:
            if jobs & LEARN:
                self._note_categories(batch.categories)
            is_news = self.clock != kind or not self.features.slots.keys() >= set(batch.names)
            if jobs & LEARN and (is_news or self.absent == 0):
                weights = weights * ~np.isnan(batch.values).all(axis=1)
            if not (jobs & LEARN and is_news and weights.any()):
                return self._run(batch, jobs, judge, explains, weights, times)
            # Up to the first row that is learned, the model has not met the batch's features.
            n_early = int(np.argmax(weights > 0)) + 1
            early, early_reasons = self._run(
                batch._replace(values=batch.values[:n_early]), jobs & ~LEARN, judge, explains
            )
            self._admit(batch.names, kind)
            answers, reasons = self._run(batch, jobs, judge, explains, weights, times)
        for whole, start in zip(answers, early, strict=True):
            whole[: len(start)] = start
        return answers, early_reasons | {row: shares for row, shares in reasons.items() if row >= n_early}

    def _run(
        self, batch: Table, jobs: int, judge: Judge | None, explains: bool, *learned: np.ndarray
    ) -> tuple[Processed, dict[int, Reasons]]:
        rows = self.features.rows(batch.names, batch.values, self.absent if batch.names else math.nan)
        shares: dict[int, Explanation] = {}
        answers = self.engine.run(rows, jobs, judge, *learned, reasons=shares if explains else None)
        return answers, {row: self._named(values) for row, values in shares.items()}

    def _coder(self) -> Coder | None:
        return Coder(self.features.columns) if self.features.columns else None

    def _note_categories(self, met: Mapping[float, Category]) -> None:
        if met and len(self.categories) > 2 * self.engine.state.vocabulary.code.size:
            self.categories = self.counted_categories()
        self.categories.update(met)

    def counted_categories(self) -> dict[float, Category]:
        return {
            code: self.categories[code] for code in self.engine.state.vocabulary.code.ravel().tolist() if code
        }

    def _admit(self, keys: Iterable[Hashable], kind: str) -> None:
        clock.require_same_clock(self.clock, kind, self.half_life, self.time_key)
        self._add_features(keys)
        self.clock = kind

    def _add_features(self, keys: Iterable[Hashable]) -> None:
        engine, features = self.engine, self.features.extended(keys)
        if features is not self.features:
            require_few_enough(len(features.names), engine.settings)
            engine = engine.with_features(len(features.names))
        self.engine, self.features = engine, features


def require_few_enough(d: int, settings: Settings) -> None:
    if d > (most := settings.most_features()):
        cure = (
            "Use covariance='auto' or 'diagonal'" if settings.covariance == "full" else "Select or hash them"
        )
        raise ValueError(
            f"That makes {d:,} features, but the limit is {most:,} with covariance={settings.covariance!r} "
            f"and max_cells={settings.max_cells}. {cure}."
        )
