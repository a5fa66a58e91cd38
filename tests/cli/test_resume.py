"""After a kill at any moment, the same command gives what an unbroken run gives."""

import gzip
import io
import itertools
import os
import random
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evostream import PerKey, load
from evostream.runner.models import samples_of
from tests.cli.support import ROOT, answers, points, records, write_table
from tests.io.support import pipe

HEADER = "at,host,x,y,late\n"
WRITERS = ("destination.py", "writers.py", "checkpoints.py", "_file.py", "replacing.py")
RESUME = "--model", "m.evo"


def awkward_rows(count=48):
    """Repeated stamps and rows, a wild stamp each way, bad rows, and a feature that joins late."""
    rows = [
        f"{1000 + row // 5},web{row % 2},{x},{y},{x if row > 20 else ''}\n"
        for row, (x, y) in enumerate(points(count).tolist())
    ]
    rows[11], rows[30] = "9999999" + rows[11][4:], "1" + rows[30][4:]
    rows[17] = rows[35] = "1003,web0,oops,1,\n"
    rows[26] = rows[25]
    return rows


def on_disk():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def restore(files):
    for path in on_disk():
        path.unlink()
    for path, content in files.items():
        path.write_bytes(content)


def learned():
    saved = load("m.evo")
    models = dict(saved.items()) if isinstance(saved, PerKey) else {None: saved}
    return {
        key: (getattr(one, "n_rows", 0), one.clusterer.n_samples, one.clusterer.centers)
        for key, one in models.items()
    }


def outcome():
    """What is in the outputs and the model."""
    found = {"model": learned()}
    for path, content in on_disk().items():
        if path.parts[0].startswith("out") and not path.suffix[1:].isdigit():
            content = gzip.decompress(content) if path.suffix == ".gz" else content
            found[path] = pq.read_table(io.BytesIO(content)) if ".parquet" in path.name else content
    return found


def moments_of(run):
    """Each state that the disk goes through in a run, seen line by line. A kill leaves just such a state."""
    states, last = [], None

    def trace(frame, event, argument):
        nonlocal last
        name = frame.f_code.co_filename
        if not (name.startswith(str(ROOT / "evostream")) and name.endswith(WRITERS)):
            return None
        frame.f_trace_lines = not name.endswith("_file.py")  # a save is seen at each call and return
        sizes = [(file.name, file.inode(), file.stat().st_size) for at in folders for file in os.scandir(at)]
        if sizes != last:
            last = sizes
            states.append(on_disk())
        return trace

    folders = [".", *filter(os.path.isdir, ["out"])]
    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        with pytest.MonkeyPatch.context() as patch:
            # Batches of a few rows, and a save after every other one.
            patch.setattr("evostream.io.formats.lines.READ_BYTES", 160)
            clock = types.SimpleNamespace(monotonic=itertools.count(0, 40).__next__)
            patch.setattr("evostream.runner.checkpoints.time", clock)
            run()
    finally:
        sys.settrace(earlier)
    return states


