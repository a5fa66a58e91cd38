import datetime
import os
import shutil
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest

from evostream import Columns, ModelFileError, PerKey, load, read_notes
from evostream.store import fleet_file, records
from tests.models.test_per_key import all_known, clusterer, fleet_on, retiring_quietly, stream  # noqa: F401


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#% name.evo"


@pytest.fixture
def fleet(path):
    fleet = fleet_on(*stream(30), max_keys=3)
    fleet.save(path, notes={"row": 30})
    return fleet


@pytest.fixture
def written(monkeypatch):
    keys, text = [], fleet_file._key_text
    monkeypatch.setattr(fleet_file, "_key_text", lambda key: keys.append(key) or text(key))
    return keys


def test_a_loaded_fleet_goes_on_exactly(fleet, path):
    loaded, (X, keys) = load(path), stream(30, "wxxxyyyz", seed=1)
    assert (loaded._get_params(), read_notes(path)) == (fleet._get_params(), {"row": 30})
    for each in (fleet, loaded):
        each.learn_many(X, keys=keys)
    loaded.save(path)
    assert all_known(load(path)) == all_known(fleet)
    assert os.listdir(path.parent) == [path.name]


def test_keys_keep_their_types(path):
    keys = [("1", 1), (1, "1"), (2.5, 2**70), ("", "é\0\ud800")]
    fleet = PerKey(clusterer(), by=["site", "host"])
    fleet.learn_many(np.ones((4, 1)), keys=keys)
    fleet.save(path)
    fleet.learn_one({"site": datetime.date(2026, 1, 1), "host": "x", 0: 1})
    with pytest.raises(TypeError, match="cannot be saved"):
        fleet.save(path)
    assert load(path).keys() == keys


def test_only_changed_keys_are_written(fleet, path, written):
    for _ in range(2):
        fleet.score_one({"host": "x", "a": 1})
        fleet.learn_one({"host": "y", "a": 1})
        fleet.save(path)
        fleet = load(path)
    assert written == ["y", "y"]


def test_a_model_that_was_changed_directly_is_written(fleet, path):
    x, y = fleet["x"], fleet["y"]
    fleet.save(path)
    x.learn_one({"a": 1})
    y.false_alarm_rate = 0.3
    fleet.save(path)
    assert all_known(load(path)) == all_known(fleet)
    assert load(path)["y"].false_alarm_rate == 0.3


def test_a_file_that_another_has_written_is_replaced_whole(fleet, path):
    other = load(path)
    other.learn_one({"host": "w", "a": 1})
    other.save(path)
    fleet.save(path)
    assert all_known(load(path)) == all_known(fleet)
    clusterer().save(path)
    fleet.save(path)
    assert all_known(load(path)) == all_known(fleet)


def test_the_file_does_not_grow_as_keys_come_and_go(fleet, path):
    fleet, size = fleet.clone(), path.stat().st_size
    for key in range(30):
        fleet.learn_many(np.ones((40, 3)), keys=[key] * 40)
        fleet.save(path)
    assert path.stat().st_size <= size
    assert load(path).keys() == [27, 28, 29]


def test_a_checkpoint_that_is_cut_short_leaves_the_one_before(fleet, path, tmp_path_factory, monkeypatch):
    """Copies of the folder in the midst of a checkpoint are what a killed process would leave."""
    before, row, connect, copies = all_known(fleet), fleet_file._key_text, sqlite3.connect, []

    def with_no_cache(*arguments, **named):  # so that pages reach the file at once, as a large fleet's do
        database = connect(*arguments, **named)
        database.execute("PRAGMA cache_size = 1")
        return database

    def copying(key):
        copies.append(shutil.copytree(path.parent, tmp_path_factory.mktemp("killed"), dirs_exist_ok=True))
        return row(key)

    old = path.read_bytes()
    keys = stream(300)[1]
    fleet.learn_many(Columns(range(20), np.random.default_rng(0).normal(size=(300, 20))), keys=keys)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", with_no_cache)
        patch.setattr(fleet_file, "_key_text", copying)
        fleet.save(path, notes={"row": 330})
    assert (copies[-1] / path.name).read_bytes() != old
    deleted = shutil.copytree(copies[-1], tmp_path_factory.mktemp("deleted"), dirs_exist_ok=True) / path.name
    for folder in copies:
        assert (read_notes(folder / path.name), all_known(load(folder / path.name))) == ({"row": 30}, before)
    deleted.unlink()  # but not its journal
    fleet.save(deleted)
    assert all_known(load(deleted)) == all_known(fleet)


def test_damage_is_refused_or_harmless_and_never_overwritten(fleet, path):
    data, known, refused = path.read_bytes(), all_known(fleet), 0
    places = np.random.default_rng(0).integers(len(data), size=40).tolist()
    flipped = [data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :] for at in [*places, *range(16, 100, 4)]]
    for damaged in [*flipped, data[:80], data[:4096], data[:-4096]]:
        path.write_bytes(damaged)
        os.utime(path, (0, 0))
        with suppress(ModelFileError):
            assert all_known(load(path)) == known
            continue
        refused += 1
        with pytest.raises(ModelFileError, match="not overwritten"):
            fleet.save(path)
        assert path.read_bytes() == damaged
    assert refused > 10


def test_another_programs_database_is_left_alone(fleet, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE fleet (van)")
    before = (tmp_path / "shop.db").read_bytes()
    with pytest.raises(ModelFileError, match="not an evostream model"):
        fleet.save(tmp_path / "shop.db")
    assert (tmp_path / "shop.db").read_bytes() == before


def test_a_later_format_and_a_missing_folder_are_named(fleet, path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        fleet.save(path.parent / "nowhere" / "m.evo")
    monkeypatch.setattr(records, "VERSION", 1)
    with pytest.raises(ModelFileError, match="newer"):
        load(path)
