"""The size of a report, and how long it takes to write and to open. It needs `chromium` on the PATH.

python benchmarks/report.py [ROWS] [METRICS]
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from evostream import Columns, Monitor
from evostream.report import RunLog, write_report

BATCH = 10_000


def main(rows=1_000_000, metrics=5):
    rng, monitor, log, logging = np.random.default_rng(0), Monitor(), RunLog(), 0.0
    for start in range(0, rows, BATCH):
        t = 1.7e9 + 60.0 * np.arange(start, min(start + BATCH, rows))
        values = rng.normal(100, 3, (len(t), metrics)) + 20 * np.sin(2 * np.pi * t / 86_400)[:, None]
        values[rng.integers(len(t)) :, rng.integers(metrics)][:20] += 100
        table = Columns([f"metric {at}" for at in range(metrics)], values)
        result, began = monitor.process_many(table, t), time.process_time()
        log.add(monitor, table, None, result, t=t)
        logging += time.process_time() - began
    print(
        f"{rows:,} rows of {metrics} metrics, {len(log.incidents)} incidents, kept in {logging:.1f} s of CPU"
    )
    began, state = time.process_time(), log.state()
    size = (len(state["readings"]) + len(state["lists"])) / 1e6
    print(f"a checkpoint: {size:.1f} MB in {time.process_time() - began:.1f} s of CPU")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        began = time.process_time()
        write_report(monitor, path := Path(folder, "page.html"), log)
        print(f"the page: {path.stat().st_size / 1e6:.1f} MB in {time.process_time() - began:.1f} s of CPU")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        page.goto(path.as_uri())
        page.wait_for_selector("#status", state="detached")
        print(f"it opens in {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
