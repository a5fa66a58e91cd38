"""The kernel's parts, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evostream.monitor import bands
from evostream.monitor.periods import find_periods
from evostream.monitor.state import BLOCKS, HISTORY, VALUE, all_restored
from evostream.monitor.step import JUDGE, LEARN
from tests.monitor.support import DAY, STEP, answers_for, daily, new_stream


def taught(X):
    stream = new_stream(X.shape[1])
    stream.run(X, STEP * np.arange(len(X)), LEARN)
    return stream


def test_a_limit_is_a_margin_over_the_high_peaks():
    X, stream = np.random.default_rng(0).laplace(size=(10 * DAY, 1)), new_stream(1)
    for row in range(len(X)):
        stream.run(X[row : row + 1], np.array([STEP * row]), LEARN)
        if (watch := stream.watch).metrics["n_blocks"][0] == 2 * BLOCKS:
            break
    peaks = np.sort(all_restored(watch.pasts["peaks"][0, VALUE]))[:, ::-1]
    high = peaks[:, round(bands.HIGH**2 * BLOCKS) : round(bands.HIGH * BLOCKS) + 1].mean(axis=1)
    unsure = 1 + 3 / (2 * BLOCKS)
    np.testing.assert_allclose(watch.metrics["limit"][0, VALUE], bands.MARGIN * unsure * high, rtol=1e-5)


def test_the_profile_has_the_mean_of_each_slot():
    X = np.random.default_rng(0).normal(size=(4 * DAY, 1)) + 3 * (np.arange(4 * DAY)[:, None] // 2 % 2)
    watch = taught(X).watch
    profile = watch.metrics["origin"][0] + watch.metrics["unit"][0] * watch.cycles["profile"][0, 0, :144]
    assert np.median(abs(profile - X.reshape(4, 144, 2).mean(axis=(0, 2)))) < 1e-5


def test_the_joint_gaussian_has_the_precision_of_the_departures():
    rng, correlation = np.random.default_rng(0), np.array([[1, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 1]])
    watch = taught(rng.multivariate_normal([5, 0, 90], correlation, 20 * DAY) * [1, 50, 1e-3]).watch
    np.testing.assert_allclose(np.linalg.inv(watch.joint[1]), correlation, atol=0.07)


@pytest.mark.parametrize("period", [7, 24, 50, 77])
def test_a_period_is_found_exactly_and_noise_has_none(period):
    rng, row = np.random.default_rng(period), np.arange(HISTORY)
    series = [9 * (row % period < 2) + row / 9, 5 * np.sin(2 * np.pi * row / period), 0 * row, row / 9]
    history = np.array([*series, rng.normal(size=HISTORY).cumsum()]) + rng.normal(0, 0.5, (5, HISTORY))
    assert find_periods(history, 60, 60).tolist() == [60 * period, 60 * period, 0, 0, 0]


@settings(max_examples=20, deadline=None)
@given(
    st.integers(0, 2**32), st.lists(st.sampled_from([np.nan, 0.0, -1e100, 1e100, 1e-300, 7.0]), max_size=9)
)
def test_scores_and_bands_stay_sound_whatever_the_values(seed, values):
    rng = np.random.default_rng(seed)
    X = daily(rng, 3 * DAY, 2)
    for value in values:
        X[(start := rng.integers(len(X))) : start + rng.choice([1, 20, 400]), rng.integers(2)] = value
    answers = answers_for(X)
    low, usual, high = answers.bands[:3]
    assert ((answers.score >= 0) & (answers.score < 1)).all()
    assert (np.isnan(usual) | ((low <= usual) & (usual <= high) & np.isfinite(high - low))).all()


def test_judging_changes_nothing_that_lasts():
    X = daily(np.random.default_rng(0), 3 * DAY, 2)
    judged, other, t = taught(X[:-50]), taught(X[:-50]), STEP * np.arange(len(X))
    judged.run(100 * X[:5], t[:5], JUDGE)
    for found, wanted in zip(
        judged.run(X[-50:], t[-50:], LEARN)[:4], other.run(X[-50:], t[-50:], LEARN), strict=False
    ):
        np.testing.assert_array_equal(found, wanted)
