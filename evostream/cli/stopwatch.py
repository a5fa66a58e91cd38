"""Timing a command, and explaining the pause when kernels have to be compiled."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event


class Stopwatch(event.Listener):
    """Time since its creation, less the time spent compiling."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._start = time.perf_counter()
        self._compile_starts: list[float] = []  # a kernel compiles its callees inside its own event
        self._has_told = False

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def on_start(self, event: object) -> None:
        if not self._has_told:
            self._has_told = True
            self._notify("Compiling the kernels for this machine. Later runs start without this wait.")
        self._compile_starts.append(time.perf_counter())

    def on_end(self, event: object) -> None:
        started = self._compile_starts.pop()
        if not self._compile_starts:
            self._start += time.perf_counter() - started


@contextmanager
def watching_compiles(notify: Callable[[str], None]) -> Iterator[Stopwatch]:
    with event.install_listener("numba:compile", Stopwatch(notify)) as stopwatch:
        yield stopwatch
