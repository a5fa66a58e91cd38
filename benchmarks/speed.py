"""Speed on one thread, beside the peers in the same run. For docs/benchmarks.md.

python benchmarks/speed.py [real] [young] [peers] [verdicts] [start] [growth] [--data FOLDER]
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import copy
import functools
import gc
import pickle
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from betula_cluster import Betula
from printing import print_header, print_row
from river import anomaly, cluster
from sklearn.cluster import Birch
from streams import as_dicts, in_unit_box, mixture, standardised

from evostream import EvolvingGaussianClusterer, Monitor, MultivariateGaussianAnomaly
from evostream.models.warming import compile_kernels

WIDTHS, CLUSTERS = (2, 8, 32), 10
# evostream starts from nothing, so its merge passes count. The peers are slow enough to judge on a prefix.
ROWS, PEER_ROWS, DBSTREAM_ROWS = 200_000, 20_000, 4000
BATCH_ROWS, REPEATS = 1000, 3
REAL_STREAMS = (
    *("tables/dry_bean", "tables/pendigits", "tables/letter", "tables/satimage", "moving/1csurr"),
    *(
        "embeddings/clinc20_minilm",
        "anomaly/shuttle",
        "anomaly/mammography",
        "servers/machine-2-1",
        "nab/nyc_taxi",
    ),
)
MONITORED = "nab/nyc_taxi", "servers/omi-1"
IN_ORDER, SCORED, REAL_PEER_ROWS = ("moving", "servers", "nab"), ("anomaly", "servers", "nab"), 3000
YOUNG_ROWS, VERDICTS = (300, 2000), 1000
PAIRS = (
    ("predict and learn", "River KMeans"),
    ("predict and learn", "River DBSTREAM"),
    ("score and learn", "River HalfSpaceTrees"),
    ("`learn_many`", "scikit-learn Birch"),
    ("`learn_many`", "Betula, its summary alone"),
)
TREES = functools.partial(anomaly.HalfSpaceTrees, seed=0)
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
        birch = functools.partial(Birch, threshold=radius, n_clusters=None, compute_labels=False)
        betula = functools.partial(Betula, CLUSTERS, feature="full", max_leaves=256)
        times = microseconds({
            "predict and learn": (one_at_a_time, EvolvingGaussianClusterer, samples),
            "River KMeans": (one_at_a_time, kmeans, samples[:PEER_ROWS]),
            "River DBSTREAM": (one_at_a_time, dbstream, samples[:DBSTREAM_ROWS]),
            "score and learn": (one_at_a_time, MultivariateGaussianAnomaly, samples),
            "River HalfSpaceTrees": (one_at_a_time, TREES, boxed),
            "`learn_many`": (in_batches, EvolvingGaussianClusterer, X),
            "scikit-learn Birch": (in_batches, birch, X[:PEER_ROWS]),
            "Betula, its summary alone": (in_batches, betula, X),
        })  # fmt: skip
        for job, peer in PAIRS:
            ours, theirs = times[job], times[peer]
            print(f"| {job} | {peer} | {d} | {ours:.2f} | {theirs:.1f} | {theirs / ours:.1f}× |", flush=True)


def pauses(make, samples):
    """Of `learn_one`: the 99.9th percentile in µs, and the worst in ms."""
    # The passes fall on the same samples in every run, and the machine's own stalls do not.
    times = np.min([[seconds(model.learn_one, x) for x in samples] for model in (make(), make())], axis=0)
    return f"{np.percentile(times, 99.9) * 1e6:.0f}", f"{times.max() * 1e3:.0f}"


def real(folder):
    print_header("stream", "d", "evostream, µs", "peer", "peer, µs", "ratio", "99.9%, µs", "worst, ms")
    for name in REAL_STREAMS:
        with np.load(folder / f"{name}.npz") as arrays:
            X, k = arrays["X"].astype(float), len(np.unique(arrays["y"]))
        X = X if name.startswith(IN_ORDER) else np.random.default_rng(0).permutation(X)
        if name.startswith(SCORED):
            make, peer, known = (
                MultivariateGaussianAnomaly,
                TREES,
                in_unit_box(X),
            )
        else:
            make, peer, known = EvolvingGaussianClusterer, functools.partial(cluster.KMeans, k, seed=0), X
        samples = as_dicts(X)
        runs = {
            "ours": (one_at_a_time, make, samples),
            "theirs": (one_at_a_time, peer, as_dicts(known[:REAL_PEER_ROWS])),
        }
        ours, theirs = microseconds(runs).values()
        figures = f"{ours:.1f}", peer.func.__name__, f"{theirs:.1f}", f"{theirs / ours:.1f}×"
        print_row(name.split("/")[1], str(X.shape[1]), *figures, *pauses(make, samples))
    for name in MONITORED:
        with np.load(folder / f"{name}.npz") as arrays:
            X, t = arrays["X"].astype(float), arrays["t"]
        runs = {
            "ours": (functools.partial(Monitor.process_many, t=t), Monitor, X),
            "theirs": (one_at_a_time, TREES, as_dicts(in_unit_box(X)[:REAL_PEER_ROWS])),
        }
        ours, theirs = microseconds(runs).values()
        figures = f"{ours:.1f}", "HalfSpaceTrees", f"{theirs:.1f}", f"{theirs / ours:.1f}×", "", ""
        print_row(f"{name.split('/')[1]}, by `Monitor.process_many`", str(X.shape[1]), *figures)


def young():
    print_header("first rows of 8 features", "µs a row", "HalfSpaceTrees, µs", "ratio", "kB in memory")
    for n in YOUNG_ROWS:
        X = stream(8, n)
        runs = {
            "ours": (one_at_a_time, MultivariateGaussianAnomaly, as_dicts(X)),
            "theirs": (one_at_a_time, TREES, as_dicts(in_unit_box(X))),
        }
        ours, theirs = microseconds(runs).values()
        tracemalloc.start()
        (detector := MultivariateGaussianAnomaly()).process_many(X)
        gc.collect()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        figures = f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}×", f"{size / 1e3:.0f}"
        print_row(f"{detector.clusterer.n_samples:,}", *figures)


def verdicts():
    print_header("d", "µs a row", f"with {VERDICTS:,} verdicts", "ratio")
    for d in WIDTHS:
        X = stream(d, 2 * PEER_ROWS)
        (plain := MultivariateGaussianAnomaly()).process_many(X[:PEER_ROWS])
        (taught := copy.deepcopy(plain)).feedback_many(3 * X[:VERDICTS], X[:VERDICTS, 0] > 0)
        samples = as_dicts(X[PEER_ROWS:])
        runs = {
            one: (one_at_a_time, functools.partial(copy.deepcopy, one), samples) for one in (plain, taught)
        }
        without, with_them = microseconds(runs).values()
        print_row(str(d), f"{without:.1f}", f"{with_them:.1f}", f"{with_them / without:.2f}×")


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
    cases += [(ROWS, d, 256) for d in (32, 64, 256)]
    cases += [(ROWS, 8, max_cells) for max_cells in (1024, 4096)]
    for rows, d, max_cells in cases:
        model = EvolvingGaussianClusterer(max_cells=max_cells)
        first, second = (
            seconds(in_batches, model, half) / rows * 1e6 for half in np.split(stream(d, rows), 2)
        )
        size = len(pickle.dumps(model)) / 1e6
        print(f"| {rows:,} | {d} | {max_cells:,} | {first + second:.2f} | {2 * second:.2f} | {size:.2f} |")


def main():
    parts = {part.__name__: part for part in (real, young, peers, verdicts, start, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="where the real streams are")
    given = parser.parse_args()
    chosen = given.parts or [name for name in parts if name != "real" or given.data]
    if "real" in chosen and not given.data:
        parser.error("the part `real` needs --data")
    parts["real"] = functools.partial(real, given.data)
    if unknown := set(chosen) - set(parts):
        parser.error(f"no part {unknown.pop()}; choose from {', '.join(parts)}")
    compile_kernels()
    for name in chosen:
        parts[name]()
        print(flush=True)


if __name__ == "__main__":
    main()
