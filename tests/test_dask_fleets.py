import copy
import os
import pickle

import numpy as np
import pytest

from evostream import Columns, Monitor, PerKey, load
from tests.models.support import NAMES
from tests.models.test_per_key import all_known, detector, faulty_stream, stream

distributed = pytest.importorskip("distributed")

from evostream.dask import fleets, spread  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::evostream.RetiredKeysWarning")


@pytest.fixture(scope="module")
def cluster():
    options = {"processes": True, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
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
    """Give both a batch in which keys come, are retired and come back."""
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


def test_a_batch_that_fails_teaches_no_key(client, monkeypatch):
    fleet, alone = (PerKey(detector(), by="host") for _ in range(2))

    def interrupted(futures):
        for future in futures:
            future.exception()  # which waits for it
        raise KeyboardInterrupt

    with spread(fleet, client):
        step(fleet, alone, 0)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(client, "gather", interrupted)
            fleet.learn_many(Columns(NAMES, np.ones((2, 3))), keys=["u", "v"])
        step(fleet, alone, 1)
    assert all_known(fleet)[0] == all_known(alone)[0]


def test_the_fleet_outlives_its_cluster(client):
    fleet, alone = pair()
    with spread(fleet, client):
        for seed in range(3):
            step(fleet, alone, seed)
        client.close()
    assert all_known(fleet) == all_known(alone)


def test_a_killed_worker_changes_no_answer(client, tmp_path):
    def die_after_one_key():
        from evostream.models import per_key_shelf

        def reply(*parts):
            (tmp_path / "died").write_text(str(os.getpid()))
            os._exit(1)

        per_key_shelf.Reply = reply

    fleet, alone = pair()
    victim, pid = next(iter(client.run(os.getpid).items()))
    with spread(fleet, client):
        step(fleet, alone, 0)
        fleet.save(tmp_path / "m")
        step(fleet, alone, 1)
        client.run(die_after_one_key, workers=[victim])
        for seed in range(2, 5):
            step(fleet, alone, seed)
        client.wait_for_workers(2, timeout=60)
        step(fleet, alone, 5)
        assert all(client.has_what().values())  # the replacement has taken its share
    assert (tmp_path / "died").read_text() == str(pid)
    assert all_known(fleet) == all_known(alone)


class ForgetfulClient:
    """Runs tasks at once. At random, a task finds a copy of its station, as after a death or a spill."""

    def __init__(self, rng):
        self.rng = rng

    def wait_for_workers(self, count):
        pass

    def nthreads(self):
        return dict.fromkeys(self.rng.choice(list("abcd"), 3, p=[0.33, 0.33, 0.33, 0.01]).tolist(), 1)

    def submit(self, task, *arguments, **options):
        return task(
            *(copy.copy(arguments[0]), *arguments[1:]) if arguments and self.rng.random() < 0.2 else arguments
        )

    def gather(self, results):
        return results


@pytest.mark.parametrize("seed", [0, 1, 12])
def test_any_mix_of_calls_and_losses_changes_no_answer(seed):
    rng, (fleet, alone) = np.random.default_rng(seed), pair()
    with spread(fleet, ForgetfulClient(rng)):
        for _ in range(12):
            X, keys = stream(rng.integers(1, 5), "uuvvwwxyz", rng.integers(1000))
            if rng.random() < 0.2:
                for each in (fleet, alone):
                    each.learn_one({"host": keys[0], "a": X[0, 0]})
            else:
                given = {"X": Columns(NAMES, X), "keys": keys, "learn": rng.random() < 0.8}
                np.testing.assert_array_equal(fleet.process_many(**given), alone.process_many(**given))
    assert all_known(fleet) == all_known(alone)


def test_only_a_fleet_can_be_spread():
    with pytest.raises(TypeError, match="PerKey"), spread(detector()):
        pass
