"""Reading a file of either kind, and writing one over nothing but a sound model."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Hashable
from typing import Any

from evostream.store import fleet_file, zip_file
from evostream.store.fleet_file import Checkpoint, RecordOf, SavedFleet
from evostream.store.records import ModelFileError, Pathlike, Record, reporting_damage
from evostream.store.replacing import replacing


def read(path: Pathlike) -> Record | SavedFleet:
    return fleet_file.read(path) if fleet_file.is_database(path) else zip_file.read(path)


def read_notes(path: Pathlike) -> dict[str, Any] | None:
    """The notes that were given to `save`, or None.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from evostream import EvolvingGaussianClusterer
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     EvolvingGaussianClusterer().save(pathlib.Path(folder, "pump.evo"), notes={"offset": 120})
    ...     read_notes(pathlib.Path(folder, "pump.evo"))
    {'offset': 120}

    """
    if fleet_file.is_database(path):
        return fleet_file.read_header(path).get("notes")
    return zip_file.read(path, with_arrays=False).header.get("notes")


def write(
    path: Pathlike, record: Record, notes: dict[str, Any] | None, opens: Callable[[Record], Any]
) -> None:
    """Replace the file at once. `opens` makes a model of such a record, and raises if it is unsound."""
    old = _replaceable(path)
    if isinstance(old, Record) and old.header.get("kind") == record.header["kind"]:
        try:
            with reporting_damage(path):
                opens(old)
        except ModelFileError as error:
            raise _kept(error) from None
    with replacing(path) as draft:
        zip_file.write(draft, record.with_header(notes=notes))
        try:
            with reporting_damage(path):
                opens(zip_file.read(draft))
        except ModelFileError as error:
            cause = error.__context__ or error
            raise ModelFileError(
                f"The model was not saved to {os.fspath(path)}, since it would not open again: {cause}."
            ) from None


def write_fleet(
    path: Pathlike,
    record: Record,
    notes: dict[str, Any] | None,
    keys: Collection[Hashable],
    record_of: RecordOf,
    last: Checkpoint | None,
    changed: Collection[Hashable],
) -> Checkpoint:
    """If the file still holds the `last` checkpoint, write only the `changed` keys. Else replace it."""
    record = record.with_header(notes=notes)
    if last and (checkpoint := fleet_file.update(path, record, keys, record_of, last, changed)):
        return checkpoint
    _replaceable(path)
    with replacing(path) as draft:
        return fleet_file.create(draft, path, record, keys, record_of)


def _replaceable(path: Pathlike) -> Record | SavedFleet | None:
    """What the file holds. A foreign or damaged one may be all that is left of something, so it stays."""
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return None
    try:
        old = read(path)
        if isinstance(old, SavedFleet):
            for _ in old.members:  # which tests their checksums
                pass
    except ModelFileError as error:
        raise _kept(error) from None
    return old


def _kept(error: ModelFileError) -> ModelFileError:
    return ModelFileError(f"{error} It was not overwritten: move it, or save to another path.")
