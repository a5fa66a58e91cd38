"""Files as monitoring tools export them."""

import json
import shlex
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evostream.io.fields import split_names
from tests.io.support import read
from tests.io.test_formats import parquet

ANNOTATIONS = (
    "#group,false,false,true,true,false,false,true,true,true\r\n"
    "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string\r\n"
    "#default,_result,,,,,,,,\r\n"
)
HEADER = ",result,table,_start,_stop,_time,_value,_field,_measurement,host\r\n"
DAY = "2025-03-01T00:00:00Z,2025-03-02T00:00:00Z"
FLOW = (
    f",,0,{DAY},2025-03-01T00:01:00Z,900.5,flow,pump,a\r\n,,0,{DAY},2025-03-01T00:02:00Z,901,flow,pump,a\r\n"
)
LOAD = f",,1,{DAY},2025-03-01T00:01:00Z,0.25,load,cpu,a\r\n"


def cure(message, flag):
    """The names that a message advises for a flag."""
    return split_names([shlex.split(message.partition(flag)[2])[0].rstrip(",")])


@pytest.mark.parametrize("piece", [None, 1])
@pytest.mark.parametrize("annotations", [ANNOTATIONS, ""], ids=["annotated", "plain"])
@pytest.mark.parametrize("is_in_blocks", [False, True])
def test_a_long_export_stops_before_two_series_are_pooled(annotations, is_in_blocks, piece):
    text = annotations + HEADER + FLOW + ("\r\n" + annotations + HEADER) * is_in_blocks + LOAD
    pooled = read(text, piece=piece)
    assert pooled.rows == [{"_value": 900.5}, {"_value": 901}]
    assert cure(pooled.error, "--by") == ["_field", "_measurement", "host"]
    assert read(text, by=cure(pooled.error, "--by")).keys[-1] == ("load", "cpu", "a")

    keyed = read(text, piece=piece, by=["_field"], time="_time")
    assert (keyed.error, keyed.faults, keyed.keys) == (None, [], ["flow", "flow", "load"])
    assert keyed.rows == [*pooled.rows, {"_value": 0.25}]
    assert keyed.stamps[0] == datetime(2025, 3, 1, 0, 1)
    assert len(read(text, ignore=["_field", "_measurement"]).rows) == 3


def test_one_field_of_two_hosts_is_two_series():
    error = read(HEADER + FLOW + FLOW.replace(",a\r", ",b\r"), by=["_field"]).error
    assert cure(error, "--by") == ["_field", "_measurement", "host"]


def test_a_block_with_other_columns_is_not_read_by_the_wrong_names():
    reading = read(
        ANNOTATIONS + HEADER + FLOW + "\r\n" + HEADER.replace("host", "region") + LOAD, by=["_field"]
    )
    assert len(reading.rows) == 2
    assert "line 8: a table with other columns" in reading.error


@pytest.mark.parametrize("comma", [",", ", "])
def test_a_pivoted_export_needs_no_option(comma):
    assert read(",result,table,_time,flow\n,,0,2025-03-01T00:00:00Z,9\n".replace(",", comma)).rows == [
        {"flow": 9}
    ]


def test_a_key_is_any_text_and_every_row_needs_one():
    reading = read("region,a\nNA,1\n 007 ,2\n,3\n", by=["Region"])
    assert reading.keys == ["NA", "007"]
    assert "line 4: the key in 'Region' is missing" in reading.faults[0]


@pytest.mark.parametrize("piece", [None, 1])
@pytest.mark.parametrize(
    "text",
    [
        '"Time","T, in","H",Cost,n\n10:00,-21.5 °C,45.1%,"$1,200.50",1\n10:01,,45%,-$3,2\n',
        "Time;T, in;H;Cost;n\n10:00;-21,5°C;45,1 %;1.200,50 €;1\n10:01;;45 %;-3 €;2\n",
    ],
)
def test_numbers_with_a_unit_are_read_once_they_are_named(text, piece):
    assert read(text).left_out["H"].startswith("numbers with a unit")
    features = cure(read(text, ignore=["n"]).error, "--features")
    reading = read(text, features=features, piece=piece)
    assert reading.rows == [{"T, in": -21.5, "H": 45.1, "Cost": 1200.5}, {"H": 45, "Cost": -3}]
    assert read(text, known=features).rows == reading.rows
    assert "°C" in reading.output


def test_a_title_above_numbers_with_units_is_no_header():
    text = "Time,T,5 min\n2025-03-01 10:00,21 °C,3%\n"
    assert read("Pumps,,\n" + text, features=["T", "5 min"]).rows == [{"T": 21, "5 min": 3}]
    assert read("1 min,5 min\n1,2\n").rows == [{"1 min": 1, "5 min": 2}]


