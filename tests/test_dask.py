import os
import pickle
import sys
import warnings
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pytest

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from tests.models.support import knowledge

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402
import pandas as pd  # noqa: E402

from evostream.dask import FAN_IN, apply, learn, merge_tree  # noqa: E402

NAMES = ["volts", "amps", "heat"]
CENTRES = np.array([[0.0, 0, 0], [30, 0, 10], [0, 30, -10]])


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def rows(n, seed=0):
    rng = np.random.default_rng(seed)
    return CENTRES[rng.integers(len(CENTRES), size=n)] + rng.normal(size=(n, 3))


def frame_of(X, partitions, **columns):
    return dd.from_pandas(pd.DataFrame(X, columns=NAMES).assign(**columns), npartitions=partitions)


def exact(**settings):
    return EvolvingGaussianClusterer(half_life=None, max_cells=32, **settings)


def pooled(model):
    """The weight and mean of all that a model holds."""
    groups = [*model.clusters.values(), *filter(None, [model.noise])]
    weights = np.array([group.weight for group in groups])
    return weights.sum(), weights @ [group.mean for group in groups] / weights.sum()


def assert_same(first, second):
    assert knowledge(first) == knowledge(second)
    assert (first.features, first.events) == (second.features, second.events)


@pytest.mark.parametrize("partitions", [1, 3, FAN_IN + 1])
def test_every_row_counts_once(partitions):
    X, blank = rows(1800), exact()
    model = learn(blank, frame_of(X, partitions))
    weight, mean = pooled(model)
    assert (model.n_samples, model.features, blank.n_samples) == (1800, tuple(NAMES), 0)
    assert weight == pytest.approx(1800)
    assert mean == pytest.approx(X.mean(axis=0))
    assert len(set(model.predict_many(CENTRES))) == len(CENTRES)


def test_one_partition_is_learned_as_by_learn_many():
    X, expected = rows(500), exact()
    expected.learn_many(X)
    assert_same(learn(exact(), da.from_array(X, chunks=(500, 2))), expected)


def test_what_the_model_knew_counts_once_and_names_the_columns():
    old, new, model = rows(300), rows(900, seed=1) + 1, exact()
    model.learn_many(Columns(NAMES, old))
    before = pickle.loads(pickle.dumps(model))
    result = learn(model, da.from_array(new, chunks=(300, 3)))
    weight, mean = pooled(result)
    assert result.features == tuple(NAMES)
    assert weight == pytest.approx(1200)
    assert mean == pytest.approx(np.vstack([old, new]).mean(axis=0))
    assert_same(model, before)


@pytest.mark.parametrize("partitions", [1, 3, FAN_IN + 1])
def test_a_table_that_is_learned_anew_keeps_the_previous_ids(partitions):
    def in_order(X, sign):
        return frame_of(X[np.argsort(sign * (X[:, 0] - X[:, 1]))], partitions)

    first, again = learn(exact(), in_order(rows(900), 1)), in_order(rows(900, seed=1), -1)
    ids, kept = first.predict_many(CENTRES).tolist(), learn(exact(), again, previous=first)
    assert learn(exact(), again).predict_many(CENTRES).tolist() != ids
    assert (kept.predict_many(CENTRES).tolist(), kept.n_samples) == (ids, 900)
    merged = merge_tree([dask.delayed(learn(exact(), again))] * partitions, first)
    assert merged.compute().predict_many(CENTRES).tolist() == ids


def test_weights_are_not_features():
    X, w = rows(600), np.random.default_rng(1).uniform(0, 3, 600)
    by_frame = learn(exact(), frame_of(X, 2, count=w), w="count")
    by_array = learn(exact(), da.from_array(X, chunks=(250, 3)), w=da.from_array(w, chunks=170))
    for model in (by_frame, by_array):
        weight, mean = pooled(model)
        assert len(model.features) == 3
        assert weight == pytest.approx(w.sum())
        assert mean == pytest.approx(np.average(X, axis=0, weights=w))


