"""Stream clustering and anomaly detection with evolving Gaussians."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from evostream.cluster.identity import Event as Event
    from evostream.gaussian.matrix import overlap_matrix as overlap_matrix
    from evostream.gaussian.merge_pass import merge_overlapping as merge_overlapping
    from evostream.gaussian.moments import merge_moments as merge_moments
    from evostream.models.clusterer import EvolvingGaussianClusterer as EvolvingGaussianClusterer
    from evostream.models.clusters import Cluster as Cluster
    from evostream.models.clusters import Hierarchy as Hierarchy
    from evostream.models.detector import MultivariateGaussianAnomaly as MultivariateGaussianAnomaly
    from evostream.models.detector import Processed as Processed
    from evostream.models.fleet import RetiredKeysWarning as RetiredKeysWarning
    from evostream.models.loading import load as load
    from evostream.models.monitor import Monitor as Monitor
    from evostream.models.per_key import PerKey as PerKey
    from evostream.models.sharing import NothingToExportError as NothingToExportError
    from evostream.models.tables import Columns as Columns
    from evostream.models.warming import compile_kernels as compile_kernels
    from evostream.runner.api import run as run
    from evostream.store import ModelFileError as ModelFileError
    from evostream.store import read_notes as read_notes

# Each name is imported when it is first used, so that `evostream --help` need not wait for Numba.
_HOMES = {
    "Cluster": "models.clusters",
    "Columns": "models.tables",
    "Event": "cluster.identity",
    "EvolvingGaussianClusterer": "models.clusterer",
    "Hierarchy": "models.clusters",
    "ModelFileError": "store",
    "Monitor": "models.monitor",
    "MultivariateGaussianAnomaly": "models.detector",
    "NothingToExportError": "models.sharing",
    "PerKey": "models.per_key",
    "Processed": "models.detector",
    "RetiredKeysWarning": "models.fleet",
    "compile_kernels": "models.warming",
    "load": "models.loading",
    "read_notes": "store",
    "run": "runner.api",
    "merge_moments": "gaussian.moments",
    "merge_overlapping": "gaussian.merge_pass",
    "overlap_matrix": "gaussian.matrix",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evostream' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"evostream.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
