"""Clusters that move, come and go, and the ids and events that tell of it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.adaptation.identity import succeed
from tests.estimators.support import assert_moments, blobs, clusterer_on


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


def test_a_birth_and_a_removal():
    model = clusterer_on(around([[0, 0], [20, 0]], 3000))
    staying, leaving = model.predict_many([[0, 0], [20, 0]]).tolist()
    model.learn_many(around([[0, 0], [0, 20]], 5000, seed=1))
    newcomer = model.predict_one({0: 0, 1: 20})
    birth, removal = events_after(model, 3000)
    assert (birth.kind, birth.before, birth.after) == ("birth", (), (newcomer,))
    assert birth.sample < 3200
    assert (removal.kind, removal.before, removal.after) == ("removal", (leaving,), ())
    assert set(model.clusters) == {staying, newcomer}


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