@pytest.mark.parametrize(
    "line",
    [
        "run in.csv -o out.csv",
        pytest.param("run in.csv -o out.jsonl.gz --time at", marks=pytest.mark.slow),
        pytest.param("run days -o out.csv", marks=pytest.mark.slow),
        "run days -o out/",
        pytest.param("run tables -o out/", marks=pytest.mark.slow),
        pytest.param("run - -o out.csv --time at", marks=pytest.mark.slow),
        "run - -o out.csv --time at --by host",
        "watch in.csv -o out.csv --time at --by host",
    ],
)
def test_seeded_kills(evostream, monkeypatch, line):
    monkeypatch.setattr(os, "fsync", lambda file: None)  # which only a power cut needs
    rows = awkward_rows()
    Path("in.csv").write_text(HEADER + "".join(rows))
    for folder in ("days", "tables", *["out"] * line.endswith("/")):
        Path(folder).mkdir()
    for day, (start, stop) in enumerate([(0, 15), (15, 15), (15, 48)]):
        Path(f"days/{day}.csv").write_text(HEADER + "".join(rows[start:stop]))
        pq.write_table(pa.table({"x": points(48)[start:stop, 0]}), f"tables/{day}.parquet", row_group_size=9)

    def run(*flags):
        content = Path("in.csv").read_bytes()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe([content])))
        evostream(*line.split(), "--model", "m.evo", "-q", *flags)

    fresh = on_disk()
    run()
    unbroken = outcome()
    restore(fresh)
    rng, states = random.Random(0), moments_of(run)
    assert outcome() == unbroken
    model = Path("m.evo")
    assert len({state.get(model) for state in states}) >= 3
    for kill in range(12 if "--by" in line else 30):
        state = dict(rng.choice(states))
        restore(state)
        is_torn = (output := Path(line.split()[3])).is_file() and rng.random() < 0.3
        if is_torn and not (model.exists() and learned() == unbroken["model"]):
            output.write_bytes(state[output] + b"half a wri")
        if kill != 5:
            run()
        else:  # so that later kills are of runs that had resumed
            states += moments_of(run)
        assert outcome() == unbroken, kill
        assert " - " in line or not list(Path().rglob("*.1"))


VALUES = points(60)


@pytest.fixture
def resume(evostream):
    """Runs the same command again, after a first run on 30 rows."""

    def resume(*sources, status=0, output="out.csv"):
        return evostream("run", *(sources or ["in.csv"]), "-o", output, *RESUME, status=status).err

    write_table("in.csv", VALUES[:30])
    resume()
    return resume


def assert_is_one_run(evostream, *outputs):
    written = [row for output in outputs or ["out.csv"] for row in answers(Path(output).read_text())]
    assert written == answers(evostream("run", write_table("whole.csv", VALUES)).out)
    assert load("m.evo").clusterer.n_samples == len(VALUES)


def test_a_finished_file_is_left_alone_until_it_grows(evostream, resume):
    before = on_disk()
    assert "has had every row" in resume()
    assert on_disk() == before
    write_table("in.csv", VALUES)
    resume()
    assert_is_one_run(evostream)


@pytest.mark.parametrize("name", ["out.parquet", "out.parquet.gz"])
def test_parquet_output_goes_on_from_the_rows_that_the_model_knows(evostream, name):
    for count in (30, 50, 60):
        if count == 50:
            model = Path("m.evo").read_bytes()
        evostream("run", write_table("in.csv", VALUES[:count]), "-o", name, *RESUME)
        if count == 50:  # as if killed between closing the output and saving
            Path("m.evo").write_bytes(model)
    scores = [score for _, score, _ in answers(evostream("run", "in.csv").out)]
    assert outcome()[Path(name)]["score"].to_pylist() == scores


def test_a_bad_row_can_be_mended_after_a_strict_stop(evostream, resume):
    write_table("in.csv", VALUES[:40])
    with open("in.csv", "a") as file:
        file.write("web1,oops,1\n")
    resume("in.csv", "--strict", status=1)
    write_table("in.csv", VALUES)
    resume()
    assert_is_one_run(evostream)


def test_a_replaced_file_is_noticed_and_the_old_ones_last_rows_can_follow(evostream, resume):
    write_table("in.csv", VALUES[30:50])
    assert "in.csv was replaced or rotated" in resume()
    write_table("in.csv.1", np.concatenate([VALUES[:30], VALUES[50:]]))
    assert "rotated" not in resume("in.csv.1", "in.csv")
    assert_is_one_run(evostream)


def test_a_rotated_file_is_known_under_its_new_name(evostream, resume):
    write_table("old.csv", VALUES[:40])
    write_table("in.csv", VALUES[40:])
    resume("old.csv", "in.csv")
    assert_is_one_run(evostream)


def test_a_copy_beside_its_original_is_new(resume):
    resume("in.csv", write_table("copy.csv", VALUES[:30]))
    assert load("m.evo").clusterer.n_samples == 60


