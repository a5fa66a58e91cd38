"""The clusters that the default settings find in streams that stand still."""

import numpy as np
import pytest
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from tests.models.support import blobs, clusterer_on


def agreement(model, rows, truth):
    return adjusted_rand_score(truth[truth >= 0], model.predict_many(rows)[truth >= 0])


def on_a_grid(k, each, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=k * each)
    return 10.0 * np.column_stack(np.divmod(truth, int(k**0.5))) + rng.normal(size=(k * each, 2)), truth


@pytest.mark.parametrize("n", [100, 500, 5000])
@pytest.mark.parametrize("d", [1, 2, 3, 8, 20, 32, 40])
def test_one_blob_is_one_cluster(d, n):
    assert len(clusterer_on(np.random.default_rng(d).normal(size=(n, d))).clusters) == 1


@pytest.mark.parametrize("draw", ["uniform", "exponential", "lognormal", "laplace"])
def test_a_lump_that_is_not_gaussian_is_one_cluster(draw):
    assert len(clusterer_on(getattr(np.random.default_rng(0), draw)(size=(5000, 2))).clusters) == 1


@pytest.mark.parametrize(("make", "arguments"), [(make_moons, {}), (make_circles, {"factor": 0.4})])
def test_curved_shapes(make, arguments):
    rows, truth = make(3000, noise=0.05, random_state=0, **arguments)
    assert agreement(clusterer_on(rows), rows, truth) > 0.98


@pytest.mark.parametrize(("k", "max_cells"), [(50, 256), (500, 2048)])
def test_many_clusters(k, max_cells):
    rows, truth = on_a_grid(k, 120)
    model = clusterer_on(rows, max_cells=max_cells)
    assert len(model.clusters) == pytest.approx(k, rel=0.02)
    assert agreement(model, rows, truth) > 0.97


@pytest.mark.parametrize(("d", "k", "gap"), [(2, 5, 10), (20, 2, 10), (32, 3, 20)])
def test_one_feature_among_many_is_enough_to_part_clusters(d, k, gap):
    rng = np.random.default_rng(0)
    truth = rng.integers(k, size=4000)
    rows = rng.normal(size=(4000, d)) + gap * np.outer(truth, np.eye(d)[0])
    assert agreement(clusterer_on(rows), rows, truth) > 0.95


def test_peaked_clusters_are_not_linked_by_their_skirts():
    found = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        truth = rng.integers(9, size=4000)
        rows = rng.normal(size=(4000, 2)) * np.where(rng.random((4000, 1)) < 0.35, 0.3, 1)
        found.append(len(clusterer_on(rows + 3 * np.column_stack(np.divmod(truth, 3))).clusters))
    assert np.mean(found) > 7.5


@pytest.mark.parametrize("d", [2, 8])
def test_a_cluster_of_one_percent_is_found(d):
    rng = np.random.default_rng(d)
    truth = (rng.random(10_000) < 0.01).astype(int)
    rows = rng.normal(size=(10_000, d)) + 12 * np.outer(truth, np.eye(d)[0])
    assert agreement(clusterer_on(rows), rows, truth) == 1


@pytest.mark.parametrize("share", [0.1, 0.3])
@pytest.mark.parametrize("d", [2, 3, 8])
def test_uniform_noise_neither_makes_clusters_nor_bridges_them(d, share):
    rows, truth = blobs(8000, d, k=4)
    rng = np.random.default_rng(1)
    truth[rng.random(len(rows)) < share] = -1
    rows[truth < 0] = rng.uniform(-10, 70, rows[truth < 0].shape)
    model = clusterer_on(rows)
    assert len(model.clusters) == 4
    assert agreement(model, rows, truth) > 0.99


def test_a_sorted_stream_gives_the_clusters_of_a_shuffled_one():
    rows, truth = on_a_grid(12, 400)
    assert agreement(clusterer_on(rows[truth.argsort()], half_life=None), rows, truth) > 0.99


