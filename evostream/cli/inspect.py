"""`evostream inspect`: what a saved model holds, in the user's own units."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

import evostream
from evostream.cli.console import print_facts, print_json, print_table, results, tell
from evostream.cli.fleets import is_fleet, key_facts
from evostream.cli.models import open_model
from evostream.cli.stopwatch import watching_compiles
from evostream.io.config import ClustererSection, DetectorSection, MonitorSection, setting_text
from evostream.io.errors import UsageError, listed, suggestion
from evostream.io.fields import split_names
from evostream.rounding import shares_text, spread
from evostream.runlog.findings import Finding
from evostream.runlog.keys import key_text, saved_lanes
from evostream.runlog.times import TimeAxis

# As many as fit across a wide terminal, and down it.
SHOWN_FEATURES, SHOWN_KEYS = 6, 20


def inspect(path: Path, features: list[str] | None, events: int, as_json: bool, key: str | None) -> None:
    with watching_compiles(tell):
        model = chosen_model(path, key)
        description = describe_fleet(model) if is_fleet(model) else describe(model)
    if as_json:
        print_json(description)
        return
    facts = {
        "model": f"{path} ({description['kind']})",
        **({} if key is None else {"key": key}),
        "samples": f"{description['samples']:,}",
        "features": listed(description["features"]) or "none",
        **({"categorical": listed(description["categorical"])} if description["categorical"] else {}),
        "settings": ", ".join(f"{name} {value}" for name, value in description["settings"].items()),
    }
    if not is_fleet(model):
        _print_model(description, facts, split_names(features), events)
    elif features:
        raise UsageError(f"{path} has clusters for each key. To see their features, choose one with --key.")
    else:
        print_facts(results, facts | {"by": listed(description["by"])} | key_facts(model))
        _print_keys(description["keys"])


def chosen_model(path: Path, key: str | None) -> Any:
    """The saved model or, with a key, that key's."""
    model = open_model(path)
    if key is None:
        return model
    if not is_fleet(model):
        raise UsageError(f"{path} holds one model for all rows. Leave --key out.")
    keys = {key_text(own): own for own in model}
    if key not in keys:
        raise UsageError(f"{path} has no key {key!r}. {suggestion(key, list(keys))}")
    return model[keys[key]]


def describe(model: Any) -> dict[str, Any]:
    """A model as plain values. Lists of numbers are in the order of the features."""
    clusterer = model.clusterer
    description = _outline(model) | {
        "clusters": _listed_clusters(clusterer.clusters),
        "dormant": _listed_clusters(clusterer.dormant),
        "noise": None if clusterer.noise is None else _moments(clusterer.noise),
        "levels": list(map(int, clusterer.levels)),
        "events": [
            {"kind": e.kind, "sample": int(e.sample), "before": list(e.before), "after": list(e.after)}
            for e in clusterer.events
        ],
    }
    if isinstance(model, evostream.Monitor):
        (lane,), axis = saved_lanes([(None, model)])
        in_order = sorted(lane.findings, key=lambda finding: finding.incident.id)
        description["incidents"] = [_incident(finding, axis) for finding in in_order]
    return description


def describe_fleet(fleet: Any) -> dict[str, Any]:
    """With its keys in order of concern."""
    lanes, axis = saved_lanes(fleet.items())
    keys = []
    for lane in lanes:
        entry = {"key": key_text(lane.key), "rows": lane.rows}
        entry["clusters"] = len(fleet[lane.key].clusterer.clusters)
        if isinstance(fleet.model, evostream.Monitor):
            chief = [finding for finding in lane.findings if finding.is_open] or lane.findings
            entry |= {"incidents": lane.n_findings, "chief": _incident(chief[0], axis) if chief else None}
        keys.append(entry)
    outline = _outline(fleet.model)
    return outline | {
        "kind": f"fleet of {outline['kind']}s",
        "samples": fleet.n_samples,
        "features": list(map(str, fleet.features)),
        "by": list(map(str, fleet.by if isinstance(fleet.by, list | tuple) else [fleet.by])),
        "max_keys": fleet.max_keys,
        "retired": fleet.n_retired,
        "keys": keys,
    }


def _outline(model: Any) -> dict[str, Any]:
    clusterer = model.clusterer
    if isinstance(model, evostream.Monitor):
        kind, settings = "monitor", {name: getattr(model, name) for name in MonitorSection.model_fields}
    else:
        kind = "clusterer" if model is clusterer else "detector"
        settings = {name: getattr(clusterer, name) for name in ClustererSection.model_fields}
        settings |= {
            name: getattr(model, name) for name in DetectorSection.model_fields if kind == "detector"
        }
    return {
        "kind": kind,
        "samples": clusterer.n_samples,
        "features": list(map(str, clusterer.features)),
        "categorical": list(map(str, clusterer.categorical or ())),
        "settings": {
            name: setting_text(value)
            for name, value in settings.items()
            if value is not None or name in ("half_life", "season")
        },
    }


def _listed_clusters(clusters: dict[int, Any]) -> list[dict[str, Any]]:
    return [{"id": int(id), **_moments(cluster)} for id, cluster in sorted(clusters.items())]


