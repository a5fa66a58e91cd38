"""Every way to duplicate a model gives one that goes on exactly as the original does."""

import copy
import pickle

import numpy as np
import pytest

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from tests.models.support import blobs, clusterer_on, detector_on, knowledge

X = blobs(800)[0]
MOVING = X + np.arange(800)[:, None] / 100
GAPPY = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)


@pytest.fixture(params=["clone", "deepcopy", "pickle", "file"])
def duplicate(request, tmp_path):
    def through_a_file(model):
        model.save(tmp_path / "model.evo")
        return load(tmp_path / "model.evo")

    return {
        "clone": lambda model: model.clone(include_attributes=True),
        "deepcopy": copy.deepcopy,
        "pickle": lambda model: pickle.loads(pickle.dumps(model)),
        "file": through_a_file,
    }[request.param]


@pytest.mark.parametrize(
    ("rows", "arguments"),
    [
        (MOVING, {"half_life": "auto"}),
        (GAPPY, {"half_life": 100, "density": "single", "max_cells": 32}),
        (X, {"covariance": "diagonal", "n_clusters": 2, "merge_every": 150, "epsilon": 1e-5}),
    ],
    ids=["moving", "gaps", "diagonal"],
)
def test_a_duplicate_continues_exactly(duplicate, rows, arguments):
    twin = detector_on(rows[:0], **arguments)
    original = detector_on(rows[:0], **arguments)
    for part in np.split(rows, [1, 333]):
        twin = duplicate(twin)
        for found, expected in zip(twin.process_many(part), original.process_many(part), strict=True):
            assert found.tolist() == expected.tolist()
    assert knowledge(twin) == knowledge(original)
    assert repr(twin) == repr(original)


def test_a_duplicate_is_independent(duplicate, model):
    model.learn_many(X[:100])
    before, twin = knowledge(model), duplicate(model)
    assert (type(twin), knowledge(twin)) == (type(model), before)
    twin.learn_one({0: 1.0, "new": 2.0})
    twin.learn_one({0: 1.0, 1: 2.0, 2: 3.0, "new": 2.0})
    assert knowledge(model) == before


def test_a_duplicate_of_a_growing_model_continues_exactly(duplicate):
    samples = [{key: float(index % 7) for key in range(index // 2 + 1)} for index in range(150)]
    original, twin = (EvolvingGaussianClusterer(max_cells=16, absent="zero") for _ in range(2))
    for index, x in enumerate(samples):
        twin = duplicate(twin) if index % 13 == 0 else twin
        assert twin.predict_proba_one(x) == original.predict_proba_one(x)
        twin.learn_one(x)
        original.learn_one(x)
    assert knowledge(twin) == knowledge(original)


def test_a_plain_clone_has_the_arguments_and_nothing_else():
    detector = detector_on(X, "single", max_cells=32)
    clone = detector.clone()
    assert repr(clone) == repr(detector)
    assert clone.clusterer.n_samples == 0


def test_a_clone_takes_new_arguments_at_either_level():
    clone = detector_on(X).clone(
        {"false_alarm_rate": 0.1, "clusterer": {"n_clusters": 2}}, include_attributes=True
    )
    assert (clone.false_alarm_rate, clone.clusterer.n_samples) == (0.1, 800)
    clone.learn_many(X)
    assert len(clone.clusterer.clusters) == 2


@pytest.mark.parametrize(
    "change",
    [{"half_life": 5}, {"max_cells": 32}, {"covariance": "diagonal"}, {"absent": "zero"}, {"time_key": "t"}],
)
def test_what_shaped_the_state_cannot_change_under_it(change):
    with pytest.raises(ValueError, match=f"{next(iter(change))} cannot change"):
        clusterer_on(X[:20]).clone(change, include_attributes=True)


@pytest.mark.parametrize("duplicate", ["deepcopy", "pickle"], indirect=True)
def test_copies_made_together_keep_their_link(duplicate):
    model = clusterer_on(X[:100])
    model, *readers = duplicate([model, *(MultivariateGaussianAnomaly(model, learn=False) for _ in range(2))])
    assert all(reader.clusterer is model for reader in readers)
