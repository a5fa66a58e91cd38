"""Pictures of a model and of its scores. They need the extra `plot`.

Each function draws on the Matplotlib axes `ax` and returns them. Only without `ax` is pyplot used.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'evostream.plot needs Matplotlib. In the checkout of evostream, run: pip install ".[plot]"'
    ) from error

from evostream.plot.ellipses import clusters
from evostream.plot.lifelines import history
from evostream.plot.timeline import scores

__all__ = ["clusters", "history", "scores"]
