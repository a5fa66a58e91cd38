"""From a file to the kind of model that it holds."""

from __future__ import annotations

from typing import Any

from evostream import store
from evostream.models.clusterer import EvolvingGaussianClusterer
from evostream.models.detector import MultivariateGaussianAnomaly
from evostream.models.monitor import Monitor
from evostream.models.per_key import PerKey

KINDS: dict[str, Any] = {
    "clusterer": EvolvingGaussianClusterer,
    "detector": MultivariateGaussianAnomaly,
    "monitor": Monitor,
}


def load(path: store.Pathlike) -> Any:
    """Open a model that `save` wrote, in this release or any earlier one.

    Within one release it goes on exactly as the original would have. A model with device="gpu" opens
    with device="auto" where there is no GPU. A file that is damaged, foreign or from a newer release
    raises `ModelFileError`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> model = EvolvingGaussianClusterer()
    >>> model.learn_one({"celsius": 20.5})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(pathlib.Path(folder, "pump.evo"))
    ...     load(pathlib.Path(folder, "pump.evo")).centers
    {0: {'celsius': 20.5}}

    """
    saved = store.read(path)
    with store.reporting_damage(path):
        return model_of(saved) if isinstance(saved, store.Record) else PerKey._from_saved(saved, model_of)


def model_of(record: store.Record) -> Any:
    if record.version == 1:
        record = record.with_header(kind="clusterer" if record.header["detector"] is None else "detector")
    return KINDS[record.header["kind"]]._from_record(record)
