"""Stream clustering and anomaly detection with evolving Gaussians."""

from evostream.engine.identity import Event
from evostream.estimators.clusterer import EvolvingGaussianClusterer
from evostream.estimators.detector import MultivariateGaussianAnomaly
from evostream.estimators.loading import load
from evostream.estimators.model_file import ModelFileError
from evostream.estimators.summary import Cluster
from evostream.estimators.tables import Columns
from evostream.gaussian.matrix import overlap_matrix
from evostream.gaussian.merge_pass import merge_overlapping
from evostream.gaussian.moments import merge_moments

__all__ = [
    "Cluster",
    "Columns",
    "Event",
    "EvolvingGaussianClusterer",
    "ModelFileError",
    "MultivariateGaussianAnomaly",
    "load",
    "merge_moments",
    "merge_overlapping",
    "overlap_matrix",
]
