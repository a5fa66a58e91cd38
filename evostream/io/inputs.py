"""The things that rows are read from, each opened as a table."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from evostream.io.errors import InputError, UsageError
from evostream.io.formats.files import open_table, read_table
from evostream.io.formats.memory import is_table, read_memory
from evostream.io.formats.reversal import JUDGED_STEPS, TimeOrder, reversed_rows
from evostream.io.options import TableOptions
from evostream.io.parsing.samples import SampleReader
from evostream.io.rows import Table


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    open: Callable[[TableOptions], AbstractContextManager[Table]]
    is_pipe: bool  # it can be read only once
    place: Path | IO[bytes] | None = None

    @contextmanager
    def open_in_time_order(self, options: TableOptions) -> Iterator[Table]:
        """From its end, if it has the newest row first."""
        is_reversed = not self.is_pipe and options.time is not None and self._is_newest_first(options)
        with self.open(options) as table:
            if is_reversed:
                table.batches, table.unfinished_line = reversed_rows(table.batches), lambda: None
                table.notes.append(f"{self.name} has its newest row first, so it is read from its end.")
            yield table

    def _is_newest_first(self, options: TableOptions) -> bool:
        order = TimeOrder()
        # Reading it in earnest reports what is wrong with it.
        with suppress(InputError, UsageError), self.open(options) as table:
            for samples in SampleReader(table, options):
                order.add(samples)
                if order.steps == JUDGED_STEPS:
                    break
        return order.is_newest_first


def file_input(path: Path) -> Input:
    return Input(
        str(path), lambda options: open_table(path, options), path.exists() and not path.is_file(), path
    )


def stream_input(stream: IO[bytes], name: str) -> Input:
    def opened(options: TableOptions) -> AbstractContextManager[Table]:
        raw: Any = stream
        return read_table(raw if hasattr(raw, "peek") else _Borrowed(raw), name, options)

    return Input(name, opened, True, stream)


def memory_input(data: Any, name: str = "the table") -> Input:
    is_whole = is_table(data) or isinstance(data, Sequence)
    return Input(name, lambda options: nullcontext(read_memory(data, name, options)), not is_whole)


class _Borrowed(io.BufferedReader):
    def close(self) -> None:
        """The stream stays its owner's."""