@pytest.mark.parametrize("other", ["1.2 s", "950"])
def test_mixed_units_are_ambiguous(other):
    reading = read(f"a,b\n900 ms,1\nerror,2\n{other},3\n", features=["a"])
    assert reading.rows == [{"a": 900}, None]
    assert f"line 4: '{other}' in column 'a' has another unit than '900 ms'" in reading.error


def test_a_unit_among_plain_numbers_is_a_bad_row():
    reading = read("a\n950\n1.2 K\n")
    assert reading.rows == [{"a": 950}, None]
    assert "has a unit" in reading.faults[0]


def test_anomaly_is_a_label_if_it_is_binary():
    skab = "datetime;Current;anomaly;changepoint\n2020-03-09;1.3;0.0;0.0\n2020-03-10;2;1.0;1.0\n"
    assert read(skab).rows == [{"Current": 1.3}, {"Current": 2}]
    assert read("Anomaly\n-0.4\n1\n").rows == [{"Anomaly": -0.4}, {"Anomaly": 1}]


def test_the_answers_of_a_watch_are_not_features():
    text = "a,b_low,cluster,score,anomaly,incident,a_low,a_usual,a_high\n1,2,3,4,0,6,7,8,9\n"
    assert read(text).rows == [{"a": 1, "b_low": 2}]


def test_nan_inside_a_list_or_struct_is_written_as_null(tmp_path):
    nan = float("nan")
    table = pa.table({"a": [1.0], "list": [[nan, 2.0]], "struct": [{"x": [float("inf")], "y": nan}]})
    read(parquet(table), target=tmp_path / "out.jsonl")
    written = json.loads((tmp_path / "out.jsonl").read_text(), parse_constant=pytest.fail)
    assert (written["list"], written["struct"]) == ([None, 2], {"x": [None], "y": None})


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_an_unknown_time_zone_moves_no_moment(name, tmp_path):
    when = pa.array([86_400_000], pa.timestamp("ms", "Mars/Olympus"))
    nested = {
        "list": pa.ListArray.from_arrays([0, 1], when),
        "struct": pa.StructArray.from_arrays([when], ["t"]),
    }
    reading = read(parquet(pa.table({"t": when, "a": [1], **nested})), time="t", target=tmp_path / name)
    assert (reading.error, reading.stamps) == (None, [datetime(1970, 1, 2)])


def test_structs_are_flattened_as_in_json_lines_and_written_as_they_came(tmp_path):
    records = [{"pump": {"rpm": 900, "oil": {"bar": 1.5}}, "a": 1}, {"pump": None, "a": 2}]
    table = pa.Table.from_pylist(records)
    reading = read(parquet(table), target=tmp_path / "out.parquet")
    assert reading.rows == read("\n".join(map(json.dumps, records))).rows
    assert reading.rows[0] == {"pump.rpm": 900, "pump.oil.bar": 1.5, "a": 1}
    assert pq.read_table(tmp_path / "out.parquet", columns=["pump", "a"]).to_pylist() == records
    assert read(parquet(table)).output.startswith("pump,a,cluster")


@pytest.mark.parametrize("piece", [None, 1])
@pytest.mark.parametrize("above", ["", "#datatype,string,long\r\n"])
def test_an_export_that_ends_in_an_error_fails_with_it(above, piece):
    error = above + ',error,reference\r\n,"out of memory, at 2 GB",576\r\n'
    reading = read(ANNOTATIONS + HEADER + FLOW + "\r\n" + error, piece=piece)
    assert len(reading.rows) == 2 and "out of memory, at 2 GB" in reading.error
    assert "out of memory" in read(error, piece=piece).error


def test_defaults_fill_empty_cells():
    annotations = ANNOTATIONS.replace("_result,,,,,,,,", "_result,,,,,7,,,b")
    reading = read(annotations + HEADER + FLOW.replace("901", "").replace(",a\r", ",\r"), by=["host"])
    assert (reading.keys, reading.rows[1]) == (["b", "b"], {"_value": 7})


@pytest.mark.parametrize("header", [HEADER, HEADER.replace("_value", "flow")], ids=["long", "pivoted"])
def test_two_results_are_not_pooled(header):
    text = "\r\n".join(ANNOTATIONS.replace("_result", name) + header + FLOW for name in ("mean", "max"))
    assert "result" in cure(read(text).error, "--by")
    assert read(text, by=["result"]).keys == ["mean", "mean", "max", "max"]
