"""`evostream.run` from Python."""

import dataclasses
import logging
import os
import signal
import threading
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from evostream import (
    EvolvingGaussianClusterer,
    Monitor,
    MultivariateGaussianAnomaly,
    PerKey,
    load,
    read_notes,
    run,
)
from evostream.io.base import Source
from evostream.io.opening import make_source
from evostream.io.options import TableOptions
from evostream.runner.models import samples_of
from tests.cli.support import wait_for
from tests.runner.support import FAULT_START, STEP, Kept, events, fleet, of_the_fault, series

TABLE = series()
FORMS = {
    "path": lambda: Path("in.csv"),
    "glob": lambda: "i*.csv",
    "pandas": lambda: TABLE,
    "arrow": lambda: pa.Table.from_pandas(TABLE),
    "dicts": lambda: iter(TABLE.to_dict("records")),
    "tables": lambda: (TABLE[at : at + 400] for at in range(0, len(TABLE), 400)),
}


@pytest.fixture(autouse=True)
def _table(_in_an_empty_folder):
    TABLE.to_csv("in.csv", index=False)


@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_source_gives_the_events_that_the_shell_prints(evostream, form):
    found = []
    summary = run(Monitor(), FORMS[form](), time="at", on_incident=found.append)
    assert found == events(evostream("watch", "in.csv", "--time", "at", "--json").out)
    assert len(of_the_fault(found)) == 1
    assert (summary.rows, summary.features) == (1500, ["cpu", "disk"])
    assert summary.incidents == sum(one["event"] == "open" for one in found)


def test_the_output_is_the_shells(evostream):
    evostream("run", "in.csv", "--time", "at", "--explain", "--max-cells", 32, "-o", "shell.csv")
    run(MultivariateGaussianAnomaly(), "in.csv", "python.csv", time="at", explain=True, max_cells=32)
    assert Path("python.csv").read_bytes() == Path("shell.csv").read_bytes()


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    ("options", "categorical"),
    [
        ({}, ["host", "plan"]),
        ({"by": "host"}, ["plan"]),
        ({"ignore": ["HOST"], "categorical": ["zone"]}, ["zone", "plan"]),
        ({"features": ["cpu", "plan"]}, ["plan"]),
    ],
)
def test_columns_of_a_categorical_type_need_no_naming(form, options, categorical):
    table = TABLE[:90].assign(
        host=pd.Categorical(["a", "b"] * 45), plan=pd.Categorical(["x"] * 90), zone="eu"
    )
    for rows in 60, 90:
        summary = run("detector", form(table[:rows]), checkpoint="m.evo", time="at", **options)
        assert list(summary.model.categorical) == categorical
    assert (summary.rows, summary.model.n_samples) == (30, 90)


def test_a_clusterer_gives_only_clusters():
    model = EvolvingGaussianClusterer()
    run(model, TABLE[["cpu", "disk"]], "out.csv")
    assert (list(pd.read_csv("out.csv")), model.n_samples) == (["cpu", "disk", "cluster"], 1500)


@pytest.mark.parametrize(
    "make",
    [
        EvolvingGaussianClusterer,
        MultivariateGaussianAnomaly,
        Monitor,
        lambda: PerKey(Monitor(), by="host"),
    ],
)
def test_the_callers_model_is_the_one_that_ran_also_after_a_restart(make):
    table = fleet(rows=100)
    for stop in (120, 200):
        table[:stop].to_csv("in.csv", index=False)
        model = make()
        summary = run(model, "in.csv", checkpoint="m.evo", time="at")
        assert samples_of(model) == samples_of(summary.model) == samples_of(load("m.evo")) == stop
    assert summary.rows == 80


def test_a_detectors_own_clusterer_learns():
    for _ in range(2):
        clusterer = EvolvingGaussianClusterer(max_cells=32)
        run(MultivariateGaussianAnomaly(clusterer), TABLE, checkpoint="m.evo", time="at")
        assert (clusterer.n_samples, clusterer.max_cells) == (1500, 32)


