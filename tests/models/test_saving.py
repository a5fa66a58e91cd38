"""Model files: what they keep, what is refused, and that no file is lost."""

import io
import json
import math
import os
import re
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

from evostream import EvolvingGaussianClusterer, ModelFileError, MultivariateGaussianAnomaly, load, read_notes
from evostream.engine import saving
from evostream.models import clusterer as clusterer_module
from tests.models.support import (
    blobs,
    clusterer_on,
    detector_on,
    dicts,
    knowledge,
    state_of,
    taught,
)

X = blobs(200)[0]


@pytest.fixture(scope="module")
def saved():
    return detector_on(X, max_cells=16)


@pytest.fixture
def path(tmp_path, saved):
    saved.save(tmp_path / "model.evo")
    return tmp_path / "model.evo"


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_header(path, **changes):
    members = members_of(path)
    header = json.loads(members["model.json"])
    for name, value in changes.items():
        header[name] = header[name] | value if isinstance(value, dict) else value
    return zipped(members | {"model.json": json.dumps(header)})


def with_array(path, name, change):
    members, file = members_of(path), io.BytesIO()
    np.save(file, change(np.load(io.BytesIO(members[name + ".npy"]))))
    return zipped(members | {name + ".npy": file.getvalue()})


def test_the_file_is_json_and_plain_arrays(path):
    with np.load(path, allow_pickle=False) as archive:
        header = json.loads(archive["model.json"])
        assert {archive[name].dtype.kind for name in archive if name != "model.json"} == {"b", "f", "i"}
        assert archive["cell_weight"].sum() == header["numbers"]["n_samples"] == len(X)
    assert (header["format"], header["version"]) == ("evostream", 3)


def test_all_that_the_core_holds_is_documented(path):
    page = (Path(__file__).parents[2] / "docs/model-files.md").read_text("utf-8")
    members = members_of(path)
    header = json.loads(members["model.json"])
    names = {*header, *header["numbers"], *(name.removesuffix(".npy") for name in members if "/" not in name)}
    assert names - set(re.findall(r"`([\w.]+)`", page)) == set()


def test_features_keep_their_types(tmp_path):
    names = ("1", 1, (1, "1"), (("deep", 2), ()), "", "温度\n", -(2**70))
    model = taught(EvolvingGaussianClusterer(), dicts(blobs(30, d=len(names))[0], names))
    model.save(tmp_path / "model.evo")
    loaded = load(tmp_path / "model.evo")
    assert repr(loaded.features) == repr(names)
    assert loaded.centers == model.centers


@pytest.mark.parametrize("key", [1.5, None, b"a", ("a", 1.5), datetime(2020, 1, 1)], ids=repr)
def test_a_key_that_cannot_be_kept_is_refused_before_anything_is_written(key, path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match=re.escape(f"{key!r} cannot be saved")):
        taught(EvolvingGaussianClusterer(), [{key: 1}]).save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])


@pytest.mark.parametrize(
    "arguments",
    [
        {"half_life": timedelta(hours=1, microseconds=1), "time_key": ("meta", 0)},
        {"half_life": math.inf, "threshold": -math.inf, "measure": "bhattacharyya", "device": "cpu"},
        {"half_life": np.float32(8), "n_clusters": np.int64(2), "max_cells": 32.0, "merge_every": 10},
    ],
)
def test_arguments_are_kept(arguments, tmp_path):
    clusterer = EvolvingGaussianClusterer(**arguments)
    detector = MultivariateGaussianAnomaly(clusterer, learn=np.False_, false_alarm_rate=0.05, epsilon=1e-300)
    detector.save(tmp_path / "model.evo")
    assert load(tmp_path / "model.evo")._get_params() == detector._get_params()


def test_the_clock_is_kept(tmp_path):
    clusterer_on(X, t=np.arange(200), half_life=50).save(tmp_path / "model.evo")
    with pytest.raises(ValueError, match="came with numbers"):
        load(tmp_path / "model.evo").learn_many(X)


def test_a_model_from_a_gpu_opens_without_one(path, monkeypatch):
    monkeypatch.setattr(clusterer_module, "missing_for_gpu", lambda: "there is no card")
    path.write_bytes(with_header(path, clusterer={"device": "gpu"}))
    assert load(path).clusterer.device == "auto"


SPOILED = {
    "text": (lambda path: b"a,b\n1,2\n", "not an evostream model"),
    "another zip": (lambda path: zipped({"data.txt": "1"}), "not an evostream model"),
    "another format": (lambda path: with_header(path, format="keras"), "not an evostream model"),
    "another model.json": (lambda path: zipped({"model.json": '{"layers": []}'}), "not an evostream model"),
    "newer": (lambda path: with_header(path, version=4), "version 4.*Upgrade"),
    "no version": (lambda path: with_header(path, version=None), "damaged"),
    "cut short": (lambda path: path.read_bytes()[:5000], "damaged"),
    "an array gone": (lambda path: zipped(dict(list(members_of(path).items())[:5])), "damaged"),
    "a short array": (lambda path: with_array(path, "cell_mean", lambda array: array[1:]), "damaged"),
    "a pickled array": (lambda path: with_array(path, "cell_mean", lambda a: a.astype(object)), "damaged"),
    "a wild label": (lambda path: with_array(path, "cell_cluster", lambda array: array + 99), "damaged"),
    "too many cells": (lambda path: with_header(path, clusterer={"max_cells": 4}), "damaged"),
    "no number": (lambda path: with_array(path, "cell_mean", lambda array: array * np.nan), "damaged"),
    "a feature twice": (lambda path: with_header(path, features=[0, 0, 1]), "damaged"),
    "a bad argument": (lambda path: with_header(path, detector={"density": "other"}), "damaged"),
}


