"""`evostream inspect`: what a saved model holds, in the user's own units."""

from __future__ import annotations

import math
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from evostream.cli.console import print_facts, print_json, print_table, results, tell
from evostream.cli.run import key_facts
from evostream.io.config import setting_text
from evostream.io.errors import UsageError, listed, suggestion
from evostream.io.fields import split_names
from evostream.io.parsing.stamps import unix_seconds
from evostream.models.protocol import members
from evostream.rounding import incident_text, key_text, rounded, shares_text, spread
from evostream.runner.checkpoints import open_model
from evostream.runner.feedback import find_key
from evostream.runner.models import key_columns, kind_of, samples_of, settings_of
from evostream.runner.stopwatch import watching_compiles

# As many as fit across a wide terminal, and down it.
SHOWN_FEATURES, SHOWN_KEYS = 6, 20
# Numeric stamps from 2001 to 2099, in seconds, are shown as dates.
UNIX_SECONDS = 1e9, 4.1e9


def inspect(path: Path, features: list[str] | None, events: int, as_json: bool, key: str | None) -> None:
    with watching_compiles(tell):
        model = open_model(path)
        model = model if key is None else model[find_key(model, key, path)]
        description = describe_fleet(model) if key_columns(model) else describe(model)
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
    if not key_columns(model):
        _print_model(description, facts, split_names(features), events)
    elif features:
        raise UsageError(f"{path} has clusters for each key. To see their features, choose one with --key.")
    else:
        print_facts(results, facts | {"by": listed(description["by"])} | key_facts(model))
        _print_keys(description["keys"])


def describe(model: Any) -> dict[str, Any]:
    """A model as plain values. Lists of numbers are in the order of the features."""
    clusterer = model.clusterer
    distinct, dormant = {row["cluster"]: row["distinct"] for row in clusterer.describe()}, clusterer.dormant
    clusters = [
        {"id": id, **_moments(one), "distinct": distinct[id]} for id, one in clusterer.clusters.items()
    ]
    description = _outline(model) | {
        "skewed": list(map(str, clusterer.skewed)),
        "clusters": [one for one in clusters if one["id"] not in dormant],
        "dormant": [one for one in clusters if one["id"] in dormant],
        "noise": None if clusterer.noise is None else _moments(clusterer.noise),
        "levels": list(map(int, clusterer.levels)),
        "events": [
            {"kind": e.kind, "sample": int(e.sample), "before": list(e.before), "after": list(e.after)}
            for e in clusterer.events
        ],
    }
    if kind_of(model) == "monitor":
        description["incidents"] = [_incident(one) for one in sorted(model.incidents, key=lambda one: one.id)]
    return description


def describe_fleet(fleet: Any) -> dict[str, Any]:
    """With its keys in order of concern: an open incident, then the highest score, then the most rows."""
    keys = []
    for key, model in members(fleet):
        entry = {"key": key_text(key), "rows": samples_of(model)}
        entry["clusters"] = len(model.clusterer.clusters)
        if kind_of(model) == "monitor":
            chief = max(model.incidents, key=lambda one: (one.end is None, one.peak), default=None)
            entry["incidents"] = max((one.id + 1 for one in model.incidents), default=0)
            entry["chief"] = chief and _incident(chief)
        keys.append(entry)

    def calm(entry: dict[str, Any]) -> tuple[bool, float, int, str]:
        chief = entry.get("chief") or {"end": "", "peak": 0.0}
        return chief["end"] is not None, -chief["peak"], -entry["rows"], entry["key"]

    return _outline(fleet) | {
        "kind": f"fleet of {kind_of(fleet)}s",
        "by": key_columns(fleet),
        "max_keys": fleet.max_keys,
        "retired": fleet.n_retired,
        "keys": sorted(keys, key=calm),
    }


