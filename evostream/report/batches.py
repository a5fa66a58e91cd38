"""A batch that a model has already checked, and its answers, in the one form that a log reads."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evostream.models.protocol import Batch, KeyedChange, Result, template
from evostream.models.tables import Columns, frame_of, is_dicts, positional_names, unmasked
from evostream.report.history import Metric


class Table(NamedTuple):
    columns: dict[Hashable, np.ndarray]
    rows: int
    absent: float  # what the model takes a feature for that the table lacks

    def numbers(self, features: Sequence[Hashable]) -> np.ndarray:
        values = np.empty((self.rows, len(features)))
        for at, feature in enumerate(features):
            values[:, at] = self.columns.get(feature, self.absent)
        return values

    def value(self, row: int, feature: Hashable, is_category: bool) -> Any:
        value = self.columns[feature][row] if feature in self.columns else self.absent
        if value is None or value != value:
            return np.nan
        return str(value) if is_category else float(value)


def one_for_each(name: str, values: Any, n: int) -> np.ndarray:
    array: np.ndarray = np.asarray(values)
    if array.shape != (n,):
        raise ValueError(f"{name} must have one value for each of the {n} rows, not shape {array.shape}.")
    return array


def read_table(model: Any, X: Any) -> Table:
    absent = 0.0 if getattr(template(model).clusterer, "absent", None) == "zero" else np.nan
    if is_dicts(X):
        names = dict.fromkeys(name for sample in X for name in sample)
        columns = {name: np.fromiter((sample.get(name, absent) for sample in X), object) for name in names}
        return Table(columns, len(X), absent)
    if not isinstance(X, Columns):
        if (frame := frame_of(X)) is not None:
            return Table({one.name: one.to_numpy() for one in frame.iter_columns()}, len(frame), absent)
        X = Columns(positional_names(np.shape(X)[-1], model.features, model.time_key), X)
    values = unmasked(X.values) if isinstance(X.values, np.ndarray) else np.array(X.values, object)
    return Table(dict(zip(X.names, values.T, strict=False)), len(values), absent)


def read(model: Any, batch: Batch) -> tuple[Table, np.ndarray | None, list[Hashable]]:
    """The columns, and each row's stamp and key."""
    table, keys = read_table(model, batch.table), batch.keys
    t = table.columns.get(model.time_key) if batch.t is None and model.time_key is not None else batch.t
    if t is not None:
        t = one_for_each("t", np.full(table.rows, t) if np.ndim(t) == 0 else t, table.rows)
    if not hasattr(model, "by"):
        if keys is not None:
            raise TypeError(f"keys are for a PerKey, not for {type(model).__name__}.")
        return table, t, [None] * table.rows
    if keys is None:
        by = model.by if isinstance(model.by, list | tuple) else [model.by]
        if missing := [name for name in by if name not in table.columns]:
            raise ValueError(f"The table has no column {missing[0]!r}. Give each row's key in keys=.")
        parts = [table.columns[name].tolist() for name in by]
        keys = parts[0] if len(by) == 1 else zip(*parts, strict=True)
    keys = keys.tolist() if hasattr(keys, "tolist") else list(keys)
    if len(keys) != table.rows:
        raise ValueError(f"keys must have one value for each of the {table.rows} rows, not {len(keys)}.")
    return table, t, [tuple(key) if isinstance(key, list) else key for key in keys]


def as_result(model: Any, answer: Any) -> Result:
    """From what `process_many` or `explain_many` gave."""
    answer, reasons = answer if type(answer) is tuple and len(answer) == 2 else (answer, {})
    if not all(hasattr(answer, name) for name in model.answers):
        raise TypeError(f"result must be what the model gave for the batch, not {type(answer).__name__}.")
    columns = {name: getattr(answer, name) for name in model.answers}
    if "incident" not in columns:
        return Result(columns, reasons)
    changes = [KeyedChange(*change) for change in answer.changes]
    return Result(
        columns,
        expected=answer.expected,
        values=answer.values,
        rates=answer.rates,
        changes=changes,
    )


def judged(model: Any, result: Result) -> tuple[list[Metric], np.ndarray]:
    """What a monitor held against its bands, as `History.add` takes it."""
    values, rates = result.values, result.rates
    readings = np.stack([values, values, result.expected.low, result.expected.high], axis=2)
    metrics, parts = [], []
    for is_rate in False, True:
        is_so = rates == is_rate
        used = np.flatnonzero(is_so.any(axis=0))
        metrics += [Metric(model.features[at], is_rate) for at in used]
        parts.append(np.where(is_so[:, used, None], readings[:, used], np.nan))
    return metrics, np.concatenate(parts, axis=1)
