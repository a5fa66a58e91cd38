"""Healthy series stay quiet."""

import numpy as np
import pytest

from tests.monitor.support import DAY, STEP, answers_for, autocorrelated, daily, incidents_in

N, D = 49 * DAY, 3
ROW = np.arange(N)[:, None]
IS_WEEKEND = ROW // DAY % 7 >= 5
HEALTHY = {
    "autocorrelated": lambda rng: autocorrelated(rng, N, D),
    "daily": lambda rng: daily(rng, N, D),
    "weekly": lambda rng: daily(rng, N, D) * np.where(IS_WEEKEND, 0.4, 1),
    "office hours": lambda rng: rng.normal(70 * (~IS_WEEKEND & (abs(ROW % DAY - 156) < 48)), 2, (N, D)),
    "a change of the clocks": lambda rng: daily(rng, N, D, STEP * ROW[:, 0] + 3600 * (ROW[:, 0] > 30 * DAY)),
    "trend": lambda rng: rng.normal(0.002 * ROW, 1, (N, D)),
    "growth": lambda rng: daily(rng, N, D) * np.exp(ROW / N),
    "sparse": lambda rng: (rng.random((N, D)) < 0.1) * rng.poisson(5, (N, D)),
    "heavy tails": lambda rng: rng.lognormal(3, 0.7, (N, D)),
    "counters that reset": lambda rng: rng.poisson(daily(rng, N, D) / 10).cumsum(axis=0) % 100_000,
    "uptime": lambda rng: 0.1 * STEP * ROW % 1e5,
    "holes": lambda rng: np.where(rng.random((N, D)) < 0.3, np.nan, daily(rng, N, D)),
    "coarse readings": lambda rng: autocorrelated(rng, N, D).round(),
    "a slow wave without noise": lambda rng: np.sin(ROW / 40),
    "constant": lambda rng: np.full((N, D), 0.1),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_at_most_three_pages_in_ten_thousand_rows(name):
    assert len(incidents_in(HEALTHY[name](np.random.default_rng(0)), after=14 * DAY)) <= 3


@pytest.mark.parametrize("stamps", ["uneven", "repeated", "shuffled"])
def test_untidy_stamps_are_ordinary(stamps):
    rng = np.random.default_rng(0)
    t = {
        "uneven": np.cumsum(rng.exponential(STEP, N) + 30_000 * (rng.random(N) < 0.001)),
        "repeated": ROW[:, 0] // 3 * 3 * STEP,
        "shuffled": STEP * (ROW[:, 0] + rng.integers(-2, 3, N)),
    }[stamps]
    assert len(incidents_in(daily(rng, N, D, t), t, after=14 * DAY)) <= 2


def test_bands_hold_healthy_rows_and_narrow_at_night():
    X = daily(np.random.default_rng(0), 21 * DAY, 1)
    low, usual, high = (bound[-7 * DAY :] for bound in answers_for(X).expected)
    assert ((low <= X[-7 * DAY :]) & (X[-7 * DAY :] <= high)).mean() > 0.99
    assert usual[0] == pytest.approx(100, rel=0.1) and usual[DAY // 2] == pytest.approx(1000, rel=0.05)
    assert (high - low)[0] < 0.6 * (high - low)[DAY // 2]


def test_a_counters_band_is_that_of_its_total():
    X = np.random.default_rng(0).poisson(100, (1000, 1)).cumsum(axis=0)
    low, usual, high = (bound[-1, 0] - X[-2, 0] for bound in answers_for(X).expected)
    assert 40 < low < 80 < usual < 120 < high < 160


def test_what_has_never_been_negative_is_not_expected_to_be():
    X = np.random.default_rng(0).poisson(0.5, (500, 1))
    assert answers_for(X).expected.low[-1] == 0 and answers_for(X - 1).expected.low[-1] < -1


def test_a_nightly_job_pages_on_few_nights():
    X = np.random.default_rng(0).normal(30 * (ROW % DAY == 40), 1, (N, D))
    assert len(incidents_in(X, after=14 * DAY)) <= 7  # of 35
