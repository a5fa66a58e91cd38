"""`--by`."""

import json
from pathlib import Path

import numpy as np
import pytest

from evostream import Columns, Monitor, MultivariateGaussianAnomaly, PerKey, load
from tests.cli.support import answers, as_rows, facts, points, records, write_table

VALUES = points(150)


@pytest.fixture(autouse=True)
def _table(_in_an_empty_folder):
    write_table("in.csv", VALUES)


def test_each_key_is_answered_as_if_it_were_alone(evostream):
    first = evostream("run", write_table("a.csv", VALUES[:60]), "--by", "Host", "--model", "m.evo")
    second = evostream("run", write_table("b.csv", VALUES[60:]), "--by", "host", "--model", "m.evo")
    found = answers(first.out) + answers(second.out)
    for host in range(3):
        alone = MultivariateGaussianAnomaly().process_many(Columns(("x", "y"), VALUES[host::3]))
        assert found[host::3] == as_rows(alone)
    assert (facts(second.err)["keys"], sorted(load("m.evo"))) == ("3", ["web0", "web1", "web2"])


@pytest.mark.parametrize(
    ("header", "row", "advice"),
    [
        ("host,x", "web{},1", "--by host"),
        ("Sensor ID,x", "{},1", "--by 'Sensor ID'"),
        ("label,x", "{},1", None),
        ("day,x", "2025-01-0{},1", None),
    ],
)
def test_a_column_that_looks_like_a_key_is_suggested_once(evostream, monkeypatch, header, row, advice):
    monkeypatch.setattr("evostream.io.formats.lines.READ_BYTES", 500)
    Path("in.csv").write_text("\n".join([header, *(row.format(1 + at // 150) for at in range(400))]))
    err = evostream("run", "in.csv").err
    assert err.count(advice or "--by") == (advice is not None)


def test_free_text_is_no_key(evostream):
    Path("in.csv").write_text("note,x\n" + "".join(f"note {at},1\n" for at in range(300)))
    assert "--by" not in evostream("run", "in.csv").err


def test_retiring_is_told(evostream, monkeypatch):
    monkeypatch.setattr("evostream.io.formats.lines.READ_BYTES", 100)
    Path("in.csv").write_text("host,x\n" + "".join(f"web{at // 20},{at % 7}\n" for at in range(80)))
    err = evostream("run", "in.csv", "--by", "host", "--max-keys", 2, "--model", "m.evo").err
    assert (facts(err)["keys"], list(load("m.evo"))) == ("2, and 2 retired", ["web2", "web3"])
    assert ("web0" in err, "Raise --max-keys" in err, ".py" in err) == (True, True, False)


def test_a_fleet_from_python_keeps_its_numbered_keys_and_freezes(evostream):
    fleet = PerKey(MultivariateGaussianAnomaly(), by="pump")
    fleet.learn_many(Columns(("x", "y"), VALUES), keys=[7] * len(VALUES))
    fleet.save("m.evo")
    Path("in.csv").write_text("pump,x,y\n7,0,900\n8,0,900\n")
    out = evostream("run", "in.csv", "--by", "pump", "--model", "m.evo", "--freeze", "--explain").out
    assert [row["score"] for row in records(out)] == [repr(fleet[7].score_one({"x": 0, "y": 900})), "0"]
    evostream("run", "in.csv", "--by", "pump", "--model", "m.evo")
    assert (list(load("m.evo")), load("m.evo").n_samples) == ([7, "8"], 152)


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("run in.csv --model fleet.evo", 2, "Give --by host."),
        ("run in.csv --model one.evo --by host", 2, "holds one model for all rows"),
        ("run in.csv --by hots", 2, "Did you mean 'host'?"),
        ("run in.csv --max-keys 3", 2, "needs keys"),
        ("watch in.csv --by host --model fleet.evo", 2, "holds no monitor"),
        ("watch in.csv --workers 2", 2, "with --by"),
        ("merge one.evo fleet.evo -o all.evo", 1, "of one kind"),
        ("merge monitor.evo one.evo -o all.evo", 1, "Only clusterers and detectors"),
    ],
)
def test_mistakes(evostream, command, status, message):
    PerKey(MultivariateGaussianAnomaly(), by="host").save("fleet.evo")
    MultivariateGaussianAnomaly().save("one.evo")
    Monitor().save("monitor.evo")
    assert message in evostream(*command.split(), status=status).err


def test_fleets_merge_key_by_key(evostream):
    for name, values in {"a": VALUES[:2], "b": VALUES[:30]}.items():
        evostream("run", write_table("part.csv", values), "--by", "host", "--model", name)
    assert facts(evostream("merge", "a", "b", "-o", "all.evo").out)["keys"] == "3"
    assert [load("all.evo")[f"web{host}"].clusterer.n_samples for host in range(3)] == [11, 11, 10]


def test_watch_names_the_key_of_an_incident(evostream):
    values = np.random.default_rng(0).normal([5, 500], 1, (1300, 2)).round(2)
    values[1200:, 1] += 12
    rows = (f"{300 * at},eu,{host},{values[at, host]}\n" for at in range(1300) for host in (0, 1))
    Path("in.csv").write_text("at,site,host,load\n" + "".join(rows))
    line = "watch", "in.csv", "--time", "at", "--by", "site,host"
    out, err = evostream(*line, "--json", "-o", "out.csv")
    last = json.loads(out.splitlines()[-1])
    assert (last["event"], last["key"], last["start"], facts(err)["open now"]) == (
        "open",
        ["eu", "1"],
        360_000,
        "1",
    )
    assert "360000  eu,1  open" in evostream(*line).out
    alone = Monitor().process_many(values[:, 1:], t=300.0 * np.arange(1300))
    written = [float(row["load_usual"] or "nan") for row in records(Path("out.csv").read_text())[1::2]]
    np.testing.assert_array_equal(written, alone.expected.usual[:, 0])
