"""`evostream run` on a Dask cluster: a model for each file, merged in a tree, which then answers the rows."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from distributed import Client, Future, KilledWorker, LocalCluster

from evostream import MultivariateGaussianAnomaly, compile_kernels
from evostream.cli.commentary import Commentary
from evostream.cli.console import progress_bar
from evostream.cli.paths import Place, Route
from evostream.cli.row_loop import Guard
from evostream.cli.tasks import Reading, answer_file, learn_file
from evostream.dask import merge_tree
from evostream.io.errors import InputError, UsageError

# Ctrl-C reaches every process in the terminal. The command stops its workers, with no tracebacks from them.
IGNORE_INTERRUPTS = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def connected(workers: int | None, scheduler: str | None) -> Iterator[Client]:
    """A client of the scheduler at an address, or else of a new cluster on this machine."""
    with ExitStack() as stack:
        if scheduler is None:
            # Here, where the wait is explained, or each worker would compile its own.
            compile_kernels()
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


@dataclass
class Workers:
    client: Client
    reading: Reading
    shows_progress: bool
    waiting: Guard  # around each wait for a worker

    def learn(
        self, start: MultivariateGaussianAnomaly, routes: Sequence[Route]
    ) -> MultivariateGaussianAnomaly:
        """A new detector that knows what `start` does, and every file."""
        blank = start.clone()
        models = [
            self.client.submit(learn_file, blank, _absolute(origin), self.reading, pure=False)
            for route in routes
            for origin in route.origins
        ]
        self._merged = self.client.compute(merge_tree([start, *models]))
        for model in self._finishing("learning", models):
            if error := model.exception():
                raise error
        with self.waiting():
            try:
                return self._merged.result()
            except ValueError as error:
                raise InputError(f"The files' models cannot be merged: {error}") from None

    def answer(self, routes: Sequence[Route], commentary: Commentary) -> None:
        """Answer each route, from one file to another, with the detector that `learn` gave."""
        files = [
            self.client.submit(
                answer_file, self._merged, _absolute(origin), _absolute(target), self.reading, pure=False
            )
            for [origin], target in routes
        ]
        earlier: set[str] = set()
        for file in self._finishing("answering", files):
            tally, warnings = file.result()
            commentary.tally.add(tally)
            # A doubt about a column would come again with every file.
            if new := [warning for warning in warnings if warning not in earlier]:
                commentary.warn("\n".join(new))
            earlier = set(warnings)

    def _finishing(self, name: str, futures: list[Future]) -> Iterator[Future]:
        """Each future once it is done. They leave the list, so that the cluster can free their results."""
        total = len(futures)
        bar = progress_bar(name, lambda: 1 - len(futures) / total, self.shows_progress, unit="files")
        with bar as show_progress:
            while futures:
                with self.waiting():
                    futures[0].exception()
                yield futures.pop(0)
                show_progress(total - len(futures))


def _absolute(file: Place | None) -> Path:
    """Workers that others started have a working folder of their own."""
    return cast(Path, file).absolute()
