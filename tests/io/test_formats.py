import gzip
import io
import itertools
import json
import os
import random
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from evostream.io.arrow import texts_of
from evostream.io.errors import UsageError
from evostream.io.formats.files import open_table
from evostream.io.formats.parquet import BATCH_BYTES
from evostream.io.formats.records import ID_ROWS, MAX_KEYS
from evostream.io.options import TableOptions
from evostream.io.output.row_sink import MAX_HELD_ROWS
from evostream.io.rows import BATCH_CELLS
from tests.io.support import drain, read

TYPED = pa.table(
    {
        "when": pa.array([datetime(2025, 1, 1), datetime(2025, 1, 2)], pa.timestamp("ns", "UTC")),
        "host": pa.array(["=a", "b"]).dictionary_encode(),
        "a": [0.1, float("nan")],
        "b": pa.array([Decimal("1.50"), Decimal("2.00")]),
        "n": [1, None],
        "tags": [["x"], []],
        "raw": [b"\xff", b""],
    }
)


def parquet(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def test_values_come_back_as_they_came():
    reading = read('Title\r\n\r\n name ,a\r\n"=1+1",001.50\r\n007x, 2e2\r\n')
    assert reading.output == ' name ,a,cluster,score,anomaly\n"=1+1",001.50,1,1.5,0\n007x, 2e2,1,200,1\n'


def test_scores_follow_decimal_commas():
    assert read("a;b\n1,5;2\n").output == "a;b;cluster;score;anomaly\n1,5;2;2;3,5;0\n"


def test_a_users_column_keeps_its_name():
    reading = read("score,evostream_score,Cluster\n1,2,x\n")
    assert reading.output.splitlines() == [
        "score,evostream_score,Cluster,evostream_cluster,evostream_evostream_score,anomaly",
        "1,2,x,2,3,0",
    ]
    assert json.loads(read('{"score": 1, "cluster": {}}').output) == {
        "score": 1,
        "cluster": {},
        "evostream_cluster": 1,
        "evostream_score": 1,
        "anomaly": False,
    }


def test_json_lines_may_nest_reorder_and_gain_keys():
    lines = [
        '{"a": 1.10, "on": true}',
        '{"p": {"b": "2"}, "a": null, "c": [1]}',
        "{}",
        '{"a": NaN, "p": {"b": 3}}',
    ]
    reading = read("\n".join(lines))
    assert reading.rows == [{"a": 1.1}, {"p.b": 2}, None, {"p.b": 3}]
    assert reading.faults == []
    for line, written in zip(lines, reading.output.splitlines(), strict=True):
        assert written.startswith(line[:-1])
        assert list(json.loads(written))[-3:] == ["cluster", "score", "anomaly"]


@pytest.mark.parametrize("line", ['{"a": 1', "[1, 2]", "oops", '{"a": 1,}', '{"a":' * 5000])
def test_a_line_that_is_no_object_is_kept(line):
    reading = read(f'{{"a": 1}}\n{line}\n{{"a": 2}}\n')
    assert reading.rows == [{"a": 1}, None, {"a": 2}]
    assert reading.faults[0].startswith("in, line 2:")
    kept = json.loads(reading.output.splitlines()[1])
    assert kept == {"unreadable": line, "cluster": None, "score": None, "anomaly": None}


def test_json_numbers_keep_their_digits_in_csv_and_lists_stay_lists(tmp_path):
    read('{"a": 1.50, "b": 1E2}\n{"a": 2, "b": 3}\n', target=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("1.50,1E2,")
    read('{"a": 1, "b": [2]}\n', target=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("1,[2],")


def test_a_log_may_start_with_half_a_line():
    assert read('": 1}\n{"a": 2}\n', name="log.jsonl").rows == [None, {"a": 2}]
    assert read('": 1}\n{"a": 2}\n', format="jsonl").rows == [None, {"a": 2}]


def test_half_a_character_in_a_text_is_harmless():
    assert read('{"a": 1, "note": "\\ud83d"}').rows == [{"a": 1}]


@pytest.mark.parametrize("text", ['[{"a": 1}]', '[\n  {"a": 1}\n]'])
def test_a_json_array_is_refused(text):
    assert "one object on each line" in read(text).error


def test_keys_cannot_pile_up():
    assert "different keys" in read(json.dumps(dict.fromkeys(map(str, range(MAX_KEYS + 1))))).error


def test_a_key_that_never_comes_is_an_error_at_the_end():
    with pytest.raises(UsageError, match="no column 'b'"):
        read('{"a": 1}\n', features=["a", "b"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_keeps_its_types(pack, tmp_path):
    reading = read(pack(parquet(TYPED)), time="when", target=tmp_path / "out.parquet")
    assert reading.rows == [{"a": 0.1, "b": 1.5, "n": 1}, {"b": 2}]
    assert reading.stamps == [datetime(2025, 1, 1), datetime(2025, 1, 2)]
    written = pq.read_table(tmp_path / "out.parquet")
    others = [name for name in TYPED.column_names if name != "a"]
    assert written.select(others).equals(pq.read_table(io.BytesIO(parquet(TYPED))).select(others))
    assert written.select(["cluster", "score", "anomaly"]).to_pylist()[1] == {
        "cluster": 3,
        "score": 2,
        "anomaly": False,
    }


def test_parquet_to_text(tmp_path):
    assert read(parquet(TYPED.select(["host", "a", "n"]))).output.splitlines() == [
        "host,a,n,cluster,score,anomaly",
        "'=a,0.1,1,2,1.1,0",
        "b,nan,,,,",
    ]
    read(parquet(TYPED), target=tmp_path / "out.jsonl")
    second = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[1])
    assert (second["a"], second["tags"], second["score"]) == (None, [], 2)


def test_text_from_another_format_does_not_become_a_formula(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+1+cmd", " -2+3", "-", "-1.5e-3", "a=b"]
    read("".join(json.dumps({"a": -1, "=b": text}) + "\n" for text in texts), target=tmp_path / "out.csv")
    written = [line.split(",")[:2] for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert written[0] == ["a", "'=b"]
    assert written[1:] == [["-1", "'" + text] for text in texts[:4]] + [["-1", text] for text in texts[4:]]


def test_damaged_parquet_is_refused():
    assert "not a whole Parquet file" in read(parquet(TYPED)[:-20]).error


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_a_long_file_comes_in_bounded_batches(name, tmp_path):
    path, length = tmp_path / name, 3 * BATCH_CELLS
    path.write_bytes(
        parquet(pa.table({"a": range(length)})) if "parquet" in name else b"a\n" + b"1\n" * length
    )
    with open_table(path, TableOptions()) as table:
        sizes = [len(rows) for rows in table.batches]
        assert table.share_read() == 1
    assert sum(sizes) == length and max(sizes) <= BATCH_CELLS


@pytest.mark.parametrize(
    "name", ["o.csv", "o.TSV", "o.jsonl", "o.parquet", "o.csv.gz", "o.jsonl.gz", "o.parquet.gz"]
)
@pytest.mark.parametrize("content", ['t,a\n"x\t,""y""\nz",1.5\n', '{"t": "x\\t,\\"y\\"\\nz", "a": 1.5}\n'])
def test_the_outputs_name_sets_its_format(content, name, tmp_path):
    read(content, target=tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"\x1f\x8b") == name.endswith(".gz")
    with open_table(tmp_path / name, TableOptions()) as table:
        [rows] = table.batches
    assert table.format == name.lower().split(".")[1]
    assert tuple(rows.data.schema.names) == ("t", "a", "cluster", "score", "anomaly")
    assert [texts_of(cells)[0].as_py() for cells in rows.data.columns[:4]] == [
        'x\t,"y"\nz',
        "1.5",
        "1",
        "1.5",
    ]


def test_a_table_never_drops_what_only_json_lines_can_hold(tmp_path):
    with pytest.raises(UsageError, match=r"line 2.*\.jsonl"):
        read('{"a": 1}\n{"b": 2}', target=tmp_path / "out.csv")


@pytest.mark.parametrize("piece", [None, 1])
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_table_keeps_lines_that_are_no_objects_in_its_last_column(name, piece, tmp_path):
    text = '": 0}\n{}\n{"a": 1, "b": 2}\n{"a": 3,\n{"a": 4}\n'
    assert len(read(text, format="jsonl", piece=piece, target=tmp_path / name).faults) == 2
    with open_table(tmp_path / name, TableOptions(header_line=1)) as table:
        columns = pa.Table.from_batches(rows.data for rows in table.batches).select([0, 1, 3]).columns
    texts = (texts_of(cells.combine_chunks()).fill_null("").to_pylist() for cells in columns)
    rows = list(map(list, zip(*texts, strict=True)))
    assert [row for row in rows if any(row)] == [
        ["", '": 0}', ""],
        ["1", "2", "3"],
        ["", '{"a": 3,', ""],
        ["4", "", "4"],
    ]


@pytest.mark.parametrize("count", [2, 2 * MAX_HELD_ROWS])
def test_lines_that_never_name_a_column_are_kept_too(count, tmp_path):
    reading = read("oops\n" * count, format="jsonl", piece=1000, target=tmp_path / "out.csv")
    assert (reading.error, len(reading.faults)) == (None, count)
    assert (tmp_path / "out.csv").read_text() == "unreadable,cluster,score,anomaly\n" + "oops,,,\n" * count


def test_a_decimal_comma_in_json_or_parquet_is_only_for_texts():
    for content in ('{"a": 1.234, "b": "1,234"}', parquet(pa.table({"a": [1.234], "b": ["1,234"]}))):
        assert "'1,234' could have a decimal or a thousands comma" in read(content).error
        assert read(content, decimal=",").rows == [{"a": 1.234, "b": 1.234}]
        assert read(content, decimal=".").rows == [{"a": 1.234, "b": 1234}]


def test_long_parquet_rows_come_few_at_a_time(tmp_path):
    texts = [f"{row:05}" * 10_000 for row in range(400)]
    pq.write_table(pa.table({"a": range(400), "text": texts}), tmp_path / "in.parquet")
    with open_table(tmp_path / "in.parquet", TableOptions()) as table:
        sizes = [rows.data.nbytes for rows in table.batches]
    assert sum(sizes) > 4 * BATCH_BYTES > 2 * max(sizes)


def test_a_repeated_name_loses_no_column(tmp_path):
    read("a,a\n1,2\n", target=tmp_path / "out.jsonl")
    assert list(json.loads((tmp_path / "out.jsonl").read_text()).values())[:2] == ["1", "2"]


@pytest.mark.parametrize("suffix", [".xlsx", ".zip", ".bz2", ".evo"])
def test_rows_are_not_written_under_the_name_of_another_format(suffix, tmp_path):
    with pytest.raises(UsageError, match=suffix):
        read("a\n1\n", target=tmp_path / f"out.csv{suffix}")
    assert list(tmp_path.iterdir()) == []


def test_member_names_that_are_ids_are_refused_early():
    lines = [json.dumps({"a": 1, f"order_{row}": 2}) + "\n" for row in range(5 * ID_ROWS)]
    reading = read("".join(lines))
    assert "as ids do" in reading.error and len(reading.rows) == ID_ROWS
    late = read("".join(lines) + '{"a": 1, "b": 3}', features=["a", "B"])
    assert (late.error, late.rows[-2:]) == (None, [{"a": 1}, {"a": 1, "b": 3}])


@pytest.mark.parametrize(("repeats", "width"), [(3, 1), (1, 100)])
def test_so_are_ids_that_last_a_few_rows_or_come_many_at_once(repeats, width):
    rows = ({f"order_{row // repeats}_{at}": 2 for at in range(width)} for row in range(5000 // width))
    reading = read("".join(json.dumps(row) + "\n" for row in rows))
    assert "as ids do" in reading.error and len(reading.rows) * width <= 10 * ID_ROWS + width


@pytest.mark.parametrize(("length", "count"), [(3, ID_ROWS + 80), (200, 40)])
def test_counts_of_words_are_no_ids(length, count):
    rng, weights = random.Random(0), list(itertools.accumulate(1 / rank for rank in range(1, 5001)))
    texts = [rng.choices(range(5000), cum_weights=weights, k=length) for _ in range(count)]
    reading = read("".join(json.dumps({f"w{word}": 1 for word in text}) + "\n" for text in texts))
    assert reading.error is None


@pytest.mark.parametrize("source", ["data", "data/*/*.parquet"])
def test_a_partitioned_folder_keeps_its_columns(source, tmp_path):
    table = pa.table({"x": [1.5, 2.5, 3.5], "site": ["a/b", "New York", None]})
    pq.write_to_dataset(table, tmp_path / "data", partition_cols=["site"])
    reading = drain(tmp_path / source, by=["site"], target=f"{tmp_path}/out/")
    assert (reading.keys, len(reading.faults)) == (["New York", "a/b"], 1)
    written = pyarrow.dataset.dataset(tmp_path / "out", partitioning="hive").to_table().sort_by("x")
    assert written.select(["x", "site", "score"]).to_pydict() == table.to_pydict() | {
        "score": [1.5, 2.5, None]
    }
    assert drain(tmp_path / source).output.startswith("x,site,cluster,score,anomaly\n2.5,New York,")


def test_a_parquet_page_that_fails_its_checksum_is_refused():
    buffer = io.BytesIO()
    pq.write_table(pa.table({"a": [1.5, 2.5]}), buffer, write_page_checksum=True, compression="none")
    damaged = buffer.getvalue().replace(np.float64(2.5).tobytes(), np.float64(9.5).tobytes(), 1)
    assert "checksum" in read(damaged).error


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.gz", "out.parquet"])
def test_an_error_on_writing_names_the_file(name, tmp_path):
    (path := Path(tmp_path, name)).symlink_to("/dev/full")
    with pytest.raises(OSError, match=f"No space left.*{name}"):
        read("a\n1\n", target=path)
