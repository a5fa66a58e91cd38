import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evostream.report.history import COUNT, DETAIL_ROWS, FIRST, GAP, HEAD, LAST, MAX, MIN, History, Metric

pytestmark = pytest.mark.filterwarnings("error")
METRICS = Metric("a"), Metric("b")
WIDTH = HEAD + 4


def add(history, times, values, keys=None, metrics=METRICS):
    readings = np.reshape(values, (len(times), -1, 1)).repeat(2, axis=2)
    history.add(keys or [None] * len(times), {FIRST: times}, metrics, readings)
    return history


@given(st.lists(st.integers(1, 900), min_size=1, max_size=5), st.integers(1, 3), st.integers(300, 700))
def test_each_bucket_has_the_extremes_of_its_rows_however_often_it_was_thinned(sizes, n_keys, room):
    rng, n = np.random.default_rng(0), sum(sizes)
    times, values, keys = (
        rng.exponential(size=n).cumsum(),
        rng.normal(size=(n, 2)),
        rng.integers(n_keys, size=n),
    )
    values[rng.random(n) < 0.5, 1] = np.nan
    history = History(has_bands=False)
    for rows in np.split(np.arange(n), np.cumsum(sizes)[:-1]):
        add(history, times[rows], values[rows], keys[rows].tolist())
        history = history.thinned(room * WIDTH, [(0, time) for time in times[::50]])
        assert len(history.table) <= room
    assert history.table[:, COUNT].sum() == n
    for key in history.keys:
        for bucket in history.of(key):
            own = values[(keys == key) & (bucket[FIRST] <= times) & (times <= bucket[LAST])]
            assert len(own) == bucket[COUNT]
            np.testing.assert_equal(bucket[HEAD + MIN :: 2], np.fmin.reduce(own))
            np.testing.assert_equal(bucket[HEAD + MAX :: 2], np.fmax.reduce(own))


def test_the_rows_around_an_incident_and_the_latest_stay_apart():
    history = add(History(False), np.arange(50_000.0), np.zeros((50_000, 2)))
    table = history.thinned(1000 * WIDTH, [(None, 20_000.0)]).table
    alone = set(table[table[:, COUNT] == 1, FIRST])
    assert alone >= {*range(20_000 - DETAIL_ROWS, 20_000 + DETAIL_ROWS), *range(49_950, 50_000)}


def test_restarts_do_not_wear_the_detail_away():
    history = add(History(False), np.arange(50_000.0), np.zeros((50_000, 2))).thinned(1000 * WIDTH, [])
    widest = history.table[:, COUNT].max()
    for start in range(50_000, 60_000, 500):
        history = add(history, start + np.arange(500.0), np.zeros((500, 2))).thinned(1000 * WIDTH, [])
    assert history.table[:, COUNT].max() == widest


def test_a_gap_survives_thinning_and_a_slower_pace_is_none():
    times = np.r_[np.arange(5003.0), 5010 + np.arange(5000), 10_069 + 60 * np.arange(5000)]
    history = add(History(False), times, np.zeros((len(times), 2)))
    for table in history.table, history.thinned(200 * WIDTH, []).table:
        assert table[table[:, GAP] > 0, FIRST].tolist() == [5010]


def test_of_too_many_keys_those_with_incidents_stay():
    keys = np.arange(30_000) % 100
    history = add(History(False), np.arange(30_000.0), keys.repeat(2), keys.tolist())
    thin = history.thinned(300 * WIDTH, [(7, 5007.0)])
    assert set(thin.keys) == {7, 98, 99}
    assert all((thin.of(key)[:, HEAD] == key).all() for key in thin.keys)


@pytest.mark.parametrize(("level", "unit"), [(50, 1), (1e12, 1), (0, 1e-80), (0, 1e90)])
def test_packing_keeps_the_changes_of_a_metric_of_any_size(level, unit):
    values = level + unit * np.random.default_rng(0).normal(size=(500, 2))
    values[::7, 1] = np.nan
    history, again = add(History(False), 1.7e9 + np.arange(500) / 8, values), History(False)
    again.restore(history.keys, history.metrics, history.packed()[0])
    np.testing.assert_equal(again.table[:, :HEAD], history.table[:, :HEAD])
    np.testing.assert_allclose(again.table[:, HEAD:], history.table[:, HEAD:], rtol=0, atol=unit / 1000)


def test_a_counters_early_totals_are_not_charted():
    history = add(History(False), np.arange(3.0), [[1, 5], [2, 6], [3, 7]])
    add(history, 3 + np.arange(2.0), [[1, 8], [1, 9]], metrics=[Metric("a", True), Metric("b")])
    assert history.metrics_of(None) == [Metric("b"), Metric("a", True)]
