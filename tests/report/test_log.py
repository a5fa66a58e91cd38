import pickle
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evostream import Columns, EvolvingGaussianClusterer, Monitor, MultivariateGaussianAnomaly, PerKey
from evostream.runlog import log as logs
from evostream.runlog.envelope import Envelope
from evostream.runlog.log import RunLog
from evostream.runlog.series import CLOSE_ROWS, FIRST_FEATURE, REACH, ROWS_AFTER, ROWS_BEFORE
from evostream.runlog.times import TimeAxis
from tests.report.support import NAMES, detector, logged, minutes, readings

pytestmark = pytest.mark.filterwarnings("error")


class Shares(dict):
    """Reasons as `explain_many` gives them."""

    usual = {"flow": (50.0, 3.0)}  # noqa: RUF012


def made_up(score):
    """What `explain_many` would give with these scores, of which those above 0.9 are alarms."""
    result = detector().process_many(np.empty((0, 2)))
    result = result._replace(cluster=np.zeros(len(score), int), score=score, anomaly=score > 0.9)
    return result, dict.fromkeys(np.flatnonzero(score > 0.9).tolist(), Shares(flow=1.0))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(1, 9))
def test_an_envelope_has_each_stretchs_extremes_however_the_rows_come(sizes, most):
    table = np.random.default_rng(0).normal(size=(sum(sizes), 2))
    table[::2, 1] = np.nan
    envelope = Envelope(most)
    for part in np.split(table, np.cumsum(sizes)[:-1]):
        envelope.add(part)
    stretches = [table[at : at + envelope.width] for at in range(0, len(table), envelope.width)]
    assert len(stretches) <= most
    np.testing.assert_equal(envelope.low, [np.fmin.reduce(stretch) for stretch in stretches])
    np.testing.assert_equal(envelope.high, [np.fmax.reduce(stretch) for stretch in stretches])


@pytest.mark.parametrize("density", ["mixture", "single"])
@pytest.mark.parametrize("method", ["explain_many", "process_many"])
def test_a_fault_is_told_as_it_was_before_the_model_learned_it(method, density):
    X = readings(2600)
    X[2100:2500, 1] += 40
    log = logged(detector(density=density), X, method=method)
    worst = log.incidents[0]
    assert 2100 - CLOSE_ROWS <= worst.start <= 2100 <= worst.row <= worst.end < 2500 + CLOSE_ROWS
    earlier, x = detector(density=density), dict(zip(NAMES, X[worst.row], strict=True))
    earlier.process_many(Columns(NAMES, X[: worst.row]))
    reason = worst.reasons[0]
    assert (reason.feature, reason.value) == ("flow", x["flow"])
    assert (reason.share, (reason.mean, reason.deviation), worst.cluster) == (
        pytest.approx(earlier.explain_one(x)["flow"]),
        pytest.approx(earlier.usual_one(x)["flow"]),
        earlier.clusterer.predict_one(x),
    )
    assert (reason.mean, reason.deviation) == pytest.approx((50, 3), abs=2)
    assert worst.sentence.startswith(f"flow rose to {x['flow']:.1f}, usually ")
    assert (log.anomalies[0].row, log.anomalies[0].reasons) == (worst.row, worst.reasons)
    assert not log.explained_late


def test_a_batch_that_cannot_be_gone_through_again_is_explained_from_before_it():
    X = readings(1400)
    X[1000:, 1] += 40
    model, log, late = detector(), RunLog(), RunLog()
    log.add(model, X[:1000], None, model.process_many(X[:1000]))
    result = model.process_many(X[1000:], w=2)
    for one in (log, late):
        one.add(model, X[1000:], None, result)
    assert log.anomalies[0].reasons[0].mean == pytest.approx(50, abs=2)
    assert (log.explained_late, late.explained_late) == (False, True)


