"""Merging, matching and exporting what models have learned, across their names for features."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from evostream.engine import export, federation
from evostream.engine.settings import FULL
from evostream.engine.step import PREDICT
from evostream.models.categories import code_of
from evostream.models.clock import UNSTAMPED
from evostream.models.features import Features
from evostream.models.learner import Learner, require_few_enough
from evostream.packing import NONE


def require_same(models: Sequence[object], names: Sequence[str]) -> None:
    for name in names:
        ours = getattr(models[0], name)
        for theirs in (getattr(model, name) for model in models):
            if theirs != ours:
                raise ValueError(
                    f"Models with different {name} cannot be merged: one has {ours!r}, another {theirs!r}. "
                    f"Give every site the same {name}."
                )


def merged(sites: Sequence[Learner]) -> Learner:
    settings = sites[0].engine.settings
    features = Features(categorical=sites[0].features.categorical).extended(
        name for site in sites for name in site.features.names
    )
    d = len(features.names)
    require_few_enough(d, settings)
    if sites[0].time_key is not None and sites[0].time_key in features.slots:
        raise ValueError(
            f"{sites[0].time_key!r} is the first model's time_key, but a feature of another. "
            "Give every site the same time_key."
        )
    if any(site.features.columns != features.columns for site in sites):
        raise ValueError(
            "Models with different categorical features cannot be merged. Give every site the same."
        )
    if len({site.engine.settings.form(d) == FULL for site in sites}) > 1 or (
        features.columns and len({site.engine.settings.form(d) for site in sites}) > 1
    ):
        raise ValueError(
            "Models with full and with diagonal covariance cannot be merged. "
            "Give every site the same covariance."
        )
    clocks = {site.clock for site in sites} - {None}
    forgets_by_time = settings.half_life < np.inf
    if len(clocks) > 1 and forgets_by_time:
        raise ValueError(
            f"The sites' clocks differ ({' and '.join(sorted(map(str, clocks)))}), so their half-lives "
            "are not in one unit. Give every site time stamps of one kind, or give none stamps."
        )
    result = copy.copy(sites[0])
    result.features, result.clock = features, clocks.pop() if len(clocks) == 1 else None
    result.categories = {code: value for site in sites for code, value in site.categories.items()}
    by_stamps = forgets_by_time and result.clock != UNSTAMPED
    slots = [_slots_in(features, site.features) for site in sites]
    result.engine = federation.merged([site.engine for site in sites], slots, d, by_stamps)
    return result


def _slots_in(whole: Features, part: Features) -> np.ndarray:
    slots = np.empty(len(part.names), np.int64)
    slots[part.order] = [whole.slots[name] - len(whole.columns) for name in part.names]
    return slots


def matches(model: Learner, site: Learner) -> dict[int, int]:
    """For each of the site's clusters, the model's cluster that gets most of its weight."""
    state = site.engine.state
    if not state.summary.n_cells:
        return {}
    if model.engine.state.summary.n_cells and model.features.slots.keys().isdisjoint(site.features.slots):
        raise ValueError("The two models have no feature in common, so their clusters cannot be matched.")
    cells = site.engine.cells()
    own = cells.in_features(state.n_features)
    means = np.where(own.observed > 0, own.mean, np.nan)[:, site.features.order]
    rows = model.features.rows(site.features.names, means, model.absent)
    for name in site.features.columns.keys() & model.features.columns.keys():
        # A cell stands for its commonest value.
        ours, theirs = model.features.columns[name], site.features.columns[name]
        values = [site.categories.get(code) for code in state.vocabulary.code[theirs].tolist()]
        codes = np.array([np.nan if value is None else code_of(ours, value) for value in values])
        rows[:, ours] = codes[cells.counts[:, theirs].argmax(axis=1)]
    with model.lock:
        labels = model.engine.run(rows, PREDICT).cluster
    ids, columns = np.unique(labels, return_inverse=True)
    votes, is_clustered = np.zeros((state.tracks.size, len(ids))), cells.cluster != NONE
    np.add.at(votes, (cells.cluster[is_clustered], columns[is_clustered]), cells.weight[is_clustered])
    return dict(sorted(zip(state.tracks.id.tolist(), ids[votes.argmax(axis=1)].tolist(), strict=True)))


def exported(site: Learner, min_count: int) -> Learner:
    result = copy.copy(site)
    result.engine = export.coarsened(site.engine, min_count)
    result.categories = result.counted_categories()
    return result
