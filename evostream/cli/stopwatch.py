"""Timing a command, and explaining the pause when kernels have to be compiled."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

COMPILING = "Compiling the kernels for this machine."
CACHED = "Later runs start without this wait."
NOT_CACHED = "No folder can keep them, so every run will wait. Name a writable one in NUMBA_CACHE_DIR."


class Stopwatch:
    """Time since its creation, less its pauses, which may nest."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._pauses: list[float] = []

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def pause(self) -> None:
        self._pauses.append(time.perf_counter())

    def resume(self) -> None:
        paused_at = self._pauses.pop()
        if not self._pauses:
            self._start += time.perf_counter() - paused_at


def _can_cache() -> bool:
    from evostream.compiling import kernel

    # A kernel looks for its folder when it is defined, so this one need not be compiled.
    trial: Any = kernel(lambda: None)
    return trial.stats.cache_path is not None


@contextmanager
def watching_compiles(notify: Callable[[str], None]) -> Iterator[Stopwatch]:
    """Notifies at the first compile. The stopwatch stands while a kernel is compiled or loaded."""
    from numba.core import event  # slow to import, so not before the options have been checked

    class Listener(event.Listener):
        def __init__(self, start: Callable[[], None], end: Callable[[], None]) -> None:
            self._start, self._end = start, end

        def on_start(self, event: object) -> None:
            self._start()

        def on_end(self, event: object) -> None:
            self._end()

    has_notified = False

    def notify_once() -> None:
        nonlocal has_notified
        if not has_notified:
            has_notified = True
            notify(f"{COMPILING} {CACHED if _can_cache() else NOT_CACHED}")

    stopwatch = Stopwatch()
    with (
        event.install_listener("numba:compile", Listener(notify_once, lambda: None)),
        event.install_listener("numba:compiler_lock", Listener(stopwatch.pause, stopwatch.resume)),
    ):
        yield stopwatch
