"""The shell examples of the README and the docs, in order, in a copy of the sample files."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer

from evostream import __version__
from evostream.cli import app
from evostream.generators import GENERATORS
from evostream.io.config import (
    ClustererSection,
    DataSection,
    DetectorSection,
    MonitorSection,
    PrometheusSection,
)
from tests.cli.support import ROOT

SHELL_SYNTAX = re.compile(r"[|<>*$&;]")


def commands_in(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)
    commands = "".join(blocks).replace("\\\n", "").splitlines()
    if page == "README.md":  # whose other lines install and test
        commands = [command for command in commands if command.startswith("evostream ")]
    # An example's scheduler is somebody else's machine.
    return [command for command in commands if command.strip() and "--scheduler" not in command]


@pytest.mark.skipif(shutil.which("bash") is None, reason="needs bash")
@pytest.mark.parametrize(
    "page", ["README.md", "docs/command-line.md", "docs/restarts.md", "docs/files.md", "docs/configs.md"]
)
def test_the_examples_run(evostream, page):
    commands = commands_in(page)
    assert commands
    for folder in ("configs", "datasets"):
        shutil.copytree(ROOT / folder, folder)
    for command in commands:
        if command.startswith("evostream ") and not SHELL_SYNTAX.search(command):
            evostream(*shlex.split(command, comments=True)[1:])
        else:
            script = f'evostream() {{ {shlex.quote(sys.executable)} -m evostream "$@"; }}\n{command}'
            subprocess.run(["bash", "-o", "pipefail", "-c", script], check=True)


def test_the_configs_in_the_docs_replay(evostream):
    shutil.copytree(ROOT / "datasets", "datasets")
    configs = re.findall(r"^```toml\n(.*?)^```", (ROOT / "docs/configs.md").read_text("utf-8"), re.M | re.S)
    assert configs
    for config in configs:
        with open("example.toml", "w") as file:
            file.write(config)
        evostream("replay", "example.toml")


def test_the_maintenance_windows_of_the_docs_hide_the_shops_first_fault(evostream):
    [windows] = re.findall(
        r"^```toml\n(.*?)^```", (ROOT / "docs/command-line.md").read_text("utf-8"), re.M | re.S
    )
    Path("windows.toml").write_text(windows)
    pd.read_csv(ROOT / "datasets/shop.csv").assign(host="a").to_csv("in.csv", index=False)
    line = "watch", "in.csv", "--time", "time", "--by", "host"
    assert "2025-03-17" in evostream(*line).out
    assert "2025-03-17" not in evostream(*line, "--maintenance", "windows.toml").out


def test_every_option_and_key_is_documented():
    manual = "".join(
        (ROOT / "docs" / page).read_text("utf-8")
        for page in ("command-line.md", "restarts.md", "files.md", "deployment.md")
    )
    settings = {*ClustererSection.model_fields, *DetectorSection.model_fields, *MonitorSection.model_fields}
    for command in typer.main.get_command(app).commands.values():
        flags = [
            flag
            for option in command.params
            for flag in option.opts + option.secondary_opts
            if flag.startswith("--")
        ]
        flags = [flag for flag in flags if flag[2:].replace("-", "_") not in settings]
        assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", manual)] == []
    page = (ROOT / "docs/configs.md").read_text("utf-8")
    for section in (
        DataSection,
        ClustererSection,
        DetectorSection,
        MonitorSection,
        PrometheusSection,
        *GENERATORS.values(),
    ):
        assert [key for key in section.model_fields if f"`{key}`" not in page] == []


def test_help_reads_as_a_manual(evostream):
    for name in typer.main.get_command(app).commands:
        assert not re.search(r"[<{]", evostream(name, "--help").out)
    page = evostream("run", "--help").out
    assert page.startswith("Usage: evostream run [OPTIONS] FILE...")
    assert re.search(r"^  -o, --output PATH +A file.*^  --strict +Stop.*^Columns:", page, re.M | re.S)


def test_the_version(evostream):
    assert evostream("--version").out == f"evostream {__version__}\n"
