"""A fleet's models on Dask's workers, with each key's rows in order.

Each key's model stays on one worker from batch to batch. The client keeps the model as it last fetched it,
and the calls since then. So whatever happens to the cluster, making those calls here gives the same model.
"""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import dask
from distributed import Client, Future, get_client

from evostream.dask.workers import running_workers
from evostream.models.key_store import Call, KeyStore, Receiver, Reply, as_it_is
from evostream.models.per_key import PerKey

# Past this many bytes of calls the models are fetched, which bounds the client's memory and a recovery.
MOST_LOGGED_BYTES = 2**26
# While it waits for answers, the client looks this often at whether their workers are still running.
POLL_SECONDS = 1.0


@contextmanager
def spread(fleet: PerKey, client: Client | None = None) -> Iterator[PerKey]:
    """Within this block, a fleet's batch calls run on Dask's workers, with the same answers as here.

    The keys are shared among the workers that are running. What a worker cannot do, because it has died
    or is paused or the scheduler is lost, this process does instead, with a warning. All else works too,
    `save` included, but first fetches the models that have changed.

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
    >>> local = {"processes": True, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    >>> with Client(n_workers=1, **local) as client, spread(fleet, client):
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
    with fleet._fleet.kept_in(lambda store: ClusterStore(store, client)):
        yield fleet


class Request(NamedTuple):
    """What a worker is to do, in this order."""

    stale: set[Hashable]  # keys to forget
    models: dict[Hashable, Any]  # to take in
    blank: bytes
    calls: dict[Hashable, Call]
    wanted: list[Hashable]  # keys whose models to send back


class Response(NamedTuple):
    replies: dict[Hashable, Reply]
    n_samples: int  # how many the calls taught
    models: dict[Hashable, Any]
    warnings: list[Any]  # for the client to raise, where the user sees them


class WorkerModels:
    """The models on a worker, changed in place. As a task's result, it is freed with its client."""

    def __init__(self) -> None:
        self.models: dict[Hashable, Any] = {}
        self.turn: int | None = 0

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask may copy or spill a result at any time, even in mid-change. Such a copy is empty, and says so.
        return WorkerModels, ()


def _serve(held: WorkerModels, turn: int, packed: bytes) -> bytes | None:
    """None unless these models have had exactly the requests before this one."""
    if held.turn != turn:
        return None
    held.turn, request = None, pickle.loads(packed)
    store = KeyStore(request.blank, held.models)
    store.drop(request.stale)
    store.models.update(request.models)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        replies = store.run_in_threads(request.calls, 1)  # Dask has a worker for each core
    held.turn, models = turn + 1, {key: store.get(key) for key in request.wanted}
    return pickle.dumps(Response(replies, store.n_samples, models, [one.message for one in caught]))


class Shard:
    """What the client knows of the models on one worker."""

    def __init__(self) -> None:
        self.held: Future | None = None
        self.turn = 0
        self.keys: set[Hashable] = set()  # whose latest models the worker has
        self.stale: set[Hashable] = set()  # and those whose models it should forget


