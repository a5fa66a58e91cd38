import copy
import pickle
import threading
import warnings
from datetime import timedelta

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import anomaly, base, checks, compose, preprocessing

from evostream import (
    Columns,
    EvolvingGaussianClusterer,
    Monitor,
    MultivariateGaussianAnomaly,
    PerKey,
    RetiredKeysWarning,
    load,
)
from evostream.models import memory
from evostream.models.sharing import NothingToExportError
from tests.models.support import NAMES, blobs, dicts, knowledge


@pytest.fixture(autouse=True)
def retiring_quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RetiredKeysWarning)
        yield


def clusterer(**arguments):
    return EvolvingGaussianClusterer(max_cells=16, **arguments)


def detector(**arguments):
    return MultivariateGaussianAnomaly(clusterer(**arguments), false_alarm_rate=0.05)


def stream(n=120, hosts="xyz", seed=0):
    keys = np.random.default_rng(seed).choice(list(hosts), n)
    return blobs(n, seed=seed)[0], keys.tolist()


def fleet_on(X, keys, model=None, **arguments):
    fleet = PerKey(model or detector(), by="host", **arguments)
    fleet.learn_many(Columns(NAMES, X), keys=keys)
    return fleet


def all_known(fleet):
    counts = fleet.n_samples, fleet.n_rows, fleet.n_retired, fleet.features
    return [(key, knowledge(model)) for key, model in fleet.items()], counts


def lone_answers(X, keys, max_keys):
    """A dict of lone detectors, in the order of their last rows, and the rule for retiring in plain words."""
    models, last, waits, gone, mistaken, answers, retired = {}, {}, {}, {}, 0, [], []
    for row, (x, key) in enumerate(zip(dicts(X), keys, strict=True)):
        if key not in models and len(models) == max_keys:
            mistaken = row - gone.pop(key) if key in gone else mistaken
            idle_from = {k: last[k] + 10 * max(waits.get(k, mistaken), max_keys) for k in models}
            if idle_from[idle := min(idle_from, key=idle_from.get)] > row:
                answers.append((-1, 0.0, False))
                continue
            retired.append(idle)
            gone[idle] = last.pop(idle)
            del models[idle]
            waits.pop(idle, None)
        if row - last.get(key, row) > 1:
            waits[key] = max(waits.get(key, 0), row - last[key])
        model = models[key] = models.pop(key, None) or detector()
        answers.append((model.clusterer.predict_one(x), model.score_one(x), model.is_anomaly(x)))
        model.learn_one(x)
        last[key] = row
    return models, answers, retired


RUNS = st.lists(
    st.tuples(st.sampled_from(["a", "b", "c", "d", "ab", "cd"]), st.integers(1, 25)), min_size=1, max_size=9
)


@settings(max_examples=30)
@given(RUNS, st.integers(1, 3), st.integers(1, 200))
def test_answers_are_those_of_lone_models_however_rows_are_batched(runs, max_keys, size):
    keys = list("".join(part * count for part, count in runs))
    X = blobs(len(keys))[0]
    models, expected, retired = lone_answers(X, keys, max_keys)
    fleet, answers = PerKey(detector(), by="host", max_keys=max_keys), []
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        for start in range(0, len(keys), size):
            part = slice(start, start + size)
            answers += zip(*fleet.process_many(Columns(NAMES, X[part]), keys=keys[part]), strict=True)
    assert answers == expected
    assert all_known(fleet)[0] == [(key, knowledge(model)) for key, model in models.items()]
    assert [key for warning in told for key in warning.message.keys] == retired
    assert (fleet.n_samples + fleet.n_refused, fleet.n_retired) == (len(keys), len(retired))


