"""CSV and TSV.

Arrow splits a batch of well-formed lines at once. It would wait for a full block and cannot give a bad row
back as it came, so a live pipe's single lines, and batches with an irregular row, are split here.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from evostream.io.arrow import as_lines
from evostream.io.errors import InputError
from evostream.io.fields import join_fields, split_fields, used_width
from evostream.io.formats import influx
from evostream.io.formats.header import MAX_LINES_ABOVE_DATA, Header, count_names, take_header
from evostream.io.formats.lines import MAX_ROW_LINES, Lines, peek_row
from evostream.io.options import TableOptions
from evostream.io.rows import BATCH_CELLS, Rows, Table, text_rows

# For fewer lines, setting Arrow's reader up takes longer than it saves.
FEWEST_BLOCK_LINES = 32


def read_delimited(lines: Lines, options: TableOptions) -> Table:
    annotations = influx.Annotations()
    if not options.header_line:
        annotations.take(lines)
    if lines.peek() is None:
        raise InputError(f"{lines.name} has no header. Check the step that makes it.")
    header = take_header(lines, options)
    is_guessed = options.header_line is None and options.names is None
    table = Table(
        name=lines.name,
        format="tsv" if header.delimiter == "\t" else "csv",
        schema=pa.schema([(name, pa.string()) for name in header.names]),
        delimiter=header.delimiter,
        header=header.text,
        notes=[f"Taking line {header.line} as the header."] if is_guessed and header.line > 1 else [],
    )
    last_doubted_line = MAX_LINES_ABOVE_DATA if is_guessed and _may_be_export_details(lines, header) else 0
    blocks = annotations if influx.is_export(header.names) else None
    table.batches = _batches(table, lines, header, last_doubted_line, blocks)
    return table


def _batches(
    table: Table, lines: Lines, header: Header, last_doubted_line: int, blocks: influx.Annotations | None
) -> Iterator[Rows]:
    delimiter, width = header.delimiter, len(header.names)
    padding, most = f'{delimiter} \t"', max(1, BATCH_CELLS // width)
    while lines.peek() is not None:
        is_block = (
            not blocks and lines.number > last_doubted_line and len(lines.waiting) >= FEWEST_BLOCK_LINES
        )
        if is_block and (rows := _take_block(table, lines, header, most, padding)):
            yield rows
            continue
        cells, numbers, texts, faults = [], [], list[str](), {}
        while lines.waiting and len(texts) < most:
            number, text = lines.number, lines.waiting[0]
            fields = split_fields(text, delimiter)
            if (fields is not None and not text.strip(padding)) or (blocks and fields == header.names):
                lines.take()
                continue
            is_annotation = blocks and influx.is_annotation(text)
            problem = None
            if blocks and influx.is_export(fields or []):
                problem = (
                    "a table with other columns starts here. "
                    "Export it to a file of its own, or give all the same columns with Flux's keep()."
                )
            elif number <= last_doubted_line and count_names(fields or []) > used_width(header.names):
                problem = (
                    f"this looks more like the header than line {header.line}. "
                    "Give the header's line with --header-line."
                )
            if texts and (
                problem or is_annotation or (fields is None and len(lines.waiting) < MAX_ROW_LINES)
            ):
                break  # this line may fail, or wait for more, so the rows before it are answered first
            if problem:
                raise InputError(f"{table.place(number)}: {problem}")
            if blocks and is_annotation:
                blocks.take(lines)
                continue
            if fields is not None and len(fields) == width:
                lines.take()
            else:
                fields, text, fault = _take_irregular_row(lines, header)
                if fault:
                    faults[number] = fault
            cells.append(blocks.filled(fields) if blocks else fields)
            texts.append(text)
            numbers.append(number)
        if texts:
            yield text_rows(table, header.names, cells, numbers, texts, faults)


def _take_block(table: Table, lines: Lines, header: Header, most: int, padding: str) -> Rows | None:
    """A batch split all at once, if each waiting line is a whole row of the right width."""
    texts = pa.array(list(islice(lines.waiting, most)), pa.string())
    mark = rf"\x{{{ord(header.delimiter):x}}}"
    field = rf'("([^"]|"")*"|([^"{mark} ][^"{mark}]*)?)'
    with_quotes = texts.filter(pc.match_substring(texts, '"'))
    is_well_quoted = pc.match_substring_regex(with_quotes, f"^{field}({mark}{field})*$")
    if is_well_quoted.false_count or pc.equal(pc.utf8_trim(texts, padding), "").true_count:
        return None
    content, names = as_lines(texts), [str(column) for column in range(len(header.names))]
    try:
        [data] = pyarrow.csv.read_csv(
            content,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=header.delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).to_batches()
    except ValueError:
        return None
    numbers = lines.drop(len(texts))
    return Rows(table, data.rename_columns(header.names), np.arange(numbers.start, numbers.stop), texts)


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
