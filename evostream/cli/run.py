"""`evostream run`: its options, and the checks on them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from evostream.cli.job import Job
from evostream.cli.paths import STANDARD_STREAM, name_of, plan_routes, refuse_overwriting, require_writable
from evostream.cli.report import Page, ReportOption
from evostream.cli.signals import StopSignals
from evostream.files.config import Config, load_config
from evostream.files.errors import UsageError
from evostream.files.fields import split_names

# A crash costs at most this much learning, and saving takes a negligible share of the time.
SAVE_EVERY_SECONDS = 60.0
# As a shell reports a process that a signal ended.
SIGNAL_STATUS = 128


def _option(panel: str) -> Callable[..., Any]:
    return lambda metavar, help, **more: Option(metavar=metavar, help=help, rich_help_panel=panel, **more)


_column, _layout, _setting, _saving, _parallel = map(
    _option, ("Columns", "Layout", "Model settings", "Saved model", "Many files at once")
)


def run(
    context: Context,
    sources: Annotated[
        list[Path] | None,
        Argument(
            metavar="FILE...",
            help="CSV, TSV, JSON Lines or Parquet, gzipped or not; a folder or a glob; - for standard input.",
        ),
    ] = None,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="PATH", help="A file, whose suffix sets the format, or a folder."),
    ] = STANDARD_STREAM,
    report: ReportOption = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML config. Options override it.")] = None,
    strict: Annotated[bool, Option("--strict", help="Stop at the first bad row.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")] = False,
    features: Annotated[
        list[str] | None, _column("A,B", "The features. Default: the numeric columns.")
    ] = None,
    ignore: Annotated[list[str] | None, _column("A,B", "Columns that are not features.")] = None,
    time: Annotated[str | None, _column("COLUMN", "Time stamps: numbers or ISO 8601.")] = None,
    time_format: Annotated[str | None, _column("PATTERN", "Other dates, such as '%d/%m/%Y %H:%M'.")] = None,
    weight: Annotated[str | None, _column("COLUMN", "How many times each row counts.")] = None,
    format: Annotated[str | None, _layout("NAME", "csv, tsv, jsonl or parquet.")] = None,
    encoding: Annotated[str | None, _layout("NAME", "Such as cp1252 or utf-16. Default: UTF-8.")] = None,
    delimiter: Annotated[str | None, _layout("CHARACTER", "What separates the fields, or tab.")] = None,
    decimal: Annotated[str | None, _layout("MARK", "The decimal mark: a point or a comma.")] = None,
    header_line: Annotated[int | None, _layout("N", "The header's line, or 0 if there is none.")] = None,
    names: Annotated[list[str] | None, _layout("A,B", "Column names, for input with no header.")] = None,
    half_life: Annotated[str | None, _setting("SPAN", "auto, none, a number, or such as 12h.")] = None,
    n_clusters: Annotated[int | None, _setting("N", "The number of clusters, if you know it.")] = None,
    max_cells: Annotated[int | None, _setting("N", "How much detail the model keeps.")] = None,
    merge_every: Annotated[int | None, _setting("N", "Samples between merge passes.")] = None,
    measure: Annotated[str | None, _setting("NAME", "The measure of overlap.")] = None,
    threshold: Annotated[float | None, _setting("NUMBER", "Lower gives more clusters.")] = None,
    covariance: Annotated[str | None, _setting("NAME", "auto, full or diagonal.")] = None,
    absent: Annotated[str | None, _setting("NAME", "missing or zero: what an empty cell is.")] = None,
    device: Annotated[str | None, _setting("NAME", "auto, cpu or gpu.")] = None,
    density: Annotated[str | None, _setting("NAME", "mixture, single or independent.")] = None,
    false_alarm_rate: Annotated[float | None, _setting("SHARE", "The share of normal rows to flag.")] = None,
    epsilon: Annotated[float | None, _setting("NUMBER", "Flag rows whose density is below this.")] = None,
    model: Annotated[
        Path | None, _saving("FILE", "Go on from this model if it exists, and save to it.")
    ] = None,
    skip: Annotated[int, _saving("N", "Pass over the first N samples, already learned.", min=0)] = 0,
    save_every: Annotated[float, _saving("SECONDS", "Time between saves.")] = SAVE_EVERY_SECONDS,
    workers: Annotated[int | None, _parallel("N", "Learn in N processes, in no order.", min=1)] = None,
    scheduler: Annotated[str | None, _parallel("ADDRESS", "The same, on a running Dask cluster.")] = None,
) -> None:
    """Give each row back with its cluster, anomaly score and alarm added. A row is answered, then learned."""
    lists = {"features": features, "ignore": ignore, "names": names}
    flags = context.params | {flag: split_names(values) for flag, values in lists.items()}
    settings = (load_config(config) if config else Config()).with_flags(flags)
    if not (sources := sources or ([settings.file] if settings.file else [])):
        raise UsageError("Name a file to read, or - for standard input.")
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
            # Or Python's own flush at exit would complain of it again.
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if signals.received:
        raise Exit(SIGNAL_STATUS + signals.received)
