"""The sink that keeps an alert firing in Alertmanager for as long as its incident is open."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from evostream.io.base import Messages
from evostream.io.delivery import REPLY_SECONDS, HttpSink
from evostream.io.http import File, Server
from evostream.io.parsing.stamps import unix_seconds
from evostream.io.sink import Answers, IncidentEvent
from evostream.models.protocol import open_incidents
from evostream.rounding import band_text, incident_text, key_text, main_reasons, value_text

ALERT_NAME = "Incident"
# Alertmanager forgets its alerts when it restarts, and asks its clients to repeat them about this often.
RESEND_SECONDS = 30.0
# An alert that is not repeated resolves after this long, which leaves room for a restart or a reboot.
LIFE_SECONDS = 900.0
# Incidents that open within this long of one that began an episode belong to that episode.
EPISODE_SECONDS = 600.0


class AlertmanagerSink(HttpSink):
    """`labels` gives the labels of a key. An alert's labels are fixed when its incident opens."""

    name = "alertmanager"
    _path = "/api/v2/alerts"
    _items_a_post = 64  # as Prometheus sends them
    _wake_seconds = 1.0

    def __init__(
        self,
        url: str,
        *,
        labels: Callable[[Any], Mapping[str, str]] = lambda key: {"key": key_text(key)},
        token_file: File = None,
        password_file: File = None,
        ca_file: File = None,
        messages: Messages | None = None,
    ) -> None:
        super().__init__(Server(self.name, url, REPLY_SECONDS, token_file, password_file, ca_file), messages)
        self._labels_of = labels
        self._firing: dict[str, dict[str, Any]] = {}  # by key and id
        self._episode: list[Any] | None = None  # the latest one's time and name

    def open(self, model: Any, state: Any) -> None:
        self._firing, self._episode = dict((state or {}).get("firing", {})), (state or {}).get("episode")
        self._unchecked_model = model
        # The first rows go first, as they may close an incident that had resolved just before a crash.
        self._resend_at = time.monotonic() + RESEND_SECONDS
        super().open(model, state)

    def write(self, answers: Answers) -> None:
        with self._changed:
            for event in answers.events:
                if event.event == "open":
                    self._fire(event)
                else:
                    self._resolve(_identity(event))
            if self._unchecked_model is not None and not answers.is_history:
                self._catch_up("Z" if answers.samples.has_zones else "")

    def state(self) -> Any:
        with self._changed:
            return super().state() | {"firing": dict(self._firing), "episode": self._episode}

    def close(self, has_ended: bool) -> None:
        if has_ended and self._unchecked_model is not None:  # a run from cron that found no new row
            self._send(self._firing.values())
        super().close(has_ended)

    def _catch_up(self, zone: str) -> None:
        """With what opened and closed in runs that did not have this sink."""
        events = [IncidentEvent("open", *pair, zone) for pair in open_incidents(self._unchecked_model)]
        for identity in self._firing.keys() - set(map(_identity, events)):
            self._resolve(identity)
        for event in events:
            self._fire(event)
        self._unchecked_model, self._resend_at = None, 0.0
        self._on_time()

    def _on_time(self) -> None:
        if time.monotonic() >= self._resend_at:
            self._resend_at = time.monotonic() + RESEND_SECONDS
            waiting = {json.dumps(alert["labels"]) for alert in self._queue}
            self._send([one for one in self._firing.values() if json.dumps(one["labels"]) not in waiting])

    def _fire(self, event: IncidentEvent) -> None:
        if _identity(event) in self._firing:
            return
        incident, plain = event.incident, event.as_dict()
        metrics = main_reasons(incident.reasons)
        moment = "start" if incident.opened is None else "opened"  # release 0.2 did not keep that
        labels = {
            "alertname": ALERT_NAME,
            "metric": str(metrics[0]) if metrics else "",
            "kind": incident.kind,
            "episode": self._episode_of(getattr(incident, moment), str(plain[moment])),
            "incident": str(incident.id),
        }
        for name, value in ({} if event.key is None else self._labels_of(event.key)).items():
            name = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
            while name in labels:
                name = "exported_" + name  # as Prometheus does
            labels[name] = value
        where = "" if event.key is None else f"{key_text(event.key)}: "
        annotations = {
            "summary": where + (incident_text(incident) or incident.kind),
            "start": str(plain["start"]),
        }
        for metric in metrics[:1]:
            band = incident.expected[metric]
            annotations |= {"value": value_text(incident.seen[metric], band), "expected": band_text(band)}
        # Not the incident's own start: Alertmanager sends an old alert at once, and waits for no others.
        alert = {"labels": labels, "annotations": annotations, "startsAt": _moment(time.time())}
        self._firing[_identity(event)] = alert
        self._send([alert])

    def _resolve(self, identity: str) -> None:
        if alert := self._firing.pop(identity, None):
            self._send([alert | {"endsAt": max(alert["startsAt"], _moment(time.time()))}])

    def _episode_of(self, opened: Any, name: str) -> str:
        seconds = float(unix_seconds([opened])[0])
        if self._episode is None or abs(seconds - self._episode[0]) > EPISODE_SECONDS:
            self._episode = [seconds, name]
        return str(self._episode[1])

    def _body(self, items: list[Any]) -> Any:
        return [{"endsAt": _moment(time.time() + LIFE_SECONDS)} | alert for alert in items]


def _identity(event: IncidentEvent) -> str:
    return f"{event.incident.id} {key_text(event.key)}"


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
