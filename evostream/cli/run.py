"""`evostream run`, and the checks on its options that `watch` shares, before any work is done."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from typer import Exit

import evostream
from evostream.cli.console import discard, warn
from evostream.cli.job import Job, JobOptions
from evostream.cli.models import Answerer, locked
from evostream.cli.paths import (
    STANDARD_STREAM,
    Route,
    is_pipe,
    name_of,
    plan_routes,
    refuse_overwriting,
    require_writable,
)
from evostream.cli.report import Page
from evostream.cli.scoring import Scorer, new_detector, resumed_detector
from evostream.cli.signals import StopSignals
from evostream.io.config import Config, load_config
from evostream.io.errors import UsageError
from evostream.io.fields import split_names

if TYPE_CHECKING:
    from evostream.cli.models import Model

# As a shell reports a process that a signal ended.
SIGNAL_STATUS = 128
NAME_LISTS = ("features", "ignore", "names", "by", "categorical")


def run(flags: dict[str, Any]) -> None:
    options, settings, routes = checked("run", flags)
    page = page_for(options, routes)

    def scorer(saved: Model | None) -> Scorer:
        if saved is None:
            detector = new_detector(settings)
        else:
            detector = resumed_detector(saved, cast(Path, options.model), settings, learns=not options.freeze)
        return Scorer(
            detector,
            page,
            learns=not options.freeze,
            explains=options.explain,
            saves_clusterer=isinstance(saved, evostream.EvolvingGaussianClusterer),
        )

    execute(options, settings, routes, scorer, page)


def checked(command: str, flags: dict[str, Any]) -> tuple[JobOptions, Config, list[Route]]:
    """`flags` has every option by name, of which those that are keys of a config override it."""
    flags = flags | {flag: split_names(flags.get(flag)) for flag in NAME_LISTS} | {"command": command}
    options = JobOptions(**{f.name: flags[f.name] for f in dataclasses.fields(JobOptions) if f.name in flags})
    config = flags["config"]
    settings = (load_config(config) if config else Config()).with_flags(flags)
    if not (sources := flags["sources"] or ([settings.file] if settings.file else [])):
        is_for_replay = settings.data.river or settings.data.generator
        hint = f" For the data that the config names: evostream replay {config}" if is_for_replay else ""
        raise UsageError(f"Name a file to read, or - for standard input.{hint}")
    _check_together(options, settings, sources)

    routes = plan_routes(sources, flags["output"])
    origins = [origin for route in routes for origin in route.origins]
    refuse_overwriting(
        [*(route.target for route in routes), options.model, options.report], [*origins, config]
    )
    if options.saves:
        require_writable(cast(Path, options.model), "--model")
    if options.resume and any(map(is_pipe, origins)) and settings.data.time is None:
        raise UsageError(
            "On a pipe, --resume knows the rows by their time stamps. Name their column with --time."
        )
    if options.resume and not isinstance(routes[0].target, Path | None):
        warn("Standard output cannot be taken back, so a crash repeats the rows since the last save. Use -o.")
    return options, settings, routes


def _check_together(options: JobOptions, settings: Config, sources: Sequence[Path]) -> None:
    if not options.save_every > 0:
        raise UsageError("--save-every must be a number of seconds above 0.")
    for flag, is_given in (("--freeze", options.freeze), ("--resume", options.resume)):
        if is_given and options.model is None:
            raise UsageError(f"{flag} needs a model file. Name it with --model.")
    if options.resume and options.freeze:
        raise UsageError(
            "--resume keeps its place in the model file, which --freeze leaves alone. Give only one."
        )
    if options.resume and options.skip:
        raise UsageError("--resume finds its place by itself. Leave out --skip.")
    if options.workers is not None and options.scheduler is not None:
        raise UsageError("--workers starts a cluster and --scheduler joins one. Give only one of them.")
    if not options.is_parallel or settings.data.by is not None:
        return
    if options.command == "watch":
        raise UsageError("One series cannot be shared among workers. Name the column of its keys with --by.")
    if options.skip or options.resume or STANDARD_STREAM in sources:
        raise UsageError(
            "With no --by, workers read whole files, in no order. "
            "For -, --skip or --resume, run without them."
        )


def page_for(options: JobOptions, routes: Sequence[Route]) -> Page | None:
    origins = [origin for route in routes for origin in route.origins]
    title = name_of(origins[0]) if len(origins) == 1 else f"{len(origins):,} files"
    return Page(options.report, "--report", title, len(origins) == 1) if options.report else None


def execute(
    options: JobOptions,
    settings: Config,
    routes: Sequence[Route],
    make_answerer: Callable[[Model | None], Answerer],
    page: Page | None,
) -> None:
    with locked(cast(Path, options.model)) if options.saves else nullcontext(), StopSignals() as signals:
        job = Job(options, settings.data, make_answerer, page, signals)
        try:
            if options.is_parallel and settings.data.by is None:
                job.run_file_by_file(routes)
            else:
                job.run_in_order(routes)
        except BrokenPipeError:
            discard(sys.stdout)
    if signals.received:
        raise Exit(SIGNAL_STATUS + signals.received)
