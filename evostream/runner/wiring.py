"""The source and the sinks that a run's options ask for. Each is imported only if it is asked for."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from evostream.io import opening
from evostream.io.base import Messages, Source
from evostream.io.config import OPTIONS, Config, ServerSection
from evostream.io.errors import UsageError, needing
from evostream.io.paths import refuse_overwriting
from evostream.io.sink import Sink
from evostream.io.table_source import TableSource
from evostream.runner.models import SECTIONS
from evostream.runner.options import Options, written_by
from evostream.runner.pipes import PipeCheck

_FOR_MONITORS = ("on_incident", "webhook", "alertmanager", "maintenance")


def require_fitting(kind: str, options: Options, config: Config, keywords: dict[str, Any]) -> None:
    """A config may serve several commands, but a keyword that would do nothing is a mistake."""
    for name in (name for name, value in keywords.items() if value is not None):
        section = "monitor" if name in _FOR_MONITORS else OPTIONS.get(name, ("",))[0]
        if section in SECTIONS and section not in SECTIONS[kind]:
            raise UsageError(f"{name} is for a {section}, and this model is a {kind}. Leave it out.")
    if options.explain and kind != "detector":
        raise UsageError(f"explain is for a detector, and this model is a {kind}. Leave it out.")
    for server in ("prometheus", "alertmanager", "webhook") if kind == "monitor" else ("prometheus",):
        if (own := getattr(config, server)).given and own.url is None:
            raise UsageError(f"Give --{server} URL, without which {next(iter(own.given))} has no effect.")
    if config.data.weight is not None and kind == "monitor":
        raise UsageError("A monitor takes no weights. Move that column to ignore.")


def make_source(given: Any, options: Options, config: Config, kind: str) -> Source:
    source = _source(given, options, config, kind)
    inputs = [one.place for one in source.inputs] if isinstance(source, TableSource) else []
    refuse_overwriting(written_by(options, None), inputs)
    if config.data.max_keys is not None and not source.by:
        raise UsageError("A limit on keys needs keys. Name their column with --by.")
    if config.data.maintenance is not None and kind == "monitor" and not config.has_stamps:
        raise UsageError("Maintenance windows need the rows' times. Name their column with --time.")
    has_pipe = isinstance(source, TableSource) and any(one.is_pipe for one in source.inputs)
    if options.resume and has_pipe and config.data.time is None:
        raise UsageError(
            "On a pipe, --resume knows the rows by their time stamps. Name their column with --time."
        )
    if options.is_parallel and not source.by:
        if kind == "monitor":
            raise UsageError(
                "One series cannot be shared among workers. Name the column of its keys with --by."
            )
        if has_pipe or not getattr(source, "paths", ()):
            raise UsageError("With no --by, workers read whole files. For other input, run without them.")
    return source


def _source(given: Any, options: Options, config: Config, kind: str) -> Source:
    if given is None and config.prometheus.url is not None:
        from evostream.io.prometheus import PrometheusSource

        if not config.prometheus.query:
            raise UsageError("Name each feature and its query, as in --query 'load=node_load1'.")
        if unused := config.data.given.keys() - {"max_keys", "maintenance", "file"}:
            raise UsageError(
                f"{min(unused)} is for tables. With --prometheus, the queries decide. Leave it out."
            )
        return PrometheusSource(
            config.prometheus.url, config.prometheus.query, **_arguments(config.prometheus)
        )
    if config.prometheus.url is not None:
        raise UsageError("Read either files or --prometheus, not both.")
    if given is None and config.file is None:
        if options.evaluate:
            from evostream.io.datasets import config_source

            return config_source(config, strict=options.strict, in_time_order=kind == "monitor")
        is_for_replay = config.data.river or config.data.generator
        hint = f" For the data that the config names: evostream replay {config.path}" if is_for_replay else ""
        raise UsageError(f"Name a file to read, or - for standard input.{hint}")
    given = config.file if given is None else given
    return opening.make_source(given, config.data, strict=options.strict, in_time_order=kind == "monitor")


def make_output(output: Any, source: Source, messages: Messages) -> list[Sink]:
    if output is None:
        return []
    sink = opening.make_sink(output, source, messages)
    is_stream = str(output) == "-" or hasattr(output, "write")
    return [sink, PipeCheck(sys.stdout if str(output) == "-" else output)] if is_stream else [sink]


def make_page(path: Path, title: str | None, **key: Any) -> Sink:
    with needing("plot", "A report"):
        from evostream.report import ReportSink

        return ReportSink(path, title, **key)


def make_other_sinks(
    source: Source, options: Options, config: Config, kind: str, messages: Messages
) -> list[Sink]:
    sinks = [] if options.report is None else [make_page(options.report, options.title or source.name)]
    # A replay and a backtest are of old data, even if their config also serves a deployment.
    if kind != "monitor" or options.evaluate or source.is_backtest:
        return sinks
    if config.alertmanager.url is not None:
        from evostream.io.alertmanager import AlertmanagerSink

        own = _arguments(config.alertmanager)
        sinks.append(
            AlertmanagerSink(config.alertmanager.url, labels=source.labels, messages=messages, **own)
        )
    if config.webhook.url is not None:
        from evostream.io.webhook import WebhookSink

        sinks.append(WebhookSink(config.webhook.url, messages=messages, **_arguments(config.webhook)))
    return sinks


def _arguments(server: ServerSection) -> dict[str, Any]:
    return {key: value for key, value in server.given.items() if key not in ("url", "query")}
