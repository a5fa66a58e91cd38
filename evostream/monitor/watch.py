"""The arrays of one monitor, and the work on them that is too rare to be worth compiling."""

from __future__ import annotations

import dataclasses
import math
import zlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from evostream.monitor.episodes import PROBATION
from evostream.monitor.periods import find_periods
from evostream.monitor.readings import NEW_PACE, longest_allowed
from evostream.monitor.state import (
    CALM,
    CLOCK,
    CYCLE,
    DAY,
    DAY_SLOTS,
    FARTHEST,
    FIRST_VALUES,
    HISTORY,
    HOUR,
    LARGEST,
    LEARNED,
    LONG,
    METRIC,
    MINUTE,
    MISSING,
    PAST,
    SLOTS,
    STUCK,
    all_halved,
    all_restored,
)
from evostream.monitor.step import REVIEW_ROWS

# The joint Gaussian is that of about this many rows, and has this much added to each variance.
JOINT_ROWS, RIDGE = 4000.0, 0.02
# A shorter silence pages nobody, however often rows come: an agent restarts, or a poll is slowed.
LEAST_SILENCE = 10 * MINUTE

_ARRAYS = ("clock", "metrics", "pasts", "cycles", "joint")
_LAYOUT_KEY = zlib.crc32(repr([record.descr for record in (CLOCK, METRIC, PAST, CYCLE)]).encode())


