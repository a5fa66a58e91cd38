import copy
import os
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from evostream import Columns, Monitor, PerKey, load
from tests.models.support import NAMES
from tests.models.test_per_key import all_known, detector, faulty_stream, stream

distributed = pytest.importorskip("distributed")

from evostream.dask import fleets, spread  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore::evostream.RetiredKeysWarning"),
    pytest.mark.filterwarnings("error:.*this process does the work"),
]
LOOPBACK = {"processes": True, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
LOOPBACK["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(n_workers=2, **LOOPBACK) as cluster:
        yield cluster
        cluster.wait_for_workers(2, timeout=60)  # or closing would race with a replacement's start


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def pair():
    return [PerKey(detector(), by="host", max_keys=4) for _ in range(2)]


def step(fleet, alone, seed, **arguments):
    """Give both a batch with more keys than they have room for."""
    X, keys = stream(30, "uuuuvvvvwwwwxxxyz", seed)
    found, expected = (
        each.process_many(Columns(NAMES, X), keys=keys, **arguments) for each in (fleet, alone)
    )
    np.testing.assert_array_equal(found, expected)


def test_all_calls_answer_as_in_one_process(client, tmp_path, monkeypatch):
    monkeypatch.setattr(fleets, "MOST_LOGGED_BYTES", 5000)
    fleet, alone = pair()
    step(fleet, alone, 0)
    with spread(fleet, client):
        for seed in range(1, 4):
            step(fleet, alone, seed)
            step(fleet, alone, seed + 10, learn=False)
            step(fleet, alone, seed + 20)
            for each in (fleet, alone):
                each.learn_one({"host": "uzq"[seed - 1], "a": 1.0})
                each[each.keys()[0]].learn_one({"b": 2.0})
        step(fleet, alone, 4)
        assert all(client.has_what().values())
        fleet.save(tmp_path / "m")
        assert all_known(load(tmp_path / "m")) == all_known(alone)
        step(fleet, alone, 5)
        assert all_known(pickle.loads(pickle.dumps(fleet))) == all_known(alone)
        step(fleet, alone, 6)
        with pytest.raises(ValueError, match="already"), spread(fleet, client):
            pass
    step(fleet, alone, 7)
    assert all_known(fleet) == all_known(alone)


def test_monitors_give_the_same_incidents(client):
    (X, keys, t), fleet = faulty_stream(), PerKey(Monitor(), by="host")
    expected = fleet.clone().process_many(X, t, keys=keys)
    with spread(fleet, client):
        fleet.learn_many(X[:1000], t[:1000], keys=keys[:1000])
        found = fleet.process_many(X[1000:], t[1000:], keys=keys[1000:])
    np.testing.assert_array_equal(found.score, expected.score[1000:])
    assert [change[1:] for change in found.changes] == [change[1:] for change in expected.changes] != []


def test_a_workers_warning_reaches_the_caller(client):
    t = np.insert(np.arange(50.0), 40, 1e9)
    with (
        spread(PerKey(detector(half_life=100), by="host"), client) as fleet,
        pytest.warns(UserWarning, match="stamp"),
    ):
        fleet.learn_many(stream(51)[0], t=t, keys=["x"] * 51)


def test_an_interrupted_batch_teaches_no_key(client, monkeypatch):
    fleet, alone = (PerKey(detector(), by="host") for _ in range(2))

    def interrupted(store, at, future):
        future.result()
        raise KeyboardInterrupt

    with spread(fleet, client):
        step(fleet, alone, 0)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(fleets.ClusterStore, "_result", interrupted)
            fleet.learn_many(Columns(NAMES, np.ones((2, 3))), keys=["u", "v"])
        step(fleet, alone, 1)
    assert dict(all_known(fleet)[0]) == dict(all_known(alone)[0])


def test_a_setting_reaches_the_keys_on_the_workers(client):
    fleet, alone = pair()
    with spread(fleet, client):
        step(fleet, alone, 0)
        fleet.false_alarm_rate = alone.false_alarm_rate = 0.3
        step(fleet, alone, 1)
    assert {model.false_alarm_rate for model in fleet.values()} == {0.3}


def test_a_paused_workers_keys_go_on_elsewhere(client):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or it would unpause itself
        dask_worker.status = distributed.Status[name]

    def pause_and_submit(store, at, *job):
        if at == victim:
            client.run(set_status, "paused", workers=[victim])
        return submit(store, at, *job)

    (fleet, alone), victim, submit = pair(), min(client.nthreads()), fleets.ClusterStore._submit
    try:
        with spread(fleet, client), pytest.MonkeyPatch.context() as patch:
            step(fleet, alone, 0)
            patch.setattr(fleets.ClusterStore, "_submit", pause_and_submit)
            with pytest.warns(UserWarning, match="was paused"):
                step(fleet, alone, 1)
            step(fleet, alone, 2)
    finally:
        client.run(set_status, "running", workers=[victim])
    assert all_known(fleet) == all_known(alone)


def test_no_workers_and_a_lost_scheduler_lose_no_row(tmp_path):
    fleet, alone = pair()
    with (
        distributed.LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        distributed.Client(cluster.scheduler_address, set_as_default=False, timeout=2) as client,
        spread(fleet, client),
    ):
        with pytest.warns(UserWarning, match="no running worker"):
            step(fleet, alone, 0)
        cluster.scale(1)
        client.wait_for_workers(1, timeout=60)
        step(fleet, alone, 1)
        assert all(client.has_what().values())
        cluster.sync(cluster.scheduler.close)
        with pytest.warns(UserWarning, match="this process does the work"):
            step(fleet, alone, 2)
        step(fleet, alone, 3)
        fleet.save(tmp_path / "m")
    assert all_known(load(tmp_path / "m")) == all_known(alone)


def test_a_killed_worker_changes_no_answer(client, tmp_path):
    def die_after_one_key():
        from evostream.models import key_store

        def reply(*parts):
            (tmp_path / "died").write_text(str(os.getpid()))
            os._exit(1)

        key_store.Reply = reply

    fleet, alone = pair()
    victim, pid = next(iter(client.run(os.getpid).items()))
    with spread(fleet, client):
        step(fleet, alone, 0)
        fleet.save(tmp_path / "m")
        step(fleet, alone, 1)
        client.run(die_after_one_key, workers=[victim])
        with pytest.warns(UserWarning, match="this process does the work"):
            step(fleet, alone, 2)
        client.wait_for_workers(2, timeout=60)
        step(fleet, alone, 3)
        assert all(client.has_what().values())  # the replacement has taken its share
    assert (tmp_path / "died").read_text() == str(pid)
    assert all_known(fleet) == all_known(alone)


class ForgetfulClient:
    """Runs tasks at once. At random its workers change, and a task finds their models spilled and lost."""

    status = "running"

    def __init__(self, rng):
        self.rng = rng

    def scheduler_info(self, n_workers):
        return {
            "workers": {at: {"status": "running" if self.rng.random() < 0.95 else "paused"} for at in "ab"}
        }

    def submit(self, task, *arguments, **options):
        if arguments:
            held = arguments[0].result()
            arguments = copy.copy(held) if self.rng.random() < 0.2 else held, *arguments[1:]
        value = task(*arguments)
        return SimpleNamespace(result=lambda timeout=None: value)


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_calls_and_losses_changes_no_answer(seed):
    rng, (fleet, alone) = np.random.default_rng(seed), pair()
    with warnings.catch_warnings(action="ignore"), spread(fleet, ForgetfulClient(rng)):
        for turn in range(30):
            X, keys = stream(rng.integers(1, 40), "uvwxyzuvwxyz"[turn // 4 :][:2], rng.integers(1000))
            if rng.random() < 0.2:
                for each in (fleet, alone):
                    each.learn_one({"host": keys[0], "a": X[0, 0]})
            else:
                given = {"X": Columns(NAMES, X), "keys": keys, "learn": rng.random() < 0.8}
                np.testing.assert_array_equal(fleet.process_many(**given), alone.process_many(**given))
    assert all_known(fleet) == all_known(alone)
    assert fleet.n_retired


def test_only_a_fleet_can_be_spread():
    with pytest.raises(TypeError, match="PerKey"), spread(detector()):
        pass
