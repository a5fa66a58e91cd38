"""How long `evostream watch` takes on a small file, which is nearly all starting and ending.

python benchmarks/startup.py [--warm-only]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from printing import print_row

SHOP = Path(__file__).parents[1] / "datasets" / "shop.csv"
REPEATS = 5


def seconds(variables):
    """On the clock, and of the processor."""
    line = [sys.executable, "-m", "evostream", "watch", SHOP, "--time", "time", "--quiet"]
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(line, env=variables, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main():
    print("| start | clock, s | processor, s |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, and a checkout may be told not to write any.
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/python"}
        seconds(variables)
        print_row("warm", *(f"{figure:.2f}" for figure in min(seconds(variables) for _ in range(REPEATS))))
        if "--warm-only" not in sys.argv:
            cold = seconds(variables | {"NUMBA_CACHE_DIR": f"{folder}/kernels"})
            print_row("first on a machine", *(f"{figure:.1f}" for figure in cold))


if __name__ == "__main__":
    main()
