"""Opening a saved model."""

from __future__ import annotations

import os

from evostream.estimators import model_file
from evostream.estimators.clusterer import EvolvingGaussianClusterer
from evostream.estimators.detector import MultivariateGaussianAnomaly
from evostream.gaussian.device import missing_for_gpu


def load(path: str | os.PathLike[str]) -> EvolvingGaussianClusterer | MultivariateGaussianAnomaly:
    """The clusterer or detector that `save` wrote. It goes on exactly as the original would have.

    Raises `ModelFileError` for a file that is damaged, foreign or from a newer release. A model with
    device="gpu" opens with device="auto" where there is no GPU.
    """
    with model_file.opened(path) as (header, archive):
        arguments = model_file.arguments_in(header, "clusterer")
        if arguments["device"] == "gpu" and missing_for_gpu():
            arguments["device"] = "auto"
        clusterer = EvolvingGaussianClusterer(**arguments)
        model_file.restore(clusterer._learner, header, archive)
        if header["detector"] is None:
            return clusterer
        return MultivariateGaussianAnomaly(clusterer, **model_file.arguments_in(header, "detector"))
