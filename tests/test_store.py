"""The store's promises about disks and other processes. What models put in it is tested with them."""

import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import numpy as np
import pytest

from evostream import store
from evostream.store import fleet_file, replacing

RECORD = store.Record({"kind": "anything"}, {"values": np.arange(6.0).reshape(2, 3)})


def write_one(path):
    store.write(path, RECORD, {"row": 1}, lambda record: None)


def write_many(path):
    store.write_fleet(path, RECORD, {"row": 1}, ["a", ("b", 2)], lambda key: RECORD, None, ())


either = pytest.mark.parametrize("write", [write_one, write_many])


def test_each_record_comes_back_with_its_version(tmp_path):
    write_one(tmp_path / "one")
    write_many(tmp_path / "many")
    members = dict(store.read(tmp_path / "many").members)
    assert members.keys() == {"a", ("b", 2)}
    for record in (store.read(tmp_path / "one"), *members.values()):
        assert (record.header["kind"], record.header["version"]) == ("anything", 3)
        np.testing.assert_equal(record.arrays, RECORD.arrays)


@pytest.mark.skipif(os.name != "posix", reason="only there can a folder be synced")
@either
def test_the_folder_is_synced_once_the_file_has_its_name(write, tmp_path, monkeypatch):
    synced = []

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            synced.append(os.listdir(descriptor))

    monkeypatch.setattr(os, "fsync", fsync)
    write(tmp_path / "model.evo")
    assert synced == [["model.evo"]]


def test_reading_keeps_the_lock_of_a_checkpoint_in_this_process(tmp_path):
    write_many(path := tmp_path / "model.evo")
    rival = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert store.read_notes(path) == store.read(path).record.header["notes"] == {"row": 1}
        outcome = subprocess.run([sys.executable, "-c", rival, path], capture_output=True, text=True)
    assert "database is locked" in outcome.stderr


@pytest.mark.parametrize(
    ("path", "address"),
    [
        (PureWindowsPath(r"\\server\share\my fleet.evo"), "file:////server/share/my%20fleet.evo"),
        (PureWindowsPath(r"C:\models\fleet.evo"), "file:///C:/models/fleet.evo"),
        (PurePosixPath("/models/50%?#.evo"), "file:///models/50%25%3F%23.evo"),
    ],
)
def test_an_address_names_no_host(path, address):
    """SQLite refuses any host but localhost."""
    assert fleet_file.address_of(path) == address


@either
def test_a_file_that_windows_has_open_is_replaced_once_it_is_closed(write, tmp_path, monkeypatch):
    in_use, replace, refusals = PermissionError(13, "Access is denied"), os.replace, [1, 2]
    in_use.winerror = 5

    def refusing(draft, target):
        if refusals and refusals.pop():
            raise in_use
        replace(draft, target)

    monkeypatch.setattr(os, "replace", refusing)
    write(path := tmp_path / "model.evo")
    assert store.read_notes(path) == {"row": 1}
    refusals.append(1)
    monkeypatch.setattr(replacing, "WAIT_SECONDS", -1)
    with pytest.raises(PermissionError, match=r"model\.evo'"):
        write(path)
    assert os.listdir(tmp_path) == ["model.evo"]


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@either
def test_a_full_disk_names_the_file_and_leaves_the_old_one(write, tmp_path):
    import resource

    write(path := tmp_path / "model.evo")
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match=r"model\.evo'"):
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["model.evo"])
