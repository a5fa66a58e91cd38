"""A source and a sink go on from their positions, with no row lost or repeated."""

import gzip
import io
import os
import time
import zlib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evostream.io.errors import UsageError
from tests.io.support import drain, read


def table(values, header="x"):
    return f"{header}\n" + "".join(f"{value}\n" for value in values)


@pytest.fixture
def go(tmp_path, monkeypatch):
    """Runs on some files with the same checkpoint, and gives the values that the model got."""
    monkeypatch.chdir(tmp_path)
    saved = {}

    def go(*paths, target="out.csv", **settings):
        go.reading = drain(list(paths or ["in.csv"]), target=target, saved=saved, **settings)
        return [row and row["x"] for row in go.reading.rows]

    Path("in.csv").write_text(table([1, 2]))
    go.saved = saved
    return go


def written(name="out.csv"):
    content = Path(name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    if ".parquet" in name:
        return pq.read_table(io.BytesIO(content))["score"].to_pylist()
    return [row["x"] for row in read(content).rows]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl.gz", "out.parquet", "out.parquet.gz"])
def test_a_file_that_grows_is_read_and_written_once(go, name):
    assert (go(target=name), go(target=name)) == ([1, 2], [])
    before = dict(go.saved)
    for count in (4, 5):
        go.saved.update(before)  # as after a kill between writing and saving
        Path("in.csv").write_text(table(range(1, count)))
        assert go(target=name) == list(range(3, count))
    assert written(name) == [1, 2, 3, 4]
    assert sorted(os.listdir()) == ["in.csv", name]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_last_line_with_no_end_is_answered_but_lies_after_the_position(go, name):
    Path("in.csv").write_text("x\n1\n70")
    assert (go(target=name), go(target=name), written(name)) == ([1, 70], [70], [1, 70])
    Path("in.csv").write_text("x\n1\n7000\n")
    assert (go(target=name), go(target=name), written(name)) == ([7000], [], [1, 7000])


def test_a_file_with_no_last_line_end_is_whole_once_a_later_one_is_written(go):
    Path("in.csv").write_text("x\n1\n2")
    Path("next.csv").write_text(table([3]))
    assert (go("in.csv", "next.csv"), go("in.csv", "next.csv")) == ([1, 2, 3], [])
    Path("in.csv").write_text("x\n1\n2\n4\n50")
    os.utime("next.csv", (0, time.time() - 5))
    assert go("in.csv", "next.csv") == [4, 50]
    Path("in.csv").write_text(table([1, 2, 4, 500]))
    assert go("in.csv", "next.csv") == [500]
    assert written() == [1, 2, 3, 4, 500]


def test_a_rotated_file_is_known_under_its_new_name(go):
    go()
    Path("in.csv").write_text(table([5]))
    assert go() == [5] and "replaced or rotated" in go.reading.notes[0]
    Path("in.csv.1").write_text(table([1, 2, 3]))
    assert go("in.csv.1", "in.csv") == [3]
    assert written() == [1, 2, 5, 3]


def test_a_copy_beside_its_original_is_new(go):
    go()
    Path("copy.csv").write_text(table([1, 2]))
    assert go("in.csv", "copy.csv") == [1, 2]


@pytest.mark.parametrize("values", [[1], [1, 9, 3]], ids=["cut short", "edited"])
def test_a_file_that_changed_within_its_old_rows_is_refused(go, values):
    go()
    Path("in.csv").write_text(table(values))
    assert go() == [] and "was changed or cut short within the 2 rows" in go.reading.error
    assert (go(resume=False), go()) == (values, [])


def test_other_options_are_refused_only_for_a_file_that_was_begun(go):
    Path("in.csv").write_text(table(["1;5"], "x;y"))
    go()
    with pytest.raises(UsageError, match="with no --ignore, not --ignore y"):
        go(ignore=["y"])
    with pytest.raises(UsageError, match="with no --names"):
        go(names=["x", "y"])
    Path("in.csv").write_text("7:5\n")
    assert go(delimiter=":", names=["x", "y"]) == [7]


def test_a_run_that_does_not_resume_keeps_the_record_of_other_files(go):
    go()
    Path("other.csv").write_text(table([3]))
    assert (go("other.csv", resume=False), go("other.csv", resume=False)) == ([3], [3])
    assert go("in.csv", "other.csv") == []


def test_a_bad_cell_that_was_passed_does_not_stop_a_strict_run(go):
    Path("in.csv").write_text(table([1, "oops"]))
    go()
    Path("in.csv").write_text(table([1, "oops", 3]))
    assert (go(strict=True), go.reading.error, go.reading.faults) == ([3], None, [])


@pytest.mark.parametrize("change", ["output", "columns"])
def test_an_output_that_cannot_go_on_is_set_aside(go, change):
    go()
    if change == "output":
        Path("out.csv").write_text(table([8, 9] * 20))
    before = Path("out.csv").read_text()
    Path("next.csv").write_text(table([3]) if change == "output" else table(["3,4"], "x,y"))
    go("next.csv")
    assert (Path("out.csv.1").read_text(), written()) == (before, [3])


def test_a_restarted_pipe_adds_to_its_output_and_keeps_what_may_not_come_again(go):
    for value in (1, 3):
        read(table([value]), saved=go.saved, target="out.csv")
        with open("out.csv", "a") as file:
            file.write("2,0,0,0\n")
    assert (written(), Path("out.csv.1").read_text()) == ([1, 3, 2], "2,0,0,0\n")


def new_rows(saved, rows, piece=None):
    text = "at,host,x\n" + "".join(rows)
    reading = read(text, saved=saved, time="at", by=["host"], header_line=1, piece=piece)
    assert reading.error is None
    return [line.rsplit(",", 3)[0] + "\n" for line in reading.output.splitlines()[1:]]


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from([0, 0, 1, 5, -3]), st.sampled_from("ab")), min_size=2, max_size=60),
    st.sampled_from([5, 1000]),
    st.sampled_from([None, 40]),
    st.data(),
)
def test_a_pipe_may_start_again_anywhere_and_no_row_is_lost_or_repeated(steps, recent, piece, data):
    stamps = (1000 + np.cumsum([step for step, _ in steps])).tolist()
    stamps[data.draw(st.integers(0, len(steps) - 1))] = data.draw(st.sampled_from([0, 1e12]))
    rows = [
        f"{stamp},{host},{row}\n" for row, (stamp, (_, host)) in enumerate(zip(stamps, steps, strict=True))
    ]
    rows.insert(data.draw(st.integers(1, len(rows))), "1000,,0\n")
    had, saved = data.draw(st.integers(1, len(rows))), {}
    with patch.multiple("evostream.io.bookmarks", RECENT_ROWS=recent, SAMPLED_ROWS=8):
        assert new_rows(saved, rows[:had], piece) == rows[:had]
        assert new_rows(saved, rows[data.draw(st.integers(0, had)) :], piece) == rows[had:]


