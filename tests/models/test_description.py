"""Telling what the clusters are, and how far a sample is from each."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import linear_model

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from tests.models.support import blobs, clusterer_on, dicts


@pytest.fixture(scope="module")
def shoppers():
    rng = np.random.default_rng(0)
    is_keen = rng.random(3000) < 0.25
    table = pd.DataFrame(
        {
            "spent": rng.lognormal(np.where(is_keen, 8, 3), 0.6),
            "share": rng.normal(40, 5, 3000),
            "<plan>": pd.Categorical(np.where(is_keen, "gold", "free")),
        }
    )
    return clusterer_on(table)


def test_a_row_for_each_cluster_in_the_users_units(shoppers):
    many, keen = rows = shoppers.describe()
    assert [row["cluster"] for row in rows] == sorted(
        shoppers.clusters, key=lambda id: -shoppers.clusters[id].weight
    )
    assert (keen["share"], keen["spent"], keen["share_"]) == pytest.approx((0.25, np.exp(8), 40), rel=0.1)
    assert (many["<plan>"], keen["<plan>"], keen["dormant"]) == ("free", "gold", False)
    assert (many["distinct"], keen["distinct"]) == ("<plan> is free, spent low", "<plan> is gold, spent high")
    assert MultivariateGaussianAnomaly(shoppers).describe() == rows


def test_pandas_polars_and_notebooks_take_it(shoppers):
    for model in (shoppers, clusterer_on(blobs()[0])):
        assert (
            pd.DataFrame(model.describe()).shape
            == pl.DataFrame(model.describe()).shape
            == (len(model.clusters), 7)
        )
    assert "&lt;plan&gt; is gold" in shoppers._repr_html_() and "<plan>" not in shoppers._repr_html_()
    assert EvolvingGaussianClusterer().describe() == []


def test_distances_are_in_each_clusters_own_deviations():
    rng = np.random.default_rng(0)
    model = clusterer_on(
        np.append(rng.normal(0, 1, 3000), rng.normal(50, 4, 3000))[rng.permutation(6000), None]
    )
    narrow, wide = (model.predict_one({0: x}) for x in (0, 50))
    assert model.transform_one({0: 10.0}) == pytest.approx({narrow: 10, wide: 10}, rel=0.15)
    assert EvolvingGaussianClusterer().transform_one({0: 1.0}) == {}


def test_distances_serve_as_features_in_a_pipeline():
    rows, labels = blobs(1500)
    pipeline, right = EvolvingGaussianClusterer() | linear_model.PAClassifier(), []
    for x, label in zip(dicts(rows), (labels == 1).tolist(), strict=True):
        right.append(pipeline.predict_one(x) == label)
        pipeline.learn_one(x, label)
    assert np.mean(right[500:]) > 0.95


@pytest.mark.parametrize("k", [1, 3])
def test_it_abstains_where_no_cluster_fits(k):
    rows = blobs(2000, k=k)[0]
    model = clusterer_on(rows)
    assert (
        np.mean(
            [model.predict_one(dict(enumerate(row)), abstain=True) for row in rows]
            == model.predict_many(rows)
        )
        > 0.995
    )
    far = dict(enumerate(rows[0] + 8))
    assert model.predict_one(far, abstain=True) == -1 != model.predict_one(far)
