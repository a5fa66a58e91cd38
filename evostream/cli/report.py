"""`evostream report`, and the page that `--report` writes after a run."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from evostream.cli.console import tell
from evostream.cli.extras import needing
from evostream.cli.inspect import chosen_model
from evostream.cli.models import Batch
from evostream.cli.paths import refuse_overwriting, require_writable
from evostream.cli.stopwatch import watching_compiles
from evostream.io.errors import UsageError
from evostream.io.samples import Samples


def report(model: Path, output: Path, title: str | None, key: str | None) -> None:
    refuse_overwriting([output], [model])
    page = Page(output, "--output", title or (model.name if key is None else f"{key} in {model.name}"))
    with watching_compiles(tell):
        page.write(chosen_model(model, key))
    tell(f"Wrote {output}.")


class Page:
    """A report to come. Making it first means that a missing extra or a wrong path wastes no run."""

    def __init__(self, path: Path, flag: str, title: str, has_one_input: bool = True) -> None:
        require_writable(path, flag)
        # `--report *.csv` would otherwise put the page in place of the first table.
        if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(
                f"{path} exists and is not named like a page. End the name after {flag} in .html."
            )
        with needing("plot", "A report"):
            from evostream.report import RunLog, write_report

        self._log = RunLog()
        self._write_report = write_report
        self.path = path
        self._title = title
        self._has_one_input = has_one_input

    def note(self, model: Any, samples: Samples, batch: Batch, result: Any, keys: Any) -> None:
        """Log the model's result for the usable rows."""
        if self._has_one_input:
            rows = np.asarray(samples.rows.lines)[samples.usable]
        else:  # line numbers start again in each file
            rows = self._log.rows + 1 + np.arange(samples.usable.sum())
        self._log.add(model, batch.columns, rows, result, t=batch.stamps, keys=keys)

    def write(self, model: Any) -> None:
        self._write_report(model, self.path, log=self._log, title=self._title)
