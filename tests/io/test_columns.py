from datetime import datetime

import pytest

from evostream.io.errors import UsageError
from evostream.limits import MAX_FEATURES
from tests.io.support import read


@pytest.mark.parametrize(
    "name",
    ["id", "Sensor ID", "userId", "Unnamed: 0", "", "index", "timestamp", "created_at", "Time", "label"],
)
def test_ids_times_and_labels_are_left_out_with_a_reason(name):
    reading = read(f"{name},a\n1,2\n")
    assert reading.rows == [{"a": 2}]
    assert len(reading.left_out) == 1


@pytest.mark.parametrize("name", ["humid", "response_time", "t", "watts", "grid", "score"])
def test_measurements_with_similar_names_are_used(name):
    assert read(f"{name},a\n1,2\n").rows == [{name: 1, "a": 2}]


def test_each_column_left_out_has_its_reason():
    reading = read("id,host,address,on,empty,x,a\n1,web,192.168.100.200,true,,5,2\n", ignore=["x"])
    assert reading.left_out == {
        "id": "named like an id",
        "host": "text such as 'web'",
        "address": "text such as '192.168.100.200'",
        "on": "text such as 'true'",
        "empty": "no values",
        "x": "ignored",
    }


@pytest.mark.parametrize("header", ["a,b", "a,score"])
def test_the_answers_of_earlier_runs_are_not_features(header):
    first = read(f"{header}\n1,2\n")
    second = read(first.output)
    assert read(second.output).rows == second.rows == first.rows


def test_a_weight_that_no_model_takes_is_a_bad_row():
    reading = read("a,w\n1,1e40\n1,1e-40\n1,3\n", weight="w")
    assert reading.weights == [3]
    assert ["from 1e-30 to 1e+30" in fault for fault in reading.faults] == [True, True]


def test_named_features_override_every_guess():
    reading = read("id, On ,a\n1,TRUE,2\n", features=["id", "on"])
    assert reading.rows == [{"id": 1, "On": 1}]


def test_a_column_joins_at_its_first_number():
    reading = read("a,b\n1,\n2,NA\n3,4\n")
    assert reading.rows == [{"a": 1}, {"a": 2}, {"a": 3, "b": 4}]
    assert [line.split(",")[2] for line in reading.output.splitlines()[1:]] == ["1", "1", "2"]


def test_one_dirty_first_value_does_not_lose_a_column_but_two_texts_settle_it():
    text = "a,b,c\n1,about 2,x\n3,4,y\n5,6,7\n"
    reading = read(text)
    assert reading.rows == [{"a": 1}, {"a": 3, "b": 4}, {"a": 5, "b": 6}]
    assert "line 2: 'about 2'" in reading.notes[0]
    assert "line 2: 'about 2'" in read(text, strict=True).error


def test_repeated_names_are_separate_features():
    assert read("a,a\n1,2\n").rows == [{"a": 1, "a (2)": 2}]


@pytest.mark.parametrize(
    "options", [{"features": ["cpus"]}, {"ignore": ["cpus"]}, {"time": "cpus"}, {"weight": "cpus"}]
)
def test_a_wrong_name_gets_the_nearest_one(options):
    with pytest.raises(UsageError, match=r"no column 'cpus'.*Did you mean 'cpu'"):
        read("cpu,memory\n1,2\n", **options)


def test_the_way_to_leave_a_column_out_follows_how_it_was_chosen():
    assert read("a,b\n1,2\n1,x\n").faults[0].endswith("out with --ignore.")
    assert read("a,b\n1,2\n1,x\n", features=["a", "b"]).faults[0].endswith("out of --features.")


def test_a_column_has_one_role():
    with pytest.raises(UsageError, match="both time and features"):
        read("a,b\n1,2\n", time="a", features=["a", "b"])


def test_a_model_keeps_its_features_and_their_types():
    reading = read("id,0,extra,late\n1,2,3,\n1,2,3,4\n", known=["id", 0], header_line=1)
    assert reading.rows == [{"id": 1, 0: 2}, {"id": 1, 0: 2, "late": 4}]
    assert reading.left_out == {"extra": "not in the saved model"}
    assert "features are x, y" in read("a,b\n1,2\n", known=["x", "y"]).error


def test_too_many_features_are_refused():
    names = [f"x{i}" for i in range(MAX_FEATURES + 1)]
    assert (
        f"limit of {MAX_FEATURES:,} features"
        in read(",".join(names) + "\n" + ",".join("1" * len(names))).error
    )


def test_weights_are_screened():
    reading = read("a,w\n1,2.5\n1,-1\n1,\n1,inf\n1,0\n", weight="w")
    assert reading.weights == [2.5, 0]
    assert [fault[:10] for fault in reading.faults] == ["in, line 3", "in, line 4", "in, line 5"]


@pytest.mark.parametrize("piece", [None, 1])
def test_iso_times_are_read_in_utc(piece):
    times = ["2025-03-01T10:00:00", "2025-03-01 10:00", "2025-03-01T10:00:00Z", "2025-03-01T12:00:00+02:00"]
    text = "t,a\n" + "".join(f"{time},1\n" for time in [*times, "", "2025-02-30", "12"])
    reading = read(text, time="t", piece=piece)
    assert reading.stamps == [datetime(2025, 3, 1, 10)] * 4
    assert len(reading.faults) == 3


def test_numeric_times_follow_the_decimal_mark():
    assert read("t;a\n1;1\n1,5;1\n", time="t").stamps == [1, 1.5]


def test_other_dates_need_their_form():
    text = "t,a\n01/02/2025,1\n13/13/2025,2\n"
    assert "line 2: '01/02/2025'" in read(text, time="t").error
    assert "--time-format" in read(text, time="t").error
    reading = read(text, time="t", time_format="%d/%m/%Y")
    assert reading.stamps == [datetime(2025, 2, 1)]
    assert "does not fit" in reading.faults[0]
