"""Stopping on SIGINT, SIGTERM and SIGHUP, but never half-way through a batch."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Python runs a handler between bytecodes, so one for a signal that comes just before a read blocks would
# wait for the next row. A harmless signal interrupts the read this often, which lets the handler run.
NUDGE_SECONDS = 0.5


class Stopped(BaseException):
    """A stop was asked for."""


class StopSignals:
    """Turns a signal into `Stopped`, which is raised only inside `waiting`.

    A second SIGINT or SIGTERM ends the process at once, which is the way out of a write that never returns.
    """

    current: StopSignals | None = None

    def __init__(self) -> None:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}
        self._is_waiting = False
        self._leaving = threading.Event()
        self._nudger = threading.Thread(target=self._nudge, daemon=True)

    def __enter__(self) -> StopSignals:
        self._take(signal.SIGINT, self._receive)
        self._take(signal.SIGTERM, self._receive)
        if hasattr(signal, "pthread_kill"):
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # which is how nohup says to carry on
                self._take(signal.SIGHUP, self._receive)
            self._take(signal.SIGURG, lambda *_: None)
            self._nudger.start()
        StopSignals.current = self
        return self

    def __exit__(self, *exception: object) -> None:
        StopSignals.current = None
        self._leaving.set()
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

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

    def _take(self, number: int, handler: Any) -> None:
        self._handlers[number] = signal.signal(number, handler)

    def _nudge(self) -> None:
        while not self._leaving.wait(NUDGE_SECONDS):
            if self._is_waiting:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _receive(self, number: int, frame: object) -> None:
        # A closing terminal sends SIGHUP twice, and systemd may send it after SIGTERM.
        if self.received is not None:
            return
        self.received = number
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._is_waiting:
            raise Stopped


@contextmanager
def stop_signals() -> Iterator[StopSignals]:
    """Around a run. A signal is held back until the run has saved, and then goes to the program's handler.

    Inside another `StopSignals`, as in the command line, it is left to that one.
    """
    if threading.current_thread() is not threading.main_thread():  # which alone may handle signals
        yield StopSignals()
    elif StopSignals.current is not None:
        yield StopSignals.current
    else:
        with StopSignals() as signals:
            yield signals
        if signals.received is not None:
            signal.raise_signal(signals.received)
