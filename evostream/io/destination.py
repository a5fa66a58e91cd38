"""Where an output's bytes go: a stream, a new file, or the file of an earlier run."""

from __future__ import annotations

import gzip
import itertools
import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import pyarrow as pa
import pyarrow.parquet as pq

from evostream.io.errors import visible, writing_to_pipe
from evostream.io.options import Format

# Higher levels take several times as long and save a few percent.
GZIP_LEVEL = 3
# A file is known again by its last rows, whose scores no other file has.
CHECKED_BYTES = 4096


@dataclass(frozen=True)
class Layout:
    """What an output's first row settles."""

    format: Format
    delimiter: str
    has_decimal_commas: bool
    names: tuple[str, ...]  # the input's columns
    added: tuple[str, ...]  # the answers


@dataclass(frozen=True)
class Written:
    """How far an output file had got."""

    layout: Layout
    size: int  # in bytes or, for Parquet, in rows
    checksum: int = 0  # of the last bytes of a text file


class Destination:
    """A file is created, or changed, only by `open`.

    It goes on from `earlier` if it is still as it was then. Otherwise a file that is in the way is replaced
    or, with `keeps_old`, set aside. `keeps_cut` sets aside what was written after `earlier`, too.
    """

    def __init__(
        self,
        place: Path | IO[bytes],
        earlier: Written | None = None,
        *,
        keeps_old: bool = False,
        keeps_cut: bool = False,
        notify: Callable[[str], None] = lambda note: None,
    ) -> None:
        self.path = place if isinstance(place, Path) else None
        self.earlier = earlier
        self._file = cast(IO[bytes], place)  # a path is opened later
        self._member: gzip.GzipFile | None = None
        self._draft: Path | None = None
        self._stack = ExitStack()
        self._keeps_old = keeps_old
        self._keeps_cut = keeps_cut
        self._notify = notify
        if earlier and not self._is_intact(earlier):
            notify(f"{place} is not as the last run left it. It starts again with the rows that come now.")
            self.earlier, self._keeps_old = None, True

    def open(self) -> None:
        if (path := self.path) is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.earlier is None:
            if self._keeps_old and path.is_file() and path.stat().st_size:
                self._notify(f"{path} has earlier answers, so it is now {path.rename(_free_name(path))}.")
            self._file = self._stack.enter_context(path.open("wb"))
        elif self.earlier.layout.format == "parquet":
            # Parquet cannot be added to, so the old file stands until a longer one is whole.
            self._draft = path.with_name(f".{path.name}.tmp")
            self._file = self._stack.enter_context(self._draft.open("wb"))
        else:
            self._file = self._stack.enter_context(path.open("r+b"))
            if self._keeps_cut and path.stat().st_size > self.earlier.size:
                self._set_aside_from(self.earlier.size, path)
            self._file.truncate(self.earlier.size)
            self._file.seek(self.earlier.size)
        self._stack.callback(self._end_member)

    @property
    def stream(self) -> IO[bytes]:
        if self._member is None and self._is_compressed:
            self._member = gzip.GzipFile("", "wb", GZIP_LEVEL, self._file, mtime=0)
        return cast(IO[bytes], self._member or self._file)

    def write_text(self, text: str) -> None:
        with nullcontext() if self.path else writing_to_pipe():
            self.stream.write((visible(text) if self._file.isatty() else text).encode())
            self.stream.flush()

    def earlier_parquet(self) -> pq.ParquetFile:
        path = cast(Path, self.path)
        return pq.ParquetFile(self._stack.enter_context(gzip.open(path)) if self._is_compressed else path)

    def sync(self) -> tuple[int, int]:
        """Put the file on the disk, in a form that can be cut here. Returns its size and checksum."""
        self._end_member()
        self._file.flush()
        os.fsync(self._file.fileno())
        size = self._file.tell()
        return size, _checksum(self._draft or cast(Path, self.path), size)

    def close(self, is_whole: bool) -> None:
        self._stack.close()
        if self._draft is not None and self.path is not None and is_whole:
            self._draft.replace(self.path)

    @property
    def _is_compressed(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".gz"

    def _end_member(self) -> None:
        """Readers of gzip take members that follow one another as one file."""
        member, self._member = self._member, None
        if member is not None:
            member.close()

    def _is_intact(self, earlier: Written) -> bool:
        path = cast(Path, self.path)
        with suppress(OSError, EOFError, zlib.error, pa.ArrowException):
            if earlier.layout.format != "parquet":
                return (
                    path.stat().st_size >= earlier.size and _checksum(path, earlier.size) == earlier.checksum
                )
            with self.earlier_parquet() as file:
                width = len(file.schema_arrow) - len(earlier.layout.added)
                return file.metadata.num_rows >= earlier.size and width == len(earlier.layout.names)
        return False

    def _set_aside_from(self, start: int, path: Path) -> None:
        self._file.seek(start)
        with (name := _free_name(path)).open("wb") as cut:
            shutil.copyfileobj(self._file, cut)
        self._notify(
            f"The rows written after the last save are now in {name}, in case they do not come again."
        )


def _checksum(path: Path, size: int) -> int:
    with path.open("rb") as file:
        start = file.seek(max(0, size - CHECKED_BYTES))
        return zlib.crc32(file.read(size - start))


def _free_name(path: Path) -> Path:
    """With a number last, so that a run over the folder does not take it for a table."""
    names = (path.with_name(f"{path.name}.{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())
