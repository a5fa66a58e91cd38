"""The clusterer's promises to someone who gives it no arguments, and the effect of each argument."""

import itertools
import math
import subprocess
import sys

import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.core import neighbours
from evostream.packing import leaves
from tests.models.support import (
    assert_moments,
    blobs,
    clusterer_on,
    detector_on,
    dicts,
    knowledge,
    same_partition,
    taught,
)

X, TRUTH = blobs()


def test_answers_before_any_learning():
    detector, x = MultivariateGaussianAnomaly(), {"a": 1.0}
    model = detector.clusterer
    assert (model.predict_one(x), model.predict_proba_one(x)) == (-1, {})
    assert (detector.score_one(x), detector.is_anomaly(x), detector.explain_one(x)) == (0.0, False, {})
    assert model.predict_many(X[:2]).tolist() == [-1, -1]
    assert detector.score_many(X[:2]).tolist() == [0.0, 0.0]
    assert (model.centers, model.clusters, model.noise, model.events) == ({}, {}, None, [])
    assert (model.features, model.n_samples) == ((), 0)


def test_from_the_first_sample_every_label_is_a_key_of_centers():
    model, samples = EvolvingGaussianClusterer(), dicts(X[:150])
    model.learn_one(samples[0])
    assert list(model.centers.values()) == [samples[0]]
    for x in samples[1:]:
        label = model.predict_one(x)
        assert type(label) is int
        assert {label, model.predict_one({"a": 1e9})} <= model.centers.keys()
        model.learn_one(x)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_clusters_have_their_samples_moments(covariance):
    model = clusterer_on(X, covariance=covariance)
    labels = model.predict_many(X)
    assert same_partition(labels, TRUTH)
    for id, cluster in model.clusters.items():
        own = X[labels == id]
        expected = np.cov(own.T) if covariance == "full" else own.var(axis=0, ddof=1)
        assert cluster.weight == len(own)
        np.testing.assert_allclose(cluster.mean, own.mean(axis=0), atol=1e-10)
        np.testing.assert_allclose(cluster.covariance, expected, atol=1e-10)
        assert model.centers[id] == dict(enumerate(cluster.mean))


def test_arrays_are_in_the_order_of_features():
    scaled = X * [1, 10, 100]
    model = taught(EvolvingGaussianClusterer(half_life=None), dicts(scaled, ("z", "a", "m")))
    assert model.features == ("z", "a", "m")
    assert_moments(model, scaled)
    assert same_partition(model.predict_many(scaled), TRUTH)


def test_probabilities_add_up_and_agree_with_the_label():
    model = clusterer_on(X)
    for x in [*dicts(X[:20], range(3)), {0: 10.0}, {0: 1e90, 1: -1e90}, {}]:
        shares = model.predict_proba_one(x)
        assert shares.keys() == model.centers.keys()
        assert sum(shares.values()) == pytest.approx(1)
    for x in dicts(X[:20], range(3)):
        assert model.predict_proba_one(x)[model.predict_one(x)] > 0.999


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize(
    ("unit", "offset"),
    [([1e-6, 1, 1e6], 0), (1, [1e6, -1e6, 273.15]), ([-1, 1e40, 1e-40], [5, 1e42, 0])],
    ids=["units", "offsets", "both"],
)
def test_units_and_offsets_do_not_matter(unit, offset, covariance):
    plain, other = (
        MultivariateGaussianAnomaly(EvolvingGaussianClusterer(covariance=covariance)).process_many(rows)
        for rows in (X, X * unit + offset)
    )
    # After one sample every feature is constant, and so has no scale.
    assert plain.cluster.tolist() == other.cluster.tolist()
    np.testing.assert_allclose(other.score[2:], plain.score[2:], atol=1e-3)


def test_weights_count_as_repeats():
    w = np.random.default_rng(0).integers(4, size=len(X))
    weighted, repeated = (
        sorted(model.clusters.values(), key=lambda cluster: cluster.mean[0])
        for model in (clusterer_on(X, w, half_life=None), clusterer_on(X.repeat(w, axis=0), half_life=None))
    )
    assert len(weighted) == 3
    for one, other in zip(weighted, repeated, strict=True):
        assert one.weight == other.weight
        np.testing.assert_allclose(one.mean, other.mean, atol=1e-10)
        np.testing.assert_allclose(one.covariance, other.covariance, atol=1e-10)


