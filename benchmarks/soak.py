"""A long, drifting, dirty stream through a detector: time and memory must stay flat, and numbers finite.

python benchmarks/soak.py [auto] [decay] [none] [--samples 20000000]

Each part is a setting of half_life. It exits with 1 if a check fails. It needs psutil, which Dask brings.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import time

import numpy as np
import psutil

from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.generators import BLOCK_ROWS, Blobs
from evostream.packing import leaves

HALF_LIVES = {"auto": "auto", "decay": 20_000, "none": None}
FEATURES, CLUSTERS = 8, 5
# Deviations that a cluster moves in a thousand samples.
DRIFT = 0.05
# Shares of the values that are missing, and of the rows that are spikes of up to that many times their size.
MISSING, SPIKES, LARGEST_SPIKE = 0.01, 0.0005, 1e9
# Shares of the blocks in which a feature is silent, a row repeats so many times, or the clock jumps so far.
OUTAGES, STICKING, PAUSES = 0.02, 0.02, 0.002
STUCK_ROWS, PAUSE = 300, 1e6
PERIODS = 10
# The last third of the periods may be this much slower and larger than the first, as machines are noisy.
SLOWER, LARGER_MB = 1.5, 20.0


def blocks(samples):
    """Rows, their stamps, and which of them are spikes."""
    rng, now = np.random.default_rng(1), 0.0
    for block in Blobs(samples=samples, features=FEATURES, clusters=CLUSTERS, drift=DRIFT).blocks():
        X, n = block.values, len(block.values)
        X[rng.random(X.shape) < MISSING] = np.nan
        if rng.random() < OUTAGES:
            X[:, rng.integers(FEATURES)] = np.nan
        if rng.random() < STICKING:
            X[:STUCK_ROWS] = X[0]
        rows = np.flatnonzero(rng.random(n) < SPIKES)
        columns = rng.integers(FEATURES, size=len(rows))
        X[rows, columns] *= np.exp(rng.uniform(np.log(100), np.log(LARGEST_SPIKE), len(rows)))
        is_spike = np.zeros(n, bool)
        is_spike[rows] = ~np.isnan(X[rows, columns])
        now += n + PAUSE * (rng.random() < PAUSES)
        yield X, now + np.arange(n), is_spike


def faults_in(detector, scores):
    clusters = detector.clusterer.clusters.values()
    if not ((scores >= 0) & (scores < 1)).all():
        yield "a score is not in [0, 1)"
    for cluster in clusters:
        # NaN is how a cluster says that it never had a feature.
        had = ~np.isnan(cluster.mean)
        numbers = cluster.weight, cluster.mean[had], cluster.covariance[np.ix_(had, had)]
        if not had.any() or not all(np.isfinite(values).all() for values in numbers):
            yield "a cluster's moments are not finite"
    for name, values in leaves(detector.clusterer._learner.engine.state):
        if name.startswith("summary.") and not np.isfinite(values).all():
            yield f"the model's {name} is not finite"


def soak(half_life, samples):
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(half_life=half_life))
    # Loading the kernels is no part of the first period.
    detector.clone().process_many(next(blocks(BLOCK_ROWS))[0])
    print(f"`half_life={half_life!r}`\n")
    print("| samples | µs a sample | memory, MB | clusters | spikes flagged | other rows flagged |")
    print("|--:|--:|--:|--:|--:|--:|")
    stream, length = blocks(samples), samples // PERIODS
    times, sizes, faults = [], [], set()
    for period in range(1, PERIODS + 1):
        seconds = spikes = caught = alarms = 0
        for _ in range(length // BLOCK_ROWS):
            X, stamps, is_spike = next(stream)
            start = time.process_time()
            result = detector.process_many(X, t=stamps)
            seconds += time.process_time() - start
            faults.update(faults_in(detector, result.score))
            spikes, caught = spikes + is_spike.sum(), caught + result.anomaly[is_spike].sum()
            alarms += result.anomaly[~is_spike].sum()
        times.append(1e6 * seconds / length)
        sizes.append(psutil.Process().memory_info().rss / 1e6)
        print(
            f"| {period * length:,} | {times[-1]:.1f} | {sizes[-1]:.0f} | {len(detector.clusterer.clusters)} "
            f"| {caught:,} of {spikes:,} | {alarms / (length - spikes):.2%} |",
            flush=True,
        )
    third = PERIODS // 3
    slowing = np.median(times[-third:]) / np.median(times[:third])
    growth = max(sizes[-third:]) - max(sizes[:third])
    faults.update(
        ["time is not flat"] * bool(slowing > SLOWER), ["memory is not flat"] * (growth > LARGER_MB)
    )
    verdict = "FAILED: " + "; ".join(sorted(faults)) if faults else "Every number was finite"
    print(f"\nThe end against the start: {slowing:.2f}× the time, {growth:+.0f} MB. {verdict}.\n")
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(HALF_LIVES)}; by default auto")
    parser.add_argument("--samples", type=int, default=20_000_000)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(HALF_LIVES):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(HALF_LIVES)}")
    if arguments.samples < 1 or arguments.samples % (PERIODS * BLOCK_ROWS):
        parser.error(f"--samples must be a positive multiple of {PERIODS * BLOCK_ROWS:,}")
    passed = [soak(HALF_LIVES[part], arguments.samples) for part in arguments.parts or ["auto"]]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
