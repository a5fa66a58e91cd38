"""Runs with faults of a known time, metric and size."""

import numpy as np

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from evostream.report import RunLog

NAMES = "volts", "flow"
START = np.datetime64("2025-03-01T00:00")


def readings(n, seed=0):
    return np.random.default_rng(seed).normal([230, 50], [2, 3], (n, 2))


def minutes(n):
    return START + np.arange(n) * np.timedelta64(1, "m")


def seconds_at(minute):
    return (START - np.datetime64(0, "s")) / np.timedelta64(1, "s") + 60 * minute


def detector(**settings):
    return MultivariateGaussianAnomaly(EvolvingGaussianClusterer(max_cells=32), **settings)


def logged(model, X, names=NAMES, t=None, keys=None, batch=1000, log=None):
    answer = model.process_many if "incident" in model.answers else model.explain_many
    log = log or RunLog()
    for start in range(0, len(X), batch):
        rows = slice(start, start + batch)
        given = {name: part[rows] for name, part in {"t": t, "keys": keys}.items() if part is not None}
        columns = Columns(names, X[rows])
        log.add(model, columns, None, answer(columns, **given), **given)
    return log
