"""Saving a model while it learns."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Checkpoints:
    """Saves after the first change, then within `interval` seconds of any other, and on leaving.

    It never saves while `is_ready` is false. A thread keeps the time, because a quiet pipe can leave the
    main one waiting for hours.
    """

    def __init__(self, save: Callable[[], None], interval: float, is_ready: Callable[[], bool]) -> None:
        self._is_ready = is_ready
        self._save = save
        self._interval = min(interval, threading.TIMEOUT_MAX)
        self._lock = threading.Lock()
        self._leaving = threading.Event()
        self._timer = threading.Thread(target=self._save_while_idle, daemon=True)
        self._is_saved = True
        self._due = -float("inf")

    def __enter__(self) -> Checkpoints:
        self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._leaving.set()
        self._timer.join()
        self._save_changes()

    @contextmanager
    def change(self) -> Iterator[None]:
        """Holds off saving, so that a saved model never knows a row whose answer is still to be written."""
        with self._lock:
            try:
                yield
            except BrokenPipeError:  # the reader has all it wants
                self._is_saved = False
                raise
            except BaseException:
                # The model may be ahead of the output, so the last save stands.
                self._is_ready = lambda: False
                raise
            self._is_saved = False
            if time.monotonic() >= self._due:
                self._save_changes()

    def _save_changes(self) -> None:
        if not self._is_saved and self._is_ready():
            self._save()
            self._is_saved = True
            self._due = time.monotonic() + self._interval

    def _save_while_idle(self) -> None:
        while not self._leaving.wait(self._interval):
            with self._lock:
                try:
                    self._save_changes()
                except (OSError, ValueError):
                    # The main thread tries again at the next row, where it can report the error.
                    self._due = -float("inf")
