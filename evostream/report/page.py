"""The page: what happened, when, to which series, and why."""

from __future__ import annotations

import inspect
import os
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from evostream import Monitor, PerKey
from evostream.plot.common import Model, clusterer_of, colour_of
from evostream.report import pictures
from evostream.report.modes import describe_clusters
from evostream.runlog.findings import Finding, worst_first
from evostream.runlog.keys import Lane, extent, key_text, logged_lanes, marks, saved_lanes
from evostream.runlog.log import CHARTED_INCIDENTS, LISTED_INCIDENTS, RunLog, require_log
from evostream.runlog.times import DATES

# A fleet's page lists this many keys, the first so many with a picture, and each with that many incidents.
LISTED_KEYS, CHARTED_KEYS, KEY_INCIDENTS = 200, 24, 3
# Small enough to mail. Very ragged readings can pass it, and the mildest incidents then lose their charts.
MOST_BYTES = 4_900_000
# Open incidents are named above the worst ones, up to this many.
OPEN_INCIDENTS = 10
# The width of a key's lane in the units of its picture, and that of the briefest incident.
LANE_WIDTH, LEAST_MARK = 1000, 6


def write_report(
    model: Model | PerKey, path: str | os.PathLike[str], log: RunLog | None = None, title: str | None = None
) -> None:
    """Write one page that holds its own pictures, has no scripts and fetches nothing.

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
    >>> path = Path(tempfile.mkdtemp(), "page.html")
    >>> write_report(Monitor(), path, title="Pump 7")
    >>> "<h1>Pump 7</h1>" in path.read_text("utf-8")
    True

    """
    is_fleet = isinstance(model, PerKey)
    template = model.model if isinstance(model, PerKey) else model
    clusterer = clusterer_of(template)
    log = log if log is not None and require_log(log).rows else None
    if log is not None and is_fleet == (None in log.series):
        raise ValueError("Only one of the model and the log has keys. Give the model that made the run.")
    if log is not None:
        lanes, axis = logged_lanes(log.series.values()), log.axis
    else:
        lanes, axis = saved_lanes(model.items() if isinstance(model, PerKey) else [(None, model)])
    ranked = worst_first([finding for lane in lanes for finding in lane.findings])[:LISTED_INCIDENTS]
    about = _about_keys if is_fleet else _about_one
    render = partial(
        _template("fleet.html" if is_fleet else "single.html").render,
        title=title or "evostream report",
        model=model,
        log=log,
        axis=axis,
        is_dated=axis.kind == DATES,
        span=extent(lanes),
        is_monitor=isinstance(template, Monitor),
        incidents=ranked,
        ranks={finding: rank for rank, finding in enumerate(ranked, 1)},
        n_incidents=sum(lane.n_findings for lane in lanes),
        still_open=[f for lane in lanes[:OPEN_INCIDENTS] for f in lane.findings if f.is_open],
        n_open=sum(lane.is_open for lane in lanes),
        settings=_settings(model, template, clusterer),
        **about(model, log, lanes, ranked),
    )
    charts = [pictures.of_incident(log, finding) if log else None for finding in ranked[:CHARTED_INCIDENTS]]
    page = _encoded(render(charts=charts, is_cut=False))
    while len(page) > MOST_BYTES and charts:
        charts.pop()
        page = _encoded(render(charts=charts, is_cut=True))
    Path(path).write_bytes(page)


def _encoded(page: str) -> bytes:
    # A file name that is not valid Unicode may be the title.
    return page.encode("utf-8", errors="replace")


def _about_one(model: Any, log: RunLog | None, lanes: list[Lane], ranked: list[Finding]) -> dict[str, Any]:
    named = {finding.cluster for finding in ranked[:CHARTED_INCIDENTS]}
    if log is not None:
        named |= set(log.series[None].drawn_clusters.ravel().tolist())
    clusters = describe_clusters(model.clusterer, named)
    return {
        "clusterer": model.clusterer,
        "clusters": clusters,
        "pictures": pictures.of_clusters(model.clusterer, log) if clusters["modes"] else {},
        "timeline": log and pictures.of_run(log, log.series[None], ranked),
        "anchors": {},
    }


def _about_keys(fleet: Any, log: RunLog | None, lanes: list[Lane], ranked: list[Finding]) -> dict[str, Any]:
    whole, keys = extent(lanes), []
    every = {} if log is None else log.series
    for place, lane in enumerate(lanes[:LISTED_KEYS]):
        is_charted = log is not None and place < CHARTED_KEYS
        keys.append(
            {
                "lane": lane,
                "bars": _bars(lane, *whole) if whole else [],
                "findings": lane.findings[:KEY_INCIDENTS],
                "clusterer": fleet[lane.key].clusterer if lane.key in fleet else None,
                "picture": log and is_charted and pictures.of_key(log, every[lane.key], ranked),
            }
        )
    anchors: dict[Hashable, str] = {lane.key: f"key-{at}" for at, lane in enumerate(lanes[:LISTED_KEYS], 1)}
    return {"keys": keys, "n_keys": len(lanes), "anchors": anchors, "lane_width": LANE_WIDTH}


def _bars(lane: Lane, first: float, last: float) -> list[tuple[str, int, int]]:
    """The class, left edge and width of each bar in a key's lane, the worst on top."""
    spans = [("rows", *(lane.span or (first, last)))]
    spans += [("lone" if is_lone else "bad", start, end) for start, end, is_lone in marks(lane, last)[::-1]]
    scale = (LANE_WIDTH - LEAST_MARK) / (last - first or 1)
    return [
        (name, round((min(a, b) - first) * scale), round(abs(b - a) * scale) + LEAST_MARK)
        for name, a, b in spans
    ]


def _settings(model: Any, template: Any, clusterer: Any) -> dict[str, Any]:
    """River keeps each argument under its own name."""
    parts = [template] if isinstance(template, Monitor) else [clusterer, template]
    names = {name: part for part in (*parts, model) for name in _arguments_of(part)}
    return {name: getattr(part, name) for name, part in names.items() if name not in ("clusterer", "model")}


def _arguments_of(model: Any) -> list[str]:
    return list(inspect.signature(model.__init__).parameters)


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evostream.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(colour=colour_of, key_text=key_text, commas="{:,.0f}".format)
    return environment.get_template(name)
