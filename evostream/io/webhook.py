"""The sink that posts each incident as it opens and closes."""

from __future__ import annotations

from typing import Any

from evostream.io.base import Messages
from evostream.io.delivery import REPLY_SECONDS, HttpSink
from evostream.io.http import File, Server
from evostream.io.sink import Answers


class WebhookSink(HttpSink):
    """One POST for each event, in order, whose body is the object that `watch --json` prints.

    After a crash an event may come twice. Its `key`, `id` and `event` tell it from every other.
    """

    name = "webhook"

    def __init__(
        self,
        url: str,
        *,
        token_file: File = None,
        password_file: File = None,
        ca_file: File = None,
        messages: Messages | None = None,
    ) -> None:
        super().__init__(Server(self.name, url, REPLY_SECONDS, token_file, password_file, ca_file), messages)

    def write(self, answers: Answers) -> None:
        if answers.events:
            self._send([event.as_dict() for event in answers.events])

    def _body(self, items: list[Any]) -> Any:
        return items[0]
