"""Where a fleet's models are kept and called. `evostream.dask` has a store that spans workers."""

from __future__ import annotations

import math
import pickle
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numba

# Kernels run side by side, but the Python around them takes turns. With fewer rows than this for each key,
# or in all, threads would lose more time in handing over than they gain.
THREADED_ROWS_A_KEY, THREADED_ROWS = 32, 2048
# So would they until a key has had this many rows, as a young model's time is mostly passes, in Python.
THREADED_AGE = 2000


class Call(NamedTuple):
    """A method of one key's model, and its arguments."""

    method: str
    arguments: tuple[Any, ...]
    n_rows: int = 0  # as a measure of the work


class Reply(NamedTuple):
    """What the method returned, and what the fleet needs to know of the model afterwards."""

    answer: Any
    features: tuple[Hashable, ...]
    overdue_at: float


# Given each key's reply as soon as it is there, perhaps in another thread. What it returns is kept instead.
Receiver = Callable[[Hashable, Reply], Reply]


def as_it_is(key: Hashable, reply: Reply) -> Reply:
    return reply


class KeyStore:
    """The models by key, in this process. A key that has none gets a blank one when it is needed."""

    def __init__(self, blank: bytes, models: dict[Hashable, Any], n_samples: int = 0) -> None:
        self.blank = blank  # pickled
        self.models = models
        self.n_samples = n_samples

    def get(self, key: Hashable) -> Any:
        """The model, for a caller that only reads it."""
        if key not in self.models:
            self.models[key] = pickle.loads(self.blank)
        return self.models[key]

    def lend(self, key: Hashable) -> Any:
        """The model, for a caller that may change it."""
        return self.get(key)

    def put(self, key: Hashable, model: Any) -> None:
        self.models[key] = model

    def drop(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self.models.pop(key, None)

    def run(
        self, calls: Mapping[Hashable, Call], changes: bool = True, receive: Receiver = as_it_is
    ) -> dict[Hashable, Reply]:
        """Make the calls, on all cores if that pays. `changes` is false if they only read the models."""
        n_rows = sum(call.n_rows for call in calls.values())
        is_large = n_rows >= max(THREADED_ROWS, THREADED_ROWS_A_KEY * len(calls))
        is_large &= self.n_samples + n_rows >= THREADED_AGE * len(calls)
        return self.run_in_threads(calls, numba.config.NUMBA_NUM_THREADS if is_large else 1, receive)

    def run_in_threads(
        self, calls: Mapping[Hashable, Call], n_threads: int, receive: Receiver = as_it_is
    ) -> dict[Hashable, Reply]:
        replies: dict[Hashable, Any] = dict.fromkeys(calls)
        waiting, counting = list(calls.items())[::-1], threading.Lock()

        def work() -> None:
            try:
                while True:
                    with counting:
                        if not waiting:
                            return
                        key, call = waiting.pop()
                    model = KeyStore.get(self, key)
                    before = model.n_samples
                    try:
                        answer = getattr(model, call.method)(*call.arguments)
                    finally:
                        with counting:
                            self.n_samples += model.n_samples - before
                    reply = Reply(answer, model.features, getattr(model, "overdue_at", math.inf))
                    replies[key] = receive(key, reply)
            finally:
                with counting:
                    waiting.clear()  # after an error or an interrupt, the other threads stop too

        if (n_helpers := min(n_threads, len(calls)) - 1) < 1:
            work()
            return replies
        with ThreadPoolExecutor(n_helpers) as pool:
            helpers = [pool.submit(work) for _ in range(n_helpers)]
            work()
        for helper in helpers:
            helper.result()
        return replies

    def local(self) -> KeyStore:
        """A store in this process, to take this one's place."""
        return self