def test_a_monitors_incidents_are_its_own_with_the_bands_of_the_time():
    X = readings(2000)
    X[1200:1240, 1] += 40
    X[1950:, 0] = np.nan
    monitor = Monitor()
    log = logged(monitor, X, t=minutes(2000), batch=110)
    found = sorted(log.incidents, key=lambda finding: finding.start)
    np.testing.assert_equal([finding.incident for finding in found], monitor.incidents)
    worst = log.incidents[0]
    assert (log.axis.moment(worst.start), worst.row, worst.kind) == ("2025-03-01 20:00", 1200, "shift")
    assert (worst.reasons[0].value, worst.reasons[0].mean) == pytest.approx((95, 50), abs=5)
    bands = Monitor().process_many(Columns(NAMES, X), minutes(2000)).expected
    rows = 1200 - ROWS_BEFORE + np.arange(len(worst.excerpt.time))
    np.testing.assert_array_equal(worst.excerpt.values[:, 0], X[rows, 1])
    np.testing.assert_array_equal(worst.excerpt.bands[:, 0], np.stack(bands, axis=2)[rows, 1])
    assert (found[-1].is_open, found[-1].sentence) == (True, "volts was missing")


def test_an_incident_that_opened_before_the_log_began():
    X = readings(1230)
    X[1200:, 1] += 40
    monitor = Monitor()
    monitor.process_many(Columns(NAMES, X[:1210]))
    (finding,) = logged(monitor, X[1210:]).incidents
    assert (finding.is_open, finding.alarms, finding.reasons[0].feature) == (True, 20, "flow")
    np.testing.assert_array_equal(finding.excerpt.values[:, 0], X[1210:, 1])


@pytest.mark.parametrize("batch", [37, 9000])
def test_close_alarms_are_one_incident_with_the_rows_around_the_worst(batch, monkeypatch):
    monkeypatch.setattr(logs, "WAITING_BATCHES", 1)
    X, score = readings(6000), np.zeros(6000)
    score[[200, 200 + CLOSE_ROWS, 201 + 2 * CLOSE_ROWS]] = 0.91, 0.95, 0.92
    score[1000:5000:10], score[3000] = 0.93, 0.99
    model, log = detector(), RunLog()
    for at in range(0, len(X), batch):
        log.add(model, Columns(NAMES, X[at : at + batch]), None, made_up(score[at : at + batch]))
    assert [(f.start, f.row, f.end, f.alarms) for f in log.incidents] == [
        (1000, 3000, 4990, 400),
        (200, 250, 250, 2),
        (301, 301, 301, 1),
    ]
    for finding, (first, last) in zip(
        log.incidents, [(3000 - REACH, 3000 + REACH), (200, 250), (301, 301)], strict=True
    ):
        rows = slice(first - ROWS_BEFORE, last + ROWS_AFTER + 1)
        np.testing.assert_array_equal(finding.excerpt.values[:, 0], X[rows, 1])


def test_the_log_is_bounded_and_keeps_the_worst_and_every_spike():
    model, log, sizes, rng = detector(), RunLog(), [], np.random.default_rng(1)
    X, scores = readings(20_000), rng.random((20, 20_000)) * 0.901
    for batch, score in enumerate(scores):
        X[123, 0] = 1000 + batch
        log.add(model, Columns(NAMES, X), None, made_up(score))
        assert len(log.series) == 1
        sizes.append(len(pickle.dumps(log)))
    assert max(sizes[10:]) < 1.3 * max(sizes[:10])
    assert (log.rows, log.alarms) == (scores.size, (scores > 0.9).sum())
    assert [a.row for a in log.anomalies] == np.argsort(-scores.ravel())[: logs.TOP_ANOMALIES].tolist()
    assert set(log.series[None].trace.high[:, FIRST_FEATURE]) >= set(range(1000, 1020))
    assert len(log.incidents) == logs.LISTED_INCIDENTS < log.series[None].n_findings
    assert all(finding.excerpt for finding in log.incidents[: logs.CHARTED_INCIDENTS])
    columns, anomaly = log.recent()
    np.testing.assert_array_equal(columns.values, X[-logs.RECENT_ROWS :])
    np.testing.assert_array_equal(anomaly, scores[-1, -logs.RECENT_ROWS :] > 0.9)


