"""`evostream feedback`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evostream import load, read_notes
from evostream.runner import feedback
from evostream.runner.checkpoints import locked
from evostream.runner.models import samples_of
from tests.cli.support import wait_for
from tests.runner.support import FAULT_START, STEP, events, fleet, of_the_fault, series

WATCH = "--time", "at", "--json", "--model", "m.evo"
AGAIN = FAULT_START + 700 * STEP


def twice(table):
    """The same fault comes again, at another time of day."""
    table.loc[table["at"].between(AGAIN, AGAIN + 39 * STEP), "disk"] += 11
    return table.round(2)


def scores(evostream, *flags):
    evostream("run", "odd.csv", "--model", "m.evo", "--freeze", "-o", "scored.csv", *flags)
    return pd.read_csv("scored.csv")


@pytest.mark.parametrize("flags", [(), ("--by", "host")])
def test_a_labelled_file_moves_scores_as_the_library_does(evostream, flags):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["x", "y"]).assign(host="a", plan="free")
    table.to_csv("in.csv", index=False)
    evostream("run", "in.csv", "--model", "m.evo", "--categorical", "plan", *flags)
    odd = pd.DataFrame({"y": [0, 9.0, 0], "x": [2.5, 0, -9.0], "host": "a", "plan": "free"})
    odd.to_csv("odd.csv", index=False)
    before, notes, expected = scores(evostream, *flags), read_notes("m.evo"), load("m.evo")
    before.assign(verdict=["true", "0", ""]).to_csv("labelled.csv", index=False, sep=";")

    assert (
        "1 real and 1 harmless rows"
        in evostream("feedback", "m.evo", "labelled.csv", "--label", "verdict").err
    )
    expected.feedback_many(odd[:2] if flags else odd[:2].drop(columns="host"), [True, False])
    after = scores(evostream, *flags)
    assert after.score.tolist() == pytest.approx(
        expected.score_many(odd if flags else odd.drop(columns="host"))
    )
    assert after.score[0] > before.score[0]
    assert after.score[1] < before.score[1]
    assert (read_notes("m.evo"), samples_of(load("m.evo"))) == (notes, 2000)


@pytest.mark.parametrize(("verdict", "pages"), [("--expected", ["a"]), ("--real", ["a", "b"])])
def test_a_verdict_on_one_keys_incident(evostream, verdict, pages):
    table = twice(fleet(rows=2100))
    table[:3000].to_csv("in.csv", index=False)
    found = of_the_fault(events(evostream("watch", "in.csv", "--by", "host", *WATCH).out))
    [incident] = [one["id"] for one in found if one["key"] == "b"]
    evostream("feedback", "m.evo", "--incident", incident, "--key", "b", verdict)
    table.to_csv("in.csv", index=False)
    later = events(evostream("watch", "in.csv", "--by", "host", *WATCH).out)
    assert [one["key"] for one in of_the_fault(later, AGAIN)] == pages


def test_a_running_watch_takes_a_verdict_on_an_incident_that_it_has_not_saved(evostream, start):
    lines = twice(series(2100)).to_csv(index=False).splitlines(keepends=True)
    watch = start("watch", "-", *WATCH)
    watch.send("".join(lines[:10]))
    wait_for(Path("m.evo").exists)
    watch.send("".join(lines[10:1500]))
    while not (closed := of_the_fault(events(watch.stdout.readline()), event="close")):
        pass
    assert "999" in evostream("feedback", "m.evo", "--incident", 999, "--real", status=2).err
    assert "has taken" in evostream("feedback", "m.evo", "--incident", closed[0]["id"], "--expected").err
    assert [one.real for one in load("m.evo").incidents if one.id == closed[0]["id"]] == [False]
    out, _ = watch.communicate("".join(lines[1500:]))
    assert (watch.returncode, of_the_fault(events(out), AGAIN), samples_of(load("m.evo"))) == (0, [], 2100)
    assert list(Path(".m.evo.feedback").iterdir()) == []


def test_a_verdict_that_nobody_took_waits_for_the_next_run(evostream, monkeypatch):
    monkeypatch.setattr(feedback, "PATIENCE_SECONDS", 0.1)
    series().to_csv("in.csv", index=False)
    [opening] = of_the_fault(events(evostream("watch", "in.csv", *WATCH).out))
    Path("m.evo").chmod(0o640)
    with locked(Path("m.evo")):
        assert "waits" in evostream("feedback", "m.evo", "--incident", opening["id"], "--real").err
    [letter] = Path(".m.evo.feedback").iterdir()
    assert letter.stat().st_mode == Path("m.evo").stat().st_mode
    evostream("watch", "in.csv", *WATCH)
    assert [one.real for one in load("m.evo").incidents if one.id == opening["id"]] == [True]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("monitor.evo", 2, "Give either"),
        ("monitor.evo in.csv --label verdict --incident 1", 2, "Give either"),
        ("monitor.evo --incident 0", 2, "one of --real and --expected"),
        ("monitor.evo --incident 0 --real --expected", 2, "one of --real and --expected"),
        ("monitor.evo --incident 0 --real --key a", 2, "Leave --key out"),
        ("monitor.evo in.csv --label verdict", 2, "--incident"),
        ("fleet.evo --incident 0 --real", 2, "Choose one with --key"),
        ("fleet.evo --incident 0 --real --key c", 2, "has no key 'c'"),
        ("detector.evo --incident 0 --real", 2, "holds no monitor"),
        ("detector.evo in.csv", 2, "--label"),
        ("detector.evo in.csv --label verdit", 2, "Did you mean 'verdict'"),
        ("detector.evo in.csv --label verdict", 1, "no row with a verdict"),
        ("detector.evo in.csv --label host", 1, "in.csv, line 2"),
        ("gone.evo --incident 0 --real", 1, "Cannot read gone.evo"),
    ],
)
def test_a_mistake_changes_nothing(evostream, arguments, status, message):
    fleet(rows=5).assign(verdict="").to_csv("in.csv", index=False)
    name = arguments.split()[0]
    making = {"monitor.evo": "watch", "fleet.evo": "watch --by host", "detector.evo": "run"}
    if name in making:
        evostream(*making[name].split(), "in.csv", "--time", "at", "--model", name)
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert message in evostream("feedback", *arguments.split(), status=status).err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