@pytest.mark.parametrize("scale", [1e-20, 1e-3, 1, 1e20])
def test_fractional_weights_give_weighted_moments(scale):
    w = scale * np.random.default_rng(0).uniform(0.1, 2, len(X))
    assert_moments(clusterer_on(X, w, half_life=None), X, w)


@pytest.mark.parametrize("factor", [1e-30, 0.01, 10, 1e20])
def test_a_common_factor_on_the_weights_leaves_the_clusters(factor):
    assert same_partition(clusterer_on(X, factor).predict_many(X), TRUTH)


def test_a_weight_of_zero_changes_nothing(model):
    before = knowledge(taught(model, dicts(X[:50])))
    model.learn_one({"a": 1e6, "new": 1}, w=0)
    model.learn_many(X, w=0)
    assert knowledge(model) == before


@pytest.mark.parametrize(
    "rows",
    [
        np.column_stack([X, np.full(len(X), 7.0), np.zeros(len(X))]),
        np.column_stack([X, X[:, 0], X @ [1, 2, 4]]),
        X.round().astype(int),
        X[:, :1],
    ],
    ids=["constant", "collinear", "integer", "one feature"],
)
def test_degenerate_features_are_ordinary(rows):
    model = clusterer_on(rows, half_life=None)
    assert same_partition(model.predict_many(rows), TRUTH)
    assert_moments(model, rows)


def test_repeated_rows_are_ordinary():
    rows = np.array([X[label == TRUTH][index % 10] for index, label in enumerate(TRUTH)])
    model = clusterer_on(rows, half_life=None)
    labels = model.predict_many(rows)
    # Each distinct row may count as a cluster, but none mixes the blobs.
    assert len(set(zip(labels, TRUTH, strict=True))) == len(set(labels))
    assert_moments(model, rows)


@pytest.mark.parametrize("d", [40, 300])
def test_fewer_rows_than_features_are_ordinary(d):
    rows = np.random.default_rng(0).normal(size=(12, d))
    detector = detector_on(rows)
    assert_moments(detector, rows)
    assert detector.score_many(rows).max() < detector.score_many(rows + 20).min() < 1


def test_a_few_strays_are_noise_and_no_cluster():
    strays = np.array([[200.0, 0, 0], [0, -300, 0], [100, 100, 400]])
    rows = np.insert(X, [300, 400, 500], strays, axis=0)
    model = clusterer_on(rows, half_life=None)
    assert len(model.clusters) == 3
    assert model.noise.weight == 3
    np.testing.assert_allclose(model.noise.mean, strays.mean(axis=0))


def test_ids_are_stable_and_the_events_account_for_them():
    rows, truth = blobs(3000, k=4)
    model = clusterer_on(rows[truth < 3][:1000], half_life=None)
    known = model.predict_many(rows[truth < 3])
    model.learn_many(rows)
    assert len(model.clusters) == 4
    assert model.predict_many(rows[truth < 3]).tolist() == known.tolist()
    alive, ever = set(), set()
    for event in model.events:
        assert (set(event.after) - set(event.before) - alive).isdisjoint(ever), "an id was reused"
        alive = alive - set(event.before) | set(event.after)
        ever |= alive
    assert alive == model.clusters.keys()


def test_one_stream_gives_one_model_in_every_process(tmp_path):
    script = (
        "import sys, numpy, evostream; model = evostream.EvolvingGaussianClusterer(); "
        "[model.learn_one(dict(zip('abc', row))) for row in numpy.load(sys.argv[1])]; model.save(sys.argv[2])"
    )
    np.save(tmp_path / "rows.npy", X)
    subprocess.run([sys.executable, "-c", script, tmp_path / "rows.npy", tmp_path / "there.evo"], check=True)
    taught(EvolvingGaussianClusterer(), dicts(X)).save(tmp_path / "here.evo")
    assert (tmp_path / "here.evo").read_bytes() == (tmp_path / "there.evo").read_bytes()


