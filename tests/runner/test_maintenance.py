"""Maintenance windows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evostream import Monitor, run
from tests.runner.support import FAULT_START, STEP, events, fleet, of_the_fault, series

# The fault runs from 04:00 to 07:20.
WINDOW = "[[window]]\nstart = 2025-03-07T03:55:00Z\nend = 2025-03-07T07:30:00Z\n"


def watched(table, windows=WINDOW, **keywords):
    Path("windows.toml").write_text(windows)
    found = []
    summary = run(
        Monitor(), table, time="at", maintenance="windows.toml", on_incident=found.append, **keywords
    )
    return found, summary.model


@pytest.mark.parametrize(
    "stamps",
    [
        lambda at: at,
        lambda at: at * 1000,
        lambda at: pd.to_datetime(at, unit="s"),
        lambda at: pd.to_datetime(at, unit="s", utc=True).dt.tz_convert("Asia/Tokyo"),
    ],
    ids=["seconds", "milliseconds", "dates", "zoned"],
)
def test_nothing_in_a_window_pages_or_is_learned(stamps):
    table = series()
    table["at"] = stamps(table["at"])
    found, model = watched(table)
    assert [one for one in found if "disk" in one["reasons"]] == []
    assert model.n_samples == 1500 - 43
    assert any("disk" in one["reasons"] for one in watched(table, "")[0])


@pytest.mark.parametrize(
    "window",
    [
        "start = 2025-03-07 03:55:00\nend = '2025-03-07 07:30'",
        "start = 2025-03-07T05:55:00+02:00\nend = 2025-03-07T09:30:00+02:00",
        f"start = {FAULT_START - STEP}\nend = {FAULT_START + 42 * STEP}",
    ],
)
def test_the_ways_to_write_a_time(window):
    assert watched(series(), "[[window]]\n" + window)[1].n_samples == 1500 - 43


@pytest.mark.parametrize(
    "keys", ['["web-1", "web-2"]', '"web-*"', '["host=web-?"]', '["eu,web-1", "eu,web-2"]']
)
def test_a_window_for_some_keys(keys):
    table = fleet(["web-1", "web-2", "db-1"]).assign(site="eu")
    found, _ = watched(table, f"{WINDOW}keys = {keys}", by=["site", "host"])
    assert [one["key"] for one in of_the_fault(found)] == [["eu", "db-1"]]


def test_a_host_that_is_switched_off_in_its_window_is_not_missing():
    table = fleet()
    table = table[(table.host == "a") | ~table["at"].between(FAULT_START, FAULT_START + 40 * STEP)]

    def missing(windows):
        return [one["key"] for one in watched(table, windows, by="host")[0] if one["kind"] == "missing"]

    assert (missing(WINDOW + 'keys = ["b"]'), missing("")) == ([], ["b", "b"])


@pytest.mark.parametrize(("edit", "pages"), [(WINDOW, 0), ("", 1), ("[[window]]\nstart = ", 1)])
def test_an_edit_takes_effect_at_the_next_row_and_a_slip_stops_nothing(caplog, edit, pages):
    def rows():
        yield series()[:1199]
        Path("windows.toml").write_text(edit)
        yield series()[1199:]

    assert len(of_the_fault(watched(rows(), "")[0])) == pages
    assert ("stay as they were" in caplog.text) == edit.endswith("= ")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read windows.toml"),
        ("start = 1", "begin each window with the line [[window]]"),
        ("[[window]]\nstart = 1", "window 1 end: this key is required"),
        ("[[window]]\nstart = 5\nend = 1", "its end must be after its start"),
        ("[[window]]\nstart = 'noon'\nend = 1", "give a time such as"),
        (WINDOW + "key = 'a'", "Did you mean 'keys'"),
        (WINDOW + "keys = ['a']", "no --by"),
    ],
)
def test_a_mistake_at_the_start_is_bad_usage(evostream, text, message):
    series(5).to_csv("in.csv", index=False)
    if text is not None:
        Path("windows.toml").write_text(text)
    assert (
        message in evostream("watch", "in.csv", "--time", "at", "--maintenance", "windows.toml", status=2).err
    )


def test_a_config_names_the_file_relative_to_itself(evostream):
    Path("site").mkdir()
    series().to_csv("site/in.csv", index=False)
    Path("site/windows.toml").write_text(WINDOW)
    Path("site/a.toml").write_text('[data]\nfile = "in.csv"\ntime = "at"\nmaintenance = "windows.toml"')
    assert np.size(of_the_fault(events(evostream("watch", "--config", "site/a.toml", "--json").out))) == 0
    assert "--time" in evostream("watch", "site/in.csv", "--maintenance", "site/windows.toml", status=2).err