@pytest.mark.parametrize("make", [detector, Monitor])
def test_each_key_has_the_incidents_of_its_rows_alone(make):
    X, t = readings(1600), minutes(800).repeat(2)
    X[1401:1440:2, 1] += 40
    fleet = logged(PerKey(make(), by="host"), X, t=t, keys=["a", "b"] * 800)
    alone = logged(make(), X[1::2], t=t[1::2])
    assert fleet.incidents[0].key == "b"
    assert [(f.start, f.end, f.sentence) for f in fleet.series["b"].findings] == [
        (f.start, f.end, f.sentence) for f in alone.incidents
    ]


def test_endless_keys_take_bounded_room():
    with pytest.warns(UserWarning, match="retired"):
        log = logged(PerKey(detector(), by="id", max_keys=3), readings(12), keys=list(range(12)))
    assert len(log.series) == 6
    assert set(log.series) >= {9, 10, 11}


def test_keys_and_stamps_may_be_columns_of_a_frame():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"host": ["a", "b"] * 3, "at": minutes(6), "load": np.arange(6.0)})
    fleet, log = PerKey(Monitor(time_key="at"), by="host"), RunLog()
    log.add(fleet, frame, None, fleet.process_many(frame))
    assert (list(log.series), list(log.columns)) == (["a", "b"], ["load"])
    assert log.axis.moment(log.series["b"].trace.low[0, 0]) == "2025-03-01 00:01"


@pytest.mark.parametrize(
    "stamp",
    [
        np.datetime64("2023-11-14T22:13:20", "ns"),
        datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC).astimezone(timezone(timedelta(hours=9))),
        1_700_000_000,
        1.7e12,
    ],
)
def test_dates_and_unix_times_are_written_alike(stamp):
    axis = TimeAxis.of(np.array([stamp]))
    assert axis.moment(axis.times(np.array([stamp])).item()) == "2023-11-14 22:13:20"


def test_a_rare_category_is_named():
    X = np.column_stack([readings(1200).astype(object), np.array(["east", "west"] * 600, object)])
    X[1100, 2] = "moon"
    model = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(categorical=["zone"]))
    log = logged(model, X, (*NAMES, "zone"))
    assert any(finding.sentence.startswith("zone was “moon”") for finding in log.incidents)
    assert tuple(log.columns) == NAMES


def test_columns_may_change_between_batches():
    model, log = MultivariateGaussianAnomaly(), RunLog()
    for names, values in ((["a"], [[1.0]]), (["b", "a"], [[2.0, 3]]), (["a"], np.empty((0, 1)))):
        columns = Columns(names, np.array(values))
        log.add(model, columns, range(len(values)), model.process_many(columns))
    np.testing.assert_equal(tuple(log.recent()[0]), (("a", "b"), [[1, np.nan], [3, 2]]))
    np.testing.assert_equal(log.series[None].trace.low[:, FIRST_FEATURE:], [[1, np.nan], [3, 2]])


def test_bad_arguments_name_the_cause_and_change_nothing():
    X, model, fleet = readings(5), detector(), PerKey(detector(), by="host")
    log, result = logged(model, X), model.process_many(X)
    for call, message in [
        (lambda: log.add(model.clusterer, X, range(5), result), "takes the detector"),
        (lambda: log.add(model, X, range(4), result), "rows must have one value for each of the 5"),
        (lambda: log.add(model, X[:4], range(4), result), "result.cluster must have"),
        (lambda: log.add(model, X, None, result.score), "result must be"),
        (lambda: log.add(model, X, None, result, t=range(5)), "Give t with all"),
        (lambda: log.add(model, X, None, result, keys="abcde"), "keys are for a PerKey"),
        (lambda: log.add(Monitor(), X, None, result), "another kind of model"),
        (lambda: RunLog().add(Monitor(), X, None, result), "result must be"),
        (lambda: RunLog().add(model, X, None, result, t=["noon"] * 5), "Parse it"),
        (lambda: RunLog().add(fleet, X, None, result), "Give each row's key"),
        (lambda: RunLog().add(fleet, X, None, result, keys="abcde"), "explain_many"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert log.rows == 5
