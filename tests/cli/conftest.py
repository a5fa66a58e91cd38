import os
import subprocess
import sys

import pytest

from evostream.cli import main
from tests.cli.support import Outcome, Process


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def evostream(capfd):
    """Runs a command in this process."""

    def run(*arguments, status=0):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        outcome = Outcome(*capfd.readouterr())
        assert ending.value.code == status, outcome.err
        return outcome

    return run


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """For child processes, with buffered output as a user's have."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    if variables.pop("PYTHONDONTWRITEBYTECODE", None):
        # Or each child would spend seconds on compiling its imports.
        variables.setdefault("PYTHONPYCACHEPREFIX", str(tmp_path_factory.mktemp("bytecode")))
    return variables


@pytest.fixture
def start(environment):
    """Starts a command in a process of its own, with pipes."""
    processes = []

    def start(*arguments, stdout=subprocess.PIPE, **variables):
        command = [sys.executable, "-m", "evostream", *map(str, arguments)]
        processes.append(Process(command, stdout, environment | variables))
        return processes[-1]

    yield start
    for process in processes:
        process.close()