def _outline(model: Any) -> dict[str, Any]:
    return {
        "kind": kind_of(model),
        "samples": samples_of(model),
        "features": list(map(str, model.features)),
        "categorical": list(map(str, model.categorical or ())),
        "settings": {
            name: setting_text(value)
            for name, value in settings_of(model).items()
            if value is not None or name in ("half_life", "season", "skew")
        },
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
        **{part: finite(getattr(cluster, part)) for part in ("low", "usual", "high")},
        # As pairs, since a value need not be text.
        "shares": {str(name): list(shares.items()) for name, shares in cluster.shares.items()},
    }


def _incident(incident: Any) -> dict[str, Any]:
    return {
        "id": incident.id,
        "start": _moment(incident.start),
        "end": None if incident.end is None else _moment(incident.end),
        "kind": incident.kind,
        "peak": incident.peak,
        "accepted": incident.accepted,
        "real": incident.real,
        "reasons": {str(feature): share for feature, share in incident.reasons.items()},
        "sentence": incident_text(incident),
    }


def _moment(stamp: Any) -> str:
    if not isinstance(stamp, datetime):
        if not UNIX_SECONDS[0] <= (seconds := float(unix_seconds([stamp])[0])) < UNIX_SECONDS[1]:
            return f"row {stamp}" if isinstance(stamp, int) else f"time {stamp:,.15g}"
        stamp = datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
    return stamp.isoformat(" ", "auto" if stamp.second or stamp.microsecond else "minutes")


def _print_model(
    description: dict[str, Any], facts: dict[str, Any], features: list[str] | None, events: int
) -> None:
    shown = _chosen_features(description, features)
    if description["skewed"]:
        facts["skewed"] = f"{listed(description['skewed'])} (shown as the usual value and the middle 80%)"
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
        print_table(("incident", "start", "end", "kind", "reasons"), lines)


def _print_keys(keys: list[dict[str, Any]]) -> None:
    if not keys:
        return
    headings, rows = ["key", "rows", "clusters"], []
    if is_monitored := "incidents" in keys[0]:
        headings += ["incidents", "the open or worst one", "end", "reasons"]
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
    low, usual, high = (np.array([c[key] for c in clusters], float) for key in ("low", "usual", "high"))
    between, within = usual.var(axis=0), ((high - low) ** 2).mean(axis=0)
    share_between = np.divide(between, between + within, out=np.zeros(len(names)), where=between > 0)
    return sorted(np.argsort(-share_between, kind="stable")[:SHOWN_FEATURES].tolist())


def _print_clusters(description: dict[str, Any], shown: list[int], categories: list[str]) -> None:
    noise = [{"id": "noise", **description["noise"]}] if description["noise"] else []
    awake, categories = description["clusters"] + noise, categories[:SHOWN_FEATURES]
    names, total, rows = description["features"], sum(group["weight"] for group in awake), []
    for at, group in enumerate(awake + description["dormant"]):
        share = f"{group['weight'] / (total or 1):.1%}" if at < len(awake) else "dormant"
        numbers = [_value_text(group, place, names[place] in description["skewed"]) for place in shown]
        commonest = [shares_text(group["shares"].get(name, []), 1) for name in categories]
        rows.append(
            [group["id"], f"{group['weight']:,.1f}", share, *numbers, *commonest, group.get("distinct", "")]
        )
    if rows:
        print_table(
            ["cluster", "weight", "share", *(names[place] for place in shown), *categories, "distinct"], rows
        )


def _value_text(group: dict[str, Any], place: int, is_skewed: bool) -> str:
    """A skewed feature's deviation can exceed its mean, and then suggests values that never occur."""
    if group["mean"][place] is None or not is_skewed:
        return spread(*np.array([group["mean"][place], group["standard_deviation"][place]], float))
    low, usual, high = (group[part][place] for part in ("low", "usual", "high"))
    return "{1} ({0} to {2})".format(*(rounded(value, usual - low) for value in (low, usual, high)))
