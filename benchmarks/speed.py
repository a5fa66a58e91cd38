"""Speed on one thread, beside the peers in the same run. For docs/benchmarks.md.

python benchmarks/speed.py [peers] [pauses] [start] [growth]
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import functools
import pickle
import subprocess
import sys
import tempfile
import time

import numpy as np
from river import anomaly, cluster
from sklearn.cluster import Birch
from streams import as_dicts, in_unit_box, mixture, standardised

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly

WIDTHS, CLUSTERS = (2, 8, 32), 10
# evostream starts from nothing, so its merge passes count. The peers are slow enough to judge on a prefix.
ROWS, PEER_ROWS, DBSTREAM_ROWS = 200_000, 20_000, 4000
BATCH_ROWS, REPEATS = 1000, 5
PAIRS = (
    ("predict and learn", "River KMeans"),
    ("predict and learn", "River DBSTREAM"),
    ("score and learn", "River HalfSpaceTrees"),
    ("`learn_many`", "scikit-learn Birch"),
)
FIRST_USE = """
from evostream import EvolvingGaussianClusterer
model = EvolvingGaussianClusterer()
for i in range(100):
    x = {"a": i * 0.618 % 1, "b": i * 0.414 % 1}
    model.predict_one(x)
    model.learn_one(x)
"""


def stream(d, rows=ROWS):
    return standardised(mixture(rows, d, CLUSTERS, seed=0)[0])


def seconds(job, *arguments, **keywords):
    start = time.perf_counter()
    job(*arguments, **keywords)
    return time.perf_counter() - start


def one_at_a_time(model, samples):
    answer, learn = getattr(model, "score_one", None) or model.predict_one, model.learn_one
    for x in samples:
        answer(x)
        learn(x)


def in_batches(model, X):
    learn = getattr(model, "learn_many", None) or model.partial_fit
    for start in range(0, len(X), BATCH_ROWS):
        learn(X[start : start + BATCH_ROWS])


def microseconds(runs):
    """For each sample, in the best of several runs. The runs take turns, as a machine's speed varies."""
    times = [
        [seconds(feed, make(), rows) / len(rows) for feed, make, rows in runs.values()]
        for _ in range(REPEATS)
    ]
    return dict(zip(runs, np.min(times, axis=0) * 1e6, strict=True))


def peers():
    print("| job | peer | d | evostream, µs | peer, µs | ratio |\n|---|---|--:|--:|--:|--:|")
    for d in WIDTHS:
        X, radius = stream(d), 0.3 * d**0.5
        samples, boxed = as_dicts(X), as_dicts(in_unit_box(X)[:PEER_ROWS])
        kmeans = functools.partial(cluster.KMeans, CLUSTERS, seed=0)
        dbstream = functools.partial(cluster.DBSTREAM, radius, fading_factor=0.001, cleanup_interval=100)
        trees = functools.partial(anomaly.HalfSpaceTrees, seed=0)
        birch = functools.partial(Birch, threshold=radius, n_clusters=None, compute_labels=False)
        times = microseconds({
            "predict and learn": (one_at_a_time, EvolvingGaussianClusterer, samples),
            "River KMeans": (one_at_a_time, kmeans, samples[:PEER_ROWS]),
            "River DBSTREAM": (one_at_a_time, dbstream, samples[:DBSTREAM_ROWS]),
            "score and learn": (one_at_a_time, MultivariateGaussianAnomaly, samples),
            "River HalfSpaceTrees": (one_at_a_time, trees, boxed),
            "`learn_many`": (in_batches, EvolvingGaussianClusterer, X),
            "scikit-learn Birch": (in_batches, birch, X[:PEER_ROWS]),
        })  # fmt: skip
        for job, peer in PAIRS:
            ours, theirs = times[job], times[peer]
            print(f"| {job} | {peer} | {d} | {ours:.2f} | {theirs:.1f} | {theirs / ours:.1f}× |", flush=True)


def pauses():
    print("| d | first 2,000 samples, s | median, µs | 99.9th percentile, µs | worst, ms |")
    print("|--:|--:|--:|--:|--:|")
    for d in WIDTHS:
        # The passes fall on the same samples in every run, and the machine's own stalls do not.
        samples, models = as_dicts(stream(d)), [EvolvingGaussianClusterer() for _ in range(REPEATS)]
        times = np.min([[seconds(model.learn_one, x) for x in samples] for model in models], axis=0)
        median, rare = np.percentile(times, [50, 99.9]) * 1e6
        print(f"| {d} | {times[:2000].sum():.2f} | {median:.1f} | {rare:.1f} | {times.max() * 1e3:.0f} |")


def start():
    print("| compile cache | import and 100 samples, s |\n|---|--:|")
    with tempfile.TemporaryDirectory() as cache:
        # Without Python's own cache, every import would be compiled again too.
        variables = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
        run = functools.partial(subprocess.run, [sys.executable, "-c", FIRST_USE], env=variables, check=True)
        print(f"| cold | {seconds(run):.1f} |\n| warm | {min(seconds(run) for _ in range(REPEATS)):.1f} |")


def growth():
    print("| samples | d | `max_cells` | µs a sample | in the second half | model, MB |")
    print("|--:|--:|--:|--:|--:|--:|")
    cases = [(ROWS * factor, 8, 256) for factor in (1, 10)]
    cases += [(ROWS, d, 256) for d in (2, 32, 64, 65, 256)]
    cases += [(ROWS, 8, max_cells) for max_cells in (64, 1024, 4096)]
    for rows, d, max_cells in cases:
        model = EvolvingGaussianClusterer(max_cells=max_cells)
        first, second = (
            seconds(in_batches, model, half) / rows * 1e6 for half in np.split(stream(d, rows), 2)
        )
        size = len(pickle.dumps(model)) / 1e6
        print(f"| {rows:,} | {d} | {max_cells:,} | {first + second:.2f} | {2 * second:.2f} | {size:.2f} |")


def main():
    parts = {part.__name__: part for part in (peers, pauses, start, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    chosen = parser.parse_args().parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"no part {unknown.pop()}; choose from {', '.join(parts)}")
    for covariance in ("full", "diagonal"):  # compiles the kernels
        model = EvolvingGaussianClusterer(covariance=covariance)
        one_at_a_time(model, as_dicts(stream(8, 2000)))
        in_batches(model, stream(8, 2000))
    for name in chosen or parts:
        parts[name]()
        print(flush=True)


if __name__ == "__main__":
    main()
