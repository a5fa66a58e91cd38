"""The page: what happened, when, how bad, on which hosts, and what was expected instead."""

from __future__ import annotations

import base64
import hashlib
import inspect
import json
import math
import os
from collections.abc import Hashable
from importlib import resources
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from evostream.models.protocol import template
from evostream.report.cluster_section import cluster_section
from evostream.report.clusters import clusterer_of, feature_name
from evostream.report.history import History, compressed, usual_step
from evostream.report.incidents import KeyedIncident, shared_events
from evostream.report.log import MOST_INCIDENTS, RunLog, require_log
from evostream.report.times import TimeAxis
from evostream.rounding import band_text, key_text, value_text

SCRIPTS = "charts.js", "incidents.js", "clusters.js", "main.js"
LISTED_KEYS = 200
# An alarm mentions verdicts if they multiplied or divided its remoteness by more than this.
NOTABLE_FACTOR = 1.5


def write_report(
    model: Any, path: str | os.PathLike[str], log: RunLog | None = None, title: str | None = None
) -> None:
    """Write one page that holds all its data and scripts, and fetches nothing.

    Parameters
    ----------
    model
        A clusterer, a detector, a monitor, or a `PerKey` of those.
    path
        Where to write it.
    log
        The model's run, which adds the charts of its readings. Those are raw values.
    title
        The page's heading.

    Examples
    --------
    >>> import tempfile
    >>> from evostream import Monitor
    >>> path = Path(tempfile.mkdtemp(), "page.html")
    >>> write_report(Monitor(), path, title="Pump 7")
    >>> "<h1>Pump 7</h1>" in path.read_text("utf-8")
    True

    """
    _require_extra()
    clusterer_of(template(model))
    log = RunLog() if log is None else require_log(log)
    log.open(model, None)
    _write(log, Path(path), title, None)


class ReportSink(RunLog):
    """A `RunLog` that writes the report when its run ends. This is what `--report` makes.

    Its history is saved with each checkpoint, so after a restart the page still shows the earlier rows.

    Parameters
    ----------
    path, title
        As for `write_report`.
    key
        The one key of a fleet to show. By default all are shown.
    """

    name = "report"

    def __init__(
        self, path: str | os.PathLike[str], title: str | None = None, *, key: Hashable = None
    ) -> None:
        _require_extra()
        super().__init__()
        self.path, self.title, self.key = Path(path), title, key

    def close(self, has_ended: bool) -> None:
        _write(self, self.path, self.title, self.key)


def _require_extra() -> None:
    if not (find_spec("jinja2") and find_spec("plotly")):
        raise ImportError(
            'Reports need Jinja2 and Plotly. In the checkout of evostream, run: pip install ".[plot]"'
        )


