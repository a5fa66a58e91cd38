"""Many records as an SQLite database: the fleet's own, and one for each key.

Only SQLite ever opens such a file. On POSIX systems, closing any other handle on it would drop every
lock that this process holds there, and let another process in during a checkpoint.
"""

from __future__ import annotations

import errno
import json
import math
import os
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from evostream.store.records import (
    VERSION,
    Pathlike,
    Record,
    damaged,
    decoded,
    encoded,
    foreign,
    reporting_damage,
    require_readable,
)

APPLICATION_ID = int.from_bytes(b"evos", "big")
# Readers and the writer take turns. A reader needs only as long as copying the file would.
WAIT_SECONDS = 60
# Most of a young model is zeros, which the quickest level removes. It also brings a checksum.
COMPRESSION = 1
_TABLES = f"""
    PRAGMA auto_vacuum = FULL;
    PRAGMA application_id = {APPLICATION_ID};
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
RecordOf = Callable[[Hashable], Record]


class Checkpoint(NamedTuple):
    """What a file held when a fleet last wrote or read it."""

    identity: tuple[int, ...]
    id: str
    keys: frozenset[Hashable]


class SavedFleet(NamedTuple):
    record: Record
    members: Iterator[tuple[Hashable, Record]]  # each is unpacked when its turn comes
    checkpoint: Checkpoint | None  # None for a file of an older format, which is replaced whole


def is_database(path: Pathlike) -> bool:
    """Whether it is a fleet's file. Another program's database is refused."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return False
    try:
        # As immutable, it is neither locked nor repaired from a journal, since it may be no database at all.
        with closing(
            sqlite3.connect(address_of(Path(path).resolve()) + "?immutable=1", uri=True)
        ) as database:
            [(mark,)] = database.execute("PRAGMA application_id")
    except sqlite3.Error as error:
        # A database can look corrupt in the midst of a checkpoint. Opening it properly will tell.
        return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_CORRUPT
    if mark != APPLICATION_ID:
        raise foreign(path)
    return True


def create(
    draft: Path, shown: Pathlike, record: Record, keys: Collection[Hashable], record_of: RecordOf
) -> Checkpoint:
    with _connected(draft, shown) as database:
        database.executescript(f"PRAGMA journal_mode = MEMORY; {_TABLES} BEGIN;")
        id = _commit(database, record, len(keys), keys, record_of)
    return Checkpoint(_identity(draft), id, frozenset(keys))


def update(
    path: Pathlike,
    record: Record,
    keys: Collection[Hashable],
    record_of: RecordOf,
    last: Checkpoint,
    changed: Collection[Hashable],
) -> Checkpoint | None:
    """Write what has changed since the `last` checkpoint, or return None if the file holds another."""
    if not os.path.exists(path) or _identity(path) != last.identity:
        return None
    with _connected(path, path) as database:
        # EXTRA also syncs the folder once the journal is gone, or a power cut could bring the journal back.
        database.executescript("PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE;")
        if _own_record(database, path).header["checkpoint"] != last.id:
            return None
        gone = [(_key_text(key),) for key in last.keys.difference(keys)]
        database.executemany("DELETE FROM models WHERE key = ?", gone)
        written = [key for key in keys if key in changed or key not in last.keys]
        id = _commit(database, record, len(keys), written, record_of)
    return Checkpoint(_identity(path), id, frozenset(keys))


def _commit(
    database: sqlite3.Connection, record: Record, n_keys: int, keys: Iterable[Hashable], record_of: RecordOf
) -> str:
    id = uuid.uuid4().hex
    database.execute("REPLACE INTO fleet VALUES (0, ?)", [_packed(record, checkpoint=id, n_keys=n_keys)])
    rows = ((text := _key_text(key), _packed(record_of(key), key=text)) for key in keys)
    database.executemany("REPLACE INTO models VALUES (?, ?)", rows)
    database.execute("COMMIT")
    return id


def read(path: Pathlike) -> SavedFleet:
    with reporting_damage(path):
        with _connected(path, path) as database:
            database.execute("BEGIN")
            record, identity = _own_record(database, path), _identity(path)
            if database.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                raise ValueError("its tables do not fit together")
            rows = database.execute("SELECT key, record FROM models").fetchall()
        if len(rows) != record.header["n_keys"]:
            raise ValueError("some keys are missing")
        keys = [decoded(json.loads(text)) for text, _ in rows]
        checkpoint = Checkpoint(identity, record.header["checkpoint"], frozenset(keys))

    def members() -> Iterator[tuple[Hashable, Record]]:
        while rows:  # so that each row is freed as its model is made
            text, packed = rows.pop()
            with reporting_damage(path):
                if (member := _unpacked(packed)).header["key"] != text:
                    raise ValueError("a model is under the wrong key")
            yield keys.pop(), member

    return SavedFleet(record, members(), checkpoint if record.version == VERSION else None)


def read_header(path: Pathlike) -> dict[str, Any]:
    with _connected(path, path) as database:
        return _own_record(database, path).header


def address_of(path: PurePath) -> str:
    """An absolute path as SQLite's URI, which may name no host: a network path keeps its own two slashes."""
    text = path.as_posix()
    return "file://" + quote(os.fsencode(text if text.startswith("/") else "/" + text), safe="/:")


def _identity(path: Pathlike) -> tuple[int, ...]:
    """This changes if anyone writes to the file or puts another in its place."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _connected(file: Pathlike, shown: Pathlike) -> Iterator[sqlite3.Connection]:
    """What is not committed is undone. Even a reader may write, to undo a checkpoint that was cut short."""
    address = address_of(Path(file).resolve()) + "?mode=rw"
    try:
        with closing(sqlite3.connect(address, WAIT_SECONDS, isolation_level=None, uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        if number := _SYSTEM_ERRORS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
            raise OSError(number, str(error), os.fspath(shown)) from None
        raise damaged(shown, error) from None


def _own_record(database: sqlite3.Connection, path: Pathlike) -> Record:
    with reporting_damage(path):
        [(packed,)] = database.execute("SELECT record FROM fleet")
        require_readable((record := _unpacked(packed)).header, path)
    return record


def _key_text(key: Hashable) -> str:
    def plain(part: Any) -> Any:
        if isinstance(part, tuple):
            return list(map(plain, part))
        if not isinstance(part, str | int | float):
            raise TypeError(
                f"The key {key!r} cannot be saved: keys must be text, numbers or tuples of those. "
                "Turn it into text, or pickle the fleet instead."
            )
        return int(part) if isinstance(part, int) else encoded(part)  # True and 1 are one key

    return json.dumps(plain(key))


def _packed(record: Record, **fields: Any) -> bytes:
    """A line of JSON, then the arrays' bytes. A zip file for each key would take several times as long."""
    layout = [(name, array.dtype.str, array.shape) for name, array in record.arrays.items()]
    line = json.dumps(record.with_header(**fields, arrays=layout).header, allow_nan=False).encode() + b"\n"
    return zlib.compress(b"".join([line, *map(np.ndarray.tobytes, record.arrays.values())]), COMPRESSION)


def _unpacked(packed: bytes) -> Record:
    line, _, data = zlib.decompress(packed).partition(b"\n")
    header, arrays, start = json.loads(line), {}, 0
    for name, dtype, shape in header.pop("arrays"):
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape).copy()
        start += arrays[name].nbytes
    return Record(header, arrays)
