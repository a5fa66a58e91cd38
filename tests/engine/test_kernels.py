"""Each compiled kernel of the engine against plain NumPy."""

import copy
import functools

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import multivariate_normal

from evostream.anomaly import reach, scoring
from evostream.cluster import fitting
from evostream.cluster.tracks import MOVING
from evostream.core import compression, neighbours, segments
from evostream.core.metric import WIDE
from evostream.gaussian import inverting, matrices
from tests.engine import naive
from tests.models.support import blobs, clusterer_on, detector_on, state_of

SEEDS, WIDTHS, FORMS = st.integers(0, 10**6), st.integers(1, 9), st.sampled_from(["full", "diagonal"])
quickly = settings(max_examples=25)


@functools.cache
def called(subroutine):
    """A subroutine has no entry of its own for Python."""
    return numba.njit(lambda first, second, third: subroutine(first, second, third))


def queries(rows, rng):
    """Samples near and far, some with gaps."""
    found = rows[:12] + rng.normal(size=rows[:12].shape) * rng.choice([0.5, 3, 30], (12, 1))
    found[6:, 1:][rng.random(found[6:, 1:].shape) < 0.4] = np.nan
    return found


def random_cells(rng, c, d, form):
    factors = rng.normal(size=(c, d, d + 2))
    scatters = factors @ factors.swapaxes(1, 2)
    scatters *= np.eye(d) if form == "diagonal" else 1
    return rng.uniform(1, 9, c), rng.normal(size=(c, d)), scatters


def flat(stack, form):
    stored = stack.diagonal(0, 1, 2) if form == "diagonal" else stack.reshape(len(stack), -1)
    return stored.copy()


@quickly
@given(SEEDS, WIDTHS, FORMS, st.booleans())
def test_labels_densities_and_scores(seed, d, form, is_skewed):
    rng = np.random.default_rng(seed)
    rows = blobs(500, d, seed=seed)[0] @ (np.eye(d) + 0.2 * rng.normal(size=(d, d)))
    rows[::40] += rng.normal(size=rows[::40].shape) * 30
    rows[:, 0] = rng.lognormal(3, 1, 500) if is_skewed else rows[:, 0]
    detector = detector_on(rows, covariance=form, max_cells=48)
    state = state_of(detector)
    for row in queries(rows, rng):
        x = dict(enumerate(row.tolist()))
        assert detector.clusterer.predict_one(x) == naive.label(state, row)
        assert detector.log_density_one(x) == pytest.approx(naive.log_density(state, row), rel=1e-8)
        assert detector.score_one(x) == pytest.approx(naive.score(state, row, scoring), abs=2e-3)


def test_a_score_is_reused_only_for_the_same_sample_and_model():
    detector, x = detector_on(blobs()[0]), {0: 9.0, 1: 9.0, 2: 9.0}
    for sample in (x, x, x | {2: 0.0}, x | {3: 0.0}, x | {3: 0.0}) * 8:
        assert detector.score_one(sample) == copy.deepcopy(detector).score_one(sample)
        detector.learn_one(sample)


@quickly
@given(SEEDS, WIDTHS, FORMS)
def test_a_sample_goes_to_its_nearest_cell_or_opens_one(seed, d, form):
    rng = np.random.default_rng(seed)
    rows = blobs(400, d, seed=seed)[0]
    model = clusterer_on(rows, half_life=None, covariance=form, max_cells=64, merge_every=100, skew=None)
    state = state_of(model)
    for row in queries(rows, rng)[: min(6, state.summary.capacity - state.summary.n_cells - 1)]:
        before, distances = copy.deepcopy(state.summary.in_use()), naive.cell_distances(state, row)
        is_inside = distances.min() <= state.summary.cell_gate[distances.argmin()] and before.size >= 48
        model.learn_one(dict(enumerate(row)), w=2.5)
        state = state_of(model)
        after = state.summary.in_use()
        cell = distances.argmin() if is_inside else before.size
        assert after.size == before.size + (not is_inside)
        held = (before.weight[cell], before.mean[cell], before.scatter[cell]) if is_inside else (0, row, 0)
        weight, mean, between = naive.moments(np.array([held[1], row]), np.array([held[0], 2.5]))
        assert after.weight[cell] == weight
        np.testing.assert_allclose(after.mean[cell], mean)
        between = between.diagonal()[None] if form == "diagonal" else between
        np.testing.assert_allclose(after.scatter[cell], held[2] + between, atol=1e-9)


