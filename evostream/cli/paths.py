"""Where a command reads and writes, checked before any work is done."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple, TextIO

from evostream.io.errors import UsageError
from evostream.io.folders import find_files, is_many

Place = Path | IO[bytes]

STANDARD_STREAM = Path("-")


class Route(NamedTuple):
    """Inputs, and the output that their rows go to."""

    origins: Sequence[Place]
    target: Place | None


def name_of(origin: Place) -> str:
    return str(origin) if isinstance(origin, Path) else "standard input"


def is_pipe(origin: Place) -> bool:
    """Whether an input cannot be opened again."""
    return not isinstance(origin, Path) or (origin.exists() and not origin.is_file())


def plan_routes(sources: Sequence[Path], output_text: str | None) -> list[Route]:
    """One route for all the inputs, or one for each where they go to a folder."""
    if STANDARD_STREAM in sources and len(sources) > 1:
        raise UsageError("Standard input cannot be mixed with files. Give - alone.")
    if output_text is None:
        return [
            Route(
                [_bytes_of(sys.stdin, "input")] if STANDARD_STREAM in sources else find_files(sources), None
            )
        ]
    output = Path(output_text)
    is_folder = output != STANDARD_STREAM and (output.is_dir() or output_text.endswith(("/", os.sep)))
    if STANDARD_STREAM in sources:
        if is_folder:
            raise UsageError(f"{output_text} is a folder. Give --output the name of a file.")
        return [_single_route([_bytes_of(sys.stdin, "input")], output)]
    files = find_files(sources)
    for folder in filter(Path.is_dir, sources):
        if output != STANDARD_STREAM and output.resolve().is_relative_to(folder.resolve()):
            raise UsageError(f"{output} is in {folder}, where the next run would read it. Write elsewhere.")
    is_bare_name = not (output.exists() or output.suffix or output == STANDARD_STREAM)
    if not (is_folder or (is_bare_name and (len(sources) > 1 or is_many(sources[0])))):
        return [_single_route(files, output)]
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output} is a file. Give --output the name of a folder.")
    require_writable(output / files[0].name if output.is_dir() else output, "--output")
    paths = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([path.parent for path in paths])
    return [Route([file], output / path.relative_to(root)) for file, path in zip(files, paths, strict=True)]


def _single_route(origins: Sequence[Place], output: Path) -> Route:
    if output == STANDARD_STREAM:
        return Route(origins, _bytes_of(sys.stdout, "output"))
    require_writable(output, "--output")
    return Route(origins, output)


def _bytes_of(stream: TextIO | None, direction: str) -> IO[bytes]:
    if stream is None:
        raise UsageError(f"Standard {direction} is closed. Name a file in its place.")
    return stream.buffer


def require_writable(path: Path, flag: str) -> None:
    """Fail now, not after the first hour's work."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give {flag} the name of a file.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}. Create it, or change {flag}.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"Cannot write to {path}. Change its permissions, or change {flag}.")


def refuse_overwriting(outputs: Sequence[Place | None], inputs: Sequence[Place | None]) -> None:
    """Refuse an output that is an input or another output, by any name, link or redirection."""
    taken = {_identity(place): place for place in inputs if place is not None}
    for output in outputs:
        if output is None or (identity := _identity(output)) is None:
            continue
        if identity in taken:
            places = (place for place in (taken[identity], output) if isinstance(place, Path))
            raise UsageError(
                f"{next(places, 'The input')} would be overwritten while in use. Write to another file."
            )
        taken[identity] = output


def _identity(place: Place) -> object:
    try:
        status = place.stat() if isinstance(place, Path) else os.fstat(place.fileno())
    except OSError:
        return os.path.realpath(place) if isinstance(place, Path) else None
    # One terminal can be both input and output.
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
