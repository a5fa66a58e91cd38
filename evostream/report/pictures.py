"""The report's pictures, as addresses that hold them."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evostream import plot
from evostream.estimators.clusterer import EvolvingGaussianClusterer
from evostream.plot.timeline import count_along
from evostream.report.log import RunLog

# In inches. At this width the text can still be read on a phone.
WIDTH, HEIGHT, SCORES_HEIGHT = 5.4, 4.2, 2.8
# For the samples' dots, which would make a large file as vectors.
DOTS_PER_INCH = 150
# Text stays text, so the browser draws scripts that Matplotlib's font lacks. A fixed salt gives the
# same page for the same model.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "evostream"}


def draw_pictures(clusterer: EvolvingGaussianClusterer, log: RunLog | None) -> dict[str, str]:
    X, anomaly = log.recent() if log and log.rows else (None, None)
    pictures = {
        "clusters": _picture(lambda ax: plot.clusters(clusterer, X, anomaly=anomaly, ax=ax), HEIGHT),
        "history": _picture(lambda ax: plot.history(clusterer, ax=ax), HEIGHT),
    }
    if log and log.rows:
        pictures["scores"] = _picture(lambda ax: count_along(log.timeline.draw(ax, "row")), SCORES_HEIGHT)
        pictures["wide_scores"] = _picture(
            lambda ax: count_along(log.timeline.draw(ax, "row")), SCORES_HEIGHT, 2 * WIDTH
        )
    return pictures


def _picture(draw: Callable[[Axes], object], height: float, width: float = WIDTH) -> str:
    file = io.BytesIO()
    with style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = Figure((width, height), layout="constrained")
        draw(figure.subplots())
        figure.savefig(file, format="svg", dpi=DOTS_PER_INCH, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
