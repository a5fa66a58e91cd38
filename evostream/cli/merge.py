"""`evostream merge`: one model from those of several sites."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import evostream
from evostream.cli.console import print_facts, print_json, print_table, results, tell
from evostream.cli.models import locked, open_model, save_model
from evostream.cli.paths import refuse_overwriting, require_writable
from evostream.cli.stopwatch import watching_compiles
from evostream.files.errors import InputError, UsageError


def merge(models: list[Path], output: Path, as_json: bool) -> None:
    if len(models) < 2:
        raise UsageError("Name at least two models to merge.")
    if len({path.resolve() for path in models}) < len(models):
        raise UsageError("A model is named twice, which would count its samples twice. Name each once.")
    refuse_overwriting([output], models)
    require_writable(output, "--output")
    with watching_compiles(tell):
        sites: list[Any] = [open_model(path) for path in models]
        for path, site in zip(models, sites, strict=True):
            if isinstance(site, evostream.Monitor | evostream.PerKey):
                raise InputError(
                    f"{path} holds a {type(site).__name__}. Only clusterers and detectors can be merged."
                )
            if type(site) is not type(sites[0]):
                raise InputError(
                    f"{models[0]} and {path} are a clusterer and a detector. Merge models of one kind."
                )
        try:
            merged = sites[0].merge(*sites[1:])
        except ValueError as error:
            raise InputError(f"These models cannot be merged: {error}") from None
        with locked(output):
            save_model(merged, output)
        clusterer = merged.clusterer
        matches = {
            str(path): clusterer.match(site.clusterer) for path, site in zip(models, sites, strict=True)
        }
        summary = {"model": str(output), "samples": clusterer.n_samples, "clusters": len(clusterer.clusters)}
    if as_json:
        print_json(summary | {"matches": matches})
        return
    print_facts(results, summary | {"samples": f"{clusterer.n_samples:,}"})
    rows = [(name, own, became) for name, match in matches.items() for own, became in sorted(match.items())]
    print_table(("model", "its cluster", "became"), rows)
