"""The commands that work on saved models, `feedback`, `merge` and `report`, and `compile`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import evostream
from evostream.cli.console import print_facts, print_json, print_table, results, showing_messages, tell, warn
from evostream.io.config import Config
from evostream.io.errors import InputError, UsageError
from evostream.io.fields import split_names
from evostream.io.paths import refuse_overwriting, require_writable
from evostream.runner.checkpoints import locked, open_model, open_notes, save_model
from evostream.runner.feedback import find_key, send, verdicts_in
from evostream.runner.messages import logged
from evostream.runner.models import key_columns, kind_of
from evostream.runner.options import require_page
from evostream.runner.stopwatch import NOT_CACHED, can_cache, watching_compiles
from evostream.runner.wiring import make_page


def feedback(flags: dict[str, Any]) -> None:
    path, table, incident = flags["model"], flags["table"], flags["incident"]
    is_for_rows = table is not None or flags["label"] is not None
    if is_for_rows == (
        incident is not None or flags["key"] is not None or flags["real"] or flags["expected"]
    ):
        raise UsageError("Give either FILE --label COLUMN, or --incident ID with --real or --expected.")
    if is_for_rows and (table is None or flags["label"] is None):
        raise UsageError("Name a file of rows, and with --label its column of verdicts.")
    if not is_for_rows and (incident is None or flags["real"] == flags["expected"]):
        raise UsageError("Give --incident ID, with one of --real and --expected.")
    with showing_messages(), watching_compiles(tell):
        model = open_model(path)
        require_writable(path, "MODEL")
        if is_for_rows:
            reading = flags | {"names": split_names(flags["names"]), "anomaly_label": flags["label"]}
            verdict = verdicts_in(table, model, Config().with_flags(reading), logged())
            real = sum(verdict["anomaly"])
            what = f"{real:,} real and {len(verdict['anomaly']) - real:,} harmless rows"
        else:
            verdict = {"incident": incident, "key": flags["key"], "anomaly": flags["real"]}
            what = f"incident #{incident} as {'real' if flags['real'] else 'expected'}"
        if send(path, verdict):
            tell(f"{path} has taken {what}.")
        else:
            warn(f"The command that is using {path} has not saved yet. The verdict waits for it to do so.")


def merge(models: list[Path], output: Path, previous: Path | None, as_json: bool) -> None:
    if len(models) < 2:
        raise UsageError("Name at least two models to merge.")
    if len({path.resolve() for path in models}) < len(models):
        raise UsageError("A model is named twice, which would count its samples twice. Name each once.")
    refuse_overwriting([output], models)
    require_writable(output, "--output")
    if previous is not None and previous.resolve() == output.resolve() and not output.exists():
        previous = None  # so that the first round can have the same command as the others
    with showing_messages(), watching_compiles(tell), locked(output):
        opened = {path: open_model(path) for path in [*models, *filter(None, [previous])]}
        _require_one_kind(opened)
        sites = [opened[path] for path in models]
        try:
            merged = sites[0].merge(*sites[1:], previous=previous and opened[previous])
        except (TypeError, ValueError) as error:
            raise InputError(f"These models cannot be merged: {error}") from None
        save_model(merged, output)
        summary, matches = {"model": str(output), "samples": merged.n_samples}, {}
        if key_columns(merged):
            summary["keys"] = len(merged)
        else:
            summary["clusters"] = len(merged.clusterer.clusters)
            for path, site in zip(models, sites, strict=True):
                matches[str(path)] = merged.clusterer.match(site.clusterer)
    if as_json:
        print_json(summary | {"matches": matches})
        return
    print_facts(results, summary | {"samples": f"{merged.n_samples:,}"})
    if matches:
        rows = [(name, *pair) for name, match in matches.items() for pair in sorted(match.items())]
        print_table(("model", "its cluster", "became"), rows)


def _require_one_kind(models: dict[Path, Any]) -> None:
    first_path, first = next(iter(models.items()))
    for path, model in models.items():
        if kind_of(model) == "monitor":
            raise InputError(f"{path} holds a monitor. Only clusterers and detectors can be merged.")
        if type(model) is not type(first):
            raise InputError(
                f"{first_path} and {path} are a {type(first).__name__} and a {type(model).__name__}. "
                "Merge models of one kind."
            )


def report(path: Path, output: Path, title: str | None, key: str | None) -> None:
    refuse_overwriting([output], [path])
    require_page(output, "--output")
    with watching_compiles(tell):
        model = open_model(path)
        chosen = {} if key is None else {"key": find_key(model, key, path)}
        page = make_page(output, title or (path.name if key is None else f"{key} in {path.name}"), **chosen)
        page.open(model, open_notes(path)[1].sinks.get(page.name))
        page.close(True)
    tell(f"Wrote {output}.")


def compile_all() -> None:
    if not can_cache():
        raise UsageError(f"The kernels were not compiled. {NOT_CACHED}")
    evostream.compile_kernels(lambda done, total, name: tell(f"{done + 1} of {total}: {name}"))
    tell("The kernels are ready. No run on this machine will compile them again.")
