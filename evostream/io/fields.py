"""The fields of one row of delimited text."""

from __future__ import annotations

import csv
import shlex
from collections.abc import Iterable
from types import SimpleNamespace

from evostream.io.lines import MAX_LINE_CHARACTERS, Lines

# A stray quote holds up a live pipe for this many lines, so it is no more than a long comment needs.
MAX_ROW_LINES = 50

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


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


def join_rows(rows: Iterable[Iterable[str | None]], delimiter: str) -> list[str]:
    """The text of each row, without a line end."""
    texts: list[str] = []
    # One more field, because the answers will follow: csv quotes an empty field that stands alone.
    csv.writer(SimpleNamespace(write=texts.append), delimiter=delimiter).writerows([*row, ""] for row in rows)
    return [text.removesuffix(delimiter + "\r\n") for text in texts]


def join_fields(fields: Iterable[str | None], delimiter: str) -> str:
    return join_rows([fields], delimiter)[0]


def as_option(names: Iterable[str]) -> str:
    """Names as one would type them after an option, for `split_names`."""
    return shlex.quote(join_fields(names, ","))


def peek_row(lines: Lines, ahead: int, delimiter: str) -> tuple[str, list[str]] | None:
    """The text and fields of the row that starts on a waiting line, or None if its quotes do not pair up."""
    text = lines.waiting[ahead]
    if (fields := split_fields(text, delimiter)) is not None:
        return text, fields
    for offset in range(1, MAX_ROW_LINES):
        line = lines.peek(ahead + offset)
        if line is None or len(text) + len(line) >= MAX_LINE_CHARACTERS:
            break
        text += "\n" + line
        if split_fields(text, delimiter) is not None:
            try:
                # Strictly, or the opening quote of a later row would be taken to close a stray one.
                return text, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
            except csv.Error:
                break
    return None


def used_width(fields: list[str]) -> int:
    """The number of fields up to the last that holds anything."""
    width = len(fields)
    while width and not fields[width - 1].strip():
        width -= 1
    return width
