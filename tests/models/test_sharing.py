"""merge, match and export."""

from datetime import datetime

import numpy as np
import pytest

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from evostream.packing import leaves
from tests.models.support import (
    assert_moments,
    blobs,
    clusterer_on,
    detector_on,
    dicts,
    knowledge,
    same_partition,
    state_of,
)

X, TRUTH = blobs(1200)


def site(rows, names="abc", t=None, **arguments):
    return clusterer_on(Columns(names, rows), t=t, **{"half_life": None, "max_cells": 64} | arguments)


def labels_of(model, rows=X):
    return model.predict_many(Columns("abc", rows))


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize(
    "owner", [np.arange(1200) % 4, TRUTH, np.arange(1200) > 2], ids=["mixed", "by cluster", "uneven"]
)
def test_merging_pools_the_moments_and_leaves_the_sites_alone(owner, covariance):
    sites = [site(X[owner == each], covariance=covariance) for each in np.unique(owner)]
    before = list(map(knowledge, sites))
    merged = sites[0].merge(*sites[1:])
    assert merged.n_samples == len(X)
    assert_moments(merged, X)
    assert same_partition(labels_of(merged), TRUTH)
    merged.learn_many(X)
    assert_moments(merged, np.vstack([X, X]))
    assert list(map(knowledge, sites)) == before


@pytest.mark.parametrize("side", [6, 7])
def test_a_merge_or_export_finds_dozens_of_clusters_at_once(side):
    rng = np.random.default_rng(0)
    truth = rng.integers(side**2, size=8000)
    rows = rng.normal(8 * np.column_stack(np.divmod(truth, side)))
    first, *others = (clusterer_on(part) for part in np.split(rows, 4))
    merged = first.merge(*others)
    assert len(merged.clusters) == len(merged.export().clusters) == side**2


def test_many_sites_fit_in_the_first_ones_cells():
    merged = site(X[:10], max_cells=16).merge(*[site(X, max_cells=256)] * 12)
    assert merged.max_cells == 16
    assert merged._learner.engine.state.summary.n_cells < 16
    assert_moments(merged, np.vstack([X[:10], *[X] * 12]))


def test_the_first_model_keeps_its_ids():
    first, second = site(X[TRUTH > 0]), site(X[TRUTH < 2])
    merged = first.merge(second)
    assert merged.match(first) == {id: id for id in first.clusters}
    assert merged.events[: len(first.events)] == first.events


def test_match_gives_the_id_that_a_sites_samples_get():
    sites = [site(X[TRUTH > 0]), site(X[TRUTH < 2][:, ::-1], "cba")]
    merged = sites[0].merge(sites[1])
    for each, rows in zip(sites, (X[TRUTH > 0], X[TRUTH < 2]), strict=True):
        ids = merged.match(each)
        assert [ids[id] for id in labels_of(each, rows)] == labels_of(merged, rows).tolist()
    assert merged.match(EvolvingGaussianClusterer()) == {}
    with pytest.raises(ValueError, match="no feature in common"):
        merged.match(site(X[:9], "xyz"))


def test_features_are_matched_by_name():
    rows = X * [1, 10, 100]
    late = site(rows[600:601, [2]], "c")
    late.learn_many(Columns("bca", rows[601:, [1, 2, 0]]))
    merged = site(rows[:600, ::-1], "cba").merge(site(rows[600:, [1, 2, 0]], "bca"))
    assert merged.features == ("c", "b", "a")
    assert_moments(merged, rows[:, ::-1])
    assert same_partition(labels_of(site(rows[:600]).merge(late), rows), TRUTH)


def test_a_feature_that_a_site_lacks_is_missing_there():
    merged = site(X[:600, :2] + 100, "ab").merge(site(X[600:, 1:] + 100, "bc"))
    labels = labels_of(merged, X + 100)
    assert merged.features == ("a", "b", "c")
    assert same_partition(labels, TRUTH)
    for id, cluster in merged.clusters.items():
        np.testing.assert_allclose(cluster.mean, X[labels == id].mean(axis=0) + 100, atol=0.3)


def test_or_zero_there_with_absent_zero():
    merged = site(X[:600, :2], "ab", absent="zero").merge(site(X[600:, 1:], "bc", absent="zero"))
    assert_moments(merged, np.vstack([X[:600] * [1, 1, 0], X[600:] * [0, 1, 1]]))


