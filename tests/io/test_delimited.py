import bz2
import csv
import gzip
import io
import itertools
import lzma
import re

import pytest

from evostream.io.errors import InputError, UsageError
from evostream.io.formats.files import read_table
from evostream.io.options import TableOptions
from evostream.io.parsing.samples import SampleReader
from tests.io.support import pipe, read

CLEAN = "host,cpu,memory\na,1234.5,3\nb,-2,\nc,7,0.25\n"
ROWS = [{"cpu": 1234.5, "memory": 3}, {"cpu": -2}, {"cpu": 7, "memory": 0.25}]
MILLIONS = [{"a": 1234, "b": 5}, {"a": 1234567, "b": 6}]
SAVED_ANOTHER_WAY = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'host,cpu,memory\na,"1234,5",3\nb,-2,\nc,7,"0,25"\n',
    "thousands points": "host;cpu;memory\na;1.234,5;3\nb;-2;\nc;7;0,25\n",
    "thousands spaces": "host;cpu;memory\na;1\u00a0234,5;3\nb;\u22122;\nc;7;0,25\n",
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "title": "Load in March 2025\n\n" + CLEAN,
    "title with a comma": "Load, March\n" + CLEAN,
    "padded title": "Load,,\n,,\n" + CLEAN,
    "title above a year": "Load,,\n2025,,\n" + CLEAN,
    "export details": "# Exported: 2025-01-01\nRows,3\n" + CLEAN,
    "group names": "Where,Values,\n" + CLEAN,
    "delimiter line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n  \n"),
    "NA": CLEAN.replace("-2,", "-2,NA"),
    "spreadsheet NA": CLEAN.replace("-2,", "-2,#N/A"),
    "padding": CLEAN.replace(",", " , "),
    "all quoted": '"host","cpu","memory"\n"a","1234.5","3"\n"b","-2",""\n"","",""\n"c","7","0.25"\n',
    "delimiter after each row": CLEAN.replace("\n", ",\n"),
    "delimiter after the header only": CLEAN.replace("memory", "memory,"),
    "delimiter after the data only": CLEAN.replace("\n", ",\n").replace("memory,", "memory"),
    "line break in a text": CLEAN.replace("a,", '"a\n1,2,3\n""x""",'),
    "line break in a name": CLEAN.replace("host", '"host\nname"'),
    "negatives in brackets": CLEAN.replace("-2", "(2.00)"),
    "minus at the end": CLEAN.replace("-2", "2-"),
    "full-width signs": CLEAN.replace("-2", "－２．０"),
    "exponents": CLEAN.replace("1234.5", "+1.2345E3"),
}


@pytest.mark.parametrize("piece", [None, 1])
@pytest.mark.parametrize("way", SAVED_ANOTHER_WAY)
def test_files_as_spreadsheets_save_them_hold_the_same_numbers(way, piece):
    reading = read(SAVED_ANOTHER_WAY[way], piece=piece)
    assert (reading.error, reading.faults, reading.rows) == (None, [], ROWS)
    assert reading.output.lstrip('"').startswith("host")


@pytest.mark.parametrize("encoding", ["utf-8", "UTF8"])
def test_a_byte_order_mark_is_no_part_of_a_name_when_the_encoding_is_given(encoding):
    assert read("\ufeffa\n1\n", encoding=encoding).rows == [{"a": 1}]


def test_a_replacement_character_is_text_and_half_a_character_is_not():
    assert read("t,a\n\ufffd,1\n").rows == [{"a": 1}]
    cut = read("a,t\n1,x\n2,é".encode()[:-1])
    assert cut.rows == [{"a": 1}]
    assert "line 3: this is not UTF-8" in cut.error


def test_gzip_is_known_by_its_content():
    packed = gzip.compress(CLEAN.encode())
    assert read(packed).rows == ROWS
    assert "damaged gzip" in read(packed[:-12]).error


def test_whole_numbers_may_turn_to_decimals_late():
    reading = read("a;b\n" + "1;2\n" * 60_000 + "1,5;2\n")
    assert reading.rows[-1] == {"a": 1.5, "b": 2}


def test_a_row_of_units_is_kept_without_answers():
    reading = read("cpu,memory\n%,GB\n1,2\n")
    assert reading.rows == [None, {"cpu": 1, "memory": 2}]
    assert "in, line 2: '%'" in reading.notes[0]


@pytest.mark.parametrize(
    ("text", "rows"),
    [("a\n1\n2.5\n", [1, 2.5]), ("Title\na\n1\n", [1]), ("Title\n\na\n1\n", [1]), ("a\n1,5\n2\n", [1.5, 2])],
)
def test_one_column(text, rows):
    assert read(text).rows == [{"a": value} for value in rows]


def test_commas_in_names_and_numbers_do_not_pass_for_the_delimiter():
    assert read("T, °C;H, %\n1,5;2,5\n").rows == [{"T, °C": 1.5, "H, %": 2.5}]


