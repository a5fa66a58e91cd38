"""Each fault is one incident, which says what happened."""

import numpy as np
import pytest

from evostream.monitor.step import FOLLOW, LEARN
from tests.monitor.support import (
    DAY,
    STEP,
    answers_for,
    autocorrelated,
    daily,
    found_in,
    incidents_in,
    new_stream,
)

N, START = 20 * DAY, 16 * DAY + DAY // 2


def white(rng, n, d):
    return rng.normal(size=(n, d))


def paired(rng, n, d):
    X = white(rng, n, d)
    X[:, :2] = white(rng, n, 1) + 0.2 * X[:, :2]
    return X


def spoilt(healthy, d, spoil, length, seed=0):
    X = healthy(np.random.default_rng(seed), N, d)
    X[START : START + length, 0] = spoil(X[START : START + length, 0])
    return X


@pytest.mark.parametrize(
    ("kind", "healthy", "d", "spoil", "length"),
    [
        ("spike", white, 1, lambda v: v + 10, 1),
        ("spike", white, 32, lambda v: v + 15, 1),
        ("shift", white, 1, lambda v: v + 3, 100),
        ("shift", white, 32, lambda v: v + 3, 100),
        ("shift", autocorrelated, 2, lambda v: v - 8, 100),
        ("shift", lambda rng, n, d: white(rng, n, d) * [0, 1], 2, lambda v: v + 3, 100),
        ("noise", white, 4, lambda v: v * 4, 100),
        ("stuck", daily, 4, lambda v: v[0], 100),
        ("missing", daily, 4, lambda v: np.nan, 100),
        ("missing", white, 1, lambda v: np.nan, 100),
        ("season", daily, 1, lambda v: v / 10, 6),
        ("season", daily, 4, lambda v: v / 10, 40),
        ("correlation", paired, 4, lambda v: -v, 100),
    ],
)
def test_a_fault_is_one_incident_of_its_kind(kind, healthy, d, spoil, length):
    ((opened, closed, incident),) = incidents_in(spoilt(healthy, d, spoil, length), after=14 * DAY)
    assert START <= opened <= START + min(length, 30) and START + length <= closed <= START + length + 50
    assert incident.start == STEP * opened and START + 0.9 * (length - 1) <= incident.end / STEP < closed
    assert incident.kind == kind and not incident.accepted
    assert next(iter(incident.reasons)) in ((0, 1) if kind == "correlation" else (0,))


@pytest.mark.parametrize(("factor", "kind"), [(0, "stuck"), (3, "shift")])
def test_a_counter_is_judged_by_its_rate(factor, kind):
    rises = spoilt(lambda rng, n, d: rng.poisson(30, (n, d)), 3, lambda v: v * factor, 100)
    ((opened, _, incident),) = incidents_in(rises.cumsum(axis=0), after=14 * DAY)
    assert START <= opened < START + 20 and incident.kind == kind


def test_an_incident_keeps_what_was_seen_and_expected_when_it_opened():
    X = spoilt(white, 3, lambda v: v + 12, 100) + 50
    answers = answers_for(X)
    ((opened, closed, incident),) = found_in(answers.changes)
    assert incident.seen == {0: X[opened, 0]} and incident.reasons == {0: 1.0}
    assert incident.expected[0] == tuple(bound[opened, 0] for bound in answers.expected)
    assert incident.peak == answers.score[opened:closed].max() > answers.score[DAY:opened].max()
    assert np.flatnonzero(answers.incident >= 0).tolist() == list(range(opened, closed))
    assert answers.anomaly[START : START + 100].all() and not answers.anomaly[answers.incident < 0].any()


def test_a_fault_is_not_learned_and_pages_again():
    X = spoilt(white, 4, lambda v: v + 8, 200)
    X[START + 600 : START + 700, 0] += 8
    answers = answers_for(X)
    assert abs(answers.expected.usual[START : START + 600, 0]).max() < 1.5
    assert [found.opened // 50 for found in found_in(answers.changes)] == [START // 50, (START + 600) // 50]


@pytest.mark.parametrize("spoil", [lambda v: v + 6, lambda v: v + 1e6, lambda v: np.nan, lambda v: 0.0])
def test_a_change_that_lasts_a_day_is_the_new_normal(spoil):
    X = spoilt(white, 3, spoil, N)
    X[-50, 1] = 20
    change, spike = incidents_in(X)
    assert change.incident.accepted and change.closed - change.opened == DAY
    assert spike.opened == N - 50


def test_the_band_moves_to_the_new_normal():
    low, _, high = answers_for(spoilt(white, 1, lambda v: v + 10, N)).expected
    assert 4 < low[-1, 0] < 8 and 12 < high[-1, 0] < 16


@pytest.mark.parametrize("row", [0, 1, 2, 5, 30, 3000])
@pytest.mark.parametrize("wild", [3.4e38, -1e100])
def test_one_wild_value_does_no_lasting_harm(row, wild):
    X = spoilt(white, 2, lambda v: v + 6, 100)
    X[row, 0] = wild
    answers = answers_for(X)
    (found,) = [found for found in found_in(answers.changes) if found.opened > 14 * DAY]
    assert START <= found.opened < START + 30 and answers.score.max() < 1
    assert answers.expected.high[START, 0] - answers.expected.low[START, 0] < 15


def test_a_wild_first_change_of_a_constant_does_no_lasting_harm():
    X = spoilt(white, 1, lambda v: v + 8, 100)
    X[:1500], X[1000] = 0, 3.4e38
    assert [found.opened for found in incidents_in(X, after=14 * DAY)] == [START]


@pytest.mark.parametrize("row", [0, 1, 3000])
@pytest.mark.parametrize("stamp", [1.7e15, -1e300])
def test_one_wild_stamp_does_no_lasting_harm(row, stamp):
    X, t = spoilt(daily, 2, lambda v: v / 10, 6), STEP * np.arange(N)
    X[:, 1], t[row] = np.random.default_rng(1).poisson(50, N).cumsum(), stamp
    ((opened, _, incident),) = incidents_in(X, t, after=2000)
    assert START <= opened < START + 6 and incident.kind == "season"


def test_a_fixed_normal_never_accepts_a_change():
    X, t, stream = spoilt(white, 2, lambda v: v + 8, N), STEP * np.arange(N), new_stream(2)
    stream.run(X[:START], t[:START], LEARN)
    mean, profile = stream.watch.normal.mean.copy(), stream.watch.seasons.profile.copy()
    answers = stream.run(X[START:], t[START:], FOLLOW)
    assert answers.anomaly[5:].all() and [change.event for change in answers.changes] == ["open"]
    np.testing.assert_array_equal(stream.watch.normal.mean, mean)
    np.testing.assert_array_equal(stream.watch.seasons.profile, profile)


def test_sensitivity_trades_misses_for_pages():
    X = np.random.default_rng(0).lognormal(3, 0.7, (N, 1))
    pages = [len(incidents_in(X, sensitivity=sensitivity)) for sensitivity in (0.25, 1, 4)]
    assert pages[0] < pages[1] < pages[2]


def test_a_mild_fault_does_not_hide_a_far_worse_one():
    X = spoilt(white, 4, lambda v: v + 3, 200)
    X[START + 100 : START + 110, 2] += 30
    mild, worse = incidents_in(X, after=14 * DAY)
    assert mild.closed == worse.opened == START + 100
    assert [next(iter(found.incident.reasons)) for found in (mild, worse)] == [0, 2]
