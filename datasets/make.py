"""Write the sample files again: python datasets/make.py [FOLDER]"""

import json
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from evostream.generators import Blobs, Generator, Servers


def rows(generator: Generator) -> list[tuple[list[float], int, bool]]:
    return [
        row
        for block in generator.blocks()
        for row in zip(block.values.tolist(), block.cluster.tolist(), block.anomaly.tolist(), strict=True)
    ]


def servers() -> list[str]:
    start = datetime(2025, 1, 6)
    return ["time,cpu,memory,label"] + [
        f"{(start + timedelta(minutes=minute)).isoformat()},{cpu:.1f},{memory:.2f},{anomaly:d}"
        for minute, ((cpu, memory), _, anomaly) in enumerate(rows(Servers(samples=2000, seed=1)))
    ]


def shop() -> list[str]:
    """Three weeks of a web shop, every ten minutes, with four faults in the last one."""
    rng, day = np.random.default_rng(3), 144
    steps = np.arange(21 * day)
    requests = (550 - 450 * np.cos(2 * np.pi * steps / day)) * rng.normal(1, 0.04, len(steps))
    latency = rng.normal(120, 5, len(steps))
    cpu = 8 + 0.06 * requests + rng.normal(0, 1, len(steps))
    slow, quiet_noon, stuck, silent = faults = [
        slice(start, start + length)
        for start, length in (
            (14 * day + 60, 18),
            (16 * day + 70, 9),
            (18 * day + 40, 36),
            (19 * day + 100, 24),
        )
    ]
    latency[slow] += 70
    requests[quiet_noon], cpu[quiet_noon] = requests[:9], cpu[:9]
    cpu[stuck] = cpu[stuck.start]
    latency[silent] = np.nan
    labels = np.zeros(len(steps), int)
    labels[np.r_[*faults]] = 1
    times = np.datetime64("2025-03-03T00:00") + 10 * steps
    rows = zip(times, requests, latency, cpu, labels, strict=True)
    return ["time,requests,latency,cpu,label"] + [
        "{},{:.0f},{:.1f},{:.1f},{}".format(*row).replace("nan", "") for row in rows
    ]


def blobs() -> list[str]:
    generator = Blobs(samples=1000, seed=2, features=3, clusters=3)
    return [
        json.dumps(
            {name: round(x, 2) for name, x in zip(generator.names, values, strict=True)} | {"label": cluster}
        )
        for values, cluster, _ in rows(generator)
    ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for name, lines in {"servers.csv": servers(), "shop.csv": shop(), "blobs.jsonl": blobs()}.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
