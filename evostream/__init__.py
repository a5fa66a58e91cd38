"""Stream clustering and anomaly detection with evolving Gaussians."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from evostream.adaptation.identity import Event as Event
    from evostream.estimators.clusterer import EvolvingGaussianClusterer as EvolvingGaussianClusterer
    from evostream.estimators.clusters import Cluster as Cluster
    from evostream.estimators.clusters import Hierarchy as Hierarchy
    from evostream.estimators.detector import MultivariateGaussianAnomaly as MultivariateGaussianAnomaly
    from evostream.estimators.detector import Processed as Processed
    from evostream.estimators.model_file import ModelFileError as ModelFileError
    from evostream.estimators.model_file import load as load
    from evostream.estimators.model_file import read_notes as read_notes
    from evostream.estimators.monitor import Monitor as Monitor
    from evostream.estimators.per_key import PerKey as PerKey
    from evostream.estimators.per_key import RetiredKeysWarning as RetiredKeysWarning
    from evostream.estimators.tables import Columns as Columns
    from evostream.estimators.warming import compile_kernels as compile_kernels
    from evostream.gaussian.matrix import overlap_matrix as overlap_matrix
    from evostream.gaussian.merge_pass import merge_overlapping as merge_overlapping
    from evostream.gaussian.moments import merge_moments as merge_moments

# Each name is imported when it is first used, so that `evostream --help` need not wait for Numba.
_HOMES = {
    "Cluster": "estimators.clusters",
    "Columns": "estimators.tables",
    "Event": "adaptation.identity",
    "EvolvingGaussianClusterer": "estimators.clusterer",
    "Hierarchy": "estimators.clusters",
    "ModelFileError": "estimators.model_file",
    "Monitor": "estimators.monitor",
    "MultivariateGaussianAnomaly": "estimators.detector",
    "PerKey": "estimators.per_key",
    "Processed": "estimators.detector",
    "RetiredKeysWarning": "estimators.per_key",
    "compile_kernels": "estimators.warming",
    "load": "estimators.model_file",
    "read_notes": "estimators.model_file",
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
