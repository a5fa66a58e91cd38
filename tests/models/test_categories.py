"""Categorical features."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from evostream.limits import MAX_CATEGORIES
from tests.models.support import assert_moments, blobs, clusterer_on, knowledge, same_partition, taught

X, TRUTH = blobs(1500)
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    zone=RNG.choice(["east", "west", "north"], len(X)),
    plan=np.where(TRUTH == 0, 7, RNG.integers(2, size=len(X))),
)
SAMPLES, NAMES = FRAME.to_dict("records"), ["zone", "plan"]


def assert_shares(model, frame):
    labels = np.asarray(model.predict_many(frame))
    for id, cluster in model.clusters.items():
        for name in NAMES:
            assert cluster.shares[name] == pytest.approx(
                frame[name][labels == id].value_counts(normalize=True).to_dict()
            )


@pytest.fixture(scope="module")
def detector():
    return MultivariateGaussianAnomaly(clusterer_on(FRAME, categorical=NAMES))


def test_they_do_not_shatter_clusters_and_each_shows_its_shares(detector):
    model = detector.clusterer
    assert same_partition(model.predict_many(FRAME), TRUTH)
    assert model.features == ("a", "b", "c")
    assert_moments(model, X)
    assert_shares(model, FRAME)
    _, mean, covariance = pickle.loads(pickle.dumps(cluster := model.clusters[model.predict_one(SAMPLES[0])]))
    assert (mean.shape, covariance.shape, list(cluster.shares)) == ((3,), (3, 3), NAMES)


def test_every_form_of_input_is_the_same(detector):
    expected = knowledge(detector)
    assert knowledge(taught(EvolvingGaussianClusterer(categorical=NAMES), SAMPLES)) == expected
    for table in (
        pl.from_pandas(FRAME),
        FRAME.astype({"zone": "category", "plan": float}),
        detector.clusterer.as_columns(FRAME),
    ):
        assert knowledge(clusterer_on(table, categorical=NAMES)) == expected


def test_codes_may_be_columns_of_an_array():
    rows = np.column_stack([FRAME["plan"], X])
    model = clusterer_on(rows[:700], categorical=[0])
    model.learn_many(rows[700:])
    assert model.clusters[model.predict_many(rows[TRUTH == 0])[0]].shares == {0: {7: 1.0}}


def test_an_unseen_or_rare_value_raises_the_score_and_is_named():
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(categorical=NAMES))
    detector.learn_many(pd.concat([FRAME, FRAME[:3].assign(zone="south")]))
    usual, rare, unseen = (SAMPLES[5] | {"zone": zone} for zone in ("east", "south", "moon"))
    assert detector.score_one(usual) < detector.score_one(rare) < detector.score_one(unseen)
    assert detector.is_anomaly(unseen) and not detector.is_anomaly(usual)
    assert next(iter(detector.explain_one(unseen))) == "zone"
    assert next(iter(detector.explain_one(usual | {"b": 300}))) == "b"


def test_a_value_from_another_cluster_raises_the_score(detector):
    members = FRAME[TRUTH == 0]
    raised = detector.score_many(members.assign(plan=1)) - detector.score_many(members)
    assert (raised > 0).mean() > 0.8 and raised.median() > 0.05


def test_a_missing_value_is_no_category(detector):
    x = {name: value for name, value in SAMPLES[0].items() if name != "zone"}
    assert {detector.score_one(x | {"zone": missing}) for missing in (None, np.nan, pd.NA)} == {
        detector.score_one(x)
    }
    assert not detector.is_anomaly(x) and "zone" not in detector.explain_one(x)


def test_categories_alone_are_clustered():
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=2000)
    codes = np.where(rng.random((2000, 10)) < 0.9, truth[:, None], rng.integers(4, size=(2000, 10)))
    model = clusterer_on(np.array(list("wxyz"))[codes], categorical=list(range(10)))
    labels = model.predict_many(np.array(list("wxyz"))[codes])
    assert len(model.clusters) == 4
    assert sum(count for _, count in Counter(zip(labels, truth, strict=True)).most_common(4)) > 1980


def test_endless_ids_take_bounded_memory_and_raise_no_alarms():
    rows, truth = blobs(12_000)
    frame = pd.DataFrame(rows).assign(id=[f"request {n}" if n % 5 else "probe" for n in range(len(rows))])
    detector = MultivariateGaussianAnomaly(model := EvolvingGaussianClusterer(categorical=["id"]))
    alarms = np.concatenate(
        [detector.process_many(frame[n : n + 200]).anomaly for n in range(0, len(rows), 200)]
    )
    assert alarms.mean() < 0.003
    assert same_partition(model.predict_many(frame), truth)
    assert len(model._learner.categories) < 4 * MAX_CATEGORIES
    for cluster in model.clusters.values():
        assert cluster.shares["id"]["probe"] == pytest.approx(0.2, abs=0.03)
        assert cluster.shares["id"][None] > 0.75


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 400))
def test_counts_are_exact_while_the_values_fit_and_never_too_high(seed, n_values):
    values = np.random.default_rng(seed).integers(n_values, size=500)
    model = clusterer_on(values[:, None], categorical=[0], half_life=None, max_cells=16)
    found = Counter()
    for cluster in filter(None, [*model.clusters.values(), model.noise]):
        found.update({value: share * cluster.weight for value, share in cluster.shares[0].items()})
    true, others = Counter(values.tolist()), found.pop(None, 0)
    assert found.total() + others == pytest.approx(500)
    assert all(count <= true[value] + 1e-9 for value, count in found.items())
    assert (others == 0) == (len(true) <= MAX_CATEGORIES)


def test_they_survive_saving_merging_and_export(detector, tmp_path):
    detector.save(tmp_path / "model.evo")
    loaded = load(tmp_path / "model.evo")
    assert (knowledge(loaded), loaded.clusterer.categorical) == (knowledge(detector), NAMES)
    assert_shares(loaded.clusterer, FRAME)
    is_east = FRAME["zone"] == "east"
    east = clusterer_on(FRAME[is_east], categorical=NAMES)
    merged = east.merge(clusterer_on(FRAME[~is_east], categorical=NAMES[::-1]).export(5))
    assert_shares(merged, FRAME)
    assert merged.match(east) == {id: id for id in east.clusters}


def test_an_export_names_no_rare_value(tmp_path):
    clusterer_on(pd.concat([FRAME, FRAME[:2].assign(zone="secret")]), categorical=NAMES).export(10).save(
        tmp_path / "m"
    )
    assert b"east" in (tmp_path / "m").read_bytes() and b"secret" not in (tmp_path / "m").read_bytes()


def test_they_go_with_many_features():
    rows, truth = blobs(400, d=80, k=2)
    frame = pd.DataFrame(rows).assign(zone=np.array(["east", "west"])[truth])
    model = clusterer_on(frame[:200].iloc[:, 30:], categorical=["zone"])
    model.learn_many(frame[200:])
    assert same_partition(model.predict_many(frame), truth)
    assert sorted(map(list, (cluster.shares["zone"] for cluster in model.clusters.values()))) == [
        ["east"],
        ["west"],
    ]


def test_what_is_refused(detector):
    before = knowledge(detector)
    with pytest.raises(TypeError, match=r"'a'.*categorical"):
        detector.learn_one(SAMPLES[0] | {"a": "text"})
    with pytest.raises(TypeError, match=r"'zone'.*text or a finite number"):
        detector.learn_one(SAMPLES[0] | {"zone": ["east"]})
    with pytest.raises(TypeError, match="list of features"):
        EvolvingGaussianClusterer(categorical="zone")
    with pytest.raises(ValueError, match="different categorical"):
        detector.clusterer.merge(clusterer_on(X))
    assert knowledge(detector) == before
