import csv
import io
import math
from dataclasses import replace
from datetime import UTC
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from evostream.io.numerals import read_number, read_plain_numbers
from evostream.io.parsing.stamps import read_date, read_dates
from tests.io.support import read

seeded = settings(derandomize=True, deadline=None, max_examples=80, database=None)

CELLS = [
    "1",
    "-2",
    "2.5",
    "2,5",
    "1.234",
    "1,234",
    "1.234,5",
    "(2,5)",
    "2.5-",
    "",
    "NA",
    "x",
    "é",
    "3 kg",
    "4 g",
    "inf",
    '"',
    '"a\nb"',
    '"1"',
    ' "x,""y"',
    '"x"y',
    " 7",
    "2025-01-01",
]
MEMBERS = ['"a": 1', '"a": "x"', '"b": 2.5', '"b": null', '"c": {"d": 3}', '"score": 4', "oops", ""]
ENDS = st.sampled_from(["\n", "\r\n", "\n\n"])


@st.composite
def messy_tables(draw):
    delimiter = draw(st.sampled_from(",;\t"))
    row = st.lists(st.sampled_from(CELLS), min_size=3, max_size=3) | st.lists(
        st.sampled_from(CELLS), max_size=4
    )
    rows = [["a", "b", "c"], *draw(st.lists(row, max_size=10))]
    title = draw(st.sampled_from(["", "Title\n", "\ufeff", "Rows,4\n"]))
    text = title + "".join(delimiter.join(row) + draw(ENDS) for row in rows)
    return text.encode() + draw(st.sampled_from([b"", b"", b"\xff\n"]))


@st.composite
def messy_logs(draw):
    objects = draw(st.lists(st.lists(st.sampled_from(MEMBERS), max_size=3), min_size=1, max_size=10))
    return "".join("{" + ", ".join(members) + "}" + draw(ENDS) for members in objects).encode()


@settings(seeded, max_examples=200)
@given(messy_tables() | messy_logs(), st.integers(1, 20), st.booleans(), st.sampled_from([(), ("a",)]))
@example(b"{oops}\n{}\n", 1, False, ())
@example(b"a,b,c\nNA,NA,NA\n1,,\n1,2,\n", 1, False, ("a",))
def test_a_pipe_gives_what_a_file_gives_however_it_is_cut(content, piece, strict, known):
    with patch("evostream.io.formats.delimited.FEWEST_BLOCK_LINES", 1):
        whole = read(content, strict=strict, known=known)
    cut = read(content, piece=piece, strict=strict, known=known)
    assert replace(cut, notes=[]) == replace(whole, notes=[])


@seeded
@given(messy_tables())
def test_the_output_is_always_a_rectangle(content):
    output = read(content).output
    assume(output)
    delimiter = output[output.index("cluster") - 1]
    assert (
        len({len(row) for row in csv.reader(io.StringIO(output), delimiter=delimiter, skipinitialspace=True)})
        == 1
    )


@seeded
@given(
    st.lists(st.tuples(st.floats(-1e100, 1e100), st.text('ab ,;"\n\t=é')), min_size=1, max_size=8),
    st.sampled_from([(",", "."), ("\t", "."), (";", ",")]),
)
def test_what_a_csv_library_writes_is_read_and_given_back_exactly(rows, style):
    delimiter, mark = style
    table = [["x", "note"]] + [[repr(x).replace(".", mark), note] for x, note in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(table)
    reading = read(text.getvalue())
    assert reading.rows == [{"x": x} for x, _ in rows]
    assert [row[:2] for row in csv.reader(io.StringIO(reading.output), delimiter=delimiter)] == table


@settings(seeded, max_examples=120)
@given(st.lists(st.text("0123456789.,+-eEdxinf_", min_size=1, max_size=6), max_size=3), st.sampled_from(".,"))
def test_the_fast_path_agrees_with_the_rules_for_one_number(texts, mark):
    values, others = read_plain_numbers(pa.array(texts, pa.string()), mark)
    for position, text in enumerate(texts):
        assert (
            math.isnan(values[position])
            if position in others
            else values[position] == read_number(text, mark)
        )


@seeded
@given(
    st.datetimes(), st.sampled_from("T "), st.sampled_from(["", "Z", "+05:30", "-0800"]), st.integers(10, 26)
)
def test_the_fast_path_agrees_with_the_rules_for_one_date(moment, separator, zone, length):
    text = moment.replace(year=max(2, min(moment.year, 9998))).isoformat(separator)[:length] + zone
    if (found := read_date(text)) and found.tzinfo:
        found = found.astimezone(UTC).replace(tzinfo=None)
    expected = np.array([found], "datetime64[us]")
    np.testing.assert_array_equal(read_dates(pa.array([text]), None), expected)
