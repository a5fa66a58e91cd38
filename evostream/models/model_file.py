"""Saved models: a zip file of one JSON header and plain arrays. `docs/model-files.md` is the format."""

from __future__ import annotations

import io
import json
import math
import os
import pkgutil
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FORMAT, VERSION = "evostream", 2
HEADER = "model.json"
# The public class for each kind of model. Each has `_contents()` and `_from_contents(contents)`.
KINDS = {
    "clusterer": "evostream:EvolvingGaussianClusterer",
    "detector": "evostream:MultivariateGaussianAnomaly",
    "monitor": "evostream:Monitor",
}
# A fleet's file is an SQLite database, whose header has a place for the mark of its application.
FLEET_MARK, _MARK_AT, _SQLITE = b"evos", 68, b"SQLite format 3\0"
_FLEET_FILE = "evostream.models.fleet_file"
Pathlike = str | os.PathLike[str]
# What the libraries, and the checks on a state, raise for a file that is not what its header says.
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


class ModelFileError(ValueError):
    """A file is damaged, is no evostream model, or is from a newer release.

    Examples
    --------
    >>> try:
    ...     load(np.__file__)
    ... except ModelFileError as error:
    ...     "is not an evostream model" in str(error)
    True

    """


class Contents(NamedTuple):
    """What a model stores. The header holds only what JSON does, and has the model's `kind`."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def load(path: Pathlike) -> Any:
    """Open a model that `save` wrote, in this release or any earlier one.

    Within one release it goes on exactly as the original would have. A model with device="gpu" opens
    with device="auto" where there is no GPU.

    Parameters
    ----------
    path
        The file. One that is damaged, foreign or from a newer release raises `ModelFileError`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from evostream import EvolvingGaussianClusterer
    >>> model = EvolvingGaussianClusterer()
    >>> model.learn_one({"celsius": 20.5})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(pathlib.Path(folder, "pump.evo"))
    ...     load(pathlib.Path(folder, "pump.evo")).centers
    {0: {'celsius': 20.5}}

    """
    if _is_fleet(path):
        return pkgutil.resolve_name(_FLEET_FILE).read(path)
    with _opened(path) as (header, archive):
        # Each is read whole, so that its checksum is tested before NumPy believes the array's own header.
        arrays = {
            name.removesuffix(".npy"): np.lib.format.read_array(
                io.BytesIO(archive.read(name)), allow_pickle=False
            )
            for name in archive.namelist()
            if name != HEADER
        }
        if header["version"] == 1:
            header["kind"] = "clusterer" if header["detector"] is None else "detector"
        return model_of(Contents(header, arrays))


def model_of(contents: Contents) -> Any:
    return pkgutil.resolve_name(KINDS[contents.header["kind"]])._from_contents(contents)


def read_notes(path: Pathlike) -> dict[str, Any] | None:
    """The notes that were given to `save`, or None.

    Parameters
    ----------
    path
        A model file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from evostream import EvolvingGaussianClusterer
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     EvolvingGaussianClusterer().save(pathlib.Path(folder, "pump.evo"), notes={"offset": 120})
    ...     read_notes(pathlib.Path(folder, "pump.evo"))
    {'offset': 120}

    """
    if _is_fleet(path):
        return pkgutil.resolve_name(_FLEET_FILE).read_header(path).get("notes")
    with _opened(path) as (header, _):
        return header.get("notes")


def _is_fleet(path: Pathlike) -> bool:
    with open(path, "rb") as file:
        start = file.read(_MARK_AT + len(FLEET_MARK))
    return start.startswith(_SQLITE) and start[_MARK_AT:] == FLEET_MARK


def full_header(contents: Contents, notes: dict[str, Any] | None) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, **contents.header, "notes": notes}


def write(path: Pathlike, contents: Contents, notes: dict[str, Any] | None) -> None:
    """Replace the file at once, and only a sound one with a sound one."""
    header = json.dumps(full_header(contents, notes), allow_nan=False)
    with replacing(path) as draft:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(HEADER), header)
                for name, array in contents.arrays.items():
                    with archive.open(name + ".npy", "w") as member:
                        np.lib.format.write_array(member, np.ascontiguousarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        _require_sound(draft, "The model was not saved, since its file would not open again: {error}")


@contextmanager
def replacing(path: Pathlike) -> Iterator[Path]:
    """The path of a draft, which then takes the place of a sound model, an empty file or nothing."""
    target = Path(path).resolve()
    if target.exists() and not (target.is_file() and target.stat().st_size == 0):
        _require_sound(target, "{error} It was not overwritten: move it, or save to another path.")
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _require_sound(path: Path, message: str) -> None:
    try:
        load(path)
    except ModelFileError as error:
        raise ModelFileError(message.format(error=error)) from None


@contextmanager
def _opened(path: Pathlike) -> Iterator[tuple[dict[str, Any], zipfile.ZipFile]]:
    """The header and the archive. Whatever goes wrong in using them is put down to the file."""
    foreign = ModelFileError(f"{os.fspath(path)} is not an evostream model, which save() or --model writes.")
    with open(path, "rb") as file:
        # The first member is the header, so even a file that was cut short shows whose it is.
        is_ours = HEADER.encode() in file.read(64)
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(HEADER))
                is_ours = isinstance(header, dict) and header.get("format") == FORMAT
                if not is_ours:
                    raise foreign
                require_readable(header, path)
                yield header, archive
        except ModelFileError:
            raise
        except (*DAMAGE, OSError) as error:
            raise damaged(path, error) if is_ours else foreign from None


def require_readable(header: dict[str, Any], path: Pathlike) -> None:
    if header["version"] > VERSION:
        raise ModelFileError(
            f"{os.fspath(path)} has format version {header['version']}, which is newer than the "
            f"{VERSION} that this release reads. Upgrade evostream."
        )


def damaged(path: Pathlike, error: Exception) -> ModelFileError:
    return ModelFileError(f"{os.fspath(path)} is damaged ({error}). Restore it from a copy.")


def encoded(value: Any) -> Any:
    """An argument, a number or a feature's name as JSON holds it."""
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