def test_size_and_upkeep_do_not_grow_with_the_stream(monkeypatch):
    model = clusterer_on(blobs(20_000)[0], max_cells=64)
    engine, upkeeps, sizes = model._learner.engine, [], []
    upkeep = engine.upkeep
    monkeypatch.setattr(engine, "upkeep", lambda: (upkeep(), upkeeps.append(model.n_samples)))
    for seed in range(1, 5):
        model.learn_many(blobs(50_000, seed=seed)[0])
        sizes.append(sum(np.asarray(value).nbytes for _, value in leaves(engine.state)))
    assert max(sizes) < 1.2 * sizes[0]
    assert 0 < sum(at > 120_000 for at in upkeeps) <= 1.5 * sum(at <= 120_000 for at in upkeeps)


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_n_clusters_is_met(count):
    assert len(clusterer_on(X, n_clusters=count).clusters) == count


def test_n_clusters_with_tiny_weights_ends(monkeypatch):
    rounds = itertools.count()

    def counted(*arguments):
        assert next(rounds) < 10_000, "a pass does not end"
        return nearest(*arguments)

    nearest = neighbours.nearest
    monkeypatch.setattr(neighbours, "nearest", counted)
    assert len(clusterer_on(X[:40], 1e-30, n_clusters=3).clusters) == 3


def test_a_lower_threshold_gives_more_clusters():
    counts = [len(clusterer_on(X[:400], threshold=bound).clusters) for bound in (None, 1.0, -math.inf)]
    assert 3 == counts[0] < counts[1] < counts[2]


@pytest.mark.parametrize(
    "measure",
    [
        "overlap_hadamard",
        "egauss",
        "bhattacharyya",
        "arithmetic_bhattacharyya",
        "jensen_shannon",
        "wasserstein",
    ],
)
def test_every_measure_finds_plain_clusters(measure):
    model = clusterer_on(X, measure=measure, threshold=100 if measure == "wasserstein" else None)
    assert same_partition(model.predict_many(X), TRUTH)


def test_merge_every_sets_when_clusters_change():
    model = clusterer_on(X, merge_every=250)
    assert {event.sample for event in model.events} - {1} <= {250, 500, 750}
    assert len(model.clusters) == 3


def test_a_notebook_gets_the_clusters_with_names_escaped(model):
    assert "0 samples" in model._repr_html_()
    html = taught(model, dicts(X, ("<b>", "b", "c")))._repr_html_()
    assert "900 samples, 3 features, 3 clusters" in html
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


def test_another_count_takes_effect_at_once():
    truth = np.random.default_rng(0).integers(4, size=3000)
    rows = np.random.default_rng(1).normal(np.array([[0, 0], [0, 8], [50, 0], [50, 8]])[truth])
    model = clusterer_on(rows)
    before, pairs = knowledge(model), model.cut(2)
    assert same_partition(pairs.predict_many(rows), truth // 2)
    assert knowledge(model.clone({"n_clusters": 2}, include_attributes=True)) == knowledge(pairs)
    assert [len(model.cut(k).clusters) for k in (1, 3, 4, 7)] == [1, 3, 4, 7]
    assert (knowledge(model), model.levels[:2]) == (before, [4, 2])
    assert len(model.clone({"threshold": -math.inf}, include_attributes=True).clusters) > 4
    pairs.learn_many(rows)
    assert len(pairs.clusters) == 2


@pytest.mark.parametrize("n", [0, 1, 900])
def test_the_hierarchy_is_a_linkage_whose_best_level_is_the_clusters(n):
    model = clusterer_on(X[:n] ** [1, 1, 2])
    linkage, clusters, weights, levels = model.hierarchy
    assert (set(clusters.tolist()), levels[:1]) == (set(model.clusters), [len(model.clusters)] if n else [])
    assert len(linkage) == max(len(clusters) - 1, 0) and 0.95 * n <= weights.sum() <= n
    if len(linkage):
        assert same_partition(cut_tree(linkage, levels[0]).ravel(), clusters)
