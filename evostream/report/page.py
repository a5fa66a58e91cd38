"""The report's tables, and the page that holds them."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from evostream.estimators.clusterer import EvolvingGaussianClusterer
from evostream.estimators.summary import Cluster
from evostream.plot.common import Model, clusterer_of, colour_of
from evostream.plot.views import overall_moments, variances_of
from evostream.report.log import RunLog
from evostream.report.pictures import draw_pictures

# A larger table cannot be taken in. `model.clusters` has the rest.
SHOWN_CLUSTERS, SHOWN_FEATURES = 50, 12
# Numbers are written out between these sizes, and with an exponent beyond them.
SMALLEST_PLAIN, LARGEST_PLAIN = 1e-4, 1e15
# For a number that has no deviation to say how many of its digits matter.
DIGITS = 6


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


def rounded(value: float, deviation: float) -> str:
    """A number down to the second digit of a deviation.

    >>> rounded(101_234.567, 2.5), rounded(101_234.567, 3000), rounded(1.234e-9, 1e-10)
    ('101,234.6', '101,235', '1.23e-09')
    """
    size = max(abs(value), deviation if deviation > 0 else 0.0)
    if not deviation > size * np.finfo(float).eps * 100:
        return f"{value:,.0f}" if 10**DIGITS <= size < LARGEST_PLAIN else f"{value:,.{DIGITS}g}"
    last = math.floor(math.log10(deviation)) - 1
    if SMALLEST_PLAIN <= size < LARGEST_PLAIN:
        return f"{value:z,.{max(-last, 0)}f}"
    return f"{value:.{max(math.floor(math.log10(abs(value) or size)) - last, 0)}e}"


def spread(mean: float, deviation: float) -> str:
    """Mean ± deviation, or a dash for a feature that was never seen."""
    return "–" if math.isnan(mean) else f"{rounded(mean, deviation)} ± {rounded(deviation, deviation)}"
