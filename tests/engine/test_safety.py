"""Nothing leaves a model half-changed, and no state can lead a kernel out of bounds."""

import copy
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import evostream
from evostream import EvolvingGaussianClusterer, MultivariateGaussianAnomaly, load
from evostream.engine import calls
from evostream.engine.state import State
from evostream.engine.step import LEARN, OVERDUE, REFUSED
from evostream.packing import assemble, leaf_fields, leaves
from tests.models.support import blobs, clusterer_on, knowledge, state_of

SOURCE = str(Path(evostream.__file__).parent)


class Interrupter:
    """Raises when the product first comes to its nth distinct line."""

    def __init__(self, nth):
        self.nth, self.lines = nth, set()

    def __call__(self, frame, event, _):
        if not frame.f_code.co_filename.startswith(SOURCE):
            return None
        # A signal cannot come between the end of a `with` block and its exit, where tracing can.
        if event == "line" and frame.f_lineno not in with_lines(frame.f_code.co_filename):
            self.lines.add((frame.f_code.co_filename, frame.f_lineno))
            if len(self.lines) == self.nth:
                raise KeyboardInterrupt
        return self

    def run(self, job):
        previous = sys.gettrace()
        sys.settrace(self)
        try:
            job()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(previous)
        return False


WITH_LINES = {}


def with_lines(file):
    if file not in WITH_LINES:
        lines = Path(file).read_text("utf-8").splitlines()
        WITH_LINES[file] = {
            number for number, line in enumerate(lines, 1) if line.lstrip().startswith("with ")
        }
    return WITH_LINES[file]


def drifting(n):
    return blobs(n, d=2)[0] + 0.02 * np.arange(n)[:, None]


@pytest.mark.parametrize("adds_feature", [False, True])
def test_an_exception_at_any_line_leaves_a_model_that_goes_on_exactly(adds_feature, tmp_path):
    rows = drifting(240)
    start = MultivariateGaussianAnomaly(
        EvolvingGaussianClusterer(max_cells=16, half_life=90 if adds_feature else "auto")
    )
    start.learn_many(rows[:200])
    rest = (
        evostream.Columns((0, 1, 2), rows[200:, [0, 1, 1]])
        if adds_feature
        else evostream.Columns((0, 1), rows[200:])
    )
    unbroken, counter = copy.deepcopy(start), Interrupter(0)
    copy.deepcopy(start).learn_many(rest)
    counter.run(lambda: unbroken.learn_many(rest))
    unbroken.learn_one({0: 0.0})
    expected = knowledge(unbroken)
    assert sum(file.endswith("growth.py" if adds_feature else "upkeep.py") for file, _ in counter.lines) > 8
    # The second case is there for the lines that the first does not reach.
    for nth in range(1, min(len(counter.lines), 250 if adds_feature else 10**6) + 1):
        model = copy.deepcopy(start)
        # A few lines run only if an array happens to lie across a cache line.
        assert (
            Interrupter(nth).run(lambda model=model: model.learn_many(rest)) or nth > len(counter.lines) - 8
        )
        if nth % 50 == 0:
            model.save(tmp_path / "model.evo")
            model = load(tmp_path / "model.evo")
        model.learn_many(rest._replace(values=rest.values[model.clusterer.n_samples - 200 :]))
        model.learn_one({0: 0.0})  # which does any upkeep that the last row left undone
        assert knowledge(model) == expected, nth


@pytest.mark.parametrize("way", ["one", "many"])
def test_threads_take_turns(way):
    rows, model = blobs(8000)[0], EvolvingGaussianClusterer(half_life=None)

    def feed(part):
        for batch in np.split(part, 40):
            if way == "many":
                model.learn_many(batch)
            for row in batch.tolist() if way == "one" else ():
                model.learn_one(dict(enumerate(row)))
            model.predict_many(batch)

    threads, interval = (
        [threading.Thread(target=feed, args=(part,)) for part in np.split(rows, 4)],
        sys.getswitchinterval(),
    )
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    weights = [part.weight for part in (*model.clusters.values(), model.noise) if part]
    assert model.n_samples == sum(weights) == len(rows)


def test_no_state_can_be_made_whose_parts_disagree():
    values = dict(leaves(state_of(clusterer_on(blobs(100)[0], max_cells=16))))
    assemble(State, values)
    for path, field in leaf_fields(State):
        spoiled = []
        if field.axes.within:
            spoiled += [values[path] + 1000, values[path] - 1000]
        if field.kind is np.ndarray and not path.startswith("tree."):  # which no kernel reads
            spoiled += [np.zeros_like(values[path], np.float16), values[path][None]]
            spoiled += [
                np.delete(values[path], 0, axis)
                for axis in range(values[path].ndim)
                if values[path].shape[axis]
            ]
        for value in spoiled:
            with pytest.raises(ValueError, match=r"wrong|not \d|out of range"):
                assemble(State, values | {path: value})


def test_a_kernel_learns_nothing_while_upkeep_is_due_or_from_a_row_of_another_width():
    state = state_of(clusterer_on(blobs(100)[0], max_cells=16))
    full = state.replace(summary=state.summary.replace(n_cells=state.summary.capacity))
    assert calls.one(full.address(), np.full(3, 1e9).tobytes(), LEARN, 1.0, 0.0) == OVERDUE
    assert {calls.one(state.address(), np.zeros(d).tobytes(), LEARN, 1.0, 0.0) for d in (0, 2, 4)} == {
        REFUSED
    }
    assert state.n_samples == 100


def test_python_cannot_swap_an_array_under_the_kernels():
    with pytest.raises(AttributeError, match="replace"):
        state_of(clusterer_on(blobs(10)[0])).summary.places = np.zeros(1)


@pytest.mark.slow
def test_odd_streams_pass_with_bounds_checks():
    tests = [
        Path(__file__).parents[1] / "models" / name for name in ("test_properties.py", "test_categories.py")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *map(str, tests)]
    result = subprocess.run(
        command,
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "PYTEST_ADDOPTS": "-k 'not compiling'"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-3000:]
    assert "IndexError" not in result.stdout + result.stderr
