import os
import subprocess
import sys

import pytest
import typer

from evostream.cli import app, main
from tests.cli.support import Outcome, Process


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def parser():
    return typer.main.get_command(app)


@pytest.fixture
def evostream(capfd, monkeypatch, parser):
    """Runs a command in this process, without building its parser each time."""
    monkeypatch.setattr(typer.main, "get_command", lambda app: parser)

    def run(*arguments, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        outcome = Outcome(*capfd.readouterr())
        assert ending.value.code == status, outcome.err
        return outcome

    return run


@pytest.fixture(scope="package", autouse=True)
def _environment_of_children(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # It would hide a missing flush.
        patch.delenv("PYTHONUNBUFFERED", raising=False)
        if sys.dont_write_bytecode:
            # Or each child would spend seconds on compiling its imports.
            patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
            patch.setenv(
                "PYTHONPYCACHEPREFIX", sys.pycache_prefix or str(tmp_path_factory.mktemp("bytecode"))
            )
        yield


@pytest.fixture
def start():
    """Starts a command in a process of its own, with pipes."""
    processes = []

    def start(*arguments, stdout=subprocess.PIPE, **variables):
        command = [sys.executable, "-m", "evostream", *map(str, arguments)]
        processes.append(Process(command, stdout, os.environ | variables))
        return processes[-1]

    yield start
    for process in processes:
        process.close()
