"""One record as a zip file: a JSON header, and a `.npy` member for each array."""

from __future__ import annotations

import io
import json
import os
import zipfile
from pathlib import Path

import numpy as np

from evostream.store.records import (
    DAMAGE,
    FORMAT,
    ModelFileError,
    Pathlike,
    Record,
    damaged,
    foreign,
    require_readable,
)

HEADER = "model.json"


def write(path: Path, record: Record) -> None:
    with path.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(HEADER), json.dumps(record.header, allow_nan=False))
            for name, array in record.arrays.items():
                with archive.open(name + ".npy", "w") as member:
                    np.lib.format.write_array(member, np.ascontiguousarray(array), allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())


def read(path: Pathlike, with_arrays: bool = True) -> Record:
    with open(path, "rb") as file:
        # The first member is the header, so even a file that was cut short shows whose it is.
        is_ours = HEADER.encode() in file.read(64)
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(HEADER))
                is_ours = isinstance(header, dict) and header.get("format") == FORMAT
                if not is_ours:
                    raise foreign(path)
                require_readable(header, path)
                names = [name for name in archive.namelist() if with_arrays and name != HEADER]
                return Record(header, {name.removesuffix(".npy"): _array(archive, name) for name in names})
        except ModelFileError:
            raise
        except (*DAMAGE, OSError) as error:
            raise damaged(path, error) if is_ours else foreign(path) from None


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    # It is read whole, so that its checksum is tested before NumPy believes the array's own header.
    return np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
