"""What earlier releases saved opens whole, and what they named is still there.

Each folder of `released/` has a release's model files and its `facts.json`. Beside a clusterer's or a
detector's file are the answers that `record_answers.py` got from that release.
"""

import inspect
import json
import pkgutil
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

from evostream import Columns, MultivariateGaussianAnomaly, load
from evostream.models import clock
from evostream.models.protocol import Batch, members, open_incidents
from tests.models.support import knowledge

RELEASED = Path(__file__).with_name("released")
FACTS = {path.parent.name: json.loads(path.read_text("utf-8")) for path in RELEASED.glob("*/facts.json")}
LEARNERS = sorted(path.with_suffix(".evo") for path in RELEASED.glob("*/*.npz"))
WATCHERS = [RELEASED / "0.2" / f"{name}.evo" for name in FACTS["0.2"]["watchers"]]


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


@pytest.fixture(params=LEARNERS, ids=name_of)
def opened(request):
    return load(request.param), dict(np.load(request.param.with_suffix(".npz")))


def test_every_file_is_tried():
    assert sorted(LEARNERS + WATCHERS) == sorted(RELEASED.glob("*/*.evo"))
    assert len(LEARNERS + WATCHERS) == 19


@pytest.mark.parametrize(
    ("release", "name"), [(r, name) for r in sorted(FACTS) for name in FACTS[r]["models"]]
)
def test_it_has_the_facts_of_its_release(release, name):
    model, facts = load(RELEASED / release / f"{name}.evo").clusterer, FACTS[release]["models"][name]
    found = model.n_samples, list(map(repr, model.features)), len(model.events)
    assert found == (facts["n"], facts["features"], facts["events"])
    awake = {
        str(id): [one.weight, *one.mean] for id, one in model.clusters.items() if id not in model.dormant
    }
    assert awake.keys() == facts["clusters"].keys()
    for id, moments in facts["clusters"].items():
        np.testing.assert_allclose(awake[id], moments, rtol=1e-9, atol=1e-12)
    assert set(facts["labels"]) <= model.clusters.keys()


def test_it_opens_whole(opened):
    model, then = opened
    clusterer, clusters = model.clusterer, model.clusterer.clusters
    facts = json.loads(str(then["facts"]))
    assert type(model).__name__ == facts["class"]
    assert json.loads(json.dumps([event[1:] for event in clusterer.events])) == [
        e[1:] for e in facts["events"]
    ]
    assert list(clusters) == then["ids"].tolist()
    for name, found in zip(
        ("weights", "means", "covariances"), zip(*clusters.values(), strict=True), strict=True
    ):
        np.testing.assert_allclose(found, then[name], rtol=1e-9, atol=1e-12)


def test_it_keeps_its_labels_and_ranks_rows_much_as_it_did(opened):
    model, then = opened
    detector = MultivariateGaussianAnomaly(model) if model is model.clusterer else model
    rows = Columns(model.features, then["rows"])
    assert (model.clusterer.predict_many(rows) == then["labels"]).mean() > 0.97
    assert spearmanr(detector.score_many(rows), then["scores"]).statistic > 0.8


def test_it_is_saved_anew_and_goes_on(opened, tmp_path):
    model, then = opened
    model.save(tmp_path / "model.evo")
    again, before, learner = load(tmp_path / "model.evo"), model.n_samples, model.clusterer._learner
    now = learner.engine.state.clock.now
    stamps = {clock.UNSTAMPED: None, clock.NUMBERS: now, clock.DATES: datetime.fromtimestamp(now, UTC)}
    for each in (model, again):
        each.learn_many(Columns(model.features, then["rows"]), t=stamps[learner.clock])
    assert knowledge(again) == knowledge(model)
    assert model.n_samples == before + len(then["rows"])


def incidents_of(model):
    def seconds(stamp):
        return None if stamp is None else clock.read_stamp(stamp)[1]

    return {
        repr("" if key is None else key): [
            [i.id, seconds(i.start), seconds(i.end), i.kind] for i in one.incidents
        ]
        for key, one in members(model)
    }


@pytest.mark.parametrize("path", WATCHERS, ids=name_of)
def test_monitors_keep_their_incidents_and_are_saved_over_their_old_file(path, tmp_path):
    model = load(path := shutil.copy(path, tmp_path))
    model.save(path)
    for each in (model, load(path)):
        assert incidents_of(each) == FACTS["0.2"]["watchers"][Path(path).stem]


@pytest.mark.parametrize("path", WATCHERS, ids=name_of)
def test_an_incident_that_was_open_closes_once_the_rows_are_usual_again(path, tmp_path):
    model = load(shutil.copy(path, tmp_path))
    were_open = open_incidents(model)
    for at in 1_741_737_600 + 300.0 * np.arange(36):  # its last row was just before this midnight
        usual = {
            "at": at,
            "requests": 550 - 450 * np.cos(2 * np.pi * at / 86_400),
            "latency": 40 + at % 7 / 3,
        }
        for key, _ in were_open:
            model.process(Batch([usual], keys=[key]))
    still_open = {(key, incident.id) for key, incident in open_incidents(model)}
    assert were_open and still_open.isdisjoint((key, incident.id) for key, incident in were_open)


def test_every_name_and_argument_of_the_last_release_is_still_there():
    for name, arguments in FACTS["0.2"]["surface"].items():
        thing = pkgutil.resolve_name(name)
        if arguments and name != "evostream.PerKey":  # whose __new__ takes anything
            assert {argument[0] for argument in arguments} <= inspect.signature(thing).parameters.keys(), name
