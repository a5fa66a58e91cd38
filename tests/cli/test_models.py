"""`inspect`, `merge` and `report`, and the reports of runs."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from evostream import Columns, EvolvingGaussianClusterer, Monitor, MultivariateGaussianAnomaly, PerKey, load
from evostream.cli.inspect import SHOWN_FEATURES
from evostream.report.history import expanded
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
    assert described["levels"] == list(model.levels)
    assert facts(out)["levels"].startswith(str(model.levels[0]))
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
        return next(line for line in out.splitlines() if "share" in line).split()[3:-1]

    assert (len(columns()), columns()[-2:]) == (SHOWN_FEATURES, ["f8", "f9"])
    assert columns("--features", "f3,f1") == ["f3", "f1"]
    assert "no feature 'g'" in evostream("inspect", "m.evo", "--features", "g", status=2).err


def test_inspect_gives_a_skewed_features_range_and_what_sets_a_cluster_apart(evostream):
    values = points(2000)
    values[:, 1] = np.random.default_rng(1).lognormal(4, 1.5, 2000)
    save("m.evo", values)
    out = evostream("inspect", "m.evo").out
    assert facts(out)["skewed"].startswith("y ")
    assert "x high" in out and "x low" in out
    ranges = np.array(re.findall(r"(\d+) \((\d+) to (\d+)\)", out)[:2], float)
    assert ranges == pytest.approx(np.exp(4 + 1.5 * np.array([[0, -1.28, 1.28]] * 2)), rel=0.2)


def test_inspect_lists_a_dormant_cluster_once(evostream):
    values = np.vstack([points(1000), points(6000, seed=1, centres=(0,))])
    model = save("m.evo", values, EvolvingGaussianClusterer())
    described = json.loads(evostream("inspect", "m.evo", "--json").out)
    assert [one["id"] for one in described["dormant"]] == list(model.dormant) != []
    assert sorted(one["id"] for one in described["clusters"] + described["dormant"]) == list(model.clusters)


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


def test_one_command_keeps_the_ids_from_round_to_round(evostream):
    def ids_after(first, second, *flags):
        save("a.evo", points(200, centres=first))
        save("b.evo", points(200, seed=1, centres=second))
        evostream("merge", "a.evo", "b.evo", "-o", "all.evo", *flags)
        return load("all.evo").predict_many(points(30, centres=(0, 50, 100))).tolist()

    ids = ids_after((0, 50), (100,), "--previous", "all.evo")
    assert ids_after((100,), (50, 0), "--previous", "all.evo") == ids
    assert load("all.evo").n_samples == 400
    assert ids_after((100,), (50, 0)) != ids


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("a.evo -o o.evo", 2, "at least two"),
        ("a.evo ./a.evo -o o.evo", 2, "named twice"),
        ("a.evo b.evo -o a.evo", 2, "would be overwritten"),
        ("a.evo detector.evo -o o.evo", 1, "of one kind"),
        ("a.evo b.evo -o o.evo --previous detector.evo", 1, "of one kind"),
        ("a.evo b.evo -o o.evo --previous gone.evo", 1, "Cannot read gone.evo"),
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


def incidents_on(page):
    """Each one's key, start, end and the value of its first reason, from the data that a page draws."""
    data = json.loads(expanded(re.search(r'id="data-payload">(.*?)<', Path(page).read_text("utf-8"))[1]))
    members = [one for event in data["events"] for one in event["members"]]
    return [
        (data["keys"][one["key"]], one["began"], one["ended"], one["reasons"][0]["seen"]) for one in members
    ]


@pytest.mark.parametrize("command", ["run in.csv -o out.csv", "replay a.toml"])
def test_the_report_of_a_run_finds_an_anomaly_by_its_row(evostream, command):
    values = points(900)
    values[871] = 7654, 25
    write_table("in.csv", values)
    Path("a.toml").write_text('[data]\nfile = "in.csv"')
    evostream(*command.split(), "--report", "r.html")
    _, start, _, seen = incidents_on("r.html")[0]
    assert (start.split()[-1], seen[:5]) == ("872", "7,654")


