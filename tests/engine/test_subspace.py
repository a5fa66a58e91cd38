"""Streams of more than 64 features, which keep their correlations in a subspace."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

from evostream import MultivariateGaussianAnomaly, load
from tests.engine import naive
from tests.models.support import assert_moments, blobs, clusterer_on, same_partition, state_of


def topics(n, d=200, k=6, seed=0):
    """They vary along a few directions that they share, so variances alone would cut each up."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n)
    shared = 0.3 * rng.normal(size=(n, 5)) @ rng.normal(size=(5, d))
    return (0.7 * rng.normal(size=(k, d))[truth] + shared + rng.normal(size=(n, d))) * np.logspace(
        -3, 3, d
    ), truth


def test_topics_that_share_directions_stay_whole():
    rows, truth = topics(2500)
    model = clusterer_on(rows)
    assert adjusted_rand_score(truth, model.predict_many(rows)) > 0.95
    assert {cluster.covariance.shape for cluster in model.clusters.values()} == {(200,)}
    assert_moments(model, rows)


def test_the_subspace_turns_toward_a_topic_that_comes_late():
    rows, truth = topics(3000)
    order = np.argsort((truth == 0) & (np.arange(3000) < 2000), kind="stable")
    order = order[(truth[order] != 0) | (order < 2000)]
    order = np.concatenate([order[:1500], np.random.default_rng(0).permutation(order[1500:])])
    assert adjusted_rand_score(truth, clusterer_on(rows[order]).predict_many(rows)) > 0.95


def test_a_departure_outside_the_subspace_is_flagged_and_named():
    rows = topics(1500)[0]
    detector = MultivariateGaussianAnomaly()
    assert detector.process_many(rows).anomaly.mean() < 0.005
    odd = dict(enumerate(rows[0])) | {77: rows[0, 77] + 30 * rows[:, 77].std()}
    assert detector.is_anomaly(odd)
    assert next(iter(detector.explain_one(odd))) == 77


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(65, 90))
def test_the_projection_and_the_density_against_numpy(seed, d):
    rows = topics(300, d, 2, seed)[0]
    detector = MultivariateGaussianAnomaly(clusterer_on(rows, max_cells=48, n_clusters=1, skew=None))
    state, x = state_of(detector), rows[:2].mean(axis=0)
    found, subspace = detector.log_density_one(dict(enumerate(x))), state.subspace
    np.testing.assert_allclose(
        subspace.basis @ subspace.basis.T, np.diag(subspace.basis.any(axis=1)), atol=1e-6
    )
    scaled = (x - subspace.origin) * subspace.inverse_scale
    point = subspace.basis @ scaled
    rest = ((scaled - point @ subspace.basis) ** 2).sum() / subspace.rest_variance
    outside = (
        np.log(subspace.inverse_scale).sum()
        - (rest + (d - 32) * np.log(2 * np.pi * subspace.rest_variance)) / 2
    )
    assert found == pytest.approx(logsumexp(naive.log_fits(state, point)) + outside, rel=1e-6)


def test_sites_are_merged_in_one_subspace():
    rows, truth = topics(2400)
    first, second = clusterer_on(rows[truth < 4]), clusterer_on(rows[truth >= 4][:, :190])
    merged = first.merge(second.export(5))
    assert adjusted_rand_score(truth, merged.predict_many(rows)) > 0.95
    assert merged.match(first) == {id: id for id in first.clusters}


def test_missing_values_are_ordinary():
    rows, truth = blobs(600, d=100)
    rows[np.random.default_rng(0).random(rows.shape) < 0.2] = np.nan
    assert same_partition(clusterer_on(rows).predict_many(rows), truth)


def test_a_model_that_was_saved_as_diagonal_stays_so():
    path = Path(__file__).parents[1] / "released/0.1/diagonal.evo"
    model, rows = load(path).clusterer, np.load(path.with_suffix(".npz"))["rows"]
    model.learn_many(np.tile(rows, (4, 1)))
    model.learn_one({"new": 1.0})
    assert (model.covariance, state_of(model).form, state_of(model.merge(model)).form) == (
        "auto",
        "diagonal",
        "diagonal",
    )
