"""The monitor on healthy series and on labelled ones, by sensitivity. Prints the figures in docs/monitor.md.

python benchmarks/series.py [FOLDER]

FOLDER has any of the folders nab, servers, kpi, services, web and skab, with a .npz file for each series: the
readings `X`, their stamps `t` in seconds, the labels `y`, and `train`, the number of rows before judging
starts. Each suite is also scored in halves, to show how much its figures depend on the choice of series.
"""

import gc
import sys
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import numpy as np
from printing import print_header, print_row
from scipy import ndimage, signal
from sklearn.metrics import average_precision_score, f1_score

from evostream import Monitor

SENSITIVITIES = (0.5, 1.0, 2.0)
SUITES = ("nab", "servers", "kpi", "services", "web", "skab")
DAY, STEP = 288, 300.0
ROWS, KNOWN_ROWS, WIDTHS = 104 * DAY, 14 * DAY, (1, 4)
ROW = np.arange(ROWS)[:, None]
CYCLE = 550 - 450 * np.cos(2 * np.pi * ROW / DAY)
HEALTHY = {
    "autocorrelated": lambda rng, shape: signal.lfilter([1], [1, -0.95], rng.normal(size=shape), axis=0),
    "weekly": lambda rng, shape: CYCLE * np.where(ROW // DAY % 7 < 5, 1, 0.4) * rng.normal(1, 0.04, shape),
    "trend": lambda rng, shape: rng.normal(0.002 * ROW, 1, shape),
    "sparse": lambda rng, shape: (rng.random(shape) < 0.1) * rng.poisson(5, shape),
    "log-normal": lambda rng, shape: rng.lognormal(3, 0.7, shape),
    "counter": lambda rng, shape: rng.poisson(CYCLE / 10, shape).cumsum(axis=0) % 200_000,
}
# A page this many rows from a labelled fault finds it.
SLACK = 10
# The standard profile of the Numenta Anomaly Benchmark: a false page costs this share of a miss.
FALSE_PAGE = 0.11


class Judged(NamedTuple):
    is_fault: np.ndarray
    score: np.ndarray
    anomaly: np.ndarray
    pages: np.ndarray  # the rows at which incidents opened

    def faults(self):
        return [(rows.start, rows.stop) for (rows,) in ndimage.find_objects(ndimage.label(self.is_fault)[0])]


def pages_in(verdicts):
    return np.array([change.row for change in verdicts.changes if change.event == "open"], int)


def judged(file, sensitivity, learn=True):
    with np.load(file) as arrays:
        X, t, labels, train = arrays["X"], arrays["t"], arrays["y"], int(arrays["train"])
    monitor = Monitor(sensitivity=sensitivity)
    monitor.learn_many(X[:train], t[:train])
    verdicts = monitor.process_many(X[train:], t[train:], learn)
    return Judged(labels[train:] > 0, verdicts.score, verdicts.anomaly, pages_in(verdicts))


def numenta_score(runs):
    """0 for no pages, and 100 for a page at the start of each window and no other."""

    def worth(position):  # in window lengths from its end
        return 2 / (1 + np.exp(5 * position)) - 1 if position <= 3 else -1.0

    total = n_windows = 0
    for run in runs:
        windows = run.faults()
        n_windows += len(windows)
        for start, stop in windows:
            inside = run.pages[(run.pages >= start) & (run.pages < stop)]
            total += worth((inside[0] - stop) / (stop - start)) / worth(-1) if len(inside) else -1
        for page in run.pages[~run.is_fault[run.pages]]:
            start, stop = max(((start, stop) for start, stop in windows if stop <= page), default=(0, 0))
            total += FALSE_PAGE * (worth((page - stop + 1) / max(stop - start - 1, 1)) if stop else -1)
    return 100 * (total + n_windows) / (2 * n_windows)


def paging(runs):
    n_faults = n_found = n_false = 0
    for run in runs:
        is_false = np.ones(len(run.pages), bool)
        for start, stop in run.faults():
            is_near = (run.pages >= start - SLACK) & (run.pages < stop + SLACK)
            n_faults, n_found, is_false = n_faults + 1, n_found + is_near.any(), is_false & ~is_near
        n_false += is_false.sum()
    return f"{2 * n_found / (n_found + n_faults + n_false):.2f} ({n_found} of {n_faults}, {n_false})"


def figures(suite, files, sensitivity):
    runs = [judged(file, sensitivity, learn=suite != "skab") for file in files]
    if suite == "nab":
        return f"{numenta_score(runs):.1f}"
    if suite == "skab":
        is_fault, _, anomaly, _ = map(np.concatenate, zip(*runs, strict=True))
        return f"{f1_score(is_fault, anomaly):.2f}, {1 - anomaly[~is_fault].mean():.0%}"
    return (
        f"{paging(runs)}, {np.mean([average_precision_score(run.is_fault, run.score) for run in runs]):.2f}"
    )


def labelled(folder):
    suites = {name: sorted((folder / name).glob("*.npz")) for name in SUITES}
    suites = {name: files for name, files in suites.items() if files}
    if not suites:
        sys.exit(f"{folder} has no series.\n\n{__doc__}")
    print_header("sensitivity", *suites)
    for sensitivity in SENSITIVITIES:
        print_row(f"{sensitivity:g}", *(figures(*suite, sensitivity) for suite in suites.items()))
    for first, half in enumerate(("1, every other series", "1, the rest")):
        print_row(half, *(figures(name, files[first::2], 1.0) for name, files in suites.items()))


def pages_in_health(make, sensitivity):
    """In 10,000 rows, once two weeks are known."""
    n_pages = 0
    for d in WIDTHS:
        X = make(np.random.default_rng(d), (ROWS, d))
        n_pages += (
            pages_in(Monitor(sensitivity=sensitivity).process_many(X, STEP * ROW[:, 0])) >= KNOWN_ROWS
        ).sum()
    return 10_000 * n_pages / len(WIDTHS) / (ROWS - KNOWN_ROWS)


def healthy():
    print_header("sensitivity", *HEALTHY)
    for sensitivity in SENSITIVITIES:
        print_row(
            f"{sensitivity:g}", *(f"{pages_in_health(make, sensitivity):.1f}" for make in HEALTHY.values())
        )


def young():
    """Pages a day of a host with 8 metrics that follow the day, in its first week, over 24 starting hours."""
    n_pages = 0
    for hour in range(24):
        rows = slice(12 * hour, 12 * hour + 7 * DAY)
        X = CYCLE[rows] * np.random.default_rng(hour).normal(1, 0.04, (7 * DAY, 8))
        n_pages += len(pages_in(Monitor().process_many(X, STEP * ROW[rows, 0])))
    print(f"\nA new host pages {n_pages / 24 / 7:.2f} times a day in its first week.")


def size():
    """The memory of a monitor of 8 features."""
    X = np.random.default_rng(0).normal(size=(KNOWN_ROWS, 8))
    for n in (10, KNOWN_ROWS):
        tracemalloc.start()
        monitors = [Monitor() for _ in range(50)]
        for monitor in monitors:
            monitor.learn_many(X[:n], STEP * ROW[:n, 0])
        gc.collect()
        taken = tracemalloc.get_traced_memory()[0] / len(monitors)
        print(f"After {n:,} rows of 8 features, a monitor takes {taken / 1e3:.0f} kB.")
        tracemalloc.stop()


if __name__ == "__main__":
    if len(sys.argv) > 1:
        labelled(Path(sys.argv[1]))
    healthy()
    young()
    size()
