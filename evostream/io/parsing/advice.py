"""What a user is told about the columns: those in use, and those that look like a key or a clock."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pyarrow.compute as pc

from evostream.io.base import Messages, Samples
from evostream.io.errors import InputError, listed, quoted
from evostream.io.fields import as_option
from evostream.io.options import PLAIN_NUMBERS, SERIAL_DATES, TableOptions
from evostream.io.parsing.cells import Cells
from evostream.io.parsing.columns import NAMED_LIKE_A_TIME
from evostream.io.parsing.samples import SampleReader
from evostream.io.parsing.stamps import SERIAL_RANGE

# A measurement hardly ever goes this many rows without once falling.
RISING_ROWS, FEWEST_RISING_ROWS = 100, 20
# A clock coarser than the rows repeats itself. A feature that is constant but for a step or two is not one.
RISING_SHARE = 0.1
# A column looks like a key once its values have come this often on average, in at least this many rows.
KEY_REPEATS, FEWEST_KEY_ROWS = 10, 100
# With more values than this it is free text, and is no longer followed.
MOST_KEY_VALUES = 20_000


class Advice:
    """Follows the batches that a model is given."""

    def __init__(
        self, messages: Messages, options: TableOptions, is_series: bool, is_new_model: bool
    ) -> None:
        self.features: dict[Hashable, None] = {}  # as an ordered set
        self.reasons: dict[str, str] = {}  # why a column was last left out
        self._messages = messages
        self._options = options
        self._is_series = is_series
        self._is_new_model = is_new_model
        self._reader: SampleReader | None = None
        self._told: set[str] = set()
        self._rows = 0
        self._opening: list[np.ndarray] | None = [] if options.features is None else None
        self._key_values: dict[str, set[str] | None] = {}  # None once a column is settled

    def add(self, reader: SampleReader, samples: Samples) -> None:
        self._rows += len(samples)
        self.reasons |= reader.columns.left_out
        for feature in reader.columns.features if self.reasons else ():
            self.reasons.pop(str(feature), None)
        if samples.usable.any():
            if not self.features and self._is_series and self._is_new_model:
                self._check_serial_dates(samples)
            self._tell_of_columns(reader, samples.features)
            self._keep_opening(samples)
        if self._options.by is None:
            self._suggest_keys(reader, samples)

    def finish(self) -> None:
        """Warn of features that have only risen, if that has not been done."""
        opening, self._opening = self._opening, None
        if opening is None or len(opening) < FEWEST_RISING_ROWS:
            return
        steps = np.diff(opening, axis=0)
        is_rising = ~(steps < 0).any(axis=0) & ((steps > 0).mean(axis=0) >= RISING_SHARE)
        for name in (name for name, rises in zip(self.features, is_rising, strict=False) if rises):
            self._messages.warn(
                f"Column {quoted(str(name))} never falls in the first {len(opening)} rows, like an id or a "
                "clock, which would blur the clusters. If it is one, name it with --ignore or --time."
            )

    def _check_serial_dates(self, samples: Samples) -> None:
        if samples.stamps is None or samples.stamps.dtype != float or self._options.time_format:
            return
        stamps = np.unique(samples.stamps[samples.usable])
        if SERIAL_RANGE[0] <= stamps[0] and stamps[-1] <= SERIAL_RANGE[1]:
            message = (
                f"{samples.rows.table.name}: stamps such as {stamps[0]:.10g} look like a spreadsheet's "
                f"serial dates, which count days. If they are, give --time-format {SERIAL_DATES}. "
                f"If not, give --time-format {PLAIN_NUMBERS}."
            )
            if (np.diff(stamps) < 1).any():
                raise InputError(message)
            self._messages.warn(message)

    def _suggest_keys(self, reader: SampleReader, samples: Samples) -> None:
        for column in sorted(reader.columns.possible_keys):
            name = reader.columns.names[column]
            if (values := self._key_values.setdefault(name, set())) is None:
                continue
            values.update(filter(None, pc.unique(Cells(samples.rows).texts([column])).to_pylist()))
            is_settled = self._rows >= max(FEWEST_KEY_ROWS, KEY_REPEATS * len(values)) and len(values) > 1
            if is_settled:
                self._messages.tell(
                    f"Column {quoted(name)} repeats {len(values):,} values, whose rows share one model. "
                    f"If they name separate series, give each its own with --by {as_option([name])}."
                )
            if is_settled or len(values) > MOST_KEY_VALUES:
                self._key_values[name] = None

    def _keep_opening(self, samples: Samples) -> None:
        if self._opening is None:
            return
        width = len(self._opening[0]) if self._opening else len(samples.features)
        if samples.features[:width] == tuple(self.features)[:width]:
            rows = np.flatnonzero(samples.usable)[: RISING_ROWS - len(self._opening)]
            self._opening += list(samples.values[rows, :width])
        if len(self._opening) == RISING_ROWS:
            self.finish()

    def _tell_of_columns(self, reader: SampleReader, features: tuple[Hashable, ...]) -> None:
        tell, warn, columns = self._messages.tell, self._messages.warn, reader.columns
        if new := [feature for feature in features if feature not in self.features]:
            tell(f"{'Also using' if self.features else 'Using'} {listed(new)}.")
            self.features |= dict.fromkeys(new)
        if reader is self._reader:
            return
        self._reader = reader
        if left_out := {name: why for name, why in columns.left_out.items() if name not in self._told}:
            self._told.update(left_out)
            tell(f"Leaving out {listed(f'{name} ({why})' for name, why in left_out.items())}.")
        times = [name for name, why in left_out.items() if why == NAMED_LIKE_A_TIME]
        if self._is_series and self._options.time is None and times:
            warn(f"Without time stamps no cycle is known. To use them, give --time {as_option(times[:1])}.")
        if columns.unit_advice:
            warn(columns.unit_advice)
        if columns.absent:
            warn(f"The model has features that {reader.table.name} has not shown: {listed(columns.absent)}.")
