"""Makes the version 1 model file that every later release must open, and the answers to expect of it.

    python -m tests.estimators.make_model_file

A released file is never made again: a new format gets a file of its own.
"""

import json
from datetime import timedelta
from pathlib import Path

import numpy as np

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly
from tests.estimators.support import blobs, dicts

MODEL = Path(__file__).with_name("version-1.evo")
ANSWERS = MODEL.with_suffix(".json")
NAMES = ("flow", 7, ("pump", 2))
ROWS = Columns(NAMES, blobs(400, k=2)[0])
STAMPS = np.datetime64("2025-01-01T00:00") + np.arange(400)
QUERIES = [*dicts(np.array([[0.5, 20, -1], [21, 0, 20], [0, 50, 0]]), NAMES), {"flow": 19.0}]


def answers_of(detector):
    model = detector.clusterer
    return {
        "n_samples": model.n_samples,
        "ids": list(model.clusters),
        "weights": [cluster.weight for cluster in model.clusters.values()],
        "means": [cluster.mean.tolist() for cluster in model.clusters.values()],
        "covariances": [cluster.covariance.tolist() for cluster in model.clusters.values()],
        "labels": [model.predict_one(x) for x in QUERIES],
        "scores": [detector.score_one(x) for x in QUERIES],
        "log_densities": [detector.log_density_one(x) for x in QUERIES],
        "alarms": [int(detector.is_anomaly(x)) for x in QUERIES],
    }


def main():
    clusterer = EvolvingGaussianClusterer(half_life=timedelta(days=1), max_cells=16)
    detector = MultivariateGaussianAnomaly(clusterer, false_alarm_rate=0.01)
    detector.learn_many(ROWS, t=STAMPS)
    MODEL.unlink(missing_ok=True)
    detector.save(MODEL)
    ANSWERS.write_text(json.dumps(answers_of(detector), indent=1) + "\n")


if __name__ == "__main__":
    main()
