"""`watch`, and the incidents of `replay`."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from evostream import Columns, Monitor, load
from evostream.io.sink import Answers
from evostream.runner.evaluation import IncidentQuality
from tests.cli.support import ROOT, facts, records

STAMPS = 300.0 * np.arange(1500)
VALUES = np.random.default_rng(0).normal([40, 7], 1, (1500, 2)).round(2)
VALUES[1200:1240, 1] += 12
HEADER = "at,cpu,disk\n"
LINES = [f"{at:.0f},{cpu},{disk}\n" for at, (cpu, disk) in zip(STAMPS, VALUES.tolist(), strict=True)]
WATCH = "watch", "in.csv", "--time", "at"


@pytest.fixture(autouse=True)
def _table(_in_an_empty_folder):
    Path("in.csv").write_text(HEADER + "".join(LINES))


@pytest.fixture(scope="module")
def expected():
    return Monitor().process_many(Columns(("cpu", "disk"), VALUES), t=STAMPS)


def events(text):
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


def test_a_fault_opens_and_closes_for_programs_and_for_people(evostream, expected):
    found = events(evostream(*WATCH, "--json").out)
    assert [(one["event"], one["id"]) for one in found] == [
        (c.event, c.incident.id) for c in expected.changes
    ]
    opening, closing = (one for one in found if 1195 <= one["start"] / 300 <= 1205)
    assert (opening["end"], max(opening["reasons"], key=opening["reasons"].get)) == (None, "disk")
    assert opening["expected"]["disk"]["high"] < opening["seen"]["disk"]
    assert 1235 <= closing["end"] / 300 <= 1270

    out, err = evostream(*WATCH)
    assert len(out.splitlines()) == len(found)
    said = re.search(rf"open +#{opening['id']} \w+: disk is (\S+), expected (\S+) to ([\d.]+)", out)
    band = opening["expected"]["disk"]
    exact = opening["seen"]["disk"], band["low"], band["high"]
    assert tuple(map(float, said.groups())) == pytest.approx(exact, abs=0.06)
    assert facts(err)["incidents"] == str(len(found) // 2)


def test_a_wild_value_is_told_with_an_exponent(evostream):
    Path("in.csv").write_text(HEADER + "".join(LINES[:1000]) + "300000,3.4e38,7\n")
    assert "cpu is 3.4e+38, expected " in evostream(*WATCH).out


def test_the_output_has_each_rows_answers_and_bands(evostream, expected):
    evostream(*WATCH, "-o", "out.csv")
    rows = records(Path("out.csv").read_text())
    assert [float(row["score"]) for row in rows] == expected.score.tolist()
    assert [int(row["incident"]) for row in rows] == expected.incident.tolist()
    for part in ("low", "usual", "high"):
        written = [float(row[f"disk_{part}"] or "nan") for row in rows]
        np.testing.assert_array_equal(written, getattr(expected.expected, part)[:, 1])
    assert facts(evostream("watch", "out.csv", "--time", "at").err)["features"] == "cpu, disk"


def test_batches_and_restarts_change_nothing(evostream, monkeypatch):
    whole = evostream(*WATCH, "--json", "-o", "whole.csv").out
    monkeypatch.setattr("evostream.io.formats.lines.READ_BYTES", 700)
    parts = ""
    for stop in (1220, 1500):
        Path("in.csv").write_text(HEADER + "".join(LINES[:stop]))
        parts += evostream(*WATCH, "--json", "-o", "parts.csv", "--model", "m.evo", "--resume").out
    assert parts == whole
    assert Path("parts.csv").read_text() == Path("whole.csv").read_text()


def test_a_late_feature_has_bands_and_a_silent_one_is_an_incident(evostream):
    rows = [line.rsplit(",", 1)[0] + ",\n" if not 5 < row < 1100 else line for row, line in enumerate(LINES)]
    Path("in.csv").write_text(HEADER + "".join(rows))
    assert re.search(r"missing: disk is missing", evostream(*WATCH, "-o", "out.csv").out)
    assert 6 < float(records(Path("out.csv").read_text())[1000]["disk_usual"]) < 8
    assert {"disk": None} in [one["seen"] for one in events(evostream(*WATCH, "--json").out)]


@pytest.mark.parametrize(("zone", "start"), [("", "2025-03-05T04:00:00"), ("+02:00", "2025-03-05T02:00:00Z")])
def test_dates_with_a_zone_are_given_in_utc(evostream, zone, start):
    dates = np.datetime64("2025-03-01T00:00") + 5 * np.arange(1500)
    rows = (f"{date}{zone},{line.partition(',')[2]}" for date, line in zip(dates, LINES, strict=True))
    Path("in.csv").write_text(HEADER + "".join(rows))
    assert start in [one["start"] for one in events(evostream(*WATCH, "--json").out)]


def test_with_no_time_incidents_go_by_samples_and_a_likely_column_is_named(evostream):
    Path("in.csv").write_text("Time,cpu,disk\n" + "".join(LINES))
    out, err = evostream("watch", "in.csv")
    assert "sample 1200  open" in out
    assert "give --time Time." in err


@pytest.mark.parametrize("flags", ["", "--by site"])
def test_an_unseen_category_is_named_and_has_no_band(evostream, flags):
    rows = (f"eu,{404 if 1000 <= row < 1020 else 200},{line}" for row, line in enumerate(LINES[:1100]))
    Path("in.csv").write_text("site,status," + HEADER + "".join(rows))
    assert (
        "status is 404" in evostream(*WATCH, "--categorical", "status", "-o", "out.csv", *flags.split()).out
    )
    last = records(Path("out.csv").read_text())[-1]
    assert ("status_usual" in last, float(last["cpu_usual"])) == (False, pytest.approx(40, abs=2))


def test_settings_reach_the_monitor_and_freeze_saves_nothing(evostream):
    flags = "--model", "m.evo", "--sensitivity", 2, "--season", "1d,1w"
    evostream(*WATCH, *flags)
    assert (load("m.evo").sensitivity, [span.days for span in load("m.evo").season]) == (2, [1, 7])
    saved = Path("m.evo").read_bytes()
    evostream(*WATCH, *flags, "--freeze")
    assert (
        "made with season 1d,1w, not none" in evostream(*WATCH, *flags[:2], "--season", "none", status=2).err
    )
    assert "holds a monitor" in evostream("run", "in.csv", "--model", "m.evo", status=2).err
    assert Path("m.evo").read_bytes() == saved


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o -", "Standard output is for the incidents"),
        ("--sensitivity -1", "sensitivity"),
        ("--direction sideways", "--direction: give up, down or both"),
        ("--direction up --direction cpu=down", "but not both"),
        ("--min-change cpu=much", "--min-change: give a number"),
        ("--min-change -1", "min_change must be"),
        ("--min-duration 1.5", "--min-duration: give a time with a unit"),
        ("--accept-after 0", "accept_after must be"),
        ("--prometheus http://127.0.0.1:1 --query a=b", "either files or --prometheus"),
        ("--query a=b", "Give --prometheus URL"),
        ("--metrics nine", "Give --metrics a port"),
        ("--model detector.evo", "holds no monitor"),
    ],
)
def test_bad_usage(evostream, flags, message):
    Path("few.csv").write_text(HEADER + LINES[0])
    evostream("run", "few.csv", "--model", "detector.evo")
    assert message in evostream(*WATCH, *flags.split(), status=2).err


def test_each_of_the_shops_faults_is_printed_once_with_its_start_end_and_metric(evostream):
    shop = pd.read_csv(ROOT / "datasets/shop.csv", parse_dates=["time"])
    starts, ends = (shop.time[shop.label.diff() == change].tolist() for change in (1, -1))
    printed = evostream("watch", ROOT / "datasets/shop.csv", "--time", "time").out.splitlines()
    expected = [
        (moment, event, f"#{number}", metric)
        for number, (start, end, metric) in enumerate(
            zip(starts, ends, ["latency", "requests", "cpu", "latency"], strict=True)
        )
        for moment, event in ((start, "open"), (end, "close"))
    ]
    assert len(printed) == len(expected)
    for line, (moment, event, number, metric) in zip(printed, expected, strict=True):
        assert (line.split()[2:4], metric in line) == ([event, number], True)
        assert abs(pd.Timestamp(line[:19]) - moment) <= pd.Timedelta("10min"), line


@pytest.mark.parametrize(
    ("flags", "pages"),
    [
        ("--direction up", True),
        ("--direction down", False),
        ("--direction cpu=down", True),
        ("--direction cpu=up,Disk=down", False),
        ("--min-change cpu=20 --min-change disk=5", True),
        ("--min-change 20", False),
        ("--min-duration 1h", True),
        ("--min-duration disk=300m", False),
        ("--min-duration 60", False),
    ],
)
def test_what_is_worth_a_page(evostream, flags, pages):
    found = events(evostream(*WATCH, "--json", *flags.split()).out)
    assert any(1195 <= one["start"] / 300 <= 1240 for one in found) == pages


def test_a_lasting_change_is_accepted_when_told(evostream):
    assert "now taken as normal" in evostream(*WATCH, "--accept-after", "1h").out
    assert "now taken as normal" not in evostream(*WATCH).out


def test_a_setting_for_a_metric_that_is_not_there_is_refused_unless_it_may_yet_come(evostream):
    assert "Did you mean 'disk'?" in evostream(*WATCH, "--direction", "disc=up", status=2).err
    Path("in.csv").write_text('{"at": 1, "disk": 2}\n')
    assert "Did you mean 'disk'?" in evostream(*WATCH, "--direction", "disc=up").err


@pytest.mark.parametrize("keys", [(), ("--by", "host")])
def test_the_settings_for_paging_change_a_saved_model_and_stay(evostream, keys):
    def watch(stop, *flags):
        Path("in.csv").write_text("host," + HEADER + "".join("a," + line for line in LINES[:stop]))
        return evostream(*WATCH, "--model", "m.evo", *keys, *flags).out

    watch(1100)
    Path("a.toml").write_text('[monitor]\nmin_change = {cpu = 3}\naccept_after = "2d"')
    watch(1100, "--direction", "disk=down", "--sensitivity", 0.5, "--min-duration", 2, "--config", "a.toml")
    assert "disk" not in watch(1500)
    saved = load("m.evo")["a"] if keys else load("m.evo")
    settings = (
        saved.direction,
        saved.sensitivity,
        saved.min_duration,
        saved.min_change,
        saved.accept_after.days,
    )
    assert settings == ({"disk": "down"}, 0.5, 2, {"cpu": 3}, 2)
    assert "direction disk=down" in evostream("inspect", "m.evo").out


def test_replay_counts_the_shops_incidents(evostream):
    summary = json.loads(evostream("replay", ROOT / "configs/shop.toml", "--json").out)
    assert (summary["incidents_found"], summary["incidents_labelled"]) == (4, 4)
    assert summary["false_pages"] <= 2


def test_pages_count_by_key_and_near_a_labelled_stretch():
    labels, incidents = np.zeros((2, 200)), np.full((2, 200), -1)
    labels[0, 50:60] = labels[0, 120:125] = labels[1, 199] = 1
    incidents[0, 41:45], incidents[0, 55:58], incidents[0, 135:] = 0, 1, 2
    incidents[1, 121:123], incidents[1, 199] = 0, 1
    pages = IncidentQuality()
    for rows in np.split(np.arange(200), 4):
        keys = np.tile(["a", "b"], len(rows))
        samples = SimpleNamespace(usable=keys != "", keys=keys, anomaly_labels=labels[:, rows].T.ravel())
        pages.write(Answers(samples, columns={"incident": incidents[:, rows].T.ravel()}))
    assert pages.results() == {"incidents_labelled": 3, "incidents_found": 2, "false_pages": 2}
