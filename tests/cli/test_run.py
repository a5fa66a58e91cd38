import gzip
import json
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evostream import Columns, EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from tests.cli.support import HEADER, answers, as_rows, facts, lines, points, records, write_table

VALUES = points(120)
TEXT = HEADER + "".join(lines(VALUES))


@pytest.fixture(autouse=True)
def _table(_in_an_empty_folder):
    Path("in.csv").write_text(TEXT)


@pytest.fixture(scope="module")
def expected():
    """Each row answered and then learned, by the library's one-sample calls."""
    detector, rows = MultivariateGaussianAnomaly(), []
    for x, y in VALUES.tolist():
        sample = {"x": x, "y": y}
        rows.append(
            (detector.clusterer.predict_one(sample), detector.score_one(sample), detector.is_anomaly(sample))
        )
        detector.learn_one(sample)
    return rows


def test_each_row_comes_back_with_the_answers_from_before_it_was_learned(evostream, expected):
    out, err = evostream("run", "in.csv")
    assert [line.rsplit(",", 3)[0] for line in out.splitlines()] == TEXT.splitlines()
    np.testing.assert_allclose(answers(out), expected, atol=1e-12)
    assert "Using x, y." in err
    assert "Leaving out host (text such as 'web0')." in err
    assert facts(err)["samples"] == "120"


def _json_lines():
    return "".join(json.dumps({"x": x, "y": y}) + "\n" for x, y in VALUES.tolist()).encode()


def _parquet():
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"x": VALUES[:, 0], "y": VALUES[:, 1]}), sink, row_group_size=50)
    return sink.getvalue().to_pybytes()


FORMS = {
    "in.tsv": TEXT.replace(",", "\t").encode(),
    "in.csv.gz": gzip.compress(TEXT.encode()),
    "in.jsonl": _json_lines(),
    "in.jsonl.gz": gzip.compress(_json_lines()),
    "in.parquet": _parquet(),
    "sheet.csv": ("\ufeffLoad;;\n;;\n" + TEXT.replace(",", ";").replace(".", ","))
    .replace("\n", "\r\n")
    .encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_table_gets_the_same_answers(evostream, expected, name):
    Path(name).write_bytes(FORMS[name])
    assert evostream("run", name, "-o", "out.parquet", "--quiet").out == ""
    written = pq.read_table("out.parquet", columns=["cluster", "score", "anomaly"])
    np.testing.assert_allclose([tuple(row.values()) for row in written.to_pylist()], expected, atol=1e-12)


def test_columns_and_settings_reach_the_model(evostream):
    times = np.datetime64("2025-01-01T00:00") + np.arange(120)
    weights = 1 + np.arange(120) % 3
    rows = (f"{t},{w},{x},{y},5\n" for t, w, (x, y) in zip(times, weights, VALUES.tolist(), strict=True))
    Path("in.csv").write_text("when,n,x,y,other\n" + "".join(rows))
    Path("a.toml").write_text('[data]\nfile = "in.csv"\nweight = "n"\n[clusterer]\nmax_cells = 99\n')
    flags = "--time when --ignore other --half-life 10min --max-cells 32 --density single"
    clusterer = EvolvingGaussianClusterer(half_life=timedelta(minutes=10), max_cells=32)
    detector = MultivariateGaussianAnomaly(clusterer, density="single")
    assert answers(evostream("run", "--config", "a.toml", *flags.split()).out) == as_rows(
        detector.process_many(Columns(("x", "y"), VALUES), w=weights, t=times)
    )


def _spoil():
    rows = lines(VALUES)
    Path("bad.csv").write_text(HEADER + "".join([*rows[:40], "web,oops,\n", "web,1,2,3\n", *rows[40:]]))


def test_bad_rows_are_reported_and_kept_and_teach_nothing(evostream):
    _spoil()
    out, err = evostream("run", "bad.csv")
    assert "bad.csv, line 42: 'oops' in column 'x' is not a number" in err
    assert "bad.csv, line 43: expected 3 fields, found 4" in err
    assert facts(err)["bad rows"] == "2"
    written = out.splitlines()
    assert written[41:43] == ["web,oops,,,,", 'web,1,"2,3",,,']
    assert written[:41] + written[43:] == evostream("run", "in.csv").out.splitlines()


def test_strict_stops_at_a_bad_row_and_keeps_what_came_before(evostream):
    _spoil()
    out, err = evostream("run", "bad.csv", "--strict", "--model", "m.evo", status=1)
    assert "Error: bad.csv, line 42" in err
    assert len(records(out)) == load("m.evo").clusterer.n_samples == 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name a file"),
        ("in.csv --bogus", "No such option"),
        ("in.csv --features x,yy", "Did you mean 'y'?"),
        ("in.csv --max-cells 3", "max_cells must be"),
        ("in.csv --density flat", "density must be"),
        ("in.csv --half-life 3h", "needs a time column"),
        ("in.csv --save-every 0", "--save-every"),
        ("in.csv --resume", "needs a model file"),
        ("in.csv --model m --skip 3", "No such option"),
        ("in.csv --title Pumps", "Name the page with --report"),
        ("in.csv --resume --model m --freeze", "Give only one"),
        ("- --resume --model m", "Name their column with --time"),
        ("in.csv --freeze", "needs a model file"),
        ("in.csv -", "cannot be mixed"),
        ("in.csv -o in.csv", "would be overwritten"),
        ("in.csv -o same --model same", "would be overwritten"),
        ("in.csv -o nowhere/out.csv", "no folder nowhere"),
        ("in.csv -o out.xlsx", "Cannot write rows as .xlsx"),
        ("in.csv --time x --half-life 3h", "give --half-life as a number"),
        ("other.csv --report in.csv", "not named like a page"),
        ("in.csv --model nowhere/m.evo", "no folder nowhere"),
        (". -o out.csv", "the next run would read it"),
        ("- --workers 2", "whole files"),
        ("in.csv --workers 2 --scheduler x", "only one of them"),
    ],
)
def test_bad_usage_is_status_2_and_changes_nothing(evostream, arguments, message):
    out, err = evostream("run", *arguments.split(), status=2)
    assert message in err
    assert (out, [path.name for path in Path().glob("[!.]*")]) == ("", ["in.csv"])
    assert Path("in.csv").read_text() == TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read other.csv"),
        (b"", "is empty"),
        (b"a,b\nx,y\nz,w\n", "no numeric column"),
        (b"a\ninf\n", "no row that the model could use"),
        ("größe,b\n1,2\n".encode("cp1252"), "--encoding"),
        (gzip.compress(TEXT.encode())[:-20], "damaged gzip"),
    ],
    ids=["missing", "empty", "text", "only bad rows", "encoding", "cut short"],
)
def test_bad_input_is_status_1(evostream, content, message):
    if content is not None:
        Path("other.csv").write_bytes(content)
    assert message in evostream("run", "other.csv", status=1).err


