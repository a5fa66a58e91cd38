"""A fleet's models on Dask's workers, with each key's rows in order.

The keys are dealt into shards, and each shard's models stay on one worker from batch to batch. The client
keeps the models as it last fetched them, and the batches since then. So whatever happens to a worker,
doing those batches again gives the same models.
"""

from __future__ import annotations

import pickle
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import dask
from distributed import Client, Future, get_client

from evostream.models.per_key import PerKey, kept_on
from evostream.models.per_key_shelf import Reply, Round, Shelf, Visit

# Past this many bytes of batches the models are fetched, which bounds the client's memory and a recovery.
MOST_LOGGED_BYTES = 2**26
# A shard that was lost is sent with its batch in one task, so it can hardly be lost again unless workers die.
ATTEMPTS = 10


@contextmanager
def spread(fleet: PerKey, client: Client | None = None) -> Iterator[PerKey]:
    """Within this block, a fleet's batch calls run on Dask's workers, with the same answers as here.

    The keys are shared among as many workers as there are at the start. If one dies, another takes over.
    All else works too, `save` included, but first fetches the models that have changed. After the block
    the fleet is whole in this process, even if the cluster has gone.

    Parameters
    ----------
    fleet
        A `PerKey`.
    client
        A `distributed.Client`. By default, the current one.

    Examples
    --------
    >>> from evostream import Monitor
    >>> fleet = PerKey(Monitor(), by="host")
    >>> local = {"processes": False, "n_workers": 2, "dashboard_address": "127.0.0.1:0"}
    >>> with Client(**local) as client, spread(fleet, client):
    ...     fleet.learn_many([[12.0], [90.0], [14.0]], keys=["a", "b", "a"])
    >>> fleet["a"].n_rows
    2

    """
    if not issubclass(type(fleet), PerKey):
        raise TypeError(
            f"spread shares out the keys of a PerKey, not a {type(fleet).__name__}. "
            "Wrap the model in one, or use learn() for a table with no keys."
        )
    client = get_client() if client is None else client
    client.wait_for_workers(1)
    with kept_on(fleet, lambda shelf: SpreadShelf(shelf, client)):
        yield fleet


class Order(NamedTuple):
    """What a worker is to do for a shard, in this sequence."""

    blank: Any
    stale: set[Hashable]  # keys to forget
    models: dict[Hashable, Any]  # to take in
    replayed: list[bytes]  # rounds whose answers were given already
    round: bytes | None
    wanted: set[Hashable]  # keys whose models to send back


class Outcome(NamedTuple):
    replies: list[Reply]
    n_samples: int  # how many the round taught
    models: dict[Hashable, Any]
    warnings: list[Any]  # for the client to raise, where the user sees them


class Station:
    """A shard's models on a worker, changed in place. As a task's result, it is freed with its client."""

    def __init__(self) -> None:
        self.models: dict[Hashable, Any] = {}
        self.turn: int | None = 0

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask may copy or spill a result at any time, even in mid-change. Such a copy is empty, and says so.
        return Station, ()


def _work(station: Station, turn: int, packed: bytes) -> bytes | None:
    """None unless the station has done exactly the orders before this one."""
    if station.turn != turn:
        return None
    station.turn, order = None, pickle.loads(packed)
    shelf = Shelf(order.blank, station.models)
    shelf.drop(order.stale)
    shelf.models.update(order.models)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for earlier in order.replayed:
            shelf.run(pickle.loads(earlier))
        caught.clear()
        before = shelf.n_samples
        replies = [] if order.round is None else shelf.run(pickle.loads(order.round))
    station.turn = turn + 1
    wanted = {key: shelf.model(key) for key in order.wanted}
    return pickle.dumps(Outcome(replies, shelf.n_samples - before, wanted, [one.message for one in caught]))


class Shard:
    """What the client knows of the keys that are on one worker."""

    def __init__(self) -> None:
        self.n_keys = 0
        self.log: list[bytes] = []  # the rounds since the models were fetched
        self.ahead: set[Hashable] = set()  # the keys that those changed
        self.worker: str | None = None
        self.lose()

    def lose(self) -> None:
        """Trust nothing that the worker has."""
        self.station: Future | None = None
        self.turn = 0
        self.held: set[Hashable] = set()  # the keys whose latest models the worker has
        self.stale: set[Hashable] = set()  # and those whose models it should forget


