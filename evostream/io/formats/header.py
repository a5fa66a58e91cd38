"""Finding the header and the delimiter of delimited text, reading no further than the first data row."""

from __future__ import annotations

import re
from dataclasses import dataclass

from evostream.io.errors import InputError, UsageError, quoted
from evostream.io.fields import join_fields, split_fields, used_width
from evostream.io.formats.lines import Lines, peek_row
from evostream.io.numerals import MISSING, fitting_marks, split_unit
from evostream.io.options import TableOptions

# The comma comes last because it also turns up inside names and numbers.
DELIMITERS = ("\t", ";", "|", ",")
# Room for the export details that instruments write above a table.
MAX_LINES_ABOVE_DATA = 100
# Export details may hold a few numbers. This many such rows with no names above are a table.
HEADLESS_ROWS = 5

_EXCEL_DELIMITER = re.compile(r'"?sep=([^"])"?', re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"\d+[-/.:]\d+[-/.:]\d+")


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    text: str
    line: int  # 0 where the input has no header

    @property
    def last_line(self) -> int:
        return self.line and self.line + self.text.count("\n")


def count_names(fields: list[str]) -> int:
    """How many different column names a row offers: none if it holds a number."""
    texts = {field.strip() for field in fields}
    if _holds_number(fields):
        return 0
    return sum(text.lower() not in MISSING and not _DATE_OR_TIME.match(text) for text in texts)


def take_header(lines: Lines, options: TableOptions) -> Header:
    """Find the header, and take it and what is above it from the lines."""
    first = lines.waiting[0]
    declared = _EXCEL_DELIMITER.fullmatch(first.rstrip(" "))
    given = options.delimiter or (declared[1] if declared else None)
    delimiters = (given,) if given else ("\t",) if options.format == "tsv" else DELIMITERS
    if options.header_line:
        header = _on_line(lines, options.header_line, delimiters)
    elif options.header_line == 0 or options.names:
        header = _made_up(lines, delimiters)
    else:
        header = _search(lines, delimiters)
    while lines.number <= header.last_line:
        lines.take()
    if options.names:
        return Header(
            options.names, header.delimiter, join_fields(options.names, header.delimiter), header.line
        )
    return header


def _holds_number(fields: list[str]) -> bool:
    # A column may be called "inf".
    return any(fitting_marks(text) for field in fields if not (text := field.strip()).isalpha())


def _is_data(fields: list[str]) -> bool:
    """A column may be called "5 min", so numbers with units count only in a row that has no other text."""
    texts = [text for field in fields if (text := field.strip()) and not _DATE_OR_TIME.match(text)]
    return _holds_number(fields) or (bool(texts) and all(split_unit(text)[1] for text in texts))


def _on_line(lines: Lines, line: int, delimiters: tuple[str, ...]) -> Header:
    while lines.number < line and lines.peek() is not None:
        lines.take()
    if not (lines.peek() or "").strip():
        raise UsageError(f"{lines.name} has no header on line {line}. Correct --header-line.")
    return _split_first(lines, 0, delimiters)


def _made_up(lines: Lines, delimiters: tuple[str, ...]) -> Header:
    ahead = next(ahead for ahead, text in enumerate(lines.waiting) if text.strip())
    first = _split_first(lines, ahead, delimiters)
    names = [f"column_{position + 1}" for position in range(len(first.names))]
    return Header(names, first.delimiter, first.delimiter.join(names), 0)


def _split_first(lines: Lines, ahead: int, delimiters: tuple[str, ...]) -> Header:
    """A row split by the first delimiter that it holds."""
    line = lines.number + ahead
    for delimiter in delimiters:
        row = peek_row(lines, ahead, delimiter)
        if row and (len(row[1]) > 1 or delimiter == delimiters[-1]):
            return Header(row[1], delimiter, row[0], line)
    raise InputError(f"{lines.name}, line {line}: a quote is never closed. Close or remove it.")


def _search(lines: Lines, delimiters: tuple[str, ...]) -> Header:
    """The header is the row of names that fits the first row of numbers below it."""
    candidates: list[Header] = []
    headless: list[int] = []
    ahead = 0
    while ahead < MAX_LINES_ABOVE_DATA and len(headless) < HEADLESS_ROWS:
        if lines.peek(ahead) is None:
            break
        rows = _readings(lines, ahead, delimiters, candidates)
        numeric = {delimiter: fields for delimiter, (_, fields) in rows.items() if _is_data(fields)}
        if header := _fitting(candidates, numeric):
            return header
        if has_number := any(map(_holds_number, numeric.values())):
            headless.append(ahead)
        # Split by the wrong delimiter, any row is one long name.
        is_one_name = not has_number and all(len(fields) == 1 for _, fields in rows.values())
        found = [
            Header(fields, delimiter, text, lines.number + ahead)
            for delimiter, (text, fields) in rows.items()
            if count_names(fields) and (len(fields) > 1 or is_one_name)
        ]
        candidates += found
        ahead += 1 + max((header.text.count("\n") for header in found), default=0)
    return _without_data(lines, candidates, headless)


def _readings(
    lines: Lines, ahead: int, delimiters: tuple[str, ...], candidates: list[Header]
) -> dict[str, tuple[str, list[str]]]:
    """The text and fields of a row under each delimiter."""
    splits = {delimiter: split_fields(lines.waiting[ahead], delimiter) for delimiter in delimiters}
    is_split = any(len(fields or ()) > 1 for fields in splits.values())
    likely = {header.delimiter for header in candidates if len(header.names) > 1}
    # The wrong delimiter can leave a quote open, and a live pipe must not wait for that to close.
    rows = {
        delimiter: peek_row(lines, ahead, delimiter)
        for delimiter, fields in splits.items()
        if fields is not None or delimiter in likely or not is_split
    }
    return {delimiter: row for delimiter, row in rows.items() if row}


def _fitting(candidates: list[Header], rows: dict[str, list[str]]) -> Header | None:
    def fits(header: Header) -> bool:
        fields = rows.get(header.delimiter)
        if fields is None or used_width(fields) > len(header.names) or used_width(header.names) > len(fields):
            return False
        # A title padded out with delimiters has the right width too.
        named = sum(bool(name.strip()) for name in header.names)
        return 2 * named >= used_width(fields) and (named > 1 or len(header.names) <= 2)

    def merit(header: Header) -> tuple[bool, int, int, int]:
        rank = list(rows).index(header.delimiter)
        if len(header.names) == 1:
            # A single column fits any delimiter, and the comma is the one to write it back with.
            return False, rank, 1, header.line
        # Group names above the header and units below it name fewer columns than it does.
        return True, -rank, count_names(header.names), -header.line

    return max(filter(fits, candidates), key=merit, default=None)


def _without_data(lines: Lines, candidates: list[Header], headless: list[int]) -> Header:
    if headless:
        line = lines.number + headless[0]
        raise InputError(
            f"{lines.name}, line {line}: no row of column names above fits "
            f"{quoted(lines.waiting[headless[0]])}. Give the header's line with --header-line "
            "(0 if there is none), or the columns' names with --names."
        )
    if not candidates:
        raise InputError(f"{lines.name} has no header. Check that it is a table, or give --header-line.")
    return max(candidates, key=lambda header: (len(header.names), header.delimiter == ",", -header.line))
