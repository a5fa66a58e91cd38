"""Nothing is lost in silence, and a saved model never knows a row that was bad or not written."""

import errno
import gzip
import io
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from evostream import load
from evostream.runner.checkpoints import locked
from tests.cli.support import answers, points, write_table
from tests.io.support import pipe


@pytest.fixture(autouse=True)
def _small_batches(_in_an_empty_folder, monkeypatch):
    monkeypatch.setattr("evostream.io.formats.lines.READ_BYTES", 500)
    write_table("in.csv", points(120))


@pytest.mark.parametrize(
    "command",
    ["run in.csv --model m.evo --no-resume", "run in.csv --model link --no-resume", "merge a b -o m.evo"],
)
def test_one_command_at_a_time_may_save_a_model(evostream, command):
    for name in ("m.evo", "a", "b"):
        evostream("run", "in.csv", "--model", name)
    Path("link").symlink_to("m.evo")
    with locked(Path("m.evo")):
        assert "Another command is using" in evostream(*command.split(), status=2).err
        evostream("run", "in.csv", "--model", "m.evo", "--freeze")
    assert load("m.evo").clusterer.n_samples == 120
    evostream(*command.split())
    assert load("m.evo").clusterer.n_samples == 240


@pytest.mark.parametrize("source", ["in.csv.gz", "-"])
def test_no_row_of_a_damaged_gzip_file_is_saved(evostream, monkeypatch, source):
    sound = gzip.compress(Path("in.csv").read_bytes(), compresslevel=0)
    at = sound.index(b".", 100) + 1
    flipped = sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]
    for content, status in ((flipped, 1), (sound, 0)):
        Path("in.csv.gz").write_bytes(content)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe([content])))
        err = evostream("run", source, "--model", "m.evo", status=status).err
        assert ("damaged gzip" in err, Path("m.evo").exists()) == (status == 1, status == 0)
    assert load("m.evo").clusterer.n_samples == 120


@pytest.mark.parametrize("step", ["write_table", "close"])
def test_a_failed_parquet_write_leaves_the_model_as_it_was(evostream, monkeypatch, step):
    def fail(writer, *arguments):
        sound(writer, *arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    evostream("run", "in.csv", "--model", "m.evo")
    write_table("in.csv", points(200)[::-1])
    sound = getattr(pq.ParquetWriter, step)
    monkeypatch.setattr(pq.ParquetWriter, step, fail)
    assert "No space" in evostream("run", "in.csv", "--model", "m.evo", "-o", "out.parquet", status=1).err
    assert load("m.evo").clusterer.n_samples == 120


def test_a_pipe_that_closes_as_on_windows_is_not_passed(evostream, monkeypatch):
    class Closing(io.BytesIO):
        def write(self, data):
            if self.tell() > 2000:
                raise OSError(errno.EINVAL, "Invalid argument")
            return super().write(data)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stream := io.TextIOWrapper(Closing()))
        evostream("run", "in.csv", "--model", "m.evo")
    assert len(answers(stream.buffer.getvalue().decode())) >= load("m.evo").n_samples > 0