@pytest.mark.parametrize(("stream", "source"), [("stdin", "-"), ("stdout", "in.csv")])
def test_a_closed_standard_stream_is_bad_usage(evostream, monkeypatch, stream, source):
    with monkeypatch.context() as patch:
        patch.setattr(sys, stream, None)
        assert "is closed" in evostream("run", source, status=2).err


def test_a_run_in_two_parts_gives_what_one_gives(evostream):
    whole = answers(evostream("run", "in.csv").out)
    first = evostream("run", write_table("a.csv", VALUES[:70]), "--model", "m.evo")
    second = evostream("run", write_table("b.csv", VALUES[70:]), "--model", "m.evo")
    assert "Going on from m.evo, which holds 70 samples." in second.err
    assert answers(first.out) + answers(second.out) == whole


def test_freeze_answers_and_leaves_the_model_alone(evostream):
    evostream("run", "in.csv", "--model", "m.evo")
    saved, odd = Path("m.evo").read_bytes(), np.tile([25.0, 0.0], (300, 1))
    found = answers(evostream("run", write_table("odd.csv", odd), "--model", "m.evo", "--freeze").out)
    assert {score for _, score, _ in found} == {load("m.evo").score_one({"x": 25, "y": 0})}
    assert Path("m.evo").read_bytes() == saved
    assert (
        "Cannot read gone.evo" in evostream("run", "in.csv", "--model", "gone.evo", "--freeze", status=1).err
    )


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_explain_gives_each_alarms_reasons_from_before_it_was_learned(evostream, name):
    values = points(1500, centres=(0,))
    values[1000:, 1] += 40
    Path("in.csv").write_text('x,"=y, in"\n' + "".join(f"{x},{y}\n" for x, y in values.tolist()))
    evostream("run", "in.csv", "--explain", "-o", name)
    read = {
        "out.csv": pd.read_csv,
        "out.jsonl": partial(pd.read_json, lines=True),
        "out.parquet": pd.read_parquet,
    }
    written = read[name](name)
    assert written.reasons.notna().tolist() == written.anomaly.astype(bool).tolist()
    detector = MultivariateGaussianAnomaly()
    detector.learn_many(values[:1000])
    share = detector.explain_one(dict(enumerate(values[1000])))[1]
    assert written.reasons[1000] == "'" * (name == "out.csv") + f"=y, in {share:.0%}"


