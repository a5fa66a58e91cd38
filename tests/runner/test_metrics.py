"""`--metrics`."""

import json
import logging
import re
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from evostream import Monitor, run
from evostream.runner import metrics
from tests.cli.support import ROOT, wait_for
from tests.programs import program
from tests.runner.support import Kept, fetch, fleet, scrape, series


@pytest.fixture
def scraped(caplog):
    """Runs a monitor on some tables, and gives what was served before the first and after the last."""
    caplog.set_level(logging.INFO, "evostream")

    def scraped(*tables, **keywords):
        def rows():
            address = re.findall(r"http://127\.0\.0\.1:\d+/metrics", caplog.text)[-1]
            pages.append(scrape(address))
            yield from tables
            pages.append(scrape(address))

        pages = []
        run(Monitor(), rows(), time="at", metrics=0, **keywords)
        return pages

    return scraped


def test_each_metrics_value_and_band(scraped):
    table, kept = series()[:1220], Kept()
    _, found = scraped(table, sinks=[kept])
    last = kept.batches[-1].result
    for at, feature in enumerate(["cpu", "disk"]):
        served = [found[f"evostream_band_{part}", feature, ""] for part in ("low", "usual", "high")]
        assert served == [part[-1, at] for part in last.expected]
        assert found["evostream_value", feature, ""] == table[feature].iloc[-1]
    assert found["evostream_score", ""] == last.columns["score"][-1]
    assert (found["evostream_incident_open", ""], found["evostream_rows_total",]) == (1, 1220)


def test_the_lag_and_open_incidents_are_there_before_the_first_row_of_a_restart(scraped):
    table = series()[:1220]
    before, _ = scraped(table, checkpoint="m.evo")
    assert 0 <= before["evostream_lag_seconds",] < 300
    again, _ = scraped(series()[1220:1221], checkpoint="m.evo")
    assert again["evostream_lag_seconds",] == pytest.approx(time.time() - table["at"].iloc[-1], abs=100)
    assert (again["evostream_incident_open", ""], again["evostream_open_incidents",]) == (1, 1)


@pytest.mark.parametrize("stamps", [lambda at: at * 10**9, lambda at: pd.to_datetime(at, unit="s")])
def test_the_lag_is_in_seconds_whatever_the_stamps(scraped, stamps):
    at = pd.Series([int(time.time()) - 1000])
    assert 1000 <= scraped(pd.DataFrame({"at": stamps(at), "x": 1.5}))[1]["evostream_lag_seconds",] < 1300


def test_series_are_bounded_labels_stay_text_and_a_key_with_an_incident_comes_first(scraped, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_LABELLED_KEYS", 4)
    monkeypatch.setattr(metrics, "MOST_BANDS", 5)
    odd = 'a"} 1\nevostream_rows_total 0'
    others = fleet(["b", "c", "x" * 500 + "1", "x" * 500 + "2", "last"], 1220)[-5:]
    _, found = scraped(series()[:1220].assign(host=odd), others, by="host")
    labelled = {key[1]: value for key, value in found.items() if key[0] == "evostream_incident_open"}
    assert (len(labelled), labelled[odd], labelled["last"], max(map(len, labelled))) == (4, 1, 0, 128)
    values = [key[1:] for key in found if key[0] == "evostream_value"]
    assert (len(values), ("disk", odd) in values, found["evostream_rows_total",]) == (5, True, 1225)


def test_failures_are_counted(scraped):
    class Failing(Kept):
        def counts(self):
            return {"failed_deliveries": 3, "undelivered": 2}

    _, found = scraped(series(5), sinks=[Failing()])
    names = "failed_deliveries_total", "undelivered", "failed_polls_total"
    assert [found[f"evostream_{name}",] for name in names] == [3, 2, 0]


def test_a_port_that_is_taken_is_bad_usage(evostream):
    series(5).to_csv("in.csv", index=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "Cannot serve" in evostream("watch", "in.csv", "--metrics", taken.getsockname()[1], status=2).err
        )


def test_the_alert_rule_of_the_docs_fires_in_prometheus(start):
    prometheus = program("prometheus")
    watch = start("watch", "-", "--time", "at", "--metrics", "0")
    while not (address := re.search(r"http://(\S+)/metrics", watch.stderr.readline())):
        assert watch.poll() is None
    watch.send(series()[:1220].to_csv(index=False))
    manual = (ROOT / "docs/command-line.md").read_text("utf-8")
    settings, rules = re.findall(r"^```yaml\n(.*?)^```", manual, re.M | re.S)
    often = "global: {scrape_interval: 200ms, evaluation_interval: 200ms}\n"
    Path("prometheus.yml").write_text(often + settings.replace("127.0.0.1:9108", address[1]))
    Path("rules.yml").write_text(rules)
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = f"127.0.0.1:{free.getsockname()[1]}"

    def is_firing():
        assert process.poll() is None
        time.sleep(0.1)
        with suppress(OSError):  # until it has started
            alerts = json.loads(fetch(f"http://{server}/api/v1/alerts"))["data"]["alerts"]
            return [
                (one["labels"]["alertname"], one["state"]) for one in alerts if "Incident" in str(one)
            ] == [("Incident", "firing")]

    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={server}"
    with subprocess.Popen([prometheus, *flags]) as process:
        try:
            wait_for(is_firing)
        finally:
            process.kill()
    assert scrape(address[0])["evostream_rows_total",] == 1220
