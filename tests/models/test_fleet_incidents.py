"""What only a fleet of monitors can know: that a host is silent, or has left."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evostream import Columns, Monitor, PerKey, RetiredKeysWarning, load
from evostream.models.protocol import Batch, open_incidents

STEP, START = 60.0, 1_740_960_000


def rounds(n, hosts="abc"):
    """Each host's number of the round, and its key."""
    return np.arange(n).repeat(len(hosts)), np.tile(list(hosts), n)


def watched(minutes, keys, size=10**6, fleet=None, **batch):
    """(minute, key, event, kind) for each change. The values are the same whatever rows are left out."""
    fleet, changes = PerKey(Monitor(), by="host") if fleet is None else fleet, []
    X, t = (50 + np.sin(2.4 * minutes))[:, None], START + STEP * minutes
    for start in range(0, len(keys), size):
        part = slice(start, start + size)
        for change in fleet.process(Batch(X[part], t[part], keys=keys[part], **batch)).changes:
            changes.append((minutes[start + change.row], change.key, change.event, change.incident.kind))
    return changes


def with_b_silent(*spans, n=900):
    minutes, keys = rounds(n)
    is_kept = np.all([(keys != "b") | (minutes < start) | (minutes >= end) for start, end in spans], axis=0)
    return minutes[is_kept], keys[is_kept]


def test_a_silent_host_opens_one_incident_and_its_return_closes_it():
    changes = watched(*with_b_silent((300, 400), (600, 900)))
    assert [change[1:] for change in changes] == [
        ("b", event, "missing") for event in ("open", "close", "open")
    ]
    assert 302 < changes[0][0] < 330 and 400 <= changes[1][0] < 430 and 602 < changes[2][0] < 630


@settings(max_examples=10)
@given(st.integers(100, 300), st.integers(1, 150), st.integers(2, 700))
def test_silence_does_not_depend_on_the_batches(start, length, size):
    rows = with_b_silent((start, start + length), n=450)
    assert watched(*rows, size) == watched(*rows)


def test_single_rows_and_a_restart_report_the_same_silence(tmp_path):
    (minutes, keys), fleet, changes = with_b_silent((300, 400), n=450), PerKey(Monitor(), by="host"), []
    for minute, key in zip(minutes, keys, strict=True):
        if minute in (301, 350):
            fleet.save(tmp_path / "m")
            fleet = load(tmp_path / "m")
        verdict = fleet.process_one({"host": key, 0: 50 + np.sin(2.4 * minute)}, t=START + STEP * minute)
        changes += [(minute, one.key, one.event, one.incident.kind) for one in verdict.changes]
    assert changes == watched(minutes, keys) != []


def sorted_by(*columns):
    minutes, keys = rounds(900)
    order = np.lexsort([minutes, *(column(minutes, keys) for column in columns[::-1])])
    return minutes[order], keys[order]


def shifted(by):
    minutes, keys = rounds(900)
    return minutes + by(minutes, keys), keys


NOBODY_IS_SILENT = {
    "sorted by host": sorted_by(lambda _, keys: keys),
    "in dumps of five hours, each sorted by host": sorted_by(lambda m, _: m // 300, lambda _, keys: keys),
    "the collector pauses": shifted(lambda m, _: 500 * (m >= 600)),
    "one clock is an hour ahead": shifted(lambda _, keys: 60 * (keys == "a")),
    "one clock leaps": shifted(lambda m, keys: 600 * ((keys == "a") & (m >= 600))),
    "one stamp is wild": shifted(lambda m, keys: 10**6 * ((keys == "a") & (m == 600))),
}


@pytest.mark.parametrize("name", NOBODY_IS_SILENT)
def test_the_order_of_rows_and_the_clocks_of_others_page_nobody(name):
    assert [change for change in watched(*NOBODY_IS_SILENT[name], 250) if change[3] == "missing"] == []


def test_a_slow_host_is_held_to_its_own_pace():
    minutes, keys = rounds(6000, "ab")
    is_kept = (keys == "a") | ((minutes % 30 == 0) & (minutes < 4500))
    [(minute, *change)] = watched(minutes[is_kept], keys[is_kept], 1000)
    assert change == ["b", "open", "missing"] and minute > 4530


@pytest.mark.parametrize("size", [7, 10_000])
def test_a_host_in_maintenance_may_be_silent_until_it_ends(size):
    def is_muted(key, stamp):
        return key == "b" and stamp < START + STEP * 400

    assert watched(*with_b_silent((300, 400), n=600), size, is_muted=is_muted) == []
    [(minute, *change)] = watched(*with_b_silent((300, 600), n=600), size, is_muted=is_muted)
    assert change == ["b", "open", "missing"] and 400 <= minute < 430


def test_a_retired_keys_incident_closes():
    minutes, keys = rounds(900)
    keys[(keys == "b") & (minutes >= 300)] = "-"
    keys[(keys == "-") & (minutes >= 700)] = "d"
    fleet, is_kept = PerKey(Monitor(), by="host", max_keys=3), keys != "-"
    with pytest.warns(RetiredKeysWarning):
        changes = watched(minutes[is_kept], keys[is_kept], fleet=fleet)
    assert [change[1:] for change in changes] == [("b", "open", "missing"), ("b", "close", "missing")]
    assert (changes[1][0], sorted(fleet), open_incidents(fleet)) == (700, ["a", "c", "d"], [])


def test_a_verdict_reaches_one_keys_monitor_and_its_file(tmp_path):
    (minutes, keys), fleet = rounds(900, "ab"), PerKey(Monitor(), by="host")
    fleet.learn_many((50 + np.sin(2.4 * minutes) + 40 * (abs(minutes - 700) < 9))[:, None], keys=keys)
    fleet.save(tmp_path / "m")
    fleet.feedback(fleet.incidents["a"][-1].id, False, key="a")
    fleet.save(tmp_path / "m")
    assert {key: own[-1].real for key, own in load(tmp_path / "m").incidents.items()} == {
        "a": False,
        "b": None,
    }
    with pytest.raises(ValueError, match="no key 'z'"):
        fleet.feedback(0, True, key="z")


def test_a_dropped_feature_is_missed_by_no_key():
    (_, keys), fleet = rounds(600, "ab"), PerKey(Monitor(), by="host")
    X = np.random.default_rng(0).normal(50, 1, (len(keys), 2))
    fleet.learn_many(Columns(["kept", "gone"], X[:800]), keys=keys[:800])
    assert fleet.drop("gone") == []
    verdicts = fleet.process_many(Columns(["kept"], X[800:, :1]), keys=keys[800:])
    assert (verdicts.changes, fleet.features, verdicts.expected.low.shape) == ([], ("kept",), (400, 1))