@pytest.mark.parametrize(("time_key", "t"), [("at", None), (None, "at")])
def test_stamps_age_every_partition_to_the_latest(time_key, t):
    stamps = pd.date_range("2024-01-01", periods=600, freq="min")
    model = EvolvingGaussianClusterer(half_life=timedelta(hours=5), time_key=time_key, max_cells=32)
    frame = frame_of(rows(600), 3, at=stamps)
    model = learn(model, frame, t=t)
    assert model.features == tuple(NAMES)
    assert pooled(model)[0] == pytest.approx((0.5 ** (np.arange(600) / 300)).sum())
    assert len(apply(model, frame).compute()) == 600


def test_empty_partitions_leave_no_trace():
    X = rows(600)
    gappy = da.from_array(X, chunks=((0, 300, 0, 300, 0), 3))
    model = learn(exact(), gappy)
    assert_same(model, learn(exact(), da.from_array(X, chunks=(300, 3))))
    assert apply(model, gappy).compute().shape == (600,)


def test_an_empty_collection_gives_a_copy():
    frame, model = frame_of(rows(100), 2), exact()
    nothing = frame[frame.volts > 1000]
    assert learn(model, nothing).n_samples == 0
    model.learn_many(Columns(NAMES, rows(100)))
    result = learn(model, nothing)
    assert result._learner is not model._learner
    assert_same(result, model)
    assert apply(MultivariateGaussianAnomaly(model), nothing).compute().shape == (0, 3)


def test_chunks_of_unknown_length():
    X = da.from_array(rows(600), chunks=(300, 3))
    kept = X[X[:, 0] < 15]
    model = learn(exact(), kept, w=da.ones_like(X[:, 0])[X[:, 0] < 15] * 2)
    assert pooled(model)[0] == pytest.approx(2 * len(kept.compute()))
    assert len(apply(model, kept).compute()) == model.n_samples


@pytest.mark.parametrize("density", ["mixture", "single"])
def test_a_detector_answers_as_it_would_alone(density):
    detector = MultivariateGaussianAnomaly(exact(), density=density, false_alarm_rate=0.01)
    detector = learn(detector, frame_of(rows(2000), 2))
    X = rows(400, seed=1)
    X[7] = 500
    table = pd.DataFrame(X, columns=NAMES, index=range(1000, 1400)).assign(note="text")
    answers = apply(detector, dd.from_pandas(table[["note", *NAMES[::-1]]], npartitions=3))
    found = answers.compute()
    assert (detector.density, detector.learn, detector.clusterer.n_samples) == (density, True, 2000)
    assert found.dtypes.equals(answers.dtypes)
    assert found.index.equals(table.index)
    np.testing.assert_array_equal(found.cluster, detector.clusterer.predict_many(X))
    np.testing.assert_array_equal(found.score, detector.score_many(X))
    assert found.anomaly.tolist() == [detector.is_anomaly(dict(zip(NAMES, x, strict=True))) for x in X]
    assert found.anomaly.iloc[7]
    assert found.anomaly.mean() < 0.1
    by_array = apply(detector, da.from_array(X, chunks=(150, 2)))
    np.testing.assert_array_equal(by_array["score"].compute(), found.score)


def test_object_columns_mean_what_they_mean_in_pandas():
    X, rng = rows(600), np.random.default_rng(1)
    objects = {
        "price": [None, *(Decimal(f"{value:.2f}") for value in X[1:, 0])],
        "is_paid": [None, *(X[1:, 1] > 15).tolist()],
        "code": [[7, "web", None, 2.5][index] for index in rng.integers(4, size=600)],
        "zip": [["10115", "80331"][index] for index in rng.integers(2, size=600)],
    }
    table = pd.DataFrame(objects, dtype=object)
    alone = MultivariateGaussianAnomaly(exact(categorical=["code", "zip"]))
    found = learn(alone, dd.from_pandas(table, npartitions=1))
    alone.learn_many(table)
    assert_same(found.clusterer, alone.clusterer)
    for frame in (dd.from_pandas(table, npartitions=3), dd.from_pandas(table, npartitions=3).persist()):
        np.testing.assert_array_equal(apply(alone, frame).score.compute(), alone.score_many(table))


def test_a_cluster_with_no_workers_is_not_waited_for_in_silence():
    options = {"host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, **options) as cluster,
        distributed.Client(cluster),
        dask.config.set(scheduler="distributed"),
        warnings.catch_warnings(action="error", category=UserWarning),
        pytest.raises(UserWarning, match="no running worker"),
    ):
        learn(exact(), frame_of(rows(10), 1))