def _moments(cluster: Any) -> dict[str, Any]:
    def finite(values: np.ndarray) -> list[float | None]:
        return [value if math.isfinite(value) else None for value in values.tolist()]

    variances = cluster.covariance if cluster.covariance.ndim == 1 else np.diag(cluster.covariance)
    spreads = np.sqrt(np.maximum(variances, 0))
    return {
        "weight": float(cluster.weight),
        "mean": finite(cluster.mean),
        "standard_deviation": finite(spreads),
        # As pairs, since a value need not be text.
        "shares": {str(name): list(shares.items()) for name, shares in cluster.shares.items()},
    }


def _incident(finding: Finding, axis: TimeAxis) -> dict[str, Any]:
    return {
        "id": finding.incident.id,
        "start": axis.moment(finding.start),
        "end": None if finding.is_open else axis.moment(finding.end),
        "kind": finding.kind,
        "peak": finding.peak,
        "accepted": finding.incident.accepted,
        "reasons": {str(feature): share for feature, share in finding.incident.reasons.items()},
        "sentence": finding.sentence,
    }


def _print_model(
    description: dict[str, Any], facts: dict[str, Any], features: list[str] | None, events: int
) -> None:
    shown = _chosen_features(description, features)
    facts["clusters"] = len(description["clusters"])
    if description["dormant"]:
        facts["dormant"] = len(description["dormant"])
    if description["levels"]:
        facts["levels"] = f"{listed(description['levels'])} (numbers of clusters, best first)"
    print_facts(results, facts)
    _print_clusters(description, shown, [n for n in description["categorical"] if n in (features or [n])])
    if not features and len(shown) < len(description["features"]):
        results.print(
            f"\nThese {len(shown)} features set the clusters apart most. Choose others with --features."
        )
    if recent := description["events"][::-1][:events][::-1]:
        rows = [(f"{e['sample']:,}", e["kind"], listed(e["before"]), listed(e["after"])) for e in recent]
        print_table(("at sample", "event", "clusters before", "clusters after"), rows)
    if incidents := description.get("incidents", [])[::-1][:events][::-1]:
        lines = [(i["id"], i["start"], i["end"] or "open", i["kind"], i["sentence"]) for i in incidents]
        print_table(("incident", "start", "end", "kind", "as it opened"), lines)


def _print_keys(keys: list[dict[str, Any]]) -> None:
    if not keys:
        return
    headings, rows = ["key", "rows", "clusters"], []
    if is_monitored := "incidents" in keys[0]:
        headings += ["incidents", "the open or worst one", "end", "as it opened"]
    for key in keys[:SHOWN_KEYS]:
        rows.append([key["key"], f"{key['rows']:,}", key["clusters"]])
        if is_monitored:
            chief = key["chief"]
            told = [chief["start"], chief["end"] or "open", chief["sentence"]] if chief else []
            rows[-1] += [f"{key['incidents']:,}", *told]
    print_table(headings, rows)
    order = "open incidents first, then by the highest score" if is_monitored else "the most rows first"
    rest = f" These are {SHOWN_KEYS} of {len(keys):,}; --json has all." if len(keys) > SHOWN_KEYS else ""
    results.print(f"\nKeys are ranked: {order}.{rest} Choose one with --key.")


def _chosen_features(description: dict[str, Any], wanted: list[str] | None) -> list[int]:
    names, clusters = description["features"], description["clusters"]
    for name in wanted or ():
        if name not in (known := names + description["categorical"]):
            raise UsageError(f"The model has no feature {name!r}. {suggestion(name, known)}")
    if wanted:
        return [names.index(name) for name in wanted if name in names]
    if len(clusters) < 2:
        return list(range(min(len(names), SHOWN_FEATURES)))
    means, spreads = (np.array([c[key] for c in clusters], float) for key in ("mean", "standard_deviation"))
    between, within = means.var(axis=0), (spreads**2).mean(axis=0)
    share_between = np.divide(between, between + within, out=np.zeros(len(names)), where=between > 0)
    return sorted(np.argsort(-share_between, kind="stable")[:SHOWN_FEATURES].tolist())


def _print_clusters(description: dict[str, Any], shown: list[int], categories: list[str]) -> None:
    noise = [{"id": "noise", **description["noise"]}] if description["noise"] else []
    awake, categories = description["clusters"] + noise, categories[:SHOWN_FEATURES]
    total, rows = sum(group["weight"] for group in awake), []
    for at, group in enumerate(awake + description["dormant"]):
        means, deviations = (np.array(group[key], float)[shown] for key in ("mean", "standard_deviation"))
        share = f"{group['weight'] / (total or 1):.1%}" if at < len(awake) else "dormant"
        commonest = [shares_text(group["shares"].get(name, []), 1) for name in categories]
        rows.append(
            [group["id"], f"{group['weight']:,.1f}", share, *map(spread, means, deviations), *commonest]
        )
    if rows:
        names = [description["features"][feature] for feature in shown]
        print_table(["cluster", "weight", "share", *names, *categories], rows)
