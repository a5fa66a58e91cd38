"""Making, opening and feeding the models.

The estimators are looked up in `evostream` when they are used, so a mistake in a command is reported
without the second that they take to import.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import evostream
from evostream.cli.fleets import template_of
from evostream.io.config import Config, setting_text
from evostream.io.errors import InputError, UsageError
from evostream.io.samples import Samples
from evostream.io.writing import Added

if TYPE_CHECKING:
    from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly

    Model = EvolvingGaussianClusterer | MultivariateGaussianAnomaly


def open_model(path: Path) -> Any:
    try:
        return evostream.load(path)
    except evostream.ModelFileError as error:
        raise InputError(str(error)) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a saved model.") from None


def open_notes(path: Path) -> dict[str, Any]:
    """Of a model that has been opened."""
    return dict(evostream.read_notes(path) or {})


def save_model(model: Model, path: Path, notes: dict[str, Any] | None = None) -> None:
    try:
        model.save(path, notes=notes or None)
    except evostream.ModelFileError as error:  # something else is at that path
        raise InputError(str(error)) from None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Around the use of a model file that will be saved. The system lets go if the process dies."""
    from filelock import FileLock, Timeout

    target = path.resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"Another command is using {path}, and one's learning would be lost. Wait for it to end, "
            "use another model file, or only read this one with --freeze."
        ) from None
    try:
        yield
    finally:
        lock.release()


def require_same(model: object, settings: dict[str, object], path: Path) -> None:
    for name, wanted in settings.items():
        if (saved := getattr(model, name)) != wanted and setting_text(saved) != setting_text(wanted):
            raise UsageError(
                f"{path} was made with {name} {setting_text(saved)}, not {setting_text(wanted)}. "
                "Leave the setting out, or start a new model file."
            )


class Batch(NamedTuple):
    """The usable rows of some samples, as the arguments of `learn_many` and `process_many`."""

    columns: Columns
    weights: np.ndarray | None
    stamps: np.ndarray | None


def batch_of(samples: Samples, categorical: Sequence[Hashable] | None, absent_is_zero: bool = False) -> Batch:
    """`categorical` are the model's names for the samples' categories."""
    usable = samples.usable
    values = samples.values[usable]
    if absent_is_zero:
        values[np.isnan(values)] = 0.0
    if categorical:
        values = np.hstack([values.astype(object), samples.categories[usable]])
    weights, stamps = (None if part is None else part[usable] for part in (samples.weights, samples.stamps))
    return Batch(evostream.Columns((*samples.features, *(categorical or ())), values), weights, stamps)


@contextmanager
def blaming_config(config: Config) -> Iterator[None]:
    """Around making a model, which checks its own settings."""
    try:
        yield
    except (TypeError, ValueError, ImportError, RuntimeError) as error:
        raise UsageError(f"{config.path}: {error}" if config.path else str(error)) from None


@contextmanager
def blaming_settings(n_samples: int) -> Iterator[None]:
    """Around giving a model rows that have been screened, where only the settings can be at fault."""
    try:
        yield
    except ValueError as error:
        cure = " A saved model needs the --time of the run that made it." if n_samples else ""
        raise UsageError(f"The model cannot take these rows: {error}{cure}") from None


class Answerer(ABC):
    """What a command does with its samples."""

    blank: dict[str, np.ndarray]  # the answers to no rows

    @property
    @abstractmethod
    def model(self) -> Any:
        """What to save."""

    @property
    def features(self) -> tuple[Hashable, ...]:
        """The numeric ones."""
        categorical = self.categorical
        return tuple(feature for feature in self._counting.features if feature not in categorical)

    @property
    def categorical(self) -> list[Hashable]:
        settings = template_of(self.model)
        is_detector = isinstance(settings, evostream.MultivariateGaussianAnomaly)
        return list((settings.clusterer if is_detector else settings).categorical or ())

    @property
    def n_samples(self) -> int:
        return int(self._counting.n_samples)

    @property
    def _counting(self) -> Any:
        is_detector = isinstance(self.model, evostream.MultivariateGaussianAnomaly)
        return self.model.clusterer if is_detector else self.model

    @abstractmethod
    def answer(self, samples: Samples) -> Added:
        """Answer each usable row, and then learn it."""

    def announce(self) -> None:  # noqa: B027
        """Tell of what the last answers showed, now that they are written."""

    @abstractmethod
    def facts(self, alarms: int) -> dict[str, str]:
        """Its part of the summary."""
