"""Sending in order and in the background, so that a dead receiver does not hold up the watching."""

from __future__ import annotations

import itertools
import json
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from evostream.io.base import Messages
from evostream.io.http import Server, ServerError
from evostream.io.sink import Sink

REPLY_SECONDS = 10
# The pause after a failure doubles from the first of these to the second.
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60.0
# At the end of its input, a run waits this long for each next delivery, and that long for all of them.
NEXT_DELIVERY_SECONDS, ALL_DELIVERIES_SECONDS = 15.0, 120.0
# A run that was told to stop waits only this long.
STOP_SECONDS = 2.0
# Each checkpoint holds what is undelivered. At this many, that is about 20 MB.
MOST_UNDELIVERED = 50_000
# These say that one body is at fault, which would hold up the others for ever if it were tried again.
_REFUSALS = (400, 413, 422)


class HttpSink(Sink):
    """Posts the items that `_send` is given. Those not yet delivered are its state."""

    needs_modes = False
    pages = True
    _path = ""
    _items_a_post = 1
    _wake_seconds: float | None = None  # how often `_on_time` is called while there is nothing to send

    def __init__(self, server: Server, messages: Messages | None) -> None:
        self._server = server
        self._messages = messages or Messages()
        self._queue: deque[Any] = deque()
        self._changed = threading.Condition()
        self._is_ending = self._is_closed = False
        self._dropped = 0

    def open(self, model: Any, state: Any) -> None:
        self._queue.extend((state or {}).get("undelivered", ()))
        threading.Thread(target=self._deliver, daemon=True).start()

    def state(self) -> Any:
        with self._changed:
            return {"undelivered": list(self._queue)}

    def counts(self) -> Mapping[str, int]:
        return {"failed_deliveries": self._server.failures, "undelivered": len(self._queue) + self._dropped}

    def close(self, has_ended: bool) -> None:
        deadline = time.monotonic() + (ALL_DELIVERIES_SECONDS if has_ended else STOP_SECONDS)
        with self._changed:
            self._is_ending = True
            self._changed.notify_all()
            while self._queue:
                seconds, before = min(NEXT_DELIVERY_SECONDS, deadline - time.monotonic()), len(self._queue)
                if not self._changed.wait_for(lambda: len(self._queue) < before, seconds):  # noqa: B023
                    break
            self._is_closed = True
            self._changed.notify_all()
        if self._queue:
            self._messages.warn(
                f"{len(self._queue):,} events have not reached {self._server.name}. "
                "With --model, the next run sends them."
            )

    def _body(self, items: list[Any]) -> Any:
        raise NotImplementedError

    def _on_time(self) -> None:
        pass

    def _send(self, items: Iterable[Any]) -> None:
        with self._changed:
            for item in items:
                if len(self._queue) < MOST_UNDELIVERED:
                    self._queue.append(item)
                    continue
                if not self._dropped:
                    self._messages.warn(
                        f"{MOST_UNDELIVERED:,} events wait for {self._server.name}. Later ones are dropped."
                    )
                self._dropped += 1
            self._changed.notify_all()

    def _deliver(self) -> None:
        pause = 0.0
        while items := self._next_items(pause):
            try:
                body = json.dumps(self._body(items), allow_nan=False)
                self._server.post(self._path, body, "application/json")
                if pause:
                    self._messages.tell(f"{self._server.name} takes events again.")
            except ServerError as error:
                if error.status not in _REFUSALS:
                    if not pause:
                        self._messages.warn(f"{error} Events wait until it takes them.")
                    pause = min(max(2 * pause, FIRST_PAUSE), LONGEST_PAUSE)
                    continue
                self._messages.warn(f"{error} This was not delivered: {body:.500}")
                self._dropped += len(items)
            pause = 0.0
            with self._changed:
                for _ in items:
                    self._queue.popleft()
                self._changed.notify_all()

    def _next_items(self, pause: float) -> list[Any]:
        """No items once the sink is closed."""
        with self._changed:
            if self._is_ending:
                self._changed.wait_for(lambda: self._is_closed, min(pause, FIRST_PAUSE))
            else:
                self._changed.wait_for(lambda: self._is_ending, pause)
            while not (self._queue or self._is_closed):
                self._on_time()
                self._changed.wait_for(lambda: self._queue or self._is_closed, self._wake_seconds)
            return [] if self._is_closed else list(itertools.islice(self._queue, self._items_a_post))
