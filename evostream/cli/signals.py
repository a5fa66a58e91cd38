"""Stopping on SIGINT and SIGTERM, but never half-way through a batch."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Python runs a handler between bytecodes, so one for a signal that comes just before a read blocks would
# wait for the next row. A harmless signal interrupts the read this often, which lets the handler run.
NUDGE_SECONDS = 0.5


class Stopped(BaseException):
    """A stop was asked for."""


class StopSignals:
    """Turns a signal into `Stopped`, which is raised only inside `waiting`.

    A second signal ends the process at once, which is the way out of a write that never returns.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_waiting = False
        self._leaving = threading.Event()
        self._nudger = threading.Thread(target=self._nudge, daemon=True)

    def __enter__(self) -> StopSignals:
        self._handlers = {number: signal.signal(number, self._receive) for number in STOP_SIGNALS}
        if hasattr(signal, "pthread_kill"):
            self._handlers[signal.SIGURG] = signal.signal(signal.SIGURG, lambda *_: None)
            self._nudger.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._leaving.set()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Around work that may block, and that leaves nothing half done if it is abandoned."""
        try:
            self._is_waiting = True
            if self.received is not None:
                raise Stopped
            yield
        finally:
            self._is_waiting = False

    def _nudge(self) -> None:
        while not self._leaving.wait(NUDGE_SECONDS):
            if self._is_waiting:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _receive(self, number: int, frame: object) -> None:
        self.received = number
        for other in STOP_SIGNALS:
            signal.signal(other, signal.SIG_DFL)
        if self._is_waiting:
            raise Stopped
