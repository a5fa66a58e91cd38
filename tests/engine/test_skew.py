"""Skewed features are read on a logarithmic scale, and users see none of it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from tests.models.support import assert_moments, clusterer_on, detector_on, knowledge, state_of

SKEWED = {
    "money": lambda rng, n: rng.lognormal(5, 1, n),
    "to the left": lambda rng, n: 100 - rng.lognormal(0, 1, n),
    "below zero": lambda rng, n: rng.lognormal(5, 1, n) - 1000,
    "many zeros": lambda rng, n: rng.lognormal(5, 1.2, n) * (rng.random(n) < 0.4),
    "refunds": lambda rng, n: rng.lognormal(4, 1.5, n) * rng.choice([1, -1], n, p=[0.8, 0.2]),
    "counts": lambda rng, n: rng.lognormal(2, 1, n).round(),
    "gaps": lambda rng, n: np.where(rng.random(n) < 0.7, np.nan, rng.lognormal(5, 1, n)),
    "late": lambda rng, n: np.append(rng.normal(20, 1, n // 4), rng.lognormal(4, 1.2, n - n // 4)),
}
PLAIN = {
    "bell": lambda rng, n: rng.normal(size=n),
    "heavy bell": lambda rng, n: rng.standard_t(4, n),
    "uniform": lambda rng, n: rng.random(n),
    "spikes": lambda rng, n: rng.normal(size=n) + rng.lognormal(5, 2, n) * (rng.random(n) < 0.01),
    "far small cluster": lambda rng, n: rng.normal(size=n) + 100 * (rng.random(n) < 0.05),
    "unequal clusters": lambda rng, n: rng.normal(size=n) + 10 * rng.choice(3, n, p=[0.6, 0.3, 0.1]),
    "flag": lambda rng, n: 1.0 * (rng.random(n) < 0.05),
}


def customers(seed, n=6000):
    rng = np.random.default_rng(seed)
    segment = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    usual = np.array([[20, 3, 10, 50], [200, 30, 100, 500], [3000, 200, 900, 9000]])
    return usual[segment] * rng.lognormal(0, 0.8, (n, 4)), segment


@pytest.mark.parametrize("kind", SKEWED | PLAIN)
def test_only_skew_changes_the_scale(kind):
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.normal(size=10_000), (SKEWED | PLAIN)[kind](rng, 10_000)])
    assert clusterer_on(rows).skewed == ((1,) if kind in SKEWED else ())
    assert clusterer_on(rows, skew=None).skewed == ()


@pytest.mark.parametrize("seed", range(3))
def test_segments_in_money_and_counts(seed):
    rows, segment = customers(seed)
    model = clusterer_on(rows)
    labels = model.predict_many(rows)
    assert adjusted_rand_score(segment, labels) > 0.95
    for label, cluster in model.clusters.items():
        own = rows[labels == label]
        np.testing.assert_allclose(cluster.mean, own.mean(axis=0), rtol=0.1)
        expected = np.percentile(own, [10, 50, 90], axis=0)
        np.testing.assert_allclose([cluster.low, cluster.usual, cluster.high], expected, rtol=0.25)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["full", "diagonal"]), st.sampled_from([3, 70]))
def test_moments_stay_exact_in_the_users_units(seed, form, d):
    rng = np.random.default_rng(seed)
    rows, weights = rng.lognormal(0, 1.2, (700, d)), rng.uniform(0.5, 2, 700)
    rows[:300, 0] = rng.normal(1, 0.1, 300)
    model = clusterer_on(rows, weights, half_life=None, covariance=form if d < 64 else "auto", max_cells=32)
    assert model.skewed
    assert_moments(model, rows, weights)


def test_units_and_offsets_change_nothing():
    rows = customers(0, 2000)[0]
    moved = rows * [1e-3, 7, 1e5, 0.3] + [5, -1e4, 0, 77]
    first, second = (MultivariateGaussianAnomaly().process_many(each) for each in (rows, moved))
    assert (first.cluster == second.cluster).all()
    np.testing.assert_allclose(first.score, second.score, atol=1e-3)


def test_the_density_is_one_in_the_users_units():
    detector = detector_on(np.random.default_rng(0).lognormal(3, 1, (3000, 1)))
    points = np.geomspace(1e-2, 1e4, 3000)
    density = np.exp([detector.log_density_one({0: x}) for x in points])
    assert detector.skewed and np.trapezoid(density, points) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("density", ["single", "independent"])
def test_the_plain_densities_are_those_of_the_raw_rows(density):
    rows = customers(0, 1500)[0]
    curved, plain = (detector_on(rows, density, skew=skew) for skew in ("auto", None))
    assert curved.skewed
    np.testing.assert_allclose(curved.score_many(rows), plain.score_many(rows), rtol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_a_tiny_amount_is_odd_and_so_is_a_huge_one(seed):
    detector = detector_on(np.random.default_rng(seed).lognormal([6, 1], 0.7, (10_000, 2)))
    assert [detector.is_anomaly({0: x, 1: 3.0}) for x in (2.0, 2000.0, 80_000.0)] == [True, False, True]
    assert detector.usual_one({0: 2.0, 1: 3.0})[0][0] == pytest.approx(515, rel=0.7)


@pytest.mark.parametrize("first", ["auto", None])
def test_sites_that_chose_different_scales_merge(first):
    rows, segment = customers(1)
    parts = rows[:3000], rows[3000:][segment[3000:] == 0], rows[3000:][segment[3000:] > 0]
    sites = [
        clusterer_on(part, half_life=None, skew=skew)
        for part, skew in zip(parts, (first, None, "auto"), strict=True)
    ]
    merged = sites[0].merge(*sites[1:])
    assert bool(merged.skewed) == (first == "auto")
    assert_moments(merged, rows)
    if first:
        assert adjusted_rand_score(segment, merged.predict_many(rows)) > 0.9


def test_a_skewed_model_is_saved_and_goes_on_exactly(tmp_path):
    rows = customers(2, 2000)[0]
    (model := clusterer_on(rows[:700])).save(tmp_path / "model.evo")
    again = load(tmp_path / "model.evo")
    for each in (model, again):
        each.learn_many(rows[700:])
    assert again.skewed and knowledge(again) == knowledge(model)


def test_a_moving_skewed_cluster_is_shown_where_it_is_now():
    level = np.linspace(3, 7, 8000)[:, None]
    model = clusterer_on(np.exp(np.random.default_rng(0).normal(level, 0.3, (8000, 2))))
    (cluster,) = model.clusters.values()
    assert model.skewed
    np.testing.assert_allclose(cluster.mean, np.exp(7), rtol=0.25)


def test_each_feature_has_an_even_sample_of_its_values():
    rows = np.arange(20_000.0)[:, None] * [1, 1]
    rows[np.random.default_rng(0).random(20_000) < 0.9, 1] = np.nan
    sample = state_of(clusterer_on(rows, half_life=None)).marginals.sample
    np.testing.assert_allclose(
        np.percentile(sample, [25, 50, 75], axis=0).T, [[5e3, 1e4, 15e3]] * 2, atol=1800
    )


def test_skew_must_be_auto_or_none():
    with pytest.raises(ValueError, match="skew must be 'auto' or None"):
        EvolvingGaussianClusterer(skew="log")
