"""Which of the last pass's clusters each new one is, and the events that say so."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from evostream.packing import NONE


class Event(NamedTuple):
    """A change in the set of clusters: the ids in `before` gave way to those in `after`.

    `kind` is "birth", "merge", "split", "removal", "dormancy" or "return", and `sample` the number of
    samples learned by then. An id that is in both lives on.
    """

    kind: str
    sample: int
    before: tuple[int, ...]
    after: tuple[int, ...]


class Succession(NamedTuple):
    ids: np.ndarray
    parents: np.ndarray  # the old cluster that each new one continues or split from, or NONE
    events: list[Event]


def shared_weight(
    before: np.ndarray, after: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """The weight of the cells with each pair of labels. Label -1 is the last row and column."""
    rows, columns = shape[0] + 1, shape[1] + 1
    return np.bincount(before % rows * columns + after % columns, weights, rows * columns).reshape(
        rows, columns
    )


def succeed(shared: np.ndarray, old_ids: list[int], next_id: int, sample: int) -> Succession:
    """Each id goes with most of its weight, as `shared_weight` gives it. New ids count from `next_id`."""
    n_old, n_new = shared.shape[0] - 1, shared.shape[1] - 1
    sources, destinations = shared.argmax(axis=0).tolist(), shared.argmax(axis=1).tolist()
    ids, parents, heirs = [NONE] * n_new, [NONE] * n_new, {}
    olds, news = np.nonzero(shared[:-1, :-1])
    order = np.argsort(-shared[olds, news], kind="stable")
    for old, new in zip(olds[order].tolist(), news[order].tolist(), strict=True):
        if old not in heirs and ids[new] == NONE and (sources[new] == old or destinations[old] == new):
            ids[new], parents[new], heirs[old] = old_ids[old], old, new

    events, offspring, absorbed = [], defaultdict(list), defaultdict(list)
    for new in np.argsort(-shared[:, :-1].sum(axis=0), kind="stable").tolist():
        if ids[new] == NONE:
            ids[new], next_id = next_id, next_id + 1
            if sources[new] < n_old and shared[sources[new], new] > 0:
                parents[new] = sources[new]
                offspring[old_ids[sources[new]]].append(ids[new])
            else:
                events.append(Event("birth", sample, (), (ids[new],)))
    events += [Event("split", sample, (old,), (old, *born)) for old, born in offspring.items()]
    for old in range(n_old):
        if old in heirs:
            continue
        if destinations[old] < n_new and shared[old, destinations[old]] > 0:
            absorbed[ids[destinations[old]]].append(old_ids[old])
        else:
            events.append(Event("removal", sample, (old_ids[old],), ()))
    events += [Event("merge", sample, (kept, *gone), (kept,)) for kept, gone in absorbed.items()]
    return Succession(np.array(ids, np.int64), np.array(parents, np.int64), events)
