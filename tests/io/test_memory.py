"""What a Python program gives in place of a file."""

import io
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from evostream import Columns
from tests.io.support import drain, read

TEXT = "t,host,a,b\n2025-01-01 00:00:00,web,1.5,2\n2025-01-02 00:00:00,db,,4\n"
COLUMNS = {
    "t": [datetime(2025, 1, 1), datetime(2025, 1, 2)],
    "host": ["web", "db"],
    "a": [1.5, None],
    "b": [2, 4],
}
DICTS = pa.table(COLUMNS).to_pylist()
FORMS = {
    "dicts": lambda: DICTS,
    "an iterator of dicts": lambda: iter(DICTS),
    "lists of dicts": lambda: ([row] for row in DICTS),
    "NumPy's scalars": lambda: [row | {"a": np.float64(row["a"]), "b": np.int32(row["b"])} for row in DICTS],
    "columns": lambda: COLUMNS,
    "Arrow": lambda: pa.table(COLUMNS),
    "Arrow's reader": lambda: pa.table(COLUMNS).to_reader(1),
    "pandas": lambda: pd.DataFrame(COLUMNS).astype({"host": "category"}),
    "pandas with an index": lambda: pd.DataFrame(COLUMNS).set_index("t"),
    "pandas in chunks": lambda: pd.read_csv(io.StringIO(TEXT), chunksize=1),
    "Polars": lambda: pl.DataFrame(COLUMNS),
    "frames in another order": lambda: [pd.DataFrame(DICTS[:1]), pd.DataFrame(DICTS[1:])[["b", "host", "t"]]],
    "a stream": lambda: io.BytesIO(TEXT.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_what_the_file_gives(form, tmp_path):
    reading = drain(FORMS[form](), time="t", by=["host"], target=tmp_path / "out.csv")
    clean = read(TEXT, time="t", by=["host"])
    assert (reading.error, reading.faults) == (None, [])
    assert (reading.rows, reading.keys, reading.stamps) == (clean.rows, clean.keys, clean.stamps)
    assert pd.read_csv(tmp_path / "out.csv").score.tolist() == [3.5, 4]


def test_an_arrays_columns_keep_the_names_that_a_model_has_for_them():
    assert drain(np.eye(2), known=[0, 1]).rows == [{0: 1, 1: 0}, {0: 0, 1: 1}]
    assert drain(Columns(["a", "b"], np.eye(2))).rows[0] == {"a": 1, "b": 0}


def test_a_bad_cell_in_a_frame_spoils_only_itself():
    reading = drain(pd.DataFrame({"a": [1, "err", 3], "b": [np.inf, 2, 3]}))
    assert (reading.rows, len(reading.faults)) == ([{"a": 1}, {"b": 2}, {"a": 3, "b": 3}], 2)


@pytest.mark.parametrize("form", [pd.DataFrame, list])
def test_one_missing_value_does_not_change_how_codes_and_stamps_are_read(form):
    rows = [{"t": 20250101000000, "k": 10**12, "a": 1}, {"t": np.nan, "k": 7, "a": 1}]
    reading = drain(form([*rows, rows[0] | {"k": np.nan}]), time="t", by=["k"])
    assert (reading.stamps, reading.keys, len(reading.faults)) == (COLUMNS["t"][:1], [str(10**12)], 2)


def test_stamps_that_are_durations_are_in_seconds():
    assert drain(pd.DataFrame({"t": pd.to_timedelta([90], "s"), "a": [1]}), time="t").stamps == [90]


def test_a_dict_is_answered_before_the_next_is_asked_for(tmp_path):
    def rows():
        for count in range(1, 4):
            yield {"a": count}
            assert len((tmp_path / "out.jsonl").read_text().splitlines()) == count

    assert len(drain(rows(), target=tmp_path / "out.jsonl").rows) == 3


def test_a_table_that_has_grown_is_known_again():
    saved = {}
    drain(pd.DataFrame({"a": [1.5, 2]}), saved=saved)
    assert drain(pd.DataFrame({"a": [1.5, 2, 3]}), saved=saved).rows == [{"a": 3}]
    assert drain(pd.DataFrame({"a": [7.0]}), saved=saved).rows == [{"a": 7}]


@pytest.mark.parametrize("source", [[1, 2], [{"a": 1}, 2], np.ones(3), 5, {"a": 1}])
def test_what_holds_no_rows_is_refused(source):
    with pytest.raises(TypeError, match="Give"):
        drain(source)
