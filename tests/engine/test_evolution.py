"""Clusters that move, come and go, and the ids and events that tell of it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.signal import lfilter

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.cluster.identity import succeed
from tests.models.support import assert_moments, blobs, clusterer_on, same_partition, total_moments


def around(centres, n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.choice(np.array(centres, float), n))


def events_after(model, sample):
    return [event for event in model.events if event.sample > sample]


def test_a_stationary_stream_is_never_forgotten_and_its_labels_hold():
    rows = blobs(60_000, k=5)[0]
    model = clusterer_on(rows)
    assert_moments(model, rows)
    assert events_after(model, 500) == []


@pytest.mark.parametrize("speed", [0.001, 0.01])
def test_moving_clusters_keep_their_ids_and_are_followed(speed):
    rng, n = np.random.default_rng(0), 12_000
    truth = rng.integers(3, size=n)
    centres = np.column_stack([speed * np.arange(n), 10.0 * truth])
    detector = MultivariateGaussianAnomaly()
    answers = detector.process_many(rng.normal(centres))
    for cluster in range(3):
        labels = answers.cluster[2000:][truth[2000:] == cluster]
        label = np.bincount(labels).argmax()
        assert (labels == label).mean() > 0.99
        np.testing.assert_allclose(
            detector.clusterer.clusters[label].mean, [speed * n, 10 * cluster], atol=0.7
        )
    assert answers.anomaly.mean() < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_a_cluster_that_circles_a_resting_one_keeps_its_samples(seed):
    rng, n = np.random.default_rng(seed), 24_000
    circles, angles = rng.random(n) < 0.4, np.arange(n) / 4000
    orbit = 6 * np.column_stack([np.cos(angles), np.sin(angles)])
    rows = np.where(circles[:, None], rng.normal(orbit), rng.normal(0, 2.5, (n, 2)))
    labels = MultivariateGaussianAnomaly().process_many(rows).cluster[-8000:]
    is_found = labels == np.bincount(labels[circles[-8000:]]).argmax()
    assert (is_found == circles[-8000:]).mean() > 0.93


@pytest.mark.parametrize("d", [2, 8])
def test_followed_clusters_that_come_to_one_place_become_one(d):
    rng, half_gaps = np.random.default_rng(0), np.append(np.linspace(6, 0, 6000), np.zeros(6000))
    rows = rng.normal(np.outer(rng.choice([-1, 1], len(half_gaps)) * half_gaps, np.eye(d)[0]))
    model = clusterer_on(rows[:4000])
    assert len(model.clusters) == 2
    model.learn_many(rows[4000:])
    assert len(model.clusters) == 1


def test_a_birth_and_a_dormancy():
    model = clusterer_on(around([[0, 0], [20, 0]], 3000))
    staying, leaving = model.predict_many([[0, 0], [20, 0]]).tolist()
    model.learn_many(around([[0, 0], [0, 20]], 5000, seed=1))
    newcomer = model.predict_one({0: 0, 1: 20})
    birth, dormancy = events_after(model, 3000)
    assert (birth.kind, birth.before, birth.after) == ("birth", (), (newcomer,))
    assert birth.sample < 3200
    assert (dormancy.kind, dormancy.before, dormancy.after) == ("dormancy", (leaving,), ())
    assert (set(model.clusters), set(model.dormant)) == ({staying, leaving, newcomer}, {leaving})


def test_a_cluster_splits_and_merges_again():
    rng, model = np.random.default_rng(0), EvolvingGaussianClusterer(half_life=500)
    model.learn_many(rng.normal(size=(2000, 2)))
    (whole,) = model.clusters
    for half_gaps, kind, count in (
        (np.linspace(0, 5, 6000), "split", 2),
        (np.linspace(5, 0, 6000), "merge", 1),
    ):
        start, half_gaps = model.n_samples, np.append(half_gaps, np.full(4000, half_gaps[-1]))
        model.learn_many(rng.normal(np.outer(rng.choice([-1, 1], len(half_gaps)) * half_gaps, [1, 0])))
        assert len(model.clusters) == count
        assert any(event.kind == kind and whole in event.before for event in events_after(model, start))


@given(arrays(float, st.tuples(st.integers(1, 6), st.integers(2, 6)), elements=st.integers(0, 4)))
def test_events_account_for_every_id(shared):
    old = list(range(len(shared) - 1))
    succession = succeed(shared, old, next_id=10, sample=0)
    alive = set(old)
    for event in succession.events:
        assert set(event.before) <= alive
        assert all(id >= 10 for id in set(event.after) - alive)
        alive = alive - set(event.before) | set(event.after)
    assert sorted(alive) == sorted(succession.ids)


@pytest.mark.parametrize("missing", [0, 0.03])
@pytest.mark.parametrize("speed", [0, 0.0005])
def test_spikes_stay_out_of_the_clusters(speed, missing):
    rng, (rows, _) = np.random.default_rng(0), blobs(60_000, 6)
    rows[:, 0] += speed * np.arange(len(rows))
    spiked = np.flatnonzero(rng.random(len(rows)) < 0.001)
    sizes = rng.choice([-1, 1], len(spiked)) * 10 ** rng.uniform(3, 9, len(spiked))
    rows[spiked, rng.integers(6, size=len(spiked))] = sizes
    rows[rng.random(rows.shape) < missing] = np.nan
    model = clusterer_on(rows[:5000])
    for batch in np.split(rows[5000:], 55):
        model.learn_many(batch)
        assert len(model.clusters) == 3
        assert max(cluster.covariance.diagonal().max() for cluster in model.clusters.values()) < 5


def test_a_cluster_that_stops_is_dormant_and_returns_under_its_id():
    detector = MultivariateGaussianAnomaly()
    model = detector.clusterer
    detector.learn_many(around([[0, 0], [20, 0]], 6000))
    staying, leaving = model.predict_many([[0, 0], [20, 0]]).tolist()
    before = model.clusters[leaving]
    detector.learn_many(around([[0, 0]], 20_000, seed=1))
    assert (set(model.clusters), list(model.dormant)) == ({staying, leaving}, [leaving])
    assert model.predict_one({0: 20, 1: 0}) == leaving and leaving in model.centers
    assert model.clusters[leaving].weight == before.weight
    answers = detector.process_many(around([[0, 0], [20, 0]], 1000, seed=2))
    assert answers.anomaly.mean() < 0.01
    assert [event[::3] for event in events_after(model, 6000)] == [("dormancy", ()), ("return", (leaving,))]
    assert events_after(model, 6000)[1].sample < 26_100
    assert (set(model.clusters), model.dormant) == ({staying, leaving}, {})


def test_a_table_sorted_by_class_needs_no_setting():
    rows, truth = blobs(18_000, d=6, k=6)
    assert same_partition(clusterer_on(rows[truth.argsort()]).predict_many(rows), truth)


def test_dormant_clusters_take_bounded_memory():
    rng = np.random.default_rng(0)
    places = 40 * np.column_stack(np.divmod(rng.permutation(25), 5))
    model = clusterer_on(rng.normal(places.repeat(2500, axis=0)), max_cells=32)
    assert 4 <= len(model.dormant) <= 8
    assert np.allclose(model.clusters[model.predict_many(places[-1:])[0]].mean, places[-1], atol=0.5)


def test_a_daily_cycle_is_no_drift():
    hour = 2 * np.pi * np.arange(30 * 288) / 288
    rows = np.column_stack(
        [np.sin(hour), np.cos(hour), np.random.default_rng(0).normal(50 - 40 * np.cos(hour), 2)]
    )
    detector = MultivariateGaussianAnomaly()
    assert detector.process_many(rows).anomaly[1000:].mean() < 0.003
    assert total_moments(detector)[0] > 0.99 * len(rows)
    assert not detector.is_anomaly({0: 0, 1: -1, 2: 90}) and detector.is_anomaly({0: 0, 1: -1, 2: 10})


@pytest.mark.parametrize("hosts", [1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_no_cluster_lies_where_no_row_has(seed, hosts):
    rng = np.random.default_rng(seed)
    loads = lfilter([0.1], [1, -0.995], rng.normal(size=(12_000 // hosts, hosts, 5)), axis=0)
    rows, model = (
        np.maximum(loads + rng.normal(0, 0.02, loads.shape), 0).reshape(-1, 5),
        EvolvingGaussianClusterer(),
    )
    for batch in np.split(rows, 24):
        model.learn_many(batch)
        means = np.array([cluster.mean for cluster in model.clusters.values()])
        assert (means > -0.02 * rows.max()).all() and (means <= rows.max(axis=0)).all()


@pytest.mark.parametrize("value", [1e12, 3.4e38, -1e100])
@pytest.mark.parametrize("d", [2, 4, 70])
def test_one_wild_value_does_no_lasting_harm(d, value):
    rows, truth = blobs(9000 if d < 10 else 2500, d, k=2)
    rows[1000, 0] = value
    detector = MultivariateGaussianAnomaly()
    detector.learn_many(rows)
    assert same_partition(detector.clusterer.predict_many(rows[1001:]), truth[1001:])
    assert max(np.abs(cluster.mean).max() for cluster in detector.clusterer.clusters.values()) < 21
    assert detector.is_anomaly(dict(enumerate(rows[0])) | {0: -12 if d < 10 else -200})


def test_clusters_that_pass_close_by_keep_their_ids():
    rng, n = np.random.default_rng(0), 20_000
    truth = rng.integers(2, size=n)
    rows = rng.normal(np.column_stack([truth * np.linspace(-15, 15, n), truth * 3.3]))
    labels = MultivariateGaussianAnomaly().process_many(rows).cluster
    assert same_partition(np.r_[labels[1000:2000], labels[-1000:]], np.r_[truth[1000:2000], truth[-1000:]])


@pytest.mark.parametrize("seed", range(4, 8))
def test_a_cluster_that_divides_at_the_edge_of_the_stream_leaves_no_sliver(seed):
    rng, n = np.random.default_rng(seed), 32_000
    truth, way = rng.integers(4, size=n), np.clip((np.arange(n) - 16_000) / 6000, 0, 1)
    centres = np.array([[0, 0], [10, 14], [20, 2], [20, 2.0]])[truth]
    centres[:, 1] += np.array([0, 0, -5, 6])[truth] * way
    assert len(clusterer_on(centres + rng.normal(size=(n, 2))).clusters) == 4