def test_a_report_changes_no_answer(evostream):
    assert (
        evostream("run", write_table("in.csv", points(900)), "--report", "r.html").out
        == evostream("run", "in.csv").out
    )


def write_hosts(path):
    """Host b has a fault that ends, and host c one that does not."""
    lines, rng = ["time,site,host,load"], np.random.default_rng(0)
    for minute in range(600):
        for host, faulty in {"a": (), "b": range(500, 520), "c": range(590, 600)}.items():
            value = rng.normal(90 if minute in faulty else 50, 1)
            lines.append(f"2025-01-02T{minute // 60:02}:{minute % 60:02},east,{host},{value:.1f}")
    Path(path).write_text("\n".join(lines) + "\n")


def test_a_fleet_of_monitors_is_ranked_and_leads_to_each_key(evostream):
    write_hosts("in.csv")
    line = "watch in.csv --time time --by site,host --model m.evo --report run.html --title Pumps"
    evostream(*line.split())
    assert "<h1>Pumps</h1>" in Path("run.html").read_text(encoding="utf-8")
    faults = {("east,b", "2025-01-02 08:20"), ("east,c", "2025-01-02 09:50")}
    assert {one[:2] for one in incidents_on("run.html")} == faults
    keys = json.loads(evostream("inspect", "m.evo", "--json").out)["keys"]
    assert [key["key"] for key in keys] == ["east,c", "east,b", "east,a"]
    assert (keys[0]["chief"]["start"], keys[0]["chief"]["end"]) == ("2025-01-02 09:50", None)
    assert re.findall(r"east,\w", evostream("inspect", "m.evo").out) == ["east,c", "east,b", "east,a"]
    assert re.search(r"08:20 .* load is \d\d", evostream("inspect", "m.evo", "--key", "east,b").out)
    evostream("report", "m.evo", "-o", "all.html")
    assert {one[:2] for one in incidents_on("all.html")} == faults
    evostream("report", "m.evo", "-o", "one.html", "--key", "east,c")
    assert [one[:3] for one in incidents_on("one.html")] == [("east,c", "2025-01-02 09:50", "still open")]
    assert "east,b" in evostream("inspect", "m.evo", "--key", "east,bb", status=2).err
    assert "--key" in evostream("inspect", "m.evo", "--features", "load", status=2).err


@pytest.mark.parametrize("kind", [EvolvingGaussianClusterer, MultivariateGaussianAnomaly, Monitor])
def test_inspect_opens_every_kind_of_fleet(evostream, kind):
    fleet = PerKey(kind(), by="host")
    fleet.save("empty.evo")
    assert facts(evostream("inspect", "empty.evo").out)["keys"] == "0"
    fleet.learn_many(points(9), keys=[7, 8, 8] * 3)
    fleet.save("m.evo")
    keys = json.loads(evostream("inspect", "m.evo", "--json").out)["keys"]
    assert [(key["key"], key["rows"]) for key in keys] == [("8", 6), ("7", 3)]
    assert facts(evostream("inspect", "m.evo", "--key", "7").out)["samples"] == "3"
    fleet[7].save("one.evo")
    assert "Leave --key out" in evostream("inspect", "one.evo", "--key", "7", status=2).err


def test_inspect_shows_each_clusters_categories(evostream):
    values = np.array([[10, "east"], [12, "east"], [14, "east"], [12, "west"]], object)
    save("m.evo", values, EvolvingGaussianClusterer(n_clusters=1, categorical=["zone"]), ("ms", "zone"))
    assert "east 75%" in evostream("inspect", "m.evo").out
    (cluster,) = json.loads(evostream("inspect", "m.evo", "--json").out)["clusters"]
    assert cluster["shares"] == {"zone": [["east", 0.75], ["west", 0.25]]}