def test_sites_with_no_feature_in_common_merge():
    merged = site(X[:600]).merge(site(X[600:] * 1000, "xyz"))
    assert (
        sum(cluster.weight for cluster in [*merged.clusters.values(), *filter(None, [merged.noise])]) == 1200
    )


def test_full_sites_merge_into_a_diagonal_model_past_64_features():
    rows = np.random.default_rng(0).normal(size=(100, 70)) * np.kron(np.eye(2), np.ones((50, 35)))
    first, second = (
        site(rows[:50, :35], range(35), absent="zero"),
        site(rows[50:, 35:], range(35, 70), absent="zero"),
    )
    merged = first.merge(second)
    assert {cluster.covariance.shape for cluster in merged.clusters.values()} == {(70,)}
    assert_moments(merged, rows)


def test_empty_models_add_nothing():
    empty = EvolvingGaussianClusterer(half_life=None)
    assert empty.merge(empty).predict_one({"a": 1}) == -1
    for merged in (empty.merge(site(X)), site(X).merge(empty), site(X).merge()):
        assert_moments(merged, X)


def test_stamped_sites_are_aged_to_the_latest():
    t = np.concatenate([np.arange(600), np.arange(600) + 250.0])
    merged = site(X[:600], t=t[:600], half_life=200).merge(site(X[600:], t=t[600:], half_life=200))
    assert_moments(merged, X, 2 ** ((t - t.max()) / 200))
    merged.learn_many(X[:1], t=1000)
    assert_moments(merged, np.vstack([X, X[:1]]), 2 ** ((np.append(t, 1000) - 1000) / 200))


def test_a_site_that_has_long_been_silent_adds_nothing():
    merged = site(X[:600], t=0, half_life=1).merge(site(X[600:], t=1e6, half_life=1))
    assert_moments(merged, X[600:])


def test_unstamped_sites_ran_side_by_side():
    merged = site(X[:800], half_life=200).merge(site(X[800:], half_life=200))
    merged.learn_many(X[:1])
    ages = np.concatenate([np.arange(800, 0, -1), np.arange(400, 0, -1), [0]])
    assert_moments(merged, np.vstack([X, X[:1]]), 2 ** (-ages / 200))


def test_clocks_need_not_agree_where_nothing_is_forgotten():
    merged = site(X[:400], t=1).merge(site(X[400:800], t=datetime(2020, 1, 1)))
    merged.learn_many(X[800:])
    assert_moments(merged, X)


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ({"half_life": 20}, "different half_life"),
        ({"absent": "zero"}, "different absent"),
        ({"measure": "egauss"}, "different measure"),
        ({"threshold": 1.0}, "different threshold"),
        ({"covariance": "diagonal"}, "full and with diagonal"),
        ({"t": 5}, "clocks differ"),
    ],
)
def test_what_cannot_be_reconciled_is_named(difference, message):
    with pytest.raises(ValueError, match=message):
        site(X[:5], half_life=10).merge(site(X[:5], **{"half_life": 10} | difference))


def test_a_merge_past_the_limit_on_features_is_refused():
    first, second = (site(np.ones((1, 700)), range(at, at + 700), max_cells=4096) for at in (0, 700))
    with pytest.raises(ValueError, match="1,400 features"):
        first.merge(second)


def test_a_feature_that_is_the_first_models_time_key_is_refused():
    with pytest.raises(ValueError, match="time_key"):
        site(X[:5], "abt", time_key="t").merge(site(X[:5], "abt"))


def test_only_like_models_merge_and_match():
    model, detector = EvolvingGaussianClusterer(), MultivariateGaussianAnomaly()
    for one, other in ((model, detector), (detector, model), (model, [model])):
        for call in (one.merge, one.match):
            with pytest.raises(TypeError, match=f"takes {type(one).__name__}"):
                call(other)
    with pytest.raises(ValueError, match="different density"):
        detector.merge(MultivariateGaussianAnomaly(density="single"))


