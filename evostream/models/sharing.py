"""Merging, matching and exporting what models have learned, across their names for features."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np

from evostream.engine import export, federation
from evostream.engine.settings import FULL
from evostream.engine.step import ABSTAIN, PREDICT
from evostream.models.categories import code_of
from evostream.models.clock import UNSTAMPED
from evostream.models.features import Features
from evostream.models.learner import Learner, require_few_enough
from evostream.packing import NONE


class NothingToExportError(ValueError):
    """Every cell of a model is too small to share."""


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
    _require_common_feature(model, site)
    cells, labels = site.engine.cells(), _labels_of_cells(model, site, PREDICT)
    ids, columns = np.unique(labels, return_inverse=True)
    votes, is_clustered = np.zeros((state.tracks.size, len(ids))), cells.cluster != NONE
    np.add.at(votes, (cells.cluster[is_clustered], columns[is_clustered]), cells.weight[is_clustered])
    return dict(sorted(zip(state.tracks.id.tolist(), ids[votes.argmax(axis=1)].tolist(), strict=True)))


def _labels_of_cells(model: Learner, site: Learner, jobs: int) -> np.ndarray:
    """The model's label for the middle of each of the site's cells."""
    state, cells = site.engine.state, site.engine.cells()
    own = cells.in_features(state.n_features)
    means = np.where(own.observed > 0, state.skew.to_user(own.mean), np.nan)[:, site.features.order]
    rows = model.features.rows(site.features.names, means, model.absent)
    for name in site.features.columns.keys() & model.features.columns.keys():
        # A cell stands for its commonest value.
        ours, theirs = model.features.columns[name], site.features.columns[name]
        values = [site.categories.get(code) for code in state.vocabulary.code[theirs].tolist()]
        codes = np.array([np.nan if value is None else code_of(ours, value) for value in values])
        rows[:, ours] = codes[cells.counts[:, theirs].argmax(axis=1)]
    with model.lock:
        return model.engine.run(rows, jobs).cluster


def with_ids_of(merged: Learner, previous: Learner) -> Learner:
    """A merged model, whose clusters take the ids that their rows had in the previous round."""
    if merged.engine.state.summary.n_cells and previous.engine.state.summary.n_cells:
        _require_common_feature(previous, merged)
        labels = _labels_of_cells(previous, merged, PREDICT | ABSTAIN)
        merged.engine = federation.renamed(merged.engine, previous.engine, labels)
    return merged


def _require_common_feature(model: Learner, site: Learner) -> None:
    if model.engine.state.summary.n_cells and model.features.slots.keys().isdisjoint(site.features.slots):
        raise ValueError("The two models have no feature in common, so their clusters cannot be matched.")


def exported(site: Learner, min_count: int) -> Learner:
    with site.lock:
        engine = export.coarsened(site.engine, min_count) if site.engine.state.summary.n_cells else None
    if engine is None:
        raise NothingToExportError(
            f"There is nothing to export: of {site.engine.state.n_samples:,} samples, too few lie "
            f"together to hide each among {min_count:,}. Learn more samples first, or lower min_count."
        )
    result = copy.copy(site)
    result.engine = engine
    result.categories = result.counted_categories()
    return result
