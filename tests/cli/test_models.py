"""`inspect`, `merge` and `report`, and the reports of runs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from evostream.cli.inspect import SHOWN_FEATURES
from evostream.rounding import spread
from tests.cli.support import facts, points, write_table


def save(path, values, model=None, names=("x", "y")):
    model = model or EvolvingGaussianClusterer(half_life=None)
    model.learn_many(Columns(names, values))
    model.save(path)
    return model


def test_inspect_shows_each_cluster_in_the_users_units(evostream):
    model = save("m.evo", points(300) * [1000, 0.01])
    out = evostream("inspect", "m.evo").out
    assert facts(out)["samples"] == "300"
    assert model.events[-1].kind in out
    assert model.events[-1].kind not in evostream("inspect", "m.evo", "--events", 0).out
    described = json.loads(evostream("inspect", "m.evo", "--json").out)
    assert [cluster["id"] for cluster in described["clusters"]] == list(model.clusters)
    for found, cluster in zip(described["clusters"], model.clusters.values(), strict=True):
        spreads = np.sqrt(np.diag(cluster.covariance))
        assert (found["mean"], found["standard_deviation"]) == (cluster.mean.tolist(), spreads.tolist())
        assert all(text in out for text in map(spread, cluster.mean, spreads))


def test_of_many_features_inspect_shows_those_that_set_the_clusters_apart(evostream):
    names = [f"f{feature}" for feature in range(10)]
    values = np.column_stack([np.random.default_rng(1).normal(size=(400, 8)), points(400)])
    save("m.evo", values, names=names)

    def columns(*flags):
        out = evostream("inspect", "m.evo", *flags).out
        return next(line for line in out.splitlines() if "share" in line).split()[3:]

    assert (len(columns()), columns()[-2:]) == (SHOWN_FEATURES, ["f8", "f9"])
    assert columns("--features", "f3,f1") == ["f3", "f1"]
    assert "no feature 'g'" in evostream("inspect", "m.evo", "--features", "g", status=2).err


def test_a_model_that_has_learned_nothing_can_be_inspected(evostream):
    MultivariateGaussianAnomaly().save("m.evo")
    assert facts(evostream("inspect", "m.evo").out)["samples"] == "0"


@pytest.mark.parametrize("command", ["inspect m.evo", "report m.evo -o r.html", "merge m.evo n.evo -o o.evo"])
def test_a_missing_or_damaged_model_is_bad_input(evostream, command):
    assert "Cannot read m.evo" in evostream(*command.split(), status=1).err
    save("m.evo", points(20))
    Path("m.evo").write_bytes(Path("m.evo").read_bytes()[:-100])
    assert "m.evo is damaged" in evostream(*command.split(), status=1).err


@pytest.mark.parametrize("kind", [EvolvingGaussianClusterer, MultivariateGaussianAnomaly])
def test_merge_saves_what_the_library_gives(evostream, kind):
    a = save("a.evo", points(200), kind())
    b = save("b.evo", points(100, seed=1, centres=(50, 100)), kind())
    summary = json.loads(evostream("merge", "a.evo", "b.evo", "-o", "all.evo", "--json").out)
    merged = a.merge(b)
    merged.save("expected.evo")
    assert type(load("all.evo")) is kind
    assert evostream("inspect", "all.evo", "--json") == evostream("inspect", "expected.evo", "--json")
    assert summary["matches"]["b.evo"] == {str(own): became for own, became in merged.match(b).items()}
    assert facts(evostream("merge", "a.evo", "b.evo", "-o", "all.evo").out)["samples"] == "300"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("a.evo -o o.evo", 2, "at least two"),
        ("a.evo ./a.evo -o o.evo", 2, "named twice"),
        ("a.evo b.evo -o a.evo", 2, "would be overwritten"),
        ("a.evo detector.evo -o o.evo", 1, "of one kind"),
        ("a.evo forgets.evo -o o.evo", 1, "different half_life"),
        ("a.evo b.evo -o notes", 1, "was not overwritten"),
    ],
)
def test_merge_refuses(evostream, arguments, status, message):
    for name, model in {
        "a.evo": None,
        "b.evo": None,
        "detector.evo": MultivariateGaussianAnomaly(),
        "forgets.evo": EvolvingGaussianClusterer(half_life=9),
    }.items():
        save(name, points(3), model)
    Path("notes").write_text("mine")
    before = {path: path.read_bytes() for path in Path().glob("[!.]*")}
    assert message in evostream("merge", *arguments.split(), status=status).err
    assert {path: path.read_bytes() for path in Path().glob("[!.]*")} == before


def test_report_writes_a_page_of_a_model(evostream):
    save("m.evo", points(100), names=("rpm", "celsius"))
    evostream("report", "m.evo", "-o", "r.html", "--title", "Pumps <b>")
    page = Path("r.html").read_text(encoding="utf-8")
    assert "Pumps &lt;b&gt;" in page
    assert "celsius" in page


@pytest.mark.parametrize("command", ["run in.csv -o out.csv", "replay a.toml"])
def test_the_report_of_a_run_finds_an_anomaly_by_its_line(evostream, command):
    values = points(900)
    values[871] = 7654, 25
    write_table("in.csv", values)
    Path("a.toml").write_text('[data]\nfile = "in.csv"')
    evostream(*command.split(), "--report", "r.html")
    assert ">873<" in Path("r.html").read_text(encoding="utf-8")


def test_an_alarm_in_a_long_file_is_set_beside_what_was_usual_then(evostream):
    values = points(12_000, centres=(0,))
    values[900, 0] = 7654
    values[3000:] += 500
    flags = write_table("in.csv", values), "--half-life", 300, "--max-cells", 16
    assert evostream("run", *flags, "--report", "r.html").out == evostream("run", *flags).out
    usual = re.search(r">902<.*?usually (\S+)", Path("r.html").read_text(encoding="utf-8"), re.S)[1]
    assert abs(float(usual)) < 100
