import json
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

from evostream import Columns, EvolvingGaussianClusterer, Monitor, MultivariateGaussianAnomaly, PerKey
from evostream.models.monitor_answers import Incident
from evostream.report import RunLog
from evostream.report import log as logs
from evostream.report.history import FIRST, HIGH, LOW, MAX, MIN, Metric
from evostream.report.incidents import KeyedIncident, shared_events
from evostream.report.times import TimeAxis
from tests.report.support import NAMES, detector, logged, minutes, readings, seconds_at

pytestmark = pytest.mark.filterwarnings("error")


def faulty(n=2000):
    X = readings(n)
    X[1200:1240, 1] += 40
    X[1950:, 0] = np.nan
    return X


def test_an_alarm_is_told_as_it_was_before_the_model_learned_its_row():
    X = readings(2600)
    X[2100:2120, 1] += 40
    log = logged(detector(), X)
    worst = log.anomalies[0]
    earlier, x = detector(), dict(zip(NAMES, X[worst.row], strict=True))
    earlier.process_many(Columns(NAMES, X[: worst.row]))
    reason = worst.reasons[0]
    assert (reason.feature, reason.value) == ("flow", x["flow"])
    assert reason.share == pytest.approx(earlier.explain_one(x)["flow"])
    assert reason.mean == pytest.approx(earlier.usual_one(x)["flow"][0])
    assert (log.incidents[0].start, log.incidents[0].peak) == (2100, worst.score)
    assert log.incidents[0].sentence.startswith(f"flow is {x['flow']:.1f}, expected 4")


def test_alarms_that_came_without_reasons_are_still_listed():
    X, model, log = readings(1200), detector(), RunLog()
    X[1100, 1] += 90
    log.add(model, X, None, model.process_many(X))
    assert (log.anomalies[0].row, log.anomalies[0].reasons) == (1100, [])


@pytest.mark.parametrize(("sign", "offset", "odd"), [(1, 0, 1e6), (1, 0, -50), (-1, 0, 1e6), (1, -500, 1e6)])
def test_a_skewed_features_usual_range_holds_most_of_its_values(sign, offset, odd):
    values = np.random.default_rng(0).lognormal(3, 1, (3000, 1))
    values[-1] = odd
    values = offset + sign * values
    (reason,) = logged(detector(), values, ["amount"]).anomalies[0].reasons
    assert [(values < end).mean() for end in (reason.low, reason.high)] == pytest.approx(
        [0.023, 0.977], abs=0.015
    )


def test_an_alarm_tells_that_verdicts_raised_it():
    X, model = readings(1500), detector()
    model.learn_many(Columns(NAMES, X))
    model.feedback_one({"volts": 230, "flow": 62}, anomaly=True)
    log = logged(model, np.array([[230.1, 62], [230, 20]]))
    factors = {alarm.row: alarm.verdict_factor for alarm in log.anomalies}
    assert factors[0] > 2 and factors[1] == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize("t", [minutes(2000), None])
def test_a_monitors_incidents_and_bands_are_its_own(t):
    X, monitor = faulty(), Monitor()
    log = logged(monitor, X, t=t, batch=110)
    found = sorted(log.incidents, key=lambda one: one.incident.id)
    assert [(one.start, one.end, one.peak, one.incident.reasons) for one in found] == [
        (log.axis.time(one.start), log.axis.time(one.end), one.peak, one.reasons) for one in monitor.incidents
    ]
    assert (log.incidents[0].end, log.incidents[0].kind) == (None, "missing")
    assert (
        log.incidents[1].start == log.history.table[1200, FIRST] == (1200 if t is None else seconds_at(1200))
    )
    band = Monitor().process_many(Columns(NAMES, X), t).expected
    kept = log.history.readings(log.history.table, Metric("flow"))
    np.testing.assert_equal(kept[:, [MIN, LOW, HIGH]].T, [X[:, 1], band.low[:, 1], band.high[:, 1]])


def test_a_log_that_starts_late_has_the_earlier_incidents_and_the_monitors_row_numbers():
    X, monitor = faulty(), Monitor()
    monitor.process_many(Columns(NAMES, X[:1500]))
    log = logged(monitor, X[1500:])
    assert log.history.table[0, FIRST] == 1500
    assert {1200, 1950} <= {one.start for one in log.incidents}


@pytest.mark.parametrize("make", [detector, Monitor])
def test_each_key_has_the_incidents_of_its_rows_alone(make):
    X, t = readings(1600), minutes(800).repeat(2)
    X[1401:1440:2, 1] += 40
    fleet = logged(PerKey(make(), by="host"), X, t=t, keys=["a", "b"] * 800)
    alone = logged(make(), X[1::2], t=t[1::2])
    assert fleet.incidents[0].key == "b"
    assert [(one.start, one.end, one.sentence) for one in fleet.incidents if one.key == "b"] == [
        (one.start, one.end, one.sentence) for one in alone.incidents
    ]


