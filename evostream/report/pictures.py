"""The report's pictures, as addresses that hold them."""

from __future__ import annotations

import base64
import io
import re
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure

from evostream import EvolvingGaussianClusterer, plot
from evostream.plot import contrasts, panels
from evostream.runlog.findings import Finding
from evostream.runlog.log import RunLog
from evostream.runlog.series import Series

# In inches. At the narrow width the text can still be read on a phone.
NARROW, WIDE, SQUARE_HEIGHT, PANEL_HEIGHT, FRAME_HEIGHT = 4.8, 11.0, 4.4, 1.05, 0.5
# For the samples' dots, which would make a large file as vectors.
DOTS_PER_INCH = 150
# The timeline's other features come in pictures of this many, and a key's picture has that many.
FEATURES_A_PICTURE, KEY_FEATURES = 6, 2
TIMELINE_FEATURES = 40
# Text stays text, so the browser draws scripts that Matplotlib's font lacks. A fixed salt gives the
# same page for the same model.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "evostream", "font.size": 10.5}
# A point of a path, which Matplotlib writes to a millionth of a pixel. Users' text has no line ends.
_POINT = re.compile(rb"\n([LM] -?\d+(?:\.\d)?)\d* (-?\d+(?:\.\d)?)\d* (?=\n)")


def of_incident(log: RunLog, finding: Finding) -> str | None:
    if not (count := len(panels.charted_reasons(finding))):
        return None
    height = FRAME_HEIGHT + PANEL_HEIGHT * (count + 0.4)
    return _picture(partial(panels.draw_incident, finding, log.axis), height)


def of_run(log: RunLog, series: Series, ranked: Sequence[Finding]) -> dict[str, Any]:
    names = panels.traced_features(log, series)[:TIMELINE_FEATURES]
    chief, rest = names[: panels.OVERVIEW_FEATURES], names[panels.OVERVIEW_FEATURES :]
    groups = [rest[at : at + FEATURES_A_PICTURE] for at in range(0, len(rest), FEATURES_A_PICTURE)]
    return {
        "narrow": _run(log, series, chief, ranked),
        "wide": _run(log, series, chief, ranked, WIDE),
        "others": [_run(log, series, group, ranked, with_scores=False, with_modes=False) for group in groups],
        "n_others": len(rest),
        "n_left_out": len(log.columns) - len(names),
    }


def of_key(log: RunLog, series: Series, ranked: Sequence[Finding]) -> str:
    names = panels.traced_features(log, series)[:KEY_FEATURES]
    return _run(log, series, names, ranked, with_scores=not names)


def of_clusters(clusterer: EvolvingGaussianClusterer, log: RunLog | None) -> dict[str, str]:
    X, anomaly = log.recent() if log and log.rows else (None, None)
    pictures = {"history": _on_axes(partial(plot.history, clusterer, log=log), SQUARE_HEIGHT)}
    if clusterer.features:
        pictures["clusters"] = _on_axes(partial(plot.clusters, clusterer, X, anomaly=anomaly), SQUARE_HEIGHT)
    if clusterer.features and len(clusterer.clusters) + len(clusterer.dormant) > 1:
        height = contrasts.height_for(len(clusterer.features))
        pictures["profiles"] = _on_axes(partial(plot.profiles, clusterer), height)
    if len(clusterer.hierarchy.linkage):
        pictures["dendrogram"] = _on_axes(partial(plot.dendrogram, clusterer), SQUARE_HEIGHT)
    return pictures


def _run(
    log: RunLog,
    series: Series,
    names: Sequence[Hashable],
    ranked: Sequence[Finding],
    width: float = NARROW,
    with_scores: bool = True,
    with_modes: bool = True,
) -> str:
    draw = partial(
        panels.draw_run, log, series, names, ranked, with_scores=with_scores, with_modes=with_modes
    )
    return _picture(draw, FRAME_HEIGHT + PANEL_HEIGHT * (len(names) + with_scores + with_modes / 2), width)


def _on_axes(draw: Callable[..., object], height: float) -> str:
    return _picture(lambda figure: draw(ax=figure.subplots()), height)


def _picture(draw: Callable[[Figure], object], height: float, width: float = NARROW) -> str:
    file = io.BytesIO()
    with style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        draw(figure)
        figure.savefig(file, format="svg", dpi=DOTS_PER_INCH, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(shortened(file.getvalue())).decode()


def shortened(svg: bytes) -> bytes:
    """With its paths to a tenth of a pixel, which halves their size."""
    return _POINT.sub(rb"\1 \2", svg)
