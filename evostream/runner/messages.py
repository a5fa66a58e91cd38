"""What a run has to say goes to the logger `evostream`: notes as INFO, and likely mistakes as WARNING."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from evostream.io.base import Messages
from evostream.io.errors import visible

logger = logging.getLogger("evostream")


def logged(quiet: bool = False) -> Messages:
    # Names and values come from users' files, and a log often ends on a terminal.
    def tell(note: str) -> None:
        if not quiet:
            logger.info("%s", visible(note))

    return Messages(tell, lambda note: logger.warning("%s", visible(note)))


@contextmanager
def silenced() -> Iterator[None]:
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