@pytest.mark.parametrize("density", ["mixture", "single"])
def test_merged_detectors_know_what_only_one_has_seen(density):
    north, east = detector_on(X[TRUTH == 0], density), detector_on(X[TRUTH > 0], density)
    merged, x = north.merge(east), dict(enumerate(X[TRUTH == 1].mean(axis=0)))
    assert (north.is_anomaly(x), merged.is_anomaly(x), merged.is_anomaly({0: 500})) == (True, False, True)
    assert merged.match(east) == merged.clusterer.match(east.clusterer)


def test_a_merged_single_density_is_that_of_the_pooled_data():
    merged, x = detector_on(X[:500], "single").merge(detector_on(X[500:], "single")), {0: 1, 1: 15, 2: 30}
    assert merged.log_density_one(x) == pytest.approx(detector_on(X, "single").log_density_one(x))


@pytest.mark.parametrize("min_count", [1, 10, 50])
def test_an_export_has_no_small_cell_and_the_same_clusters(min_count, tmp_path):
    model = site(X, max_cells=256)
    before = knowledge(model)
    model.export(min_count).save(tmp_path / "shared.evo")
    with np.load(tmp_path / "shared.evo") as arrays:
        assert arrays["cell_weight"].min() >= min_count
    shared = load(tmp_path / "shared.evo")
    assert labels_of(shared).tolist() == labels_of(model).tolist()
    assert_moments(shared, X)
    assert knowledge(model) == before


@pytest.mark.parametrize("density", ["mixture", "single"])
def test_an_export_holds_no_value_of_a_lone_sample(density, tmp_path):
    detector = detector_on(X, density)
    detector.learn_many(X[:1] + 1234.5678)
    detector.learn_one(dicts(X, range(3))[0] | {"rare": 98.7654321})
    secrets = np.array([*X[0] + 1234.5678, 98.7654321])
    for model, is_exact in ((detector, True), (detector.export(), False)):
        model.save(tmp_path / "model.evo")
        with np.load(tmp_path / "model.evo") as arrays:
            values = np.concatenate([arrays[name].ravel() for name in arrays if name != "model.json"])
        assert np.isclose(values[:, None], secrets, rtol=1e-7).any(axis=0).tolist() == [is_exact] * 4


@pytest.mark.parametrize("min_count", [0, 2.5, None])
def test_min_count_is_checked(min_count, model):
    with pytest.raises((TypeError, ValueError), match="min_count"):
        model.export(min_count)


@pytest.mark.parametrize("rows", [np.empty((0, 3)), blobs(30)[0]])
def test_an_export_of_nothing_is_an_error(rows):
    with pytest.raises(ValueError, match="nothing to export"):
        clusterer_on(rows).export(50)


@pytest.mark.parametrize("copies", [1, 20])
def test_no_exported_cell_gives_away_the_space_that_its_rows_span(copies):
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(400, 20)), rng.normal(50, 1, (14, 20))])
    model = clusterer_on(np.vstack([rng.permutation(rows) for _ in range(copies)]), half_life=None)
    cells = state_of(model.export(10)).summary.in_use()
    assert cells.weight.sum() == pytest.approx(414 * copies)
    assert (np.linalg.matrix_rank(cells.scatter) == 20).all()


def test_an_export_of_skewed_features_holds_no_value_of_a_row():
    rows = np.random.default_rng(0).lognormal(5, 1, (2000, 2))
    exported = clusterer_on(rows, half_life=None).export()
    numbers = np.concatenate([np.ravel(value) for _, value in leaves(state_of(exported))])
    assert exported.skewed == (0, 1) and not np.isin(rows, numbers).any()
    assert_moments(exported, rows)


def test_ids_last_over_rounds_of_merging():
    rng, centres = np.random.default_rng(0), 15.0 * np.array([[0, 0], [0, 1], [1, 0], [1, 1], [2, 0], [2, 2]])
    sites, merged, labels = [EvolvingGaussianClusterer() for _ in range(3)], None, []
    for round in range(5):
        for index, site in enumerate(sites):
            seen = centres[index : index + 3 + (index == 2 and round >= 3)]
            site.learn_many(rng.normal(rng.choice(seen, 600)))
        first, *others = (sites[index].export() for index in rng.permutation(3))
        merged = first.merge(*others, previous=merged)
        labels.append(merged.predict_many(centres[:5]).tolist())
    assert labels == labels[:1] * 5 and len(set(labels[0])) == 5
    assert merged.predict_many(centres[5:])[0] not in labels[0] and merged.events[-1].kind == "birth"
