"""`evostream run` from one CSV file to another, against pandas reading and writing the same file.

    python benchmarks/files.py                  # a million rows
    python benchmarks/files.py --ten-million    # and ten million, which take 2 GB of disk

Each time is that of a whole process, imports included, with the kernels already compiled. It needs pandas,
and Linux or macOS.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FEATURES = 10
CLUSTERS = 8
# As a logger would write its readings.
DIGITS = 6
# Enough for the run before the timed ones to compile every kernel.
WARM_UP_ROWS = 20_000

PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).to_csv(sys.argv[2], index=False)"
# In a process of its own, because a child's peak memory counts what its parent held.
WRITE_INPUT = f"""
import sys, numpy
from evostream.generators import Blobs
blobs = Blobs(samples=int(sys.argv[2]), features={FEATURES}, clusters={CLUSTERS}, anomaly_rate=0.001)
with open(sys.argv[1], "w") as file:
    print(*blobs.names, sep=",", file=file)
    for block in blobs.blocks():
        numpy.savetxt(file, block.values, "%.{DIGITS}g", ",")
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*arguments: object) -> Cost:
    """The time and peak resident memory of a Python process on one thread."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"A run ended with status {process.returncode}.")
    return Cost(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def compare(rows: int, folder: Path, repeats: int) -> tuple[Cost, Cost]:
    """The best time and the worst memory of evostream and of pandas, which take turns."""
    source, target = folder / "in.csv", folder / "out.csv"
    measure("-c", WRITE_INPUT, source, rows)
    ours, theirs = [], []
    for _ in range(repeats):
        ours.append(measure("-m", "evostream", "run", source, "-o", target, "--quiet"))
        with target.open("rb") as file:
            if (written := sum(1 for _ in file) - 1) != rows:
                raise SystemExit(f"evostream wrote {written:,} rows of {rows:,}.")
        theirs.append(measure("-c", PANDAS, source, target))
    return _overall(ours), _overall(theirs)


def _overall(costs: list[Cost]) -> Cost:
    return Cost(min(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--ten-million", action="store_true", help="add a line for ten million rows")
    parser.add_argument("--repeats", type=int, default=1, help="keep the best time of this many runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(WARM_UP_ROWS, Path(folder), 1)
        print("| rows | evostream | pandas | time ratio | evostream memory | pandas memory |")
        print("|---:|---:|---:|---:|---:|---:|")
        for rows in [options.rows, *[10_000_000] * options.ten_million]:
            ours, theirs = compare(rows, Path(folder), options.repeats)
            print(
                f"| {rows:,} | {ours.seconds:.1f} s | {theirs.seconds:.1f} s "
                f"| {ours.seconds / theirs.seconds:.2f} "
                f"| {ours.megabytes:,.0f} MB | {theirs.megabytes:,.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
