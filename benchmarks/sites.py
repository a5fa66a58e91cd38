"""Merged models against one model, and what many machines would gain. For docs/sites.md and docs/dask.md.

python benchmarks/sites.py [quality] [merging] [workers] [--data FOLDER]

With both `merging` and `workers` it ends with an estimate for 100 machines.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import functools
import math
import pickle
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score
from streams import labelled_sets, mixture

from evostream import EvolvingGaussianClusterer

PARTS = "quality", "merging", "workers"
SITES = 8
WIDE_FEATURES = 16, 32, 64, 128
# The timed jobs' data: this many features and clusters.
FEATURES, CLUSTERS = 10, 8
SITE_ROWS = 2000
# Learning a thousand sites would take far longer than merging them, so they are copies of this many.
DISTINCT_SITES = 50
PARTITIONS = 16
MACHINES = 100
# For the estimate: one gigabit a second, which is not measured here.
NETWORK_BYTES_A_SECOND = 125e6


def learned(X):
    model = EvolvingGaussianClusterer()
    model.learn_many(X)
    return model


def data_sets(folder):
    if folder is not None:
        for name, X, y in labelled_sets(folder):
            order = np.random.default_rng(0).permutation(len(y))
            yield name, X[order], y[order]
    for features in WIDE_FEATURES:
        yield f"mixture, d = {features}", *mixture(8000, features, CLUSTERS, seed=0)


def splits(y):
    """The site of each row: at random, and by cluster. With too few clusters, sites share one."""
    rng = np.random.default_rng(1)
    anywhere = rng.integers(SITES, size=len(y))
    labels, rank = np.unique(np.maximum(y, -1), return_inverse=True)
    count, rank = np.count_nonzero(labels >= 0), rank - (labels[0] < 0)
    home = rank + count * rng.integers(max(SITES // count, 1), size=len(y))
    return anywhere, np.where(y < 0, anywhere, home % SITES)


def merges(sites):
    """All at once, the same backwards, one by one in a shuffled order, and in pairs."""
    yield sites[0].merge(*sites[1:])
    yield sites[-1].merge(*sites[-2::-1])
    shuffled = [sites[index] for index in np.random.default_rng(2).permutation(len(sites))]
    yield functools.reduce(EvolvingGaussianClusterer.merge, shuffled)
    while len(sites) > 1:
        sites = [left.merge(right) for left, right in zip(sites[::2], sites[1::2], strict=True)]
    yield sites[0]


def quality(folder):
    print("| data | one model | at random: mean | worst order | by cluster: mean | worst order |")
    print("|---|--:|--:|--:|--:|--:|")
    table = []
    for name, X, y in data_sets(folder):

        def ari(model, X=X, y=y):
            return adjusted_rand_score(y[y >= 0], model.predict_many(X[y >= 0]))

        row = [ari(learned(X))]
        for site in splits(y):
            scores = [ari(model) for model in merges([learned(X[site == at]) for at in range(SITES)])]
            row += [np.mean(scores), min(scores)]
        table.append(row)
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in row)} |", flush=True)
    print(f"| **mean** | {' | '.join(f'{value:.3f}' for value in np.mean(table, axis=0))} |\n")


def merging(most):
    """Returns the seconds for one merge in Dask's tree, and the bytes of a model."""
    from evostream.dask import FAN_IN

    distinct = [
        learned(mixture(SITE_ROWS, FEATURES, CLUSTERS, seed)[0]) for seed in range(min(most, DISTINCT_SITES))
    ]
    X, y = mixture(5000, FEATURES, CLUSTERS, seed=DISTINCT_SITES)
    distinct[0].merge(distinct[-1])  # loads the kernels
    print("| site models | seconds to merge | ms a model | ARI |\n|--:|--:|--:|--:|")
    seconds = {}
    for count in sorted({FAN_IN, min(100, most), most}):
        first, *others = (distinct[index % len(distinct)] for index in range(count))
        start = time.perf_counter()
        merged = first.merge(*others)
        seconds[count] = taken = time.perf_counter() - start
        ari = adjusted_rand_score(y, merged.predict_many(X))
        print(f"| {count:,} | {taken:.2f} | {1000 * taken / count:.1f} | {ari:.3f} |", flush=True)
    size = len(pickle.dumps(merged))
    print(f"\nA merged model of {FEATURES} features takes {size / 1000:,.0f} kB.\n")
    return seconds[FAN_IN], size


