import os
import socket
from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evostream import Columns, MultivariateGaussianAnomaly, load
from evostream.io.options import TableOptions
from evostream.runner import workers
from evostream.runner.options import Options
from evostream.runner.workers import connected
from tests.cli.support import answers, as_rows, facts, points, records, write_table

PARTS = [points(100, seed, centres=(0, 50 * seed)) for seed in (1, 2, 3)]


@pytest.fixture(scope="module")
def scheduler():
    """The address of a cluster as --workers starts it, whose worker has a working folder of its own."""
    with connected(1, None) as client:
        yield client.scheduler.address


@pytest.fixture(autouse=True)
def _folder(_in_an_empty_folder):
    for number, values in enumerate(PARTS):
        write_table(f"in/{number}.csv", values)


def finished_answers(path):
    reader = load(path).clone({"learn": False}, include_attributes=True)
    return as_rows(reader.process_many(Columns(("x", "y"), np.concatenate(PARTS))))


def test_every_row_is_answered_by_the_merge_of_a_model_for_each_file(evostream, scheduler):
    err = evostream("run", "in", "--scheduler", scheduler, "-o", "out", "--model", "m.evo").err
    assert facts(err)["samples"] == "300"
    sites = [MultivariateGaussianAnomaly() for _ in PARTS]
    for site, values in zip(sites, PARTS, strict=True):
        site.learn_many(Columns(("x", "y"), values))
    sites[0].merge(*sites[1:]).save("expected.evo")
    written = [row for number in range(3) for row in answers(Path(f"out/{number}.csv").read_text())]
    assert written == finished_answers("m.evo") == finished_answers("expected.evo")


def test_one_output_has_the_rows_in_order_and_a_saved_model_counts_once(evostream, scheduler):
    evostream("run", write_table("earlier.csv", points(40)), "--model", "m.evo")
    out = evostream("run", "in/*.csv", "--scheduler", scheduler, "--model", "m.evo").out
    assert load("m.evo").clusterer.n_samples == 340
    assert answers(out) == finished_answers("m.evo")


def test_parquet_files_and_a_file_with_no_rows(evostream, scheduler):
    Path("parts").mkdir()
    for number, values in enumerate([np.empty((0, 2)), PARTS[0]]):
        pq.write_table(pa.table({"x": values[:, 0], "y": values[:, 1]}), f"parts/{number}.parquet")
    evostream("run", "parts", "--scheduler", scheduler, "-o", "out")
    table = pq.read_table("out")
    assert (len(table), table["score"].null_count) == (100, 0)


def test_a_bad_row_is_reported_once_and_kept(evostream, scheduler):
    with open("in/1.csv", "a") as file:
        file.write("web,oops,1\n")
    err = evostream("run", "in", "--scheduler", scheduler, "-o", "out").err
    assert err.count("1.csv, line 102: 'oops'") == 1
    assert facts(err)["bad rows"] == "1"
    assert records(Path("out/1.csv").read_text())[-1]["x"] == "oops"

    flags = "--scheduler", scheduler, "--strict", "--model", "m.evo"
    out, err = evostream("run", "in", *flags, status=1)
    assert "1.csv, line 102: 'oops'" in err
    assert "Traceback" not in err
    assert (out, Path("m.evo").exists()) == ("", False)


def test_a_worker_keeps_only_so_many_warnings(monkeypatch):
    monkeypatch.setattr(workers, "KEPT_WARNINGS", 2)
    Path("bad.csv").write_text("x\n1\n" + "oops\n" * 5)
    part = workers.Part("bad.csv", Path("bad.csv"), True, None, TableOptions(), (), Options())
    summary, _, warnings = workers.answer_file(MultivariateGaussianAnomaly(), part, Path("o.csv"), {})
    assert (summary.bad_rows, len(warnings)) == (5, 3)
    assert "3 more warnings" in warnings[-1]


@pytest.mark.parametrize("output", ["out/", "out.csv"])
def test_a_restart_gives_workers_only_the_new_rows(evostream, scheduler, output):
    def run():
        err = evostream("run", "in", "--scheduler", scheduler, "-o", output, "--model", "m.evo").err
        return facts(err)["samples"], load("m.evo").n_samples

    assert [run(), run()] == [("300", 300), ("0", 300)]
    with open("in/1.csv", "a") as file:
        file.write("web,1,2")
    os.utime("in/1.csv", (0, 0))  # so old that its last line is whole
    Path("in/3.csv").write_text("host,x,y\nweb,3,4\nweb,5,6")
    assert run() == ("3", 302)
    Path("in/3.csv").write_text("host,x,y\nweb,3,4\nweb,5,60\n")
    assert run() == ("1", 303)
    rows = [
        row
        for path in sorted(Path().glob("out*/*.csv")) or [Path(output)]
        for row in records(path.read_text())
    ]
    assert (len(rows), rows[-1]["y"]) == (303, "60")


def test_a_scheduler_that_does_not_answer_is_bad_usage(evostream):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert "Cannot reach a Dask scheduler" in evostream("run", "in", "--scheduler", address, status=2).err


@pytest.mark.parametrize("command", ["run", "watch"])
def test_keys_on_workers_get_the_answers_of_one_process(evostream, scheduler, command):
    evostream(command, "in", "--by", "host", "-o", "alone.csv")
    flags = "--by", "host", "--scheduler", scheduler, "-o", "out.csv", "--model", "m.evo", "--resume"
    evostream(command, "in/0.csv", *flags)
    assert facts(evostream(command, "in", *flags).err)["keys"] == "3"
    assert Path("out.csv").read_text() == Path("alone.csv").read_text()
    assert load("m.evo").n_rows == 300


def test_workers_answer_from_a_frozen_model(evostream, scheduler):
    evostream("run", "in/0.csv", "--model", "m.evo")
    saved, flags = Path("m.evo").read_bytes(), ("--model", "m.evo", "--freeze", "--explain")
    evostream("run", "in", *flags, "--scheduler", scheduler, "-o", "out")
    assert Path("out/2.csv").read_text() == evostream("run", "in/2.csv", *flags).out
    assert Path("m.evo").read_bytes() == saved
