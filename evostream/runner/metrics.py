"""`--metrics`: the state of a run, served for Prometheus to scrape."""

from __future__ import annotations

import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from evostream.io.base import Messages
from evostream.io.errors import UsageError
from evostream.io.sink import Answers, Sink
from evostream.rounding import key_text
from evostream.runner.loop import Loop

# Each set of labels is a series that Prometheus keeps in memory, and keys and features come from the data.
MOST_LABELLED_KEYS = 1000
MOST_BANDS = 2500  # of four series each
MOST_LABEL_CHARACTERS = 128
LOOPBACK = "127.0.0.1"

BAND_METRICS = {
    "evostream_value": "The last value, which for a counter is its rate.",
    "evostream_band_low": "The lowest value that was expected.",
    "evostream_band_usual": "The value that was expected.",
    "evostream_band_high": "The highest value that was expected.",
}


class LastRow(NamedTuple):
    score: float
    bands: np.ndarray | None  # (features, the four of BAND_METRICS)


class Exporter(Sink, Collector):
    """Follows a run, and serves at HOST:PORT, or at PORT on this machine alone."""

    needs_reasons = True  # with which a monitor's bands come

    def __init__(self, address: str | int, loop: Loop, has_stamps: bool, messages: Messages) -> None:
        self._host, _, self._port = str(address).rpartition(":")
        if not (self._port.isdecimal() and int(self._port) < 2**16):
            raise UsageError(f"Give --metrics a port, such as 9108, or HOST:PORT, not {address!r}.")
        self._loop = loop
        self._messages = messages
        self._lock = threading.Lock()
        # Until a first row comes, the newest data are at least as old as the run.
        self._start = time.time() if has_stamps else None
        self._open = [key for key, _ in loop.summary.open_incidents]
        self._rows: OrderedDict[Hashable, LastRow] = OrderedDict()  # of the keys that came last
        self._features: tuple[Hashable, ...] = ()

    def open(self, model: Any, state: Any) -> None:
        self._model = model
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(int(self._port), self._host.strip("[]") or LOOPBACK, registry)
        except (OSError, UnicodeError) as error:
            raise UsageError(
                f"Cannot serve metrics at port {self._port} ({error}). Give another port or host."
            ) from None
        self.url = f"http://{self._host or LOOPBACK}:{self._server.server_port}/metrics"
        self._messages.tell(f"Serving metrics at {self.url}")

    def write(self, answers: Answers) -> None:
        with self._lock:
            # An incident of long ago must not fire an alert rule while the history is read.
            self._open = [] if answers.is_history else [key for key, _ in self._loop.summary.open_incidents]
            if answers.batch is not None and "score" in answers.columns:
                self._keep_last_rows(answers)

    def close(self, has_ended: bool) -> None:
        with self._server:
            self._server.shutdown()

    def collect(self) -> Iterable[Metric]:
        summary, counts, stamp = self._loop.summary, self._loop.counts(), self._loop.record.last_stamp
        with self._lock:
            yield from self._of_keys()
            yield GaugeMetricFamily(
                "evostream_open_incidents", "Open incidents of all keys.", len(self._open)
            )
        yield CounterMetricFamily("evostream_incidents", "Incidents opened.", summary.incidents)
        yield CounterMetricFamily("evostream_rows", "Rows read.", summary.rows)
        yield CounterMetricFamily("evostream_bad_rows", "Rows with a fault.", summary.bad_rows)
        for name, text in (("failed_polls", "Polls that failed."), ("failed_deliveries", "Failed attempts.")):
            yield CounterMetricFamily(f"evostream_{name}", text, counts.get(name, 0))
        yield GaugeMetricFamily(
            "evostream_undelivered", "Events yet to be sent.", counts.get("undelivered", 0)
        )
        if self._start is not None:
            lag = time.time() - (self._start if stamp is None else stamp)
            yield GaugeMetricFamily("evostream_lag_seconds", "The age of the last row.", lag)

    def _keep_last_rows(self, answers: Answers) -> None:
        result, scores = answers.result, answers.columns["score"]
        keys = [None] if answers.batch.keys is None else answers.batch.keys
        last = dict(zip(keys, range(len(scores) - len(keys), len(scores)), strict=True))
        self._features = tuple(self._model.features)
        for key in sorted(last, key=last.__getitem__):
            row, parts = last[key], [] if result.expected is None else [result.values, *result.expected]
            bands = np.column_stack([part[row] for part in parts]) if parts else None
            self._rows[key] = LastRow(float(scores[row]), bands)
            self._rows.move_to_end(key)
        # A key with an incident keeps its row, because that is the one that someone will want to draw.
        open_keys = set(self._open[:MOST_LABELLED_KEYS])
        calm = (key for key in self._rows if key not in open_keys)
        for key in list(islice(calm, max(len(self._rows) - MOST_LABELLED_KEYS, 0))):
            del self._rows[key]

    def _of_keys(self) -> list[Metric]:
        score = GaugeMetricFamily("evostream_score", "The score of the last row.", labels=["key"])
        is_open = GaugeMetricFamily("evostream_incident_open", "1 while an incident is open.", labels=["key"])
        bands = [GaugeMetricFamily(*one, labels=["key", "feature"]) for one in BAND_METRICS.items()]
        open_keys, room = dict.fromkeys(self._open), MOST_BANDS
        # The keys with incidents come first, because they are what an alert needs.
        for key in islice(dict.fromkeys(chain(open_keys, reversed(self._rows))), MOST_LABELLED_KEYS):
            is_open.add_metric([label := _label(key)], key in open_keys)
            if (row := self._rows.get(key)) is None:
                continue
            score.add_metric([label], row.score)
            for feature, values in zip(
                self._features, () if row.bands is None else row.bands[:room], strict=False
            ):
                room -= 1
                for family, value in zip(bands, values.tolist(), strict=True):
                    if np.isfinite(value):
                        family.add_metric([label, _label(feature)], value)
        return [score, is_open, *bands]


def _label(key: Hashable) -> str:
    """Prometheus takes an empty label for none. A long key is cut, and its checksum keeps it apart."""
    text = "" if key is None else key_text(key)
    if len(text) <= MOST_LABEL_CHARACTERS:
        return text
    return f"{text[: MOST_LABEL_CHARACTERS - 9]}~{zlib.crc32(text.encode()):08x}"
