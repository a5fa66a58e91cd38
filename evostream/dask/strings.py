"""Undoing Dask's conversion of object columns to strings.

By default Dask turns every column of Python objects into text before anyone sees it. A `Decimal` would then
be no number, and the category 7 would be "7", which a model that learned from pandas has never seen.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr.io import FromPandas

Spellings = dict[Hashable, dict[str, Any]]


def category_spellings(model: Any, frame: dd.DataFrame) -> Spellings:
    """For each categorical column, the categories that are no text, by the text that Dask makes of them."""
    values: dict[Hashable, list[Any]] = {name: [] for name in model.categorical or ()}
    for cluster in filter(None, [*model.clusterer.clusters.values(), model.clusterer.noise]):
        for name, shares in cluster.shares.items():
            values[name] += shares
    # A frame that was made from pandas still holds the table as it was.
    for source in frame.expr.find_operations(FromPandas):
        table = getattr(source.operand("frame"), "_data", None)
        for name in values.keys() & set(getattr(table, "columns", ())):
            values[name] += table[name].dropna().unique().tolist()  # type: ignore[index]
    spellings = {}
    for name, own in values.items():
        texts = {value for value in own if isinstance(value, str)}
        spellings[name] = {
            str(value): value for value in own if value is not None and str(value) not in texts
        }
    return spellings


def with_objects(frame: pd.DataFrame, spellings: Spellings) -> pd.DataFrame:
    """A partition with its categories as they were, and numbers in the other columns that spell numbers."""
    frame = frame.copy(deep=False)
    for name in [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)]:
        if spellings.get(name):
            restored = [spellings[name].get(text, text) for text in frame[name].tolist()]
            frame[name] = pd.Series(restored, frame.index, object)
        elif name not in spellings:
            with suppress(ValueError):  # the model will say which value is no number
                frame[name] = frame[name].replace({"True": "1", "False": "0"}).astype("Float64")
    return frame
