"""What a user is told about the rows as they pass: the columns in use, bad rows, and the counts."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from evostream.io.columns import NAMED_LIKE_A_TIME
from evostream.io.errors import listed, quoted
from evostream.io.fields import as_option
from evostream.io.options import TableOptions
from evostream.io.samples import SampleReader, Samples
from evostream.io.writing import Added

# A measurement hardly ever goes this many rows without once falling.
RISING_ROWS = 100
FEWEST_RISING_ROWS = 20
# A clock coarser than the rows repeats itself. A feature that is constant but for a step or two is not one.
RISING_SHARE = 0.1
# A column looks like a key once its values have come this often on average, in at least this many rows.
KEY_REPEATS, FEWEST_KEY_ROWS = 10, 100
# With more values than this it is free text, and is no longer followed.
MOST_KEY_VALUES = 20_000


@dataclass
class Tally:
    """What a summary says of the input."""

    rows: int = 0
    samples: int = 0
    bad_rows: int = 0
    alarms: int = 0
    features: dict[Hashable, None] = field(default_factory=dict)  # as an ordered set
    reasons: dict[str, str] = field(default_factory=dict)  # why a column was last left out
    categorical: list[str] = field(default_factory=list)

    @property
    def left_out(self) -> dict[str, str]:
        used = set(map(str, self.features))
        return {name: reason for name, reason in self.reasons.items() if name not in used}

    def add(self, other: Tally) -> None:
        self.rows += other.rows
        self.samples += other.samples
        self.bad_rows += other.bad_rows
        self.alarms += other.alarms
        self.features |= other.features
        self.reasons |= other.reasons

    def facts(self) -> dict[str, str]:
        counts = {"bad rows": self.bad_rows, "rows with no values": self.rows - self.samples - self.bad_rows}
        facts = {
            "features": listed(self.features),
            "categorical": listed(self.categorical),
            "left out": _with_reasons(self.left_out),
            "samples": f"{self.samples:,}",
        }
        facts |= {name: f"{count:,}" for name, count in counts.items() if count}
        return {name: text for name, text in facts.items() if text}


class Commentary:
    """Follows a run through `add`, with notes to `tell` and what may be a mistake to `warn`."""

    def __init__(
        self,
        tell: Callable[[str], None],
        warn: Callable[[str], None],
        options: TableOptions,
        wants_time: bool = False,
    ) -> None:
        self.tally = Tally(categorical=options.categorical or [])
        self.warn = warn
        self._tell = tell
        self._lacks_time = wants_time and options.time is None
        self._reader: SampleReader | None = None
        self._opening: list[np.ndarray] | None = [] if options.features is None else None
        self._opening_features: tuple[Hashable, ...] = ()
        # The values of each column that may be a key, or None once that is settled.
        self._key_values: dict[str, set[str] | None] | None = {} if options.by is None else None

    def add(self, reader: SampleReader, samples: Samples, answers: Added) -> None:
        if len(answers["score"]):
            self._tell_of_columns(reader, samples.features)
            self._keep_opening(samples)
        counts = len(samples), len(answers["score"]), len(samples.faults), int(answers["anomaly"].sum())
        self.tally.add(
            Tally(*counts, dict.fromkeys(samples.features) if counts[1] else {}, reader.columns.left_out)
        )
        self._suggest_keys(reader, samples)
        if samples.faults:
            self.warn("\n".join(samples.faults.values()))

    def finish(self) -> None:
        """Warn of features that have only risen, if that has not been done."""
        opening, self._opening = self._opening, None
        if opening is None or len(opening) < FEWEST_RISING_ROWS:
            return
        steps = np.diff(opening, axis=0)
        for column in np.flatnonzero(~(steps < 0).any(axis=0) & ((steps > 0).mean(axis=0) >= RISING_SHARE)):
            name = quoted(str(self._opening_features[column]))
            self.warn(
                f"Column {name} never falls in the first {len(opening)} rows, "
                "like an id or a clock, which would blur the clusters. "
                "If it is one, name it with --ignore or --time."
            )

    def _suggest_keys(self, reader: SampleReader, samples: Samples) -> None:
        if self._key_values is None:
            return
        for column in reader.columns.possible_keys:
            name = reader.columns.names[column]
            if (values := self._key_values.setdefault(name, set())) is None:
                continue
            values.update(filter(None, samples.rows.select([column]).unique().to_pylist()))
            if len(values) > MOST_KEY_VALUES:
                self._key_values[name] = None
            elif len(values) > 1 and self.tally.rows >= max(FEWEST_KEY_ROWS, KEY_REPEATS * len(values)):
                self._tell(
                    f"Column {quoted(name)} repeats {len(values):,} values, whose rows share one model. "
                    f"If they name separate series, give each its own with --by {as_option([name])}."
                )
                self._key_values[name] = None

    def _keep_opening(self, samples: Samples) -> None:
        if self._opening is None:
            return
        features = self._opening_features = self._opening_features or samples.features
        if samples.features[: len(features)] == features:
            rows = np.flatnonzero(samples.usable)[: RISING_ROWS - len(self._opening)]
            self._opening += list(samples.values[rows, : len(features)])
        if len(self._opening) == RISING_ROWS:
            self.finish()

    def _tell_of_columns(self, reader: SampleReader, features: tuple[Hashable, ...]) -> None:
        if new := [feature for feature in features if feature not in self.tally.features]:
            self._tell(f"{'Also using' if self.tally.features else 'Using'} {listed(new)}.")
        if reader is self._reader:
            return
        told = self.tally.reasons if self._reader else {}
        self._reader = reader
        if left_out := {name: why for name, why in reader.columns.left_out.items() if name not in told}:
            self._tell(f"Leaving out {_with_reasons(left_out)}.")
        times = [name for name, why in left_out.items() if why == NAMED_LIKE_A_TIME]
        if self._lacks_time and times:
            self.warn(
                f"Without time stamps no cycle is known. To use them, give --time {as_option(times[:1])}."
            )
        if advice := reader.columns.unit_advice:
            self.warn(advice)
        if absent := reader.columns.absent:
            self.warn(f"The model has features that {reader.table.name} has not shown: {listed(absent)}.")


def _with_reasons(left_out: dict[str, str]) -> str:
    return listed(f"{name} ({reason})" for name, reason in left_out.items())
