"""What a model for each key costs: time, memory, checkpoints, and the gain from more cores.

python benchmarks/fleets.py [costs] [cores] [--keys 10000]

`cores` gives one batch over all keys to one thread, to two threads and to two Dask workers, and checks that
the answers are the same. It times the clock, so run it on a quiet machine. It needs the extra `dask`.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import copy
import gc
import importlib
import itertools
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numba
import numpy as np
import psutil
from printing import print_header, print_row
from streams import mixture

from evostream import Monitor, MultivariateGaussianAnomaly, PerKey, load

PARTS = "costs", "cores"
KINDS = {"detector": MultivariateGaussianAnomaly, "monitor": Monitor}
FEATURES, CLUSTERS = 8, 4
# A young key has had this many rows, half of them in each of two batches, and an old one that many.
YOUNG_ROWS, OLD_ROWS = 4, 5000
# Lone models are timed over this many. Copies of an old one must outweigh the freed memory they reuse.
LONE_MODELS, OLD_COPIES = 100, 1000
CHANGED_KEYS = 10
# The batch that is shared among cores has this many rows for each key.
BATCH_ROWS = 500


def rows(n, n_keys=1):
    """Each key's rows are a minute apart."""
    return mixture(n, FEATURES, CLUSTERS, seed=0)[0], 60.0 * (np.arange(n) // n_keys), np.arange(n) % n_keys


def seconds(call, *arguments, **named):
    start = time.perf_counter()
    call(*arguments, **named)
    return time.perf_counter() - start


def resident():
    gc.collect()
    return psutil.Process().memory_info().rss


def halves(n):
    return slice(n // 2), slice(n // 2, n)


def costs_of(kind, n_keys):
    """It runs in a process of its own, where no freed memory lies about to be used again."""
    old, (X, t, _) = KINDS[kind](), rows(OLD_ROWS)
    old.process_many(X, t=t)  # which also loads the kernels
    before = resident()
    copies = [copy.deepcopy(old) for _ in range(OLD_COPIES)]
    old_bytes = (resident() - before) / len(copies)

    (X, t, keys), fleet = rows(n_keys * YOUNG_ROWS, n_keys), PerKey(KINDS[kind](), by="host", max_keys=None)
    before = resident()
    together = sum(
        seconds(fleet.process_many, X[half], t=t[half], keys=keys[half]) for half in halves(len(X))
    )
    young_bytes = (resident() - before) / n_keys

    def run_alone(key):
        model = KINDS[kind]()
        for half in halves(YOUNG_ROWS):
            model.process_many(X[key::n_keys][half], t=t[key::n_keys][half])

    alone = np.mean([seconds(run_alone, key % n_keys) for key in range(LONE_MODELS)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fleet.evo")
        first = seconds(fleet.save, path)
        fleet.learn_many(X[:CHANGED_KEYS], t=t[-1] + 60, keys=keys[:CHANGED_KEYS])
        again, size, opening = seconds(fleet.save, path), path.stat().st_size, seconds(load, path)
    return {
        f"a row of a batch over {n_keys:,} young keys, ms": f"{1e3 * together / len(X):.2f}",
        "the same against one young key alone": f"{together / n_keys / alone:.2f}×",
        f"memory of a key after {YOUNG_ROWS} rows, kB": f"{young_bytes / 1e3:.0f}",
        f"and after {OLD_ROWS:,} rows, kB": f"{old_bytes / 1e3:.0f}",
        f"saving all {n_keys:,} keys, s": f"{first:.2f}",
        f"saving again after {CHANGED_KEYS} have changed, s": f"{again:.3f}",
        "loading, s": f"{opening:.2f}",
        "the file, MB": f"{size / 1e6:.1f}",
    }


def costs(n_keys):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        columns = list(pool.map(costs_of, KINDS, [n_keys] * len(KINDS)))
    print_header(f"{FEATURES} features", *KINDS)
    for name in columns[0]:
        print_row(name, *(column[name] for column in columns))


def timed_batch(kind, n_keys, age, place):
    """Each key has had `age` rows. They are copies of one key, which saves the time of learning them."""
    X, t, keys = rows(n_keys * (BATCH_ROWS + 1), n_keys)
    fleet, old = PerKey(KINDS[kind](), by="host", max_keys=None), KINDS[kind]()
    t += 60.0 * age
    if age:
        old.process_many(rows(age)[0], t=rows(age)[1])
        for key in range(n_keys):
            fleet._fleet.models.put(key, copy.deepcopy(old))
    with place(fleet):
        # The first row of each key takes its model to a worker, where it then stays.
        fleet.process_many(X[:n_keys], t=t[:n_keys], keys=keys[:n_keys])
        start = time.perf_counter()
        scores = fleet.process_many(X[n_keys:], t=t[n_keys:], keys=keys[n_keys:]).score
        return time.perf_counter() - start, scores


def threads(n):
    return lambda fleet: patch.object(numba.config, "NUMBA_NUM_THREADS", n)


def warm_up():
    """The loading of kernels is paid once for each process, whatever the job's size."""
    for kind in KINDS:
        timed_batch(kind, 1, OLD_ROWS, nullcontext)


def cores(n_keys):
    from distributed import Client, LocalCluster

    from evostream.dask import spread

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Even with no dashboard the scheduler serves its health, by default on every interface.
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    warm_up()
    with LocalCluster(n_workers=2, processes=True, **local) as cluster, Client(cluster) as client:
        client.run(lambda: importlib.import_module("evostream.dask").__name__)
        client.run(warm_up)
        print_header(f"{n_keys:,} keys, {BATCH_ROWS} rows each", "one thread", "two threads", "two workers")
        for kind, age in itertools.product(KINDS, (0, OLD_ROWS)):
            alone, expected = timed_batch(kind, n_keys, age, threads(1))
            shared = [timed_batch(kind, n_keys, age, place) for place in (threads(2), spread)]
            if not all(np.array_equal(scores, expected) for _, scores in shared):
                raise SystemExit("The scores differ from those of one thread.")
            name = f"{kind}s after {age:,} rows" if age else f"new {kind}s"
            print_row(name, f"{alone:.1f} s", *(f"{alone / seconds:.2f}×" for seconds, _ in shared))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--keys", type=int, default=1000, help="how many keys the fleet has")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if arguments.keys < CHANGED_KEYS:
        parser.error(f"--keys must be at least {CHANGED_KEYS}")
    if "costs" in parts:
        costs(arguments.keys)
    if "cores" in parts:
        cores(arguments.keys)


if __name__ == "__main__":
    main()