@pytest.mark.parametrize("block", [1, 4])
def test_one_key_too_many_costs_the_others_nothing(block):
    keys = np.tile(np.arange(6).repeat(block), 50)
    with pytest.warns(RetiredKeysWarning, match="max_keys=5.* 1 were turned away, such as 5"):
        fleet = fleet_on(blobs(len(keys))[0], keys, max_keys=5)
    assert {key: model.n_samples for key, model in fleet.items()} == dict.fromkeys(range(5), 50 * block)
    assert (fleet.n_retired, fleet.n_refused) == (0, 50 * block)


def test_with_far_too_many_keys_the_fleet_settles_on_some():
    fleet = fleet_on(blobs(4000)[0], np.arange(4000) % 200, max_keys=3)
    assert min(model.n_samples for model in fleet.values()) >= 18


def test_a_slow_key_is_not_taken_for_an_idle_one():
    keys = ["slow", *["fast"] * 99] * 2 + ["slow", *["fast", "new"] * 200]
    assert sorted(fleet_on(blobs(len(keys))[0], keys, max_keys=2)) == ["fast", "slow"]


def test_keys_that_come_and_go_all_get_a_model():
    fleet = fleet_on(blobs(1200)[0], np.arange(1200) // 30, max_keys=4)
    assert (fleet.keys(), fleet.n_refused) == ([36, 37, 38, 39], 0)


def test_threads_give_the_answers_of_one(monkeypatch):
    (X, keys), found = stream(4000, "uvwxyz"), []
    monkeypatch.setattr("evostream.models.key_store.THREADED_AGE", 0)
    for n_threads in (1, 4):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", n_threads)
        fleet = PerKey(detector(), by="host")
        found.append((np.array(fleet.process_many(X, keys=keys)).tolist(), all_known(fleet)))
    assert found[0] == found[1]


def test_a_fleet_that_cannot_fit_is_refused_before_any_key_is_made(monkeypatch):
    monkeypatch.setattr(memory, "spare_bytes", lambda: 10**6)
    fleet = fleet_on(*stream(12))
    before = all_known(fleet)
    with pytest.raises(ValueError, match="5,003 keys does not fit in memory"):
        fleet.learn_many(np.ones((5000, 3)), keys=np.arange(5000))
    assert all_known(fleet) == before


@pytest.mark.parametrize(
    "assign",
    [
        lambda fleet: setattr(fleet, "false_alarm_rate", 0.2),
        lambda fleet: setattr(fleet.model, "false_alarm_rate", 0.2),
        lambda fleet: fleet.mutate({"false_alarm_rate": 0.2}),
    ],
)
def test_a_setting_holds_for_every_key_old_and_new(assign, tmp_path):
    fleet_on(*stream(12)).save(tmp_path / "m")
    assign(fleet := load(tmp_path / "m"))
    fleet.learn_one({"host": "new", "a": 1})
    fleet.save(tmp_path / "m")
    for each in (fleet, load(tmp_path / "m")):
        assert [one.false_alarm_rate for one in (each, *each.values())] == [0.2] * 5


@pytest.mark.parametrize(("name", "value"), [("false_alarm_rate", 7), ("half_life", 5), ("sensitivity", 2)])
def test_a_setting_that_cannot_hold_is_an_error(name, value):
    fleet = fleet_on(*stream(12))
    with pytest.raises((AttributeError, ValueError), match=name):
        setattr(fleet, name, value)
    assert {model.false_alarm_rate for model in (fleet, *fleet.values())} == {0.05}


def test_dicts_and_typed_categories_are_tables():
    X, keys = stream(60)
    frame = pd.DataFrame(
        {"host": pd.Categorical(keys), "zone": pd.Categorical(["e", "w"] * 30), "a": X[:, 0]}
    )
    typed, named = PerKey(detector(), by="host"), PerKey(detector(categorical=["zone"]), by="host")
    typed.learn_many(frame)
    named.learn_many(frame.to_dict("records"))
    assert all_known(typed) == all_known(named)
    with pytest.raises(ValueError, match="knows none"):
        typed.score_many(Columns(["b"], X[:, :1]), keys=keys)


def test_single_samples_do_as_a_batch_does():
    X, keys = blobs(180)[0], [*"xy" * 10, *"yz" * 40, *"zx" * 40]
    fleet, scores = PerKey(detector(), by="host", max_keys=2), []
    for x, key in zip(dicts(X), keys, strict=True):
        scores.append(fleet.score_one(x | {"host": key}))
        fleet.learn_one(x | {"host": key})
    batched = PerKey(detector(), by="host", max_keys=2)
    assert scores == batched.process_many(Columns(NAMES, X), keys=keys).score.tolist()
    assert all_known(fleet) == all_known(batched)
    assert fleet.n_retired == 2


def test_weights_stamps_and_reasons_go_with_their_rows():
    (X, keys), w, t = stream(400, "xy"), np.arange(400) % 3 + 1, np.arange(400.0)
    X[390:, 1] += 100
    fleet = PerKey(detector(half_life=500), by="host")
    answers, reasons = fleet.explain_many(Columns(NAMES, X), w=w, t=t, keys=keys)
    assert list(reasons) == np.flatnonzero(answers.anomaly).tolist() != []
    rows, lone = np.flatnonzero(np.array(keys) == "y"), detector(half_life=500)
    _, expected = lone.explain_many(Columns(NAMES, X[rows]), w=w[rows], t=t[rows])
    assert knowledge(fleet["y"]) == knowledge(lone)
    assert expected and all(reasons[rows[row]] == shares for row, shares in expected.items())


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_hold_keys_and_stamps_in_columns(library):
    X, keys = stream()
    at = np.datetime64("2026-01-01", "us") + np.arange(len(X)) * np.timedelta64(1, "m")
    frame = library.DataFrame(
        {"at": at, "site": np.arange(len(X)) % 2, "host": keys} | dict(zip(NAMES, X.T, strict=True))
    )
    model = clusterer(time_key="at", half_life=timedelta(hours=1))
    fleet, lone = PerKey(model, by=["site", "host"]), model.clone()
    fleet.learn_many(frame)
    rows = np.flatnonzero((np.array(keys) == "x") & (np.arange(len(X)) % 2 == 1))
    lone.learn_many(Columns(NAMES, X[rows]), t=at[rows])
    assert (len(fleet), fleet.features) == (6, NAMES)
    assert knowledge(fleet[1, "x"]) == knowledge(lone)
    labels = fleet.predict_many(frame)
    assert isinstance(labels, library.Series)
    assert labels.to_numpy()[rows].tolist() == lone.predict_many(X[rows]).tolist()


def test_categories_reach_each_keys_model_as_they_are(tmp_path):
    (X, keys), model = stream(60, "xy"), detector(categorical=["service"])
    frame = pd.DataFrame({"service": ["web", "mail", None, 7] * 15, "host": keys, "a": X[:, 0]})
    fleet, lone = PerKey(model, by="host"), model.clone()
    scores = fleet.process_many(frame).score[frame.host == "x"]
    assert scores.equals(lone.process_many(frame[frame.host == "x"].drop(columns="host")).score)
    fleet.save(tmp_path / "m")
    fleet, row = load(tmp_path / "m"), [[1.0, "mail"]]
    assert (fleet.features, knowledge(fleet["x"])) == (lone.clusterer.features, knowledge(lone))
    assert fleet.process_many(row, keys=["x"]).score == lone.process_many(row).score
    assert fleet.usual_one({"host": "x", "a": 1}) == lone.usual_one({"a": 1}) != {}
    with pytest.raises(TypeError, match="category"):
        fleet.learn_many(Columns(["service"], [["web"], [np.inf]]), keys=["x", "y"])
    assert knowledge(fleet["x"]) == knowledge(lone)


@pytest.mark.parametrize("model", [clusterer, detector, Monitor])
def test_every_method_for_samples_and_tables_is_passed_on(model):
    def methods(of):
        return {name for name in dir(of) if name.endswith(("_one", "_many")) and name[0] != "_"}

    assert methods(PerKey(model(), by="host")) >= methods(model())


def test_an_array_may_hold_the_key_and_numbers_of_any_type_are_one_key():
    fleet = PerKey(clusterer(), by=0)
    fleet.learn_many(np.array([[7, 1.5], [8, 2.5], [7, 3.5]]))
    fleet.learn_one({0: np.int32(8), 1: 4.5})
    fleet.learn_many([[2**60 + 1, 0.5]])
    assert [(key, type(key), model.n_samples) for key, model in fleet.items()] == [
        (7, int, 2),
        (8, int, 2),
        (2**60 + 1, int, 1),
    ]
    assert fleet.features == (1,)


def faulty_stream(n=1600):
    """Two hosts in turn, each of which has a fault."""
    X = np.random.default_rng(0).normal(size=(n, 3))
    X[n - 300 : n - 260 : 2, 0] += 30
    X[n - 279 : n - 240 : 2, 2] += 30
    return X, ["x", "y"] * (n // 2), 30.0 * np.arange(n)


def test_monitors_give_their_own_bands_and_incidents(tmp_path):
    (X, keys, t), fleet = faulty_stream(), PerKey(Monitor(), by="host")
    lone, first = {"x": Monitor(), "y": Monitor()}, {"x": {"c": 0.0}, "y": {"b": 0.0}}
    for key, x in first.items():  # so that each has its features in another order
        assert fleet.process_one(x | {"host": key}, t=-1).score == lone[key].process_one(x, t=-1).score
    fleet.save(tmp_path / "m")
    fleet = load(tmp_path / "m")
    verdicts, changes = fleet.process_many(Columns(NAMES, X), t, keys=keys), []
    for start, (key, monitor) in enumerate(lone.items()):
        own = monitor.process_many(Columns(NAMES, X[start::2]), t[start::2])
        for name in ("score", "anomaly", "incident", "cluster"):
            np.testing.assert_array_equal(getattr(verdicts, name)[start::2], getattr(own, name))
        order = [monitor.features.index(name) for name in fleet.features]
        np.testing.assert_array_equal(
            np.array(verdicts.expected)[:, start::2], np.array(own.expected)[..., order]
        )
        changes += [(start + 2 * row, event, incident, key) for row, event, incident in own.changes]
        assert fleet.incidents[key] == monitor.incidents
    assert verdicts.changes == sorted(changes)


def test_frozen_monitors_follow_their_rows_and_make_no_key(tmp_path):
    (X, keys, t), fleet, lone = faulty_stream(), PerKey(Monitor(), by="host"), Monitor()
    fleet.learn_many(X[:1000:2], t[:1000:2], keys=keys[:1000:2])
    lone.learn_many(X[:1000:2], t[:1000:2])
    fleet.save(tmp_path / "m")
    verdicts = fleet.process_many(X[1000:], t[1000:], learn=False, keys=keys[1000:])
    assert verdicts.score[::2].tolist() == lone.process_many(X[1000::2], t[1000::2], False).score.tolist()
    assert not verdicts.score[1::2].any() and np.isnan(verdicts.expected.high[1::2]).all()
    assert fleet.process_one({"host": "y", 0: 1.0}, t=t[-1], learn=False).incident == -1
    fleet.save(tmp_path / "m")
    assert (fleet.keys(), fleet.n_samples, fleet.n_rows) == (["x"], 500, 1101)
    assert load(tmp_path / "m").incidents == {"x": lone.incidents}


def test_asking_and_frozen_calls_make_no_key_and_change_none():
    X, keys = stream()
    fleet = fleet_on(X, keys, max_keys=3)
    before, asked = all_known(fleet), ["x", "new"] * 60
    answers = fleet.process_many(Columns(NAMES, X), keys=asked, learn=False)
    assert answers.score[::2].tolist() == fleet["x"].score_many(X[::2]).tolist()
    assert answers.score.tolist() == fleet.score_many(X, keys=asked).tolist()
    assert set(answers.cluster[1::2]) == {-1} and not answers.score[1::2].any()
    assert fleet.score_one({"host": "new", "a": 1}) == fleet.score_one({}) == 0
    fleet.learn_one({})
    assert len(fleet.process_many(np.empty((0, 3))).score) == 0
    assert all_known(fleet) == before
    with pytest.raises(KeyError):
        fleet["new"]


GOOD = Columns(NAMES, np.ones((3, 3)))
KEYS = ["x", "new", "y"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": Columns(NAMES, [[1, 2, 3], [1, 2, 3], [1, 2, np.inf]]), "keys": KEYS}, "'c' is inf"),
        ({"X": Columns(NAMES, [[1, 2, 3], [1, 2, 3], [1, 2, "hot"]]), "keys": KEYS}, "'c' is 'hot'"),
        ({"X": GOOD, "keys": KEYS, "w": [1, 1, -1]}, "row 2"),
        ({"X": GOOD, "keys": KEYS, "t": [1, 2, np.nan]}, "Row 2"),
        ({"X": GOOD, "keys": ["new", "x", "y"], "t": [1, 2, 3]}, "Earlier samples came with no stamps"),
        ({"X": GOOD, "keys": ["x", "y", None]}, "Row 2 has no key"),
        ({"X": pd.DataFrame({"host": ["x", None], "a": [1, 2]})}, "Row 1 has no key"),
        ({"X": GOOD, "keys": ["x", "y", ["z"]]}, "A key must be"),
        ({"X": GOOD, "keys": "xyz"}, "a key for each of the 3 rows"),
        ({"X": GOOD}, "no column 'host'"),
        ({"X": Columns(range(255), np.ones((2, 255))), "keys": ["new", "x"]}, "258 features"),
    ],
)
def test_a_bad_batch_teaches_no_key_and_retires_none(arguments, message):
    fleet = fleet_on(*stream(12), detector(covariance="full"), max_keys=3)
    before = all_known(fleet)
    with pytest.raises((TypeError, ValueError), match=message):
        fleet.process_many(**arguments)
    assert all_known(fleet) == before


@pytest.mark.parametrize("x", [{"host": "new", "a": "hot"}, {"a": 1}, {"host": np.nan, "a": 1}, [1, 2]])
def test_a_bad_sample_makes_no_key_and_retires_none(x):
    fleet = fleet_on(*stream(12), max_keys=3)
    before = all_known(fleet)
    with pytest.raises((TypeError, ValueError)):
        fleet.learn_one(x)
    assert all_known(fleet) == before


def test_an_interrupted_batch_leaves_a_fleet_that_goes_on(monkeypatch, tmp_path):
    X, keys = stream(30, "uvwxyz")
    fleet, process = PerKey(clusterer(), by="host"), EvolvingGaussianClusterer.process

    def interrupted(model, *arguments, **named):
        if fleet.n_samples:
            raise KeyboardInterrupt
        return process(model, *arguments, **named)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EvolvingGaussianClusterer, "process", interrupted)
        fleet.learn_many(X, keys=keys)
    fleet.save(tmp_path / "m")
    fleet.learn_many(X, keys=keys)
    assert fleet.n_samples == sum(model.n_samples for model in fleet.values()) == 30 + keys.count(keys[0])


