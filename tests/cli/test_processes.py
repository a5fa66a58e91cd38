"""What only a real process shows: pipes, terminals, signals and a cold start."""

import _thread
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numba
import numpy as np
import pytest

from evostream import load
from evostream.runner.checkpoints import Checkpoints
from evostream.runner.signals import Stopped, StopSignals
from evostream.runner.stopwatch import CACHED, COMPILING, NOT_CACHED, watching_compiles
from tests.cli.support import (
    HEADER,
    PATIENCE_SECONDS,
    ROOT,
    answers,
    facts,
    lines,
    points,
    wait_for,
    write_table,
)
from tests.runner.support import series

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_live_pipe_is_answered_line_by_line_and_a_signal_saves(evostream, start, stop):
    values, stop = points(30), getattr(signal, stop)
    from_a_file = evostream("run", write_table("in.csv", values)).out
    process = start("run", "-", "--model", "m.evo")
    process.send(HEADER)
    output = ""
    for line in lines(values):
        process.send(line)
        output += process.stdout.readline() + ("" if output else process.stdout.readline())
    process.send_signal(stop)
    assert process.wait() == 128 + stop
    err = process.stderr.read()
    assert "Compiling" not in err
    assert facts(err)["model"] == "m.evo, with 30 samples"
    assert load("m.evo").clusterer.n_samples == 30
    assert output == from_a_file


def test_a_signal_that_did_not_interrupt_the_read_still_stops_it():
    reading, writing = os.pipe()
    # This marks the signal as having come, and interrupts no system call.
    signaller = threading.Timer(0.1, _thread.interrupt_main, [signal.SIGTERM])
    rescuer = threading.Timer(20, os.write, [writing, b"row"])
    with StopSignals() as signals, pytest.raises(Stopped), signals.waiting():
        signaller.start()
        rescuer.start()
        os.read(reading, 1)
    assert rescuer.is_alive()
    rescuer.cancel()
    os.close(reading)
    os.close(writing)


def test_a_closed_pipe_ends_the_run_quietly(start):
    process = start("run", write_table("in.csv", points(30_000)), "--quiet")
    assert process.stdout.readline() == "host,x,y,cluster,score,anomaly\n"
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (0, "")


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize("command", ["inspect m.evo", "inspect m.evo --json", "run in.csv -o out.csv"])
def test_text_that_nobody_reads_fails_no_command(evostream, monkeypatch, stream, command):
    evostream("run", write_table("in.csv", points(30)), "--model", "m.evo")
    reading, writing = os.pipe()
    os.close(reading)
    # Closing flushes, as Python does at exit.
    with open(writing, "w") as unread, monkeypatch.context() as patch:
        patch.setattr(sys, stream, unread)
        evostream(*command.split())
    if "run" in command:
        assert len(answers(Path("out.csv").read_text())) == 30


def test_after_a_kill_in_the_middle_of_a_save_the_run_goes_on_exactly(evostream, start):
    values = points(3000)
    with open("first.csv", "w") as first:
        process = start("run", "-", "--model", "m.evo", "--save-every", 1e-9, stdout=first)
    process.send(HEADER + "".join(lines(values[:5])))
    wait_for(Path("m.evo").exists)

    # A stopped process leaves on the disk just what a killed one would, so one run gives many moments.
    counts, is_saving = [], False
    while not (is_saving and len(set(counts)) >= 20):
        process.send("".join(lines(values[5 + len(counts)][None])))
        process.send_signal(signal.SIGCONT)
        time.sleep(0.001 * (1 + len(counts) % 7))
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        counts.append(load("m.evo").clusterer.n_samples)
        assert counts[-1] <= Path("first.csv").read_text().count("\n") - 1
        is_saving = any(Path().glob(".m.evo.*.tmp"))
    process.kill()
    assert process.wait() == -signal.SIGKILL

    held = load("m.evo").n_samples
    write_table("in.csv", values[: held + 100])
    rest = answers(
        evostream("run", write_table("rest.csv", values[held : held + 100]), "--model", "m.evo").out
    )
    assert answers(Path("first.csv").read_text())[:held] + rest == answers(evostream("run", "in.csv").out)


@pytest.mark.parametrize("leaves", ["at once", "with lines unread"])
@pytest.mark.parametrize("command", ["run", "watch"])
def test_what_a_dead_reader_did_not_get_comes_again(evostream, monkeypatch, command, leaves):
    series(1300 if command == "watch" else 100).to_csv("in.csv", index=False)  # all fits in a pipe
    line = command, "in.csv", "--time", "at"
    reading, writing = os.pipe()

    def leave():
        select.select([reading], [], [], 0 if leaves == "at once" else PATIENCE_SECONDS)
        time.sleep(0 if leaves == "at once" else 0.3)
        os.close(reading)

    (reader := threading.Thread(target=leave)).start()
    with open(writing, "w") as unread, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", unread)
        evostream(*line, "--model", "m.evo")
    reader.join()
    assert evostream(*line, "--model", "m.evo").out == evostream(*line).out != ""
    assert evostream(*line, "--model", "m.evo").out == ""


