"""A record is a JSON header and plain arrays. `docs/model-files.md` describes each model's fields."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

FORMAT, VERSION = "evostream", 3
Pathlike = str | os.PathLike[str]
# What the libraries, and the models' own checks, raise for a file that is not what its header says.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    RuntimeError,
    AttributeError,
)


class Record(NamedTuple):
    """What a model stores. The header holds only what JSON does, and has the model's `kind`."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @property
    def version(self) -> int:
        """The format that it was read in. A record that was never on disk has today's."""
        return int(self.header.get("version", VERSION))

    def with_header(self, **fields: Any) -> Record:
        return Record({"format": FORMAT, "version": VERSION} | self.header | fields, self.arrays)


class ModelFileError(ValueError):
    """A file is damaged, is no evostream model, or is from a newer release."""


def foreign(path: Pathlike) -> ModelFileError:
    return ModelFileError(f"{os.fspath(path)} is not an evostream model, which save() or --model writes.")


def damaged(path: Pathlike, error: Exception) -> ModelFileError:
    return ModelFileError(f"{os.fspath(path)} is damaged ({error}). Restore it from a copy.")


@contextmanager
def reporting_damage(path: Pathlike) -> Iterator[None]:
    """Around the use of a file's records: whatever goes wrong is put down to the file."""
    try:
        yield
    except ModelFileError:
        raise
    except DAMAGE as error:
        raise damaged(path, error) from None


def require_readable(header: dict[str, Any], path: Pathlike) -> None:
    if header["version"] > VERSION:
        raise ModelFileError(
            f"{os.fspath(path)} has format version {header['version']}, which is newer than the "
            f"{VERSION} that this release reads. Upgrade evostream."
        )


def encoded(value: Any) -> Any:
    """An argument, a number or a feature's name as JSON holds it."""
    if type(value) is int or (type(value) is float and math.isfinite(value)):  # a fleet has many thousands
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, timedelta):
        return {"microseconds": value // timedelta(microseconds=1)}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    return value if value is None or isinstance(value, str | int) else encoded_key(value)


def encoded_key(key: Any) -> Any:
    if not _is_plain_key(key):
        raise TypeError(
            f"Feature {key!r} cannot be saved: names must be str, int or tuples of those. "
            "Rename it, or pickle the model instead."
        )
    return list(map(encoded_key, key)) if isinstance(key, tuple) else encoded(key)


def _is_plain_key(key: Any) -> bool:
    return all(map(_is_plain_key, key)) if isinstance(key, tuple) else isinstance(key, str | int | np.integer)


def decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return float(value["float"]) if "float" in value else timedelta(microseconds=value["microseconds"])
    return tuple(map(decoded, value)) if isinstance(value, list) else value


def encoded_all(values: dict[str, Any]) -> dict[str, Any]:
    return {name: encoded(value) for name, value in values.items()}


def decoded_all(values: dict[str, Any]) -> dict[str, Any]:
    return {name: decoded(value) for name, value in values.items()}
