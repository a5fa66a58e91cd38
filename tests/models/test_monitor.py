"""The monitor's surface: ways of calling it, copies, files and bad input. tests/monitor has its method."""

import copy
import itertools
import json
import pickle
import random
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import anomaly, checks, datasets

import evostream
from evostream import Columns, Monitor, store
from evostream.monitor.incidents import Incidents
from evostream.monitor.watch import Watch

NAMES = ("disk", "cpu", "queue")
X = np.random.default_rng(0).normal([7, 40, 3], 1, (900, 3))
X[500:540, 0] += 12
X[700:740, 2] = np.nan
T = 1800.0 * np.arange(len(X))
SAMPLES = [dict(zip(NAMES, row, strict=True)) for row in X.tolist()]


def process(monitor, start=0, stop=None, **options):
    return monitor.process_many(Columns(NAMES, X[start:stop]), t=T[start:stop], **options)


def taught(stop=520):
    process(monitor := Monitor(), 0, stop)
    return monitor


def assert_same(answers, other, rows=slice(None)):
    for found, wanted in zip((*answers[:4], *answers.expected), (*other[:4], *other.expected), strict=True):
        np.testing.assert_array_equal(found, wanted[rows])


@pytest.fixture(scope="module")
def whole():
    return process(Monitor())


def test_changes_tell_of_each_opening_and_closing(whole):
    told = [(change.event, change.incident.id, *change.incident.reasons) for change in whole.changes]
    assert told == [("open", 0, "disk"), ("close", 0, "disk"), ("open", 1, "queue"), ("close", 1, "queue")]
    assert [change.row for change in whole.changes] == (np.flatnonzero(np.diff(whole.incident)) + 1).tolist()
    assert [change.incident.kind for change in whole.changes[:2]] == ["spike", "shift"]
    assert whole.expected.usual[-1] == pytest.approx([7, 40, 3], abs=1)


def test_the_open_incident_is_listed_as_it_stands():
    (incident,) = taught().incidents
    assert (incident.start, incident.end, incident.kind) == (T[500], None, "shift")


def test_rows_one_by_one_get_the_same_answers_and_scoring_changes_nothing(whole):
    monitor = Monitor()
    for row, (x, t) in enumerate(zip(SAMPLES, T, strict=True)):
        monitor.score_one({"disk": 1e9, "other": 1}, t=t + 9e4)
        score, verdict = monitor.score_one(x, t), monitor.process_one(x, t)
        assert verdict[:4] == tuple(answers[row] for answers in whole[:4]) and score == verdict.score
        assert bool(verdict.reasons) == verdict.anomaly
    assert verdict.expected["cpu"] == tuple(bound[-1, 1] for bound in whole.expected)
    assert repr(monitor.incidents) == repr([change.incident for change in whole.changes[1::2]])


@settings(max_examples=5)
@given(st.lists(st.integers(0, len(X)), max_size=6))
def test_batches_do_not_matter(whole, cuts):
    monitor, edges = Monitor(), [0, *sorted(cuts), len(X)]
    for start, stop in itertools.pairwise(edges):
        if len((answers := process(monitor, start, stop)).score):
            assert_same(answers, whole, slice(start, stop))


@settings(max_examples=5)
@given(st.tuples(*[st.sampled_from([1e-30, 1e-3, 7.0, 1e20])] * 3))
def test_units_do_not_matter(whole, units):
    answers = Monitor().process_many(X * units, t=T)
    np.testing.assert_array_equal(answers.incident, whole.incident)
    np.testing.assert_allclose(answers.score, whole.score, atol=0.02)


