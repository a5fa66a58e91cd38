import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, precision_score, recall_score, roc_auc_score

from evostream import Columns, MultivariateGaussianAnomaly
from evostream.generators import Blobs
from evostream.runner.evaluation import adjusted_rand_index, roc_auc
from tests.cli.support import ROOT, facts

SMALL = '[data]\ngenerator = "blobs"\n[generator]\nsamples = 1500\nseparation = 4\nanomaly_rate = 0.01\n'


@pytest.fixture
def replay(evostream):
    return lambda config: json.loads(evostream("replay", config, "--json").out)


def test_shuttle(replay):
    summary = replay(ROOT / "configs/shuttle.toml")
    assert summary["samples"] == 49_097
    assert summary["roc_auc"] > 0.97
    assert "ari" not in summary


def test_image_segments(replay):
    summary = replay(ROOT / "configs/image-segments.toml")
    assert (summary["samples"], len(summary["features"])) == (2310, 18)
    assert summary["ari"] > 0.2
    assert "roc_auc" not in summary


def test_drifting_clusters_are_followed(replay):
    summary = replay(ROOT / "configs/drift.toml")
    assert summary["samples"] == 50_000
    assert summary["recent_ari"] > 0.8


def test_only_a_model_of_the_covariance_sees_low_load_with_high_memory(replay):
    config = ROOT / "configs/cpu-memory.toml"
    text = config.read_text().replace('"single"', '"independent"').replace('"..', f'"{ROOT.as_posix()}')
    Path("independent.toml").write_text(text)
    full, independent = replay(config), replay("independent.toml")
    assert full["roc_auc"] > 0.99 > 0.9 > independent["roc_auc"]
    assert full["recall"] > 0.5 > independent["recall"]


def test_the_metrics_are_those_of_the_answers_given_before_learning(evostream, replay):
    Path("a.toml").write_text(SMALL + "[detector]\nfalse_alarm_rate = 0.02")
    blobs = Blobs(samples=1500, separation=4.0, anomaly_rate=0.01)
    values, cluster, anomaly = map(np.concatenate, zip(*blobs.blocks(), strict=True))
    result = MultivariateGaussianAnomaly(false_alarm_rate=0.02).process_many(Columns(blobs.names, values))
    labels = cluster[~anomaly], result.cluster[~anomaly]
    expected = {
        "ari": adjusted_rand_score(*labels),
        "recent_ari": adjusted_rand_score(*(column[-1000:] for column in labels)),
        "roc_auc": roc_auc_score(anomaly, result.score),
        "recall": recall_score(anomaly, result.anomaly),
        "precision": precision_score(anomaly, result.anomaly),
        "alarms": result.anomaly.sum(),
    }
    summary = replay("a.toml")
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    shown = facts(evostream("replay", "a.toml").out)
    assert (shown["samples"], shown["ARI"]) == ("1,500", f"{expected['ari']:.4f}")
    assert {"clusters", "ROC AUC", "samples per second"} < shown.keys()


def test_ties_and_single_clusters_count_as_in_scikit_learn():
    truths, scores = np.array([0, 0, 1, 1, 0], bool), np.array([0.1, 0.5, 0.5, 0.9, 0.9])
    assert roc_auc(truths, scores) == pytest.approx(roc_auc_score(truths, scores))
    for labels, clusters in [("aabb", "1111"), ("aaaa", "1111"), ("abcd", "1234")]:
        expected = adjusted_rand_score(list(labels), list(clusters))
        assert adjusted_rand_index(zip(map(ord, labels), map(int, clusters), strict=True)) == expected


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (SMALL + "[clusterer]\nmax_cell = 50", 2, "max_cell: unknown key. Did you mean 'max_cells'?"),
        (SMALL + "[clusterer]\nmeasure = 'near'", 2, "a.toml: measure must be"),
        ("[data]\nriver = 'Shutle'", 2, "Did you mean 'Shuttle'?"),
        ("", 2, "names no data"),
        ("[data]\nfile = 'gone.csv'", 1, "Cannot read gone.csv"),
    ],
    ids=["key", "value", "data set", "no data", "file"],
)
def test_a_mistake_in_a_config_is_named(evostream, text, status, message):
    Path("a.toml").write_text(text)
    assert message in evostream("replay", "a.toml", status=status).err


def test_run_and_replay_point_to_each_other(evostream):
    assert "evostream run in.csv" in evostream("replay", "in.csv", status=2).err
    Path("a.toml").write_text(SMALL)
    assert "evostream replay a.toml" in evostream("run", "--config", "a.toml", status=2).err
