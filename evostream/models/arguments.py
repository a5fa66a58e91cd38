"""Checks on the estimators' arguments."""

from __future__ import annotations

import math
import numbers
from datetime import timedelta
from typing import Any

import numpy as np

from evostream.engine.settings import Settings
from evostream.gaussian.device import check_device
from evostream.gaussian.measures import resolve_threshold
from evostream.limits import MAX_CELLS, MIN_CELLS
from evostream.models.categories import column_names


def choice(name: str, value: Any, options: tuple[Any, ...]) -> Any:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.timedelta64)


def whole_number(name: str, value: Any, least: int, most: float = 2**62) -> int:
    wanted = f"from {least} to {most:,}" if most < 2**62 else f"of at least {least}"
    if not is_number(value):
        raise TypeError(f"{name} must be a whole number {wanted}, not {value!r}.")
    if not least <= value <= most or value != int(value):
        raise ValueError(f"{name} must be a whole number {wanted}, not {value!r}.")
    return int(value)


def _half_life(value: Any) -> float:
    if value is None or (isinstance(value, str) and value == "auto"):
        return math.inf
    length = value.total_seconds() if isinstance(value, timedelta) else value
    if not is_number(length) or not length > 0:
        raise ValueError(f"half_life must be 'auto', None, a positive number or a timedelta, not {value!r}.")
    return float(length)


def settings_of(model: Any) -> Settings:
    """The engine's settings, from a clusterer's arguments."""
    max_cells = whole_number("max_cells", model.max_cells, MIN_CELLS, MAX_CELLS)
    n_clusters = None if model.n_clusters is None else whole_number("n_clusters", model.n_clusters, 1)
    if n_clusters and 2 * n_clusters > max_cells:
        raise ValueError(
            f"n_clusters={n_clusters} needs max_cells of at least {2 * n_clusters}, not {max_cells}."
        )
    threshold = resolve_threshold(model.measure, model.threshold)
    check_device(model.device)
    if model.skew is not None and not (isinstance(model.skew, str) and model.skew == "auto"):
        raise ValueError(f"skew must be 'auto' or None, not {model.skew!r}.")
    try:
        hash(model.time_key)
    except TypeError:
        raise TypeError(f"time_key must be one key of a sample, not {model.time_key!r}.") from None
    return Settings(
        half_life=_half_life(model.half_life),
        adapts=model.half_life == "auto",
        n_clusters=n_clusters,
        max_cells=max_cells,
        merge_every=None if model.merge_every is None else whole_number("merge_every", model.merge_every, 1),
        measure=model.measure,
        threshold=None if model.threshold is None else threshold,
        covariance=choice("covariance", model.covariance, ("auto", "full", "diagonal")),
        absent_is_zero=choice("absent", model.absent, ("missing", "zero")) == "zero",
        device=model.device,
        learns_skew=model.skew is not None,
        n_columns=len(column_names(model.categorical, model.time_key)),
    )


def verdicts(anomaly: Any, count: int) -> np.ndarray:
    """One verdict for each of so many rows, from one for all or one for each."""
    given = np.asarray(anomaly.to_numpy() if hasattr(anomaly, "to_numpy") else anomaly)
    if given.shape not in ((), (count,)):
        raise ValueError(
            f"There are {count:,} rows but {given.size:,} verdicts. Give one for each, or one for all."
        )
    wrong = [
        value
        for value in given.ravel().tolist()
        if not isinstance(value, numbers.Real | np.bool_) or value not in (0, 1)
    ]
    if wrong:
        raise ValueError(
            f"A verdict is True or 1 for an anomaly, False or 0 for a normal row, not {wrong[0]!r:.60}. "
            "Leave out the rows that have none."
        )
    return np.broadcast_to(given.astype(bool), count)
