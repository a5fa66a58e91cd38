"""What a model for each key costs: time, memory, checkpoints, and the gain from more cores.

python benchmarks/fleets.py [costs] [cores] [workers] [--keys 10000]

`cores` and `workers` time the clock, so run them on a quiet machine. `workers` needs the extra `dask`.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import copy
import gc
import importlib
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numba
import numpy as np
import psutil
from printing import print_header, print_row
from streams import mixture

from evostream import Monitor, MultivariateGaussianAnomaly, PerKey, load

PARTS = "costs", "cores", "workers"
KINDS = {"detector": MultivariateGaussianAnomaly, "monitor": Monitor}
FEATURES, CLUSTERS = 8, 4
# A young key has had this many rows, half of them in each of two batches, and an old one that many.
YOUNG_ROWS, OLD_ROWS = 4, 5000
# Lone models are timed over this many. Copies of an old one must outweigh the freed memory they reuse.
LONE_MODELS, OLD_COPIES = 100, 1000
CHANGED_KEYS = 10
# The job that is shared among cores: so many rows for each key, in batches of that many for each.
SHARED_ROWS, BATCH_ROWS = 1000, 250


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


def timed_scores(fleet, n_keys):
    X, t, keys = rows(n_keys * SHARED_ROWS, n_keys)
    parts = [slice(start, start + n_keys * BATCH_ROWS) for start in range(0, len(X), n_keys * BATCH_ROWS)]
    start = time.perf_counter()
    scores = [fleet.process_many(X[part], t=t[part], keys=keys[part]).score for part in parts]
    return time.perf_counter() - start, np.concatenate(scores)


def in_threads(kind, n_keys, n_threads):
    numba.config.NUMBA_NUM_THREADS, usual = n_threads, numba.config.NUMBA_NUM_THREADS
    try:
        return timed_scores(PerKey(KINDS[kind](), by="host", max_keys=None), n_keys)
    finally:
        numba.config.NUMBA_NUM_THREADS = usual


def warm_up():
    """The loading of kernels is paid once for each process, whatever the job's size."""
    for kind in KINDS:
        in_threads(kind, 2, 1)


def compare(n_keys, name, shared):
    warm_up()
    print_header(f"{n_keys:,} keys, {n_keys * SHARED_ROWS:,} rows", "one thread, s", f"{name}, s", "speed-up")
    for kind in KINDS:
        (alone, expected), (together, found) = in_threads(kind, n_keys, 1), shared(kind)
        if not np.array_equal(found, expected):
            raise SystemExit(f"The scores of {name} differ from those of one thread.")
        print_row(kind, f"{alone:.1f}", f"{together:.1f}", f"{alone / together:.2f}×")


def cores(n_keys):
    n_threads = numba.config.NUMBA_NUM_THREADS
    compare(n_keys, f"{n_threads} threads", lambda kind: in_threads(kind, n_keys, n_threads))


def workers(n_keys):
    from distributed import Client, LocalCluster

    from evostream.dask import spread

    def on_workers(kind):
        with spread(PerKey(KINDS[kind](), by="host", max_keys=None), client) as fleet:
            return timed_scores(fleet, n_keys)

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Even with no dashboard the scheduler serves its health, by default on every interface.
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, processes=True, **local) as cluster, Client(cluster) as client:
        client.run(lambda: importlib.import_module("evostream.dask").__name__)
        client.run(warm_up)
        compare(n_keys, "2 workers", on_workers)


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
    if "workers" in parts:
        workers(arguments.keys)


if __name__ == "__main__":
    main()