def test_the_first_warning_names_the_key_and_points_at_the_caller():
    fleet = fleet_on(np.ones((30, 3)), ["old", *"x" * 29], max_keys=2)
    with pytest.warns(RetiredKeysWarning, match="max_keys=2.*'old'") as told:
        fleet.learn_one({"host": "y", "a": 1})
    with pytest.warns(RetiredKeysWarning, match="turned away") as also:
        fleet.learn_many(np.ones((1, 3)), keys=["z"])
    assert told[0].filename == also[0].filename == __file__


def test_threads_take_turns():
    X, fleet = blobs(60)[0], PerKey(clusterer(), by="host")

    def feed(own):
        for x in dicts(X):
            fleet.learn_one(x | {"host": own})
            fleet.learn_many(Columns(NAMES, X[:2]), keys=["shared", "shared"])

    threads = [threading.Thread(target=feed, args=(own,)) for own in "xyz"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert knowledge(fleet["x"]) == knowledge(fleet["y"]) == knowledge(fleet["z"])
    assert (fleet["shared"].n_samples, fleet.n_samples) == (360, 540)


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda fleet: pickle.loads(pickle.dumps(fleet)), lambda fleet: fleet.clone({}, True)],
)
def test_copies_go_on_alike_and_apart(duplicate):
    fleet = fleet_on(*stream(40), max_keys=3)
    twin, (X, keys) = duplicate(fleet), stream(20, "wxxxyyyz", seed=1)
    before = all_known(fleet)
    twin.learn_many(X, keys=keys)
    assert all_known(fleet) == before
    fleet.learn_many(X, keys=keys)
    assert all_known(fleet) == all_known(twin)