class ClusterStore(KeyStore):
    """Its own `models` are as they were when last fetched, and `_log` has each one's calls since."""

    def __init__(self, store: KeyStore, client: Client) -> None:
        super().__init__(store.blank, store.models, store.n_samples)
        self._client = client
        self._shards: dict[str, Shard] = {}
        self._log: dict[Hashable, list[tuple[bytes, Call]]] = {}
        self._logged_bytes = 0
        self._has_warned, self._failure = False, ""

    def get(self, key: Hashable) -> Any:
        if key in self._log:
            self._fetch()
        return super().get(key)

    def lend(self, key: Hashable) -> Any:
        self.put(key, model := self.get(key))
        return model

    def put(self, key: Hashable, model: Any) -> None:
        self.drop([key])
        super().put(key, model)

    def drop(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self.models.pop(key, None)
            self._log.pop(key, None)
            for shard in self._shards.values():
                if key in shard.keys:
                    shard.keys.remove(key)
                    shard.stale.add(key)

    def run(
        self, calls: Mapping[Hashable, Call], changes: bool = True, receive: Receiver = as_it_is
    ) -> dict[Hashable, Reply]:
        if not calls:
            return {}
        workers = running_workers(self._client)
        if workers != self._shards.keys():
            self._fetch()
            self._shards = {address: Shard() for address in sorted(workers)}
        elif self._logged_bytes > MOST_LOGGED_BYTES:
            self._fetch()
        shares = self._shared_out(calls)
        replies: dict[Hashable, Reply] = {}
        responses = self._ask({address: (share, []) for address, share in shares.items()}, changes)
        for response in responses:
            replies |= response.replies
            self.n_samples += response.n_samples
        for key in replies if changes else ():
            self._log.setdefault(key, []).append((self.blank, calls[key]))
        if left := {key: call for key, call in calls.items() if key not in replies}:
            self._replay(left)
            replies |= super().run(left)
            if not self._has_warned:
                self._warn(workers)
        self._has_warned = bool(left)
        for warning in (warning for response in responses for warning in response.warnings):
            warnings.warn(warning, stacklevel=2)
        return {key: receive(key, replies[key]) for key in calls}

    def local(self) -> KeyStore:
        self._fetch()
        self._shards = {}
        return KeyStore(self.blank, self.models, self.n_samples)

    def _shared_out(self, calls: Mapping[Hashable, Call]) -> dict[str, dict[Hashable, Call]]:
        """Keys that no worker has go, the busiest first, to the one with least to do."""
        shares = {
            at: {key: calls[key] for key in shard.keys & calls.keys()} for at, shard in self._shards.items()
        }
        loads = {at: sum(1 + call.n_rows for call in share.values()) for at, share in shares.items()}
        homeless = [key for key in calls if not any(key in share for share in shares.values())]
        self._replay(homeless)
        for key in sorted(homeless, key=lambda key: -calls[key].n_rows) if shares else ():
            at = min(loads, key=lambda at: (loads[at], len(self._shards[at].keys)))
            shares[at][key] = calls[key]
            loads[at] += 1 + calls[key].n_rows
        return {at: share for at, share in shares.items() if share}

    def _fetch(self) -> None:
        """Bring every model here up to date."""
        running = running_workers(self._client) & self._shards.keys() if self._log else ()
        wanted = {at: list(self._shards[at].keys & self._log.keys()) for at in running}
        for response in self._ask({at: ({}, keys) for at, keys in wanted.items() if keys}, False):
            for key, model in response.models.items():
                self.models[key] = model
                del self._log[key]
        self._replay(list(self._log))
        self._logged_bytes = 0

    def _replay(self, keys: Iterable[Hashable]) -> None:
        """Make the logged calls of these keys again, here. Their warnings have been given."""
        with warnings.catch_warnings(action="ignore"):
            for key in self._log.keys() & keys:
                while self._log[key]:
                    blank, call = self._log[key].pop(0)
                    KeyStore(blank, self.models).run({key: call})
                del self._log[key]

    def _ask(
        self, jobs: dict[str, tuple[dict[Hashable, Call], list[Hashable]]], logs: bool
    ) -> list[Response]:
        """The responses of the workers that give one. The others' models are given up."""
        shards, futures, responses = {at: self._shards[at] for at in jobs}, {}, {}
        # Until it has answered, what a worker holds is unknown, and so it stays after an interrupt.
        self._shards.update({at: Shard() for at in jobs})
        self._failure = "A Dask worker died, was paused or ran short of memory"
        for at, (calls, wanted) in jobs.items():
            with self._noting_failure():
                futures[at] = self._submit(at, shards[at], calls, wanted, logs)
        for at, future in futures.items():
            with self._noting_failure():
                if (packed := self._result(at, future)) is not None:
                    responses[at] = pickle.loads(packed)
        self._shards.update({at: shards[at] for at in responses})
        return list(responses.values())

    def _submit(
        self, at: str, shard: Shard, calls: dict[Hashable, Call], wanted: list[Hashable], logs: bool
    ) -> Future:
        shard.held = shard.held or self._client.submit(WorkerModels, pure=False, workers=[at])
        models = {key: self.models[key] for key in calls.keys() - shard.keys if key in self.models}
        packed, turn = pickle.dumps(Request(shard.stale, models, self.blank, calls, wanted)), shard.turn
        shard.turn, shard.stale = turn + 1, set()
        shard.keys.update(calls)
        self._logged_bytes += len(packed) * logs
        # The rows start in this process, so Dask's advice to load them on the workers does not apply.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self._client.submit(_serve, shard.held, turn, packed, pure=False, workers=[at])

    def _result(self, at: str, future: Future) -> bytes | None:
        """Dask itself would wait for ever for a worker that is paused or gone."""
        while True:
            try:
                return future.result(POLL_SECONDS)
            except TimeoutError:
                if future.status == "error":
                    raise
                if at not in running_workers(self._client):
                    return None

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one that is the model's own comes again when this process makes the call
            self._failure = f"Dask failed with {error!r:.200}"

    def _warn(self, workers: set[str]) -> None:
        if self._client.status != "running":
            cause = "The connection to Dask's scheduler is lost"
        else:
            cause = self._failure if workers else "Dask's cluster has no running worker"
        warnings.warn(
            f"{cause}, so this process does the work. No row is lost. Check the cluster.", stacklevel=2
        )
