"""Small tables, and the outcome of a command."""

import csv
import io
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROOT = Path(__file__).parents[2]
HEADER = "host,x,y\n"
# Enough for a cold compile on a busy machine. Only a test that fails waits this long.
PATIENCE_SECONDS = 300


def points(count, seed=0, centres=(0, 50)):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, 2)) + rng.choice(centres, (count, 1))).round(3)


def lines(values):
    return [f"web{row % 3},{x},{y}\n" for row, (x, y) in enumerate(values.tolist())]


def write_table(name, values):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(HEADER + "".join(lines(values)))
    return name


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def answers(text):
    return [(int(row["cluster"]), float(row["score"]), row["anomaly"] == "1") for row in records(text)]


def as_rows(result):
    """What `process_many` gave, in the form of `answers`."""
    return list(zip(*(column.tolist() for column in result), strict=True))


def facts(text):
    """The name and value on each line of a summary."""
    pairs = (line.split("  ", 1) for line in text.splitlines() if "  " in line)
    return {name: value.strip() for name, value in pairs}


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Outcome(NamedTuple):
    out: str
    err: str


class Process(subprocess.Popen):
    """A child that is killed if it hangs, so that a read from it always ends."""

    def __init__(self, command, stdout, environment):
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=stdout, stderr=pipe, text=True, env=environment)
        self._watchdog = threading.Timer(PATIENCE_SECONDS, self.kill)
        self._watchdog.start()

    def send(self, text):
        self.stdin.write(text)
        self.stdin.flush()

    def close(self):
        self._watchdog.cancel()
        self.kill()
        with suppress(BrokenPipeError):
            self.__exit__(None, None, None)