def test_a_clone_may_change_the_limit_and_the_arguments():
    fleet = fleet_on(*stream(40))
    assert (len(fleet.clone()), fleet.clone()._get_params()) == (0, fleet._get_params())
    with pytest.warns(RetiredKeysWarning):
        smaller = fleet.clone({"max_keys": 2, "model": {"false_alarm_rate": 0.2}}, include_attributes=True)
    assert smaller.keys() == fleet.keys()[1:]
    assert {model.false_alarm_rate for model in [smaller.model, *smaller.values()]} == {0.2}
    with pytest.raises(AttributeError, match="clone"):
        fleet.max_keys = 2


def test_fleets_are_merged_and_exported_key_by_key():
    here, there = fleet_on(*stream(60, "xy")), fleet_on(*stream(60, "yz", seed=1))
    before, merged = all_known(here), here.merge(there)
    assert (merged.keys(), merged.n_samples, all_known(here)) == (["x", *there], 120, before)
    assert knowledge(merged["y"]) == knowledge(here["y"].merge(there["y"]))
    assert knowledge(merged["z"]) == knowledge(there["z"]) and merged["z"] is not there["z"]
    assert knowledge(here.export(3)["x"]) == knowledge(here["x"].export(3))
    assert here.clone({"max_keys": 2}, include_attributes=True).merge(there).keys() == there.keys()
    with pytest.raises(TypeError, match="same model"):
        here.merge(PerKey(clusterer(), "host"))


