"""The report's tables, and the page that holds them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from evostream.estimators.clusterer import EvolvingGaussianClusterer
from evostream.estimators.clusters import Cluster
from evostream.estimators.detector import clusterer_of
from evostream.plot.common import Model, colour_of
from evostream.plot.views import overall_moments, variances_of
from evostream.report.log import RunLog
from evostream.report.pictures import draw_pictures
from evostream.rounding import rounded, spread

# A larger table cannot be taken in. `model.clusters` has the rest.
SHOWN_CLUSTERS, SHOWN_FEATURES = 50, 12


def write_report(
    model: Model, path: str | os.PathLike[str], log: RunLog | None = None, title: str | None = None
) -> None:
    """Write a page that shows a model's clusters and their history, and the run in `log` if there is one.

    The page holds its own pictures, has no scripts and fetches nothing. With a log it holds raw rows.
    """
    clusterer = clusterer_of(model)
    if log is not None and not isinstance(log, RunLog):
        raise TypeError(f"log must be a RunLog, not {type(log).__name__}. Give results to RunLog.add first.")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evostream.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(colour=colour_of, rounded=rounded, spread=spread, commas="{:,.0f}".format)
    page = environment.get_template("page.html").render(
        title=title or "evostream report",
        model=clusterer,
        log=log,
        settings=_settings(model, clusterer),
        pictures=draw_pictures(clusterer, log),
        **_cluster_table(clusterer),
    )
    # A file name that is not valid Unicode may be the title.
    Path(path).write_text(page, encoding="utf-8", errors="replace")


def _settings(model: Model, clusterer: EvolvingGaussianClusterer) -> dict[str, Any]:
    settings = clusterer._get_params() | model._get_params()
    return {name: value for name, value in settings.items() if name != "clusterer"}


def _cluster_table(clusterer: EvolvingGaussianClusterer) -> dict[str, Any]:
    found, noise = clusterer.clusters, clusterer.noise
    groups: list[tuple[int | None, Cluster]] = [*sorted(found.items(), key=lambda item: -item[1].weight)]
    total = sum(cluster.weight for cluster in found.values()) + (noise.weight if noise else 0.0)
    columns = np.arange(len(clusterer.features))
    if found and len(columns) > SHOWN_FEATURES:
        columns = np.argsort(-overall_moments(list(found.values()))[2], kind="stable")
    columns = np.sort(columns[:SHOWN_FEATURES])
    rows = [
        {
            "id": id,
            "weight": cluster.weight,
            "share": cluster.weight / total,
            "moments": zip(cluster.mean[columns], np.sqrt(variances_of(cluster)[columns]), strict=True),
        }
        for id, cluster in groups[:SHOWN_CLUSTERS] + ([(None, noise)] if noise else [])
    ]
    return {
        "n_clusters": len(found),
        "shown_clusters": min(len(found), SHOWN_CLUSTERS),
        "names": [clusterer.features[column] for column in columns],
        "rows": rows,
    }
