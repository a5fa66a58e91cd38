"""One `evostream run`: a model, new or resumed, from its first row to its last save."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from evostream.cli.checkpoints import Checkpoints
from evostream.cli.commentary import Commentary
from evostream.cli.console import messages, print_facts, tell, warn
from evostream.cli.extras import needing
from evostream.cli.models import (
    Answerer,
    frozen,
    new_detector,
    open_model,
    resumed_detector,
    save_model,
)
from evostream.cli.paths import Route
from evostream.cli.report import Page
from evostream.cli.row_loop import Guard, RowLoop
from evostream.cli.signals import Stopped, StopSignals
from evostream.cli.stopwatch import watching_compiles
from evostream.files.config import Config
from evostream.files.errors import InputError

if TYPE_CHECKING:
    from evostream import MultivariateGaussianAnomaly


class Job:
    def __init__(
        self,
        settings: Config,
        path: Path | None,
        page: Page | None,
        signals: StopSignals,
        *,
        strict: bool,
        quiet: bool,
    ) -> None:
        self._options = settings.data
        self._path = path
        self._page = page
        self._signals = signals
        self._strict = strict
        self._quiet = quiet
        self._commentary = Commentary(self._tell, warn, doubts_features=settings.data.features is None)
        if path is not None and path.exists():
            saved = open_model(path)
            # A saved clusterer stays a clusterer, for the program that made it.
            self._saves_clusterer = saved is saved.clusterer
            self._detector = resumed_detector(saved, path, settings)
            self._tell(f"Going on from {path}, which holds {self._detector.clusterer.n_samples:,} samples.")
        else:
            self._saves_clusterer = False
            self._detector = new_detector(settings)
        self._known = self._detector.clusterer.features

    def run_in_order(self, routes: Sequence[Route], skip: int, save_every: float) -> None:
        with self._summarised(), Checkpoints(self._save, save_every) as checkpoints:
            if unused := self._answer_here(routes, self._detector, skip, checkpoints.change):
                warn(f"--skip {skip} passed over the whole input, which has only {skip - unused:,} samples.")

    def run_on_workers(self, routes: Sequence[Route], workers: int | None, scheduler: str | None) -> None:
        with needing("dask", "--workers" if scheduler is None else "--scheduler"):
            from evostream.cli.tasks import Reading
            from evostream.cli.workers import Workers, connected

        reading = Reading(self._options, self._known, self._strict)
        with self._summarised(if_stopped="Stopped before every row was answered, so nothing was learned."):
            with connected(workers, scheduler) as client:
                cluster = Workers(client, reading, not self._quiet, self._signals.waiting)
                merged = cluster.learn(self._detector, routes)
                # One output, or a report, needs all the rows in one place.
                if answers_there := len(routes) > 1 and self._page is None:
                    cluster.answer(routes, self._commentary)
            try:
                if not answers_there:
                    self._answer_here(routes, frozen(merged))
            except BrokenPipeError:  # the reader has all it wants
                self._adopt(merged)
                raise
            self._adopt(merged)

    def _adopt(self, merged: MultivariateGaussianAnomaly) -> None:
        """Only once the rows are answered, so that a run that was cut short can simply be run again."""
        self._detector = merged
        self._save()

    def _answer_here(
        self,
        routes: Sequence[Route],
        detector: MultivariateGaussianAnomaly,
        skip: int = 0,
        changing: Guard = nullcontext,
    ) -> int:
        """Answer every route in this process. Returns how many samples were still to be skipped."""
        has_one_input = len(routes) == len(routes[0].origins) == 1
        loop = RowLoop(
            self._options,
            Answerer(detector, self._page.log if self._page else None, has_one_input),
            self._commentary,
            known=self._known,
            strict=self._strict,
            skip=skip,
            shows_progress=not self._quiet,
            waiting=self._signals.waiting,
            changing=changing,
        )
        for route in routes:
            loop.run(*route)
        return loop.skip

    @contextmanager
    def _summarised(self, if_stopped: str | None = None) -> Iterator[None]:
        """Around the work, which a signal may cut short. `if_stopped` then replaces the summary."""
        tally = self._commentary.tally
        with watching_compiles(self._tell) as stopwatch:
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
                self._page.write(self._detector)
            if self._quiet:
                return
            clusterer = self._detector.clusterer
            facts = tally.facts() | {
                "clusters": f"{len(clusterer.clusters):,}",
                "alarms": f"{tally.alarms:,}",
                "samples per second": f"{tally.samples / seconds:,.0f}",
            }
            if self._path is not None and self._path.exists():
                facts["model"] = f"{self._path}, with {clusterer.n_samples:,} samples"
            if self._page is not None:
                facts["report"] = str(self._page.path)
            print_facts(messages, facts)

    def _save(self) -> None:
        clusterer = self._detector.clusterer
        if self._path is not None and clusterer.n_samples:
            save_model(clusterer if self._saves_clusterer else self._detector, self._path)

    def _tell(self, note: str) -> None:
        if not self._quiet:
            tell(note)
