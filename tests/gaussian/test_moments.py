import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evostream.gaussian import merge_moments
from evostream.gaussian.pooling import pool

from . import naive


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(1, 6), min_size=2, max_size=7), st.integers(1, 5), st.booleans())
def test_merging_parts_gives_the_moments_of_all_their_samples(sizes, d, diagonal):
    samples = np.random.default_rng(sizes).normal(size=(sum(sizes), d))
    parts = np.split(samples, np.cumsum(sizes)[:-1])

    def covariance(rows):
        whole = np.cov(rows.T).reshape(d, d) if len(rows) > 1 else np.full((d, d), np.nan)
        return whole.diagonal() if diagonal else whole

    merged = merge_moments(sizes, [part.mean(axis=0) for part in parts], [covariance(part) for part in parts])
    assert merged.count == len(samples)
    assert_allclose(merged.mean, samples.mean(axis=0), atol=1e-13)
    assert_allclose(merged.covariance, covariance(samples), atol=1e-13)


def test_no_digits_are_lost_far_from_the_origin():
    counts, means, covariances = naive.random_gaussians(9, 3)
    merged = merge_moments(counts, means + 1e12, covariances)
    assert_allclose(merged.covariance, naive.merge(counts, means + 1e12, covariances)[2], rtol=1e-12)
    assert_array_equal(merged.covariance, merged.covariance.T)


def test_a_single_sample_has_no_spread():
    count, mean, covariance = merge_moments([1], [[3, 4]], [np.eye(2)])
    assert (count, mean.tolist(), covariance.tolist()) == (1, [3, 4], [[0, 0], [0, 0]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], np.empty((0, 1)), np.empty((0, 1))), "no Gaussians"),
        (([2, 0.5], [[0], [0]], [[1], [1]]), "Gaussian 1: its count is 0.5"),
        (([2, 2], [[0], [np.nan]], [[1], [1]]), "Gaussian 1: its mean"),
        (([2, 2], [[0], [0]], [[1], [-1]]), "Gaussian 1: .*negative variance"),
    ],
)
def test_what_cannot_be_merged(arguments, message):
    with pytest.raises(ValueError, match=message):
        merge_moments(*arguments)


@pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])
def test_pool_merges_each_group_and_zeroes_the_empty(diagonal):
    weights, means, covariances = naive.random_gaussians(9, 5, diagonal=diagonal)
    scatters = (covariances.T * (weights - 1)).T
    groups = np.array([4, 2, 0, -1, 2, 2, 0, 3, 0])
    weights[:2], scatters[:2] = 0, 0
    pooled = pool(weights, means, scatters.reshape(9, -1, 5), groups, 5)
    for group in range(5):
        members = (groups == group) & (weights > 0)
        if members.any():
            weight, mean, covariance = naive.merge(weights[members], means[members], covariances[members])
            expected = weight, mean, covariance * (weight - 1)
        else:
            expected = 0, 0, 0
        for found, wanted in zip(pooled, expected, strict=True):
            assert_allclose(found[group].squeeze(), wanted, rtol=1e-11)
