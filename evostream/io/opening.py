"""The source and the sink that a user's words stand for."""

from __future__ import annotations

import io
import os
import sys
from pathlib import Path
from typing import IO, Any

from evostream.io.base import Messages, Source
from evostream.io.errors import UsageError
from evostream.io.formats.memory import is_table
from evostream.io.inputs import file_input, memory_input, stream_input
from evostream.io.options import TableOptions
from evostream.io.output.row_sink import RowSink
from evostream.io.paths import Place, find_files, is_many, refuse_overwriting, require_writable
from evostream.io.table_source import TableSource

STANDARD_STREAM = Path("-")


def make_source(
    source: Any, options: TableOptions, *, strict: bool = False, in_time_order: bool = False
) -> Source:
    """From paths, globs and folders, `-` or a stream, a table, or an iterable of dicts or of tables."""
    if isinstance(source, Source):
        return source
    given = source if isinstance(source, list | tuple) and source else [source]
    paths = list(map(Path, given)) if all(isinstance(one, str | os.PathLike) for one in given) else []
    if STANDARD_STREAM in paths:
        if len(paths) > 1:
            raise UsageError("Standard input cannot be mixed with files. Give - alone.")
        inputs = [stream_input(_bytes_of(sys.stdin, "input"), "standard input")]
    elif paths:
        inputs = list(map(file_input, find_files(paths)))
    elif isinstance(source, io.IOBase) or (not is_table(source) and hasattr(source, "readinto")):
        inputs = [stream_input(_bytes_of(source, "input"), str(getattr(source, "name", "the stream")))]
    else:
        inputs = [memory_input(source)]
    made = TableSource(inputs, options, strict, in_time_order)
    made.folders = [path for path in paths if path.is_dir()]
    made.is_many |= any(map(is_many, paths))
    return made


def make_sink(output: str | os.PathLike[str] | IO[Any], source: Source, messages: Messages) -> RowSink:
    """For a file, a folder, `-` or a stream. What could not be written, or is an input, is refused now."""
    tables = source if isinstance(source, TableSource) else None
    target: Place | dict[str, Path]
    if not isinstance(output, str | os.PathLike):
        target = _bytes_of(output, "output")
    elif (path := Path(output)) == STANDARD_STREAM:
        target = _bytes_of(sys.stdout, "output")
    else:
        for folder in tables.folders if tables else ():
            if path.resolve().is_relative_to(folder.resolve()):
                raise UsageError(f"{path} is in {folder}, where the next run would read it. Write elsewhere.")
        is_bare_name = tables is not None and tables.is_many and not (path.exists() or path.suffix)
        if path.is_dir() or os.fspath(output).endswith(("/", os.sep)) or is_bare_name:
            target = _mirrored(tables.paths if tables else [], path)
        else:
            require_writable(target := path, "--output")
    places = list(target.values()) if isinstance(target, dict) else [target]
    refuse_overwriting(places, [one.place for one in tables.inputs] if tables else [])
    return RowSink(target, source, messages)


def _mirrored(files: list[Path], folder: Path) -> dict[str, Path]:
    if not files:
        raise UsageError(f"{folder} is a folder. Give --output the name of a file.")
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give --output the name of a folder.")
    require_writable(folder / files[0].name if folder.is_dir() else folder, "--output")
    paths = {str(file): Path(os.path.abspath(file)) for file in files}
    root = os.path.commonpath([path.parent for path in paths.values()])
    return {name: folder / path.relative_to(root) for name, path in paths.items()}


def _bytes_of(stream: Any, direction: str) -> IO[bytes]:
    if stream is None:
        raise UsageError(f"Standard {direction} is closed. Name a file in its place.")
    if isinstance(found := getattr(stream, "buffer", stream), io.TextIOBase):
        raise TypeError(f"The {direction} is a stream of text. Give one of bytes, such as io.BytesIO.")
    return found
