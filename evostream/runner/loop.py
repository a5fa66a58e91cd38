"""The loop: each batch of a source goes to the model, and its answers to each sink."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

from evostream.io.base import Samples, Source
from evostream.io.parsing.stamps import unix_seconds
from evostream.io.sink import IncidentEvent, Sink
from evostream.models.protocol import open_incidents
from evostream.runner.answering import Answerer, zone_of
from evostream.runner.checkpoints import Checkpoints, ModelFile, Record
from evostream.runner.feedback import Inbox
from evostream.runner.signals import StopSignals
from evostream.runner.summary import Summary, count


class Loop:
    """The source has been opened. With no `file`, nothing is saved.

    `saves_midway` is false for a model that has learned all the rows before it answers the first.
    """

    def __init__(
        self,
        source: Source,
        answerer: Answerer,
        record: Record,
        summary: Summary,
        file: ModelFile | None = None,
        inbox: Inbox | None = None,
        saves_midway: bool = True,
    ) -> None:
        self.record = record
        self.summary = summary
        self._source = source
        self._answerer = answerer
        self._file = file
        self._inbox = inbox
        self._may_save = saves_midway
        self._sinks: list[Sink] = []
        self._open: list[Sink] = []

    def counts(self) -> dict[str, int]:
        """The source's and the sinks' totals of what went wrong."""
        counts = Counter(failed_polls=self._source.failures)
        for sink in self._sinks:
            counts.update(sink.counts())
        return dict(counts)

    def run(self, sinks: Sequence[Sink], signals: StopSignals, save_every: float) -> None:
        has_ended = False
        with Checkpoints(self._save, save_every, self._take_verdicts) as checkpoints:
            try:
                with checkpoints.change(may_save=False):
                    self._take_verdicts()
                    for sink in sinks:
                        sink.open(self._answerer.model, self.record.sinks.get(sink.name))
                        self._sinks.append(sink)
                        self._open.append(sink)
                for samples in self._batches(signals):
                    if samples.is_provisional and not checkpoints.is_sealed:
                        self._end_checkpoints(checkpoints)
                    with checkpoints.change(may_save=bool(len(samples))):
                        if self._pass_on(samples):
                            checkpoints.save_soon()
                has_ended = self._may_save = True
            finally:
                with checkpoints.change(may_save=False):
                    self._close(lambda sink: True, has_ended)

    def _batches(self, signals: StopSignals) -> Iterator[Samples]:
        batches = iter(self._source)
        while True:
            with signals.waiting():
                samples = next(batches, None)
            if samples is None:
                return
            yield samples

    def _pass_on(self, samples: Samples) -> bool:
        """Returns whether anyone may have been paged."""
        has_left_history = self.record.is_in_history and not samples.is_history
        untold = open_incidents(self._answerer.model) if has_left_history else []
        self.record.is_in_history = samples.is_history
        answers = self._answerer.answer(samples, self._source.share_read)
        count(self.summary, answers)
        if untold:
            events = [IncidentEvent("open", key, incident, zone_of(samples)) for key, incident in untold]
            answers = replace(answers, events=[*events, *answers.events])
        if answers.batch is not None and answers.batch.t is not None:
            self.record.last_stamp = float(unix_seconds(answers.batch.t[-1:])[0])
        for sink in self._open:
            is_told = not samples.is_history or (self._source.is_backtest and not sink.pages)
            sink.write(answers if is_told else replace(answers, events=()))
        self._source.advance(samples)
        if self._file and self._answerer.learns and (answers.batch is not None or answers.events):
            self._file.is_changed = True
        return bool(answers.events) and not samples.is_history

    def _end_checkpoints(self, checkpoints: Checkpoints) -> None:
        """Before a last line that may be half written. It is answered, but is not saved and pages nobody."""
        with checkpoints.change(may_save=False):
            self._close(lambda sink: sink.pages, True)
            for sink in self._open:
                if sink.is_behind:  # as Parquet is until it is closed. It opens again for the next row.
                    sink.close(False)
            self._may_save = True
            checkpoints.seal()

    def _close(self, is_chosen: Callable[[Sink], bool], has_ended: bool) -> None:
        with ExitStack() as stack:  # which closes the others even if one fails
            for sink in reversed(list(filter(is_chosen, self._open))):
                self._open.remove(sink)
                stack.callback(sink.close, has_ended)

    def _take_verdicts(self) -> bool:
        if not (self._file and self._inbox and self._inbox.apply()):
            return False
        self._file.is_changed = True
        return True

    def _save(self) -> bool:
        if self._file is None:
            return True
        if not self._may_save or self._source.is_behind or any(sink.is_behind for sink in self._sinks):
            return False
        for sink in self._sinks:
            if (state := sink.state()) is not None:
                self.record.sinks[sink.name] = state
        if (position := self._source.position()) is not None:
            self.record.sources[self._source.kind] = position
        self._file.save(self.record)
        if self._inbox:
            self._inbox.clear()
        return True
