"""Whether the program at the other end of a pipe has taken what was written to it.

A write succeeds as soon as the system has the bytes, and they are lost if the reader then ends.
"""

from __future__ import annotations

import errno
import os
import select
import stat
import sys
import time
from typing import IO, Any

from evostream.io.sink import Answers, Sink

# A reader that is still there after this long is taken to be busy, and to get to what is in its pipe.
PATIENCE_SECONDS = 3.0
POLL_MILLISECONDS = 2


def unread(stream: IO[Any], patience: float) -> tuple[int, bool]:
    """How many bytes are still in a pipe after waiting for its reader, and whether that has gone."""
    try:
        descriptor = stream.fileno()
    except (OSError, ValueError, AttributeError):
        return 0, False
    if sys.platform == "win32" or not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        return 0, False
    import fcntl
    import termios

    watcher, deadline, has_gone = select.poll(), time.monotonic() + patience, False
    watcher.register(descriptor, select.POLLERR)
    while True:
        count = int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
        if not count or has_gone or time.monotonic() >= deadline:
            return count, has_gone
        has_gone = bool(watcher.poll(POLL_MILLISECONDS))


class PipeCheck(Sink):
    """Keeps a checkpoint from passing rows that a reader left in its pipe."""

    needs_modes = False

    def __init__(self, stream: IO[Any]) -> None:
        self._stream = stream
        self._has_written = False

    def write(self, answers: Answers) -> None:
        self._has_written = True

    def state(self) -> None:
        if self._has_written and all(unread(self._stream, PATIENCE_SECONDS)):
            raise BrokenPipeError(errno.EPIPE, "Broken pipe")
        self._has_written = False
