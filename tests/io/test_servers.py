"""The whole chain against the real Prometheus, VictoriaMetrics and Alertmanager."""

import csv
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily

from evostream.io.errors import UsageError
from evostream.io.prometheus import PrometheusSource
from tests.io import servers
from tests.io.stand_in import serving, wait_for
from tests.programs import program

HOSTS = "web1", "web2", "web3"
# An incident closes after minutes of quiet. The fault happens this far in the past, and a last run with no
# such delay reads those minutes at once.
LAG = 900


@pytest.fixture(params=["prometheus", "victoria-metrics"])
def database(request):
    program(request.param)
    program("promtool")
    return getattr(servers, request.param.replace("-", "_"))


def test_history_comes_as_it_was_stored(database, tmp_path):
    """More steps than one range may have, and for Prometheus more samples than one query may load."""
    end = int(time.time()) // 60 * 60 - 4 * 3600
    stamps = list(range(end - 60 * 12_000, end + 1, 60))
    history = {host: np.random.default_rng(7).normal(size=len(stamps)).round(3).tolist() for host in HOSTS}
    flags = ["--query.max-samples=5000"] if database is servers.prometheus else []
    with database(tmp_path, stamps, history, flags=flags) as (url, _):
        span = {"since": np.datetime64(stamps[0], "s").item(), "until": np.datetime64(end, "s").item()}
        batches = list(PrometheusSource(url, {"depth": "depth", "ratio": "depth / depth * 2"}, **span))
        with pytest.raises(UsageError, match="The query broken failed"):
            list(PrometheusSource(url, {"broken": "sum(depth"}, **span))
        with pytest.raises(UsageError, match="more than 2 series"):
            list(PrometheusSource(url, {"depth": "depth"}, max_series=2, **span))
    keys, times, values = (
        np.concatenate([getattr(b, part) for b in batches]) for part in ("keys", "stamps", "values")
    )
    assert keys.tolist() == [f"host={host}" for host in HOSTS] * len(stamps)
    assert times.astype("datetime64[s]").astype(int).tolist() == np.repeat(stamps, 3).tolist()
    stored = np.transpose(list(history.values())).ravel()
    np.testing.assert_allclose(values, np.column_stack([stored, np.where(stored, 2, np.nan)]))


class Exporter:
    """The depth of each host's queue, stamped `LAG` seconds in the past."""

    def __init__(self, depths):
        self.depths = depths

    def collect(self):
        depth = GaugeMetricFamily("depth", "Jobs that wait.", labels=["host"])
        for host, value in self.depths.copy().items():
            depth.add_metric([host], value, time.time() - LAG)
        yield depth


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_fault_pages_once_and_resolves_though_evostream_is_killed(database, tmp_path):
    program("prometheus-alertmanager")
    pages, depths, output = [], dict.fromkeys(HOSTS, 100), tmp_path / "rows.csv"

    def receive(request):
        pages.append(request.body)
        return 200, {}

    def rows():
        text = output.read_text() if output.exists() else ""
        return list(csv.DictReader(text[: text.rfind("\n") + 1].splitlines()))

    def start(delay):
        """Returns once it has caught up."""
        log = stack.enter_context((tmp_path / "log").open("ab"))
        process = subprocess.Popen([*line, "--delay", f"{delay}s"], stdout=log, stderr=log)
        stack.callback(stack.enter_context(process).kill)
        present = str(np.datetime64("now") - np.timedelta64(delay - 2, "s")).replace("T", " ")
        wait_for(lambda: process.poll() is not None or any(row["time"] > present for row in rows()[-1:]))
        assert process.poll() is None, (tmp_path / "log").read_text()
        return process

    with ExitStack() as stack:
        (registry := CollectorRegistry()).register(Exporter(depths))
        exporter, _ = start_http_server(0, "127.0.0.1", registry)
        stack.callback(exporter.server_close)
        stack.callback(exporter.shutdown)
        stamps = list(range(int(time.time()) - 3600, int(time.time()) - LAG - 10, 10))
        history = {host: [100] * len(stamps) for host in HOSTS}
        url, _ = stack.enter_context(database(tmp_path, stamps, history, f"127.0.0.1:{exporter.server_port}"))
        pager, _ = stack.enter_context(servers.alertmanager(tmp_path, stack.enter_context(serving(receive))))
        # The noise comes from the query, so that a scrape that a busy machine misses is no incident.
        query = "depth=max by (host) (last_over_time(depth[30m])) + (time() % 10007) ^ 3 % 10007 / 2000"
        line = [sys.executable, "-m", "evostream", "watch", "--prometheus", url, "--query", query]
        line += ["--step", "1s", "--since", "50m", "--alertmanager", pager]
        line += ["--model", tmp_path / "m.evo", "-o", output]

        process = start(LAG + 2)
        assert pages == []
        depths.update(web1=500, web2=500)
        wait_for(lambda: pages)
        process.kill()
        process.wait()

        process = start(LAG + 2)
        depths.update(web1=100, web2=100)
        wait_for(lambda: max(float(row["depth"]) for row in rows()[-len(HOSTS) :]) < 200)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
        assert [page["status"] for page in pages] == ["firing"]

        start(2)
        wait_for(lambda: pages[-1]["status"] == "resolved")

    assert [page["status"] for page in pages] == ["firing", "resolved"]
    for page in pages:
        labels = sorted((alert["labels"]["host"], alert["labels"]["metric"]) for alert in page["alerts"])
        assert labels == [("web1", "depth"), ("web2", "depth")]
    assert "depth is 50" in pages[0]["alerts"][0]["annotations"]["summary"]
    times = [row["time"].rstrip("Z") for row in rows() if row["series"] == "host=web3"]
    assert set(np.diff(np.array(times, "datetime64[us]")).astype(int)) == {1_000_000}
