"""The mean of each suite with one part of the method left out at a time. For docs/method.md.

python benchmarks/ablation.py FOLDER [--seeds N]

FOLDER is as for quality.py. Constants are compiled into the kernels, so each variant runs in its own copy of
the package.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from printing import print_header, print_row

HERE = Path(__file__).resolve().parent
MEASURE = """
from pathlib import Path
from quality import over_seeds
print(*(over_seeds(suite, Path({folder!r}), {seeds}, **{arguments!r}).mean() for suite in {suites!r}))
"""
# A name in capitals is a constant, and any other is an argument of the model.
TABLES = {
    ("blobs", "shapes", "assorted", "real", "tables", "real+skew", "needle"): {
        "no learned scales": {"skew": None},
        "no narrower scale for features with groups": {"GROUP_DEVIATIONS": 1e9},
        "no correlations in the metric": {"SHRINKAGE": 1.0},
        "diagonal covariances": {"covariance": "diagonal"},
        "no merge pass: each cell is a component": {"threshold": -1e9},
        "the paper's threshold, 1.5": {"threshold": 1.5},
        "no joining of components": {"LATEST_END": -1e9},
        "no gaps, only counts": {"GAP_ERRORS": 0.0},
        "no allowance for pieces in line": {"IN_LINE_ERRORS": 0.0},
        "no allowance for many parts": {"ERRORS_FOR_PARTS": 0.0},
        "no bridges": {"BRIDGE_ERRORS": 0.0},
        "no contact": {"ISOLATION_ERRORS": 0.0, "MIXING_ERRORS": 0.0},
        "no background": {"CONTRAST": 1e9},
    },
    ("drift", "moving"): {
        "no adaptation": {"half_life": None},
        "a half-life of 500 in its place": {"half_life": 500},
    },
    ("anomaly", "anomaly+ap", "novelty+ap"): {
        "no learned scales": {"skew": None},
        "no count of odd features": {"CHANCE_SURPRISE": 1e9},
        "no tails in the user's units": {"LARGEST_TAIL": 1e-9},
        "one Gaussian": {"density": "single"},
    },
}


def set_constant(package, name, value):
    """It may be one of several that a line assigns, so it is assigned again after that line."""
    line = re.compile(rf"^([A-Z_]+, )*{name}(, [A-Z_]+)* = .*$", re.MULTILINE)
    (file,) = (file for file in package.rglob("*.py") if line.search(file.read_text("utf-8")))
    file.write_text(line.sub(rf"\g<0>\n{name} = {value!r}", file.read_text("utf-8")), "utf-8")


def measured(suites, folder, seeds, changes):
    arguments = {name: value for name, value in changes.items() if not name.isupper()}
    with tempfile.TemporaryDirectory() as home:
        package = shutil.copytree(HERE.parent / "evostream", Path(home, "evostream"))
        for name in changes.keys() - arguments.keys():
            set_constant(package, name, changes[name])
        code = MEASURE.format(folder=str(folder), seeds=seeds, arguments=arguments, suites=suites)
        variables = os.environ | {"PYTHONPATH": os.pathsep.join([home, str(HERE)])}
        printed = subprocess.check_output([sys.executable, "-c", code], cwd=home, env=variables, text=True)
    return [float(figure) for figure in printed.split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=2, help="how many orders of each stream")
    given = parser.parse_args()
    for suites, variants in TABLES.items():
        print_header("variant", *suites)
        for name, changes in ({"the whole method": {}} | variants).items():
            print_row(name, *measured(suites, given.folder.resolve(), given.seeds, changes))


if __name__ == "__main__":
    main()
