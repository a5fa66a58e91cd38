"""What a run has done."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from evostream.io.sink import Answers


@dataclass
class Summary:
    """What `evostream.run` returns. The counts are of this run alone.

    Attributes
    ----------
    model
        The model as the run left it.
    source
        The name of the input.
    rows, samples, bad_rows, empty_rows
        The rows that were read, those that the model answered, those with a fault, and those with no value.
    alarms, incidents
        The rows with an alarm, and the incidents that opened.
    open_incidents
        Each incident that is open now, under its key and id.
    features, left_out
        The numeric columns that were used, and the reason for each column that was not.
    counts
        Totals of what went wrong, such as `failed_polls`, `failed_deliveries` and `undelivered`.
    quality
        With `evaluate`, how well the answers agree with the labels.
    seconds
        The time taken, without loading and compiling kernels.
    """

    model: Any = field(default=None, repr=False)
    source: str = ""
    rows: int = 0
    samples: int = 0
    bad_rows: int = 0
    empty_rows: int = 0
    alarms: int = 0
    incidents: int = 0
    open_incidents: dict[tuple[Hashable, int], Any] = field(default_factory=dict, repr=False)
    features: list[Hashable] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    quality: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0


def count(summary: Summary, answers: Answers) -> None:
    samples = answers.samples
    summary.rows += len(samples)
    summary.samples += int(samples.usable.sum())
    summary.bad_rows += len(samples.faults)
    summary.empty_rows += int((~samples.usable).sum()) - sum(
        not samples.usable[row] for row in samples.faults
    )
    summary.alarms += int(answers.columns["anomaly"].sum()) if "anomaly" in answers.columns else 0
    if answers.batch is not None and list(samples.features) != summary.features:
        summary.features = list(dict.fromkeys([*summary.features, *samples.features]))
    for event in answers.events:
        if event.event == "open":
            summary.incidents += 1
            summary.open_incidents[event.key, event.incident.id] = event.incident
        else:
            summary.open_incidents.pop((event.key, event.incident.id), None)


def add_up(summary: Summary, part: Summary) -> None:
    for name in ("rows", "samples", "bad_rows", "empty_rows", "alarms"):
        setattr(summary, name, getattr(summary, name) + getattr(part, name))
    summary.features = list(dict.fromkeys([*summary.features, *part.features]))
    summary.left_out |= part.left_out
