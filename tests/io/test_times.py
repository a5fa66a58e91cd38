import time
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from tests.io.support import drain, read

TEN = datetime(2025, 3, 17, 10)


@pytest.mark.parametrize("piece", [None, 1])
def test_iso_times_are_read_in_utc(piece):
    times = ["2025-03-01T10:00:00", "2025-03-01 10:00", "2025-03-01T10:00:00Z", "2025-03-01T12:00:00+02:00"]
    text = "t,a\n" + "".join(f"{time},1\n" for time in [*times, "", "2025-02-30", "12"])
    reading = read(text, time="t", piece=piece)
    assert reading.stamps == [datetime(2025, 3, 1, 10)] * 4
    assert len(reading.faults) == 3


def test_numeric_times_follow_the_decimal_mark():
    assert read("t;a\n1;1\n1,5;1\n", time="t").stamps == [1, 1.5]


def test_other_dates_need_their_form():
    text = "t,a\n01/02/2025,1\n13/13/2025,2\n"
    assert "line 2: '01/02/2025'" in read(text, time="t").error
    assert "--time-format" in read(text, time="t").error
    reading = read(text, time="t", time_format="%d/%m/%Y")
    assert reading.stamps == [datetime(2025, 2, 1)]
    assert "does not fit" in reading.faults[0]


@pytest.fixture
def in_new_york(monkeypatch):
    monkeypatch.setenv("TZ", "EST5EDT")
    getattr(time, "tzset", lambda: None)()
    yield
    monkeypatch.undo()
    getattr(time, "tzset", lambda: None)()


@pytest.mark.parametrize(
    "stamp",
    [
        "2025-03-17 10:00:00 UTC",
        "2025-03-17 11:00:00.000 +0100 CET",
        "2025-03-17t10:00:00z",
        "2025/3/17 10:00",
        "Mon, 17 Mar 2025 10:00:00 GMT",
        "Mon Mar 17 2025 06:00:00 GMT-0400 (Eastern Daylight Time)",
        "17/Mar/2025:12:00:00 +0200",
        "17-MAR-2025 10:00",
        "March 17, 2025 10:00 AM",
        "Mar 17, 2025, 10:00:00\u202fAM",
        "20250317100000",
        "202503171000",
        "20250317100000000",
        "20250317T100000Z",
    ],
)
def test_stamps_as_tools_write_them(stamp, in_new_york):
    reading = read(f't,a\n"{stamp}",1\n', time="t")
    assert (reading.error, reading.stamps) == (None, [TEN])


def test_noon_and_midnight_on_a_twelve_hour_clock():
    stamps = read(
        "t,a\n17 Mar 2025 12:05 am,1\n17 Mar 2025 12:05 pm,1\n17 Mar 2025 1:05 pm,1\n", time="t"
    ).stamps
    assert [stamp.hour for stamp in stamps] == [0, 12, 13]


def test_the_name_of_the_machines_zone_means_nothing(in_new_york):
    assert "--time-format" in read("t,a\n2025-03-17 10:00:00 EDT,1\n", time="t").error
    text = "t,a\n17.03.2025 10:00 GMT,1\n17.03.2025 10:00 EDT,1\n"
    reading = read(text, time="t", time_format="%d.%m.%Y %H:%M %Z")
    assert (reading.stamps, len(reading.faults)) == ([TEN], 1)


@pytest.mark.parametrize("stamp", [7, 1742205600, 1742205600000, 1742205600 * 10**9, 20251399, 12345678])
def test_other_numbers_stay_numbers(stamp):
    assert read(f"t,a\n{stamp},1\n", time="t").stamps == [stamp]


def test_digits_that_have_two_readings_need_their_form():
    text = "t,a\n2025031710,1\n"
    assert "--time-format number" in read(text, time="t").error
    assert read(text, time="t", time_format="%Y%m%d%H").stamps == [TEN]
    assert read(text, time="t", time_format="number").stamps == [2025031710]


def test_serial_dates_do_not_pass_for_seconds():
    text = "t,a\n45733.416667,1\n45733.420139,2\n"
    assert "--time-format serial" in read(text, time="t", series=True).error
    assert read(text, time="t", series=True, time_format="serial").stamps == [TEN, TEN + timedelta(minutes=5)]
    assert read(text, time="t", series=True, time_format="number").stamps[0] == 45733.416667


def fleet(count):
    return pa.table(
        {"t": [row // 2 for row in range(count)], "host": ["a", "b"] * (count // 2), "x": range(count)}
    )


@pytest.mark.parametrize("write", [pyarrow.csv.write_csv, pq.write_table])
@pytest.mark.parametrize("by_host", [False, True])
def test_a_file_with_its_newest_row_first_is_read_from_its_end(write, by_host, tmp_path, monkeypatch):
    monkeypatch.setattr("evostream.io.formats.lines.READ_BYTES", 2000)
    path, saved, found = tmp_path / "in", {}, []
    for count in (600, 700):
        table = fleet(count).sort_by([("host", "ascending")] * by_host + [("x", "descending")])
        write(table, path)
        reading = drain(path, time="t", by=["host"], series=True, saved=None if by_host else saved)
        found = found * (not by_host) + list(zip(reading.keys, reading.rows, strict=True))
    for host in range(2):
        assert [row["x"] for key, row in found if key == "ab"[host]] == list(range(host, 700, 2))
    assert drain(path, time="t").rows[0]["x"] > 600


def test_late_rows_do_not_turn_a_file_round(tmp_path):
    stamps = [5, 4, 3, 6, 7, 9, 8, 10]
    (tmp_path / "in").write_text("t,x\n" + "".join(f"{stamp},1\n" for stamp in stamps))
    assert drain(tmp_path / "in", time="t", series=True).stamps == stamps


@pytest.mark.parametrize("piece", [None, 5])
def test_a_pipe_with_its_newest_row_first_names_the_cause(piece):
    text = "t,x\n" + "".join(f"{stamp},1\n" for stamp in range(99, 0, -1))
    assert "newest row first" in read(text, time="t", series=True, piece=piece).error
