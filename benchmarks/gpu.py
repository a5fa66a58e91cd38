"""Test the GPU path on this machine's card, then time it. Prints Markdown tables.

    python benchmarks/gpu.py

Exits with 1 if there is no GPU, a test fails, or a result differs from its peer's.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import functools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from overlap import batched_overlap, best_seconds, random_gaussians
from sklearn.metrics import adjusted_rand_score

import evostream
from evostream.gaussian import overlap_matrix
from evostream.gaussian.device import GPU_WORTH_NANOSECONDS, cpu_nanoseconds, missing_for_gpu
from evostream.gaussian.gpu import GpuGaussians

# (Gaussians, d, the ratio to batched CuPy that the kernels are meant to reach on an H100)
MATRICES = ((256, 8, 20), (1024, 32, 20), (4096, 8, 20), (256, 100, 10))
# Batched CuPy is fastest with large chunks. These take 256 MB an array.
ENTRIES_A_CHUNK = 2**25
STREAM_SAMPLES, STREAM_FEATURES, STREAM_CLUSTERS, STREAM_CELLS = 50_000, 64, 10, 1024
# Rounding may break a tie between merges the other way, and so move a few samples.
LEAST_AGREEMENT = 0.99


def run_tests():
    command = [sys.executable, "-m", "pytest", "-q", "tests/gaussian", "-k", "real_gpu", "-m", ""]
    if subprocess.run(command, cwd=Path(__file__).parents[1]).returncode:
        sys.exit("The GPU tests failed, so nothing was timed.")


def time_resident_matrices(cupy):
    def seconds(job):
        return best_seconds(lambda: (job(), cupy.cuda.get_current_stream().synchronize()), 0.3)

    print("\n| Gaussians | d | best batched CuPy, ms | fused, ms | ratio | unchecked, ms | ratio | aim |")
    print("|--:" * 8 + "|")
    for c, d, aim in MATRICES:
        gaussians = [cupy.asarray(part) for part in random_gaussians(c, d)]
        fused = functools.partial(overlap_matrix, *gaussians, device="gpu")
        peers = [
            functools.partial(batched_overlap, cupy, *gaussians, use_cholesky=choice, entries=ENTRIES_A_CHUNK)
            for choice in (True, False)
        ]
        np.testing.assert_allclose(fused().get(), peers[0]().get(), rtol=1e-9, atol=1e-9)
        theirs = min(map(seconds, peers))
        # The peer checks no input, whereas `overlap_matrix` waits for the card's verdict on it.
        mine = seconds(fused), seconds(lambda given=gaussians: GpuGaussians(*given).overlap_matrix())
        cells = " | ".join(f"{taken * 1e3:.3f} | {theirs / taken:.1f}×" for taken in mine)
        print(f"| {c} | {d} | {theirs * 1e3:.2f} | {cells} | {aim}× |", flush=True)


def find_crossovers():
    print('\n| d | Gaussians from which the GPU wins, copies included | from which "auto" uses it |')
    print("|--:|--:|--:|")
    sizes = [round(2 ** (step / 2)) for step in range(2, 23)]
    for d in (2, 8, 32, 100):

        def seconds(c, device, d=d):
            return best_seconds(
                functools.partial(overlap_matrix, *random_gaussians(c, d), device=device), 0.02
            )

        wins = next((c for c in sizes if seconds(c, "gpu") < seconds(c, "cpu")), f"over {sizes[-1]}")
        auto = next(
            c for c in range(10**4) if cpu_nanoseconds(c * (c + 1) // 2, d, False) > GPU_WORTH_NANOSECONDS
        )
        print(f"| {d} | {wins} | {auto} |", flush=True)


def time_the_clusterer():
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(STREAM_CLUSTERS, STREAM_FEATURES))
    stream = rng.choice(centres, STREAM_SAMPLES) + rng.normal(size=(STREAM_SAMPLES, STREAM_FEATURES))

    def cluster(device, rows):
        model = evostream.EvolvingGaussianClusterer(max_cells=STREAM_CELLS, device=device)
        start = time.perf_counter()
        model.learn_many(rows)
        return time.perf_counter() - start, len(model.clusters), model.predict_many(rows)

    for device in ("cpu", "gpu"):  # compile
        cluster(device, stream[: STREAM_SAMPLES // 10])
    results = {device: cluster(device, stream) for device in ("cpu", "auto", "gpu")}
    cpu_seconds, _, cpu_labels = results["cpu"]
    print("\n| device | learn_many, s | ratio | clusters | ARI against the CPU's labels |")
    print("|---|--:|--:|--:|--:|")
    for device, (seconds, clusters, labels) in results.items():
        agreement = adjusted_rand_score(cpu_labels, labels)
        print(f"| {device} | {seconds:.2f} | {cpu_seconds / seconds:.1f}× | {clusters} | {agreement:.4f} |")
        if agreement < LEAST_AGREEMENT:
            sys.exit(f"device={device!r} found other clusters than the CPU.")


def main():
    if missing := missing_for_gpu():
        sys.exit(f"No GPU to test: {missing}")
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    print(f"{card}, CuPy {cupy.__version__}", flush=True)
    run_tests()
    time_resident_matrices(cupy)
    find_crossovers()
    time_the_clusterer()


if __name__ == "__main__":
    main()
