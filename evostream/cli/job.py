"""One `evostream run` or `watch`: a model, new or saved, from its first row to its last save."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from evostream.cli.checkpoints import Checkpoints
from evostream.cli.commentary import Commentary
from evostream.cli.console import messages, print_facts, tell, telling_warnings, warn
from evostream.cli.extras import needing
from evostream.cli.models import Answerer, open_model, open_notes, save_model
from evostream.cli.paths import Route
from evostream.cli.report import Page
from evostream.cli.resuming import Progress, RecordedProgress
from evostream.cli.row_loop import RowLoop
from evostream.cli.scoring import Scorer
from evostream.cli.signals import Stopped, StopSignals
from evostream.cli.stopwatch import watching_compiles
from evostream.io.errors import InputError, UsageError
from evostream.io.fields import as_option
from evostream.io.options import TableOptions

if TYPE_CHECKING:
    from evostream.cli.models import Model


@dataclass(frozen=True)
class JobOptions:
    """The options that are no keys of a config, each under the name of its flag."""

    command: str
    model: Path | None
    strict: bool
    quiet: bool
    save_every: float
    freeze: bool
    resume: bool
    report: Path | None = None
    skip: int = 0
    explain: bool = False
    workers: int | None = None
    scheduler: str | None = None

    @property
    def saves(self) -> bool:
        return self.model is not None and not self.freeze

    @property
    def is_parallel(self) -> bool:
        return self.workers is not None or self.scheduler is not None


class Job:
    def __init__(
        self,
        options: JobOptions,
        reading: TableOptions,
        make_answerer: Callable[[Model | None], Answerer],
        page: Page | None,
        signals: StopSignals,
    ) -> None:
        """`make_answerer` gets the saved model, if there is one."""
        self._options = options
        self._reading = reading
        self._page = page
        self._signals = signals
        self._notes: dict[str, Any] = {}
        if (path := options.model) is not None and (path.exists() or options.freeze):
            self.answerer = make_answerer(open_model(path))
            self._notes = open_notes(path)
            self._reading = _with_categories(reading, self.answerer.categorical, path)
            verb = "Answering" if options.freeze else "Going on"
            self._tell(f"{verb} from {path}, which holds {self.answerer.n_samples:,} samples.")
        else:
            self.answerer = make_answerer(None)
        self._commentary = Commentary(self._tell, warn, self._reading, wants_time=options.command == "watch")

    def run_in_order(self, routes: Sequence[Route]) -> None:
        options = self._options
        loop = self._loop(self.answerer)
        if options.resume:
            reading = self._reading.model_dump(include=TableOptions.model_fields.keys() - {"encoding"})
            reading = {"command": options.command, "explain": options.explain} | reading
            loop.progress = recorded = RecordedProgress(
                cast(Path, options.model), self._notes, self._reading, reading, self.answerer.features, warn
            )
            loop.known = recorded.known
        else:
            loop.progress = Progress(options.skip, warn)

        def save() -> None:
            loop.note_output()
            self._save(loop.progress.notes())

        checkpoints = Checkpoints(save, options.save_every, lambda: options.saves and loop.is_settled)
        with self._summarised(), self._keys_on_workers(), checkpoints:
            loop.changing = checkpoints.change
            with self._signals.waiting():
                routes = loop.progress.remaining(routes)
            if not routes:
                self._tell("The model has had every row already.")
            for route in routes:
                loop.run(route)
            if left := loop.progress.skipped.left:
                had = options.skip - left
                warn(f"--skip {options.skip} passed over the whole input, which has only {had:,} samples.")

    def run_file_by_file(self, routes: Sequence[Route]) -> None:
        """On workers, which learn a model for each file."""
        options, scorer = self._options, cast(Scorer, self.answerer)
        with self._needing_dask():
            from evostream.cli.tasks import Reading
            from evostream.cli.workers import Workers, connected

        reading = Reading(self._reading, scorer.features, options.strict, options.explain)
        with self._summarised(if_stopped="Stopped before every row was answered, so nothing was learned."):
            with connected(options.workers, options.scheduler) as client:
                cluster = Workers(client, reading, not options.quiet, self._signals.waiting)
                merged = cluster.learn(scorer.detector, [] if options.freeze else routes)
                # One output, or a report, needs all the rows in one place.
                if answers_there := len(routes) > 1 and self._page is None:
                    cluster.answer(routes, self._commentary)
            loop = self._loop(scorer)
            scorer.use(merged, learns=False)
            try:
                for route in [] if answers_there else routes:
                    loop.run(route)
            except BrokenPipeError:  # the reader has all it wants
                self._save({})
                raise
            # Only once the rows are answered, so that a run that was cut short can simply be run again.
            self._save({})

    @contextmanager
    def _keys_on_workers(self) -> Iterator[None]:
        if not self._options.is_parallel:
            yield
            return
        with self._needing_dask():
            from evostream.cli.workers import connected
            from evostream.dask import spread

        with (
            connected(self._options.workers, self._options.scheduler) as client,
            spread(self.answerer.model, client),
        ):
            yield

    def _needing_dask(self) -> AbstractContextManager[None]:
        return needing("dask", "--workers" if self._options.scheduler is None else "--scheduler")

    def _loop(self, answerer: Answerer) -> RowLoop:
        return RowLoop(
            self._reading,
            answerer,
            self._commentary,
            known=answerer.features,
            strict=self._options.strict,
            verifies=self._options.saves,
            shows_progress=not self._options.quiet,
            waiting=self._signals.waiting,
        )

    @contextmanager
    def _summarised(self, if_stopped: str | None = None) -> Iterator[None]:
        """Around the work, which a signal may cut short. `if_stopped` then replaces the summary."""
        tally, path = self._commentary.tally, self._options.model
        with watching_compiles(self._tell) as stopwatch, telling_warnings():
            try:
                yield
            except Stopped:
                if if_stopped:
                    warn(if_stopped)
                    return
            seconds = stopwatch.seconds
            self._commentary.finish()
            if tally.bad_rows and not tally.samples:
                raise InputError("The input has no row that the model could use. The causes are above.")
            if self._page is not None:
                self._page.write(self.answerer.model)
            if self._options.quiet:
                return
            facts = tally.facts() | self.answerer.facts(tally.alarms)
            facts["samples per second"] = f"{tally.samples / seconds:,.0f}"
            if path is not None and path.exists():
                facts["model"] = f"{path}, with {self.answerer.n_samples:,} samples"
            if self._page is not None:
                facts["report"] = str(self._page.path)
            print_facts(messages, facts)

    def _save(self, notes: dict[str, Any]) -> None:
        if self._options.saves and self.answerer.n_samples:
            save_model(self.answerer.model, cast(Path, self._options.model), self._notes | notes)

    def _tell(self, note: str) -> None:
        if not self._options.quiet:
            tell(note)


def _with_categories(reading: TableOptions, saved: Sequence[Hashable], path: Path) -> TableOptions:
    """A saved model names its own categorical columns, which the options may repeat but not change."""
    names = list(map(str, saved))
    if reading.categorical and set(map(str.casefold, reading.categorical)) != set(map(str.casefold, names)):
        made_with = f"--categorical {as_option(names)}" if names else "no --categorical"
        raise UsageError(
            f"{path} was made with {made_with}. Leave the option out, or start a new model file."
        )
    return reading.model_copy(update={"categorical": names or None})
