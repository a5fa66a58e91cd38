"""What is worth keeping of a watch, in the metrics' own units, and a watch that is built from that alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from evostream.monitor.readings import COUNTER_RISES
from evostream.monitor.state import BLOCKS, CYCLE, DAY, FIRST_VALUES, SLOTS, all_halved
from evostream.monitor.watch import Watch

# A profile is kept as its values at the middles of this many equal parts of its period.
POINTS = SLOTS
# The peaks of a rebuilt metric are taken to be this many times its error, as those of normal noise are.
USUAL_PEAK = 3.0
CLOCK_FIELDS = ("n_rows", "n_samples", "time", "stamp", "step")
READINGS = ("last", "last_time", "is_counter", "is_signed")


def fields_of(watch: Watch) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    metrics, cycles = watch.metrics, watch.cycles
    unit = np.where(metrics["unit"] > 0, metrics["unit"], np.nan)
    if not len(cycles):
        cycles = np.zeros((len(metrics), 0), CYCLE)
    slots = ((np.arange(POINTS) + 0.5) / POINTS * cycles["n_slots"][..., None]).astype(int)
    profiles = np.take_along_axis(np.where(cycles["visits"], cycles["profile"], np.nan), slots, axis=2)
    level = metrics["origin"] + unit * (metrics["level"] + metrics["shift"])
    arrays = {name: metrics[name].copy() for name in READINGS} | {
        "usual": level + unit * metrics["mean"],
        "deviation": unit * np.sqrt(metrics["variance"]),
        "error": unit * np.sqrt(metrics["error"]),
        "periods": cycles["period"].copy(),
        "profiles": unit[:, None, None] * profiles + (level[:, None] * (1 - cycles["is_added"]))[..., None],
        "weights": (cycles["product"] / np.maximum(cycles["power"], 1e-300)).clip(0, 1),
    }
    return {name: watch.clock[name].item() for name in CLOCK_FIELDS}, arrays


def rebuild(watch: Watch, numbers: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Fill a blank watch. Its bands start somewhat wide, as those of a metric that is a few days old do."""
    for name in CLOCK_FIELDS:
        watch.clock[name] = numbers[name]
    watch.clock["learned_step"] = numbers["step"]
    if len(arrays["usual"]) != len(watch.metrics):
        raise ValueError("its features do not match its arrays")
    for f in np.flatnonzero(np.isfinite(arrays["usual"])).tolist():
        m, usual, error = watch.metrics[f], arrays["usual"][f], arrays["error"][f]
        watch.start(f, usual + error * np.array([-1.0, 0.0, 1.0]))
        for name in READINGS:
            m[name] = arrays[name][f]
        unit, deviation = m["unit"], arrays["deviation"][f]
        m["n_first"], m["rises"], m["changes"] = FIRST_VALUES, COUNTER_RISES**2 * m["is_counter"], 0.0
        m["falls"] = COUNTER_RISES * (1 - m["is_counter"])
        m["count"], m["age"] = numbers["n_samples"], numbers["n_samples"] * numbers["step"]
        m["variance"] = (deviation / unit) ** 2
        m["error"], m["noise"] = (error / unit) ** 2, 0.8 * error / unit
        if m["age"] >= DAY or m["count"] >= 100:
            m["n_blocks"], m["blocks_time"] = BLOCKS // 4, m["age"]
            watch.pasts["peaks"][f] = all_halved(USUAL_PEAK * error / unit)
            m["limit"] = 2 * USUAL_PEAK * error / unit
        for c, period in enumerate(arrays["periods"][f].tolist()[: len(watch.periods) + 1]):
            if period > 0:
                _rebuild_cycle(watch, f, c, period, arrays["profiles"][f, c], arrays["weights"][f, c])


def _rebuild_cycle(watch: Watch, f: int, c: int, period: float, profile: np.ndarray, weight: float) -> None:
    watch.set_period(f, c, period)
    m, cycle = watch.metrics[f], watch.cycles[f, c]
    n = cycle["n_slots"]
    values = profile[((np.arange(n) + 0.5) / n * POINTS).astype(int)]
    values = ((values - m["origin"] * (1 - cycle["is_added"])) / m["unit"]).clip(-1e30, 1e30)
    cycle["profile"][:n], cycle["visits"][:n] = np.nan_to_num(values), 2 * np.isfinite(values)
    cycle["power"] = m["variance"] + 1e-12
    cycle["product"] = weight * cycle["power"]