@pytest.mark.parametrize(
    ("content", "message", "cure", "rows"),
    [
        ("a\tb\n1,234\t5\n", "line 2: '1,234'.*--decimal", {"decimal": "."}, [{"a": 1234, "b": 5}]),
        ('a,b\n"1,234",5\n', "line 2: '1,234'.*--decimal", {"decimal": ","}, [{"a": 1.234, "b": 5}]),
        (
            "a;b\n1.234;5\n2,5;6\n",
            "line 3: '2,5'.*--decimal",
            {"decimal": ","},
            [{"a": 1234, "b": 5}, {"a": 2.5, "b": 6}],
        ),
        ("a;b\n1,234;5\n1,234,567;6\n", "line 3: .*--decimal", {"decimal": "."}, MILLIONS),
        ("a\tb\n1.234\t5\n1.234.567\t6\n", "line 3: .*--decimal", {"decimal": ","}, MILLIONS),
        ("v;a\n1.5;2,5\n", "line 2: .*--decimal", {"decimal": ","}, [{"a": 2.5}]),
        ("1,2\n3,4\n", "line 1: .*--header-line", {"header_line": 1}, [{"1": 3, "2": 4}]),
        ("1,2\n", "--header-line", {"header_line": 0}, [{"column_1": 1, "column_2": 2}]),
        ("1,2\n", "--names", {"names": ["a", "b"]}, [{"a": 1, "b": 2}]),
        (
            "Site,North\nRows,1\na,b,c\nx,1,2\n",
            "line 3: .*--header-line",
            {"header_line": 3},
            [{"b": 1, "c": 2}],
        ),
        (
            "a,b\n1,x\n2,é\n".encode("cp1252"),
            "line 3: .*--encoding",
            {"encoding": "cp1252"},
            [{"a": 1}, {"a": 2}],
        ),
        ("a,b\n1,2\n".encode("utf-16"), "line 1: .*--encoding", {"encoding": "utf-16"}, [{"a": 1, "b": 2}]),
        ("a\n1\n".encode("utf-16-le"), "line 1: .*--encoding", {"encoding": "utf-16-le"}, [{"a": 1}]),
        ("a b\n1 2\n", "--delimiter", {"delimiter": " "}, [{"a": 1, "b": 2}]),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(content, message, cure, rows):
    assert re.search(message, read(content).error)
    assert read(content, **cure).rows == rows


def test_three_decimals_follow_the_delimiter():
    assert read("a;b\n1,234;12,345\n").rows == [{"a": 1.234, "b": 12.345}]
    unusual = read("a;b\n1.234;5\n")
    assert unusual.rows == [{"a": 1.234, "b": 5}]
    assert "--decimal" in unusual.notes[0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2,3", "expected 2 fields, found 3"),
        ("1", "expected 2 fields, found 1"),
        ('"1,2', "quote is never closed"),
        ("Total,3", "row of totals"),
    ],
)
def test_a_bad_row_is_reported_and_kept_without_answers(row, cause):
    text = f'a,b\n0.5,1\n\n{row}\n"2",3\n'
    reading = read(text)
    assert reading.rows == [{"a": 0.5, "b": 1}, None, {"a": 2, "b": 3}]
    [fault] = reading.faults
    assert fault.startswith("in, line 4: ") and cause in fault
    written = list(csv.reader(io.StringIO(reading.output)))
    assert [len(fields) for fields in written] == [5] * 4
    assert written[2][2:] == ["", "", ""]
    assert ",".join(written[2]).rstrip(",").replace('"', "") == row.replace('"', "")

    stopped = read(text, strict=True)
    assert (stopped.error, stopped.rows) == (fault, reading.rows[:1])


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("oops", "'oops' in column 'b' is not a number"),
        ("#DIV/0!", "is not a number"),
        ("1_000", "is not a number"),
        ("nan(7)", "is not a number"),
        ('"2,5"', "wrong decimal mark"),
        ("inf", "beyond the limit"),
        ("-1e101", "beyond the limit"),
    ],
)
def test_a_bad_cell_is_reported_and_spoils_only_itself(cell, cause):
    text = f"a,b\n0.5,1\n\n1,{cell}\n2,3\n"
    reading = read(text)
    assert reading.rows == [{"a": 0.5, "b": 1}, {"a": 1}, {"a": 2, "b": 3}]
    [fault] = reading.faults
    assert fault.startswith("in, line 4: ") and cause in fault
    assert reading.output.splitlines()[2] == f"1,{cell},2,1,0"
    stopped = read(text, strict=True)
    assert (stopped.error, stopped.rows) == (fault, reading.rows[:1])


def test_line_numbers_count_titles_and_breaks_inside_texts():
    assert read('Title\n\nt,a\n"x\ny",1\nz,2\nz,oops\n').faults[0].startswith("in, line 7:")


def test_a_ragged_first_row_does_not_hide_the_header():
    assert read("a,b\n1,2,3\n4,5\n").rows == [None, {"a": 4, "b": 5}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        (b"PK\x03\x04", "Save the table as CSV"),
        (bz2.compress(b"a\n1\n"), "not with gzip"),
        (lzma.compress(b"a\n1\n"), "not with gzip"),
        ("a,b\nx,y\n", "no numeric"),
    ],
)
def test_what_is_no_table_of_numbers_is_refused(content, message):
    assert message in read(content).error


def test_a_header_alone_gives_a_header():
    assert read("a,b\n").output == "a,b,cluster,score,anomaly\n"


def test_a_header_line_past_the_end_is_refused():
    with pytest.raises(UsageError, match="line 9"):
        read(CLEAN, header_line=9)


def test_an_endless_line_is_refused_without_reading_on():
    endless = pipe(itertools.chain([b"a,b\n1,2\n"], itertools.repeat(b"1," * 100_000)))
    with (
        read_table(endless, "in", TableOptions()) as table,
        pytest.raises(InputError, match=r"line 3: longer"),
    ):
        list(table.batches)


@pytest.mark.parametrize(
    "lines", [['a,b,"c;"\n1,2,"x;"\n', "3,4\n", "oops\n", "5,6\n"], ['{"a": 1}\n', "oops\n", '{"b": 2}\n\n']]
)
def test_each_row_is_given_before_the_next_is_asked_for(lines):
    given = 0

    def feed():
        for position, line in enumerate(lines):
            assert given == position
            yield line.encode()
        assert given == len(lines)

    with read_table(pipe(feed()), "in", TableOptions()) as table:
        for samples in SampleReader(table, TableOptions()):
            given += len(samples)
    assert given == len(lines)
