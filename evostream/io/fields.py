"""The fields of one row of delimited text."""

from __future__ import annotations

import csv
import io
import shlex
from collections.abc import Iterable


def split_fields(text: str, delimiter: str) -> list[str] | None:
    """The fields of a row, or None if it ends inside quotes."""
    if '"' not in text:
        return text.split(delimiter)
    reader = csv.reader((text, ""), delimiter=delimiter, skipinitialspace=True)
    fields = next(reader)
    return fields if reader.line_num == 1 else None


def split_names(values: list[str] | None) -> list[str] | None:
    """The names in a repeated option, each value of which is a list as in a CSV row: `a,"b, c"`."""
    if not values:
        return None
    return [name.strip() for value in values for name in split_fields(value, ",") or [value]]


def join_fields(fields: Iterable[str], delimiter: str) -> str:
    """The text of a row, without a line end."""
    # One more field, because the answers will follow: csv quotes an empty field that stands alone.
    csv.writer(line := io.StringIO(), delimiter=delimiter).writerow([*fields, ""])
    return line.getvalue().removesuffix(delimiter + "\r\n")


def as_option(names: Iterable[str]) -> str:
    """Names as one would type them after an option, for `split_names`."""
    return shlex.quote(join_fields(names, ","))


def used_width(fields: list[str]) -> int:
    """The number of fields up to the last that holds anything."""
    width = len(fields)
    while width and not fields[width - 1].strip():
        width -= 1
    return width
