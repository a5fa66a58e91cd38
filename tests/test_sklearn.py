"""The estimators for scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.decomposition import IncrementalPCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.sklearn import EvolvingGaussians, GaussianAnomaly

EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "It shuffles the rows, whose order matters.",
}
ANOMALY_EXCEPTIONS = dict.fromkeys(
    ("check_outliers_train", "check_outliers_fit_predict"),
    "It wants an anomaly among 300 normal rows, where the default is one false alarm in 1,000.",
)


def blobs(n, topics=(0, 1, 2), seed=0, d=3):
    rng = np.random.default_rng(seed)
    y = rng.choice(topics, n)
    return 12 * np.eye(d)[y] + rng.normal(size=(n, d)), y


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("estimator", "exceptions"),
    [(EvolvingGaussians(), EXCEPTIONS), (GaussianAnomaly(), EXCEPTIONS | ANOMALY_EXCEPTIONS)],
    ids=["clusterer", "detector"],
)
def test_scikit_learns_own_checks(estimator, exceptions):
    estimator_checks.check_estimator(estimator, expected_failed_checks=exceptions)
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("check", ANOMALY_EXCEPTIONS)
def test_the_checks_that_want_an_anomaly_hold_with_a_contamination(check):
    getattr(estimator_checks, check)("GaussianAnomaly", GaussianAnomaly(contamination=0.1))


def test_the_clusterer_answers_as_the_stream_model_does():
    (X, _), w, own = blobs(600), np.arange(600) % 3, EvolvingGaussianClusterer(max_cells=32)
    X[5, 1] = np.nan
    own.learn_many(X, w=w)
    model = EvolvingGaussians(max_cells=32).fit(X + 5).fit(X, sample_weight=w)
    ids = dict(sorted(zip(model.labels_, own.predict_many(X), strict=True)))
    assert list(ids) == model.cluster_labels_.tolist() == [0, 1, 2]
    assert np.diff(np.bincount(model.labels_)).max() <= 0
    row = dict(enumerate(X[0]))
    assert model.transform(X[:1]).tolist() == [[own.transform_one(row)[id] for id in ids.values()]]
    assert model.predict_proba(X).argmax(axis=1).tolist() == model.predict(X).tolist()
    assert model.cluster_centers_.tolist() == [own.clusters[id].mean.tolist() for id in ids.values()]
    assert [ids[row["cluster"]] for row in model.describe()] == [row["cluster"] for row in own.describe()]


@pytest.mark.parametrize("settings", [{}, {"false_alarm_rate": 0.05}, {"density": "single", "epsilon": 1e-5}])
def test_the_detector_answers_as_the_stream_model_does(settings):
    (X, _), own = blobs(600), MultivariateGaussianAnomaly(**settings)
    asked = 6 * np.random.default_rng(1).normal(size=(50, 3)) * np.arange(50)[:, None] / 50 + X[:50]
    own.learn_many(X)
    model = GaussianAnomaly(**settings).partial_fit(X[:200]).partial_fit(X[200:])
    alarms = np.array([own.is_anomaly(dict(enumerate(row))) for row in asked])
    assert 0 < alarms.sum() < 50
    assert model.predict(asked).tolist() == np.where(alarms, -1, 1).tolist()
    assert model.score_samples(asked) == pytest.approx(-own.score_many(asked) - alarms)


def test_labels_last_and_have_no_gaps_as_bertopic_needs():
    """It reduces each batch, calls `partial_fit`, and takes `labels_` for the rows of its table of topics."""
    reducer, model, label_of = IncrementalPCA(4), EvolvingGaussians(), {}
    reducer.fit(blobs(400, range(4), d=20)[0])
    for seed, topics in enumerate([(0, 1), (0, 1), (0, 1, 2), (2, 3), (0, 3)]):
        X, y = blobs(500, topics, seed, d=20)
        reduced = reducer.transform(X).astype(np.float32)
        model = model.partial_fit(reduced)
        assert model.labels_.tolist() == model.predict(reduced).tolist()
        assert [label_of.setdefault(*pair) for pair in zip(y, model.labels_, strict=True)] == [*model.labels_]
    assert sorted(label_of.values()) == [0, 1, 2, 3]


def test_distances_are_features_in_a_pipeline():
    X, y = blobs(600)
    pipeline = make_pipeline(SimpleImputer(), EvolvingGaussians(), LogisticRegression())
    pipeline.set_output(transform="pandas").fit(pd.DataFrame(X, columns=list("abc")), y)
    assert pipeline.score(pd.DataFrame(X, columns=list("abc")), y) == 1
    assert pipeline[-1].feature_names_in_.tolist() == ["cluster0", "cluster1", "cluster2"]


def test_a_search_chooses_the_settings():
    X, y = blobs(900)
    search = GridSearchCV(EvolvingGaussians(), {"n_clusters": [2, 3]}, scoring="adjusted_rand_score", cv=2)
    assert (search.fit(X, y).best_params_, search.best_score_) == ({"n_clusters": 3}, 1)

    tilted = X[:, :1] + 0.05 * np.random.default_rng(1).normal(size=(900, 3))
    search = GridSearchCV(EvolvingGaussians(), {"covariance": ["diagonal", "full"]}, cv=2)
    assert search.fit(tilted).best_params_ == {"covariance": "full"}

    is_normal = np.arange(900) % 100 > 0
    X[~is_normal] = 4  # amid the clusters, where one Gaussian is densest
    pipeline, grid = (
        make_pipeline(GaussianAnomaly()),
        {"gaussiananomaly__density": ["independent", "mixture"]},
    )
    search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2).fit(X, np.where(is_normal, 1, -1))
    assert (search.best_estimator_[0].density, search.best_score_ > 0.95) == ("mixture", True)


@pytest.mark.parametrize(
    ("form", "categorical"),
    [
        (lambda table: table.astype({"plan": "category"}), None),
        (lambda table: pl.from_pandas(table).cast({"plan": pl.Categorical}), None),
        (lambda table: table.astype({"plan": "category"}).set_axis([7, 3], axis=1), None),
        (lambda table: table, ["plan"]),
        (lambda table: table, [0]),
        (lambda table: table.to_numpy(), [0]),
    ],
)
def test_categories_come_by_type_name_or_position(form, categorical):
    X, y = blobs(3000, (0, 1))
    table = pd.DataFrame({"plan": np.array(["free", "paid"])[y], "spent": X[:, 0]})
    model = EvolvingGaussians(categorical=categorical).fit(form(table))
    assert adjusted_rand_score(y, model.predict(form(table))) == 1
    assert {"free", "paid"} <= {value for row in model.describe() for value in row.values()}
    assert clone(model).categorical == categorical
    odd = pd.DataFrame({"plan": ["free", "other"], "spent": 12.0})
    assert GaussianAnomaly(categorical=categorical).fit(form(table)).predict(form(odd)).tolist() == [1, -1]


@pytest.mark.parametrize("kind", [EvolvingGaussians, GaussianAnomaly])
def test_a_mistake_is_named_and_teaches_nothing(kind):
    X, _ = blobs(100)
    with pytest.raises(ValueError, match="no column of X"):
        kind(categorical=["plan"]).fit(X)
    with pytest.raises(ValueError, match="nothing to learn"):
        kind().fit(np.full((5, 2), np.nan))
    model = kind().fit(X)
    with pytest.raises(ValueError, match="within"):
        model.partial_fit(np.vstack([X, [[1e200, 0, 0]]]))
    assert model.model_.n_samples == 100