def test_an_export_leaves_out_small_keys_but_hides_no_mistake():
    fleet = fleet_on(*stream(60, "xy"))
    fleet.learn_one({"host": "new", "a": 1.0})
    assert sorted(fleet.export(3)) == ["x", "y"]
    with pytest.raises(NothingToExportError, match="lower it"):
        fleet.export(100)
    with pytest.raises(ValueError, match="whole number"):
        fleet.export(0)


def test_each_key_keeps_its_ids_from_round_to_round():
    def site(centres, hosts):
        fleet = PerKey(EvolvingGaussianClusterer(), "host")
        fleet.learn_many([{"host": host, "a": at} for host in hosts for at in centres] * 40)
        return fleet

    asked = [{"host": host, "a": at} for host in "xy" for at in (0.0, 50.0, 100.0)]
    first = site([0.0, 50.0], "xy").merge(site([100.0], "xy"))
    sites = site([100.0], "x"), site([50.0, 0.0], "x"), site([100.0, 50.0, 0.0], "y")
    ids = first.predict_many(asked).tolist()
    assert sites[0].merge(*sites[1:]).predict_many(asked).tolist() != ids
    assert sites[0].merge(*sites[1:], previous=first).predict_many(asked).tolist() == ids
    with pytest.raises(TypeError, match="same model"):
        first.merge(previous=first["x"])


