"""Real runs, killed with SIGKILL at random moments. The same command must finish the job exactly."""

import os
import random
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from evostream import load
from evostream.runner.models import samples_of
from tests.cli.support import wait_for
from tests.runner.support import events, fleet, series

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

KILLS = 3
# A file is read a megabyte at a time, so long rows make many batches of few rows.
NOTE = "x" * 400


def with_faults(table):
    for start in np.random.default_rng(0).integers(1000, len(table), 40):
        table.loc[start : start + 30, "cpu"] += 15
    return table.round(2)


def size_of(path):
    return Path(path).stat().st_size if Path(path).exists() else 0


def feed(process, text):
    """In pieces that end within a line, as a real pipe's do."""
    with suppress(BrokenPipeError, ValueError):
        for at in range(0, len(text), 9001):
            process.send(text[at : at + 9001])
            time.sleep(0.001)
        process.stdin.close()


@pytest.mark.parametrize(
    ("line", "table"),
    [
        ("run in.csv --time at", lambda: series(40_000).assign(note=NOTE)),
        ("watch - --time at --json", lambda: series(10_000)),
        ("watch in.csv --time at --json --by host", lambda: fleet("abcdefgh", 5000).assign(note=NOTE)),
    ],
    ids=["file", "pipe", "fleet"],
)
def test_every_row_is_learned_and_written_once_and_no_incident_is_lost(evostream, start, line, table):
    text = with_faults(table := table()).to_csv(index=False)
    Path("in.csv").write_text(text)
    unbroken = evostream(*line.replace(" - ", " in.csv ").split(), "-o", "whole.csv").out
    rng, ends, saved = random.Random(0), [], set()
    for share in [*(rng.uniform(kill, kill + 1) * 0.7 / KILLS for kill in range(KILLS)), None]:
        with open("printed", "a") as printed:
            flags = "-o", "out.csv", "--model", "m.evo", "--save-every", 0.02, "-q"
            process = start(*line.split(), *flags, stdout=printed)
        feeder = threading.Thread(target=feed, args=(process, text if " - " in line else ""))
        feeder.start()
        if share is not None:
            size = max(share * size_of("whole.csv"), size_of("out.csv") + 1)
            wait_for(
                lambda size=size, process=process: size_of("out.csv") >= size or process.poll() is not None
            )
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
        ends.append(process.wait())
        feeder.join()
        saved.add(samples_of(load("m.evo")) if size_of("m.evo") else 0)
    assert (ends[-1], set(ends) <= {0, -signal.SIGKILL}) == (0, True), process.stderr.read()
    assert len(saved - {0, len(table)}) >= 2, "the kills came too early or too late to test anything"
    assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert samples_of(load("m.evo")) == len(table)
    # What was printed after the last save is printed again.
    assert events("\n".join(dict.fromkeys(Path("printed").read_text().splitlines()))) == events(unbroken)
    assert unbroken or "run" in line
