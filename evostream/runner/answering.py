"""From a source's samples to a model's answers, by the one protocol that every model has."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from datetime import timedelta
from typing import Any

import numpy as np

import evostream
from evostream.io.base import Messages, Samples
from evostream.io.errors import UsageError, listed, suggestion
from evostream.io.parsing.columns import tidy_name
from evostream.io.sink import Answers, IncidentEvent
from evostream.models.protocol import BLANK, Batch
from evostream.rounding import main_reasons
from evostream.runner.maintenance import Maintenance
from evostream.runner.models import key_columns, settings_of

BAND_PARTS = ("low", "usual", "high")


def zone_of(samples: Samples) -> str:
    """What follows a date. Those that came with a zone have been turned to UTC."""
    return "Z" if samples.has_zones else ""


class Batcher:
    """Gives samples as a model knows them."""

    def __init__(self, model: Any) -> None:
        self._categorical = tuple(model.categorical or ())
        self._is_absent_zero = settings_of(model).get("absent") == "zero"
        # A source's keys are texts, and a fleet that was made in Python may have numbers.
        keys = model if key_columns(model) else ()
        self._spellings = {text: key for key in keys if (text := _as_text(key)) != key}

    def batch(self, samples: Samples, rows: np.ndarray) -> Batch:
        values = samples.values[rows]
        if self._is_absent_zero:
            values[np.isnan(values)] = 0.0
        if self._categorical and samples.categories is not None:
            values = np.hstack([values.astype(object), samples.categories[rows]])
        table = evostream.Columns((*samples.features, *self._categorical), values)
        stamps, weights, keys = (
            None if part is None else part[rows] for part in (samples.stamps, samples.weights, samples.keys)
        )
        if keys is not None:
            keys = [self._spellings.get(key, key) for key in keys] if self._spellings else keys.tolist()
        return Batch(table, stamps, weights, keys)


class Answerer:
    """`explains` and `bands` add columns, and `details` asks for reasons and bands in each result.
    Without `modes`, a monitor works out no `cluster`.

    `stated` are the settings that this run's options gave, as against those that came with the model.
    `declared` are all the features that the source will ever have, if that is known.
    """

    def __init__(
        self,
        model: Any,
        messages: Messages,
        *,
        learns: bool = True,
        explains: bool = False,
        bands: bool = False,
        details: bool = False,
        modes: bool = True,
        maintenance: Maintenance | None = None,
        stated: Collection[str] = (),
        declared: Collection[Hashable] | None = None,
    ) -> None:
        self.model = model
        self.learns = learns
        self._messages = messages
        self._stated = stated
        # The metrics that a setting names, until a first batch has shown whether there are any such.
        self._named = {name: own for name, own in settings_of(model).items() if isinstance(own, Mapping)}
        self._batcher = Batcher(model)
        self._has_bands = bands and "incident" in model.answers
        self._explains = explains
        self._maintenance = maintenance
        self._needs_dates = isinstance(settings_of(model).get("half_life"), timedelta)
        wanted = {"reasons": explains or details, "expected": self._has_bands or details}
        unasked = "cluster" if "incident" in model.answers and not modes else None
        answers = [name for name in model.answers if name != unasked]
        self._want = (*answers, *filter(wanted.get, wanted))
        self._declared = declared if "incident" in model.answers else None

    def answer(self, samples: Samples, share_read: float | None = None) -> Answers:
        """Answer each usable row, and then learn it."""
        batch = result = None
        columns = {name: np.empty(0, BLANK[name].dtype) for name in self.model.answers}
        changes = self._drop_undeclared()
        if samples.usable.any():
            self._check_names(samples)
            batch = self._muted(self._batcher.batch(samples, samples.usable))
            result = self._process(batch, self.learns and not samples.is_provisional, self._want)
            columns, changes = dict(result.columns), [*changes, *result.changes]
        if self._explains:
            columns["reasons"] = _reasons(result, int(samples.usable.sum()))
        if self._has_bands:
            columns |= self._bands(samples, result)
        zone = zone_of(samples)
        events = [IncidentEvent(one.event, getattr(one, "key", None), one.incident, zone) for one in changes]
        return Answers(samples, batch, result, columns, events, samples.is_history, share_read)

    def learn(self, samples: Samples) -> None:
        """With no work for answers."""
        if samples.usable.any() and not samples.is_provisional:
            self._process(self._batcher.batch(samples, samples.usable), True, ())

    def _drop_undeclared(self) -> list[Any]:
        """A query that has been taken out of the command is not a metric that has gone missing."""
        declared, self._declared = self._declared, None
        if declared is None or not (
            removed := [name for name in self.model.features if name not in declared]
        ):
            return []
        self._messages.tell(f"No longer watching {listed(removed)}.")
        return list(self.model.drop(*removed))

    def _check_names(self, samples: Samples) -> None:
        """Metrics are named as columns are, in any letter case. A slip would leave the real one paging."""
        named, self._named = self._named, {}
        for setting, values in named.items():
            known = [
                *self.model.features,
                *samples.features,
                *samples.pending,
                *(self.model.categorical or ()),
            ]
            spellings = {tidy_name(str(name)).casefold(): name for name in known}
            spelled = {
                name if name in known else spellings.get(tidy_name(str(name)).casefold(), name): value
                for name, value in values.items()
            }
            setattr(self.model, setting, spelled)
            for name in (name for name in spelled if name not in known):
                hint = suggestion(str(name), dict.fromkeys(map(str, known)))
                doubt = f"{setting} is set for {name!r}, which is no metric of these rows. {hint}"
                if setting in self._stated and samples.rows.table.format != "jsonl":  # where it may yet come
                    raise UsageError(doubt)
                self._messages.warn(doubt)

    def _muted(self, batch: Batch) -> Batch:
        if self._maintenance is None:
            return batch
        self._maintenance.refresh()
        muted = self._maintenance.covers(batch.keys, batch.t)
        return batch._replace(muted=muted if muted.any() else None, is_muted=self._maintenance.is_covered)

    def _process(self, batch: Batch, learn: bool, want: tuple[str, ...]) -> Any:
        if self._needs_dates and learn and (batch.t is None or batch.t.dtype.kind != "M"):
            raise UsageError(
                "A half-life with a unit needs dates in the column that --time names. For times that are "
                "numbers, give --half-life as a number in their unit, or their form with --time-format."
            )
        try:
            return self.model.process(batch, learn, want)
        except ValueError as error:  # the source has screened the rows, so the settings are at fault
            is_about_time = self.model.n_samples and "stamp" in str(error)
            cure = " A saved model needs the --time of the run that made it." if is_about_time else ""
            raise UsageError(f"The model cannot take these rows: {error}{cure}") from None

    def _bands(self, samples: Samples, result: Any) -> dict[str, np.ndarray]:
        """A table's columns are fixed at its first row, so those that may become features get bands too."""
        places = {} if result is None else {name: at for at, name in enumerate(self.model.features)}
        unknown = np.full(samples.usable.sum(), np.nan)
        return {
            f"{name}_{part}": getattr(result.expected, part)[:, places[name]] if name in places else unknown
            for name in (*samples.features, *samples.pending)
            for part in BAND_PARTS
        }


def _reasons(result: Any, count: int) -> np.ndarray:
    texts = np.full(count, None)
    for row, shares in result.reasons.items() if result else ():
        texts[row] = ", ".join(f"{feature} {shares[feature]:.0%}" for feature in main_reasons(shares))
    return texts


def _as_text(key: Hashable) -> str | tuple[str, ...]:
    return tuple(map(str, key)) if isinstance(key, tuple) else str(key)
