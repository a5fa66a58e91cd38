"""The files that a folder or a glob stands for, and checks on an output before any work is done."""

from __future__ import annotations

import glob
import os
import re
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from evostream.io.errors import InputError, UsageError
from evostream.io.formats.files import FORMAT_OF_SUFFIX, format_suffix

Place = Path | IO[bytes]

# Hidden files, Spark's and Dask's bookkeeping, and Excel's locks.
_NOT_DATA = (".", "_", "~$")


def is_many(path: Path) -> bool:
    """Whether a path is a folder or a glob. A file that exists is itself, whatever is in its name."""
    return path.is_dir() or (not path.exists() and glob.escape(str(path)) != str(path))


def find_files(paths: Iterable[Path]) -> list[Path]:
    """Each file once, in the order given. The files of a folder or a glob come in order of name."""
    files: dict[Path, Path] = {}
    for path in paths:
        for file in _expand(path) if is_many(path) else [path]:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        files = _tables_under(path)
        problem = f"{path} holds no file that ends in one of {', '.join(FORMAT_OF_SUFFIX)}"
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))
        files = [file for match in matches for file in (_tables_under(match) if match.is_dir() else [match])]
        problem = f"No file matches {path}"
    if not files:
        raise InputError(f"{problem}. Check the path, or name the files.")
    return sorted(files, key=_natural_order)


def _tables_under(folder: Path) -> list[Path]:
    return [
        file
        for file in folder.rglob("*")
        if format_suffix(file) in FORMAT_OF_SUFFIX
        and file.is_file()
        and not any(part.startswith(_NOT_DATA) for part in file.relative_to(folder).parts)
    ]


def _natural_order(path: Path) -> tuple[list[str | int], Path]:
    """Puts part-2 before part-10."""
    pieces = re.split(r"(\d+)", path.as_posix())
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], path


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
