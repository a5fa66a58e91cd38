"""Write the sample files again: python datasets/make.py [FOLDER]"""

import json
import sys
from datetime import datetime, timedelta
from pathlib import Path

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
    for name, lines in {"servers.csv": servers(), "blobs.jsonl": blobs()}.items():
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