def partition(rows, seed):
    return mixture(rows, FEATURES, CLUSTERS, seed)[0]


def collection(rows, partitions):
    """Each worker makes its own rows, as it would read its own files."""
    import dask
    import dask.array as da

    blocks = [dask.delayed(partition)(rows, seed) for seed in range(partitions)]
    return da.concatenate([da.from_delayed(block, (rows, FEATURES), float) for block in blocks])


def workers(job_seconds):
    """Returns the rows a second of each of two workers."""
    from distributed import Client, LocalCluster

    from evostream.dask import learn

    probe = partition(min(300_000, int(job_seconds * 5000)), seed=0)
    learned(probe[:5000])
    start = time.perf_counter()
    learned(probe)
    rows = int(len(probe) * job_seconds / (time.perf_counter() - start) / PARTITIONS)
    print("| workers | rows | seconds | rows a second | speed-up |\n|--:|--:|--:|--:|--:|")
    seconds, centres = [], []
    for count in (1, 2):
        local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        # Even with no dashboard the scheduler serves its health, by default on every interface.
        local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=count, processes=True, **local) as cluster, Client(cluster) as client:
            client.run(learned, probe[:5000])  # imports and loads the kernels, which is not timed
            start = time.perf_counter()
            model = learn(EvolvingGaussianClusterer(), collection(rows, PARTITIONS))
            seconds.append(time.perf_counter() - start)
        centres.append(model.centers)
        rate, gain = model.n_samples / seconds[-1], seconds[0] / seconds[-1]
        print(
            f"| {count} | {model.n_samples:,} | {seconds[-1]:.1f} | {rate:,.0f} | {gain:.2f}× |", flush=True
        )
    if centres[0] != centres[1]:
        raise SystemExit("One worker and two gave different models.")
    print()
    return rate / 2


def estimate(rate, merge_seconds, size):
    from evostream.dask import FAN_IN

    levels = math.ceil(math.log(MACHINES, FAN_IN))
    tree = levels * (merge_seconds + FAN_IN * size / NETWORK_BYTES_A_SECOND)
    print(
        f"**An estimate, not a measurement:** {MACHINES} machines with one worker and one partition each, at "
        f"the {rate:,.0f} rows a second measured above, then {levels} levels of merges that take "
        f"{tree:.1f} s in all on a 1 Gbit/s network. It leaves out reading, start-up and stragglers.\n"
    )
    print(f"| rows | one worker, s | {MACHINES} machines, s | speed-up |\n|--:|--:|--:|--:|")
    for rows in (10**7, 10**8, 10**9, 10**10):
        alone, together = rows / rate, rows / rate / MACHINES + tree
        print(f"| {rows:,} | {alone:,.0f} | {together:,.1f} | {alone / together:.0f}× |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, help="a folder of .npz files with X and y; y < 0 is noise")
    parser.add_argument("--models", type=int, default=1000, help="the most site models to merge")
    parser.add_argument("--seconds", type=float, default=60, help="about how long one worker's job takes")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if arguments.models < 1 or arguments.seconds < 1:
        parser.error("--models and --seconds must be at least 1")
    if "quality" in parts:
        quality(arguments.data)
    cost = merging(arguments.models) if "merging" in parts else None
    rate = workers(arguments.seconds) if "workers" in parts else None
    if cost and rate:
        estimate(rate, *cost)


if __name__ == "__main__":
    main()
