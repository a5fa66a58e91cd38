"""The way of rows from their inputs, past a detector, to an output."""

from __future__ import annotations

import io
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from evostream.cli.commentary import Commentary
from evostream.cli.console import progress_bar
from evostream.cli.paths import Place, name_of
from evostream.files.options import TableOptions
from evostream.files.reading import open_table, read_table
from evostream.files.samples import SampleReader, Samples
from evostream.files.table import TableStream
from evostream.files.writing import Writer, open_writer

if TYPE_CHECKING:
    from evostream import Processed

Guard = Callable[[], AbstractContextManager[object]]


@dataclass
class RowLoop:
    options: TableOptions
    answer: Callable[[Samples], Processed]
    commentary: Commentary
    known: Sequence[Hashable] = ()  # the features of a saved model
    strict: bool = False
    skip: int = 0  # samples still to pass over
    shows_progress: bool = False
    waiting: Guard = nullcontext  # around each wait for input
    changing: Guard = nullcontext  # around answering and writing each batch

    def run(self, origins: Iterable[Place], target: Place) -> None:
        """Answer the rows of each input in turn, into one output."""
        if isinstance(target, Path):
            target.parent.mkdir(parents=True, exist_ok=True)
        writer: Writer | None = None
        with ExitStack() as output:
            for origin in origins:
                with ExitStack() as stack:
                    with self.waiting():
                        table = stack.enter_context(self._open(origin))
                    writer = writer or output.enter_context(open_writer(table, target))
                    writer.table = table
                    is_on_screen = not isinstance(target, Path) and target.isatty()
                    bar = progress_bar(table.name, table.share_read, self.shows_progress and not is_on_screen)
                    self._answer_table(table, writer, stack.enter_context(bar))

    def _open(self, origin: Place) -> AbstractContextManager[TableStream]:
        if isinstance(origin, Path):
            return open_table(origin, self.options)
        return read_table(cast(io.BufferedReader, origin), name_of(origin), self.options)

    def _answer_table(self, table: TableStream, writer: Writer, show_progress: Callable[[int], None]) -> None:
        tally = self.commentary.tally
        reader = SampleReader(
            table,
            self.options,
            known=self.known,
            from_earlier_files=tuple(tally.features),
            strict=self.strict,
            notify=self.commentary.warn,
        )
        for samples in self._unseen(iter(reader)):
            with self.changing():
                answers = self.answer(samples)
                writer.write(samples, answers)
                self.commentary.add(reader, samples, answers)
            show_progress(tally.rows)

    def _unseen(self, batches: Iterator[Samples]) -> Iterator[Samples]:
        """The rows after those to skip. Only those count that count in a model's total."""
        while True:
            with self.waiting():
                samples = next(batches, None)
            if samples is None:
                return
            if self.skip:
                passed = np.flatnonzero(samples.learned)[: self.skip]
                self.skip -= len(passed)
                samples = samples[len(samples) if self.skip else passed[-1] + 1 :]
            if len(samples):
                yield samples
