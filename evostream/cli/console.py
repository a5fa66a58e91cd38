"""Text for people. Names and values come from users' files, so nothing here is read as markup."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

import evostream
from evostream.io.errors import listed, visible, writing_to_pipe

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


def tell(message: str) -> None:
    messages.print(plain(message))


def warn(message: str) -> None:
    messages.print(plain(message, "yellow"))


@contextmanager
def telling_warnings() -> Iterator[None]:
    """Around a model's work, so that its warnings come as messages, with no line of its source."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", evostream.RetiredKeysWarning)
        warnings.showwarning = lambda message, *place: warn(_worded(message))
        yield


def _worded(warning: object) -> str:
    if not isinstance(warning, evostream.RetiredKeysWarning):
        return str(warning)
    return (
        f"Retired the longest idle of too many keys: {listed(warning.keys)}. Raise --max-keys to keep them."
    )


def complain(message: str) -> None:
    messages.print(plain("Error: ", "bold red") + plain(message))


def print_facts(console: Console, facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        console.print(plain(name.ljust(width), "bold").append("  ").append(plain(value, "not bold")))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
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


@contextmanager
def progress_bar(
    name: str, share_read: Callable[[], float] | None, shown: bool, unit: str = "rows"
) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal. Yields the function that takes the count so far."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]:,} " + unit),
        progress.TimeRemainingColumn() if share_read else progress.TimeElapsedColumn(),
        console=messages,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (shown and messages.is_terminal),
    )
    task = bar.add_task(plain(name).plain, total=1 if share_read else None, count=0)
    if bar.disable:
        yield lambda count: None
        return
    with bar:
        yield lambda count: bar.update(task, completed=share_read() if share_read else 0, count=count)
