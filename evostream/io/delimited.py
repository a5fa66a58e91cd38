"""Reading CSV and TSV.

Block readers wait for a full block and cannot give a bad row back as it came, so rows are split here.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from evostream.io import influx
from evostream.io.errors import InputError
from evostream.io.fields import MAX_ROW_LINES, join_fields, peek_row, split_fields, used_width
from evostream.io.header import MAX_LINES_ABOVE_DATA, Header, count_names, take_header
from evostream.io.lines import Lines
from evostream.io.options import TableOptions
from evostream.io.table import BATCH_CELLS, Rows, TableStream


def read_delimited(lines: Lines, options: TableOptions) -> TableStream:
    header = take_header(lines, options)
    is_guessed = options.header_line is None and options.names is None
    return TableStream(
        name=lines.name,
        format="tsv" if header.delimiter == "\t" else "csv",
        batches=_batches(lines, header, is_guessed),
        names=tuple(header.names),
        delimiter=header.delimiter,
        header=header.text,
        notes=[f"Taking line {header.line} as the header."] if is_guessed and header.line > 1 else [],
    )


def _batches(lines: Lines, header: Header, is_guessed: bool) -> Iterator[Rows]:
    delimiter, width = header.delimiter, len(header.names)
    padding = f'{delimiter} \t"'
    named = used_width(header.names)
    last_doubted_line = MAX_LINES_ABOVE_DATA if is_guessed and _may_be_export_details(lines, header) else 0
    has_blocks = influx.is_export(header.names)
    while lines.peek() is not None:
        if (
            not has_blocks
            and lines.number > last_doubted_line
            and (rows := _take_plain_rows(lines, header, padding))
        ):
            yield rows
            continue
        cells: list[str] = []
        texts: list[str] = []
        numbers: list[int] = []
        faults: dict[int, str] = {}
        while lines.waiting and len(cells) < BATCH_CELLS:
            number, text = lines.number, lines.waiting[0]
            fields = split_fields(text, delimiter)
            if fields is not None and not text.strip(padding):
                lines.take()
                continue
            if has_blocks and (influx.ANNOTATION.match(text) or fields == header.names):
                lines.take()
                continue
            is_other_block = has_blocks and influx.is_export(fields or [])
            is_better_header = number <= last_doubted_line and count_names(fields or []) > named
            may_wait = fields is None and len(lines.waiting) < MAX_ROW_LINES
            if texts and (is_other_block or is_better_header or may_wait):
                break  # this row will fail or may wait for more lines, so answer those before it first
            if is_other_block:
                raise InputError(
                    f"{lines.name}, line {number}: a table with other columns starts here. "
                    "Export it to a file of its own, or give all the same columns with Flux's keep()."
                )
            if is_better_header:
                raise InputError(
                    f"{lines.name}, line {number}: this looks more like the header than line {header.line}. "
                    "Give the header's line with --header-line."
                )
            if fields is not None and len(fields) == width:
                lines.take()
            else:
                fields, text, fault = _take_irregular_row(lines, header)
                if fault:
                    faults[number] = fault
            cells += fields
            texts.append(text)
            numbers.append(number)
        if texts:
            yield Rows(tuple(header.names), pa.array(cells, pa.string()), numbers, texts, faults)


def _take_plain_rows(lines: Lines, header: Header, padding: str) -> Rows | None:
    """A batch split all at once, as it can be if no waiting line is quoted, blank or of the wrong width."""
    width = len(header.names)
    texts = list(islice(lines.waiting, max(1, BATCH_CELLS // width)))
    column = pa.array(texts, pa.string())
    if pc.any(pc.match_substring(column, '"')).as_py():
        return None
    fields = pc.split_pattern(column, header.delimiter)
    is_plain = pc.and_(
        pc.equal(pc.list_value_length(fields), width), pc.not_equal(pc.utf8_trim(column, padding), "")
    )
    if not pc.all(is_plain).as_py():
        return None
    return Rows(tuple(header.names), fields.flatten(), lines.drop(len(texts)), texts)


def _may_be_export_details(lines: Lines, header: Header) -> bool:
    """`Site,North` above `Rows,500` passes for a table, as does a title above a year."""
    named = used_width(header.names)
    first_field = (lines.peek() or "").partition(header.delimiter)[0]
    return named == 1 or (named == 2 and count_names([first_field]) > 0)


def _take_irregular_row(lines: Lines, header: Header) -> tuple[list[str], str, str | None]:
    """Take a row that spans lines or has the wrong width. It comes back at the right width."""
    delimiter, width = header.delimiter, len(header.names)
    row = peek_row(lines, 0, delimiter)
    if row is None or ("\n" in row[0] and not _fits(row[1], header)):
        fields = lines.take().split(delimiter)
        fault = "a quote is never closed. Close or remove it."
    else:
        text, fields = row
        for _ in range(text.count("\n") + 1):
            lines.take()
        if len(fields) == width:
            return fields, text, None
        if _fits(fields, header):
            fields = (fields + [""] * width)[:width]
            return fields, join_fields(fields, delimiter), None
        fault = f"expected {width} fields, found {len(fields)}. Fix the line, or check --delimiter."
    # Surplus fields share the last column, where they cannot be mistaken for the answers.
    fields = fields + [""] * (width - len(fields))
    fields[width - 1 :] = [delimiter.join(fields[width - 1 :])]
    return fields, join_fields(fields, delimiter), fault


def _fits(fields: list[str], header: Header) -> bool:
    """Whether a row differs from the header by nothing more than delimiters at the end."""
    return used_width(fields) <= len(header.names) and used_width(header.names) <= len(fields)