@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame, list])
def test_a_verdict_goes_to_its_own_key_and_is_saved(form, tmp_path):
    fleet, X = PerKey(MultivariateGaussianAnomaly(), "host"), np.random.default_rng(0).normal(size=(3000, 2))
    fleet.learn_many(Columns(["a", "b"], X), keys=["x", "y", "z"] * 1000)
    fleet.save(tmp_path / "m.evo")
    odd = [{"host": host, "a": 9.0, "b": 0.0} for host in "xyz"]
    for rows, verdicts in ([*odd, odd[0] | {"host": "other"}], False), (odd, [0, 1]), (odd, [0, 1, None]):
        with pytest.raises(ValueError, match=r"no key|verdict"):
            fleet.feedback_many(form(rows), verdicts)
    assert list(map(fleet.is_anomaly, odd)) == [True, True, True]
    fleet.feedback_many(form(odd[:2]), [False, True])
    fleet.feedback_one(odd[2], False)
    fleet.save(tmp_path / "m.evo")
    assert list(map(load(tmp_path / "m.evo").is_anomaly, odd)) == [False, True, False]
    assert (fleet.n_rows, fleet.n_samples) == (3000, 3000)


def test_a_fleet_of_clusterers_abstains_and_gives_distances():
    fleet = PerKey(EvolvingGaussianClusterer(), "host")
    fleet.learn_many(np.random.default_rng(0).normal(size=(300, 1)), keys=["x"] * 300)
    far = {"host": "x", 0: 99.0}
    assert (fleet.predict_one(far), fleet.predict_one(far, abstain=True)) == (*fleet["x"].clusters, -1)
    assert fleet.transform_one(far) == fleet["x"].transform_one({0: 99.0})
    assert fleet.transform_one(far | {"host": "other"}) == {}


