"""`watch --metrics`: the state of a run, served for Prometheus to scrape."""

from __future__ import annotations

import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice

import numpy as np
from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from evostream.cli.watching import News
from evostream.io.errors import UsageError
from evostream.io.samples import Samples
from evostream.io.stamps import STAMP
from evostream.io.writing import Added
from evostream.runlog.keys import key_text

# Each label value is a series that Prometheus keeps in memory, and keys come from the data.
MOST_LABELLED_KEYS = 1000
MOST_LABEL_CHARACTERS = 128
LOOPBACK = "127.0.0.1"


class Exporter(Collector):
    """Follows a watcher through `add`, while the server's threads `collect`."""

    def __init__(self, open_keys: Collection[Hashable]) -> None:
        """`open_keys` are those with an open incident, which the watcher keeps up to date."""
        self._lock = threading.Lock()
        self._rows = self._bad_rows = self._opened = 0
        self._stamp: float | None = None
        self._open_keys = open_keys
        self._open = dict.fromkeys(map(_label, open_keys))
        self._scores: OrderedDict[str, float] = OrderedDict()  # of the keys that came last

    def add(self, samples: Samples, answers: Added, news: list[News]) -> None:
        keys = [None] * len(answers["score"]) if samples.keys is None else samples.keys[samples.usable]
        with self._lock:
            self._rows += len(samples)
            self._bad_rows += len(samples.faults)
            if samples.stamps is not None and len(keys):
                stamp = samples.stamps[samples.usable][-1]
                self._stamp = float(stamp.astype(np.int64) / 1e6 if stamp.dtype == STAMP else stamp)
            for key, score in dict(zip(keys, answers["score"].tolist(), strict=True)).items():
                self._scores[label := _label(key)] = score
                self._scores.move_to_end(label)
            while len(self._scores) > MOST_LABELLED_KEYS:
                self._scores.popitem(last=False)
            self._opened += sum(one.event == "open" for one in news)
            self._open = dict.fromkeys(map(_label, self._open_keys))

    def collect(self) -> Iterable[Metric]:
        score = GaugeMetricFamily("evostream_score", "The score of the last row.", labels=["key"])
        is_open = GaugeMetricFamily("evostream_incident_open", "1 while an incident is open.", labels=["key"])
        with self._lock:
            # The keys with incidents come first, because they are what an alert needs.
            for key in islice(dict.fromkeys(chain(self._open, reversed(self._scores))), MOST_LABELLED_KEYS):
                is_open.add_metric([key], key in self._open)
                if key in self._scores:
                    score.add_metric([key], self._scores[key])
            metrics: list[Metric] = [
                score,
                is_open,
                GaugeMetricFamily("evostream_open_incidents", "Open incidents of all keys.", len(self._open)),
                CounterMetricFamily("evostream_incidents", "Incidents opened.", self._opened),
                CounterMetricFamily("evostream_rows", "Rows read.", self._rows),
                CounterMetricFamily("evostream_bad_rows", "Rows that could not be used.", self._bad_rows),
            ]
            if self._stamp is not None:
                lag = time.time() - self._stamp
                metrics.append(GaugeMetricFamily("evostream_lag_seconds", "The age of the last row.", lag))
        return metrics


@contextmanager
def serving(exporter: Exporter, address: str) -> Iterator[str]:
    """Serves at HOST:PORT, or at PORT on this machine alone. Yields the page's address."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise UsageError(f"Give --metrics a port, such as 9108, or HOST:PORT, not {address!r}.")
    registry = CollectorRegistry()
    registry.register(exporter)
    try:
        server, _ = start_http_server(int(port), host.strip("[]") or LOOPBACK, registry)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot serve metrics at {address} ({error}). Give another port or host.") from None
    with server:
        try:
            yield f"http://{host or LOOPBACK}:{server.server_port}/metrics"
        finally:
            server.shutdown()


def _label(key: Hashable) -> str:
    """Prometheus takes an empty label for none. A long key is cut, and its checksum keeps it apart."""
    text = "" if key is None else key_text(key)
    if len(text) <= MOST_LABEL_CHARACTERS:
        return text
    return f"{text[: MOST_LABEL_CHARACTERS - 9]}~{zlib.crc32(text.encode()):08x}"
