"""Where a run starts in its inputs and outputs, and the record of that which `--resume` keeps in a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from evostream.cli.bookmarks import Bookmark, FirstRows, SampleCount, Stamps
from evostream.cli.paths import Place, Route, is_pipe
from evostream.io.destination import Destination, Written
from evostream.io.errors import InputError, UsageError
from evostream.io.options import TableOptions
from evostream.io.reading import open_table
from evostream.io.writing import Writer

# The record's key among a model's notes.
NOTE = "resume"
# Files that a run no longer names are remembered, in case one comes back, up to this many.
MOST_ABSENT_FILES = 1000


class Progress:
    """A run from the first row, or from the first after `skip` samples."""

    def __init__(self, skip: int = 0, warn: Callable[[str], None] = lambda note: None) -> None:
        self.skipped = SampleCount(skip)
        self._warn = warn
        self._keeps_old = skip > 0

    def remaining(self, routes: Sequence[Route]) -> Sequence[Route]:
        """The routes without the inputs that have nothing new."""
        return routes

    def bookmark(self, origin: Place) -> Bookmark:
        return self.skipped

    def destination(self, target: Place) -> Destination:
        return Destination(target, keeps_old=self._keeps_old, notify=self._warn)

    def note_output(self, target: Place, writer: Writer) -> None:
        """Note how far an output has got."""

    def notes(self) -> dict[str, Any]:
        """What to keep in the model file."""
        return {}


@dataclass
class Record:
    reading: dict[str, Any]  # the options that decide what a row means and what is written
    known: list[str]  # the model's features before the first run
    files: list[FirstRows] = field(default_factory=list)
    pipe: Stamps = field(default_factory=Stamps)
    outputs: dict[str, Written] = field(default_factory=dict)


class RecordedProgress(Progress):
    """A run from where the model's record says that the last one got to."""

    def __init__(
        self,
        model: Path,
        notes: dict[str, Any],
        options: TableOptions,
        reading: dict[str, Any],
        features: Sequence[Hashable],
        warn: Callable[[str], None],
    ) -> None:
        """`notes` and `features` are the model's, and `reading` are this run's options."""
        super().__init__(0, warn)
        self._model = model
        self._options = options
        self._adapter = TypeAdapter(Record)
        self._bookmarks: dict[Place, FirstRows] = {}
        self._continued: set[Place | None] = set()  # the outputs that will not get all of their inputs' rows
        self._is_piped = False
        if NOTE in notes:
            self._record = self._read(notes[NOTE], reading)
        else:
            self._record = Record(reading, list(map(str, features)))
            if features:
                self._keeps_old = True
                warn(f"{model} has no record of a run with --resume, so this one starts at the first row.")
        self.known = [feature for feature in features if str(feature) in self._record.known]

    def remaining(self, routes: Sequence[Route]) -> Sequence[Route]:
        origins = [origin for route in routes for origin in route.origins]
        self._is_piped = any(map(is_pipe, origins))
        finished = self._find(
            [origin for origin in origins if isinstance(origin, Path) and not is_pipe(origin)]
        )
        for origins_of_route, target in routes:
            if any(self._has_begun(origin) for origin in origins_of_route):
                self._continued.add(target)
        unfinished = (
            Route([one for one in given if one not in finished], target) for given, target in routes
        )
        return [route for route in unfinished if route.origins]

    def bookmark(self, origin: Place) -> Bookmark:
        return self._bookmarks.get(origin) or self._record.pipe

    def destination(self, target: Place) -> Destination:
        earlier = self._record.outputs.get(str(target)) if isinstance(target, Path) else None
        keeps_old = self._keeps_old or target in self._continued
        return Destination(target, earlier, keeps_old=keeps_old, keeps_cut=self._is_piped, notify=self._warn)

    def note_output(self, target: Place, writer: Writer) -> None:
        if written := writer.written():
            self._record.outputs[str(target)] = written

    def notes(self) -> dict[str, Any]:
        files = [bookmark for bookmark in (*self._record.files, *self._bookmarks.values()) if bookmark.rows]
        record = dataclasses.replace(self._record, files=files, pipe=self._record.pipe.current())
        return {NOTE: self._adapter.dump_python(record, mode="json")}

    def _read(self, note: Any, reading: dict[str, Any]) -> Record:
        try:
            record = self._adapter.validate_python(note)
        except ValidationError:
            raise InputError(
                f"{self._model} has a record of its last run that this release cannot read. "
                "Upgrade evostream, or go on with --skip."
            ) from None
        for name, value in reading.items():
            if (earlier := record.reading.get(name, value)) != value:
                raise UsageError(
                    f"{self._model} was last resumed with {_flag(name, earlier)}, not {_flag(name, value)}. "
                    "Repeat that run's options, or leave out --resume."
                )
        return record

    def _has_begun(self, origin: Place) -> bool:
        return bool(self._bookmarks[origin].rows if origin in self._bookmarks else self._record.pipe.keys)

    def _find(self, paths: list[Path]) -> set[Path]:
        """Give each file its bookmark, by name and then by content. Returns those with nothing new."""
        unclaimed = {bookmark.name: bookmark for bookmark in self._record.files}
        finished: set[Path] = set()

        def claim(path: Path, name: str) -> bool:
            found, has_more = self._start_of(path, unclaimed[name].rows)
            if is_same := dataclasses.replace(found, name=name) == unclaimed[name]:
                self._bookmarks[path] = dataclasses.replace(found)
                del unclaimed[name]
                finished.update([] if has_more else [path])
            return is_same

        others = [path for path in paths if not (str(path) in unclaimed and claim(path, str(path)))]
        firsts = {path: self._start_of(path, 1)[0].first for path in (others if unclaimed else ())}
        for path in others:
            alike = [name for name, bookmark in unclaimed.items() if bookmark.first == firsts[path]]
            if not any(claim(path, name) for name in alike if name != str(path)):
                self._bookmarks[path] = FirstRows(str(path))
        for path in others:
            if earlier := unclaimed.get(str(path)):
                self._report_change(path, earlier, is_edited=earlier.first == firsts[path])
                earlier.name += f" (replaced, {earlier.checksum:x})"
        self._record.files = list(unclaimed.values())[-MOST_ABSENT_FILES:]
        return finished

    def _start_of(self, path: Path, count: int) -> tuple[FirstRows, bool]:
        """A bookmark after that many rows of a file, or as many as it has, and whether more follow."""
        found = FirstRows(str(path))
        # The run itself reports a file that cannot be read.
        with suppress(InputError), open_table(path, self._options) as table:
            for rows in table.batches:
                wanted = count - found.rows
                if wanted:
                    found.add(rows[:wanted])
                if len(rows) > wanted:
                    return found, True
            return found, False
        return found, True

    def _report_change(self, path: Path, earlier: FirstRows, is_edited: bool) -> None:
        had = f"the {earlier.rows:,} rows that {self._model} has had from it"
        if is_edited:
            raise InputError(
                f"{path} was changed or cut short within {had}. "
                "Put the old file back, or start a new model file."
            )
        self._warn(
            f"{path} was replaced or rotated, so it is read from its first row. "
            f"If the old file got more than {had}, name it too."
        )


def _flag(name: str, value: Any) -> str:
    if name == "command":
        return f"`evostream {value}`"
    flag = "--" + name.replace("_", "-")
    if value is None or value is False or value == []:
        return f"no {flag}"
    return flag if value is True else f"{flag} {','.join(value) if isinstance(value, list) else value}"
