"""What the page says of the clusters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from evostream import Cluster, EvolvingGaussianClusterer
from evostream.plot.contrasts import contrasts, shown_clusters, telling_features
from evostream.plot.views import variances_of
from evostream.rounding import rounded, shares_text, spread

# A larger table cannot be taken in. `model.clusters` has the rest.
SHOWN_CLUSTERS, SHOWN_FEATURES = 50, 100
# A cluster is told by this many features, in which it lies at least that many deviations from the others.
TRAITS, LEAST_CONTRAST = 3, 0.5
NAMED_VALUES = 2

Shares = defaultdict[Hashable, defaultdict[Any, float]]


class Mode(NamedTuple):
    id: int | None  # None for the noise
    weight: float
    share: float | None  # None if it is dormant
    traits: list[tuple[Hashable, str]]
    cells: list[str]


def describe_clusters(clusterer: EvolvingGaussianClusterer, named: Collection[int]) -> dict[str, Any]:
    """Every id in `named`, which the rest of the page uses, is listed: among the ended ones if need be."""
    found, awake, noise = shown_clusters(clusterer), clusterer.clusters, clusterer.noise
    ended = {id: _fate(clusterer, id) for id in sorted(named) if id >= 0 and id not in found}
    if not found:
        return {"modes": [], "ended": ended, "count": 0}
    names, categories = clusterer.features, list(next(iter(found.values())).shares)
    contrast, others = contrasts(list(found.values()))
    columns, overall = telling_features(contrast, SHOWN_FEATURES), _overall_shares(found.values())
    total = sum(cluster.weight for cluster in awake.values()) + (noise.weight if noise else 0.0)

    def mode(id: int | None, cluster: Cluster, traits: list[tuple[Hashable, str]]) -> Mode:
        cells = list(map(spread, cluster.mean[columns], np.sqrt(variances_of(cluster)[columns])))
        cells += [shares_text(cluster.shares.get(name, {}).items(), NAMED_VALUES) for name in categories]
        share = cluster.weight / (total or 1) if id is None or id in awake else None
        return Mode(id, cluster.weight, share, traits, cells)

    modes = [
        mode(id, cluster, _traits(cluster, names, contrast[at], others[at], overall))
        for at, (id, cluster) in enumerate(found.items())
        if at < SHOWN_CLUSTERS or id in named
    ]
    return {
        "modes": modes + ([mode(None, noise, [])] if noise else []),
        "ended": ended,
        "count": len(found),
        "n_shown": len(modes),
        "names": [*(names[column] for column in columns), *categories],
        "n_left_out": len(names) - len(columns),
    }


def _traits(
    cluster: Cluster, names: Sequence[Hashable], contrast: np.ndarray, others: np.ndarray, overall: Shares
) -> list[tuple[Hashable, str]]:
    deviations, traits = np.sqrt(variances_of(cluster)), []
    for at in np.argsort(-np.abs(np.nan_to_num(contrast)), kind="stable")[:TRAITS]:
        if abs(contrast[at]) >= LEAST_CONTRAST:
            side, own = "high" if contrast[at] > 0 else "low", spread(cluster.mean[at], deviations[at])
            gap = abs(cluster.mean[at] - others[at])
            traits.append((names[at], f"{side}: {own}; others {rounded(others[at], gap)}"))

    # A category says most of a cluster where one value fills it and is rare in the rest.
    def excess(name: Hashable) -> float:
        return max((share - overall[name][value] for value, share in cluster.shares[name].items()), default=0)

    telling = sorted(cluster.shares, key=excess, reverse=True)[:TRAITS]
    return traits + [(name, shares_text(cluster.shares[name].items(), NAMED_VALUES)) for name in telling]


def _overall_shares(clusters: Collection[Cluster]) -> Shares:
    total, overall = sum(cluster.weight for cluster in clusters) or 1, Shares(lambda: defaultdict(float))
    for cluster in clusters:
        for name, shares in cluster.shares.items():
            for value, share in shares.items():
                overall[name][value] += share * cluster.weight / total
    return overall


def _fate(clusterer: EvolvingGaussianClusterer, id: int) -> str:
    for event in reversed(clusterer.events):
        if id in event.before and id not in event.after:
            how = f"merged into {event.after[0]}" if event.kind == "merge" else "ended"
            return f"{how} at sample {event.sample:,}"
    return "ended earlier"
