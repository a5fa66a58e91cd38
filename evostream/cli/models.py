"""Making, opening and feeding the models.

The estimators are looked up in `evostream` when they are used, so a mistake in a command is reported
without the second that they take to import.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import evostream
from evostream.files.config import Config, setting_text
from evostream.files.errors import InputError, UsageError
from evostream.files.samples import Samples
from evostream.files.stamps import STAMP

if TYPE_CHECKING:
    from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly, Processed
    from evostream.report import RunLog

    Model = EvolvingGaussianClusterer | MultivariateGaussianAnomaly

# A report explains an alarm by the model as it is up to this many rows later, before it has drifted far.
LOGGED_ROWS = 1000


def open_model(path: Path) -> Model:
    try:
        return evostream.load(path)
    except evostream.ModelFileError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a saved model.") from None


def save_model(model: Model, path: Path) -> None:
    try:
        model.save(path)
    except evostream.ModelFileError as error:  # something else is at that path
        raise InputError(str(error)) from None


def new_detector(config: Config) -> MultivariateGaussianAnomaly:
    if isinstance(config.clusterer.half_life, timedelta) and config.data.time is None:
        raise UsageError("A half-life with a unit needs a time column. Name one with --time.")
    try:
        clusterer = evostream.EvolvingGaussianClusterer(**config.clusterer.given)
        return evostream.MultivariateGaussianAnomaly(clusterer=clusterer, **config.detector.given)
    except (TypeError, ValueError, ImportError, RuntimeError) as error:
        raise UsageError(f"{config.path}: {error}" if config.path else str(error)) from None


def resumed_detector(model: Model, path: Path, config: Config) -> MultivariateGaussianAnomaly:
    """The detector that goes on from a saved model. Settings may repeat its own, but not change them."""
    clusterer = model.clusterer
    _require_same(clusterer, config.clusterer.given, path)
    if isinstance(model, evostream.MultivariateGaussianAnomaly):
        if not model.learn:
            raise UsageError(
                f"{path} holds a detector with learn=False. Save and give its clusterer instead."
            )
        _require_same(model, config.detector.given, path)
        return model
    try:
        return evostream.MultivariateGaussianAnomaly(clusterer=clusterer, **config.detector.given)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None


def frozen(detector: MultivariateGaussianAnomaly) -> MultivariateGaussianAnomaly:
    """A copy that answers and does not learn."""
    return detector.clone({"learn": False}, include_attributes=True)


def _require_same(model: Model, settings: dict[str, object], path: Path) -> None:
    for name, wanted in settings.items():
        if (saved := getattr(model, name)) != wanted:
            raise UsageError(
                f"{path} was made with {name} {setting_text(saved)}, not {setting_text(wanted)}. "
                "Leave the setting out, or start a new model file."
            )


class Batch(NamedTuple):
    """The usable rows of some samples, as the arguments of `learn_many` and `process_many`."""

    columns: Columns
    weights: np.ndarray | None
    stamps: np.ndarray | None


def batch_of(samples: Samples, detector: MultivariateGaussianAnomaly) -> Batch:
    usable = samples.usable
    values = samples.values[usable]
    if detector.clusterer.absent == "zero":
        values[np.isnan(values)] = 0.0
    weights, stamps = (None if part is None else part[usable] for part in (samples.weights, samples.stamps))
    if isinstance(detector.clusterer.half_life, timedelta) and (stamps is None or stamps.dtype != STAMP):
        raise UsageError(
            "A half-life with a unit needs dates in the column that --time names. For times that are "
            "numbers, give --half-life as a number in their unit, or their form with --time-format."
        )
    return Batch(evostream.Columns(samples.features, values), weights, stamps)


@contextmanager
def blaming_settings(model: Model) -> Iterator[None]:
    """Around giving a model rows that have been screened, where only the settings can be at fault."""
    try:
        yield
    except ValueError as error:
        cure = " A saved model needs the --time of the run that made it." if model.clusterer.n_samples else ""
        raise UsageError(f"The model cannot take these rows: {error}{cure}") from None


class Answerer:
    """Gives samples to a detector, and its answers to the log of a report."""

    def __init__(
        self, detector: MultivariateGaussianAnomaly, log: RunLog | None, has_one_input: bool
    ) -> None:
        self._detector = detector
        self._log = log
        self._has_one_input = has_one_input
        self._rows = 0

    def __call__(self, samples: Samples) -> Processed:
        if self._log is None or len(samples) <= LOGGED_ROWS:
            return self._answer(samples)
        starts = range(0, len(samples), LOGGED_ROWS)
        parts = [self._answer(samples[start : start + LOGGED_ROWS]) for start in starts]
        return evostream.Processed(*map(np.concatenate, zip(*parts, strict=True)))

    def _answer(self, samples: Samples) -> Processed:
        first, self._rows = self._rows + 1, self._rows + len(samples)
        if not samples.usable.any():
            return evostream.Processed(np.empty(0, np.int64), np.empty(0), np.empty(0, bool))
        batch = batch_of(samples, self._detector)
        with blaming_settings(self._detector):
            result = self._detector.process_many(*batch)
        if self._log is not None:
            # Line numbers start again in each file, so several files' rows are counted instead.
            rows = np.asarray(samples.rows.lines if self._has_one_input else range(first, self._rows + 1))
            self._log.add(self._detector, batch.columns, rows[samples.usable], result)
        return result