class SpreadShelf(Shelf):
    """Its own `models` are as they were when last fetched. They change only while nothing is logged."""

    def __init__(self, shelf: Shelf, client: Client) -> None:
        super().__init__(shelf.blank, shelf.models, shelf.n_samples)
        self._client = client
        self._shards = [Shard() for _ in client.nthreads()] or [Shard()]
        self._homes: dict[Hashable, Shard] = {}
        self._logged_bytes = 0

    def model(self, key: Hashable) -> Any:
        self._fetch()
        return super().model(key)

    def lend(self, key: Hashable) -> Any:
        self._recall([key])
        return super().lend(key)

    def put(self, key: Hashable, model: Any) -> None:
        self._recall([key])
        super().put(key, model)

    def drop(self, keys: Iterable[Hashable]) -> dict[Hashable, Any]:
        self._recall(keys := list(keys))
        return super().drop(keys)

    def run(self, round: Round) -> list[Reply]:
        """If it fails, no key has learned from it."""
        parts = self._shared_out(round)
        packed = {shard: pickle.dumps(part) for shard, part in parts.items()}
        try:
            outcomes = self._carry_out({shard: (parts[shard].visits, packed[shard]) for shard in parts})
        except BaseException:
            for shard, part in parts.items():
                self._note(shard, bare := part._replace(visits=[]), pickle.dumps(bare))
            raise
        for shard, part in parts.items():
            self._note(shard, part, packed[shard])
            self.n_samples += outcomes[shard].n_samples
        for outcome in outcomes.values():
            for warning in outcome.warnings:
                warnings.warn(warning, stacklevel=4)
        replies = {
            id(visit): reply
            for shard, part in parts.items()
            for visit, reply in zip(part.visits, outcomes[shard].replies, strict=True)
        }
        return [replies[id(visit)] for visit in round.visits]

    def plain(self) -> Shelf:
        shelf = Shelf(self.blank, self.models)
        try:
            with suppress(Exception):  # what cannot be fetched is learned again here
                self._fetch()
        finally:
            for shard in self._shards:
                shard.lose()
                while shard.log:
                    shelf.run(pickle.loads(shard.log.pop(0)))
                shard.ahead.clear()
        shelf.n_samples = self.n_samples
        return shelf

    def _shared_out(self, round: Round) -> dict[Shard, Round]:
        """Keys with no home go, the busiest first, to the shard that has least to do."""
        if self._logged_bytes > MOST_LOGGED_BYTES:
            self._fetch()
        loads = dict.fromkeys(self._shards, 0)
        for visit in sorted(round.visits, key=lambda v: (v.key not in self._homes, -len(v.columns.values))):
            if visit.key not in self._homes:
                self._homes[visit.key] = min(loads, key=lambda shard: (loads[shard], shard.n_keys))
                self._homes[visit.key].n_keys += 1
            loads[self._homes[visit.key]] += len(visit.columns.values)
        parts = {shard: round._replace(visits=[], retired=[]) for shard in self._shards}
        for visit in round.visits:
            parts[self._homes[visit.key]].visits.append(visit)
        for key in dict.fromkeys(round.retired):
            if key in self._homes:
                parts[self._homes[key]].retired.append(key)
            else:
                self.models.pop(key, None)
        return {shard: part for shard, part in parts.items() if part.visits or part.retired}

    def _note(self, shard: Shard, part: Round, packed: bytes) -> None:
        """Keep the books for a round that is done."""
        kept = {visit.key for visit in part.visits if visit.is_kept}
        for key in part.retired:
            self.models.pop(key, None)
            shard.ahead.discard(key)
            shard.held.discard(key)
            if key not in kept:
                self._homes.pop(key).n_keys -= 1
        shard.held |= kept
        if part.changes_models:
            shard.log.append(packed)
            shard.ahead |= kept
            self._logged_bytes += len(packed)

    def _recall(self, keys: list[Hashable]) -> None:
        """These keys' models are about to change in this process."""
        self._fetch()
        for key in keys:
            if shard := self._homes.pop(key, None):
                shard.n_keys -= 1
                shard.held.discard(key)
                shard.stale.add(key)

    def _fetch(self) -> None:
        if not self._logged_bytes:
            return
        for shard, outcome in self._carry_out(
            {shard: ([], None) for shard in self._shards if shard.log}
        ).items():
            self.models.update(outcome.models)
            shard.log, shard.ahead = [], set()
        self._logged_bytes = 0

    def _carry_out(self, jobs: dict[Shard, tuple[list[Visit], bytes | None]]) -> dict[Shard, Outcome]:
        """Have each shard do its round or, with none, send back its changed models."""
        outcomes: dict[Shard, Outcome] = {}
        try:
            for _ in range(ATTEMPTS):
                self._place()
                futures = {
                    shard: self._submit(shard, *job) for shard, job in jobs.items() if shard not in outcomes
                }
                for shard, result in zip(futures, self._client.gather(list(futures.values())), strict=True):
                    if result is None:
                        shard.lose()
                    else:
                        outcomes[shard] = pickle.loads(result)
                if len(outcomes) == len(jobs):
                    return outcomes
            raise RuntimeError(
                "Dask's workers keep losing the fleet's models. Give them more memory, or lower max_keys."
            )
        except BaseException:
            for shard in jobs:
                shard.lose()
            raise

    def _place(self) -> None:
        """Move the shards whose workers have gone, or are shared while another is free."""
        counts = Counter(dict.fromkeys(self._client.nthreads(), 0))
        counts.update(shard.worker for shard in self._shards if shard.worker in counts)
        for shard in self._shards:
            freest = min(counts, key=counts.__getitem__, default=None)
            if shard.worker in counts:
                if counts[shard.worker] <= counts[freest] + 1:
                    continue
                counts[shard.worker] -= 1
            shard.lose()
            shard.worker = freest
            counts.update([] if freest is None else [freest])

    def _submit(self, shard: Shard, visits: list[Visit], round: bytes | None) -> Future:
        where = {"workers": [shard.worker], "allow_other_workers": True} if shard.worker else {}
        needed, replayed = set(), []
        if shard.station is None:
            shard.station = self._client.submit(Station, pure=False, **where)
            needed, replayed, shard.held = set(shard.ahead), shard.log, set(shard.ahead)
        needed |= {visit.key for visit in visits if not visit.is_new} - shard.held
        models = {key: self.models[key] for key in needed if key in self.models}
        order = Order(
            self.blank, shard.stale, models, replayed, round, shard.ahead if round is None else set()
        )
        packed, turn = pickle.dumps(order), shard.turn
        shard.turn, shard.stale = turn + 1, set()
        # The rows start in this process, so Dask's advice to load them on the workers does not apply.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self._client.submit(_work, shard.station, turn, packed, pure=False, **where)