def test_categories_reach_the_model_as_they_would_from_python(evostream):
    zones = np.array([["Total", "NA", 404, "007", None][row % 5] for row in range(120)], object)
    rows = [f"{zone or ''},{x},{y}\n" for zone, (x, y) in zip(zones, VALUES.tolist(), strict=True)]
    Path("a.csv").write_text("Zone,x,y\n" + "".join(rows[:70]))
    Path("b.csv").write_text("Zone,x,y\n" + "".join(rows[70:]))
    first = evostream("run", "a.csv", "--categorical", "zone", "--model", "m.evo")
    second = evostream("run", "b.csv", "--model", "m.evo")
    detector = MultivariateGaussianAnomaly(EvolvingGaussianClusterer(categorical=["zone"]))
    expected = detector.process_many(Columns(("x", "y", "zone"), np.column_stack([VALUES, zones])))
    assert answers(first.out) + answers(second.out) == as_rows(expected)
    assert (facts(second.err)["categorical"], "left out" in second.err) == ("zone", False)
    err = evostream("run", "b.csv", "--model", "m.evo", "--categorical", "x", status=2).err
    assert "made with --categorical zone" in err


@pytest.mark.parametrize("flags", ["", "--features plan", "--by host"])
def test_a_table_of_categories_alone_names_an_unseen_one(evostream, flags):
    Path("in.csv").write_text("host,plan\n" + "web,free\nweb,paid\n" * 1000 + "web,odd\n")
    last = records(evostream("run", "in.csv", "--categorical", "plan", "--explain", *flags.split()).out)[-1]
    assert (last["anomaly"], last["reasons"]) == ("1", "plan 100%")


def test_a_saved_clusterer_stays_one_and_keeps_the_types_of_its_features(evostream):
    model = EvolvingGaussianClusterer()
    model.learn_many(VALUES)
    model.save("m.evo")
    Path("in.csv").write_text("a,b\n1,2\n")
    evostream("run", "in.csv", "--names", "0,1", "--header-line", 1, "--model", "m.evo")
    resumed = load("m.evo")
    assert (type(resumed), resumed.features, resumed.n_samples) == (EvolvingGaussianClusterer, (0, 1), 121)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-cells 50", "made with max_cells 256, not 50"),
        ("--time x", "Repeat that run's options"),
        ("--time x --no-resume", "needs the --time"),
    ],
)
def test_a_saved_model_refuses_other_settings(evostream, flags, message):
    evostream("run", "in.csv", "--model", "m.evo")
    saved = Path("m.evo").read_bytes()
    assert message in evostream("run", "in.csv", "--model", "m.evo", *flags.split(), status=2).err
    assert Path("m.evo").read_bytes() == saved


def test_a_file_that_is_no_model_is_left_alone(evostream):
    Path("notes").write_text("mine")
    assert "not an evostream model" in evostream("run", "in.csv", "--model", "notes", status=1).err
    assert Path("notes").read_text() == "mine"


def test_a_folder_is_one_stream_in_order_of_name(evostream):
    write_table("days/2.csv", VALUES[:70])
    write_table("days/10.csv", VALUES[70:])
    whole = answers(evostream("run", "in.csv").out)
    assert answers(evostream("run", "days/*.csv").out) == whole
    evostream("run", "days", "-o", "out")
    assert answers(Path("out/2.csv").read_text()) + answers(Path("out/10.csv").read_text()) == whole


def test_an_output_that_ends_in_a_slash_is_a_folder(evostream):
    evostream("run", "in.csv", "-o", "out/")
    assert len(records(Path("out/in.csv").read_text())) == 120


def test_a_column_that_only_rises_is_doubted(evostream):
    Path("in.csv").write_text("n,x\n" + "".join(f"{n},{x}\n" for n, x in enumerate(VALUES[:, 0])))
    err = evostream("run", "in.csv").err
    assert "Column 'n' never falls" in err
    assert "Column 'x'" not in err


def test_names_reach_the_terminal_as_text(evostream):
    Path("in.csv").write_text("[red]a\x1b[2J,:smile:\n1,2\n")
    shown = evostream("run", "in.csv", "--model", "m.evo").err + evostream("inspect", "m.evo").out
    assert shown.count(r"[red]a\x1b[2J, :smile:") == 3
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("flags", "package", "module", "extra"),
    [
        ("--report r.html", "plotly", "evostream.report", "plot"),
        ("--workers 2", "distributed", "evostream.runner.workers", "dask"),
    ],
)
def test_a_missing_extra_is_named_before_any_work(evostream, monkeypatch, flags, package, module, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, module, raising=False)
    out, err = evostream("run", "in.csv", *flags.split(), status=2)
    assert package in err.lower()
    assert f'pip install ".[{extra}]"' in err
    assert out == ""
