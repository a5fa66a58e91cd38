"""What a source gives the loop.

The loop opens a source with the position that the last checkpoint holds for it, and then does this:

    for samples in source:
        ...  # the model answers them, and each sink takes the answers
        source.advance(samples)

Between two batches it may save the model together with `source.position()`.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from evostream.io.rows import Rows

# Anything that `json.dumps` takes. None is the start.
Position = Any


@dataclass(frozen=True)
class Messages:
    """Where notes go, and where warnings of what may be a mistake go."""

    tell: Callable[[str], None] = lambda note: None
    warn: Callable[[str], None] = lambda note: None


@dataclass(frozen=True)
class Samples:
    """A batch of rows, and the numbers in them. It is empty when a source only shows that time has passed.

    Each array has an entry for every row, and the model gets those that are `usable`.
    """

    rows: Rows  # as they came, for a sink to give back
    usable: np.ndarray
    features: tuple[Hashable, ...]
    values: np.ndarray  # (rows, features), NaN where missing
    categories: np.ndarray | None = None  # (rows, categorical columns), None where missing
    keys: np.ndarray | None = None  # texts, or tuples of them where several columns make the key
    weights: np.ndarray | None = None
    stamps: np.ndarray | None = None  # datetime64 in UTC, or numbers
    cluster_labels: np.ndarray | None = None  # texts, None where missing
    anomaly_labels: np.ndarray | None = None  # 0, 1 or NaN
    pending: tuple[str, ...] = ()  # the columns that may well become features later
    faults: dict[int, str] = field(default_factory=dict)  # by row, which may be usable but for a cell
    decimal: str = "."
    has_zones: bool = False  # whether the dates came with a zone
    is_history: bool = False  # learned and answered, but it pages nobody
    # A last line that may be half written. Only such batches follow, and no checkpoint may include them.
    is_provisional: bool = False

    def __len__(self) -> int:
        return len(self.usable)

    def __getitem__(self, span: slice) -> Samples:
        start, stop, _ = span.indices(len(self))
        arrays: dict[str, Any] = {
            name: value[span] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        faults = {row - start: message for row, message in self.faults.items() if start <= row < stop}
        return dataclasses.replace(self, rows=self.rows[span], faults=faults, **arrays)


class Source(ABC):
    """Rows in batches, which can go on after a restart."""

    name: str
    kind: str  # under which its position is saved
    by: Sequence[str] | None = None  # the columns that make a row's key
    declared_features: Sequence[str] | None = None  # all there will ever be, if that is known at the start
    repeats = True  # whether the rows that came after the position last time are sure to come again
    is_continued = False  # whether earlier runs gave rows that this one will not give again
    is_behind = False  # while true, the rows so far may yet prove damaged, so no checkpoint is due
    is_backtest = False  # all of it is history, whose incidents the user wants to see
    failures = 0  # of polls

    def open(  # noqa: B027
        self,
        position: Position,
        messages: Messages,
        known: Sequence[Hashable] = (),
        *,
        saves: bool = False,
        resume: bool = True,
    ) -> None:
        """`known` are a saved model's numeric features, and `saves` is whether positions will be kept.

        Without `resume` every row is given, and only what the position says of other inputs is kept.
        """

    @abstractmethod
    def __iter__(self) -> Iterator[Samples]:
        """The batches after the position. It may wait for them, and reports their faults itself."""

    def advance(self, samples: Samples) -> None:  # noqa: B027
        """Move the position past a batch that the model and every sink have had."""

    def position(self) -> Position:
        """Another thread may ask for this while `__iter__` waits."""
        return None

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each column that is no feature."""
        return {}

    @property
    def share_read(self) -> float | None:
        """From 0 to 1, or None where the end is unknown."""
        return None

    def labels(self, key: Any) -> dict[str, str]:
        """The parts of a key, by name."""
        parts = key if isinstance(key, tuple | list) else [key]
        return dict(zip(self.by or (), map(str, parts), strict=False))
