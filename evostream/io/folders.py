"""The files that a folder or a glob stands for."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from evostream.io.errors import InputError
from evostream.io.reading import FORMAT_OF_SUFFIX, format_suffix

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
