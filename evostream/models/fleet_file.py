"""A saved `PerKey`: an SQLite database with a row for each key. `docs/model-files.md` is the format."""

from __future__ import annotations

import errno
import json
import math
import os
import pkgutil
import sqlite3
import uuid
import zlib
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evostream.models import model_file
from evostream.models.model_file import DAMAGE, Contents, ModelFileError, Pathlike
from evostream.models.per_key_shelf import counted

# Readers and the writer take turns. A reader needs only as long as copying the file would.
PATIENCE_SECONDS = 60
# Most of a young model is zeros, which the quickest level removes. It also brings a checksum.
COMPRESSION = 1
_TABLES = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA application_id = {int.from_bytes(model_file.FLEET_MARK, "big")};
    CREATE TABLE fleet (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE models (key TEXT PRIMARY KEY, record BLOB NOT NULL);
"""
# SQLite's errors that are the system's fault and not the file's.
_SYSTEM_ERRORS = {
    sqlite3.SQLITE_BUSY: errno.EBUSY,
    sqlite3.SQLITE_CANTOPEN: errno.EACCES,
    sqlite3.SQLITE_FULL: errno.ENOSPC,
    sqlite3.SQLITE_IOERR: errno.EIO,
    sqlite3.SQLITE_PERM: errno.EACCES,
    sqlite3.SQLITE_READONLY: errno.EACCES,
}


class Member(NamedTuple):
    model: Any
    last_row: int

    def progress(self) -> tuple[Any, ...]:
        """What differs once the model has changed, even if it was called without the fleet."""
        model = self.model
        settings = [getattr(model, name) for name in model._mutable_attributes]
        return self.last_row, counted(model).n_samples, getattr(model, "n_rows", 0), settings


class Saved(NamedTuple):
    """What a file held when a fleet last wrote or read it."""

    identity: tuple[int, ...]
    checkpoint: str
    progress: dict[Hashable, tuple[Any, ...]]


def write(
    path: Pathlike,
    contents: Contents,
    members: dict[Hashable, Member],
    notes: dict[str, Any] | None,
    saved: Saved | None,
) -> Saved:
    """Bring the file up to date in one transaction if it is as `saved` says, and else replace it."""
    checkpoint, progress = uuid.uuid4().hex, {key: member.progress() for key, member in members.items()}
    header = model_file.full_header(contents, notes) | {"checkpoint": checkpoint, "n_keys": len(members)}
    record, target = _record(Contents(header, contents.arrays)), Path(path).resolve()

    def store(database: sqlite3.Connection, before: dict[Hashable, tuple[Any, ...]]) -> None:
        gone = [(_key_text(key),) for key in before if key not in members]
        database.executemany("DELETE FROM models WHERE key = ?", gone)
        changed = (_row(key, member) for key, member in members.items() if before.get(key) != progress[key])
        database.executemany("REPLACE INTO models VALUES (?, ?)", changed)
        database.execute("REPLACE INTO fleet VALUES (0, ?)", (record,))
        database.execute("COMMIT")

    if saved and target.exists() and _identity(target) == saved.identity:
        with _connected(target, path) as database:
            database.execute("BEGIN IMMEDIATE")
            with _blaming(path):
                is_ours = _fleet_in(database, path).header["checkpoint"] == saved.checkpoint
            if is_ours:
                store(database, saved.progress)
                return Saved(_identity(target), checkpoint, progress)
    with model_file.replacing(path) as draft:
        draft.touch(exist_ok=False)
        with _connected(draft, path) as database:
            database.executescript(f"PRAGMA journal_mode = MEMORY; {_TABLES} BEGIN;")
            store(database, {})
        # SQLite would play the journal of a file that was deleted after a crash into this one.
        target.with_name(target.name + "-journal").unlink(missing_ok=True)
        identity = _identity(draft)
    return Saved(identity, checkpoint, progress)


def read(path: Pathlike) -> Any:
    with _blaming(path):
        with _connected(path, path) as database:
            database.execute("BEGIN")
            contents, identity = _fleet_in(database, path), _identity(path)
            if database.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                raise ValueError("its tables do not fit together")
            rows = database.execute("SELECT key, record FROM models").fetchall()
        members = {}
        while rows:  # so that each record is freed as its model is made
            text, record = rows.pop()
            members[model_file.decoded(json.loads(text))] = _member_in(text, record)
        if len(members) != contents.header["n_keys"]:
            raise ValueError("some keys are missing")
        progress = {key: member.progress() for key, member in members.items()}
        saved = Saved(identity, contents.header["checkpoint"], progress)
        return pkgutil.resolve_name("evostream:PerKey")._from_file(contents, members, saved)


def read_header(path: Pathlike) -> dict[str, Any]:
    with _blaming(path), _connected(path, path) as database:
        return _fleet_in(database, path).header


def _identity(path: Pathlike) -> tuple[int, ...]:
    """This changes if anyone writes to the file or puts another in its place."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _connected(file: Pathlike, shown: Pathlike) -> Iterator[sqlite3.Connection]:
    """What is not committed is undone. Even a reader may write, to undo a checkpoint that was cut short."""
    address = Path(file).resolve().as_uri() + "?mode=rw"
    try:
        with closing(sqlite3.connect(address, PATIENCE_SECONDS, isolation_level=None, uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        if number := _SYSTEM_ERRORS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
            raise OSError(number, str(error), os.fspath(shown)) from None
        raise model_file.damaged(shown, error) from None


@contextmanager
def _blaming(path: Pathlike) -> Iterator[None]:
    """Whatever goes wrong in using the records is put down to the file."""
    try:
        yield
    except ModelFileError:
        raise
    except DAMAGE as error:
        raise model_file.damaged(path, error) from None


def _fleet_in(database: sqlite3.Connection, path: Pathlike) -> Contents:
    [(record,)] = database.execute("SELECT record FROM fleet")
    contents = _contents_in(record)
    model_file.require_readable(contents.header, path)
    return contents


def _key_text(key: Hashable) -> str:
    def encoded(part: Any) -> Any:
        if isinstance(part, tuple):
            return list(map(encoded, part))
        if not isinstance(part, str | int | float):
            raise TypeError(
                f"The key {key!r} cannot be saved: keys must be text, numbers or tuples of those. "
                "Turn it into text, or pickle the fleet instead."
            )
        return int(part) if isinstance(part, int) else model_file.encoded(part)  # True and 1 are one key

    return json.dumps(encoded(key))


def _row(key: Hashable, member: Member) -> tuple[str, bytes]:
    """It is opened again before it is stored."""
    text, (header, arrays) = _key_text(key), member.model._contents()
    header = header | {"version": model_file.VERSION, "key": text, "last_row": member.last_row}
    record = _record(Contents(header, arrays))
    try:
        _member_in(text, record)
    except DAMAGE as error:
        raise ModelFileError(f"Nothing was saved, since {key!r} would not open again: {error}.") from None
    return text, record


def _member_in(text: str, record: bytes) -> Member:
    contents = _contents_in(record)
    if contents.header["key"] != text:
        raise ValueError("a model is under the wrong key")
    return Member(model_file.model_of(contents), contents.header["last_row"])


def _record(contents: Contents) -> bytes:
    """A line of JSON, then the arrays' bytes. A zip file for each key would take several times as long."""
    layout = [(name, array.dtype.str, array.shape) for name, array in contents.arrays.items()]
    line = json.dumps(contents.header | {"arrays": layout}, allow_nan=False).encode() + b"\n"
    return zlib.compress(
        b"".join([line, *(array.tobytes() for array in contents.arrays.values())]), COMPRESSION
    )


def _contents_in(record: bytes) -> Contents:
    line, _, data = zlib.decompress(record).partition(b"\n")
    header, arrays, start = json.loads(line), {}, 0
    for name, dtype, shape in header.pop("arrays"):
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape).copy()
        start += arrays[name].nbytes
    return Contents(header, arrays)
