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

from evostream.plot.models import clusters, dendrogram, history, profiles
from evostream.plot.runs import fleet, incident, overview, scores

__all__ = ["clusters", "dendrogram", "fleet", "history", "incident", "overview", "profiles", "scores"]
