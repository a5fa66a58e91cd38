"""Real servers on loopback, each in a folder of its own. The backfill benchmark uses them too."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import urllib3

START_SECONDS = 120


@contextmanager
def _running(line, folder, name, is_ready_path):
    """`line` takes the address to listen on. Yields the URL and the process."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    log, url = folder / f"{name}.log", f"http://{address}"
    with (
        log.open("wb") as file,
        subprocess.Popen(line(address), cwd=folder, stdout=file, stderr=file) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(url + is_ready_path):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield url, process
        finally:
            process.kill()


def _answers(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    return False


def _scraping(folder, target):
    """JSON is YAML too."""
    jobs = [{"job_name": "shop", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]}]
    (folder / "scrape.yml").write_text(json.dumps({"scrape_configs": jobs if target else []}))
    return "scrape.yml"


@contextmanager
def prometheus(folder, stamps, history, target=None, flags=()):
    """`history` has the values of the metric `depth` at those Unix seconds, by host. NaN is no sample."""
    with (folder / "history.txt").open("w") as file:
        for host, values in history.items():
            pairs = zip(values, stamps, strict=True)
            file.writelines(f'depth{{host="{host}"}} {value} {at}\n' for value, at in pairs if value == value)
        file.write("# EOF\n")
    load = "promtool tsdb create-blocks-from --max-block-duration=500h openmetrics history.txt data"
    subprocess.run(load.split(), cwd=folder, check=True, capture_output=True)
    line = ["prometheus", f"--config.file={_scraping(folder, target)}", "--storage.tsdb.path=data", *flags]
    with _running(
        lambda at: [*line, f"--web.listen-address={at}"], folder, "prometheus", "/-/ready"
    ) as server:
        yield server


@contextmanager
def victoria_metrics(folder, stamps, history, target=None, flags=()):
    """The same."""
    line = ["victoria-metrics", f"-promscrape.config={_scraping(folder, target)}", "-storageDataPath=data"]
    line += ["-search.latencyOffset=1s", *flags]
    with _running(lambda at: [*line, f"-httpListenAddr={at}"], folder, "victoria", "/health") as (
        url,
        process,
    ):
        for host, values in history.items():
            kept = [
                (value, int(at * 1000)) for value, at in zip(values, stamps, strict=True) if value == value
            ]
            series = dict(zip(("values", "timestamps"), zip(*kept, strict=True), strict=True))
            body = json.dumps({"metric": {"__name__": "depth", "host": host}} | series)
            assert urllib3.request("POST", url + "/api/v1/import", body=body, timeout=60).status == 204
        # An import is parsed in the background, and shows only once it is flushed.
        deadline, wanted = (
            time.monotonic() + START_SECONDS,
            sum(v == v for own in history.values() for v in own),
        )
        while _count(url) < wanted:
            assert time.monotonic() < deadline and _answers(url + "/internal/force_flush")
            time.sleep(0.2)
        yield url, process


def _count(url):
    fields = {"query": 'sum(count_over_time(depth{job=""}[30d]))', "nocache": "1"}
    result = urllib3.request("GET", url + "/api/v1/query", fields=fields, timeout=60).json()["data"]["result"]
    return float(result[0]["value"][1]) if result else 0


@contextmanager
def alertmanager(folder, receiver):
    route = {
        "receiver": "pager",
        "group_by": ["alertname", "episode"],
        "group_wait": "2s",
        "group_interval": "1s",
    }
    receivers = [{"name": "pager", "webhook_configs": [{"url": receiver}]}]
    (folder / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
    line = ["prometheus-alertmanager", "--config.file=alertmanager.yml", "--storage.path=alerts"]
    line.append("--cluster.listen-address=")
    with _running(
        lambda at: [*line, f"--web.listen-address={at}"], folder, "alertmanager", "/-/ready"
    ) as server:
        yield server
