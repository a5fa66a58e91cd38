"""Series, and a way to run them that leaves out the monitor's clusterer, which has tests of its own."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from evostream import Monitor
from evostream.models.clock import NUMBERS
from evostream.models.monitor_stream import Clock
from evostream.monitor.step import LEARN

STEP, DAY = 300.0, 288  # seconds a row, and rows a day


def daily(rng, n, d, t=None):
    days = np.arange(n) / DAY if t is None else t / 86_400
    return (550 - 450 * np.cos(2 * np.pi * days))[:, None] * rng.normal(1, 0.04, (n, d))


def autocorrelated(rng, n, d):
    return lfilter([0.3], [1, -0.95], rng.normal(size=(n, d)), axis=0)


def new_stream(d, **settings):
    stream = Monitor(**settings)._stream
    stream.admit(range(d), Clock(NUMBERS))
    return stream


class Found(NamedTuple):
    opened: int
    closed: int | None
    incident: object


def found_in(changes):
    closings = {change.incident.id: change for change in changes if change.event == "close"}
    found = []
    for row, _, incident in (change for change in changes if change.event == "open"):
        closing = closings.get(incident.id)
        found.append(Found(row, closing.row, closing.incident) if closing else Found(row, None, incident))
    return found


def answers_for(X, t=None, **settings):
    X, t = np.ascontiguousarray(X, float).reshape(len(X), -1), STEP * np.arange(len(X)) if t is None else t
    return new_stream(X.shape[1], **settings).run(X, np.asarray(t, float), LEARN)


def incidents_in(X, t=None, after=0, **settings):
    return [found for found in found_in(answers_for(X, t, **settings).changes) if found.opened >= after]