def test_apply_is_lazy_and_keeps_the_model_of_its_call():
    X, model, calls = rows(300), exact(), []
    model.learn_many(X[X[:, 0] < 15])
    expected = model.predict_many(X)
    source = da.from_delayed(dask.delayed(lambda: calls.append(1) or X)(), X.shape, float)
    labels = apply(model, source)
    assert not calls
    model.learn_many(rows(1000, seed=1))
    assert (model.predict_many(X) != expected).any()
    assert labels.dtype.names == ("cluster",)
    np.testing.assert_array_equal(labels["cluster"].compute(), expected)


def test_threads_do_not_share_a_model():
    X, detector = rows(40_000), MultivariateGaussianAnomaly(exact())
    detector.learn_many(X[:1000])
    scores = apply(detector, da.from_array(X, chunks=(10_000, 3)))["score"]
    np.testing.assert_array_equal(scores.compute(scheduler="threads", num_workers=4), detector.score_many(X))


def test_bad_arguments_name_the_cure():
    X, model = rows(50), exact()
    frame, array = frame_of(X, 2), da.from_array(X)
    model.learn_many(Columns(NAMES, X))
    for call, message in [
        (lambda: learn(frame, model), "The first argument"),
        (lambda: learn(model, X), "from_array"),
        (lambda: learn(model, array[:, 0]), "must be 2-D"),
        (lambda: learn(model, array[:, :2]), "has 2 columns, but the model has 3"),
        (lambda: learn(model, frame, w="count"), "w must name a column"),
        (lambda: learn(model, frame, t=frame.volts), "t must name a column"),
        (lambda: learn(model, array, w=np.ones(3)), "each of the 50 rows"),
        (lambda: learn(model, array, w="count"), "w must be a 1-D array"),
        (lambda: learn(model, frame.assign(site="north")), "'site' is 'north'"),
        (lambda: learn(MultivariateGaussianAnomaly(model, learn=False), frame), "learn=True"),
        (lambda: apply(exact(), frame), r"model = learn\("),
        (lambda: apply(model, array[:, :2]), "has 2 columns"),
        (lambda: apply(model, frame.rename(columns=str.upper)), "none of the model's features"),
        (lambda: merge_tree([]), "at least one"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "evostream.dask")
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[dask\]"'):
        __import__("evostream.dask")


@pytest.mark.slow
def test_losing_a_worker_gives_the_same_model(tmp_path):
    X, partitions = rows(3000), FAN_IN + 2
    blocks, started = np.split(X, partitions), tmp_path / "started"
    started.mkdir()

    def read(block, index):
        # The first worker to begin its third partition dies, holding models that nobody has merged yet.
        (started / f"{os.getpid()}-{index}").touch()
        if len(list(started.glob(f"{os.getpid()}-*"))) == 3:
            try:
                with (tmp_path / "died").open("x") as file:
                    file.write(str(os.getpid()))
            except FileExistsError:
                return block
            os._exit(1)
        return block

    parts = [da.from_delayed(dask.delayed(read)(b, i), b.shape, float) for i, b in enumerate(blocks)]
    expected = learn(MultivariateGaussianAnomaly(exact()), da.from_array(X, chunks=blocks[0].shape))
    options = {"processes": True, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # Even with no dashboard the scheduler serves its health, by default on every interface.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
        # By name, because the config is pickled for the worker that replaces the dead one.
        dask.config.set(scheduler="distributed"),
    ):
        workers = set(client.run(os.getpid).values())
        found = learn(MultivariateGaussianAnomaly(exact()), da.concatenate(parts))
        scores = apply(found, dd.from_pandas(pd.DataFrame(X), npartitions=2)).score.compute()
        # Or closing the cluster would race with the start of that replacement.
        client.wait_for_workers(2, timeout=60)
    assert int((tmp_path / "died").read_text()) in workers
    assert len(list(started.iterdir())) > partitions
    assert_same(found.clusterer, expected.clusterer)
    np.testing.assert_array_equal(scores, expected.score_many(X))
