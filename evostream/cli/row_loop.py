"""The way of rows from their inputs, past a model, to an output."""

from __future__ import annotations

import io
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast

from evostream.cli.bookmarks import Bookmark
from evostream.cli.commentary import Commentary
from evostream.cli.console import progress_bar, results
from evostream.cli.paths import Place, Route, name_of
from evostream.cli.resuming import Progress
from evostream.io.options import TableOptions
from evostream.io.reading import open_table, read_table, verify
from evostream.io.samples import SampleReader, Samples
from evostream.io.table import TableStream
from evostream.io.writing import Writer, make_writer

if TYPE_CHECKING:
    from evostream.cli.models import Answerer

Guard = Callable[[], AbstractContextManager[object]]


@dataclass
class RowLoop:
    options: TableOptions
    answerer: Answerer
    commentary: Commentary
    progress: Progress = field(default_factory=Progress)
    known: Sequence[Hashable] = ()  # the features of a saved model
    strict: bool = False
    verifies: bool = False  # a file's checksum, before its rows are used
    shows_progress: bool = False
    waiting: Guard = nullcontext  # around each wait for input
    changing: Guard = nullcontext  # around each change to the model or an output
    _output: tuple[Place, Writer] | None = None
    _is_unverified: bool = False

    @property
    def is_settled(self) -> bool:
        """Whether every row that the model knows is sound, and would be in the output after a crash."""
        return not (self._is_unverified or (self._output is not None and self._output[1].is_behind))

    def note_output(self) -> None:
        if self._output is not None:
            self.progress.note_output(*self._output)

    def run(self, route: Route) -> None:
        """Answer the rows of each input in turn, into one output."""
        has_ended = False
        try:
            for origin in route.origins:
                with ExitStack() as stack:
                    with self.waiting():
                        table = stack.enter_context(self._open(origin))
                    self._direct(table, route.target)
                    is_on_screen = results.is_terminal and not isinstance(route.target, Path)
                    bar = progress_bar(table.name, table.share_read, self.shows_progress and not is_on_screen)
                    self._answer_table(table, self.progress.bookmark(origin), stack.enter_context(bar))
            has_ended = True
        finally:
            self._close_output(has_ended)

    def _open(self, origin: Place) -> AbstractContextManager[TableStream]:
        if self.verifies:
            verify(origin, name_of(origin))
        if isinstance(origin, Path):
            return open_table(origin, self.options)
        return read_table(cast(io.BufferedReader, origin), name_of(origin), self.options)

    def _direct(self, table: TableStream, target: Place | None) -> None:
        if self._output is not None:
            self._output[1].table = table
        elif target is not None:
            self._output = target, make_writer(table, self.progress.destination(target), self.answerer.blank)

    def _close_output(self, has_ended: bool) -> None:
        if self._output is None:
            return
        with self.changing():
            with closing(self._output[1]) as writer:
                if has_ended:
                    writer.finish()
                writer.end()
                self.note_output()
            self._output = None

    def _answer_table(
        self, table: TableStream, bookmark: Bookmark, show_progress: Callable[[int], None]
    ) -> None:
        tally = self.commentary.tally
        reader = SampleReader(
            table,
            self.options,
            known=self.known,
            from_earlier_files=(*self.answerer.features, *tally.features),
            strict=self.strict,
            notify=self.commentary.warn,
        )
        if self.verifies and table.is_unverified:
            self._is_unverified = True
            self.commentary.warn(
                f"The model is saved only once {table.name} ends and its gzip checksum holds. "
                "To save on the way, unpack it with zcat."
            )
        for samples in self._unseen(iter(reader), bookmark):
            with self.changing():
                answers = self.answerer.answer(samples)
                bookmark.advance(samples)
                if self._output is not None:
                    self._output[1].write(samples, answers)
                self.commentary.add(reader, samples, answers)
                self.answerer.announce()
            show_progress(tally.rows)
        self._is_unverified = False

    def _unseen(self, batches: Iterator[Samples], bookmark: Bookmark) -> Iterator[Samples]:
        while True:
            with self.waiting():
                samples = next(batches, None)
            if samples is None:
                return
            yield from filter(len, bookmark.unseen(samples))