def _write(log: RunLog, path: Path, title: str | None, key: Hashable) -> None:
    import jinja2

    model = log.model if key is None else log.model[key]
    is_fleet, is_monitor = hasattr(model, "by"), "incident" in model.answers
    found = [one for one in log.listed() if key is None or one.key == key]
    history, readings, digits = log.packed(key)
    keys = list(dict.fromkeys([*history.keys, *(one.key for one in found)]))
    span = log.span(found, key)
    shown, step = found[:MOST_INCIDENTS], usual_step(history.table)
    events = shared_events(shown, step, span[1]) if is_monitor and span else [[one] for one in shown]
    ranks = {id(one): rank for rank, one in enumerate(shown)}
    events.sort(key=lambda event: ranks[id(event[0])])
    places = {own: at for at, own in enumerate(keys)}
    # A monitor's one operating mode says nothing that its charts do not.
    has_clusters = not is_fleet and (not is_monitor or len(model.clusterer.clusters) > 1)
    clusters = None if not has_clusters else cluster_section(model.clusterer, *log.recent(key))
    data = {
        "axis": log.axis.kind,
        "span": span,
        "step": step,
        "isFleet": is_fleet,
        "isMonitor": is_monitor,
        "hasScores": "score" in model.answers,
        "keys": list(map(key_text, keys)),
        "metrics": _metrics(history, digits, log.axis, () if is_fleet else model.clusterer.skewed),
        "metricsOfKeys": [[history.metrics[m] for m in history.metrics_of(own)] for own in history.keys],
        "parts": history.parts,
        "events": [_event(event, log.axis, places, span, is_monitor) for event in events],
        "clusters": clusters and clusters.pop("chart"),
    }

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evostream.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    folder = resources.files("evostream.report") / "templates"
    script = "\n".join((folder / name).read_text("utf-8") for name in SCRIPTS)
    plotly = (resources.files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    page = environment.get_template("page.html").render(
        data,
        title=title or "evostream report",
        model=model,
        log=log if key is None else None,
        period=span and " to ".join(map(log.axis.moment, span)) + " UTC" * log.axis.is_utc,
        found=found,
        n_open=sum(one.end is None for one in found),
        n_metrics=len({metric.feature for metric in log.history.metrics}),
        settings=_settings(model),
        clusters=clusters,
        members=[(key_text(own), model[own]) for own in islice(model, LISTED_KEYS)]
        if is_fleet and not is_monitor
        else [],
        # Users' text reaches the scripts only in this form, in which nothing can end an element.
        payloads={
            "data": compressed(json.dumps(data, allow_nan=False).encode(), 6),
            "readings": readings,
            "plotly": compressed(plotly.encode(), 6),
        },
        script=script,
        hashes=[
            base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (script, plotly)
        ],
    )
    # A file name that is not valid Unicode may be the title.
    path.write_bytes(page.encode("utf-8", errors="replace"))


def _metrics(history: History, digits: list[int], axis: TimeAxis, skewed: Any) -> list[dict[str, Any]]:
    return [
        {
            "feature": feature_name(metric.feature),
            "unit": axis.rate_unit * metric.is_rate,
            "digits": own,
            "isSkewed": metric.feature in skewed,
        }
        for metric, own in zip(history.metrics, digits, strict=True)
    ]


def _event(
    event: list[KeyedIncident], axis: TimeAxis, keys: dict[Hashable, int], span: Any, is_monitor: bool
) -> dict[str, Any]:
    """It lasts from its first incident's start to its last one's end."""
    ends = [one.end for one in event]
    members = [_incident(one, axis, span[1], is_monitor) | {"key": keys[one.key]} for one in event]
    whole = _period(min(one.start for one in event), None if None in ends else max(ends), axis, span[1])
    return whole | {"peak": max(one.peak for one in event), "members": members}


def _period(start: float, end: float | None, axis: TimeAxis, now: float) -> dict[str, Any]:
    return {
        "start": start,
        "end": end,
        "began": axis.moment(start),
        "ended": "still open" if end is None else axis.moment(end),
        "lasted": axis.duration((now if end is None else end) - start) + " so far" * (end is None),
    }


def _incident(one: KeyedIncident, axis: TimeAxis, now: float, is_monitor: bool) -> dict[str, Any]:
    incident = one.incident
    reasons = [
        {
            "feature": feature_name(reason.feature),
            "unit": axis.rate_unit * (reason.feature in incident.rates),
            "share": reason.share,
            "seen": value_text(reason.value, reason.band),
            "expected": band_text(reason.band),
            "usual": None if is_monitor or math.isnan(reason.low) else [reason.low, reason.high],
        }
        for reason in one.reasons
    ]
    facts = {"id": incident.id, "kind": one.kind, "peak": one.peak, "reasons": reasons, "place": one.place}
    if is_monitor:
        state = "open" if one.end is None else "accepted" if incident.accepted else "closed"
        facts |= {
            "state": state,
            "opened": axis.moment(incident.opened),
            "real": incident.real,
        }
    elif not 1 / NOTABLE_FACTOR < one.verdict_factor < NOTABLE_FACTOR:
        facts["verdicts"] = "raised the score" if one.verdict_factor > 1 else "lowered the score"
    return facts | _period(one.start, one.end, axis, now)


def _settings(model: Any) -> dict[str, Any]:
    """River keeps each argument under its own name."""
    settings: dict[str, Any] = {}
    for name in inspect.signature(model.__init__).parameters:
        value = getattr(model, name, None)
        settings |= _settings(value) if hasattr(value, "answers") else {name: value}
    return settings
