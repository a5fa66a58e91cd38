"""A series with one fault, and ways to look at a run from outside."""

import json
import urllib.request

import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

from evostream.io.sink import Sink

MONDAY = 1_740_960_000
STEP = 300
FAULT = slice(1200, 1240)
FAULT_START = MONDAY + STEP * FAULT.start


def series(rows=1500, seed=0, fault=FAULT):
    values = np.random.default_rng(seed).normal([40, 7], 1, (rows, 2)).round(2)
    values[fault, 1] += 12
    return pd.DataFrame({"at": MONDAY + STEP * np.arange(rows), "cpu": values[:, 0], "disk": values[:, 1]})


def fleet(hosts=("a", "b"), rows=1500):
    tables = [series(rows, seed).assign(host=host) for seed, host in enumerate(hosts)]
    return pd.concat(tables).sort_values("at", kind="stable").reset_index(drop=True)


def events(text):
    return [json.loads(line) for line in text.splitlines()]


def of_the_fault(found, start=FAULT_START, event="open"):
    return [one for one in found if one["event"] == event and abs(one["start"] - start) <= 3 * STEP]


def fetch(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=10) as page:
        return page.read().decode()


def scrape(address):
    families = text_string_to_metric_families(fetch(address))
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


class Kept(Sink):
    """Keeps all that it is handed."""

    name = "kept"

    def __init__(self, pages=False):
        self.pages = pages
        self.batches, self.events = [], []

    def open(self, model, state):
        self.rows = state or 0

    def write(self, answers):
        self.batches.append(answers)
        self.events += [event.as_dict() for event in answers.events]
        self.rows += len(answers.samples)

    def state(self):
        return self.rows