def test_a_hang_up_saves_though_the_terminal_has_gone():
    ours, theirs = os.openpty()
    line = [sys.executable, "-m", "evostream", "run", "-", "--model", "m.evo", "-o", "out.csv"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=theirs, text=True) as process:
        os.close(theirs)
        for text, count in [(HEADER + "web,1,2\n", 2), ("web,3,4\n", 3)]:
            process.stdin.write(text)
            process.stdin.flush()
            wait_for(lambda n=count: Path("m.evo").exists() and Path("out.csv").read_text().count("\n") == n)
        os.close(ours)
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGHUP)
        assert process.wait() == 128 + signal.SIGHUP
    assert load("m.evo").n_samples == 2


def test_a_quiet_pipe_does_not_hold_back_a_save():
    saves = []
    with Checkpoints(lambda: saves.append(changes) or True, 0.2) as checkpoints:
        for changes in (1, 2):  # noqa: B007
            with checkpoints.change():
                pass
        wait_for(lambda: 2 in saves)
    assert saves[0] == 1


def test_a_terminal_gets_a_progress_bar_and_rows_as_text():
    Path("in.csv").write_text("note,x\n\x1b]0;title\x07,1\n")
    Path("a.toml").write_text('[data]\nfile = "in.csv"')
    script = """
from evostream.cli import app
app(["replay", "a.toml"], standalone_mode=False)
app(["run", "in.csv"])
"""
    ours, theirs = os.openpty()
    variables = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-c", script], stdout=theirs, stderr=theirs, env=variables):
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 4096):
                screen += data
    os.close(ours)
    assert b" 1 rows " in screen
    assert rb"\x1b]0;title\x07,1,-1,0,0" in screen
    assert b"\x1b]0;" not in screen


def test_a_cold_start_says_that_it_is_compiling(start, tmp_path):
    cold = start("run", write_table("in.csv", points(30)), NUMBA_CACHE_DIR=str(tmp_path / "empty"))
    assert f"{COMPILING} {CACHED}\n" in cold.stderr


def test_compiling_shows_its_progress(monkeypatch):
    monkeypatch.setattr("evostream.runner.stopwatch.PROGRESS_SECONDS", 0)
    notes = []
    with watching_compiles(notes.append):
        assert [numba.njit(lambda x: x)(x) for x in (1, 2)] == [1, 2]
    assert [note.rpartition(" ")[2] for note in notes[1:]] == ["1", "2"]


def test_after_compile_no_command_compiles(evostream):
    assert "are ready" in evostream("compile").err
    for width in (3, 70):
        names = ",".join(f"x{column}" for column in range(width))
        values = np.random.default_rng(0).normal(size=(300, width))
        np.savetxt(f"{width}.csv", values, "%.2f", ",", header=names, comments="")
    script = """
from evostream.cli import app
for line in ["run 3.csv --explain", "run 70.csv --epsilon 1", "run 3.csv --categorical x0", "watch 3.csv"]:
    app([*line.split(), "-o", "out.csv"], standalone_mode=False)
"""
    err = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stderr
    assert (err.count("samples per second"), COMPILING in err) == (4, False)


def test_an_install_with_nowhere_to_write_says_so(start, tmp_path):
    # Files where folders should be, because permissions do not bind root.
    package = shutil.copytree(ROOT / "evostream", "evostream", ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(Path(package).rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    table = str(tmp_path / write_table("in.csv", points(30)))
    cold = start("run", table, HOME=table, XDG_CACHE_HOME=table, NUMBA_CACHE_DIR="")
    assert f"{COMPILING} {NOT_CACHED}\n" in cold.stderr
    assert start("compile", HOME=table, XDG_CACHE_HOME=table, NUMBA_CACHE_DIR="").wait() == 2


@pytest.mark.parametrize(
    ("arguments", "slow"),
    [("run --help", {"numpy", "numba", "rich"}), ("run in.csv -o in.csv", {"numba", "scipy", "river"})],
)
def test_help_and_mistakes_do_not_wait_for_slow_imports(start, arguments, slow):
    err = start(*arguments.split(), PYTHONPROFILEIMPORTTIME="1").communicate()[1]
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert "typer" in imported
    assert not imported & slow


def test_a_plain_watch_imports_only_what_it_needs(start):
    line = "watch", write_table("in.csv", points(30))
    err = start(*line, PYTHONPROFILEIMPORTTIME="1").communicate()[1]
    imported = {line.rpartition("|")[2].strip() for line in err.splitlines()}
    assert facts(err)["samples"] == "30"
    unneeded = {
        "pandas.core",
        "prometheus_client",
        "urllib3",
        "jinja2",
        "dask",
        "scipy.stats",
        "rich.progress",
    }
    assert not imported & unneeded
