"""A monitor for each of 1,000 series learns 14 days at 5 minutes from a real server on this machine.

    python benchmarks/backfill.py                      # Prometheus
    python benchmarks/backfill.py --victoria-metrics

The server's time is spent waiting for its answers, and decoding turns their JSON into numbers. The rest is
ours. The server and `promtool` must be on the PATH: `.ci/programs FOLDER` unpacks Debian's.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
from printing import print_header, print_row

import evostream
from evostream.io import prometheus, promql
from evostream.io.http import Server

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.io import servers

STEP, DAYS = 300, 14


def timed(owner, name, seconds):
    """Adds the time of each call of a function to `seconds`."""
    function = getattr(owner, name)

    def wrapper(*arguments, **keywords):
        start = time.perf_counter()
        try:
            return function(*arguments, **keywords)
        finally:
            seconds[name] += time.perf_counter() - start

    return patch.object(owner, name, wrapper)


def backfill(url, query, stamps):
    seconds = Counter()
    since, until = (str(np.datetime64(stamp, "s")) for stamp in (stamps[0], stamps[-1]))
    source = prometheus.PrometheusSource(url, {"depth": query}, step=f"{STEP}s", since=since, until=until)
    fleet = evostream.PerKey(evostream.Monitor(), by="series")
    with (
        timed(Server, "post", seconds),
        timed(promql, "decode", seconds),
        timed(type(fleet), "process", seconds),
    ):
        start = time.perf_counter()
        evostream.run(fleet, source)
        total = time.perf_counter() - start
    return (
        fleet.n_rows,
        seconds["post"],
        seconds["decode"],
        total - seconds["post"] - seconds["decode"],
        seconds["process"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--victoria-metrics", action="store_true")
    options = parser.parse_args()
    end = int(time.time()) // STEP * STEP - 4 * 3600
    stamps = np.arange(end - DAYS * 86_400 + STEP, end + 1, STEP)
    rng, day = np.random.default_rng(0), 1 + 0.5 * np.sin(2 * np.pi * stamps / 86_400)
    history = {
        f"web{host}": (rng.uniform(50, 5000) * day * rng.normal(1, 0.05, len(day))).round(2).tolist()
        for host in range(options.series)
    }
    database = servers.victoria_metrics if options.victoria_metrics else servers.prometheus
    with (
        tempfile.TemporaryDirectory() as folder,
        database(Path(folder), stamps.tolist(), history) as (url, _),
    ):
        backfill(url, 'depth{host=~"web."}', stamps.tolist())  # compiles the kernels
        rows, server, decoding, ours, models = backfill(url, "depth", stamps.tolist())
    print_header("rows", "server", "decoding", "ours", "of which the monitors", "ours / (server + decoding)")
    print_row(
        f"{rows:,}",
        *(f"{part:.1f} s" for part in (server, decoding, ours, models)),
        f"{ours / (server + decoding):.2f}",
    )


if __name__ == "__main__":
    main()
