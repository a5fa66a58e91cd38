"""Timing a command, and explaining the pause when kernels have to be compiled."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

COMPILING = "Compiling the kernels that this needs."
CACHED = "They are kept for later runs, and `evostream compile` makes them all ahead of time."
NOT_CACHED = "No folder can keep them, so every run will wait. Name a writable one in NUMBA_CACHE_DIR."
# Often enough to show that it is alive, and seldom enough for a log.
PROGRESS_SECONDS = 5.0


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


def can_cache() -> bool:
    from evostream.compiling import kernel

    # A kernel looks for its folder when it is defined, so this one need not be compiled.
    trial: Any = kernel(lambda: None)
    return trial.stats.cache_path is not None


class _CompileNotes:
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._compiled = 0
        self._told_at: float | None = None

    def start(self) -> None:
        if self._told_at is None:
            self._tell(f"{COMPILING} {CACHED if can_cache() else NOT_CACHED}")

    def end(self) -> None:
        self._compiled += 1
        if time.monotonic() - (self._told_at or 0) >= PROGRESS_SECONDS:
            self._tell(f"Functions compiled so far: {self._compiled}")

    def _tell(self, note: str) -> None:
        self._told_at = time.monotonic()
        self._notify(note)


@contextmanager
def watching_compiles(notify: Callable[[str], None]) -> Iterator[Stopwatch]:
    """Notifies of compiling and its progress. The stopwatch stands while a kernel is compiled or loaded."""
    from numba.core import event  # slow to import, so not before the options have been checked

    class Listener(event.Listener):
        def __init__(self, start: Callable[[], None], end: Callable[[], None]) -> None:
            self._start, self._end = start, end

        def on_start(self, event: object) -> None:
            self._start()

        def on_end(self, event: object) -> None:
            self._end()

    notes, stopwatch = _CompileNotes(notify), Stopwatch()
    with (
        event.install_listener("numba:compile", Listener(notes.start, notes.end)),
        event.install_listener("numba:compiler_lock", Listener(stopwatch.pause, stopwatch.resume)),
    ):
        yield stopwatch