def test_a_late_row_is_not_lost_however_old_its_stamp():
    saved, rows = {}, [f"{stamp},a,1\n" for stamp in range(100, 30_000)]
    new_rows(saved, rows)
    assert new_rows(dict(saved), ["29990,a,2\n", "30000,a,1\n"]) == ["29990,a,2\n", "30000,a,1\n"]
    assert new_rows(dict(saved), ["500,a,2\n", "30000,a,1\n"]) == ["500,a,2\n", "30000,a,1\n"]
    assert new_rows(dict(saved), [*rows[-9:-4], "29995,a,2\n", *rows[-4:]]) == ["29995,a,2\n"]
    assert new_rows(dict(saved), rows[:1001]) == []


@pytest.mark.parametrize("replayed", [0, 5, 24])
def test_no_row_is_lost_in_the_hour_that_autumn_repeats(replayed):
    def hour(number, values):
        return [f"2025-10-26 0{number}:{5 * row:02}:00,a,{value}\n" for row, value in enumerate(values)]

    before = hour(1, range(12)) + hour(2, [1, 2, 3] * 4)
    after, saved = hour(2, [4, 2, 3] * 4) + hour(3, range(12)), {}
    new_rows(saved, before)
    assert new_rows(saved, before[24 - replayed :] + after) == after


def test_the_position_of_a_pipe_under_release_0_2_still_holds():
    rows = [f"{stamp},a,1\n" for stamp in range(10)]
    at = {f"{stamp}.0": [zlib.crc32(rows[stamp].strip().encode())] for stamp in range(4, 8)}
    had = {"earliest": 0.0, "trusted": 4.0, "latest": [4.0, 5.0, 6.0, 7.0], "rows_at": at}
    saved = {"source": {"known": [], "files": [], "pipe": {"keys": [["a", had]], "bad_rows": []}}}
    assert (new_rows(saved, rows[:9]), new_rows(saved, rows)) == (rows[8:9], rows[9:])
