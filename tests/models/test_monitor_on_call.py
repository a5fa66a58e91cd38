"""What a deployment asks of a monitor: verdicts, maintenance, silent hosts, and features that come and go."""

import math

import numpy as np
import pytest

import evostream
from evostream import Columns, Monitor

DAY, NAMES = 288, ("a", "b", "c")
T = 300.0 * np.arange(24 * DAY)


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(100, 3, (len(T), 3))


def feed(monitor, X, start, stop=None, **options):
    return monitor.process_many(Columns(NAMES, X[start:stop]), t=T[start:stop], **options)


def told(changes):
    return [(change.event, change.incident.start / 300, *change.incident.reasons) for change in changes]


def openings(answers):
    return [start for event, start, *_ in told(answers.changes) if event == "open"]


def reopened(monitor, folder):
    monitor.save(folder / "m.evo")
    return evostream.load(folder / "m.evo")


@pytest.mark.parametrize(
    ("metric", "size", "rows", "pages"),
    [
        (0, 55, 10, False),
        (0, 30, 3, False),
        (0, -60, 10, True),
        (1, 60, 10, True),
        (0, 200, 10, True),
        (0, 60, 90, True),
    ],
)
def test_an_expected_incident_silences_its_like_and_nothing_else(X, tmp_path, metric, size, rows, pages):
    X[4000:4010, 0] += 60
    X[5100 : 5100 + rows, metric] += size
    feed(monitor := Monitor(), X, 0, 4500)
    monitor.feedback(0, anomaly=False)
    monitor = reopened(monitor, tmp_path)
    assert openings(feed(monitor, X, 4500)) == [5100] * pages and monitor.incidents[0].real is False


def test_a_later_verdict_replaces_the_earlier(X):
    X[np.r_[4000:4010, 5100:5110], 0] += 60
    feed(monitor := Monitor(), X, 0, 4500)
    monitor.feedback(0, False)
    monitor.feedback(0, True)
    assert openings(feed(monitor, X, 4500)) == [5100]


@pytest.mark.parametrize("value", [0.0, 100.5, np.nan, 160.0])
def test_an_open_incident_that_is_called_expected_closes_for_good(X, value):
    X[4000:, 0] = value + (value > 150) * (X[4000:, 0] - 100)
    feed(monitor := Monitor(), X, 0, 4100)
    monitor.feedback(0, False)
    (change,) = feed(monitor, X, 4100).changes
    assert (change.row, change.event, change.incident.accepted) == (0, "close", True)


def test_a_real_incident_is_never_accepted(X):
    X[4000:, 0] += 60
    feed(monitor := Monitor(), X, 0, 4100)
    monitor.feedback(0, True)
    assert not feed(monitor, X, 4100).changes and monitor.incidents[0].end is None


def test_a_nightly_fault_that_is_real_pages_every_night(X):
    nights = np.arange(14, 24) * DAY + 40
    X[nights[:, None] + np.arange(6), 0] += 60
    feed(monitor := Monitor(), X, 0, 15 * DAY)
    monitor.feedback(0, True)
    assert openings(feed(monitor, X, 15 * DAY)) == nights[1:].tolist()


def test_a_verdict_needs_a_listed_incident_and_a_truth_value(X):
    with pytest.raises(ValueError, match="lists no incident 3"):
        Monitor().feedback(3, True)
    with pytest.raises(TypeError, match="True for a real fault"):
        Monitor().feedback(3, "no")


@pytest.mark.parametrize("value", [0.0, np.nan, 1e6])
def test_maintenance_opens_nothing_is_not_learned_and_leaves_no_trace(X, value):
    X[:, 1] = X[:, 1].cumsum()
    X[:, 2] *= 5.5 - 4.5 * np.cos(2 * np.pi * T / 86_400)
    muted = (np.arange(len(X)) >= 4000) & (np.arange(len(X)) < 4400)
    X[muted] = value
    X[4450:4460, 0] += 60
    answers = (monitor := Monitor()).process_many(X, T, muted=muted)
    assert openings(answers) == [4450] and not answers.anomaly[muted].any()
    assert monitor.n_samples == len(X) - 400 and answers.expected.usual[4400, 0] == pytest.approx(100, abs=3)


def test_a_silent_host_opens_one_incident_which_its_next_row_closes(X, tmp_path):
    feed(monitor := Monitor(), X, 0, 4000)
    assert T[4005] < monitor.overdue_at < T[4020] and not monitor.advance(T[4005])
    (opening,) = monitor.advance(T[4020])
    assert (opening.incident.kind, opening.incident.start, opening.incident.opened) == (
        "missing",
        T[4000],
        T[4020],
    )
    empty = feed(Monitor(), np.r_[X[:4000], np.full((50, 3), np.nan)], 0, 4050)
    assert opening.incident.peak == pytest.approx(empty.score[-1])
    monitor = reopened(monitor, tmp_path)
    assert not monitor.advance(T[4500]) and monitor.overdue_at == math.inf
    (closing,) = feed(monitor, X, 4600).changes
    assert (closing.row, closing.incident.end) == (0, T[4600]) and monitor.overdue_at < T[-1] + 6000


def test_silence_in_maintenance_counts_from_its_end(X):
    feed(monitor := Monitor(), X, 0, 4000)
    assert not monitor.advance(T[4100], muted=True) and not monitor.advance(T[4105])
    assert monitor.advance(T[4120])


def test_a_host_that_has_slowed_down_soon_stops_being_missed(X):
    feed(monitor := Monitor(), X, 0, 1000)
    pages = 0
    for row in range(1030, 3000, 30):
        pages += len(monitor.advance(T[row - 1]))
        feed(monitor, X, row, row + 1)
    assert pages == 2


def test_a_feature_is_dropped_and_another_added_and_the_rest_keep_what_they_know(X, tmp_path):
    X[3990:4000, 0] += 60
    X[4005:4010, 2] += 60
    feed(monitor := Monitor(), X, 0, 4000)
    assert told(monitor.drop("a", "unknown")) == [("close", 3990, "a")] and monitor.features == ("b", "c")
    monitor = reopened(monitor, tmp_path)
    answers = monitor.process_many(Columns(("new", "b", "c"), X[4000:]), T[4000:])
    assert told(answers.changes) == [("open", 4005, "c"), ("close", 4005, "c")]
    assert answers.expected.usual[0, :2] == pytest.approx(100, abs=3)


def test_a_monitor_with_no_feature_left_misses_nothing(X):
    feed(monitor := Monitor(), X, 0, 2000)
    monitor.drop(*NAMES)
    assert monitor.overdue_at == math.inf and not monitor.advance(T[4000])
    assert not feed(monitor, X, 4000).changes


def test_all_open_incidents_can_be_closed(X):
    X[4000:, 0] += 60
    X[4100:, 1] = 0
    feed(monitor := Monitor(), X, 0, 4200)
    assert [change.incident.end for change in monitor.close_incidents(T[4250])] == [T[4250]] * 2
    assert not monitor.close_incidents() and not any(one.accepted for one in monitor.incidents)