@pytest.mark.parametrize("per_second", [10**3, 10**6, 10**9])
def test_finer_unix_stamps_are_read_as_such_and_date_the_incidents(whole, per_second):
    stamps = (T.astype(np.int64) + 20_000 * 604_800 // 7) * per_second
    in_seconds = Monitor().process_many(X, t=stamps // per_second)
    answers = (monitor := Monitor()).process_many(X, t=stamps)
    np.testing.assert_allclose(answers.expected.usual, in_seconds.expected.usual, rtol=1e-6)
    assert (monitor.incidents[0].start, monitor.incidents[0].end) == (stamps[500], stamps[540])
    assert 1800 * 12 <= (monitor.overdue_at - stamps[-1]) / per_second <= 1800 * 15


def test_far_and_farther_differ():
    monitor = taught(480)
    scores = [monitor.score_one({"disk": disk, "cpu": 40}) for disk in (7, 15, 1e3, 1e9, 1e100)]
    assert scores == sorted(set(scores)) and scores[-1] < 1
    assert Monitor().score_one(SAMPLES[0]) == 0.0


def saved_and_loaded(monitor, path):
    monitor.save(path, notes={"offset": 3})
    assert evostream.read_notes(path) == {"offset": 3}
    return evostream.load(path)


@pytest.mark.parametrize("stop", [0, 520, 730])
def test_copies_go_on_exactly(whole, stop, tmp_path):
    monitor = taught(stop)
    twins = [
        pickle.loads(pickle.dumps(monitor)),
        copy.deepcopy(monitor),
        monitor.clone(include_attributes=True),
        saved_and_loaded(monitor, tmp_path / "m.evo"),
    ]
    for twin in twins:
        assert_same(process(twin, stop), whole, slice(stop, None))
        assert repr(twin.incidents) == repr([change.incident for change in whole.changes[1::2]])
    assert monitor.n_rows == stop and monitor.clone().n_rows == 0


@pytest.mark.parametrize("zone", [None, UTC])
def test_incidents_are_stamped_as_the_rows_were(zone, tmp_path):
    stamps = [datetime(2025, 3, 1, tzinfo=zone) + timedelta(seconds=t) for t in T]
    monitor = Monitor(time_key="at", season=[timedelta(days=1)])
    monitor.learn_many(pd.DataFrame(X[:600], columns=NAMES).assign(at=stamps[:600]))
    loaded = saved_and_loaded(monitor, tmp_path / "m.evo")
    assert loaded.features == NAMES and loaded.incidents == monitor.incidents
    assert loaded.incidents[0].start == stamps[500]
    assert loaded.process_one(SAMPLES[600] | {"at": stamps[600]}).incident == -1


def test_with_no_stamps_it_goes_by_rows():
    monitor = Monitor()
    monitor.learn_many(X[:300])
    monitor.learn_many(X[300:600])
    assert monitor.incidents[0].start == 500 and type(monitor.incidents[0].end) is int


def test_a_season_of_ones_own():
    rows, t = np.random.default_rng(0).normal(size=(2400, 1)), 60.0 * np.arange(2400)
    rows[t % 7200 < 3600] += 30
    rows[2300:2303] -= 30
    assert Monitor(season=timedelta(hours=2)).process_many(rows, t=t).changes[-1].incident.kind == "season"


def test_a_feature_that_comes_late_is_watched_too():
    monitor = Monitor()
    monitor.process_many(Columns(NAMES[1:], X[:100, 1:]), t=T[:100])
    answers = process(monitor, 100, 600)
    assert monitor.features == ("cpu", "queue", "disk") and np.isnan(answers.expected.usual[0, 2])
    assert [(one.start, *one.reasons) for one in monitor.incidents] == [(T[500], "disk")]


def test_without_learning_only_the_rows_are_counted():
    answers = process(monitor := taught(400), 400, learn=False)
    assert [change.event for change in answers.changes] == ["open", "close"] * 2
    assert (monitor.n_rows, monitor.n_samples, monitor.clusterer.n_samples) == (900, 400, 30)


def test_clusters_are_the_operating_modes_and_a_new_one_gets_a_new_id(tmp_path):
    mode = np.where(np.arange(6000) < 3000, np.arange(6000) // 150 % 2, np.arange(6000) // 150 % 3)
    rows = np.random.default_rng(0).normal(10 * mode[:, None], 1, (6000, 2))
    whole, monitor = Monitor().process_many(rows).cluster, Monitor()
    monitor.learn_many(rows[:2500])
    monitor = saved_and_loaded(monitor, tmp_path / "m.evo")
    np.testing.assert_array_equal(monitor.process_many(rows[2500:]).cluster, whole[2500:])
    named = set(zip(mode[np.r_[1500:3000, 4500:6000]], whole[np.r_[1500:3000, 4500:6000]], strict=True))
    assert len(named) == 3 and {id for _, id in named} == set(monitor.clusterer.clusters)
    assert (monitor.clusterer.predict_many(rows[-500:]) == whole[-500:]).mean() > 0.99


def test_modes_that_nobody_asks_for_are_not_worked_out_and_take_bounded_memory(monkeypatch):
    rows = np.random.default_rng(0).normal(10 * (np.arange(30_000)[:, None] // 150 % 2), 1, (30_000, 2))
    with monkeypatch.context() as patch:
        patch.setattr(evostream.EvolvingGaussianClusterer, "learn_many", None)
        (monitor := Monitor()).learn_many(rows)
        assert len(monitor._record().arrays["monitor/mode_sample"]) <= 231
    assert len(monitor.clusterer.clusters) == len(set(monitor.process_many(rows[:300]).cluster)) == 2


def test_a_key_is_small():
    rows, monitor = np.random.default_rng(0).normal(size=(3000, 8)), Monitor()
    monitor.learn_many(rows[:10], 300 * np.arange(10))
    assert len(pickle.dumps(monitor)) < 18_000
    monitor.learn_many(rows[10:], 300 * np.arange(10, 3000))
    assert len(pickle.dumps(monitor)) < 58_000


@pytest.mark.parametrize(
    "setting",
    [
        {"sensitivity": 1e-6},
        {"direction": {"disk": "down"}},
        {"min_change": {"disk": 20, ("a", 1): 2}},
        {"min_duration": {"disk": timedelta(days=1)}},
        {"min_duration": 41},
    ],
)
def test_settings_can_be_assigned_and_are_saved(setting, tmp_path):
    ((name, value),) = setting.items()
    monitor = saved_and_loaded(taught(400), tmp_path / "m.evo")
    cloned = monitor.clone(setting, include_attributes=True)
    assert process(copy.deepcopy(monitor), 400, 600).changes
    setattr(monitor, name, value)
    for each in (saved_and_loaded(monitor, tmp_path / "m.evo"), cloned, monitor):
        assert getattr(each, name) == value and not process(each, 400, 600).changes


def test_what_shapes_the_state_is_fixed():
    with pytest.raises(AttributeError, match="season is fixed"):
        taught(40).season = None
    with pytest.raises(ValueError, match="cannot change"):
        taught(40).clone({"season": None}, include_attributes=True)


@pytest.mark.parametrize(
    "given",
    [
        {"sensitivity": 0},
        {"sensitivity": "high"},
        {"season": "daily"},
        {"season": 3600},
        {"time_key": []},
        {"direction": {"cpu": "high"}},
        {"min_change": -1},
        {"min_change": np.nan},
        {"min_duration": 1.5},
        {"min_duration": "10m"},
        {"accept_after": timedelta(0)},
        {"accept_after": {"cpu": 5}},
    ],
)
def test_bad_arguments_are_named(given):
    with pytest.raises((TypeError, ValueError), match=next(iter(given))):
        Monitor(**given)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda monitor: monitor.process_one({"disk": "full", "new": 1}, t=0), "'disk' is 'full'"),
        (lambda monitor: monitor.process_one({"new": 1}), "Earlier samples came with numbers"),
        (lambda monitor: monitor.process_many([[1, 2, 3], [1, np.inf, 3]], t=T[:2]), "in row 1"),
        (lambda monitor: monitor.process_many(X[:2], t=[0, np.nan]), "Row 1"),
        (lambda monitor: monitor.learn_one(dict.fromkeys(range(1000), 1), t=0), "at most 1,000"),
    ],
)
def test_bad_input_changes_nothing(whole, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(monitor := taught())
    monitor.learn_one({})
    assert_same(process(monitor, 520, 600), whole, slice(520, 600))


def test_a_season_needs_stamps():
    with pytest.raises(ValueError, match="season needs time stamps"):
        Monitor(season=timedelta(hours=1)).learn_one(SAMPLES[0])


def without_cache(monitor):
    header, arrays = monitor._record()
    header["stream"]["cache"]["layout"][0] += 1
    return store.Record(json.loads(json.dumps(header)), arrays)


def test_the_promised_fields_alone_keep_the_seasons_the_counters_and_the_incidents():
    rng, t = np.random.default_rng(0), 300.0 * np.arange(14 * 288)
    wave = 550 - 450 * np.cos(2 * np.pi * t / 86_400)
    rows = np.c_[
        wave * rng.normal(1, 0.04, len(t)), rng.poisson(900, len(t)).cumsum(), rng.normal(size=len(t))
    ]
    rows[2870:2900, 2] += 30
    rows[3024:3030, 0] /= 10
    (monitor := Monitor()).learn_many(rows[:2880], t[:2880])
    rebuilt = Monitor._from_record(without_cache(monitor))
    assert rebuilt.incidents == monitor.incidents and rebuilt.n_rows == 2880
    answers = rebuilt.process_many(rows[2880:], t[2880:])
    np.testing.assert_allclose(answers.expected.usual[:100, 0], wave[2880:2980], rtol=0.1)
    assert answers.rates[:, 1].all()
    told = [(one.start / 300, one.end / 300, one.kind) for one in rebuilt.incidents]
    assert told == [(2870, 2900, "shift"), (3024, 3030, "season")]


def test_a_monitor_of_the_last_release_keeps_its_seasons(tmp_path):
    monitor = evostream.load(Path(__file__).parents[1] / "released/0.2/monitor.evo")
    at = 1_741_737_600 + 300.0 * np.arange(2 * 288)
    rng, wave = np.random.default_rng(0), 550 - 450 * np.cos(2 * np.pi * at / 86_400)
    frame = pd.DataFrame(
        {"at": at, "requests": wave * rng.normal(1, 0.04, len(at)), "latency": rng.normal(40, 1, len(at))}
    )
    frame.loc[144:149, "requests"] = 100
    answers = monitor.process_many(frame)
    np.testing.assert_allclose(answers.expected.usual[:140, 0], wave[:140], rtol=0.15)
    assert [(change.event, change.incident.id) for change in answers.changes] == [
        ("close", 1),
        ("open", 2),
        ("close", 2),
    ]
    assert monitor.incidents[1].end == at[0] and monitor.incidents[2].kind == "season"


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [("cycles", "slot", 999), ("cycles", "n_slots", 999), ("metrics", "n_blocks", -9)],
)
def test_a_damaged_cache_never_reaches_the_kernel(part, field, value):
    record, watch = (monitor := taught(400))._record(), monitor._stream.watch
    getattr(watch, part)[field] = value
    record.arrays["monitor/cache"] = watch.as_bytes()
    loaded = Monitor._from_record(record)
    assert (getattr(loaded._stream.watch, part)[field] != value).all() and process(loaded, 400).changes


def test_a_file_whose_arrays_do_not_fit_is_refused():
    record = without_cache(taught(50))
    record.arrays["monitor/usual"] = record.arrays["monitor/usual"][1:]
    with pytest.raises(ValueError, match="do not match"):
        Monitor._from_record(record)


@pytest.mark.parametrize(
    ("module", "name"), [(Watch, "review"), (Incidents, "_page"), (Incidents, "end_episode")]
)
def test_after_an_interrupt_it_goes_on_as_if_there_had_been_none(whole, module, name, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monitor = taught(20)
    with monkeypatch.context() as patch:
        patch.setattr(module, name, interrupt)
        with pytest.raises(KeyboardInterrupt):
            process(monitor, 20)
    done = monitor.n_rows
    np.testing.assert_array_equal(process(monitor, done).score, whole.score[done:])
    assert [incident.id for incident in monitor.incidents] == [0, 1]


def test_threads_take_turns():
    def feed():
        for _ in range(30):
            monitor.process_many(X[:10])

    monitor = Monitor()
    threads = [threading.Thread(target=feed) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert monitor.n_rows == monitor.n_samples == 600


def test_rivers_checks(monkeypatch):
    random.seed(0)
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # which needs no download
    checks.check_estimator(Monitor())


def test_behind_a_filter():
    model = anomaly.ThresholdFilter(monitor := Monitor(time_key="at"), 0.5)
    for x, t in zip(SAMPLES[:400], T, strict=False):
        model.learn_one(x | {"at": t})
    assert monitor.n_rows > 390 and model.classify(model.score_one(SAMPLES[510] | {"disk": 40}))


@pytest.mark.parametrize("numeric", [["cpu"], []])
def test_an_unseen_category_opens_an_incident(numeric, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"zone": rng.choice(["east", "west"], 900), "cpu": X[:, 1], "id": np.arange(900)})
    frame.loc[800, "zone"] = "moon"
    frame, monitor = frame[["zone", "id", *numeric]], Monitor(categorical=["zone", "id"])
    monitor.learn_many(frame[:700])
    twin = saved_and_loaded(monitor, tmp_path / "m.evo")
    answers = monitor.process_many(frame[700:])
    verdicts = [twin.process_one(x) for x in frame[700:].to_dict("records")]
    assert [verdict.score for verdict in verdicts] == answers.score.tolist()
    assert verdicts[100].reasons == {"zone": 1.0} and answers.score.argmax() == 100
    incident = saved_and_loaded(twin, tmp_path / "m.evo").incidents[-1]
    assert (incident.start, incident.end, incident.kind, incident.seen) == (
        800,
        801,
        "spike",
        {"zone": "moon"},
    )
    assert np.flatnonzero(answers.anomaly).tolist() == [100] and monitor.features == tuple(numeric)
