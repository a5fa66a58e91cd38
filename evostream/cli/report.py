"""`evostream report`, and the page that `--report` writes after a run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from evostream.cli.console import tell
from evostream.cli.extras import needing
from evostream.cli.models import open_model
from evostream.cli.paths import refuse_overwriting, require_writable
from evostream.cli.stopwatch import watching_compiles
from evostream.files.errors import UsageError

if TYPE_CHECKING:
    from evostream.cli.models import Model


def report(model: Path, output: Path, title: str | None) -> None:
    refuse_overwriting([output], [model])
    page = Page(output, "--output", title or model.name)
    with watching_compiles(tell):
        page.write(open_model(model), with_log=False)
    tell(f"Wrote {output}.")


class Page:
    """A report to come. Making it first means that a missing extra or a wrong path wastes no run."""

    def __init__(self, path: Path, flag: str, title: str) -> None:
        require_writable(path, flag)
        # `--report *.csv` would otherwise put the page in place of the first table.
        if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(
                f"{path} exists and is not named like a page. End the name after {flag} in .html."
            )
        with needing("plot", "A report"):
            from evostream.report import RunLog, write_report

        self.log = RunLog()
        self._write_report = write_report
        self.path = path
        self._title = title

    def write(self, model: Model, with_log: bool = True) -> None:
        self._write_report(model, self.path, log=self.log if with_log else None, title=self._title)
