"""Opening a file or a pipe as a table, whatever its format."""

from __future__ import annotations

import gzip
import io
import os
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, cast

from evostream.io.errors import InputError
from evostream.io.formats.delimited import read_delimited
from evostream.io.formats.lines import READ_BYTES, Lines
from evostream.io.formats.parquet import read_parquet
from evostream.io.formats.records import read_json_lines
from evostream.io.options import Format, TableOptions
from evostream.io.rows import Table

FORMAT_OF_SUFFIX: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}

_GZIP_START = b"\x1f"
_PARQUET_START = b"PAR1"
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BZIP2_XZ_ZSTD_STARTS = (b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd")


def format_suffix(path: Path) -> str:
    """The suffix that tells a file's format, past any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_table(path: Path, options: TableOptions) -> Iterator[Table]:
    """Open a file. Its content tells the format, unless the options do."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a table file.") from None
    with stream, read_table(stream, str(path), options, path) as table:
        table.path = path
        yield table


@contextmanager
def read_table(
    stream: io.BufferedReader, name: str, options: TableOptions, path: Path | None = None
) -> Iterator[Table]:
    """Read an open file or pipe. From a pipe, each batch holds the rows that have arrived."""
    size = _size_on_disk(stream)
    is_compressed = stream.peek(1).startswith(_GZIP_START)
    with ExitStack() as stack:
        content = stack.enter_context(gzip.GzipFile(fileobj=stream)) if is_compressed else stream
        read = _reporting_damage(content.read if size else content.read1, name)
        start = _reporting_damage(content.peek, name)(len(_PARQUET_START))
        if start.startswith(_WORKBOOK_STARTS):
            raise InputError(f"{name} is a workbook or an archive. Save the table as CSV.")
        if start.startswith(_BZIP2_XZ_ZSTD_STARTS):
            raise InputError(f"{name} is compressed, but not with gzip. Unpack it first, or into a pipe.")
        if (options.format or ("parquet" if start.startswith(_PARQUET_START) else None)) != "parquet":
            table = _read_text(lines := Lines(read, name, options.encoding), options)
            table.share_read = lambda: None if not size else 1.0 if stream.closed else stream.tell() / size
            # A gzip file's checksum shows that it is whole.
            table.unfinished_line = lambda: None if is_compressed else lines.unfinished
            table.is_unverified = is_compressed and not size
            yield table
        elif size and not is_compressed:
            yield read_parquet(stream, name, path)
        else:
            # Parquet's index is at its end.
            copy = stack.enter_context(tempfile.TemporaryFile())
            while data := read(READ_BYTES):
                copy.write(data)
            yield read_parquet(copy, name, path)


def verify(source: Path | IO[bytes], name: str) -> None:
    """Raise for a gzip file on disk whose checksum fails, which reading it shows only at its end."""
    if isinstance(source, Path) and not source.is_file():
        return
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as stream:
        stream = cast(io.BufferedReader, stream)
        if _size_on_disk(stream) and stream.peek(1).startswith(_GZIP_START):
            start, read = stream.tell(), _reporting_damage(gzip.GzipFile(fileobj=stream).read, name)
            while read(READ_BYTES):
                pass
            stream.seek(start)


def _read_text(lines: Lines, options: TableOptions) -> Table:
    ahead = 0
    while (first := lines.peek(ahead)) is not None and not first.strip():
        ahead += 1
    if first is None:
        raise InputError(f"{lines.name} is empty. Check the step that makes it.")
    if "\0" in first:
        raise InputError(
            f"{lines.name}, line {ahead + 1}: this has zero bytes, as UTF-16 does. "
            "If it is text, name its encoding with --encoding, such as utf-16-le."
        )
    if options.format is None:
        opening = "".join(first.split())[:2]
        if opening in ("[", "[{", "[[", "[]"):
            raise InputError(
                f"{lines.name} is a JSON array. Write one object on each line, as `jq -c '.[]'` does."
            )
        # The suffix counts too, because the first line of a log may be cut short.
        is_json = opening.startswith("{") or FORMAT_OF_SUFFIX.get(format_suffix(Path(lines.name))) == "jsonl"
    else:
        is_json = options.format == "jsonl"
    return read_json_lines(lines, options) if is_json else read_delimited(lines, options)


def _size_on_disk(stream: io.BufferedReader) -> int | None:
    try:
        status = os.fstat(stream.fileno())
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _reporting_damage(read: Callable[[int], bytes], name: str) -> Callable[[int], bytes]:
    def checked_read(size: int) -> bytes:
        try:
            return read(size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{name} is a damaged gzip file ({error}). Copy or compress it again.") from None

    return checked_read
