"""Text for people. Names and values come from users' files, so nothing here is read as markup."""

from __future__ import annotations

import json
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from rich.console import Console
from rich.text import Text

from evostream.io.errors import visible, writing_to_pipe

# Wider than any table, so that a number is never folded or cut to fit.
UNLIMITED_WIDTH = 100_000


def discard(stream: IO[str]) -> None:
    """Drop what is yet to be written to a closed pipe, or Python's flush at exit would complain of it."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has seen enough is no failure, and no reason to leave an output file unfinished."""
        discard(self.file)


messages = _Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
results = _Console(markup=False, emoji=False, highlight=False, width=UNLIMITED_WIDTH)


def plain(text: object, style: str = "") -> Text:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return Text(visible(str(text)).encode(encoding, "backslashreplace").decode(encoding), style)


@contextmanager
def unless_hung_up() -> Iterator[None]:
    """Around a message. A terminal that has gone is no reason to leave a run unsaved."""
    try:
        yield
    except OSError:
        discard(sys.stderr)


def tell(message: str, style: str = "") -> None:
    with unless_hung_up():
        messages.print(plain(message, style))


def warn(message: str) -> None:
    tell(message, "yellow")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (tell if record.levelno < logging.WARNING else warn)(record.getMessage())


@contextmanager
def showing_messages() -> Iterator[None]:
    """Around a command, so that the library's log and warnings come with no line of its source."""
    logger, handler = logging.getLogger("evostream"), _Handler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place: warn(
                str(message).replace("max_keys", "--max-keys")
            )
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def complain(message: str) -> None:
    messages.print(plain("Error: ", "bold red") + plain(message))


def print_facts(console: Console, facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        console.print(plain(name.ljust(width), "bold").append("  ").append(plain(value, "not bold")))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(plain(heading), justify="right")
    for row in rows:
        table.add_row(*map(plain, row))
    results.print()
    results.print(table)


def print_line(line: str) -> None:
    with writing_to_pipe():
        print(line, flush=True)


def print_json(document: Mapping[str, object]) -> None:
    try:
        print_line(json.dumps(document, allow_nan=False))
    except BrokenPipeError:
        discard(sys.stdout)