@pytest.mark.parametrize("rows", [VALUES[:20], np.delete(VALUES, 10, axis=0)], ids=["cut short", "edited"])
def test_a_file_that_changed_within_its_old_rows_is_refused(resume, rows):
    write_table("in.csv", rows)
    before = on_disk()
    assert "was changed or cut short within the 30 rows" in resume(status=1)
    assert on_disk() == before


def test_an_output_that_is_not_the_last_runs_is_set_aside(evostream, resume):
    Path("out.csv").rename("first.csv")
    Path("out.csv").write_text("mine" * 1000)
    write_table("in.csv", VALUES)
    assert "out.csv is not as the last run left it" in resume()
    assert Path("out.csv.1").read_text() == "mine" * 1000
    assert_is_one_run(evostream, "first.csv", "out.csv")


def test_other_options_on_reading_are_refused(resume):
    assert "with no --ignore, not --ignore y" in resume("in.csv", "--ignore", "y", status=2)


def test_no_resume_learns_every_row_and_keeps_the_record_of_other_files(evostream, resume):
    for _ in range(2):
        evostream(
            "run", write_table("other.csv", VALUES[30:]), "--model", "m.evo", "--no-resume", "-o", "o.csv"
        )
    assert (load("m.evo").n_samples, len(answers(Path("o.csv").read_text()))) == (90, 30)
    assert "has had every row" in resume()


def test_freeze_answers_every_row(evostream, resume):
    assert len(answers(evostream("run", "in.csv", "--model", "m.evo", "--freeze").out)) == 30


def test_a_pipe_with_no_time_learns_every_row_and_adds_to_its_output(evostream, monkeypatch):
    for _ in range(2):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe([b"x\n1\n2\n"])))
        evostream("run", "-", "-o", "out.csv", *RESUME)
    assert (load("m.evo").n_samples, len(records(Path("out.csv").read_text()))) == (4, 4)


def test_a_half_written_last_line_is_answered_and_learned_only_once_it_is_whole(evostream):
    text = Path(write_table("whole.csv", VALUES)).read_text()
    for name in ("out.csv", "out.parquet"):
        Path("m.evo").unlink(missing_ok=True)
        for stop in (text.index("\n", 300) - 2, text.index("\n", 300) - 1, None):
            Path("in.csv").write_text(text[:stop])
            evostream("run", "in.csv", "-o", name, *RESUME)
            written = pq.read_table(name) if "parquet" in name else records(Path(name).read_text())
            assert len(written) == len(text[:stop].splitlines()) - 1
            assert load("m.evo").n_samples == text[:stop].count("\n") - 1
    assert_is_one_run(evostream)


@pytest.mark.parametrize("command", ["run", "watch"])
def test_a_checkpoint_of_release_0_2_goes_on(evostream, command):
    """Each was made from the first 30 rows by: COMMAND in.csv -o out.csv --model m.evo --resume."""
    for name in ("m.evo", "out.csv"):
        shutil.copy(Path(__file__).with_name("resumed_by_0.2") / f"{command}.{name}", name)
    first = Path("out.csv").read_text()
    evostream(command, write_table("in.csv", VALUES), "-o", "out.csv", *RESUME)
    assert samples_of(load("m.evo")) == 60
    assert Path("out.csv").read_text().startswith(first)
    assert [float(row["x"]) for row in records(Path("out.csv").read_text())] == VALUES[:, 0].tolist()


def test_answers_that_a_pipe_may_not_give_again_are_kept(evostream, monkeypatch):
    for text in ("at,x\n1,5\n", "at,x\n3,7\n"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe([text.encode()])))
        evostream("run", "-", "--time", "at", "-o", "out.csv", *RESUME)
        with open("out.csv", "a") as file:
            file.write("2,6,0,0,0\n")
    assert [row["at"] for row in records(Path("out.csv").read_text())] == ["1", "3", "2"]
    assert Path("out.csv.1").read_text() == "2,6,0,0,0\n"
