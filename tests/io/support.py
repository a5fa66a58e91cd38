"""Reading bytes as a file or a slow pipe would deliver them, with a model whose answers are obvious."""

import io
import json
from dataclasses import dataclass, field

import numpy as np

from evostream.io.base import Messages
from evostream.io.errors import InputError
from evostream.io.inputs import stream_input
from evostream.io.opening import make_sink, make_source
from evostream.io.options import TableOptions
from evostream.io.sink import Answers
from evostream.io.table_source import TableSource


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


@dataclass
class Reading:
    rows: list = field(default_factory=list)  # a dict for each usable row, and None for the others
    keys: list = field(default_factory=list)
    stamps: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    notes: list = field(default_factory=list)  # the other warnings
    left_out: dict = field(default_factory=dict)
    output: str = ""
    error: str | None = None

    def add(self, samples):
        for usable, values in zip(samples.usable, samples.values.tolist(), strict=True):
            row = {key: x for key, x in zip(samples.features, values, strict=True) if x == x}
            self.rows.append(row if usable else None)
        for role in ("keys", "stamps", "weights"):
            found, column = getattr(self, role), getattr(samples, role)
            found += [] if column is None else column[samples.usable].tolist()
        if samples.faults:
            self.faults += samples.faults.values()
            self.notes.remove("\n".join(samples.faults.values()))


def drain(given, *, target=None, saved=None, known=(), strict=False, series=False, resume=True, **settings):
    """Does what the loop does. `saved` is a dict that stands for the checkpoint."""
    reading, output = Reading(), io.BytesIO()
    messages = Messages(warn=reading.notes.append)
    source = make_source(given, TableOptions(**settings), strict=strict, in_time_order=series)
    sink = make_sink(target or output, source, messages)
    saves = saved is not None
    saved = saved if saves else {}

    def end():
        sink.close(True)
        if saves:
            saved.update(json.loads(json.dumps({"source": source.position(), "sink": sink.state()})))

    try:
        source.open(saved.get("source"), messages, known, saves=saves, resume=resume)
    except InputError as error:
        return Reading(error=str(error))
    sink.open(None, saved.get("sink"))
    try:
        for samples in source:
            if samples.is_provisional and saves:
                end()
                saves = False
            sink.write(Answers(samples, columns=sums(samples)))
            source.advance(samples)
            reading.add(samples)
        reading.left_out = source.left_out
    except InputError as error:
        reading.error = str(error)
    finally:
        end()
    reading.output = output.getvalue().decode()
    return reading


def read(
    content,
    *,
    piece=None,
    name="in",
    target=None,
    saved=None,
    known=(),
    strict=False,
    series=False,
    **settings,
):
    """From a pipe."""
    data = content.encode() if isinstance(content, str) else content
    step = piece or len(data) or 1
    stream = pipe(data[start : start + step] for start in range(0, len(data), step))
    source = TableSource([stream_input(stream, name)], TableOptions(**settings), strict, series)
    return drain(source, target=target, saved=saved, known=known)
