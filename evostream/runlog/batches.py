"""A batch and its answers, as `RunLog.add` is given them."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from evostream import Columns, MultivariateGaussianAnomaly

# A row's shares, and its usual values.
Explanation = tuple[dict[Hashable, float], dict[Hashable, Any]]


def one_for_each(name: str, values: Any, n: int, dtype: type | None = None) -> np.ndarray:
    array: np.ndarray = np.asarray(values, dtype)
    if array.shape != (n,):
        raise ValueError(f"{name} must have one value for each of the {n} rows, not shape {array.shape}.")
    return array


def split_off(table: Any, names: Sequence[Hashable]) -> tuple[Any, list[np.ndarray]]:
    """A table less those of these columns that it has, and the columns. A bare array has none."""
    if isinstance(table, Columns):
        own, values = list(table.names), table.values
        values = values if isinstance(values, np.ndarray) else np.asarray(values, object)
        if not (places := [own.index(name) for name in names if name in own]):
            return table, []
        rest = Columns([name for name in own if name not in names], np.delete(values, places, axis=1))
        return rest, [values[:, place] for place in places]
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return table, []
    present = [name for name in frame.columns if name in names]
    present.sort(key=list(names).index)
    return frame.drop(present).to_native(), [frame.get_column(name).to_numpy() for name in present]


class Hindsight:
    """Explains the alarms of `process_many`, which gives no reasons, after the detector has learned them.

    It keeps a copy of the detector as the last batch left it, and takes that through the batch again.
    """

    def __init__(self) -> None:
        self._before: MultivariateGaussianAnomaly | None = None
        self.was_late = False  # whether a model that had learned an alarm's row ever had to explain it

    def explain(
        self,
        detector: MultivariateGaussianAnomaly,
        table: Columns,
        t: Any,
        score: np.ndarray,
        alarms: list[int],
    ) -> dict[int, Explanation]:
        before, self._before = self._before, copy.deepcopy(detector)
        if not alarms:
            return {}
        # A copy is refused only for the want of stamps that the detector was given.
        with suppress(ValueError):
            again, reasons = (copy.deepcopy(before) or detector.clone()).explain_many(table, t=t)
            if np.array_equal(again.score, score) and reasons.keys() >= set(alarms):
                return explanations(reasons)
        # The batch had weights, or the detector has learned other rows too.
        if before is None or not before.clusterer.n_samples:
            before, self.was_late = detector, self.was_late or detector.learn
        samples = {row: dict(zip(table.names, table.values[row].tolist(), strict=True)) for row in alarms}
        return {row: (before.explain_one(x), before.usual_one(x)) for row, x in samples.items()}


def explanations(reasons: dict[int, Any]) -> dict[int, Explanation]:
    """From `explain_many`."""
    return {row: (shares, shares.usual) for row, shares in reasons.items()}