@pytest.mark.parametrize("d", [2, 8])
@pytest.mark.parametrize(
    "stream",
    [
        pytest.param(lambda rows: (rows.repeat(20, axis=0), None), id="each reading held"),
        pytest.param(lambda rows: (np.tile(rows, (20, 1)), None), id="twenty epochs"),
        pytest.param(lambda rows: (rows, np.random.default_rng(0).integers(1, 50, len(rows))), id="counts"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_repeats_do_not_shatter_the_clusters(seed, stream, d):
    rows, truth = blobs(150, d, seed=seed)
    assert agreement(clusterer_on(*stream(rows)), rows, truth) == 1


@pytest.mark.parametrize("values", [[[0, 0], [10, 10]], [[0, 0.3], [5.1, 9], [11, 1]], np.eye(3)])
def test_a_few_values_that_recur_are_the_clusters(values):
    truth = np.random.default_rng(0).integers(len(values), size=600)
    rows = np.array(values, float)[truth]
    assert agreement(clusterer_on(rows), rows, truth) == 1


@pytest.mark.parametrize("wanted", [1, 2, 6, 9])
def test_n_clusters_is_met(wanted):
    assert len(clusterer_on(on_a_grid(6, 300)[0], n_clusters=wanted).clusters) == wanted


def test_a_merge_keeps_the_ids_of_a_small_first_site():
    rows, truth = blobs(9000, k=4)
    first = clusterer_on(rows[:120], half_life=None)
    merged = first.merge(*(clusterer_on(part, half_life=None) for part in np.split(rows[1000:], 4)))
    assert merged.predict_many(rows).tolist() == first.predict_many(rows).tolist()
    assert agreement(merged, rows, truth) == 1


def test_a_grid_of_touching_clusters_is_not_chained():
    rng = np.random.default_rng(0)
    truth = rng.integers(49, size=10_000)
    rows = 4.0 * np.column_stack(np.divmod(truth, 7)) + rng.normal(size=(10_000, 2))
    assert agreement(clusterer_on(rows), rows, truth) > 0.75


def test_a_long_stream_does_not_make_every_ripple_a_valley():
    assert len(clusterer_on(np.random.default_rng(0).uniform(size=(200_000, 2))).clusters) == 1


def test_a_shell_around_a_core_is_no_background():
    rng = np.random.default_rng(0)
    truth, rows = rng.integers(2, size=2000), rng.normal(size=(2000, 3))
    rows[truth == 1] *= (
        rng.normal(15, 0.5, (truth.sum(), 1)) / np.linalg.norm(rows[truth == 1], axis=1)[:, None]
    )
    assert agreement(clusterer_on(rows), rows, truth) > 0.99


def test_constant_features_do_not_cut_a_shape():
    rows, truth = make_moons(3000, noise=0.05, random_state=0)
    rows = np.column_stack([rows, np.ones((3000, 10))])
    assert agreement(clusterer_on(rows), rows, truth) > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_clusters_that_differ_in_one_feature_of_twenty(seed):
    rng = np.random.default_rng(seed)
    rows, labels = rng.normal(size=(4000, 20)), rng.integers(5, size=4000)
    rows[:, 7] += 10 * labels
    assert adjusted_rand_score(labels, clusterer_on(rows).predict_many(rows)) > 0.95


@pytest.mark.parametrize("n", [100, 300, 3000])
def test_a_table_that_is_learned_twenty_times_keeps_its_clusters(n):
    rng, rows = np.random.default_rng(n), blobs(n, 2)[0]
    assert len(clusterer_on(np.vstack([rng.permutation(rows) for _ in range(20)])).clusters) == 3


@pytest.mark.parametrize("seed", range(3))
def test_popular_rows_make_no_clusters_of_their_own(seed):
    rng, rows, popularity = np.random.default_rng(seed), blobs(3000, 2, seed=seed)[0], 1 / np.arange(1, 3001)
    assert len(clusterer_on(rng.choice(rows, 10_000, p=popularity / popularity.sum())).clusters) == 3


@pytest.mark.parametrize("n", [500, 5000])
def test_one_uniform_feature_is_one_cluster(n):
    counts = [len(clusterer_on(np.random.default_rng(seed).random((n, 1))).clusters) for seed in range(12)]
    assert counts == [1] * 12


@pytest.mark.parametrize("seed", range(4))
def test_bells_along_one_feature_are_told_apart(seed):
    rng = np.random.default_rng(seed)
    assert len(clusterer_on(rng.normal(4 * rng.integers(3, size=(5000, 1)))).clusters) == 3


@pytest.mark.parametrize("share", [0.5, 0.7])
def test_a_feature_that_is_mostly_missing_makes_no_clusters(share):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(6000, 2))
    rows[rng.random(6000) < share, 1] = np.nan
    assert len(clusterer_on(rows).clusters) == 1