@pytest.mark.parametrize("make", [detector, Monitor])
def test_the_saved_state_brings_back_the_whole_log(make):
    X, t, keys = faulty(4000)[:3000], minutes(1500).repeat(2), [("eu", 1), ("us", 2)] * 1500
    X[:, 0] = readings(3000)[:, 0]
    fleet = PerKey(make(), by=["zone", "rack"])
    log, again = logged(fleet, X, ("volts", 7), t, keys), RunLog()
    again.open(fleet, json.loads(json.dumps(log.state(), allow_nan=False)))
    assert log.incidents
    np.testing.assert_equal(again.incidents, log.incidents)
    assert (again.rows, again.alarms, again.axis) == (log.rows, log.alarms, log.axis)
    for key in keys[:2]:
        np.testing.assert_allclose(
            *(one.history.readings(one.history.of(key), Metric(7)) for one in (again, log)), 1e-3
        )


def test_the_log_is_bounded_and_keeps_the_worst_alarms_and_every_peak(monkeypatch):
    monkeypatch.setattr(logs, "MEMORY_SIZE", 60_000)
    model, log, X = detector(), RunLog(), readings(20_000)
    model.learn_many(Columns(NAMES, X[:10]))
    blank, scores = model.process_many(Columns(NAMES, X[:1])), np.random.default_rng(1).random((20, 20_000))
    for batch, score in enumerate(scores):
        X[123, 0] = 1000 + batch
        result = blank._replace(cluster=np.zeros(len(X), int), score=score, anomaly=score > 0.9)
        log.add(model, Columns(NAMES, X), None, result)
        assert log.history.table.size <= 2 * logs.MEMORY_SIZE
    assert (log.rows, log.alarms, len(log.listed())) == (scores.size, (scores > 0.9).sum(), logs.MOST_ALARMS)
    assert [alarm.row for alarm in log.anomalies] == np.argsort(-scores.ravel())[:20].tolist()
    assert set(log.history.readings(log.history.table, Metric("volts"))[:, MAX]) >= set(range(1000, 1020))
    np.testing.assert_array_equal(log.recent()[0].values[-100:], X[-100:])


def test_incidents_are_one_event_only_if_they_began_together_on_a_metric_in_common():
    def on(key, start, end, *metrics):
        return KeyedIncident(
            key, Incident(0, start, end, 0.9, "shift", dict.fromkeys(metrics, 1), False, {}, {})
        )

    together = [on("a", 100, 200, "cpu"), on("b", 103, 104, "cpu", "disk"), on("c", 140, None, "cpu")]
    apart = [
        on("d", 101, 200, "mem"),
        on("e", 140, 141, "cpu"),
        on("a", 102, 103, "disk"),
        on("f", 500, 600, "cpu"),
    ]
    events = shared_events(apart + together, step=1, now=1000)
    assert sorted("".join(sorted(one.key for one in event)) for event in events) == [
        "a",
        "abc",
        "d",
        "e",
        "f",
    ]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", None])
def test_keys_and_stamps_may_be_columns_of_the_table(library):
    stamps = minutes(6).astype("datetime64[us]").tolist()
    columns = {"host": ["a", "b"] * 3, "at": stamps, "load": [0.0, 1.0, None, 3.0, 4.0, 5.0]}
    if library is None:
        table = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    else:
        module = pytest.importorskip(library)
        table = (module.table if library == "pyarrow" else module.DataFrame)(columns)
    fleet, log = (
        PerKey(MultivariateGaussianAnomaly(EvolvingGaussianClusterer(time_key="at")), by="host"),
        RunLog(),
    )
    log.add(fleet, table, None, fleet.explain_many(table))
    assert log.history.of("b")[:, FIRST].tolist() == [seconds_at(minute) for minute in (1, 3, 5)]
    np.testing.assert_equal(tuple(log.recent("a")[0]), (("load",), [[0], [np.nan], [4]]))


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
    axis = TimeAxis.of(stamp)
    assert axis.moment(axis.time(stamp)) == "2023-11-14 22:13:20"


def test_a_rare_category_is_named():
    X = np.column_stack([readings(1200).astype(object), np.array(["east", "west"] * 600, object)])
    X[1100, 2] = "moon"
    model = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(categorical=["zone"]))
    log = logged(model, X, (*NAMES, "zone"))
    assert any(one.sentence.startswith("zone is 'moon'") for one in log.incidents)
    assert log.recent()[0].names == NAMES


def test_columns_may_change_between_batches():
    model, log = MultivariateGaussianAnomaly(), RunLog()
    for names, values in ((["a"], [[1.0]]), (["b", "a"], [[2.0, 3]]), (["a"], np.empty((0, 1)))):
        columns = Columns(names, np.array(values))
        log.add(model, columns, None, model.process_many(columns))
    np.testing.assert_equal(tuple(log.recent()[0]), (("a", "b"), [[1, np.nan], [3, 2]]))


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
        (lambda: log.add(fleet, X, None, result, keys="abcde"), "another kind of model"),
        (lambda: RunLog().add(Monitor(), X, None, result), "result must be"),
        (lambda: RunLog().add(model, X, None, result, t=["noon"] * 5), "Parse it"),
        (lambda: RunLog().add(fleet, X, None, result), "Give each row's key"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert log.rows == 5