@quickly
@given(SEEDS, WIDTHS)
def test_cells_keep_the_exact_moments_of_arrival(seed, d):
    rng = np.random.default_rng(seed)
    rows, w = rng.normal(size=(300, d)), rng.uniform(0.5, 2, 300)
    total = state_of(clusterer_on(rows, w, half_life=None, max_cells=16)).summary.in_use().total()
    _, mean, scatter = naive.moments(np.column_stack([np.arange(1, 301), rows]), w)
    np.testing.assert_allclose([total.arrival[0], total.arrival_scatter[0]], [mean[0], scatter[0, 0]])
    np.testing.assert_allclose(total.trend[0], scatter[0, 1:], atol=1e-7)
    np.testing.assert_allclose(total.squares[0], w @ w)


def test_copies_count_as_one_value_of_their_joint_weight():
    rows = np.random.default_rng(0).normal(size=(40, 2))
    for stream, w in ((rows, 3), (rows.repeat(3, axis=0), 1), (np.tile(rows, (3, 1)), 1)):
        assert state_of(clusterer_on(stream, w)).summary.in_use().copies.mean() == pytest.approx(3, abs=0.2)
    assert (state_of(clusterer_on(rows)).summary.in_use().copies == 1).all()


def test_a_moving_cluster_is_followed_by_an_alpha_beta_filter():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1001, 2)) + np.arange(1001)[:, None] * [0.01, 0]
    model = clusterer_on(rows[:-1], merge_every=100)
    state = state_of(model)
    before = copy.deepcopy(state)
    assert (before.tracks.size, before.tracks.motion[0], before.tracks.last_seen[0]) == (
        1,
        MOVING,
        1000,
    )
    expected = before.tracks.centre[0] + before.tracks.velocity[0]
    residual = 0.1 / before.tracks.inverse_scale[0]
    model.learn_one(dict(enumerate(expected + residual)))
    # The gains of a least-squares line through n points.
    n = state.tracks.memory[0] + 1
    alpha, beta = 2 * (2 * n - 1) / (n * (n + 1)), 6 / (n * (n + 1))
    np.testing.assert_allclose(state.tracks.centre[0], expected + alpha * residual)
    velocity = before.tracks.velocity[0] + beta * residual / before.tracks.interval[0]
    np.testing.assert_allclose(state.tracks.velocity[0], velocity)
    shift = state.tracks.centre[0] - before.tracks.centre[0]
    np.testing.assert_allclose(state.density.mean_of(0), before.density.mean_of(0) + shift)


@quickly
@given(SEEDS, st.integers(1, 70), WIDTHS)
def test_neighbours_and_their_pairs(seed, n, d):
    points = np.random.default_rng(seed).normal(size=(n, d))
    found, distances = neighbours.of_points(points), cdist(points, points)
    expected = np.sort(distances, axis=1)[:, : neighbours.NEIGHBOURS + 1]
    np.testing.assert_allclose(np.take_along_axis(distances, found, axis=1), expected, rtol=1e-4)
    pairs = {tuple(sorted((row[0], other))) for row in found.tolist() for other in row[1:]}
    assert sorted(
        map(tuple, np.sort(np.transpose(neighbours.pairs_of(found, np.zeros(n, np.int64)))).tolist())
    ) == sorted(pairs)


@quickly
@given(SEEDS, st.integers(1, 11))
def test_the_cheapest_cells_are_merged(seed, wanted):
    weights, places, scatters = random_cells(np.random.default_rng(seed), 12, 2, "full")
    traces, pairs = scatters.trace(0, 1, 2), tuple(np.array(np.triu_indices(12, 1)))
    expected = naive.cheapest_merges(weights, places, traces, WIDE * 2, wanted)
    groups = compression.cheapest_groups(weights, places, traces, pairs, wanted)
    assert sorted(np.flatnonzero(groups == group).tolist() for group in set(groups)) == expected


@quickly
@given(SEEDS, st.integers(1, 4))
def test_the_best_segments_are_found(seed, k):
    rng = np.random.default_rng(seed)
    # Each run between two cuts then has one wide gap in its middle, and enough values on both sides of it.
    sizes = [4, *[8] * (segments.CUTS - 1), 5]
    gaps = rng.permutation(np.append(rng.uniform(5, 200, k), np.full(segments.CUTS - k, 0.3)))
    steps = np.concatenate(
        [np.append(gap, rng.uniform(0, 0.2, n - 1)) for gap, n in zip([0, *gaps], sizes, strict=True)]
    )
    values, cuts = steps.cumsum(), np.cumsum(sizes)[:-1]
    found = called(segments.segment)(values, len(values), np.empty((5, segments.CUTS + 2)))
    np.testing.assert_allclose(found, naive.segments(values, cuts[gaps > 1], segments.SEGMENT_COST))