@pytest.mark.parametrize("model", [clusterer, detector, Monitor])
def test_rivers_checks_that_need_no_data(model):
    fleet = PerKey(model(), by="host")
    for check in checks.yield_checks(fleet):
        if "dataset" not in getattr(check, "keywords", {}):  # whose rows have no key
            check(fleet.clone())


def test_river_takes_it_for_the_wrapped_kind():
    clusters, scores = PerKey(clusterer(), "host"), PerKey(detector(), "host")
    assert isinstance(clusters, base.Clusterer) and not isinstance(clusters, base.AnomalyDetector)
    assert isinstance(scores, base.AnomalyDetector) and not hasattr(scores, "predict_one")
    scaled = compose.Select("host") + (compose.Discard("host") | preprocessing.StandardScaler())
    pipeline = scaled | anomaly.QuantileFilter(scores, q=0.99, protect_anomaly_detector=False) | clusters
    X, keys = stream(60)
    for x, key in zip(dicts(X), keys, strict=True):
        pipeline.learn_one(x | {"host": key})
    assert scores.n_samples == 60 and sorted(clusters) == ["x", "y", "z"]
    assert pipeline.predict_one(x | {"host": key}) in clusters[key].centers
    assert pipeline.clone().predict_one(x | {"host": key}) == -1
    assert "PerKey" in pipeline._repr_html_()


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (preprocessing.StandardScaler() | clusterer(), {"by": "host"}, "wrap only that step"),
        (EvolvingGaussianClusterer, {"by": "host"}, "call it"),
        (clusterer(), {"by": []}, "by must be"),
        (clusterer(), {"by": "host", "max_keys": 0}, "max_keys"),
        (detector(categorical=["host"]), {"by": "host"}, "categorical"),
        (clusterer(time_key="at"), {"by": "at"}, "time_key"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PerKey(model, **arguments)


def test_a_model_that_has_learned_gives_only_its_arguments():
    model = clusterer()
    model.learn_one({"a": 1})
    with pytest.warns(UserWarning, match="starts blank"):
        assert PerKey(model, "host").predict_one({"host": "x", "a": 1}) == -1
