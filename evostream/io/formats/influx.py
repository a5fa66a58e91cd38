"""InfluxDB's CSV: blocks of rows, each under its own annotations and header, and perhaps an error last."""

from __future__ import annotations

import re
from collections.abc import Sequence

from evostream.io.errors import InputError
from evostream.io.fields import split_fields
from evostream.io.formats.lines import Lines, peek_row

# The name of the query's result, the number of a series within it, and the bounds of the query.
BOOKKEEPING = ("result", "table", "_start", "_stop")

_ANNOTATION = re.compile(r'"?#(?P<kind>group|datatype|default)"?(?P<delimiter>[,;\t|])')
_ERROR_HEADER = re.compile(r'(?:"?"?[,;\t|])?"?error"?(?P<delimiter>[,;\t|])"?reference"?[,;\t|]*')


def is_export(names: Sequence[str]) -> bool:
    names = [name.strip().lower() for name in names]
    return "table" in names and ("_value" in names or "_time" in names)


def is_annotation(line: str) -> bool:
    return bool(_ANNOTATION.match(line) or _ERROR_HEADER.fullmatch(line))


class Annotations:
    """What the lines above a block say of its rows."""

    def __init__(self) -> None:
        self._defaults: list[str] = []

    def take(self, lines: Lines) -> None:
        """Take the annotations that come next. An error table is raised."""
        while is_annotation(lines.peek() or ""):
            number, text = lines.number, lines.take()
            if annotation := _ANNOTATION.match(text):
                fields = split_fields(text, annotation["delimiter"]) or []
                self._defaults = ["", *fields[1:]] if annotation["kind"] == "default" else self._defaults
            elif header := _ERROR_HEADER.fullmatch(text):
                row = peek_row(lines, 0, header["delimiter"]) if lines.peek() else None
                cause = next(filter(None, row[1] if row else ()), "no cause is given")
                raise InputError(
                    f"{lines.name}, line {number}: InfluxDB's query failed here, so the export is not whole: "
                    f"{cause!r:.1000}. Mend the query, and export it again."
                )

    def filled(self, fields: list[str]) -> list[str]:
        if len(self._defaults) != len(fields):
            return fields
        return [field or default for field, default in zip(fields, self._defaults, strict=True)]
