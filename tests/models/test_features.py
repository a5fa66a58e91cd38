"""Features that are missing, that come late, and that are many."""

import math

import numba
import numpy as np
import pandas as pd
import pytest
from numba.core import event

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly, compile_kernels
from tests.models.support import (
    assert_moments,
    blobs,
    clusterer_on,
    dicts,
    knowledge,
    same_partition,
    taught,
)

X, TRUTH = blobs()


def with_gaps(rows, share=0.2):
    """Never in the first row or the first column."""
    is_gap = np.random.default_rng(1).random(rows.shape) < share
    is_gap[0] = is_gap[:, 0] = False
    return np.where(is_gap, np.nan, rows)


@pytest.mark.parametrize("missing", [None, math.nan, np.float32("nan"), pd.NA], ids=repr)
def test_none_nan_and_a_missing_key_are_the_same(missing):
    samples = dicts(with_gaps(X[:150]))
    left_out = [{key: value for key, value in x.items() if value == value} for x in samples]
    marked = [dict.fromkeys("abc", missing) | x for x in left_out]
    one, other = (taught(MultivariateGaussianAnomaly(), stream) for stream in (left_out, marked))
    assert knowledge(one) == knowledge(other)
    assert list(map(one.score_one, left_out)) == list(map(one.score_one, marked))


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_missing_value_is_not_zero(covariance):
    rows = with_gaps(X + 1000)
    model = clusterer_on(rows, half_life=None, covariance=covariance)
    labels = model.predict_many(rows)
    assert same_partition(labels, TRUTH)
    for id, cluster in model.clusters.items():
        variances = cluster.covariance.diagonal() if covariance == "full" else cluster.covariance
        np.testing.assert_allclose(cluster.mean, np.nanmean(rows[labels == id], axis=0), atol=0.05)
        np.testing.assert_allclose(variances, np.nanvar(rows[labels == id], axis=0, ddof=1), rtol=0.1)


def test_one_feature_is_enough_for_an_answer():
    detector = taught(MultivariateGaussianAnomaly(), dicts(X + 1000))
    model = detector.clusterer
    for id, centre in model.centers.items():
        for name, value in centre.items():
            assert model.predict_one({name: value}) == id
            assert not detector.is_anomaly({name: value})
            assert detector.is_anomaly({name: 0})


def test_a_key_that_was_never_learned_says_nothing():
    detector = taught(MultivariateGaussianAnomaly(), dicts(X[:100]))
    x = dicts(X)[-1]
    assert detector.score_one(x | {"new": 1e9}) == detector.score_one(x)
    assert detector.clusterer.features == ("a", "b", "c")


def test_a_new_key_adds_a_feature_that_comes_to_count():
    rng = np.random.default_rng(0)
    detector = taught(MultivariateGaussianAnomaly(EvolvingGaussianClusterer(half_life=None)), dicts(X[:300]))
    taught(detector, (x | {"new": rng.normal(500, 1)} for x in dicts(X[300:])))
    model, x = detector.clusterer, dicts(X)[0]
    assert model.features == ("a", "b", "c", "new")
    assert [centre["new"] for centre in model.centers.values()] == pytest.approx([500] * 3, abs=0.3)
    assert not detector.is_anomaly(x | {"new": 500})
    assert next(iter(detector.explain_one(x | {"new": 530}))) == "new"


def test_a_new_key_needs_no_compiling():
    compile_kernels()
    model = taught(EvolvingGaussianClusterer(), dicts(X[:300]))
    model.predict_one({})
    with event.install_recorder("numba:compiler_lock") as compiling:
        for name in range(70):
            model.learn_one({name: 1.0})
            model.predict_one({name: 1.0})
    assert compiling.buffer == []
    with event.install_recorder("numba:compiler_lock") as compiling:
        numba.njit(lambda: 0)()
    assert compiling.buffer


def test_a_feature_that_a_cluster_never_had_is_nan_and_not_in_its_centre():
    samples = [x | {"extra": x["a"]} if label == 0 else x for x, label in zip(dicts(X), TRUTH, strict=True)]
    model = taught(EvolvingGaussianClusterer(), samples)
    assert sorted(len(centre) for centre in model.centers.values()) == [3, 3, 4]
    assert sum(np.isnan(cluster.mean[3]) for cluster in model.clusters.values()) == 2


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_with_absent_zero_a_late_key_was_zero_all_along(covariance):
    rng = np.random.default_rng(0)
    rows = np.column_stack([X, rng.poisson(0.5, (len(X), 3)) * (np.arange(len(X))[:, None] > [5, 200, 700])])
    model = EvolvingGaussianClusterer(absent="zero", half_life=None, covariance=covariance)
    taught(model, ({key: value for key, value in x.items() if value} for x in dicts(rows, range(6))))
    assert_moments(model, rows)


def test_with_absent_zero_nan_is_still_missing():
    model = EvolvingGaussianClusterer(absent="zero", n_clusters=1)
    taught(model, [{"a": 1, "b": 6}, {"a": 1, "b": None}, {"a": 1}] * 50)
    assert list(model.centers.values()) == [pytest.approx({"a": 1, "b": 3})]


def test_auto_covariance_goes_diagonal_past_64_features():
    rows, truth = blobs(500, d=65, k=2)
    rows[:250, 64] = 0
    model = EvolvingGaussianClusterer(half_life=None, absent="zero", max_cells=32)
    taught(model, dicts(rows[:250, :64], range(64)))
    labels = model.predict_many(rows[:, :64])
    assert [cluster.covariance.shape for cluster in model.clusters.values()] == [(64, 64)] * 2
    rows[250:, 64] = np.random.default_rng(0).random(250) < 0.1
    taught(model, dicts(rows[250:], range(65)))
    assert [cluster.covariance.shape for cluster in model.clusters.values()] == [(65,)] * 2
    assert model.predict_many(rows).tolist() == labels.tolist()
    assert same_partition(labels, truth)
    assert_moments(model, rows)


@pytest.mark.parametrize(("d", "n"), [(256, 600), (10_000, 60)])
def test_very_many_features_work(d, n):
    rows, truth = blobs(n, d=d, k=2)
    assert same_partition(clusterer_on(rows).predict_many(rows), truth)
