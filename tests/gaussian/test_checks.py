import numpy as np
import pytest

from evostream.gaussian import merge_moments, merge_overlapping, overlap_matrix

from . import naive

COUNTS, MEANS, COVARIANCES = range(3)


@pytest.mark.parametrize("function", [overlap_matrix, merge_overlapping])
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        (COUNTS, 1, "count is 1,"),
        (COUNTS, -3, "count is -3,"),
        (COUNTS, np.nan, "count holds NaN"),
        (COUNTS, np.inf, "count holds NaN or infinity"),
        (MEANS, [0, np.inf, 0], "mean holds NaN or infinity"),
        (COVARIANCES, [[1, 0, np.nan], [0, 1, 0], [0, 0, 1]], "covariance holds NaN"),
        (COVARIANCES, np.diag([1, np.inf, 1]), "covariance holds NaN or infinity"),
        (COVARIANCES, np.zeros((3, 3)), "not positive definite"),
        (COVARIANCES, np.diag([-1, -1, 1]), "not positive definite"),
        (COVARIANCES, [[1, 2, 2], [2, 1, 2], [2, 2, 1]], "not positive definite"),
        (COVARIANCES, [[1, 1, 0], [1, 1 + 2**-51, 0], [0, 0, 1]], "not positive definite"),
        (COVARIANCES, [[1, 0, 0], [0.5, 1, 0], [0, 0, 1]], "not symmetric"),
    ],
)
def test_the_gaussian_at_fault_is_named(device, function, part, value, message):
    gaussians = naive.random_gaussians(12, 3)
    gaussians[part][9] = value
    with pytest.raises(ValueError, match=f"^Gaussian 9: .*{message}"):
        function(*gaussians, device=device)


@pytest.mark.parametrize("variance", [0, -1, np.nan, np.inf])
@pytest.mark.parametrize("d", [3, 40])
def test_a_bad_diagonal_variance_is_named(device, variance, d):
    counts, means, variances = naive.random_gaussians(5, d, diagonal=True)
    variances[2, -1] = variance
    with pytest.raises(ValueError, match=r"^Gaussian 2: its covariance"):
        overlap_matrix(counts, means, variances, device=device)


@pytest.mark.parametrize("function", [overlap_matrix, merge_overlapping, merge_moments])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5, [[0]], [[1]]), r"counts must have shape \(c,\)"),
        (([5, 5], [0, 1], [1, 1]), r"means must have shape \(2, d\)"),
        (([5, 5], [[0]], [[1]]), r"means must have shape \(2, d\)"),
        (([5], [[]], [[]]), r"means must have shape \(1, d\)"),
        (([5], [[0, 0]], np.ones((1, 2, 3))), r"covariances must have shape \(1, 2, 2\), or \(1, 2\)"),
        (([5, 5], [[0, 0], [0]], [[1, 1]] * 2), r"Gaussian 1: its entry in means has shape \(1,\)"),
        (([5, 5], [[0, 0]] * 2, [np.eye(2), np.eye(3)]), r"Gaussian 1: its entry in covariances has shape"),
        (([5, "many"], [[0]] * 2, [[1]] * 2), "Gaussian 1: its entry in counts is not"),
        (([5], np.array([[1j]]), [[1]]), "means must be real"),
    ],
)
def test_wrong_shapes_and_types(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "euclid"}, "measure must be one of 'overlap', .* not 'euclid'"),
        ({"measure": "wasserstein"}, "give it a threshold"),
        ({"threshold": np.nan}, "threshold must be a number"),
        ({"threshold": "overlap"}, "threshold must be a number"),
        ({"guard": "no"}, "guard must be True or False"),
        ({"device": "cuda"}, "device must be 'auto', 'cpu' or 'gpu'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        merge_overlapping(*naive.random_gaussians(2, 2), **options)