def test_a_model_that_has_learned_goes_on_or_only_answers():
    model = MultivariateGaussianAnomaly()
    model.learn_many(TABLE[["cpu", "disk"]][:1000])
    assert run(model, TABLE[1000:], freeze=True).alarms >= 40
    assert model.n_samples == 1000
    run(model, TABLE[1000:])
    assert (model.n_samples, model.features) == (1500, ("cpu", "disk"))


def test_a_model_names_its_own_columns():
    table = fleet(rows=50).assign(zone="eu")
    model = PerKey(Monitor(time_key="at", categorical=["zone"]), by="host")
    assert run(model, table).features == ["cpu", "disk"]
    assert sorted(model) == ["a", "b"]


def test_a_given_fleets_limit_changes_a_saved_ones_but_its_default_does_not():
    for limit, saved in [({"max_keys": 5}, 5), ({"max_keys": None}, None), ({}, None)]:
        run(PerKey(Monitor(), by="host", **limit), fleet(rows=5), checkpoint="m.evo", time="at")
        assert load("m.evo").max_keys == saved


def test_a_detector_that_does_not_learn_has_nothing_to_save():
    with pytest.raises(ValueError, match="learn=False"):
        run(MultivariateGaussianAnomaly(EvolvingGaussianClusterer(), learn=False), TABLE, checkpoint="m.evo")


def test_a_save_follows_soon_after_a_page(monkeypatch):
    monkeypatch.setattr("evostream.runner.checkpoints.MOST_SHARE_SAVING", 1)

    def rows():
        yield from (TABLE[:100], TABLE[100:1220])
        wait_for(lambda: samples_of(load("m.evo")) == 1220)

    run(Monitor(), rows(), checkpoint="m.evo", time="at", save_every=timedelta(days=1))


def test_by_makes_a_fleet():
    assert sorted(run(Monitor(), fleet(rows=50), time="at", by="host").model) == ["a", "b"]


def test_the_settings_of_the_given_model_meet_the_saved_ones():
    run(Monitor(), "in.csv", checkpoint="m.evo", time="at")
    run(Monitor(sensitivity=2), "in.csv", checkpoint="m.evo", time="at", min_duration=timedelta(minutes=5))
    assert (load("m.evo").sensitivity, load("m.evo").min_duration) == (2, timedelta(minutes=5))
    with pytest.raises(ValueError, match="made with season auto, not none"):
        run(Monitor(season=None), "in.csv", checkpoint="m.evo", time="at")
    with pytest.raises(ValueError, match="holds a monitor"):
        run(MultivariateGaussianAnomaly(), "in.csv", checkpoint="m.evo", time="at")


@pytest.mark.parametrize(
    ("model", "keywords", "error", "message"),
    [
        ("monitor", {"sensitivty": 2}, TypeError, "Did you mean 'sensitivity'"),
        ("detector", {"sensitivity": 2}, ValueError, "is for a monitor"),
        ("detector", {"on_incident": print}, ValueError, "is for a monitor"),
        ("monitor", {"explain": True}, ValueError, "is for a detector"),
        ("monitor", {"step": "1m"}, ValueError, "Give --prometheus"),
        ("in.csv", {}, TypeError, "The model must be"),
    ],
)
def test_a_keyword_that_would_do_nothing_is_refused(model, keywords, error, message):
    with pytest.raises(error, match=message):
        run(model, "in.csv", **keywords)


def test_bad_cells_go_to_the_log_and_nothing_is_printed(caplog, capfd):
    Path("in.csv").write_text("a,b\n1,2\n3,oops\n")
    with caplog.at_level(logging.INFO, "evostream"):
        assert run("detector", "in.csv").bad_rows == 1
    assert [record.levelname for record in caplog.records if "oops" in record.message] == ["WARNING"]
    assert capfd.readouterr().out == ""


def test_a_sinks_state_and_a_users_notes_survive_other_runs():
    MultivariateGaussianAnomaly().save("m.evo", notes={"mine": 1})
    for stop, sinks in [(100, [Kept()]), (250, []), (300, [last := Kept()])]:
        run("detector", TABLE[:stop], checkpoint="m.evo", time="at", sinks=sinks)
    assert (last.rows, read_notes("m.evo")["mine"]) == (150, 1)


