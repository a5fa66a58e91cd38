"""InfluxDB's CSV: annotations above the header, and a row for each field of each series."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence

from evostream.io.errors import listed
from evostream.io.fields import as_option
from evostream.io.table import Rows

ANNOTATION = re.compile(r'"?#(group|datatype|default)"?[,;\t|]')
# The number of a series within one answer, and the bounds of the query.
BOOKKEEPING = ("result", "table", "_start", "_stop")


def is_export(names: Sequence[str]) -> bool:
    names = [name.strip().lower() for name in names]
    return "table" in names and ("_value" in names or "_time" in names)


class SeriesCheck:
    """Finds the first row of a long export that would put a second series into one model."""

    def __init__(self) -> None:
        self._series: dict[Hashable, tuple[str | None, ...]] = {}  # by key

    def first_pooled(self, rows: Rows, tags: list[int], keys: list[int]) -> tuple[int, str] | None:
        """That row and what to do about it. `tags` are the columns, besides `keys`, that name a series."""

        def values(columns: list[int]) -> Iterable[tuple[str | None, ...]]:
            cells = rows.select(columns).to_numpy(zero_copy_only=False)
            return map(tuple, cells.reshape(len(rows), len(columns)))

        for row, (key, series) in enumerate(zip(values(keys), values(tags), strict=True)):
            if any(series) and (first := self._series.setdefault(key, series)) != series:
                flag = as_option(rows.names[column] for column in keys + tags)
                return row, (
                    f"this long-format export goes on with another series ({listed(filter(None, series))} "
                    f"after {listed(filter(None, first))}), which one model would pool. "
                    f"Give each its own with --by {flag}, and a new --model if there is one."
                )
        return None
