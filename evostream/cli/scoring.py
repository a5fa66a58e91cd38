"""The answers of `run` and `replay`: each row's cluster, score and alarm."""

from __future__ import annotations

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import evostream
from evostream.cli.fleets import Keys, for_each_key, is_fleet, key_facts, template_of, with_same_keys
from evostream.cli.models import Answerer, Batch, batch_of, blaming_config, blaming_settings, require_same
from evostream.io.config import Config
from evostream.io.errors import UsageError
from evostream.io.samples import Samples
from evostream.io.stamps import STAMP
from evostream.io.writing import Added
from evostream.runlog.findings import main_reasons

if TYPE_CHECKING:
    from evostream import MultivariateGaussianAnomaly
    from evostream.cli.report import Page


def new_detector(config: Config) -> Any:
    """A detector or, for data with keys, a fleet of them."""
    if isinstance(config.clusterer.half_life, timedelta) and config.data.time is None:
        raise UsageError("A half-life with a unit needs a time column. Name one with --time.")
    with blaming_config(config):
        clusterer = evostream.EvolvingGaussianClusterer(
            categorical=config.data.categorical, **config.clusterer.given
        )
        detector = evostream.MultivariateGaussianAnomaly(clusterer=clusterer, **config.detector.given)
        return for_each_key(detector, config.data)


def resumed_detector(saved: Any, path: Path, config: Config, learns: bool) -> Any:
    """What goes on from a saved model. Settings may repeat its own, but not change them."""
    model = template_of(saved)
    if isinstance(model, evostream.Monitor):
        raise UsageError(
            f"{path} holds a monitor. Go on with it by `evostream watch`, or start a new model file."
        )
    saved = with_same_keys(saved, path, config.data)
    require_same(model.clusterer, config.clusterer.given, path)
    if model is model.clusterer:
        if is_fleet(saved):
            raise UsageError(
                f"{path} holds a clusterer for each key, which gives no scores. Use a fleet of detectors."
            )
        with blaming_config(config):
            return evostream.MultivariateGaussianAnomaly(model, **config.detector.given)
    if learns and not model.learn:
        raise UsageError(
            f"{path} holds a detector with learn=False. Add --freeze, or save and give its clusterer instead."
        )
    require_same(model, config.detector.given, path)
    return saved


def detector_batch(samples: Samples, detector: MultivariateGaussianAnomaly, learns: bool = True) -> Batch:
    batch = batch_of(
        samples, detector.clusterer.categorical, absent_is_zero=detector.clusterer.absent == "zero"
    )
    is_dated = batch.stamps is not None and batch.stamps.dtype == STAMP
    if isinstance(detector.clusterer.half_life, timedelta) and learns and not is_dated:
        raise UsageError(
            "A half-life with a unit needs dates in the column that --time names. For times that are "
            "numbers, give --half-life as a number in their unit, or their form with --time-format."
        )
    return batch


class Scorer(Answerer):
    """Gives samples to a detector or a fleet of them, and its answers to the page of a report.

    With `saves_clusterer`, a saved clusterer stays a clusterer, for the program that made it.
    """

    def __init__(
        self,
        detector: Any,
        page: Page | None = None,
        *,
        learns: bool = True,
        explains: bool = False,
        saves_clusterer: bool = False,
    ) -> None:
        self.use(detector, learns)
        self.explains = explains
        self.blank = {"cluster": np.empty(0, np.int64), "score": np.empty(0), "anomaly": np.empty(0, bool)}
        if explains:
            self.blank["reasons"] = np.empty(0, object)
        self._page = page
        self._saves_clusterer = saves_clusterer

    def use(self, detector: Any, learns: bool) -> None:
        """Answer with this detector, or fleet of them, from now on."""
        self.detector = self._answering = detector
        self._learns = learns
        self._keys = Keys(detector)
        if not (learns or is_fleet(detector)):
            self._answering = detector.clone({"learn": False}, include_attributes=True)

    @property
    def model(self) -> Any:
        return self.detector.clusterer if self._saves_clusterer else self.detector

    def facts(self, alarms: int) -> dict[str, str]:
        if is_fleet(self.detector):
            return key_facts(self.detector) | {"alarms": f"{alarms:,}"}
        return {"clusters": f"{len(self.detector.clusterer.clusters):,}", "alarms": f"{alarms:,}"}

    def answer(self, samples: Samples) -> Added:
        if not samples.usable.any():
            return self.blank
        batch = detector_batch(samples, template_of(self.detector), self._learns)
        more = self._keys.argument(samples) | ({"learn": self._learns} if is_fleet(self.detector) else {})
        with blaming_settings(self.n_samples):
            if self.explains or self._page:
                result, reasons = self._answering.explain_many(
                    batch.columns, w=batch[1], t=batch.stamps, **more
                )
            else:
                result = self._answering.process_many(batch.columns, w=batch[1], t=batch.stamps, **more)
        if self._page:
            self._page.note(self.detector, samples, batch, (result, reasons), more.get("keys"))
        answers = result._asdict()
        if self.explains:
            answers["reasons"] = np.full(len(result.score), None)
            for row, shares in reasons.items():
                answers["reasons"][row] = ", ".join(
                    f"{name} {share:.0%}" for name, share in main_reasons(shares)
                )
        return answers
