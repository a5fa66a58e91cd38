"""`evostream merge`: one model from those of several sites."""

from __future__ import annotations

from pathlib import Path

import evostream
from evostream.cli.console import print_facts, print_json, print_table, results, tell, telling_warnings
from evostream.cli.fleets import is_fleet, template_of
from evostream.cli.models import locked, open_model, save_model
from evostream.cli.paths import refuse_overwriting, require_writable
from evostream.cli.stopwatch import watching_compiles
from evostream.io.errors import InputError, UsageError


def merge(models: list[Path], output: Path, as_json: bool) -> None:
    if len(models) < 2:
        raise UsageError("Name at least two models to merge.")
    if len({path.resolve() for path in models}) < len(models):
        raise UsageError("A model is named twice, which would count its samples twice. Name each once.")
    refuse_overwriting([output], models)
    require_writable(output, "--output")
    with watching_compiles(tell), telling_warnings():
        sites = [open_model(path) for path in models]
        for path, site in zip(models, sites, strict=True):
            if isinstance(template_of(site), evostream.Monitor):
                raise InputError(f"{path} holds a monitor. Only clusterers and detectors can be merged.")
            if type(site) is not type(sites[0]):
                raise InputError(
                    f"{models[0]} and {path} are a {type(sites[0]).__name__} and a {type(site).__name__}. "
                    "Merge models of one kind."
                )
        try:
            merged = sites[0].merge(*sites[1:])
        except (TypeError, ValueError) as error:
            raise InputError(f"These models cannot be merged: {error}") from None
        with locked(output):
            save_model(merged, output)
        matches = {}
        if is_fleet(merged):
            summary = {"model": str(output), "samples": merged.n_samples, "keys": len(merged)}
        else:
            clusterer = merged.clusterer
            summary = {
                "model": str(output),
                "samples": clusterer.n_samples,
                "clusters": len(clusterer.clusters),
            }
            matches = {
                str(path): clusterer.match(site.clusterer) for path, site in zip(models, sites, strict=True)
            }
    if as_json:
        print_json(summary | {"matches": matches})
        return
    print_facts(results, summary | {"samples": f"{summary['samples']:,}"})
    if matches:
        rows = [
            (name, own, became) for name, match in matches.items() for own, became in sorted(match.items())
        ]
        print_table(("model", "its cluster", "became"), rows)
