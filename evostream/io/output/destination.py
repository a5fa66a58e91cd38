"""Where an output's bytes go: a stream, a new file, or the file of an earlier run."""

from __future__ import annotations

import gzip
import itertools
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, cast

from evostream.io.errors import visible, writing_to_pipe
from evostream.io.paths import Place

# Higher levels take several times as long and save a few percent.
GZIP_LEVEL = 3
# A file is known again by its last rows, whose scores no other file has.
CHECKED_BYTES = 4096


class Destination:
    """A stream, a file that is replaced, or a file that goes on after its first `keep` bytes."""

    def __init__(self, place: Place, keep: int | None = None, is_compressed: bool = False) -> None:
        self.path = place if isinstance(place, Path) else None
        self._is_compressed = is_compressed
        self._member: gzip.GzipFile | None = None
        if not isinstance(place, Path):
            self._file = place
            return
        place.parent.mkdir(parents=True, exist_ok=True)
        self._file = place.open("wb" if keep is None else "r+b")
        if keep is not None:
            self._file.truncate(self._file.seek(keep))

    @property
    def stream(self) -> IO[bytes]:
        if self._member is None and self._is_compressed:
            self._member = gzip.GzipFile("", "wb", GZIP_LEVEL, self._file, mtime=0)
        return cast(IO[bytes], self._member or self._file)

    def write(self, text: bytes) -> None:
        with nullcontext() if self.path else writing_to_pipe():
            self.stream.write(visible(bytes(text).decode()).encode() if self._file.isatty() else text)
            self.stream.flush()

    def sync(self) -> int:
        """Put the file on the disk, in a form that can be cut here. Returns its size."""
        self._end_member()
        self._file.flush()
        os.fsync(self._file.fileno())
        return self._file.tell()

    def close(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._file.close if self.path else lambda: None)
            self._end_member()

    def _end_member(self) -> None:
        """Readers of gzip take members that follow one another as one file."""
        member, self._member = self._member, None
        if member is not None:
            member.close()


@contextmanager
def naming(place: Place) -> Iterator[None]:
    """Around writing. An error such as a full disk does not say which file it met."""
    try:
        yield
    except OSError as error:
        if error.filename is None and not isinstance(error, BrokenPipeError):
            name = str(place) if isinstance(place, Path) else "standard output"
            raise OSError(error.errno, error.strerror or str(error), name) from None
        raise


def checksum_before(path: Path, size: int) -> int:
    with path.open("rb") as file:
        start = file.seek(max(0, size - CHECKED_BYTES))
        return zlib.crc32(file.read(size - start))


def set_aside(path: Path, start: int, warn: Callable[[str], None]) -> None:
    """Keep what a file holds from `start` on under another name, if it holds anything."""
    if not (path.is_file() and path.stat().st_size > start):
        return
    # With the number last, a run over the folder does not take it for a table.
    names = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
    name = next(name for name in names if not name.exists())
    if not start:
        warn(f"{path} has earlier answers, so it is now {path.rename(name)}.")
        return
    with path.open("rb") as file, name.open("wb") as rest:
        file.seek(start)
        shutil.copyfileobj(file, rest)
    warn(f"The rows written after the last save are now in {name}, in case they do not come again.")
