"""`evostream run`: the checks on its options, before any work is done."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from typer import Exit

from evostream.cli.console import discard
from evostream.cli.job import Job
from evostream.cli.paths import STANDARD_STREAM, name_of, plan_routes, refuse_overwriting, require_writable
from evostream.cli.report import Page
from evostream.cli.signals import StopSignals
from evostream.files.config import Config, load_config
from evostream.files.errors import UsageError
from evostream.files.fields import split_names

# As a shell reports a process that a signal ended.
SIGNAL_STATUS = 128


def run(
    sources: list[Path],
    output: str,
    config: Path | None,
    flags: dict[str, Any],
    *,
    report: Path | None,
    strict: bool,
    quiet: bool,
    model: Path | None,
    skip: int,
    save_every: float,
    workers: int | None,
    scheduler: str | None,
) -> None:
    """`flags` has every option by name, of which those that are keys of a config override it."""
    flags = flags | {flag: split_names(flags[flag]) for flag in ("features", "ignore", "names")}
    settings = (load_config(config) if config else Config()).with_flags(flags)
    if not (sources := sources or ([settings.file] if settings.file else [])):
        is_for_replay = settings.data.river or settings.data.generator
        hint = f" For the data that the config names: evostream replay {config}" if is_for_replay else ""
        raise UsageError(f"Name a file to read, or - for standard input.{hint}")
    if not save_every > 0:
        raise UsageError("--save-every must be a number of seconds above 0.")
    if is_parallel := workers is not None or scheduler is not None:
        if workers is not None and scheduler is not None:
            raise UsageError("--workers starts a cluster and --scheduler joins one. Give only one of them.")
        if skip or STANDARD_STREAM in sources:
            raise UsageError("Workers read whole files, in no order. For - or --skip, run without them.")

    routes = plan_routes(sources, output)
    origins = [origin for route in routes for origin in route.origins]
    refuse_overwriting([*(route.target for route in routes), model, report], [*origins, config])
    if model is not None:
        require_writable(model, "--model")
    title = name_of(origins[0]) if len(origins) == 1 else f"{len(origins):,} files"
    page = Page(report, "--report", title) if report else None

    with StopSignals() as signals:
        job = Job(settings, model, page, signals, strict=strict, quiet=quiet)
        try:
            if is_parallel:
                job.run_on_workers(routes, workers, scheduler)
            else:
                job.run_in_order(routes, skip, save_every)
        except BrokenPipeError:
            discard(sys.stdout)
    if signals.received:
        raise Exit(SIGNAL_STATUS + signals.received)
