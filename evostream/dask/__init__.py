"""Many cores and machines: a table by its partitions, a fleet by its keys. It needs the extra `dask`."""

try:
    import dask.array
    import dask.dataframe  # noqa: F401
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError(
        'evostream.dask needs Dask and pandas. In the checkout of evostream, run: pip install ".[dask]"'
    ) from error

from evostream.dask.fleets import spread
from evostream.dask.partitions import FAN_IN as FAN_IN
from evostream.dask.partitions import apply, learn, merge_tree

__all__ = ["apply", "learn", "merge_tree", "spread"]
