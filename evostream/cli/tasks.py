"""What a Dask worker does with a file: learn a model of it, or answer its rows."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from evostream import MultivariateGaussianAnomaly
from evostream.cli.commentary import Commentary, Tally
from evostream.cli.models import blaming_settings
from evostream.cli.paths import Route
from evostream.cli.row_loop import RowLoop
from evostream.cli.scoring import Scorer, detector_batch
from evostream.io.options import TableOptions
from evostream.io.reading import open_table
from evostream.io.samples import SampleReader

# A worker holds a file's warnings in memory until it has finished that file.
KEPT_WARNINGS = 1000


@dataclass(frozen=True)
class Reading:
    """How to read every file. `known` are the features of a saved model."""

    options: TableOptions
    known: Sequence[Hashable]
    strict: bool
    explains: bool = False


def learn_file(
    blank: MultivariateGaussianAnomaly, path: Path, reading: Reading
) -> MultivariateGaussianAnomaly:
    """Bad rows are passed over in silence, because answering reports them."""
    detector = blank.clone()
    with open_table(path, reading.options) as table:
        for samples in SampleReader(table, reading.options, known=reading.known, strict=reading.strict):
            if samples.usable.any():
                with blaming_settings(0):
                    columns, w, t = detector_batch(samples, detector)
                    detector.learn_many(columns, w=w, t=t)
    return detector


def answer_file(
    detector: MultivariateGaussianAnomaly, path: Path, target: Path, reading: Reading
) -> tuple[Tally, list[str]]:
    """Write the file's rows with their answers, and return the counts and the warnings."""
    warnings: list[str] = []
    left_off = 0

    def warn(message: str) -> None:
        nonlocal left_off
        lines, room = message.split("\n"), KEPT_WARNINGS - len(warnings)
        warnings.extend(lines[:room])
        left_off += len(lines[room:])

    commentary = Commentary(lambda note: None, warn, reading.options)
    scorer = Scorer(detector, learns=False, explains=reading.explains)
    RowLoop(reading.options, scorer, commentary, known=reading.known).run(Route([path], target))
    commentary.finish()
    if left_off:
        warnings.append(f"{path} has {left_off:,} more warnings. Run it without workers to see them all.")
    return commentary.tally, warnings
