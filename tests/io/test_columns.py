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


@pytest.mark.parametrize("piece", [None, 1])
@pytest.mark.parametrize("count", [1, 2, 50])
def test_bad_cells_at_the_top_are_missing_values(count, piece):
    text = "a,b\n" + "1,err\n" * count + "3,4\n5,6\n"
    reading, clean = read(text, piece=piece), read(text.replace("err", ""))
    assert (reading.rows, reading.left_out) == (clean.rows, {})
    assert "line 2: 'err'" in reading.notes[0]
    assert "line 2: 'err'" in read(text, strict=True).error


def test_a_stray_number_among_many_texts_makes_no_feature():
    reading = read("a,host\n1,web\n1,db\n1,42\n1,cache\n1,43\n1,44\n1,db\n")
    assert reading.rows == [{"a": 1}] * 7
    assert (reading.left_out, reading.notes) == ({"host": "text such as 'web'"}, [])
    assert read("a,b\n1,err\n1,off\n1,2\n1,3\n").rows[-1] == {"a": 1, "b": 3}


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
