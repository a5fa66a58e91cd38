"""Runs with faults of a known time, metric and size."""

import numpy as np

from evostream import Columns, EvolvingGaussianClusterer, Monitor, MultivariateGaussianAnomaly, PerKey
from evostream.runlog.log import RunLog

NAMES = "volts", "flow"
START = np.datetime64("2025-03-01T00:00")


def readings(n, seed=0):
    return np.random.default_rng(seed).normal([230, 50], [2, 3], (n, 2))


def minutes(n):
    return START + np.arange(n) * np.timedelta64(1, "m")


def detector(**settings):
    return MultivariateGaussianAnomaly(EvolvingGaussianClusterer(max_cells=32), **settings)


def logged(model, X, names=NAMES, t=None, keys=None, batch=1000, method=None):
    is_monitor = isinstance(model.model if isinstance(model, PerKey) else model, Monitor)
    answer, log = getattr(model, method or ("process_many" if is_monitor else "explain_many")), RunLog()
    for start in range(0, len(X), batch):
        rows = slice(start, start + batch)
        given = {name: part[rows] for name, part in {"t": t, "keys": keys}.items() if part is not None}
        columns = Columns(names, X[rows])
        log.add(model, columns, None, answer(columns, **given), **given)
    return log