def test_an_event_that_a_callback_failed_on_comes_again():
    def fail(event):
        if of_the_fault([event]):
            raise ConnectionError

    def rows():
        return (TABLE[at : at + 100] for at in range(0, 1500, 100))

    with pytest.raises(ConnectionError):
        run(Monitor(), rows(), checkpoint="m.evo", time="at", on_incident=fail, save_every=1e-9)
    assert samples_of(load("m.evo")) == 1200
    run(Monitor(), rows(), checkpoint="m.evo", time="at", on_incident=(found := []).append)
    assert (len(of_the_fault(found)), samples_of(load("m.evo"))) == (1, 1500)


def test_a_half_written_line_is_answered_but_pages_nobody_and_is_not_saved():
    text = TABLE[:1100].to_csv(index=False)
    Path("in.csv").write_text(text + f"{TABLE['at'][1100]},40,-70")
    shown, pager = Kept(), Kept(pages=True)
    pager.name = "pager"
    run(Monitor(), "in.csv", checkpoint="m.evo", time="at", sinks=[shown, pager])
    assert (shown.rows, pager.rows, samples_of(load("m.evo"))) == (1101, 1100, 1100)
    assert shown.batches[-1].columns["anomaly"].tolist() == [True]


def test_an_interrupt_saves_and_then_reaches_the_program():
    def rows():
        yield TABLE[:100]
        yield TABLE[100:300]
        signal.raise_signal(signal.SIGINT)
        yield TABLE[300:]

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run("detector", rows(), checkpoint="m.evo", time="at")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert samples_of(load("m.evo")) == 300


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_under_nohup_a_hang_up_changes_nothing():
    def rows():
        yield TABLE[:100]
        signal.raise_signal(signal.SIGHUP)
        yield TABLE[100:]

    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert run("detector", rows(), time="at").rows == 1500
    finally:
        signal.signal(signal.SIGHUP, handler)


def test_it_runs_in_another_thread():
    thread = threading.Thread(target=run, args=("detector", TABLE, None, "m.evo", "at"))
    thread.start()
    thread.join()
    assert samples_of(load("m.evo")) == 1500


class Backfill(Source):
    """Rows from `start` to `stop`, of which those before row 1220 are history."""

    name = kind = "backfill"

    def __init__(self, start, stop, table=TABLE, is_backtest=False):
        self._parts = [(table[start : min(stop, 1220)], True), (table[max(start, 1220) : stop], is_backtest)]
        self.is_backtest = is_backtest
        self.declared_features = [name for name in table if name != "at"]

    def __iter__(self):
        for part, is_history in self._parts:
            for samples in make_source(part, TableOptions(time="at")) if len(part) else ():
                yield dataclasses.replace(samples, is_history=is_history)


@pytest.mark.parametrize("stops", [[1500], [1210, 1230, 1500]])
def test_history_pages_nobody_but_a_fault_that_outlasts_it_pages_once(stops):
    table, pager = TABLE.copy(), Kept(pages=True)
    table.loc[900:910, "cpu"] += 30
    for start, stop in zip([0, *stops], stops, strict=False):
        run(Monitor(), Backfill(start, stop, table), checkpoint="m.evo", sinks=[pager])
    assert any(one.start == FAULT_START - 300 * STEP for one in load("m.evo").incidents)
    assert [(one["event"], one["start"]) for one in pager.events] == [
        ("open", FAULT_START),
        ("close", FAULT_START),
    ]


def test_a_backtest_shows_its_incidents_and_pages_nobody():
    shown, pager = [], Kept(pages=True)
    run(Monitor(), Backfill(0, 1500, is_backtest=True), on_incident=shown.append, sinks=[pager])
    assert (len(of_the_fault(shown)), pager.events) == (1, [])


def test_a_query_that_is_removed_is_not_a_missing_metric():
    run(Monitor(), Backfill(0, 1220), checkpoint="m.evo")
    found = []
    run(Monitor(), Backfill(1220, 1500, TABLE[["at", "cpu"]]), checkpoint="m.evo", on_incident=found.append)
    assert "missing" not in [one["kind"] for one in found]
    assert load("m.evo").features == ("cpu",)
    assert np.all([one.end is not None for one in load("m.evo").incidents])
