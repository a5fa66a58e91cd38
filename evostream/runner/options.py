"""The keywords of `evostream.run` that are no keys of a config, checked before any work is done."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from evostream.io.config import OPTIONS, Config, load_config
from evostream.io.errors import UsageError, suggestion
from evostream.io.paths import refuse_overwriting, require_writable

# A crash costs at most this much learning, and saving takes a negligible share of the time.
SAVE_EVERY_SECONDS = 60.0


@dataclass(frozen=True)
class Options:
    checkpoint: Path | None = None
    freeze: bool = False
    resume: bool | None = None  # None goes on wherever that is possible
    save_every: float = SAVE_EVERY_SECONDS
    explain: bool = False
    strict: bool = False
    quiet: bool = False
    report: Path | None = None
    title: str | None = None
    metrics: str | int | None = None
    evaluate: bool = False
    workers: int | None = None
    scheduler: str | None = None
    config: Path | None = None

    def __post_init__(self) -> None:
        if not self.save_every > 0:
            raise UsageError("--save-every must be a number of seconds above 0.")
        if self.resume and self.checkpoint is None:
            raise UsageError("--resume needs a model file. Name it with --model.")
        if self.resume and self.freeze:
            raise UsageError(
                "--resume keeps its place in the model file, which --freeze leaves alone. Give only one."
            )
        if self.workers is not None and self.scheduler is not None:
            raise UsageError("--workers starts a cluster and --scheduler joins one. Give only one of them.")
        if self.title is not None and self.report is None:
            raise UsageError("--title is the title of a page. Name the page with --report.")
        if self.saved_to is not None:
            require_writable(self.saved_to, "--model")
        if self.report is not None:
            require_page(self.report, "--report")

    @property
    def saved_to(self) -> Path | None:
        return None if self.freeze else self.checkpoint

    @property
    def resumes(self) -> bool:
        return self.saved_to is not None and self.resume is not False

    @property
    def is_parallel(self) -> bool:
        return self.workers is not None or self.scheduler is not None


def read_keywords(keywords: dict[str, Any], source: Any, output: Any) -> tuple[Options, Config]:
    """Those that are keys of a config override it. None stands for a keyword that was left out."""
    names = [field.name for field in dataclasses.fields(Options)]
    for name in keywords.keys() - {*names, *OPTIONS}:
        raise TypeError(f"run() has no keyword {name!r}. {suggestion(name, [*names, *OPTIONS])}")
    own = {name: keywords[name] for name in names if keywords.get(name) is not None}
    own |= {name: Path(own[name]) for name in own.keys() & {"checkpoint", "report", "config"}}
    if isinstance(own.get("save_every"), timedelta):
        own["save_every"] = own["save_every"].total_seconds()
    options = Options(**own)
    config = load_config(options.config) if options.config else Config()
    if source is not None or options.evaluate:  # which take the place of the server that a config names
        config = config.model_copy(update={"prometheus": Config().prometheus})
    config = config.with_flags(keywords)
    refuse_overwriting(written_by(options, output), [options.config, config.data.maintenance])
    return options, config


def written_by(options: Options, output: Any) -> list[Path | None]:
    is_file = isinstance(output, str | Path) and str(output) != "-"
    return [Path(output) if is_file else None, options.checkpoint, options.report]


def require_page(path: Path, flag: str) -> None:
    require_writable(path, flag)
    # `--report *.csv` would otherwise put the page in place of the first table.
    if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path} exists and is not named like a page. End the name after {flag} in .html.")
