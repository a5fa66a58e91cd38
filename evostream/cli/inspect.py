"""`evostream inspect`: what a saved model holds, in the user's own units."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evostream.cli.console import print_facts, print_json, print_table, results, tell
from evostream.cli.models import open_model
from evostream.cli.stopwatch import watching_compiles
from evostream.files.config import ClustererSection, DetectorSection, setting_text
from evostream.files.errors import UsageError, listed, suggestion
from evostream.files.fields import split_names
from evostream.rounding import spread

if TYPE_CHECKING:
    from evostream.cli.models import Model

# As many as fit across a wide terminal.
SHOWN_FEATURES = 6


def inspect(model: Path, features: list[str] | None, events: int, as_json: bool) -> None:
    with watching_compiles(tell):
        description = describe(open_model(model))
    if as_json:
        print_json(description)
        return
    shown = _chosen_features(description, split_names(features))
    facts = {
        "model": f"{model} ({description['kind']})",
        "samples": f"{description['samples']:,}",
        "features": listed(description["features"]) or "none",
        "clusters": len(description["clusters"]),
        "settings": ", ".join(f"{name} {value}" for name, value in description["settings"].items()),
    }
    print_facts(results, facts)
    _print_clusters(description, shown)
    if not features and len(shown) < len(description["features"]):
        results.print(
            f"\nThese {len(shown)} features set the clusters apart most. Choose others with --features."
        )
    if recent := description["events"][::-1][:events][::-1]:
        rows = [(f"{e['sample']:,}", e["kind"], listed(e["before"]), listed(e["after"])) for e in recent]
        print_table(("at sample", "event", "clusters before", "clusters after"), rows)


def describe(model: Model) -> dict[str, Any]:
    """A model as plain values. Lists of numbers are in the order of the features."""
    clusterer = model.clusterer
    is_detector = model is not clusterer
    settings = {name: getattr(clusterer, name) for name in ClustererSection.model_fields}
    settings |= {name: getattr(model, name) for name in DetectorSection.model_fields if is_detector}
    return {
        "kind": "detector" if is_detector else "clusterer",
        "samples": clusterer.n_samples,
        "features": [str(feature) for feature in clusterer.features],
        "settings": {
            name: setting_text(value)
            for name, value in settings.items()
            if value is not None or name == "half_life"
        },
        "clusters": [
            {"id": int(id), **_moments(cluster)} for id, cluster in sorted(clusterer.clusters.items())
        ],
        "noise": None if clusterer.noise is None else _moments(clusterer.noise),
        "events": [
            {"kind": e.kind, "sample": int(e.sample), "before": list(e.before), "after": list(e.after)}
            for e in clusterer.events
        ],
    }


def _moments(cluster: Any) -> dict[str, Any]:
    def finite(values: np.ndarray) -> list[float | None]:
        return [value if math.isfinite(value) else None for value in values.tolist()]

    variances = cluster.covariance if cluster.covariance.ndim == 1 else np.diag(cluster.covariance)
    spreads = np.sqrt(np.maximum(variances, 0))
    return {
        "weight": float(cluster.weight),
        "mean": finite(cluster.mean),
        "standard_deviation": finite(spreads),
    }


def _chosen_features(description: dict[str, Any], wanted: list[str] | None) -> list[int]:
    names, clusters = description["features"], description["clusters"]
    for name in wanted or ():
        if name not in names:
            raise UsageError(f"The model has no feature {name!r}. {suggestion(name, names)}")
    if wanted:
        return [names.index(name) for name in wanted]
    if len(clusters) < 2:
        return list(range(min(len(names), SHOWN_FEATURES)))
    means, spreads = (np.array([c[key] for c in clusters], float) for key in ("mean", "standard_deviation"))
    between, within = means.var(axis=0), (spreads**2).mean(axis=0)
    share_between = np.divide(between, between + within, out=np.zeros(len(names)), where=between > 0)
    return sorted(np.argsort(-share_between, kind="stable")[:SHOWN_FEATURES].tolist())


def _print_clusters(description: dict[str, Any], shown: list[int]) -> None:
    groups = description["clusters"] + (
        [{"id": "noise", **description["noise"]}] if description["noise"] else []
    )
    total = sum(group["weight"] for group in groups)
    rows = []
    for group in groups:
        means, deviations = (np.array(group[key], float)[shown] for key in ("mean", "standard_deviation"))
        sizes = f"{group['weight']:,.1f}", f"{group['weight'] / (total or 1):.1%}"
        rows.append([group["id"], *sizes, *map(spread, means, deviations)])
    if rows:
        print_table(
            ["cluster", "weight", "share", *(description["features"][feature] for feature in shown)], rows
        )