@quickly
@given(SEEDS, st.integers(1, 300))
def test_the_reach_of_cells(seed, c):
    rng = np.random.default_rng(seed)
    points, mass = rng.normal(size=(c, 3)), rng.dirichlet(np.ones(c))
    distances = 1 + cdist(points[:5], points) ** 2
    found = [
        called(reach.reach_over_cells)(row.astype(np.float32), mass.astype(np.float32), c)
        for row in distances
    ]
    expected = [naive.mean_of_nearest(row, mass, reach.NEAR_MASS) for row in distances]
    np.testing.assert_allclose(found, expected, rtol=0.01)


@quickly
@given(SEEDS, st.integers(1, 200))
def test_the_reach_of_components_is_exact(seed, k):
    rng = np.random.default_rng(seed)
    distances, mass = rng.choice(np.append(rng.lognormal(0, 20, k), 0.0), k), rng.dirichlet(np.full(k, 0.3))
    expected = naive.mean_of_nearest(distances, mass, reach.NEAR_MASS)
    assert reach.reach_over_components.py_func(distances, mass) == pytest.approx(expected)


@quickly
@given(SEEDS, st.integers(1, 20), WIDTHS, FORMS)
def test_inverses_determinants_and_whiteners(seed, k, d, form):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.uniform(-30, 30, (k, d))
    plain, squares = random_cells(rng, k, d, form)[2], units[:, None] * units[..., None]
    stored = flat(plain * squares, form).reshape(k, -1, d)
    precisions, log_dets = inverting.inverted(stored)
    found = matrices.flat(precisions) * flat(squares, form)
    np.testing.assert_allclose(found, flat(np.linalg.inv(plain), form), atol=1e-9)
    np.testing.assert_allclose(
        log_dets, np.linalg.slogdet(plain)[1] + 2 * np.log(units).sum(axis=1), atol=1e-9
    )
    found = matrices.flat(inverting.whiteners(stored) * units[:, None])
    np.testing.assert_allclose(found, flat(np.linalg.inv(np.linalg.cholesky(plain)), form), atol=1e-9)


@quickly
@given(SEEDS, WIDTHS, FORMS)
def test_a_step_of_em(seed, d, form):
    rng, c, k = np.random.default_rng(seed), 20, 3
    weights, places, scatters = random_cells(rng, c, d, form)
    priors, means, covariances = random_cells(rng, k, d, form)
    precisions, log_dets = flat(np.linalg.inv(covariances), form), np.linalg.slogdet(covariances)[1]

    cells = weights, places, flat(scatters, form)
    everyone, parts = np.tile(np.arange(k), (c, 1)), (np.log(priors) - log_dets / 2, means, precisions)
    best, owners, shares, n_left = fitting.assign(*cells, np.zeros(c, np.int64), everyone, *parts)
    spreads = np.linalg.solve(covariances, scatters[:, None]).trace(0, 2, 3) / weights[:, None]
    at_means = [multivariate_normal.logpdf(places, *part) for part in zip(means, covariances, strict=True)]
    fits = np.log(priors) + np.transpose(at_means) - spreads / 2 + d * np.log(2 * np.pi) / 2
    left = np.unique(fits.argmax(axis=1))
    assert (n_left, left[best].tolist()) == (len(left), fits.argmax(axis=1).tolist())
    assert (owners[:, left] == np.arange(n_left)).all()
    np.testing.assert_allclose(shares[:, left], softmax(fits[:, left], axis=1), atol=1e-3)

    shares = rng.dirichlet(np.ones(k), c)
    pooled = fitting.pool_shares(*cells, everyone, shares, k)
    for part, share in enumerate(shares.T):
        total, mean, between = naive.moments(places, weights * share)
        scatter = flat((between + np.tensordot(share, scatters, 1))[None], form)[0]
        for found, expected in zip(pooled, (total, mean, scatter), strict=True):
            np.testing.assert_allclose(found[part].ravel(), expected, atol=1e-9)
