"""Healthy series stay quiet."""

import numpy as np
import pytest
from scipy.signal import lfilter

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
    "heavy tails": lambda rng: rng.lognormal(3, 0.3, (N, D)),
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
    low, usual, high = answers_for(X).bands[:3, -7 * DAY :]
    assert ((low <= X[-7 * DAY :]) & (X[-7 * DAY :] <= high)).mean() > 0.99
    assert usual[0] == pytest.approx(100, rel=0.1) and usual[DAY // 2] == pytest.approx(1000, rel=0.05)
    assert (high - low)[0] < 0.6 * (high - low)[DAY // 2]


def test_a_counter_is_shown_as_its_rate():
    X = np.random.default_rng(0).poisson(3000, (1000, 1)).cumsum(axis=0)
    answers = answers_for(X)
    low, usual, high, value, _ = answers.bands[:, -1, 0]
    assert 8 < low < 9.7 < usual < 10.3 < high < 12 and value == pytest.approx((X[-1] - X[-2]) / STEP)
    assert answers.rates[30:].all() and not answers.rates[0]


@pytest.mark.parametrize("steps", [(300, 10), (10, 300), (60, 30), (60, 150)])
def test_a_change_in_how_often_rows_come_pages_nobody(steps):
    rng, gaps = np.random.default_rng(0), np.repeat(steps, [4 * 86_400 // steps[0], 3000])
    t = gaps.cumsum()
    wander = lfilter([1], [1, -0.999], rng.normal(size=t[-1] + 1))[t]
    X = np.c_[daily(rng, len(t), 1, t), rng.poisson(0.5 * gaps).cumsum(), wander, t // 120 % 97 * 13 % 7]
    assert not incidents_in(X, t, after=len(t) - 3001)


@pytest.mark.parametrize("hour", range(0, 24, 3))
def test_a_new_host_starts_quietly(hour):
    t = 3600 * hour + STEP * np.arange(7 * DAY)
    assert not incidents_in(daily(np.random.default_rng(hour), len(t), 8, t), t)


def test_what_has_never_been_negative_is_not_expected_to_be():
    X = np.random.default_rng(0).poisson(0.5, (500, 1))
    assert answers_for(X).bands[0, -1] == 0 and answers_for(X - 1).bands[0, -1] < -1


@pytest.mark.parametrize("jitter", [0, 3])
@pytest.mark.parametrize("job", [30.0, np.nan])
def test_a_nightly_job_soon_stops_paging(job, jitter):
    rng = np.random.default_rng(0)
    X, starts = rng.normal(size=(N, D)), np.arange(5, 49) * DAY + 40 + rng.integers(-jitter, jitter + 1, 44)
    X[starts[:, None] + np.arange(1 if job == job else 24)] += job
    assert 1 <= len(incidents_in(X)) <= 4
