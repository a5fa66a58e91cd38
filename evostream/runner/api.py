"""`evostream.run`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from evostream.io.sink import Answers, Sink
from evostream.runner.checkpoints import locked
from evostream.runner.job import Job
from evostream.runner.models import kind_of
from evostream.runner.options import read_keywords
from evostream.runner.signals import stop_signals
from evostream.runner.summary import Summary
from evostream.runner.wiring import require_fitting


def run(
    model: Any,
    source: Any = None,
    output: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    time: str | None = None,
    on_incident: Callable[[dict[str, Any]], object] | None = None,
    *,
    sinks: Iterable[Sink] = (),
    **options: Any,
) -> Summary:
    """Give each row of a source to a model, which answers it and then learns it.

    This is what `evostream run` and `evostream watch` call. With a checkpoint, the same call goes on where
    the last one stopped, even after a crash. Notes and warnings go to the logger `evostream`.

    Parameters
    ----------
    model
        A clusterer, a detector, a monitor or a `PerKey`, which learns in place. The names "clusterer",
        "detector" and "monitor" stand for a new one.
    source
        A file, a folder, a glob or a list of those; "-" for standard input; a table; or an iterable of
        dicts or of tables. Leave it out to read from `prometheus`, or what `config` names.
    output
        A file or a folder for the rows with their answers, or "-" for standard output.
    checkpoint
        A model file. If it exists, `model` takes its state from there. It is saved as the run goes.
    time
        The column of time stamps.
    on_incident
        Called as each incident opens and closes, with the dict that `watch --json` prints.
    sinks
        More places for the answers to go, such as a `RunLog`.
    **options
        The commands' other options, with underscores: `by="host"`, `explain=True`, `resume=False`,
        `report="page.html"`, `webhook="https://..."`, `save_every=10` and so on.

    Returns
    -------
    A `Summary`, with the counts of the run and its model.

    Examples
    --------
    >>> import numpy as np
    >>> from evostream import Monitor
    >>> load = np.random.default_rng(0).normal(50, 2, 2000)
    >>> load[1500:1530] = 90
    >>> rows = ({"at": 300 * row, "load": value} for row, value in enumerate(load))
    >>> events = []
    >>> run(Monitor(), rows, time="at", on_incident=events.append).rows
    2000
    >>> [event["event"] for event in events if event["start"] == 300 * 1500]
    ['open', 'close']

    """
    own, config = read_keywords(options | {"checkpoint": checkpoint, "time": time}, source, output)
    require_fitting(kind_of(model), own, config, options | {"on_incident": on_incident})
    with stop_signals() as signals, locked(own.saved_to) if own.saved_to else nullcontext():
        job = Job(model, source, output, own, config, signals)
        return job.run([*sinks, *([Callback(on_incident)] if on_incident else [])])


class Callback(Sink):
    def __init__(self, function: Callable[[dict[str, Any]], object]) -> None:
        self._function = function

    def write(self, answers: Answers) -> None:
        for event in answers.events:
            self._function(event.as_dict())
