"""A run on a Dask cluster. Without keys, each file gets a model, and their merge then answers the rows."""

from __future__ import annotations

import logging
import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker, LocalCluster

import evostream
from evostream.dask import merge_tree
from evostream.io.base import Messages
from evostream.io.errors import InputError, UsageError
from evostream.io.formats.files import open_table
from evostream.io.inputs import Input
from evostream.io.options import TableOptions
from evostream.io.output.row_sink import RowSink
from evostream.io.rows import Table
from evostream.io.table_source import TableSource
from evostream.runner.answering import Answerer
from evostream.runner.checkpoints import ModelFile, Record
from evostream.runner.loop import Loop
from evostream.runner.options import Options
from evostream.runner.signals import StopSignals
from evostream.runner.summary import Summary, add_up

# A worker holds a file's warnings in memory until it has finished that file.
KEPT_WARNINGS = 1000
# Ctrl-C reaches every process in the terminal. The command stops its workers, with no tracebacks from them.
IGNORE_INTERRUPTS = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connected(workers: int | None, scheduler: str | None) -> Iterator[Client]:
    """A client of the scheduler at an address, or else of a new cluster on this machine."""
    with ExitStack() as stack:
        if scheduler is None:
            # Here, where the wait is explained, or each worker would compile its own.
            evostream.compile_kernels()
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                dashboard_address=None,
                # The scheduler serves its health even so, and warns if its usual port is taken.
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                preload=[IGNORE_INTERRUPTS],
                # A task's error reaches the user once, as a message, and not also in a worker's log.
                silence_logs=logging.CRITICAL,
            )
            client = Client(stack.enter_context(cluster), set_as_default=False)
        else:
            try:
                client = Client(scheduler, set_as_default=False)
            except (OSError, ValueError) as error:
                raise UsageError(
                    f"Cannot reach a Dask scheduler at {scheduler} ({error}). "
                    "Give the address that `dask scheduler` prints, or use --workers."
                ) from None
        try:
            yield stack.enter_context(client)
        except KilledWorker:
            raise InputError(
                "Workers keep dying, perhaps for want of memory. Use fewer, or lower --max-cells."
            ) from None


@dataclass(frozen=True)
class Part:
    """One file of a source, with all that a worker needs to read its new rows."""

    name: str
    path: Path  # absolute, since workers that others started have a working folder of their own
    may_grow: bool
    position: Any
    reading: TableOptions
    known: Sequence[Hashable]
    options: Options

    def source(self, messages: Messages) -> TableSource:
        file = Input(self.name, self._open, is_pipe=False, place=self.path)
        source = TableSource([file], self.reading, self.options.strict, is_last=self.may_grow)
        saves = self.options.saved_to is not None
        source.open(self.position, messages, self.known, saves=saves, resume=self.options.resumes)
        return source

    @contextmanager
    def _open(self, options: TableOptions) -> Iterator[Table]:
        with open_table(self.path, options) as table:
            table.name = self.name
            yield table


def learn_file(blank: Any, part: Part) -> Any:
    """Bad rows are passed over in silence, because answering reports them."""
    learner = Answerer(blank.clone(), Messages())
    for samples in part.source(Messages()):
        learner.learn(samples)
    return learner.model


def answer_file(model: Any, part: Part, target: Path, written: Any) -> tuple[Summary, Record, list[str]]:
    """Write the file's rows with their answers. Returns the counts, how far it got, and the warnings."""
    warnings: list[str] = []
    count = 0

    def warn(message: str) -> None:
        nonlocal count
        warnings.extend((lines := message.split("\n"))[: KEPT_WARNINGS - len(warnings)])
        count += len(lines)

    source, summary = part.source(messages := Messages(warn=warn)), Summary()
    record = Record(sinks={RowSink.name: written})
    answerer = Answerer(model, messages, learns=False, explains=part.options.explain)
    loop = Loop(source, answerer, record, summary, ModelFile(None, model, {}, record), saves_midway=False)
    loop.run([RowSink({part.name: target}, source, messages)], StopSignals(), math.inf)
    summary.left_out = source.left_out
    if count > len(warnings):
        left_off = count - len(warnings)
        warnings.append(
            f"{part.name} has {left_off:,} more warnings. Run it without workers to see them all."
        )
    return summary, record, warnings


class FileWorkers:
    def __init__(
        self, client: Client, source: TableSource, model: Any, options: Options, signals: StopSignals
    ) -> None:
        self._client = client
        self._source = source
        self._signals = signals
        self._model = model
        position, places = source.position(), {path: place for place, path in enumerate(source.paths)}
        self._parts = [
            Part(
                str(path),
                path.absolute(),
                source.may_grow(places[path]),
                position | {"files": [file for file in position["files"] if file["name"] == str(path)]},
                source.options,
                model.features,
                options,
            )
            for path in source.unfinished()
        ]

    def learn(self) -> Any:
        """A model that knows what the first one did, and every file."""
        if not self._parts:
            return self._model
        blank = self._model.clone()
        models = [self._client.submit(learn_file, blank, part, pure=False) for part in self._parts]
        merged = self._client.compute(merge_tree([self._model, *models]))
        for model in self._finishing(models):
            if error := model.exception():
                raise error
        with self._signals.waiting():
            try:
                self._model = merged.result()
            except ValueError as error:
                raise InputError(f"The files' models cannot be merged: {error}") from None
        return self._model

    def answer(self, output: RowSink, record: Record, summary: Summary, messages: Messages) -> None:
        """Answer each file into its own output in a folder, and bring the record up to date."""
        assert isinstance(output.target, dict)
        output.open(self._model, written := record.sinks.get(output.name) or {})
        shared = self._client.submit(_itself, self._model, pure=False)
        targets = [output.target[part.name] for part in self._parts]
        files = [
            self._client.submit(
                answer_file,
                shared,
                part,
                path.absolute(),
                _renamed(written, path, path.absolute()),
                pure=False,
            )
            for part, path in zip(self._parts, targets, strict=True)
        ]
        earlier: set[str] = set()
        for path, file in zip(targets, self._finishing(files), strict=True):
            counts, own, warnings = file.result()
            add_up(summary, counts)
            self._source.merge(own.sources[self._source.kind])
            output.merge(_renamed(own.sinks[output.name], path.absolute(), path))
            # A doubt about a column would come again with every file.
            if new := [warning for warning in warnings if warning not in earlier]:
                messages.warn("\n".join(new))
            earlier = set(warnings)
        record.sources[self._source.kind], record.sinks[output.name] = self._source.position(), output.state()

    def _finishing(self, futures: list[Future]) -> Iterator[Future]:
        """Each future once it is done. They leave the list, so that the cluster can free their results."""
        while futures:
            with self._signals.waiting():
                futures[0].exception()
            yield futures.pop(0)


def _itself(model: Any) -> Any:
    """As the result of a task, a model is sent to each worker once, and not with every file."""
    return model


def _renamed(written: dict[str, Any], old: Path, new: Path) -> dict[str, Any]:
    return {str(new): written[str(old)]} if str(old) in written else {}
