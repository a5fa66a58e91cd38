"""Reading bytes as a file or a slow pipe would deliver them, with a model whose answers are obvious."""

import io
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np

from evostream.io.destination import Destination
from evostream.io.errors import InputError
from evostream.io.options import TableOptions
from evostream.io.reading import read_table
from evostream.io.samples import SampleReader
from evostream.io.writing import make_writer


class Dribble(io.RawIOBase):
    """A pipe that delivers one piece for each read."""

    def __init__(self, pieces):
        self.pieces = iter(pieces)
        self.rest = b""

    def readable(self):
        return True

    def readinto(self, buffer):
        piece = self.rest or next(self.pieces, b"")
        size = min(len(piece), len(buffer))
        buffer[:size], self.rest = piece[:size], piece[size:]
        return size


def pipe(pieces):
    return io.BufferedReader(Dribble(pieces))


def sums(samples):
    """Each row's score is the sum of its values, and its cluster the number of features so far."""
    score = np.nansum(samples.values[samples.usable], axis=1)
    return {"cluster": np.full(len(score), len(samples.features)), "score": score, "anomaly": score > 100}


@contextmanager
def writing(table, place):
    blank = {"cluster": np.empty(0, int), "score": np.empty(0), "anomaly": np.empty(0, bool)}
    with closing(make_writer(table, Destination(place), blank)) as writer:
        try:
            yield writer
            writer.finish()
        finally:
            writer.end()


@dataclass
class Reading:
    rows: list = field(default_factory=list)  # a dict for each usable row, and None for the others
    keys: list = field(default_factory=list)
    stamps: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    left_out: dict = field(default_factory=dict)
    output: str = ""
    error: str | None = None


def read(content, *, piece=None, target=None, strict=False, known=(), name="in", **settings):
    data = content.encode() if isinstance(content, str) else content
    step = piece or len(data) or 1
    stream = pipe(data[start : start + step] for start in range(0, len(data), step))
    options, reading, output = TableOptions(**settings), Reading(), io.BytesIO()
    try:
        with read_table(stream, name, options) as table, writing(table, target or output) as writer:
            reader = SampleReader(table, options, strict=strict, known=known, notify=reading.notes.append)
            for samples in reader:
                writer.write(samples, sums(samples))
                for usable, values in zip(samples.usable, samples.values.tolist(), strict=True):
                    row = {key: x for key, x in zip(samples.features, values, strict=True) if x == x}
                    reading.rows.append(row if usable else None)
                for role in ("keys", "stamps", "weights"):
                    found, column = getattr(reading, role), getattr(samples, role)
                    found += [] if column is None else column[samples.usable].tolist()
                reading.faults += samples.faults.values()
            reading.left_out = reader.columns.left_out
    except InputError as error:
        reading.error = str(error)
    reading.output = output.getvalue().decode()
    return reading
