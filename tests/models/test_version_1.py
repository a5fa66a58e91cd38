"""Files of format version 1 open whole, and answer much as they did."""

import json
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

from evostream import MultivariateGaussianAnomaly, load
from tests.models.support import knowledge

FILES = sorted(Path(__file__).with_name("version-1").glob("*.evo"))


@pytest.fixture(params=FILES, ids=lambda path: path.stem)
def opened(request):
    return load(request.param), dict(np.load(request.param.with_suffix(".npz")))


def test_every_file_is_tried():
    assert len(FILES) == 8


def test_it_opens_whole(opened):
    model, then = opened
    clusterer, clusters = model.clusterer, model.clusterer.clusters
    facts = {"n": clusterer.n_samples, "features": repr(clusterer.features), "events": clusterer.events}
    assert json.dumps(facts | {"class": type(model).__name__}) == then["facts"]
    assert list(clusters) == then["ids"].tolist()
    for name, found in zip(
        ("weights", "means", "covariances"), zip(*clusters.values(), strict=True), strict=True
    ):
        np.testing.assert_allclose(found, then[name], rtol=1e-9, atol=1e-12)


def test_it_keeps_its_labels_and_its_ranking(opened):
    model, then = opened
    detector = MultivariateGaussianAnomaly(model) if model is model.clusterer else model
    assert (model.clusterer.predict_many(then["rows"]) == then["labels"]).mean() > 0.97
    assert spearmanr(detector.score_many(then["rows"]), then["scores"]).statistic > 0.96


def test_it_is_saved_anew_and_goes_on(opened, tmp_path):
    model, then = opened
    model.save(tmp_path / "model.evo")
    again, clusterer = load(tmp_path / "model.evo"), model.clusterer
    before, learner = clusterer.n_samples, clusterer._learner
    now = learner.engine.state.clock.now
    stamps = {"no stamps": None, "numbers": now, "datetimes": datetime.fromtimestamp(now, UTC)}
    for each in (model, again):
        each.learn_many(then["rows"], t=stamps[learner.clock])
    assert knowledge(again) == knowledge(model)
    assert clusterer.n_samples == before + len(then["rows"])
