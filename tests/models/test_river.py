"""River's own checks, and the models inside real pipelines."""

import copy
import pickle
import random
import warnings
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from river import anomaly, checks, compose, datasets, feature_extraction, metrics, preprocessing
from river.checks import common

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from tests.models.support import (
    NAMES,
    blobs,
    dicts,
    knowledge,
    same_partition,
    taught,
    total_moments,
)

X, TRUTH = blobs()
SAMPLES = dicts(X)
FAR = {"a": 500.0, "b": -500.0, "c": 500.0}


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)  # River's checks shuffle with it


def test_rivers_general_checks_on_the_clusterer():
    checks.check_estimator(EvolvingGaussianClusterer())


@pytest.mark.parametrize(
    "check",
    [
        common.check_learn_one,
        common.check_pickling,
        common.check_shuffle_features_no_impact,
        common.check_emerging_features,
        common.check_disappearing_features,
        common.check_radically_disappearing_features,
        common.check_no_state_aliasing_with_input,
        common.check_clone_is_independent,
        common.check_bounded_memory_growth,
    ],
)
def test_rivers_data_checks_which_it_skips_for_clusterers(check):
    check(EvolvingGaussianClusterer(), list(datasets.ImageSegments().take(300)))


@pytest.mark.parametrize(
    "density",
    ["mixture", *(pytest.param(name, marks=pytest.mark.slow) for name in ("single", "independent"))],
)
def test_all_of_rivers_checks_on_the_detector(density, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # which needs no download
    checks.check_estimator(
        MultivariateGaussianAnomaly(EvolvingGaussianClusterer(max_cells=64), density=density)
    )


def test_after_a_scaler():
    pipeline = taught(preprocessing.StandardScaler() | EvolvingGaussianClusterer(), SAMPLES)
    assert same_partition(map(pipeline.predict_one, SAMPLES), TRUTH)
    assert max(pipeline.predict_proba_one(SAMPLES[0]).values()) > 0.99


def test_batches_after_a_scaler():
    pipeline, frame = (
        preprocessing.StandardScaler() | EvolvingGaussianClusterer(),
        pd.DataFrame(X, columns=NAMES),
    )
    pipeline.learn_many(frame)
    assert same_partition(pipeline.predict_many(frame), TRUTH)


def test_scores_suit_rivers_roc_auc():
    pipeline, auc = (
        preprocessing.StandardScaler() | MultivariateGaussianAnomaly(),
        metrics.ROCAUC(n_thresholds=100),
    )
    for index, x in enumerate(SAMPLES):
        is_odd = index > 200 and index % 50 == 0
        x = x | {"a": -index / 10} if is_odd else x
        auc.update(is_odd, pipeline.score_one(x))
        pipeline.learn_one(x)
    assert auc.get() > 0.95


@pytest.mark.parametrize("vectoriser", [feature_extraction.TFIDF, feature_extraction.BagOfWords])
def test_two_topics_are_two_clusters_while_the_vocabulary_grows(vectoriser):
    rng = np.random.default_rng(0)
    topics = rng.integers(2, size=600)
    texts = []
    for topic in topics:
        own = [f"{('sport', 'food')[topic]}{rank % 150}" for rank in rng.zipf(1.4, 10)]
        texts.append(" ".join([*own, *(f"common{rank}" for rank in rng.integers(20, size=5))]))
    model = EvolvingGaussianClusterer(absent="zero")
    pipeline = taught(vectoriser() | model, texts[:200])
    early = len(model.features)
    taught(pipeline, texts[200:])
    assert len(model.features) > early > 64
    assert len(model.clusters) == 2
    assert same_partition(map(pipeline.predict_one, texts), topics)


@pytest.mark.parametrize("drop_zeros", [False, True])
def test_after_one_hot_encoding(drop_zeros):
    rng = np.random.default_rng(0)
    samples = [{"kind": "xyz"[label], "size": rng.normal(10 * label)} for label in TRUTH]
    encoder = compose.Select("kind") | preprocessing.OneHotEncoder(drop_zeros=drop_zeros)
    model = EvolvingGaussianClusterer(absent="zero")
    pipeline = taught((encoder + compose.Select("size")) | model, samples)
    assert same_partition(map(pipeline.predict_one, samples), TRUTH)
    centre = model.centers[pipeline.predict_one({"kind": "y", "size": 10})]
    assert centre == pytest.approx({"kind_x": 0, "kind_y": 1, "kind_z": 0, "size": 10}, abs=0.2)


def test_time_key_routed_past_a_scaler():
    model = EvolvingGaussianClusterer(half_life=timedelta(minutes=200), time_key="at")
    scaled = compose.Discard("at") | preprocessing.StandardScaler()
    pipeline = (compose.Select("at") + scaled) | model
    taught(pipeline, (x | {"at": datetime(2024, 1, 1) + timedelta(minutes=i)} for i, x in enumerate(SAMPLES)))
    assert set(model.features) == set(NAMES)
    assert total_moments(model)[0] == pytest.approx((2 ** (-np.arange(len(X)) / 200)).sum(), rel=1e-6)


def test_a_quantile_filter_keeps_outliers_from_a_detector():
    detector = MultivariateGaussianAnomaly()
    gate = taught(anomaly.QuantileFilter(detector, q=0.99), SAMPLES)
    assert 0.9 * len(SAMPLES) < detector.clusterer.n_samples < len(SAMPLES)
    before = knowledge(detector)
    gate.learn_one(FAR)
    assert gate.classify(gate.score_one(FAR))
    assert knowledge(detector) == before


def test_a_threshold_filter_keeps_outliers_from_a_detector():
    detector = taught(MultivariateGaussianAnomaly(), SAMPLES[:500])
    gate = anomaly.ThresholdFilter(detector, threshold=0.9)
    taught(gate, [*SAMPLES[500:], FAR])
    assert detector.clusterer.n_samples == len(SAMPLES)


def shared_pipeline():
    model = EvolvingGaussianClusterer()
    return anomaly.QuantileFilter(MultivariateGaussianAnomaly(model, learn=False), q=0.99) | model


def test_a_filter_and_a_clusterer_on_shared_state_learn_each_sample_once():
    pipeline = taught(shared_pipeline(), SAMPLES)
    count = pipeline[1].n_samples
    assert 0.9 * len(SAMPLES) < count < len(SAMPLES)
    pipeline.learn_one(FAR)
    assert pipeline[1].n_samples == count
    assert same_partition(map(pipeline.predict_one, SAMPLES), TRUTH)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copied_pipeline_keeps_its_link(duplicate):
    pipeline = taught(shared_pipeline(), SAMPLES[:300])
    twin = duplicate(pipeline)
    assert twin[0].anomaly_detector.clusterer is twin[1] is not pipeline[1]
    assert knowledge(taught(twin, SAMPLES[300:])[1]) == knowledge(taught(pipeline, SAMPLES[300:])[1])


def test_a_cloned_pipeline_loses_its_link_and_says_so_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        taught(shared_pipeline().clone(), SAMPLES[:300])
    assert ["copy.deepcopy" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("d", [1, 3, 20])
@pytest.mark.parametrize("threshold", [0.8, 0.95])
def test_a_threshold_filter_can_start_from_a_new_detector(d, threshold):
    detector = MultivariateGaussianAnomaly()
    taught(
        anomaly.ThresholdFilter(detector, threshold),
        dicts(np.random.default_rng(d).normal(size=(600, d)), range(d)),
    )
    assert detector.clusterer.n_samples > 570
    assert detector.score_one(dict.fromkeys(range(d), 1000)) > threshold
