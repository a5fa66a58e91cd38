"""Pictures of a model and of its run. They need the extra `plot`.

Each function draws on the Matplotlib axes `ax`, or for several panels in `figure`, and returns the axes.
Only without one is pyplot used.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'evostream.plot needs Matplotlib. In the checkout of evostream, run: pip install ".[plot]"'
    ) from error

from evostream.plot.contrasts import profiles
from evostream.plot.ellipses import clusters
from evostream.plot.lanes import fleet
from evostream.plot.lifelines import history
from evostream.plot.panels import incident, overview
from evostream.plot.timeline import scores
from evostream.plot.tree import dendrogram

__all__ = ["clusters", "dendrogram", "fleet", "history", "incident", "overview", "profiles", "scores"]
