"""What a Python program gives: a table, or an iterable of dicts or of tables."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from evostream.io.arrow import as_text
from evostream.io.formats.parquet import read_batches
from evostream.io.formats.records import read_dicts
from evostream.io.options import TableOptions
from evostream.io.rows import Table


def is_table(data: Any) -> bool:
    is_frame = nw.dependencies.is_into_dataframe(data) or isinstance(data, pa.RecordBatch)
    is_named_array = hasattr(data, "names") and hasattr(data, "values")
    return is_frame or is_named_array or isinstance(data, np.ndarray | Mapping)


def read_memory(data: Any, name: str, options: TableOptions) -> Table:
    """Dicts that are not all there yet are answered one by one, as a pipe's lines are."""
    if is_table(data) or not isinstance(data, Iterable):
        table = _as_arrow(data)
        return read_batches(table.to_batches(), name, table.schema, len(table))
    items = iter(data)
    first = list(itertools.islice(items, 1))
    items = itertools.chain(first, items)
    if not first or isinstance(first[0], Mapping):
        return read_dicts(
            [items] if isinstance(data, Sequence) else ([item] for item in items), name, options
        )
    if isinstance(first[0], list):
        return read_dicts(items, name, options)
    return read_batches(_aligned(map(_as_arrow, items)), name, None)


def _aligned(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """With each column in the place where it first stood."""
    types: dict[str, pa.DataType] = {}
    for table in tables:
        own = dict(zip(table.column_names, table.columns, strict=True))
        types |= {name: column.type for name, column in own.items()}
        columns = {name: own.get(name, pa.nulls(len(table), kind)) for name, kind in types.items()}
        yield from pa.table(columns).to_batches()


def _as_arrow(data: Any) -> pa.Table:
    if isinstance(data, pa.Table | pa.RecordBatch):
        return pa.table(data)
    if nw.dependencies.is_pandas_dataframe(data):
        # Such an index is data, as the stamps of a series often are.
        is_data = any(name is not None and name not in data.columns for name in data.index.names)
        is_data |= data.index.dtype.kind == "M" and data.index.name is None
        columns = list((data.reset_index() if is_data else data).items())
    elif nw.dependencies.is_into_dataframe(data):
        return nw.from_native(data, eager_only=True).to_arrow()
    elif isinstance(data, Mapping) and all(np.ndim(values) for values in data.values()):
        columns = list(data.items())
    elif (
        is_table(data)
        and not isinstance(data, Mapping)
        and (array := np.asanyarray(getattr(data, "values", data))).ndim == 2
    ):
        columns = list(zip(getattr(data, "names", range(array.shape[1])), array.T, strict=True))
    else:
        raise TypeError(
            f"Cannot read rows from {data!r:.60}. Give a path, a data frame, a 2-D array, "
            "or an iterable of dicts or of tables."
        )
    return pa.table([_as_column(values) for _, values in columns], [str(name) for name, _ in columns])


def _as_column(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # a text among numbers is one bad cell, as it is in a file
        return pa.array(map(as_text, values), pa.string())
