"""`evostream run`, `watch` and `replay`, each of which calls `evostream.run` and shows what came of it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from typer import Exit

import evostream
from evostream.cli.console import (
    discard,
    messages,
    print_facts,
    print_json,
    results,
    showing_messages,
    unless_hung_up,
    warn,
)
from evostream.cli.display import IncidentPrinter, ProgressBar
from evostream.io.config import load_config
from evostream.io.errors import InputError, UsageError, listed
from evostream.io.fields import split_names
from evostream.io.sink import Sink
from evostream.models.protocol import members
from evostream.runner.evaluation import RECENT_SAMPLES
from evostream.runner.messages import silenced
from evostream.runner.models import key_columns, kind_of, samples_of
from evostream.runner.signals import StopSignals
from evostream.runner.summary import Summary

# As a shell reports a process that a signal ended.
SIGNAL_STATUS = 128
NAME_LISTS = ("features", "ignore", "names", "by", "categorical")
QUALITY_TITLES = {
    "ari": "ARI",
    "recent_ari": f"ARI, last {RECENT_SAMPLES:,}",
    "roc_auc": "ROC AUC",
    "recall": "alarm recall",
    "precision": "alarm precision",
}


def run(flags: dict[str, Any]) -> None:
    _run("detector", flags, [], prints=flags["output"] == "-")


def watch(flags: dict[str, Any]) -> None:
    if flags["output"] == "-":
        raise UsageError("Standard output is for the incidents. Give --output the name of a file.")
    printer = IncidentPrinter(flags["as_json"], is_saved=flags["model"] is not None and not flags["freeze"])
    _run("monitor", flags, [printer], prints=True)


def _run(kind: str, flags: dict[str, Any], sinks: list[Sink], prints: bool) -> None:
    """`flags` are a command's options. All but a few have the names of `evostream.run`'s keywords."""
    keywords = {name: value for name, value in flags.items() if name not in ("run", "watch", "as_json")}
    keywords |= {name: split_names(flags[name]) for name in NAME_LISTS}
    source, checkpoint = keywords.pop("sources") or None, keywords.pop("model")
    is_parallel = flags["workers"] is not None or flags["scheduler"] is not None
    sinks = sinks + _bar(not (flags["quiet"] or is_parallel or (prints and results.is_terminal)))
    with _stopping():
        summary = evostream.run(kind, source, checkpoint=checkpoint, sinks=sinks, **keywords)
        if flags["quiet"]:
            return
        facts = _input_facts(summary) | _model_facts(summary) | _speed(summary)
        if checkpoint is not None and checkpoint.exists():
            facts["model"] = f"{checkpoint}, with {samples_of(summary.model):,} samples"
        if flags["report"] is not None:
            facts["report"] = str(flags["report"])
        with unless_hung_up():
            print_facts(messages, facts)


def replay(config: Path, as_json: bool, strict: bool, report: Path | None) -> None:
    settings = load_config(config)
    keywords: dict[str, Any] = {"config": config, "strict": strict, "evaluate": True}
    with _stopping() as signals:
        title = config.name if report else None
        summary = evostream.run("detector", report=report, title=title, sinks=_bar(True), **keywords)
        if signals.received:
            return
        if not summary.samples:
            raise InputError(f"{summary.source} has no row that the models could use.")
        # The rows of River's sets and of the generators are in no order of time.
        is_series = settings.file is not None or bool(settings.monitor.given)
        is_labelled = settings.data.anomaly_label is not None or "roc_auc" in summary.quality
        incidents = {}
        if is_series and is_labelled and settings.data.weight is None:
            try:
                with silenced():  # the same rows would give the same warnings
                    incidents = evostream.run("monitor", sinks=_bar(True), **keywords).quality
            except UsageError as error:
                warn(f"Incidents are left out. {error}")
        if not signals.received:
            _print_replay(summary, incidents, as_json)


def _print_replay(summary: Summary, incidents: dict[str, float], as_json: bool) -> None:
    clusters = sum(len(one.clusterer.clusters) for _, one in members(summary.model))
    if as_json:
        features = [*summary.features, *(summary.model.categorical or ())]
        document = {"data": summary.source, "features": features, "left_out": summary.left_out}
        counts = {"samples": summary.samples, "bad_rows": summary.bad_rows, "clusters": clusters}
        speed = {"seconds": summary.seconds, "samples_per_second": summary.samples / summary.seconds}
        print_json(document | counts | {"alarms": summary.alarms} | summary.quality | incidents | speed)
        return
    facts = {"data": summary.source, **_input_facts(summary), "clusters": f"{clusters:,}"}
    facts["alarms"] = f"{summary.alarms:,}"
    facts |= {QUALITY_TITLES[name]: f"{value:.4f}" for name, value in summary.quality.items()}
    if incidents:
        facts["incidents found"] = "{incidents_found:,} of {incidents_labelled:,}".format(**incidents)
        facts["false pages"] = f"{incidents['false_pages']:,}"
    print_facts(results, facts | _speed(summary))


@contextmanager
def _stopping() -> Iterator[StopSignals]:
    """A signal ends the command with its status once the summary is shown, and a closed pipe quietly."""
    with showing_messages(), StopSignals() as signals:
        try:
            yield signals
        except BrokenPipeError:
            discard(sys.stdout)
    if signals.received:
        raise Exit(SIGNAL_STATUS + signals.received)


def _bar(is_wanted: bool) -> list[Sink]:
    return [ProgressBar()] if is_wanted and messages.is_terminal else []


def _input_facts(summary: Summary) -> dict[str, str]:
    facts = {
        "features": listed(summary.features),
        "categorical": listed(summary.model.categorical or ()),
        "left out": listed(f"{name} ({reason})" for name, reason in summary.left_out.items()),
        "samples": f"{summary.samples:,}",
    }
    counts = {"bad rows": summary.bad_rows, "rows with no values": summary.empty_rows} | summary.counts
    facts |= {name.replace("_", " "): f"{count:,}" for name, count in counts.items() if count}
    return {name: text for name, text in facts.items() if text}


def _model_facts(summary: Summary) -> dict[str, str]:
    model = summary.model
    facts = key_facts(model) if key_columns(model) else {}
    if kind_of(model) == "monitor":
        return facts | {"incidents": f"{summary.incidents:,}", "open now": f"{len(summary.open_incidents):,}"}
    return (facts or {"clusters": f"{len(model.clusterer.clusters):,}"}) | {"alarms": f"{summary.alarms:,}"}


def key_facts(fleet: Any) -> dict[str, str]:
    facts = {"keys": f"{len(fleet):,}" + (f", and {fleet.n_retired:,} retired" if fleet.n_retired else "")}
    return facts | ({"rows turned away": f"{fleet.n_refused:,}"} if fleet.n_refused else {})


def _speed(summary: Summary) -> dict[str, str]:
    return {"samples per second": f"{summary.samples / summary.seconds:,.0f}"}