@dataclasses.dataclass(slots=True)
class Watch:
    """`pasts` and `cycles` have a row for each metric, or none until a metric has had its first values."""

    periods: tuple[float, ...]  # in seconds, the shortest first
    finds_periods: bool
    clock: np.ndarray
    metrics: np.ndarray
    pasts: np.ndarray
    cycles: np.ndarray
    joint: np.ndarray

    @classmethod
    def blank(cls, periods: Sequence[float], finds_periods: bool) -> Self:
        cycles, joint = np.zeros((0, max(len(periods), 1)), CYCLE), np.zeros((2, 0, 0), np.float32)
        records = np.zeros(1, CLOCK), np.zeros(0, METRIC), np.zeros(0, PAST)
        records[0]["rate_seconds"] = 1
        return cls(tuple(periods), finds_periods, *records, cycles, joint)

    def with_metrics(self, sources: Sequence[int]) -> Self:
        """A watch whose metrics are these of this one. For -1 it has a new one."""
        taken = np.array(sources, int)
        new, old = np.flatnonzero(taken >= 0), taken[taken >= 0]

        def moved(array: np.ndarray, rows: int) -> np.ndarray:
            made = np.zeros((rows, *array.shape[1:]), array.dtype)
            if rows:
                made[new] = array[old]
            return made

        d = len(taken)
        joint = np.zeros((2, d, d), np.float32)
        joint[:, new[:, None], new] = self.joint[:, old[:, None], old]
        pasts, cycles = (moved(array, d if len(array) else 0) for array in (self.pasts, self.cycles))
        metrics = moved(self.metrics, d)
        return dataclasses.replace(self, metrics=metrics, pasts=pasts, cycles=cycles, joint=joint)

    def layout(self) -> list[Any]:
        """What `from_bytes` needs to know, for JSON."""
        return [_LAYOUT_KEY, len(self.pasts), self.cycles.shape[1]]

    def as_bytes(self) -> np.ndarray:
        return np.frombuffer(b"".join(getattr(self, name).tobytes() for name in _ARRAYS), np.uint8)

    def from_bytes(self, data: np.ndarray, layout: list[Any]) -> Self:
        """A watch like this one with those contents. The kernel checks no index, so this does."""
        (key, rows, n_cycles), d, offset, arrays = layout, len(self.metrics), 0, {}
        if key != _LAYOUT_KEY or rows not in (0, d) or n_cycles - max(len(self.periods), 1) not in (0, 1):
            raise ValueError("the monitor's arrays have another layout")
        for name, shape in zip(_ARRAYS, [(1,), (d,), (rows,), (rows, n_cycles), (2, d, d)], strict=True):
            arrays[name] = (
                np.frombuffer(data, getattr(self, name).dtype, math.prod(shape), offset).reshape(shape).copy()
            )
            offset += arrays[name].nbytes
        metrics, cycles = arrays["metrics"], arrays["cycles"][arrays["cycles"]["period"] != 0]
        is_sound = (
            offset == len(data)
            and (rows or not metrics["unit"].any())
            and (metrics["n_blocks"] >= 0).all()
            and (
                (cycles["slot"] >= 0) & (cycles["slot"] < cycles["n_slots"]) & (cycles["n_slots"] <= SLOTS)
            ).all()
        )
        if not is_sound:
            raise ValueError("the monitor's arrays are damaged")
        return type(self)(self.periods, self.finds_periods, **arrays)

    def longest_silence(self) -> float:
        """The seconds after its last row at which the next is overdue."""
        clock = self.clock[0]
        if clock["n_samples"] < FIRST_VALUES or not clock["step"] or not self.metrics["unit"].any():
            return math.inf
        allowed = max(longest_allowed.py_func(clock["longest_gap"], clock["step"]), LEAST_SILENCE)  # type: ignore[attr-defined]
        return float(max(clock["excused_until"] - clock["time"], 0.0) + allowed)

    def review(self) -> None:
        """Do what the kernel has stopped for. If this is cut short, it can be done again."""
        clock, metrics = self.clock[0], self.metrics
        for f in np.flatnonzero((metrics["n_first"] == FIRST_VALUES) & (metrics["unit"] == 0)).tolist():
            self.start(f, metrics["first"][f])
        if not clock["learned_step"] / NEW_PACE <= clock["step"] <= NEW_PACE * clock["learned_step"]:
            # Rows that come at another pace depart by other amounts.
            metrics["n_blocks"] = np.where(metrics["status"] == CALM, 0, metrics["n_blocks"])
            metrics["lowest"] = np.where(metrics["is_counter"], -LARGEST, metrics["lowest"])
            clock["learned_step"], clock["n_bins"], clock["bin_seconds"] = clock["step"], 0, 0
        if clock["n_samples"] % REVIEW_ROWS == 0:
            self._fit_joint()
            if clock["n_bins"] < 0 and clock["n_samples"] >= clock["search_at"]:
                self.pasts["bin_total"] = self.pasts["bin_count"] = clock["n_bins"] = clock["bin_time"] = 0
            for f in np.flatnonzero((metrics["probation"] > 0) & (metrics["probation"] < 1e-6)).tolist():
                self._end_probation(f)
        if clock["n_bins"] == HISTORY:
            self._find_periods()
        clock["needs_review"] = 0

    def start(self, f: int, values: np.ndarray) -> None:
        """Begin a metric afresh, around these values."""
        if not len(self.pasts):
            self.cycles = np.zeros((len(self.metrics), self.cycles.shape[1]), CYCLE)
            self.pasts = np.zeros(len(self.metrics), PAST)
        m, origin = self.metrics[f], np.median(values)
        spread = np.median(np.abs(values - origin))
        self.pasts[f], self.cycles[f] = np.zeros((), PAST), np.zeros((), CYCLE)
        self.pasts["history"][f] = all_halved(np.nan)
        for c, period in enumerate(self.periods):
            self.set_period(f, c, period)
        for name in LEARNED.split():
            m[name] = 0
        m["is_signed"], m["origin"] = values.min() < 0, origin
        m["unit"] = max(spread or np.ptp(values) or abs(origin) or 1.0, 1e-9 * abs(origin), 1e-200)

    def set_period(self, f: int, c: int, period: float) -> None:
        if c == self.cycles.shape[1]:
            self.cycles = np.hstack([self.cycles, np.zeros((len(self.cycles), 1), CYCLE)], dtype=CYCLE)
        self.cycles[f, c] = np.zeros((), CYCLE)
        steps = round(period / (self.clock["step"][0] or period))
        cycle = self.cycles[f, c]
        # A slot that is shorter than a step would stay empty.
        cycle["n_slots"] = max(min(DAY_SLOTS if period <= DAY else SLOTS, steps), 1)
        cycle["period"], cycle["is_added"] = period, c == len(self.periods)

    def correlation(self, f: int, g: int) -> float:
        moments = self.joint[0]
        return float(moments[max(f, g), min(f, g)]) / (float(moments[f, f] * moments[g, g]) ** 0.5 + 1)

    def accept(self, f: int, symptom: int) -> None:
        """Take the metric's present level for normal, beside the old one until its probation is over."""
        m = self.metrics[f]
        # A metric that has changed may well be noisier, too.
        growth = max(m["churn"] / (1.5 * m["noise"] + 1e-9), 1.0)
        if symptom == MISSING or m["age"] < HOUR / 2 or growth > FARTHEST:  # nothing of it is worth keeping
            m["n_first"] = m["unit"] = 0
            return
        m["changes"] *= symptom != STUCK
        m["shift"], m["probation"] = m["offset"], PROBATION
        m["recent"] = m["means"] = m["drift"] = 0
        for name, power in {"limit": 1, "burst": 1, "record": 1, "noise": 1, "error": 2}.items():
            m[name] *= growth**power
        self.pasts["noise"][f] *= growth
        self.pasts["peaks"][f] = all_halved(all_restored(self.pasts["peaks"][f]) * growth)

    def _end_probation(self, f: int) -> None:
        m = self.metrics[f]
        if abs(m["shift"]) > m["limit"][LONG].min():
            # The change has lasted, and the shape of the day may have changed with the level.
            self.cycles["visits"][f, 0] = np.sign(self.cycles["visits"][f, 0]) ** 2
        m["origin"], m["shift"], m["probation"] = m["origin"] + m["unit"] * m["shift"], 0, 0

    def _fit_joint(self) -> None:
        moments, precision = self.joint
        if len(moments) > 1:
            covariance = (moments + np.tril(moments, -1).T).astype(float)
            # A short record shows correlations that are not there, so it is drawn towards having none.
            deviations = np.sqrt(covariance.diagonal() + len(moments))
            correlation = covariance / np.outer(deviations, deviations)
            np.fill_diagonal(correlation, 1 + RIDGE)
            precision[:] = np.linalg.inv(correlation)
        moments *= 1 - REVIEW_ROWS / JOINT_ROWS

    def _find_periods(self) -> None:
        """The bins double in length each time, until they span a week. After a rest, they start again."""
        clock = self.clock[0]
        width = clock["bin_seconds"] or float(f"{clock['step']:.2g}")
        history, half = all_restored(self.pasts["history"]), HISTORY // 2
        if self.finds_periods and len(self.pasts):
            found, c = find_periods(history, width, clock["step"]), len(self.periods)
            for f in np.flatnonzero(found).tolist():
                if any(abs(found[f] / known - 1) < 0.1 for known in self.periods):
                    continue
                cycle = self.cycles[f, c] if c < self.cycles.shape[1] else np.zeros((), CYCLE)
                is_useful = cycle["product"] > 0.8 * cycle["power"]
                if cycle["period"] != found[f] and not is_useful:
                    self.set_period(f, c, found[f])
        if width * HISTORY < 7 * DAY:
            self.pasts["history"][:, :half] = all_halved((history[:, ::2] + history[:, 1::2]) / 2)
            clock["bin_seconds"], clock["n_bins"] = 2 * width, half
        else:
            clock["bin_seconds"], clock["n_bins"] = 0, -1
            clock["search_at"] = clock["n_samples"] + min(clock["n_samples"], JOINT_ROWS)
