"""A run's model file: its lock, its record of how far the run has got, and when it is saved."""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

import evostream
from evostream.io.errors import InputError, UsageError
from evostream.runner.models import samples_of

# The record's key among a model's notes, which may also hold a user's own.
NOTE = "run"
# Release 0.2 kept the places in inputs and outputs together, under this key.
NOTE_OF_0_2 = "resume"
# How often a run that is waiting for input looks whether a save is due, or a verdict has come.
IDLE_SECONDS = 0.2
# A crash repeats the pages since the last save, so one follows a page this soon. But such saves may take
# only so much of the time, since a large fleet is slow to save and always has some incident.
SOON_SECONDS, MOST_SHARE_SAVING = 1.0, 0.05


class Busy(UsageError):
    """Another process holds a model file."""


class Record(BaseModel):
    """How far the runs on a model have got. A source or sink that a run lacks keeps its entry."""

    sources: dict[str, Any] = {}
    sinks: dict[str, Any] = {}
    last_stamp: float | None = None  # in Unix seconds
    is_in_history: bool = False  # so nobody has been told of the incidents that are open


def open_model(path: Path) -> Any:
    try:
        return evostream.load(path)
    except evostream.ModelFileError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a saved model.") from None


def open_notes(path: Path) -> tuple[dict[str, Any], Record]:
    """Of a model that has been opened: the user's own notes, and the record."""
    notes = dict(evostream.read_notes(path) or {})
    record = notes.pop(NOTE, {})
    if isinstance(old := notes.get(NOTE_OF_0_2), dict) and "files" in old and not record:
        record = {"sources": {"table": notes.pop(NOTE_OF_0_2)}, "sinks": {"output": old.get("outputs")}}
    try:
        return notes, Record.model_validate(record)
    except ValidationError:
        raise InputError(
            f"{path} has a record of its last run that this release cannot read. Upgrade evostream."
        ) from None


def save_model(model: Any, path: Path, notes: dict[str, Any] | None = None) -> None:
    try:
        model.save(path, notes=notes or None)
    except evostream.ModelFileError as error:  # something else is at that path
        raise InputError(str(error)) from None


def beside(path: Path, suffix: str) -> Path:
    """A hidden file that belongs to a model file, by whatever link that is reached."""
    target = path.resolve()
    return target.with_name(f".{target.name}.{suffix}")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Around the use of a model file that will be saved. The system lets go if the process dies."""
    from filelock import FileLock, Timeout

    lock = FileLock(beside(path, "lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise Busy(
            f"Another command is using {path}, and one's learning would be lost. Wait for it to end, "
            "use another model file, or only read this one with --freeze."
        ) from None
    try:
        yield
    finally:
        lock.release()


class ModelFile:
    """Saves a model together with a record, unless neither has changed. A worker's has no path."""

    def __init__(self, path: Path | None, model: Any, notes: dict[str, Any], record: Record) -> None:
        self.path = path
        self.model = model
        self.is_changed = False
        self._notes = notes
        self._saved = json.dumps(dict(record))

    def save(self, record: Record) -> None:
        text = json.dumps(dict(record))
        if self.path is None:
            return
        if (self.is_changed or text != self._saved) and (samples_of(self.model) or self.path.exists()):
            save_model(self.model, self.path, self._notes | {NOTE: dict(record)})
            self.is_changed, self._saved = False, text


class Checkpoints:
    """Calls `save` after the first change, then every `interval` seconds, and on leaving.

    `save` returns false if it cannot be done yet. `look_around` is called between changes, and returns true
    to ask for a save at once. A thread keeps the time, since a quiet pipe can hold the main one for hours.
    """

    def __init__(
        self, save: Callable[[], bool], interval: float, look_around: Callable[[], bool] = lambda: False
    ) -> None:
        self._save = save
        self._interval = interval
        self._look_around = look_around
        self._lock = threading.RLock()
        self._leaving = threading.Event()
        self._timer = threading.Thread(target=self._keep_time, daemon=True)
        self._due = time.monotonic() + interval
        self._next_look = -math.inf
        self._is_owed = True  # a save at the next change, whatever the time
        self._soon = SOON_SECONDS
        self.is_sealed = False

    def __enter__(self) -> Checkpoints:
        self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._leaving.set()
        self._timer.join()
        self.seal()

    def save_soon(self) -> None:
        self._due = min(self._due, time.monotonic() + self._soon)

    def seal(self) -> None:
        """Save for the last time."""
        with self._lock:
            was_sealed, self.is_sealed = self.is_sealed, True
            if not was_sealed:
                self._save()

    @contextmanager
    def change(self, may_save: bool = True) -> Iterator[None]:
        """Holds off saving, so that a saved model never knows a row whose answer is still to be written."""
        with self._lock:
            try:
                yield
                if may_save:
                    self._save_if_due(self._is_owed)
            except BaseException:
                # The model may be ahead of a sink, so the last save stands.
                self.is_sealed = True
                raise

    def _save_if_due(self, is_owed: bool) -> None:
        now = time.monotonic()
        if self.is_sealed:
            return
        if now >= self._next_look:
            self._next_look = now + IDLE_SECONDS
            self._due = -math.inf if self._look_around() else self._due
        if (is_owed or now >= self._due) and self._save():
            end = time.monotonic()
            self._due, self._is_owed = end + self._interval, False
            self._soon = max(SOON_SECONDS, (end - now) / MOST_SHARE_SAVING)

    def _keep_time(self) -> None:
        while not self._leaving.wait(IDLE_SECONDS):
            with self._lock:
                try:
                    self._save_if_due(False)
                except (OSError, ValueError):
                    # The main thread tries again at the next row, where it can report the error.
                    self._due, self._is_owed = time.monotonic() + self._interval, True
