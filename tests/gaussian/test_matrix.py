import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from evostream.gaussian import overlap_matrix
from evostream.gaussian.measures import MEASURES

from . import naive

quick = settings(max_examples=30, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])
def test_every_measure_matches_the_oracle(device, measure, diagonal):
    gaussians = naive.random_gaussians(19, 3, diagonal=diagonal)
    found = overlap_matrix(*gaussians, measure=measure, device=device)
    assert type(found) is np.ndarray
    assert_allclose(found, naive.matrix(measure, *gaussians), rtol=1e-10, atol=1e-10)
    assert_array_equal(found, found.T)


@pytest.mark.parametrize("d", [*range(1, 14), 33, 100, 300])
def test_the_cpu_kernel_at_every_remainder_of_its_blocks(d):
    gaussians = naive.random_gaussians(11 if d < 100 else 3, d)
    assert_allclose(overlap_matrix(*gaussians, device="cpu"), naive.matrix("overlap", *gaussians), atol=1e-10)


@pytest.mark.parametrize("d", [40, 2501])
def test_many_diagonal_features(device, d):
    gaussians = naive.random_gaussians(9, d, diagonal=True)
    assert_allclose(overlap_matrix(*gaussians, device=device), naive.matrix("overlap", *gaussians), atol=1e-9)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
@pytest.mark.parametrize("diagonal", [False, True], ids=["full", "diagonal"])
def test_determinants_far_outside_the_range_of_a_double(device, scale, diagonal):
    counts, means, covariances = naive.random_gaussians(4, 30, diagonal=diagonal)
    found = overlap_matrix(counts, means * scale, covariances * scale**2, device=device)
    assert_allclose(found, naive.matrix("overlap", counts, means, covariances), atol=1e-9)


def test_volumes_whose_ratio_is_outside_the_range_of_a_double(device):
    counts, means, covariances = naive.random_gaussians(2, 30)
    covariances[0] *= 1e-40
    found = overlap_matrix(counts, means, covariances, device=device)
    assert_allclose(found, naive.matrix("overlap", counts, means, covariances), atol=1e-9)


@pytest.mark.parametrize("d", [3, 4])
def test_counts_that_differ_by_many_orders(device, d):
    _, means, covariances = naive.random_gaussians(4, d)
    counts = np.array([1 + 2.0**-30, 1e15, 1 + 2.0**-30, 50])
    found = overlap_matrix(counts, means, covariances, device=device)
    assert_allclose(found[1], naive.matrix("overlap", counts, means, covariances)[1], atol=1e-9)


def test_a_huge_gap_does_not_drown_the_covariances(device):
    found = overlap_matrix([10, 10], [[0, 0, 0], [1e12, 1e12, 1e12]], [np.eye(3)] * 2, device=device)
    assert found[0, 1] == pytest.approx(3 * np.log(18 / 19) + np.log1p(5 / 18 * 3e24), abs=1e-12)


def test_egauss_overflows_to_infinity_without_a_warning(recwarn):
    found = overlap_matrix([9, 9], [np.zeros(400), np.full(400, 99.0)], np.ones((2, 400)), measure="egauss")
    assert found[0, 1] == np.inf
    assert not recwarn


@quick
@given(
    st.integers(1, 20), st.integers(1, 9), st.integers(0, 99), st.sampled_from(["overlap", "bhattacharyya"])
)
def test_units_origin_axes_and_order_do_not_matter(c, d, seed, measure):
    counts, means, covariances = naive.random_gaussians(c, d, seed=seed)
    rng = np.random.default_rng(seed)
    change = 10 ** rng.uniform(-6, 6, (d, 1)) * np.linalg.qr(rng.normal(size=(d, d)))[0]
    order = rng.permutation(c)
    moved = counts[order], (means[order] + 1e3) @ change.T, change @ covariances[order] @ change.T
    expected = overlap_matrix(counts, means, covariances, measure)[np.ix_(order, order)]
    assert_allclose(overlap_matrix(*moved, measure), expected, atol=1e-9)


def test_any_array_like_will_do():
    counts, means, covariances = naive.random_gaussians(5, 3)
    counts, covariances = counts.astype(int) + 1, covariances.astype(np.float32)
    expected = naive.matrix("overlap", counts, means, covariances.astype(float))
    frozen = np.asfortranarray(means)
    frozen.flags.writeable = False
    assert_allclose(overlap_matrix(counts.tolist(), frozen, covariances), expected, atol=1e-10)


@pytest.mark.parametrize("measure", MEASURES)
def test_no_gaussians(measure):
    assert overlap_matrix([], np.empty((0, 2)), np.empty((0, 2, 2)), measure).shape == (0, 0)
