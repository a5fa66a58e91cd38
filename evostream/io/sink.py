"""What `evostream.run` hands to a sink for each batch, and what it asks of a sink."""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from evostream.io.base import Samples


class IncidentEvent(NamedTuple):
    """An incident that opened or closed, as it stood then."""

    event: str  # "open" or "close"
    key: Hashable | None  # None where there is one model for all rows
    incident: Any
    zone: str = ""  # what follows a date: "Z" where the input's dates have zones, and so were turned to UTC

    def as_dict(self) -> dict[str, Any]:
        """The object that `watch --json` prints and a webhook gets. A missing value is None."""
        key = {} if self.key is None else {"key": self._plain(self.key)}
        return {"event": self.event} | key | self._plain(self.incident)

    def as_json(self) -> str:
        return json.dumps(self.as_dict(), allow_nan=False)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, datetime):
            return value.isoformat() + ("" if value.tzinfo else self.zone)
        if hasattr(value, "_asdict"):
            value = value._asdict()
        if isinstance(value, dict):
            return {str(name): self._plain(member) for name, member in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(member) for member in value]
        value = value.item() if isinstance(value, np.generic) else value
        return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class Answers:
    """One batch, straight after the model has answered it."""

    samples: Samples  # as the source gave them, with the rows that could not be used
    batch: Any = None  # the usable rows, as the model was given them; None if there are none
    result: Any = None  # what the model gave for them; None if there are none
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # to add, an entry for each usable row
    events: Sequence[IncidentEvent] = ()
    is_history: bool = False  # rows that were read only to learn from, and must page nobody
    share_read: float | None = None  # of the source, from 0 to 1, where its end is known


class Sink:
    """Takes a run's answers somewhere.

    The run calls `open`, then `write` for each batch, then `close`. Between batches, and once more after
    `close`, it may save `state()` in the model's file, and the next run hands that back to `open`.
    No two of these calls overlap, though `state` may be called from another thread.
    """

    name = ""  # under which its state is saved
    needs_reasons = False  # whether results must have a detector's reasons, and a monitor's bands
    needs_modes = True  # whether they must have a monitor's `cluster`, which takes long to compile at first
    pages = False  # whether it wakes people, and so must not get a last line that may be half written

    def open(self, model: Any, state: Any) -> None:
        """Start, given the run's model and what `state` gave at the last checkpoint, or None."""

    def write(self, answers: Answers) -> None:
        """Take a batch. If this raises, the run ends, and no checkpoint passes the batch."""
        raise NotImplementedError

    @property
    def is_behind(self) -> bool:
        """Whether a crash now would lose answers that `state` cannot keep. Checkpoints wait meanwhile."""
        return False

    def state(self) -> Any:
        """Make what was written durable, and return what the next run needs, as values that JSON holds."""
        return None

    def counts(self) -> Mapping[str, int]:
        """Totals for `--metrics` and the summary, such as `failed_deliveries`. Any thread may ask."""
        return {}

    def close(self, has_ended: bool) -> None:
        """Finish. `has_ended` is false where a signal or an error ended the run before its input did."""
