"""Saved models: a zip file of one JSON header and plain arrays. `docs/model-files.md` is the format."""

from __future__ import annotations

import io
import json
import math
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from evostream.engine.identity import Event
from evostream.engine.restoring import restore_state
from evostream.estimators.clock import DATES, NUMBERS, UNSTAMPED
from evostream.estimators.features import Features
from evostream.estimators.learner import Learner

FORMAT, VERSION = "evostream", 1
HEADER = "model.json"
Pathlike = str | os.PathLike[str]
# What the libraries, and the checks on a state, raise for a file that is not what its header says.
_DAMAGE = (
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
    """A file is damaged, is no evostream model, or is from a newer release."""


def write(
    path: Pathlike, learner: Learner, clusterer: dict[str, Any], detector: dict[str, Any] | None
) -> None:
    state = learner.engine.state
    header = {
        "format": FORMAT,
        "version": VERSION,
        "clusterer": {name: _encoded(value) for name, value in clusterer.items()},
        "detector": detector and {name: _encoded(value) for name, value in detector.items()},
        "features": [_encoded_key(name) for name in learner.features.names],
        "slots": learner.features.order.tolist(),
        "clock": learner.clock,
        "events": list(learner.engine.events),
        "numbers": {name: _encoded(value) for name, value in state.numbers().items()},
    }
    target = Path(path).resolve()
    _require_replaceable(target)
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(header, allow_nan=False))
                for name, array in state.arrays().items():
                    with archive.open(name + ".npy", "w") as member:
                        np.lib.format.write_array(member, np.ascontiguousarray(array), allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _require_replaceable(path: Path) -> None:
    # Only making the model tells whether a file is sound, and the models import this module.
    from evostream.estimators.loading import load

    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        try:
            load(path)
        except ModelFileError as error:
            raise ModelFileError(
                f"{error} It was not overwritten: move it, or save to another path."
            ) from None


@contextmanager
def opened(path: Pathlike) -> Iterator[tuple[dict[str, Any], zipfile.ZipFile]]:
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
                if header["version"] > VERSION:
                    raise ModelFileError(
                        f"{os.fspath(path)} has format version {header['version']}, which is newer than the "
                        f"{VERSION} that this release reads. Upgrade evostream."
                    )
                yield header, archive
        except ModelFileError:
            raise
        except (*_DAMAGE, OSError) as error:
            damaged = ModelFileError(f"{os.fspath(path)} is damaged ({error}). Restore it from a copy.")
            raise damaged if is_ours else foreign from None


def arguments_in(header: dict[str, Any], section: str) -> dict[str, Any]:
    return {name: _decoded(value) for name, value in header[section].items()}


def restore(learner: Learner, header: dict[str, Any], archive: zipfile.ZipFile) -> None:
    """Give a new learner, made with the header's arguments, all that the saved one had learned."""

    def read_array(name: str) -> np.ndarray:
        # Read whole, so that the checksum is tested before NumPy believes the array's own header.
        return np.lib.format.read_array(io.BytesIO(archive.read(name + ".npy")), allow_pickle=False)

    engine, names = learner.engine, tuple(map(_decoded, header["features"]))
    engine.state = restore_state(arguments_in(header, "numbers"), read_array, engine.settings)
    if sorted(header["slots"]) != list(range(engine.state.d)) or len(set(names)) != engine.state.d:
        raise ValueError("its features do not match its arrays")
    if header["clock"] not in (None, UNSTAMPED, NUMBERS, DATES):
        raise ValueError("its clock is unknown")
    learner.features, learner.clock = Features(names, header["slots"]), header["clock"]
    engine.events.extend(Event(kind, at, tuple(old), tuple(new)) for kind, at, old, new in header["events"])


def _is_plain_key(key: Any) -> bool:
    return all(map(_is_plain_key, key)) if isinstance(key, tuple) else isinstance(key, str | int | np.integer)


def _encoded_key(key: Any) -> Any:
    if not _is_plain_key(key):
        raise TypeError(
            f"Feature {key!r} cannot be saved: names must be str, int or tuples of those. "
            "Rename it, or pickle the model instead."
        )
    return list(map(_encoded_key, key)) if isinstance(key, tuple) else _encoded(key)


def _encoded(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, timedelta):
        return {"microseconds": value // timedelta(microseconds=1)}
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    return value if value is None or isinstance(value, str | int) else _encoded_key(value)


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return float(value["float"]) if "float" in value else timedelta(microseconds=value["microseconds"])
    return tuple(map(_decoded, value)) if isinstance(value, list) else value
