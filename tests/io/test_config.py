import runpy
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from evostream.io.config import Config, load_config, setting_text
from evostream.io.datasets import config_source
from evostream.io.errors import UsageError

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "c.toml").write_text(text, encoding)
        return load_config(tmp_path / "c.toml")

    return load


def test_paths_are_relative_to_the_config(load, tmp_path):
    assert load('[data]\nfile = "sub/a.csv"', "utf-8-sig").file == tmp_path / "sub" / "a.csv"


def test_only_the_settings_given_reach_the_models(load):
    config = load('[clusterer]\nhalf_life = "none"\nthreshold = 2\n')
    assert config.clusterer.given == {"half_life": None, "threshold": 2}
    assert config.detector.given == {}


@pytest.mark.parametrize(
    ("text", "value"),
    [("auto", "auto"), ("none", None), ("500", 500), ("90min", timedelta(hours=1.5)), ("10d", timedelta(10))],
)
def test_half_lives(text, value):
    assert Config().with_flags({"half_life": text}).clusterer.half_life == value
    assert setting_text(value) == text


def test_flags_override_a_config_key_by_key(load):
    config = load('[data]\ntime = "t"\nweight = "w"\n[clusterer]\nhalf_life = "2h"\nmax_cells = 50')
    config = config.with_flags({"time": "when", "weight": None, "max_cells": 60})
    assert (config.data.time, config.data.weight) == ("when", "w")
    assert config.clusterer.given == {"half_life": timedelta(hours=2), "max_cells": 60}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[clusterer]\nhalflife = 3", r"\[clusterer\] halflife: unknown key. Did you mean 'half_life'"),
        ("[clusterer]\ndensity = 'single'", r"density: unknown key. It belongs under \[detector\]"),
        ("river = 'Shuttle'", r"'river' is not a section. It belongs under \[data\]"),
        ("[clusters]", "Did you mean 'clusterer'"),
        ("[clusterer]\nmax_cells = 'many'", "max_cells: should be a valid integer, not 'many'"),
        ("[clusterer]\nhalf_life = '3m'", "half_life: .*min.*not '3m'"),
        ("[clusterer]\nhalf_life = true", "half_life"),
        ("[data]\nfeatures = 'a'", "features: should be a valid list"),
        ("[data]\nencoding = 'klingon'", "encoding: 'klingon'"),
        ("[data]\ndelimiter = 'ab'", "delimiter"),
        ("[data]\ntime_format = '%Y'", "needs a time column"),
        ("[data]\ntime = 't'\ntime_format = '%H:%M %M'", "time_format: give a strptime pattern"),
        ("[data]\ntime = 't'\ntime_format = '%Q'", "time_format: give a strptime pattern"),
        ("[data]\ntime = 't'\ntime_format = 'dd/mm/yyyy'", "time_format: give a strptime pattern"),
        ("[data]\nfile = 'a'\nriver = 'Shuttle'", "only one of"),
        ("[data]\ngenerator = 'blob'", "Did you mean 'blobs'"),
        ("[data]\ngenerator = 'servers'\n[generator]\nclusters = 3", r"\[generator\] clusters: unknown key"),
        ("[data]\ngenerator = 'blobs'\n[generator]\nsamples = 0", "samples: should be greater than 0"),
        ("[monitor]\nseason = '24'", "season: give auto, none, or spans"),
        ("[generator]\nseed = 1", "has no effect"),
        ("[data]\nfile = ", "not valid TOML"),
        ("[data]\nriver = 'shuttle'", "Did you mean 'Shuttle'"),
        ("", "names no data"),
    ],
)
def test_a_wrong_key_or_value_is_named(load, text, message):
    with pytest.raises(UsageError, match=rf"c\.toml.*{message}"):
        config_source(load(text))


def test_a_wrong_flag_is_named_as_a_flag():
    with pytest.raises(UsageError, match=r"^--header-line: "):
        Config().with_flags({"header_line": -1})


@pytest.mark.parametrize(
    ("name", "given", "role"),
    [
        ("Shuttle", "", "anomaly_label"),
        ("ImageSegments", "", "cluster_label"),
        ("Phishing", "cluster_label = 'target'", "cluster_label"),
    ],
)
def test_rivers_target_is_the_label_that_its_task_suggests(load, name, given, role):
    options = config_source(load(f"[data]\nriver = '{name}'\n{given}")).options
    labels = options.model_dump(include={"anomaly_label", "cluster_label"}, exclude_none=True)
    assert labels == {role: "target"}


def test_the_sample_files_are_what_their_script_makes(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "datasets" / "make.py"), run_name="__main__")
    for name in ("servers.csv", "shop.csv", "blobs.jsonl"):
        assert (tmp_path / name).read_text() == (ROOT / "datasets" / name).read_text()


@pytest.mark.parametrize(
    ("texts", "queries"),
    [
        (['up=up{job="a,b"} == 1', " p99 ms = a != b"], {"up": 'up{job="a,b"} == 1', "p99 ms": "a != b"}),
        (['up{job="web"}'], None),
        (["up == 1"], None),
        (["a=b", "a=c"], None),
    ],
)
def test_a_query_is_split_at_the_end_of_its_name(texts, queries):
    if queries is None:
        with pytest.raises(UsageError, match="--query: "):
            Config().with_flags({"query": texts})
    else:
        assert Config().with_flags({"query": texts}).prometheus.query == queries


def test_each_server_has_its_own_secrets_by_a_path_relative_to_the_config(load, tmp_path):
    config = load('[prometheus]\ntoken_file = "token"\nsince = 2025-03-01\n[webhook]\nurl = "http://a"')
    config = config.with_flags({"webhook": "http://b", "alertmanager_token_file": "other"})
    assert (config.prometheus.token_file, config.alertmanager.token_file) == (
        tmp_path / "token",
        Path("other"),
    )
    assert config.webhook.given == {"url": "http://b"}


@pytest.mark.parametrize(("text", "value"), [("auto", "auto"), ("none", None)])
def test_skew(load, text, value):
    assert load(f'[clusterer]\nskew = "{text}"').clusterer.given == {"skew": value}
