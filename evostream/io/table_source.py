"""The source for files, pipes and tables in memory."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from evostream.io.base import Messages, Position, Samples, Source
from evostream.io.bookmarks import FirstRows, PipeRows, checksums
from evostream.io.errors import InputError, UsageError
from evostream.io.formats.files import verify
from evostream.io.formats.reversal import TimeOrder
from evostream.io.inputs import Input
from evostream.io.options import TableOptions
from evostream.io.parsing.advice import Advice
from evostream.io.parsing.samples import SampleReader
from evostream.io.rows import Rows, Table, no_rows

# Files that a run no longer names are remembered, in case one comes back, up to this many.
MOST_ABSENT_FILES = 1000
# A file that is not the last, and has been left alone for this long, is whole even without a last line end.
SETTLED_SECONDS = 3600
# A pipe is taken to run backwards after this many steps back.
FALLING_STEPS = 10


class TableSource(Source):
    """The rows of some inputs, one after another. With `in_time_order` they are a series, for a monitor."""

    kind = "table"

    def __init__(
        self,
        inputs: Sequence[Input],
        options: TableOptions,
        strict: bool = False,
        in_time_order: bool = False,
        is_last: bool = True,
    ) -> None:
        """`is_last` is false where later files of the same stream are read elsewhere."""
        self.inputs = inputs
        self.options = options
        self.name = inputs[0].name if len(inputs) == 1 else f"{len(inputs):,} files"
        self.by = options.by
        self.paths = [one.place for one in inputs if isinstance(one.place, Path)]
        self.folders: list[Path] = []  # those of which every table is read
        self.is_many = len(inputs) > 1
        self._strict = strict
        self._is_last = is_last
        self._in_time_order = in_time_order
        self._reading = options.model_dump(
            include=TableOptions.model_fields.keys() - {"encoding", "categorical"}
        )
        self.open(None, Messages())

    def open(
        self,
        position: Position,
        messages: Messages,
        known: Sequence[Hashable] = (),
        *,
        saves: bool = False,
        resume: bool = True,
    ) -> None:
        saved = position or {}
        self._messages, self._saves = messages, saves
        self._advice = Advice(messages, self.options, self._in_time_order, not known)
        self._table: Table | None = None
        self._tables_read = 0
        self._bookmarks = {one.name: FirstRows(one.name) for one in self.inputs if not one.is_pipe}
        self._finished: set[str] = set()
        self._pipe = PipeRows(saved.get("pipe", {}))
        self._absent = {file["name"]: FirstRows(**file) for file in saved.get("files", [])}
        earlier = saved.get("reading", {})
        changed = {
            name: earlier[name] for name, value in self._reading.items() if earlier.get(name, value) != value
        }
        if self._absent:
            self._find_files(changed, resume)
        has_pipe = any(one.is_pipe for one in self.inputs)
        self._resumes_pipe = has_pipe and resume and bool(self._pipe) and self.options.time is not None
        self.begun = {name for name, bookmark in self._bookmarks.items() if bookmark.rows}
        self.repeats = bool(self.begun) and not has_pipe
        self.is_continued = bool(self.begun) or (has_pipe and saves and resume and bool(known))
        # Going on within a stream must come to the same choice of columns as its first run did.
        is_same_stream = (self.begun or self._resumes_pipe) and not changed
        self._known = [one for one in known if not is_same_stream or str(one) in saved["known"]]
        self._saved_features = known

    def __iter__(self) -> Iterator[Samples]:
        provisional: list[Samples] = []
        if len(self._finished) == len(self.inputs):
            self._messages.tell("The model has had every row already.")
        for place, one in enumerate(self.inputs):
            self._tables_read = place
            if one.name in self._finished:
                continue
            if self._saves and one.place is not None:
                verify(one.place, one.name)
            with self._open(one) as self._table:
                for samples in self._read(one, self._table):
                    if (
                        self._saves
                        and not one.is_pipe
                        and _ends_unfinished(samples.rows)
                        and self.may_grow(place)
                    ):
                        provisional.append(dataclasses.replace(samples[-1:], is_provisional=True))
                        samples = samples[:-1]
                    yield from self._screened(samples)
        for samples in provisional:
            yield from self._screened(samples)
        self._advice.finish()

    def advance(self, samples: Samples) -> None:
        if not (self._saves and len(samples)) or samples.is_provisional:
            return
        if (bookmark := self._bookmarks.get(samples.rows.table.name)) is None:
            if samples.stamps is not None:
                self._pipe.add(samples)
        elif _ends_unfinished(samples.rows):
            bookmark.add(samples.rows[:-1])
            [bookmark.unfinished] = checksums(samples.rows[-1:])
        else:
            bookmark.add(samples.rows)

    def position(self) -> Position:
        files = [*list(self._absent.values())[-MOST_ABSENT_FILES:], *self._bookmarks.values()]
        return {
            "reading": self._reading,
            "known": list(map(str, self._known)),
            "files": [dataclasses.asdict(file) for file in files if file.rows or file.unfinished is not None],
            "pipe": self._pipe.saved() if self._pipe else {},
        }

    def unfinished(self) -> list[Path]:
        """The files that have rows after the position."""
        return [path for path in self.paths if str(path) not in self._finished]

    def merge(self, position: Position) -> None:
        """Take in the position of a source that has read one of this one's files, as a worker's has."""
        [*_, last] = position["files"] or [None]
        if last and last["name"] in self._bookmarks and last["rows"] >= self._bookmarks[last["name"]].rows:
            self._bookmarks[last["name"]] = FirstRows(**last)

    @property
    def left_out(self) -> dict[str, str]:
        used = set(map(str, self._advice.features))
        return {name: reason for name, reason in self._advice.reasons.items() if name not in used}

    @property
    def share_read(self) -> float | None:
        share = self._table.share_read() if self._table else None
        return None if share is None else (self._tables_read + share) / len(self.inputs)

    def _open(self, one: Input) -> AbstractContextManager[Table]:
        return one.open_in_time_order(self.options) if self._in_time_order else one.open(self.options)

    def _read(self, one: Input, table: Table) -> Iterator[Samples]:
        """The new rows of one input or, if it has no rows at all, an empty batch."""
        added = (*self._saved_features, *self._advice.features)
        reader = SampleReader(table, self.options, self._known, added, self._messages.warn, self._strict)
        if self._saves and table.is_unverified:
            self.is_behind = True
            self._messages.warn(
                f"The model is saved only once {table.name} ends and its gzip checksum holds. "
                "To save on the way, unpack it with zcat."
            )
        batches = self._in_order(reader) if one.is_pipe and self._in_time_order else iter(reader)
        if one.is_pipe and self._resumes_pipe:
            batches = self._pipe.unseen(batches)
        left, is_empty = (0 if one.is_pipe else self._bookmarks[one.name].rows), True
        for samples in batches:
            passed, left = min(left, len(samples)), max(0, left - len(samples))
            if len(samples := samples[passed:] if passed else samples):
                self._advice.add(reader, samples)
                is_empty = False
                yield samples
        self.is_behind = False
        if is_empty and one.is_pipe and self._resumes_pipe:
            self._messages.tell("The model has had every row already.")
        if is_empty and table.schema is not None:
            yield reader.no_samples()

    def _in_order(self, reader: SampleReader) -> Iterator[Samples]:
        order = TimeOrder()
        for samples in reader:
            order.add(samples)
            if order.is_newest_first and order.falls >= FALLING_STEPS:
                raise InputError(
                    f"{reader.table.name} has its newest row first, and a pipe cannot be read from its end. "
                    "Sort the rows by time, or save them to a file and give its name."
                )
            yield samples

    def _screened(self, samples: Samples) -> Iterator[Samples]:
        if samples.faults and self._strict:
            if first := min(samples.faults):
                yield samples[:first]
            raise InputError(samples.faults[first])
        if samples.faults:
            self._messages.warn("\n".join(samples.faults.values()))
        yield samples

    def may_grow(self, place: int) -> bool:
        """Whether the input at a place is the last, or is being written beside the next."""
        this, *following = self.inputs[place : place + 2]
        with suppress(OSError):
            for other in following:
                changed = Path(this.name).stat().st_mtime
                return changed > max(Path(other.name).stat().st_mtime, time.time() - SETTLED_SECONDS)
        return self._is_last

    def _find_files(self, changed: dict[str, object], resume: bool) -> None:
        """Give each file its bookmark, by its name or else by its content."""
        files = [one for one in self.inputs if not one.is_pipe]
        others = [one for one in files if not self._claim(one, one.name, resume)]
        for one in others if self._absent else ():
            first = self._start_of(one, 1)[0].first
            alike = [name for name, bookmark in self._absent.items() if bookmark.first == first]
            if any(self._claim(one, name, resume) for name in alike if name != one.name):
                continue
            if resume and one.name in alike and not changed:
                raise InputError(
                    f"{one.name} was changed or cut short within the {self._absent[one.name].rows:,} rows "
                    "that the model has had from it. Put the old file back, or give --no-resume."
                )
        for name, value in changed.items():
            if resume and any(self._bookmarks[one.name].rows or self._is_had(one, changed) for one in files):
                raise UsageError(
                    f"The model has had rows of {self.name} with {_flag(name, value)}, not "
                    f"{_flag(name, self._reading[name])}. Repeat that run's options, or give --no-resume."
                )
        for one in others:
            if earlier := self._absent.pop(one.name, None):
                if resume and one.place is not None:
                    self._messages.warn(
                        f"{one.name} was replaced or rotated, so it is read as new. If the old file got more "
                        f"than the {earlier.rows:,} rows that the model has had from it, name that file too."
                    )
                earlier.name += f" (replaced, {earlier.checksum:x})"
                self._absent[earlier.name] = earlier

    def _is_had(self, one: Input, changed: dict[str, object]) -> bool:
        """Whether a file starts as it did, if it is read as it was."""
        if one.name not in self._absent:
            return False
        earlier = TableSource([one], self.options.model_copy(update=changed), False, self._in_time_order)
        return earlier._start_of(one, 1)[0].first == self._absent[one.name].first

    def _claim(self, one: Input, name: str, resume: bool) -> bool:
        """Whether a file starts with the rows that were read under a name. If so, it goes on from there."""
        if (saved := self._absent.get(name)) is None:
            return False
        found, following = self._start_of(one, saved.rows)
        if (found.rows, found.checksum) != (saved.rows, saved.checksum):
            return False
        del self._absent[name]
        if following is not None and len(following) and checksums(following) == [saved.unfinished]:
            if _ends_unfinished(following):
                found.unfinished, following = saved.unfinished, None
            else:
                found, following = self._start_of(one, saved.rows + 1)
        if resume:
            self._bookmarks[one.name] = found
            self._finished.update([one.name] if following is None else [])
        return True

    def _start_of(self, one: Input, count: int) -> tuple[FirstRows, Rows | None]:
        """A bookmark after that many rows of a file, or as many as it has, and the row that follows."""
        found = FirstRows(one.name)
        with suppress(InputError), self._open(one) as table:
            for rows in table.batches:
                wanted = count - found.rows
                found.add(rows[:wanted])
                if len(rows) > wanted:
                    return found, rows[wanted : wanted + 1]
            return found, None
        # What cannot be read follows, so that it is reported in its turn.
        return found, no_rows(Table(one.name, "csv"))


def _ends_unfinished(rows: Rows) -> bool:
    line = rows.table.unfinished_line()
    if line is None or rows.texts is None or not len(rows):
        return False
    return bool(rows.lines[-1] + rows.texts[-1].as_py().count("\n") >= line)


def _flag(name: str, value: object) -> str:
    flag = "--" + name.replace("_", "-")
    if value is None or value == []:
        return f"no {flag}"
    return f"{flag} {','.join(value) if isinstance(value, list) else value}"
