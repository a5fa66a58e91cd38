"""Each fault is one incident, which says what happened."""

from datetime import timedelta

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
    assert START <= incident.start / STEP <= incident.opened / STEP == opened
    assert START + 0.9 * length <= incident.end / STEP <= START + length + 3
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
    assert incident.expected[0] == tuple(answers.bands[:3, opened, 0])
    assert incident.peak == answers.score[opened:closed].max() > answers.score[DAY:opened].max()
    assert np.flatnonzero(answers.incident >= 0).tolist() == list(range(opened, closed))
    assert answers.anomaly[START : START + 100].all() and not answers.anomaly[answers.incident < 0].any()


def test_a_fault_is_not_learned_and_pages_again():
    X = spoilt(white, 4, lambda v: v + 8, 200)
    X[START + 600 : START + 700, 0] += 8
    answers = answers_for(X)
    assert abs(answers.bands[1, START + 210 : START + 600, 0]).max() < 1.5
    assert [found.opened // 50 for found in found_in(answers.changes)] == [START // 50, (START + 600) // 50]


@pytest.mark.parametrize("spoil", [lambda v: v + 6, lambda v: v + 1e6, lambda v: v * 10])
def test_a_change_that_lasts_a_day_is_the_new_normal(spoil):
    X = spoilt(white, 3, spoil, N)
    X[-50, 1] = 20
    change, spike = incidents_in(X)
    assert change.incident.accepted and DAY <= change.closed - change.opened < DAY + 9
    assert spike.opened == N - 50


def test_the_band_moves_to_the_new_normal():
    low, _, high = answers_for(spoilt(white, 1, lambda v: v + 10, N)).bands[:3]
    assert 2 < low[-1, 0] < 8 and 12 < high[-1, 0] < 18


@pytest.mark.parametrize("row", [0, 1, 2, 5, 30, 3000])
@pytest.mark.parametrize("wild", [3.4e38, -1e100])
def test_one_wild_value_does_no_lasting_harm(row, wild):
    X = spoilt(white, 2, lambda v: v + 6, 100)
    X[row, 0] = wild
    answers = answers_for(X)
    (found,) = [found for found in found_in(answers.changes) if found.opened > 14 * DAY]
    assert START <= found.opened < START + 30 and answers.score.max() < 1
    assert np.ptp(answers.bands[:3, START, 0]) < 18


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
    mean, profile = stream.watch.metrics["mean"].copy(), stream.watch.cycles["profile"].copy()
    answers = stream.run(X[START:], t[START:], FOLLOW)
    assert answers.anomaly[5:].all() and [change.event for change in answers.changes] == ["open"]
    np.testing.assert_array_equal(stream.watch.metrics["mean"], mean)
    np.testing.assert_array_equal(stream.watch.cycles["profile"], profile)


def test_sensitivity_trades_misses_for_pages():
    X = np.random.default_rng(0).lognormal(3, 0.7, (N, 1))
    pages = [len(incidents_in(X, sensitivity=sensitivity)) for sensitivity in (0.5, 4, 16)]
    assert pages[0] < pages[1] < pages[2]


@pytest.mark.parametrize("metric", [0, 2])
def test_an_open_incident_hides_no_worse_fault(metric):
    X = spoilt(white, 4, lambda v: v + 8, 200) + 100
    X[START + 100 : START + 110, metric] = 0
    answers = answers_for(X)
    mild, worse = found_in(answers.changes)[:2]
    assert worse.opened == START + 100 and answers.incident[START + 105] == worse.incident.id
    assert [next(iter(found.incident.reasons)) for found in (mild, worse)] == [0, metric]
    assert mild.closed == START + 100 if metric == 0 else mild.closed > START + 200


def test_metrics_that_fail_together_share_an_incident_whose_reasons_cover_its_course():
    X = spoilt(white, 4, lambda v: v + 10, 5)
    X[START + 2 : START + 60, 3] += 12
    opening, closing = answers_for(X).changes
    assert list(opening.incident.reasons) == [0] and list(closing.incident.reasons) == [3, 0]
    assert (closing.incident.start, closing.incident.end) == (STEP * START, STEP * (START + 60))


def test_a_wavering_fault_is_one_incident():
    X = spoilt(white, 1, lambda v: v + 12 * (np.arange(95) % 15 < 5), 95)
    ((_, _, incident),) = incidents_in(X)
    assert incident.end == STEP * (START + 95)


@pytest.mark.parametrize("value", [0.0, 50.2, np.nan])
def test_what_is_zero_stuck_or_missing_is_never_accepted(value):
    X = np.random.default_rng(0).normal(50, 1, (N + 10 * DAY, 2))
    X[START:, 0] = value
    ((_, closed, incident),) = incidents_in(X)
    assert closed is None and incident.start == STEP * START


def test_at_a_row_a_second_a_change_is_not_accepted_within_hours():
    X = np.random.default_rng(0).normal(500, 20, 6 * 3600)
    X[7200:] /= 2
    ((opened, closed, _),) = incidents_in(X, np.arange(len(X)))
    assert (opened, closed) == (7200, None)


@pytest.mark.parametrize(("accept_after", "rows"), [(timedelta(hours=3), 36), (50, 49)])
def test_accept_after(accept_after, rows):
    ((opened, closed, incident),) = incidents_in(
        spoilt(white, 1, lambda v: v + 20, N), accept_after=accept_after
    )
    assert incident.accepted and closed - opened == rows


def test_a_rollback_of_an_accepted_change_pages_nobody():
    (found,) = incidents_in(spoilt(white, 2, lambda v: v + 20, 2 * DAY))
    assert found.incident.accepted


@pytest.mark.parametrize("d", [1, 2, 20])
def test_an_outage_at_random_hours_pages_every_time(d):
    rng = np.random.default_rng(0)
    X, starts = (
        rng.normal(500, 20, (40 * DAY, d)),
        (14 + 2 * np.arange(12)) * DAY + rng.integers(DAY, size=12),
    )
    X[starts[:, None] + np.arange(6), 0] *= 0.1
    assert [found.opened for found in incidents_in(X)] == starts.tolist()


def test_a_sensor_that_sticks_again_and_again_pages_every_time():
    rng = np.random.default_rng(0)
    X, starts = (
        rng.normal(50, 1, (34 * DAY, 2)).round(1),
        (15 + 3 * np.arange(6)) * DAY + rng.integers(DAY, size=6),
    )
    X[starts[:, None] + np.arange(60), 0] = 50.05
    assert [(found.incident.start, found.incident.kind) for found in incidents_in(X)] == [
        (STEP * start, "stuck") for start in starts
    ]


@pytest.mark.parametrize("d", [1, 20])
def test_a_skewed_count_falls_to_zero(d):
    X = spoilt(lambda rng, n, d: rng.lognormal(7, 0.6, (n, d)).round(), d, lambda v: 0, 3)
    assert any(START <= found.opened < START + 3 for found in incidents_in(X))


@pytest.mark.parametrize("factor", [0.5, 4])
def test_a_night_at_another_level(factor):
    X = daily(np.random.default_rng(0), N, 1)
    X[18 * DAY - 6 : 18 * DAY + 6] *= factor
    (found,) = incidents_in(X, after=DAY)
    assert abs(found.opened - 18 * DAY) <= 6


def test_a_weekday_at_the_weekends_level():
    day = np.arange(33 * DAY)[:, None] // DAY
    X = daily(np.random.default_rng(0), len(day), 1) * np.where((day % 7 >= 5) | (day == 30), 0.4, 1)
    assert {found.opened // DAY for found in incidents_in(X, after=14 * DAY)} == {30}


@pytest.mark.parametrize(("period", "length", "step"), [(120, 4, 60), (77, 4, 60), (DAY, 8, STEP)])
def test_a_regular_job_stops(period, length, step):
    row = np.arange(20_000)
    stop = 19_000 // period * period
    X = np.random.default_rng(0).normal(np.where((row % period < length) & (row < stop), 90, 10))
    assert stop <= incidents_in(X, step * row, after=5000)[0].opened < stop + length


def test_a_growing_gauge_that_collapses_is_no_reset():
    X = 400 + np.random.default_rng(0).uniform(0.01, 0.05, N).cumsum()
    X[START:] -= X[START] / 2
    ((opened, _, incident),) = incidents_in(X)
    assert opened == START and incident.rates == (0,) and incident.seen[0] < 0


def test_a_bad_day_is_one_bad_day():
    X = np.random.default_rng(0).normal(1000, 30, 400)
    X[350] = 100
    ((opened, closed, incident),) = incidents_in(X, 86_400 * np.arange(400))
    assert (opened, closed, incident.end) == (350, 352, 351 * 86_400)


def test_a_gross_fault_pages_on_the_first_day():
    X = daily(np.random.default_rng(0), DAY, 2)
    X[150:156, 0] /= 10
    assert [found.opened for found in incidents_in(X)] == [150]


def test_a_row_is_abnormal_exactly_when_a_value_is_outside_its_band():
    X = spoilt(paired, 3, lambda v: v + 2.5, 200)
    X[START + 500, 2] = 20
    answers = answers_for(X)
    low, _, high, values, _ = answers.bands
    np.testing.assert_array_equal(answers.anomaly, ((values < low) | (values > high)).any(axis=1))
    assert answers.anomaly.sum() > 50


def test_two_spikes_do_not_make_a_long_fault():
    X = spoilt(white, 1, lambda v: v + 20 * (np.arange(6) % 5 == 0), 6)
    assert len(incidents_in(X)) == 1 and not incidents_in(X, min_duration=timedelta(minutes=10))


def test_what_the_operator_cares_about():
    X = np.random.default_rng(0).normal([200, 0.5], [5, 0.05], (22 * DAY, 2))
    better, slight, brief, real = starts = 16 * DAY + DAY * np.arange(4)
    X[better : better + 20, 0] -= 100
    X[slight : slight + 20, 1] += 1
    X[brief, 0] += 300
    X[real : real + 20, 0] += 100
    for settings, left_out in [
        ({}, None),
        ({"direction": "up"}, better),
        ({"direction": {1: "down"}}, slight),
        ({"min_change": {1: 5}}, slight),
        ({"min_duration": timedelta(minutes=10)}, brief),
        ({"min_duration": {0: 3}}, brief),
    ]:
        found = [one.incident.start / STEP for one in incidents_in(X, **settings)]
        assert found == [start for start in starts if start != left_out], settings
    assert incidents_in(X, min_duration=timedelta(minutes=10))[-1].opened == real + 2


def test_one_metrics_fault_draws_no_other_into_an_incident():
    (found,) = incidents_in(spoilt(white, 3, lambda v: v + 40, 250), after=14 * DAY)
    assert list(found.incident.reasons) == [0]


def test_a_value_that_sticks_on_a_slope_went_wrong_when_it_stopped():
    X = daily(np.random.default_rng(0), N, 1)
    start = 17 * DAY + DAY // 4
    X[start : start + 60] = X[start]
    (found,) = incidents_in(X, after=14 * DAY)
    assert (found.incident.start, found.incident.kind) == (STEP * start, "stuck")


@pytest.mark.parametrize("seed", range(12))
def test_a_later_separate_fault_opens_its_own_incident(seed):
    X, start = np.random.default_rng(seed).normal(100, 3, (22 * DAY, 4)), 20 * DAY
    X[start : start + 200, 0] *= 3
    X[start + 100 : start + 130, 2] /= 2
    found = [(one.opened - start, next(iter(one.incident.reasons))) for one in incidents_in(X, after=start)]
    assert found == [(0, 0), (100, 2)]
