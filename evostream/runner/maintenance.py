"""Maintenance windows, from a file that may be edited while a run goes on."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import field_validator, model_validator

from evostream.io.base import Messages, Source
from evostream.io.config import read_toml, validated
from evostream.io.errors import UsageError
from evostream.io.options import Section
from evostream.io.parsing.stamps import unix_seconds
from evostream.rounding import key_text


class Window(Section):
    """From `start` to just before `end`, in Unix seconds, for the keys that match a pattern or for all."""

    start: float
    end: float
    keys: list[str] | None = None
    reason: str = ""

    @field_validator("start", "end", mode="before")
    @classmethod
    def _read_moment(cls, value: Any) -> float:
        if type(value) in (int, float):
            return float(unix_seconds([value])[0])
        try:
            moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
        except (TypeError, ValueError):
            raise ValueError(
                f"give a time such as 2025-03-17T02:00:00Z, or a number, not {value!r}"
            ) from None
        # As a stamp with no zone is, so that the machine's own zone changes nothing.
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    @field_validator("keys", mode="before")
    @classmethod
    def _read_keys(cls, value: Any) -> Any:
        return [str(key) for key in (value if isinstance(value, list) else [value])]

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if not self.end > self.start:
            raise ValueError("its end must be after its start")
        return self


class Maintenance:
    def __init__(self, path: Path, source: Source, messages: Messages) -> None:
        self._path = path
        self._source = source
        self._messages = messages
        self._version = self._version_on_disk()
        self.windows = self._read()

    def refresh(self) -> None:
        """Take up an edit. A slip in the file must not stop the watching, so the old windows then stand."""
        if (version := self._version_on_disk()) == self._version:
            return
        self._version = version
        try:
            self.windows = self._read()
        except UsageError as error:
            self._messages.warn(f"{error}\nThe maintenance windows stay as they were.")
        else:
            self._messages.tell(f"Maintenance windows in {self._path}: {len(self.windows):,}")

    def covers(self, keys: Sequence[Hashable] | None, stamps: Any) -> np.ndarray:
        """For each row, whether it is in a window."""
        seconds = unix_seconds(stamps)
        covered = np.zeros(len(seconds), bool)
        for window in self.windows:
            is_within = (window.start <= seconds) & (seconds < window.end)
            if window.keys is not None and keys is not None and is_within.any():
                chosen = {key for key in set(keys) if self._is_for(window.keys, key)}
                is_within &= np.fromiter((key in chosen for key in keys), bool, len(keys))
            covered |= is_within
        return covered

    def is_covered(self, key: Hashable, stamp: Any) -> bool:
        return bool(self.windows) and bool(self.covers([key], [stamp])[0])

    def _is_for(self, patterns: list[str], key: Hashable) -> bool:
        labels = self._source.labels(key)
        names = [key_text(key), *labels.values(), *(f"{name}={value}" for name, value in labels.items())]
        # A key may itself hold the signs of a pattern, as an IPv6 address holds brackets.
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)

    def _version_on_disk(self) -> bytes | None:
        """Its content, since two edits within one tick of the file system's clock can have the same time."""
        try:
            return self._path.read_bytes()
        except OSError:
            return None

    def _read(self) -> list[Window]:
        document = read_toml(self._path, "a TOML file of maintenance windows, which may be empty")
        entries = document.pop("window", [])
        if document or not isinstance(entries, list) or not all(isinstance(one, dict) for one in entries):
            raise UsageError(f"{self._path}: begin each window with the line [[window]].")
        return [self._window(number, entry) for number, entry in enumerate(entries, 1)]

    def _window(self, number: int, entry: dict[str, Any]) -> Window:
        place = f"{self._path}: window {number}"
        if "keys" in entry and not self._source.by:
            raise UsageError(f"{place} names keys, but with no --by there are none. Leave its keys out.")
        return validated(Window, entry, lambda key: f"{place} {key}".rstrip())