@pytest.mark.parametrize("name", SPOILED)
def test_a_spoiled_file_is_refused_and_never_overwritten(name, path, saved):
    spoil, message = SPOILED[name]
    path.write_bytes(content := spoil(path))
    with pytest.raises(ModelFileError, match=f"model.evo.*{message}"):
        load(path)
    with pytest.raises(ModelFileError, match=f"{message}.*not overwritten"):
        saved.save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (content, [path.name])


def test_no_flipped_bit_gives_a_different_model(path, saved):
    content, expected, rng, refusals = (
        path.read_bytes(),
        saving.split(state_of(saved))[0],
        np.random.default_rng(0),
        0,
    )
    # Most of the file is numbers, so the headers of a long array and of the zip file get extra flips.
    long_array, size = content.index(b"scores_settled.npy"), len(content)
    for at in [*rng.integers(size, size=60), *range(long_array, long_array + 90), *range(size - 150, size)]:
        damaged = bytearray(content)
        damaged[at] ^= 1 << int(rng.integers(8))
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(saving.split(state_of(load(path)))[0], expected)
        except ModelFileError:
            refusals += 1
    assert refusals > 150


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space.*model\.evo'"):
        clusterer_on(X[:10]).save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_replaces_the_file_whole_and_keeps_links_and_modes(path):
    link, before = path.with_name("link.evo"), path.read_bytes()
    link.symlink_to(path)
    path.chmod(0o600)
    with path.open("rb") as reader:
        clusterer_on(X[:10]).save(link)
        assert reader.read() == before
    assert (link.is_symlink(), path.stat().st_mode & 0o777, load(path).n_samples) == (True, 0o600, 10)


def test_an_empty_file_may_be_saved_over(tmp_path, saved):
    (tmp_path / "empty").touch()
    saved.save(str(tmp_path / "empty"))
    assert knowledge(load(str(tmp_path / "empty"))) == knowledge(saved)


def test_a_wrong_path_is_the_systems_error(tmp_path, saved):
    for call in (load, saved.save):
        with pytest.raises(FileNotFoundError, match=r"model\.evo'"):
            call(tmp_path / "nowhere" / "model.evo")


def without_cache(path):
    return zipped(
        {name: content for name, content in members_of(path).items() if not name.startswith("cache/")}
    )


UNUSABLE_CACHES = {
    "gone": without_cache,
    "of another release": lambda path: with_header(path, cache={"key": "other"}),
    "with a number less": lambda path: with_header(path, cache={"numbers": {}}),
    "with a wild index": lambda path: with_array(path, "cache/density.cluster", lambda array: array + 99),
}


@pytest.mark.parametrize(
    "arguments", [{}, {"half_life": 300}, {"n_clusters": 2}, {"covariance": "diagonal"}], ids=repr
)
@pytest.mark.parametrize("name", UNUSABLE_CACHES)
def test_a_cache_that_cannot_be_used_is_rebuilt_within_the_clusters(name, arguments, tmp_path):
    rows, path = blobs(1500)[0], tmp_path / "model.evo"
    detector = detector_on(rows[:1000], **arguments)
    detector.save(path)
    path.write_bytes(UNUSABLE_CACHES[name](path))
    before, after = detector.clusterer, (loaded := load(path)).clusterer
    assert knowledge(loaded) != knowledge(detector)
    assert (after.events, after.n_samples, list(after.clusters)) == (
        before.events,
        1000,
        list(before.clusters),
    )
    for id, cluster in before.clusters.items():
        for found, expected in zip(after.clusters[id], cluster, strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9)
    assert (after.predict_many(rows) == before.predict_many(rows)).all()
    assert spearmanr(loaded.score_many(rows), detector.score_many(rows)).statistic > 0.95
    assert loaded.is_anomaly({0: 10, 1: 10, 2: 10})
    assert loaded.process_many(rows[1000:]).anomaly.mean() < 0.02


def test_a_model_that_has_learned_nothing_opens_without_its_cache(tmp_path):
    EvolvingGaussianClusterer().save(path := tmp_path / "model.evo")
    path.write_bytes(without_cache(path))
    assert knowledge(taught(load(path), dicts(X))) == knowledge(taught(EvolvingGaussianClusterer(), dicts(X)))


def test_what_a_later_release_adds_is_no_damage(path, saved):
    path.write_bytes(with_header(path, numbers={"later": 1}, remark="later"))
    assert knowledge(load(path)) == knowledge(saved)


def test_a_model_whose_file_would_not_open_replaces_nothing(path):
    before, model = path.read_bytes(), clusterer_on(X)
    state_of(model).summary.cells.cluster[0] = 99
    with pytest.raises(ModelFileError, match="was not saved"):
        model.save(path)
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])


def test_notes_are_kept_with_the_model(path, saved):
    assert read_notes(path) is None
    saved.save(path, notes={"offset": 7})
    assert read_notes(path) == {"offset": 7}
