"""One call of `evostream.run`: its model, source and sinks, from their checks to the summary."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

from evostream.io.config import Config
from evostream.io.errors import InputError, UsageError, needing
from evostream.io.output.row_sink import RowSink
from evostream.io.sink import Sink
from evostream.io.table_source import TableSource
from evostream.models.protocol import open_incidents, template
from evostream.runner import models, wiring
from evostream.runner.answering import Answerer
from evostream.runner.checkpoints import ModelFile, Record, open_model, open_notes
from evostream.runner.evaluation import IncidentQuality, RowQuality
from evostream.runner.feedback import Inbox
from evostream.runner.loop import Loop
from evostream.runner.maintenance import Maintenance
from evostream.runner.messages import logged
from evostream.runner.options import Options
from evostream.runner.signals import Stopped, StopSignals
from evostream.runner.stopwatch import watching_compiles
from evostream.runner.summary import Summary

if TYPE_CHECKING:
    from distributed import Client


class Job:
    """Whatever can be refused is refused when this is made, before a row is read."""

    def __init__(
        self, given: Any, source: Any, output: Any, options: Options, config: Config, signals: StopSignals
    ) -> None:
        self._given, self._options, self._signals = given, options, signals
        self._messages = messages = logged(options.quiet)
        kind, path = models.kind_of(given), options.checkpoint
        saved = path if path and (path.exists() or options.freeze) else None
        start, name = (open_model(saved), saved) if saved else (given, "The model")
        notes, self._record = open_notes(saved) if saved and not options.freeze else ({}, Record())
        has_learned = bool(saved or models.samples_of(given))
        if options.freeze and not has_learned:
            raise UsageError("--freeze needs a model file. Name it with --model.")
        if config.data.by is None and config.prometheus.url is None:
            config = config.with_flags({"by": models.key_columns(given) or None})
        if has_learned or getattr(given, "categorical", None) or getattr(given, "time_key", None):
            config = models.with_columns_of(start, config, name)
        if not has_learned:
            config = models.with_typed_columns(source, config)
        self._config = config

        self._source = wiring.make_source(source, options, config, kind)
        self._output = wiring.make_output(output, self._source, messages)
        self._sinks = wiring.make_other_sinks(self._source, options, config, kind, messages)
        windows = config.data.maintenance if kind == "monitor" else None
        self._maintenance = Maintenance(windows, self._source, messages) if windows else None

        by = list(self._source.by or ())
        if has_learned:
            model, is_changed = models.resumed_model(start, name, given, config, by)
        else:
            model, is_changed = models.new_model(given, config, by), False
        if options.saved_to and not getattr(template(model), "learn", True):
            raise UsageError(
                f"{name} holds a detector with learn=False. Add --freeze, or give its clusterer instead."
            )
        self._file = ModelFile(options.saved_to, model, notes, self._record) if options.saved_to else None
        if self._file:
            self._file.is_changed = is_changed or not saved
        self._saves_clusterer = models.kind_of(model) != kind
        self._summary = Summary(source=self._source.name)
        self._use(models.scoring_with(model, given, config) if self._saves_clusterer else model)
        if saved:
            verb = "Answering" if options.freeze else "Going on"
            messages.tell(f"{verb} from {saved}, which holds {models.samples_of(model):,} samples.")

    def run(self, more_sinks: list[Sink]) -> Summary:
        options, source, summary = self._options, self._source, self._summary
        judge = IncidentQuality() if "incident" in summary.model.answers else RowQuality()
        sinks = [*self._output, *self._sinks, *more_sinks, *[judge] * options.evaluate]
        summary.open_incidents = {(key, one.id): one for key, one in open_incidents(summary.model)}
        if not options.resumes:
            self._record.sinks.pop(RowSink.name, None)
        with watching_compiles(self._messages.tell) as stopwatch, suppress(Stopped):
            with self._signals.waiting():
                position, saves = self._record.sources.get(source.kind), self._file is not None
                source.open(
                    position, self._messages, summary.model.features, saves=saves, resume=options.resumes
                )
            if not options.is_parallel:
                self._loop(sinks, learns=not options.freeze)
            elif source.by:
                self._run_with_keys_on_workers(sinks)
            else:
                self._run_with_files_on_workers(sinks)
        summary.seconds = stopwatch.seconds
        summary.left_out |= source.left_out
        summary.quality = judge.results() if options.evaluate else {}
        if summary.bad_rows and not summary.samples:
            raise InputError("The input has no row that the model could use. The causes are above.")
        return summary

    def _use(self, model: Any) -> None:
        models.share_state(self._given, model)
        self._summary.model = model
        if self._file:
            self._file.model = model.clusterer if self._saves_clusterer else model

    def _loop(self, sinks: list[Sink], learns: bool, saves_midway: bool = True) -> None:
        options, summary = self._options, self._summary
        answerer = Answerer(
            summary.model,
            self._messages,
            learns=learns,
            explains=options.explain,
            bands=bool(self._output),
            details=options.metrics is not None or any(sink.needs_reasons for sink in sinks),
            modes=any(sink.needs_modes for sink in sinks),
            maintenance=self._maintenance,
            stated=self._config.monitor.given,
            declared=self._source.declared_features,
        )
        inbox = Inbox(options.saved_to, summary.model, self._messages) if options.saved_to else None
        loop = Loop(self._source, answerer, self._record, summary, self._file, inbox, saves_midway)
        if options.metrics is not None:
            from evostream.runner.metrics import Exporter

            sinks = [Exporter(options.metrics, loop, self._config.has_stamps, self._messages), *sinks]
        try:
            loop.run(sinks, self._signals, options.save_every)
        finally:
            summary.counts = loop.counts()

    @contextmanager
    def _connected(self) -> Iterator[Client]:
        with needing("dask", "--workers" if self._options.scheduler is None else "--scheduler"):
            from evostream.runner.workers import connected

        with connected(self._options.workers, self._options.scheduler) as client:
            yield client

    def _run_with_keys_on_workers(self, sinks: list[Sink]) -> None:
        with self._connected() as client:
            from evostream.dask import spread

            with spread(self._summary.model, client):
                self._loop(sinks, learns=not self._options.freeze)

    def _run_with_files_on_workers(self, sinks: list[Sink]) -> None:
        """The model is saved only once every row is answered, so a run that is cut short can be run again."""
        source, summary, output = cast(TableSource, self._source), self._summary, sinks[0] if sinks else None
        try:
            with self._connected() as client:
                from evostream.runner.workers import FileWorkers

                workers = FileWorkers(client, source, summary.model, self._options, self._signals)
                if source.unfinished() and not self._options.freeze:
                    self._use(workers.learn())
                    if self._file:
                        self._file.is_changed = True
                # One output, or a report, needs all the rows in one place.
                if len(sinks) == 1 and isinstance(output, RowSink) and isinstance(output.target, dict):
                    workers.answer(output, self._record, summary, self._messages)
                    if self._file:
                        self._file.save(self._record)
                    return
            self._loop(sinks, learns=False, saves_midway=False)
        except Stopped:
            self._messages.warn("Stopped before every row was answered, so nothing was saved.")
