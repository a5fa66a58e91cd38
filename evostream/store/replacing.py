"""Replacing a file so that a crash or a power cut leaves the old one or the new one."""

from __future__ import annotations

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evostream.store.records import Pathlike

# Windows cannot replace a file while a reader or a virus scanner has it open, and answers with one of
# these codes: access denied, and sharing violation. Our own readers let go as soon as they have the bytes.
IN_USE = (5, 32)
WAIT_SECONDS, RETRY_SECONDS = 10.0, 0.05


@contextmanager
def replacing(path: Pathlike) -> Iterator[Path]:
    """Give the path of a draft, which then takes the file's place. The caller syncs the draft's bytes."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            # Before any bytes are written, so that a private model is never readable by others.
            os.chmod(draft, target.stat().st_mode | 0o600)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        # SQLite would play the journal of a file that was deleted after a crash into the new one.
        with suppress(OSError):
            os.unlink(f"{target}-journal")
        _rename(draft, target)
        _sync_folder(target.parent)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _rename(draft: Path, target: Path) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            return os.replace(draft, target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in IN_USE or time.monotonic() > deadline:
                raise
            time.sleep(RETRY_SECONDS)


def _sync_folder(folder: Path) -> None:
    """The new name is on the disk only once its folder is."""
    # Windows cannot open a folder, and some network file systems cannot sync one.
    with suppress(PermissionError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)
